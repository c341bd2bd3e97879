"""Rendering of planned canvases, for both offline and online SFR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rcod_data.boxes import Box
from rcod_data.sfr.plan import (
    CanvasLayout,
    TileTransform,
    compute_tile_boxes,
    compute_tile_transform,
    plan_canvases,
    translate_to_canvas,
)
from rcod_data.sfr_config import Recipe

RgbImage = NDArray[Any]
"""An (H, W, 3) array of uint8."""

_MAX_BOX_FILTER_SIZE = 5


@dataclass(frozen=True, slots=True)
class CanvasAnnotation:
    """A box on a canvas. It shows the input box `boxes[photo][index]`, and has its class."""

    box: Box
    photo: int
    index: int


@dataclass(frozen=True, slots=True)
class RenderedCanvas:
    """The pixels and annotations of one canvas."""

    grid: int
    pixels: RgbImage
    labels: list[CanvasAnnotation]


def downscale_crop(crop: RgbImage, transform: TileTransform) -> RgbImage:
    """Return `crop`, antialiased and resized along each axis that exceeds the transform's target.

    Upscaling is left to `resize_and_pad`, so that a small crop is cached at its own size.
    """
    height, width = crop.shape[:2]
    target = transform.target_box
    size = min(width, int(target.width)), min(height, int(target.height))
    factors = width / size[0], height / size[1]
    if max(factors) == 1:
        return crop
    if max(factors) > _MAX_BOX_FILTER_SIZE:
        return cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
    # For small factors, a box filter plus bilinear sampling takes half the time of INTER_AREA.
    x_kernel, y_kernel = map(_make_box_kernel, factors)
    return cv2.resize(cv2.sepFilter2D(crop, -1, x_kernel, y_kernel), size)


def _make_box_kernel(size: float) -> NDArray[np.float32]:
    """Return a centered averaging kernel that is `size` pixels wide, with fractional ends."""
    radius = ceil((size - 1) / 2)
    weights = [min(1, (size + 1) / 2 - abs(offset)) for offset in range(-radius, radius + 1)]
    return np.array(weights, np.float32) / np.float32(size)


def resize_and_pad(crop: RgbImage, transform: TileTransform, cell_size: int) -> RgbImage:
    """Return a black cell of `cell_size` pixels with `crop` resized to the transform's target."""
    left, top, right, bottom = map(int, transform.target_box.corners)
    if crop.shape[:2] != (bottom - top, right - left):
        crop = cv2.resize(crop, (right - left, bottom - top))
    if crop.shape[:2] == (cell_size, cell_size):
        return crop
    tile = np.zeros((cell_size, cell_size, 3), np.uint8)
    tile[top:bottom, left:right] = crop
    return tile


def render_canvas(layout: CanvasLayout, get_tile: Callable[[int, int], RgbImage]) -> RgbImage:
    """Return the pixels of `layout`, where `get_tile(box index, cell size)` fills each cell."""
    pixels, cell_size = np.zeros((layout.side, layout.side, 3), np.uint8), layout.cell_side
    for box_index, x, y in layout.cells:
        pixels[y : y + cell_size, x : x + cell_size] = get_tile(box_index, cell_size)
    return pixels


def render_canvases(
    photos: Sequence[RgbImage], boxes: Sequence[Sequence[Box]], recipe: Recipe, seed: int
) -> list[RenderedCanvas]:
    """Return the canvases for images in memory (online SFR).

    Args:
        photos: The images, as (H, W, 3) arrays of uint8.
        boxes: The boxes of each image, without crowd regions. Each is clipped to its image, and
            ignored if it is outside.
        recipe: The grids and sizes.
        seed: Determines the cell of each box.
    """
    image_sizes = [(image.shape[1], image.shape[0]) for image in photos]
    sources = [
        (image_index, box_index, clipped_box)
        for image_index, (size, image_boxes) in enumerate(zip(image_sizes, boxes, strict=True))
        for box_index, box in enumerate(image_boxes)
        if (clipped_box := box.clip(*size))
    ]

    def get_transform(source_index: int, cell_size: int) -> TileTransform:
        image_index, _, box = sources[source_index]
        return compute_tile_transform(box, image_sizes[image_index], cell_size, recipe)

    @cache
    def get_tile(source_index: int, cell_size: int) -> RgbImage:
        transform = get_transform(source_index, cell_size)
        x0, y0, x1, y1 = map(int, transform.crop_box.corners)
        crop = photos[sources[source_index][0]][y0:y1, x0:x1]
        return resize_and_pad(downscale_crop(crop, transform), transform, cell_size)

    def build_annotations(layout: CanvasLayout) -> list[CanvasAnnotation]:
        annotations = []
        for cell in layout.cells:
            image_index, box_index, _ = sources[cell.source]
            transform = get_transform(cell.source, layout.cell_side)
            annotations += [
                CanvasAnnotation(translate_to_canvas(box, cell), image_index, index)
                for index, box in compute_tile_boxes(
                    transform, boxes[image_index], box_index, recipe
                )
            ]
        return annotations

    return [
        RenderedCanvas(layout.grid, render_canvas(layout, get_tile), build_annotations(layout))
        for layout in plan_canvases(len(sources), recipe, seed)
    ]
