"""Plain COCO directories, and generated images for them."""

import json
from contextlib import contextmanager

import cv2
import numpy as np
from PIL import Image

from helpers import save_image

CATEGORIES = [{"id": 7, "name": "Crab"}, {"id": 3, "name": "Owl"}, {"id": 90, "name": "Moth"}]


def get_annotation_color(annotation_id):
    """Return an RGB color that is distinct for the ids up to 124, and never near black."""
    return [60 + 45 * (annotation_id // 5**channel % 5) for channel in range(3)]


class CocoSplitBuilder:
    """Builds one split. Each box is filled with the color of its id, on a dark background."""

    def __init__(self, root, split="train", first_id=1, categories=CATEGORIES):
        self.root, self.split, self.first_id = root, split, first_id
        self.coco = {"images": [], "annotations": [], "categories": categories}

    def add(self, *boxes, name=None, size=(160, 120), stored=None, options=None, **fields):
        """Add an image. A box is a bbox or a dict of fields. `stored` transforms the pixels."""
        image_id = self.first_id + len(self.coco["images"])
        pixels = np.full((*size[::-1], 3), 20, np.uint8)
        pixels[-8:, -8:] = image_id % 256  # makes every image distinct
        for box in boxes:
            annotation_id = self.first_id + len(self.coco["annotations"])
            category_id = self.coco["categories"][annotation_id % len(self.coco["categories"])][
                "id"
            ]
            record = {"id": annotation_id, "image_id": image_id, "category_id": category_id}
            record |= box if isinstance(box, dict) else {"bbox": list(box)}
            x, y, width, height = record["bbox"]
            x0, y0, x1, y1 = np.maximum([np.floor(x), np.floor(y), x + width, y + height], 0)
            pixels[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))] = get_annotation_color(
                annotation_id
            )
            self.coco["annotations"].append(record)
        name, image = name or f"{image_id}.png", Image.fromarray(pixels)
        save_image(
            self.root / self.split / name, stored(image) if stored else image, **(options or {})
        )
        image_info = {"id": image_id, "file_name": name, "width": size[0], "height": size[1]}
        self.coco["images"].append(image_info | fields)
        return self

    def add_many(self, image_count, boxes_each=1):
        for _ in range(image_count):
            self.add(*[(5 + 50 * index, 10, 40, 60 + index) for index in range(boxes_each)])
        return self

    def write(self):
        (self.root / f"{self.split}.json").write_text(json.dumps(self.coco))
        return self.root


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def read_json(path):
    return json.loads(path.read_bytes())


def make_textured_image(seed, size=(320, 240)):
    """Return a random image with detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    layers = (rng.normal(0, 20, (count, count, 3)) for count in (4, 12, 36, 108))
    pixels = 120 + sum(cv2.resize(layer, size, interpolation=cv2.INTER_CUBIC) for layer in layers)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def make_coco_dataset(directory, **splits):
    """Write each split, given as {file name: image}. The images get a crab or a fish, in turn."""
    categories = [{"id": 1, "name": "crab"}, {"id": 2, "name": "fish"}]
    for split, images in splits.items():
        coco = {"info": {}, "images": [], "annotations": [], "categories": categories}
        for image_id, (name, image) in enumerate(images.items(), 1):
            save_image(directory / split / name, image)
            coco["images"].append(
                {"id": image_id, "file_name": name, "width": image.width, "height": image.height}
            )
            coco["annotations"].append(
                {"id": image_id, "image_id": image_id, "category_id": 2 - image_id % 2}
                | {"bbox": [8, 6, 40, 30], "area": 1200, "iscrowd": 0, "mask_area": 300}
            )
        (directory / f"{split}.json").write_text(json.dumps(coco))
    return directory


def make_valid_dataset(directory):
    """Write the training images a.jpg to d.jpg, and the test images x.jpg and y.jpg."""
    return make_coco_dataset(
        directory,
        train={f"{name}.jpg": make_textured_image(seed) for seed, name in enumerate("abcd")},
        test={f"{name}.jpg": make_textured_image(seed) for seed, name in enumerate("xy", 10)},
    )


@contextmanager
def edit_json(path):
    """Yield the JSON document at `path`, and write it back."""
    document = read_json(path)
    yield document
    path.write_text(json.dumps(document))
