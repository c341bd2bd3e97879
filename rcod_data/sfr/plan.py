"""Seeded assignment of boxes to canvas cells, and the geometry of each tile."""

import random
from collections.abc import Sequence
from itertools import batched
from math import ceil
from typing import NamedTuple

from rcod_data.boxes import Box
from rcod_data.sfr_config import Recipe


class Cell(NamedTuple):
    """An occupied cell: the index of its box, and its top left corner on the canvas."""

    source: int
    x: int
    y: int


class CanvasLayout(NamedTuple):
    """The cells of one canvas. Empty cells are omitted, and are rendered black."""

    grid: int
    side: int  # the edge length of the canvas, in pixels
    cell_side: int
    cells: tuple[Cell, ...]


class TileTransform(NamedTuple):
    """The mapping from a region of an image to a region of a cell, both in whole pixels."""

    crop_box: Box
    target_box: Box

    def map_to_cell(self, box: Box) -> Box | None:
        """Return the cell coordinates of the visible part of `box`, or None if it has none."""
        crop, target = self
        visible = box.intersection(crop)
        if visible is None:
            return None
        x_scale, y_scale = target.width / crop.width, target.height / crop.height
        x0, x1 = (target.x0 + (x - crop.x0) * x_scale for x in (visible.x0, visible.x1))
        y0, y1 = (target.y0 + (y - crop.y0) * y_scale for y in (visible.y0, visible.y1))
        return Box(x0=x0, y0=y0, x1=x1, y1=y1) if x0 < x1 and y0 < y1 else None


def plan_canvases(box_count: int, recipe: Recipe, seed: int) -> list[CanvasLayout]:
    """Return canvases on which each box index below `box_count` occupies one cell per grid.

    Args:
        box_count: The number of boxes.
        recipe: The grids, sizes and batch size.
        seed: Determines the batches and the cell of each box.
    """
    rng = random.Random(seed)
    box_indices = rng.sample(range(box_count), box_count)
    return [
        layout
        for batch in batched(box_indices, recipe.boxes_per_batch, strict=False)
        for grid in sorted(recipe.grids)
        for layout in _plan_batch(batch, grid, recipe, rng)
    ]


def _plan_batch(
    box_indices: Sequence[int], grid: int, recipe: Recipe, rng: random.Random
) -> list[CanvasLayout]:
    """Return the minimum number of canvases for `box_indices`, so that none is empty."""
    cell_count, cell_size = grid * grid, recipe.get_cell_size(grid)
    canvases: list[list[Cell]] = [[] for _ in range(ceil(len(box_indices) / cell_count))]
    positions = rng.sample(range(len(canvases) * cell_count), len(box_indices))
    for position, box_index in sorted(zip(positions, box_indices, strict=True)):
        row, column = divmod(position % cell_count, grid)
        canvases[position // cell_count].append(
            Cell(box_index, column * cell_size, row * cell_size)
        )
    canvas_size = recipe.get_canvas_size(grid)
    return [CanvasLayout(grid, canvas_size, cell_size, tuple(cells)) for cells in canvases]


def compute_tile_transform(
    box: Box, image_size_wh: tuple[int, int], cell_size: int, recipe: Recipe
) -> TileTransform:
    """Return the transform of the tile for `box`, which must be inside `image_size_wh`."""
    x0, x1 = _round_interval(box.x0, box.x1, recipe.margin, image_size_wh[0])
    y0, y1 = _round_interval(box.y0, box.y1, recipe.margin, image_size_wh[1])
    width = height = cell_size
    if recipe.keep_aspect:
        scale = cell_size / max(x1 - x0, y1 - y0)
        width, height = max(1, round((x1 - x0) * scale)), max(1, round((y1 - y0) * scale))
    left, top = (cell_size - width) // 2, (cell_size - height) // 2
    return TileTransform(
        Box(x0=x0, y0=y0, x1=x1, y1=y1), Box(x0=left, y0=top, x1=left + width, y1=top + height)
    )


def _round_interval(start: float, end: float, margin: float, limit: int) -> tuple[int, int]:
    """Return the padded interval in whole pixels. It always includes the pixel at the center."""
    padding, center = (end - start) * margin, min(int((start + end) / 2), limit - 1)
    first, last = min(round(start - padding), center), max(round(end + padding), center + 1)
    return max(first, 0), min(last, limit)


def compute_tile_boxes(
    transform: TileTransform, boxes: Sequence[Box], box_index: int, recipe: Recipe
) -> list[tuple[int, Box]]:
    """Return (index in `boxes`, box in the cell) for each object that a tile shows.

    The tile's own box, `boxes[box_index]`, comes first. Without `recipe.margin` it is the only
    one, as in the paper. With a margin, every box that is visible by a pixel or more follows.
    """
    bounds = transform.target_box
    if not recipe.margin:
        return [(box_index, bounds)]
    tile_box = transform.map_to_cell(boxes[box_index]) or bounds
    neighbors = [
        (index, mapped_box)
        for index, box in enumerate(boxes)
        if index != box_index
        and (mapped_box := transform.map_to_cell(box))
        and min(mapped_box.width, mapped_box.height) >= 1
    ]
    return [(box_index, _expand_to_one_pixel(tile_box, bounds)), *neighbors]


def _expand_to_one_pixel(box: Box, bounds: Box) -> Box:
    x0, y0 = min(box.x0, bounds.x1 - 1), min(box.y0, bounds.y1 - 1)
    return Box(x0=x0, y0=y0, x1=max(box.x1, x0 + 1), y1=max(box.y1, y0 + 1))


def translate_to_canvas(box: Box, cell: Cell) -> Box:
    """Return the canvas coordinates of `box`, which is relative to `cell`."""
    return Box(x0=box.x0 + cell.x, y0=box.y0 + cell.y, x1=box.x1 + cell.x, y1=box.y1 + cell.y)
