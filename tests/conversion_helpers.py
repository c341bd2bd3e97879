"""Readers and writers for the tests of `masks2boxes`."""

import json

from helpers import read_exported_boxes

DEFAULT_BOX = [40, 24, 64, 48]
"""The object in the default mask of `save_pairs`."""


def read_splits(dataset):
    """Return the split of each exported file name."""
    splits = [name for name in ("train", "val", "test") if (dataset / f"{name}.json").exists()]
    return {name: split for split in splits for name in read_exported_boxes(dataset, split)}


def read_classes(dataset):
    """Return the class of each box by file name, for train and test."""
    images = read_exported_boxes(dataset) | read_exported_boxes(dataset, "test")
    return {name: [label for label, _ in boxes] for name, (_, boxes) in images.items()}


def read_boxes(dataset, split="train"):
    """Return the sorted COCO boxes by file name."""
    images = read_exported_boxes(dataset, split)
    return {name: sorted(box for _, box in boxes) for name, (_, boxes) in images.items()}


def get_image_counts(result):
    return {name: split.images for name, split in result.counts.splits.items()}


def write_coco(path, image_ids, annotations=()):
    """Write the images `<id>.jpg`, with `annotations` as (image_id, category_id, bbox)."""
    path.parent.mkdir(exist_ok=True)
    coco = {
        "images": [
            {"id": image_id, "file_name": f"{image_id}.jpg", "width": 160, "height": 120}
            for image_id in image_ids
        ],
        "annotations": [
            {"id": index, "image_id": image_id, "category_id": category_id, "bbox": bbox}
            for index, (image_id, category_id, bbox) in enumerate(annotations)
        ],
        "categories": [{"id": 0, "name": "owl"}, {"id": 5, "name": "crab"}],
    }
    path.write_text(json.dumps(coco))
    return path
