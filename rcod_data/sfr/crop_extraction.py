"""Extraction of crops from training images. Each image is decoded once, when first needed."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rcod_data.boxes import Box
from rcod_data.coco_dataset import AnnotatedImage, Split, load_annotated_image
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.coco import CocoAnnotation, CocoImage
from rcod_data.io.images import load_image
from rcod_data.io.jpeg import decode_jpeg_crops
from rcod_data.sfr.crop_cache import CropCache
from rcod_data.sfr.plan import TileTransform, compute_tile_transform
from rcod_data.sfr.render import RgbImage, downscale_crop
from rcod_data.sfr_config import Recipe


@dataclass(slots=True, eq=False)
class SourceImage:
    """A training image, with its annotations that have a known class and a non-empty box."""

    image_info: CocoImage
    annotations: list[CocoAnnotation] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)  # clipped to the image
    is_processed: bool = False
    error: SkippedFile | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def list_tile_indices(self) -> list[int]:
        """Return the indices of the boxes that get a tile: no crowd regions, none on a canvas."""
        if self.image_info.sfr_grid is not None:
            return []
        return [index for index, record in enumerate(self.annotations) if not record.iscrowd]

    def get_transform(self, box_index: int, cell_size: int, recipe: Recipe) -> TileTransform:
        """Return the transform of the tile for `boxes[box_index]` in a cell of `cell_size`."""
        box = self.boxes[box_index]
        return compute_tile_transform(box, self.image_info.size, cell_size, recipe)


def list_source_images(split: Split) -> list[SourceImage]:
    """Return every image of `split` with its usable annotations, without reading any file."""
    images = {image_info.id: SourceImage(image_info) for image_info in split.coco.images}
    class_names = split.coco.get_class_names()
    for annotation in split.coco.annotations:
        image = images.get(annotation.image_id)
        if image is None or annotation.category_id not in class_names:
            continue
        if box := annotation.get_clipped_box(*image.image_info.size):
            image.annotations.append(annotation)
            image.boxes.append(box)
    return list(images.values())


def decode_crops(image: AnnotatedImage, transforms: Sequence[TileTransform]) -> list[RgbImage]:
    """Return each transform's crop of `image`, possibly downscaled but not below its target.

    Raises:
        RcodError: If the image cannot be decoded.
    """
    size, crop_boxes = image.image_info.size, [transform.crop_box for transform in transforms]
    if image.header.orientation == 1 and image.header.mode in ("RGB", "L"):
        max_reduction = min(
            min(crop_box.width / target_box.width, crop_box.height / target_box.height)
            for crop_box, target_box in transforms
        )
        with suppress(ValueError):  # not a JPEG, or an uncommon variant
            return decode_jpeg_crops(image.path.read_bytes(), size, crop_boxes, max_reduction)
    pixels = load_image(image.path, annotated_size=size)
    return [np.asarray(pixels.crop(crop_box.corners)) for crop_box in crop_boxes]


class CropExtractor:
    """Caches an image's crops by (annotation id, cell size), and copies it beside the canvases.

    Args:
        split: The split that the images belong to.
        recipe: Determines the crops.
        crop_cache: Receives the crops.
        image_directory: Receives the images, unless it is None.
        link: Whether to hard-link the images instead of copying them.
    """

    def __init__(
        self,
        split: Split,
        recipe: Recipe,
        crop_cache: CropCache,
        image_directory: Path | None,
        *,
        link: bool,
    ) -> None:
        self._split, self._recipe, self._crop_cache = split, recipe, crop_cache
        self._image_directory, self._link = image_directory, link
        self._cell_sizes = {recipe.get_cell_size(grid) for grid in recipe.grids}
        self._file_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def ensure_cropped(self, image: SourceImage) -> bool:
        """Process `image` unless that is done, and return whether it is readable."""
        with image.lock:
            if not image.is_processed:
                image.error = self._process_image(image)
                image.is_processed = True
        return image.error is None

    def _process_image(self, source: SourceImage) -> SkippedFile | None:
        transforms = {
            (source.annotations[index].id, size): source.get_transform(index, size, self._recipe)
            for index in source.list_tile_indices()
            for size in self._cell_sizes
        }
        try:
            image = load_annotated_image(self._split, source.image_info, source.annotations)
            crops = decode_crops(image, list(transforms.values())) if transforms else []
        except RcodError as error:
            return SkippedFile(source.image_info.file_name, str(error))
        for (key, transform), crop in zip(transforms.items(), crops, strict=True):
            self._crop_cache.put(key, downscale_crop(crop, transform))
        if self._image_directory:
            with self._file_locks[image.name]:  # two records may name the same file
                image.materialize(self._image_directory / image.name, link=self._link)
        return None
