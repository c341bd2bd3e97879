"""The parts of a mask that are not objects: a frame, the background and void borders."""

from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from rcod_data.masks.flags import AMBIGUOUS_BACKGROUND, OUTLINE_REMOVED
from rcod_data.masks.foreground import Foreground, MaskArray
from rcod_data.masks.indexed_mask import IndexedMask, clear_indices, has_zero, map_indices
from rcod_data.masks.label_maps import RegionTable, find_single_index
from rcod_data.records import ReviewFlag

MAX_OBJECT_BORDER_COVERAGE = 0.7
"""The fraction of the image border above which a value is more likely the background."""

_KERNEL = np.ones((3, 3), np.uint8)
_MIN_FRAMED_SIZE = 16
_MAX_EDGE_LINE_WIDTH = 2  # of a frame that lacks some of its four sides
_VOC_VOID_COLOUR, _VOC_VOID_LUMA = (224, 224, 192), 220
_VOID_VALUES = (255, 65535, -1, -100)
_MAX_SMALL_ID = 64  # up to which 255 is not plausibly the last id of a sequence
_CITYSCAPES_CLASS_COUNT, _CITYSCAPES_INSTANCE_IDS = 34, range(24_000, 34_000)


def _get_border(mask: Foreground) -> NDArray[Any]:
    """Return the pixels of the crop that are on the image border."""
    pixels = mask.pixels
    if mask.is_empty:
        return pixels.ravel()
    row_count, column_count = pixels.shape
    edges = (
        pixels[0] if mask.y0 == 0 else (),
        pixels[-1] if mask.y0 + row_count == mask.image_height else (),
        pixels[:, 0] if mask.x0 == 0 else (),
        pixels[:, -1] if mask.x0 + column_count == mask.image_width else (),
    )
    return np.concatenate([pixels[0, :0], *filter(len, edges)])


def compute_border_coverage(mask: Foreground) -> float:
    """Return the fraction of the image border that is foreground in `mask`."""
    return np.count_nonzero(_get_border(mask)) / (2 * (mask.image_width + mask.image_height))


def find_border_index(indices: Foreground) -> tuple[int, float]:
    """Return the most common non-zero index on the image border, and its fraction of it."""
    counts = np.bincount(_get_border(indices), minlength=1)
    counts[0] = 0
    return int(counts.argmax()), counts.max() / (2 * (indices.image_width + indices.image_height))


def remove_frame(mask: Foreground) -> Foreground:
    """Return `mask` with a thin frame of one value replaced by the pixels just inside it."""
    short_edge = min(mask.image_width, mask.image_height)
    max_width = max(4, short_edge // 50)
    row_count, column_count = mask.pixels.shape
    margin = max(mask.image_height - row_count, mask.image_width - column_count)
    spans_an_edge = row_count == mask.image_height or column_count == mask.image_width
    if short_edge < _MIN_FRAMED_SIZE or not (spans_an_edge or margin <= 2 * max_width):
        return mask
    pixels = mask.to_array() if margin else mask.pixels
    views = pixels, pixels[::-1], pixels.T, pixels.T[::-1]
    widths = [_measure_edge_line(view, max_width) for view in views]
    is_complete = all(widths)
    if not is_complete:
        widths = [
            width if width <= _MAX_EDGE_LINE_WIDTH and view[0, 0] else 0
            for view, width in zip(views, widths, strict=True)
        ]
    if not any(widths):
        return mask
    top, bottom, left, right = widths
    inner = pixels[top : mask.image_height - bottom, left : mask.image_width - right]
    unframed = Foreground.of(np.pad(inner, ((top, bottom), (left, right)), "edge"))
    # Otherwise the line is a strip of a non-zero background, beside an object.
    return unframed if is_complete or compute_border_coverage(unframed) < 0.5 else mask


def _measure_edge_line(pixels: NDArray[Any], max_width: int) -> int:
    """Return how many leading rows of `pixels` form a line of one value, or 0 for no such line."""
    value = pixels[0, 0]
    for width, row in enumerate(pixels[: max_width + 1]):
        if (count := np.count_nonzero(row == value)) < len(row):
            return width if count < len(row) / 2 else 0
    return 0


def remove_background(mask: IndexedMask) -> tuple[IndexedMask, list[ReviewFlag]]:
    """Return the label map `mask` with index 0 for its background, and a flag if that is a guess.

    The background is index 0 unless another value covers the border, as white or -1 may.
    """
    indices = mask.indices
    if int(mask.values[-1]) in _CITYSCAPES_INSTANCE_IDS:
        is_stuff = mask.values < _CITYSCAPES_CLASS_COUNT
        if is_stuff[1] and int(mask.values[~is_stuff].min()) in _CITYSCAPES_INSTANCE_IDS:
            return mask.with_indices(clear_indices(indices, is_stuff)), []
    if compute_border_coverage(indices) <= MAX_OBJECT_BORDER_COVERAGE:
        return mask, []
    index, coverage = find_border_index(indices)
    is_negative = mask.values[index] < 0
    is_certain = coverage > MAX_OBJECT_BORDER_COVERAGE
    if has_zero(indices):
        is_conventional = is_negative or mask.colours[index].min() == 255
        if not (is_certain and (is_conventional or coverage > 0.95)):
            return mask, [AMBIGUOUS_BACKGROUND]
        swapped = _swap_with_zero(mask, index)
        if _is_margin(swapped.indices.pixels, index):
            is_margin = np.arange(len(mask.values)) == index
            return mask.with_indices(clear_indices(indices, is_margin)), [OUTLINE_REMOVED]
        return swapped, [] if is_negative else [AMBIGUOUS_BACKGROUND]
    swapped = _swap_with_zero(mask, index)
    if not is_negative and (coverage < 0.5 or swapped.indices.is_empty):
        return mask, [AMBIGUOUS_BACKGROUND]
    return swapped, [] if is_certain or is_negative else [AMBIGUOUS_BACKGROUND]


def _is_margin(inner: NDArray[Any], zero_index: int) -> bool:
    """Return whether the crop `inner` is a mask of its own, with `zero_index` around objects."""
    index, coverage = find_border_index(Foreground.of(inner))
    return index == zero_index and coverage > 0.9 and find_single_index(inner) is None


def _swap_with_zero(mask: IndexedMask, index: int) -> IndexedMask:
    indices = mask.indices
    pixels = indices.to_array() if has_zero(indices) else indices.pixels
    order = np.arange(len(mask.values), dtype=pixels.dtype)
    order[[0, index]] = index, 0
    swapped = Foreground.of(map_indices(pixels, order))
    return replace(mask, indices=swapped, values=mask.values[order], colours=mask.colours[order])


def remove_void(mask: IndexedMask, regions: RegionTable) -> tuple[IndexedMask, list[ReviewFlag]]:
    """Return the label map `mask` without a border around its objects, as Pascal VOC draws.

    Args:
        mask: A label map whose background is index 0.
        regions: Its regions.

    Returns:
        The label map, and a flag if the border's value is not a conventional void value.
    """
    values, colours = mask.values[regions.indices], mask.colours[regions.indices]
    is_void = (colours == _VOC_VOID_COLOUR).all(axis=1)
    # The highest 16-bit id is displayed in white too.
    is_white = (colours.min(axis=1) == 255) & ((values <= 255) | (values == 0xFFFFFF))
    is_conventional = np.isin(values, (*_VOID_VALUES, _VOC_VOID_LUMA)) | is_white | is_void
    surrounds_all = (regions.extents == (0, 0, *mask.indices.pixels.shape[::-1])).all(axis=1)
    is_ring = surrounds_all & (regions.fill_ratios < 0.5)
    may_separate = has_void_value(values.tolist())
    for row in np.flatnonzero((is_conventional | is_ring) & ~is_void):
        band = _measure_band(mask.indices, int(regions.indices[row]), may_separate)
        is_thin = band.thin_fraction > 0.9
        if is_conventional[row]:
            is_separator = may_separate and is_thin and band.contact_fraction > 0.35
            is_void[row] = band.outlined_fraction > 0.5 or is_separator
        else:
            is_void[row] = is_thin and band.outlined_fraction > 0.9
    if not is_void.any():
        return mask, []
    is_cleared = np.zeros(len(mask.values), bool)
    is_cleared[regions.indices[is_void]] = True
    flags = [OUTLINE_REMOVED] if (is_void & ~is_conventional).any() else []
    return mask.with_indices(clear_indices(mask.indices, is_cleared)), flags


def has_void_value(values: list[int]) -> bool:
    """Return whether `values` are small ids plus one, such as 255, that often means "ignore"."""
    ids = [abs(value) for value in values if value not in _VOID_VALUES]
    return 0 < len(ids) < len(values) and max(ids) <= _MAX_SMALL_ID


class _Band(NamedTuple):
    """How much one value resembles a border."""

    thin_fraction: float = 0  # of its area
    outlined_fraction: float = 0  # of the other objects' edges that its thin part touches
    contact_fraction: float = 0  # of its own edge that touches the other objects


def _measure_band(indices: Foreground, index: int, may_be_inside: bool) -> _Band:
    pixels = np.pad(indices.pixels, 1)
    band = (pixels == index).view(np.uint8)
    others = (pixels != 0).view(np.uint8) ^ band
    outer_edge = _find_edge(band | others)
    # The solid centre of an antialiased mask is also 255, but is not on the outside.
    is_outside = cv2.countNonZero(outer_edge & band) > 0.4 * cv2.countNonZero(outer_edge)
    others_edge = _find_edge(others)
    # An object that is dithered with other ids is thin everywhere, and touches all of them.
    has_solid_others = cv2.countNonZero(others_edge) < 0.8 * cv2.countNonZero(others)
    if not (has_solid_others and (is_outside or may_be_inside)):
        return _Band()
    size = max(15, max(indices.image_width, indices.image_height) // 25) | 1
    thin = band ^ cv2.morphologyEx(band, cv2.MORPH_OPEN, np.ones((size, size), np.uint8))
    contact_length = cv2.countNonZero(others_edge & cv2.dilate(thin, _KERNEL))
    return _Band(
        cv2.countNonZero(thin) / cv2.countNonZero(band),
        contact_length / cv2.countNonZero(others_edge),
        contact_length / cv2.countNonZero(_find_edge(band)),
    )


def _find_edge(region: MaskArray) -> MaskArray:
    return np.asarray(region ^ cv2.erode(region, _KERNEL), np.uint8)
