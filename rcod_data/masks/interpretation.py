"""Interpreting decoded masks as a binary mask, as instances or as a semantic map."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Literal

import cv2
import numpy as np

from rcod_data.masks import flags as mask_flags
from rcod_data.masks.background import (
    MAX_OBJECT_BORDER_COVERAGE,
    compute_border_coverage,
    has_void_value,
    remove_background,
    remove_frame,
    remove_void,
)
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.indexed_mask import IndexedMask, clear_indices, index_gray
from rcod_data.masks.label_maps import (
    extract_region,
    find_single_index,
    find_strays,
    has_soft_outline,
    is_soft,
    measure_regions,
)
from rcod_data.masks.thresholding import compute_intensities, threshold_mask
from rcod_data.records import ReviewFlag

type Inversion = bool | Literal["where needed"]

_SOFT_INSTANCE_THRESHOLD = 0.2  # of the peak; lower than for a binary mask, since ids can be dark
_MAX_UNSHADED_VALUES = 16  # more values, without a clear background, are a gradient
_SEMANTIC_VOID_VALUES = (255, 65535)


@dataclass(frozen=True, slots=True)
class Segmentation:
    """What one or more mask files say about an image."""

    foreground: Foreground  # every pixel that is not background, a frame or void
    regions: list[Foreground] | None = None  # one per instance or class; None for a binary mask
    values: list[int] = field(default_factory=list)  # the stored value of each region
    flags: list[ReviewFlag] = field(default_factory=list)
    has_strays: bool = False  # `foreground` includes stray ids that `regions` lacks


def interpret_binary_mask(layers: Sequence[IndexedMask], invert: Inversion) -> Segmentation:
    """Return the foreground of a binary mask, with `regions` if it proves to be a label map.

    Args:
        layers: The layers of the file. Several are taken for one instance each.
        invert: Whether black is the foreground. "where needed" decides by the image border.
    """
    if len(layers) > 1:
        stack = _stack_layers(layers, invert)
        return stack if len(stack.regions or ()) > 1 else replace(stack, regions=None)
    mask = layers[0].with_indices(remove_frame(layers[0].indices))
    segmentation = _invert_mask(mask) if invert is True else _segment_binary_mask(mask)
    if invert == "where needed" and compute_border_coverage(segmentation.foreground) > 0.5:
        segmentation = _invert_mask(mask)
    if compute_border_coverage(segmentation.foreground) > MAX_OBJECT_BORDER_COVERAGE:
        segmentation.flags.append(mask_flags.INVERTED)
    return segmentation


def _segment_binary_mask(mask: IndexedMask) -> Segmentation:
    if mask.indices.is_empty:
        return Segmentation(mask.indices)
    if not mask.is_continuous:
        index = find_single_index(mask.indices.pixels)
        if index is not None and mask.values[index] >= 0:
            return Segmentation(mask.indices)
        label_map = _split_label_map(mask)
        if label_map and (segmentation := _convert_label_map(mask, label_map)):
            return segmentation
    foreground, flags = threshold_mask(compute_intensities(mask), 0.5, is_lossy=mask.is_continuous)
    return Segmentation(foreground, flags=flags)


def _convert_label_map(mask: IndexedMask, label_map: Segmentation) -> Segmentation | None:
    """Return what `label_map` means as a binary mask, or None if `mask` needs thresholding."""
    region_count = len(label_map.regions or ())
    if region_count > _MAX_UNSHADED_VALUES and mask_flags.AMBIGUOUS_BACKGROUND in label_map.flags:
        return None
    if region_count > 1:
        return replace(label_map, flags=[*label_map.flags, mask_flags.LABEL_MAP_AS_MASK])
    if not label_map.has_strays:
        return Segmentation(label_map.foreground, flags=label_map.flags)
    return _select_bright_strays(mask, label_map) if region_count else None


def _select_bright_strays(mask: IndexedMask, label_map: Segmentation) -> Segmentation:
    """Return the one object of `label_map`, with the stray pixels at least half as bright."""
    assert label_map.regions is not None
    is_object = label_map.regions[0].to_array() != 0
    intensities = compute_intensities(mask).to_array()
    is_bright = intensities > intensities.max(where=is_object, initial=0) // 2
    is_stray = (label_map.foreground.to_array() != 0) & ~is_object
    has_dark_object = cv2.erode((is_stray & ~is_bright).view(np.uint8), np.ones((3, 3))).any()
    flags = label_map.flags + [mask_flags.UNBOXED_FAINT_REGION] * bool(has_dark_object)
    return Segmentation(Foreground.of(is_object | (is_bright & is_stray)), flags=flags)


def _invert_mask(mask: IndexedMask) -> Segmentation:
    if mask.indices.is_empty or find_single_index(mask.indices.pixels):
        return Segmentation(Foreground.of(mask.indices.to_array() == 0))
    intensities = compute_intensities(mask, invert=True)
    foreground, flags = threshold_mask(intensities, 0.5, is_lossy=mask.is_continuous)
    return Segmentation(foreground, flags=flags)


def interpret_instances(layers: Sequence[IndexedMask]) -> Segmentation:
    """Return the instances of a label map, or of several `layers` with one instance each.

    A map whose values are not ids is thresholded and flagged, and has no `regions`.
    """
    if len(layers) > 1:
        return _stack_layers(layers, invert=False)
    mask = layers[0].with_indices(remove_frame(layers[0].indices))
    if not mask.is_continuous and (label_map := _split_label_map(mask)):
        return label_map
    return _threshold_label_map(mask, mask_flags.SOFT_INSTANCES)


def _threshold_label_map(mask: IndexedMask, flag: ReviewFlag) -> Segmentation:
    foreground, flags = threshold_mask(
        compute_intensities(mask), _SOFT_INSTANCE_THRESHOLD, is_lossy=mask.is_continuous
    )
    if foreground.is_empty:
        return Segmentation(foreground, [], flags=flags)
    return Segmentation(foreground, flags=[flag])


def _stack_layers(layers: Sequence[IndexedMask], invert: Inversion) -> Segmentation:
    """Return one instance for each of `layers` that is not empty. Instances may overlap.

    A first layer that is the complement of the others, as in a one-hot array, is the background.
    """
    parts = [interpret_binary_mask([layer], invert) for layer in layers]
    union = _merge_foregrounds([part.foreground for part in parts[1:]])
    is_exclusive = (parts[0].foreground.to_array() != 0) != (union.to_array() != 0)
    if is_exclusive.mean() > 0.99 and compute_border_coverage(parts[0].foreground) > 0.5:
        del parts[0]
    else:
        union = _merge_foregrounds([parts[0].foreground, union])
    regions, values, flags = [], [], []
    for number, part in enumerate(parts, 1):
        layer_regions = [part.foreground] if part.regions is None else part.regions
        layer_regions = [region for region in layer_regions if not region.is_empty]
        regions += layer_regions
        values += [number] * len(layer_regions)
        flags += part.flags
    return Segmentation(union, regions, values, flags)


def _merge_foregrounds(masks: Sequence[Foreground]) -> Foreground:
    """Return the union of `masks`, which are at least one and have the same image size."""
    union = np.zeros((masks[0].image_height, masks[0].image_width), bool)
    for mask in masks:
        row_count, column_count = mask.pixels.shape
        union[mask.y0 : mask.y0 + row_count, mask.x0 : mask.x0 + column_count] |= mask.pixels != 0
    return Foreground.of(union)


def interpret_semantic_map(layers: Sequence[IndexedMask], class_values: Set[int]) -> Segmentation:
    """Return one region per class. A map of blended values is thresholded and has no `regions`.

    Args:
        layers: The layers of the file. Several are taken for one class each.
        class_values: The values that have a class name. 0 is the background, and a negative value
            is void, as is 255 (or 65,535 in a 16-bit map) unless it is one of these.
    """
    if len(layers) > 1:
        return _stack_layers(layers, invert=False)
    mask = layers[0].with_indices(remove_frame(layers[0].indices))
    if mask.is_continuous:
        return _threshold_label_map(mask, mask_flags.SOFT_SEMANTIC_MAP)
    # A map in RGB has no class numbers, so its background is found as an instance map's is.
    if not mask.is_rgb:
        if mask.values[0]:  # a palette whose black entry is not the first
            size = mask.indices.image_width, mask.indices.image_height
            pixels = mask.values.astype(np.uint8)[mask.indices.to_array()]
            mask = index_gray(Foreground(pixels, 0, 0, *size))
        void_value = _SEMANTIC_VOID_VALUES[bool(mask.values.max() > 255)]
        is_void = (mask.values <= 0) | np.isin(mask.values, list({void_value} - set(class_values)))
        classes = clear_indices(mask.indices, is_void)
        if classes.is_empty and void_value in mask.values[np.unique(mask.indices.pixels)]:
            return Segmentation(classes, [], flags=[mask_flags.ONLY_VOID])
        mask = mask.with_indices(classes)
    label_map = _split_label_map(mask, is_background_known=not mask.is_rgb)
    return label_map or _threshold_label_map(mask, mask_flags.SOFT_SEMANTIC_MAP)


def _split_label_map(
    mask: IndexedMask, *, is_background_known: bool = False
) -> Segmentation | None:
    """Return one region for each id of `mask`, or None if its values are not ids."""
    flags: list[ReviewFlag] = []
    if not is_background_known and not mask.indices.is_empty:
        mask, flags = remove_background(mask)
    indices = mask.indices
    if indices.is_empty:
        return Segmentation(indices, [], flags=flags)
    index = find_single_index(indices.pixels)
    if index is not None and indices.pixels.size > 4:
        return Segmentation(indices, [indices], [int(mask.values[index])], flags)
    if has_soft_outline(indices.pixels):
        return None
    table = measure_regions(indices.pixels)
    if not is_background_known:
        mask, void_flags = remove_void(mask, table)
        flags += void_flags
        if mask.indices is not indices:
            indices = mask.indices
            if indices.is_empty:
                return Segmentation(indices, [], flags=[mask_flags.ONLY_VOID])
            table = measure_regions(indices.pixels)
    if is_soft(indices.pixels, table):
        return None
    is_stray = find_strays(indices, table)
    rows = np.flatnonzero(~is_stray).tolist()
    flags += [] if rows else [mask_flags.ONLY_STRAY_PIXELS]
    regions = [extract_region(indices, table, row) for row in rows]
    values = mask.values[table.indices[rows]].tolist()
    if not is_background_known and has_void_value(values):
        flags.append(mask_flags.POSSIBLE_VOID)
    return Segmentation(indices, regions, values, flags, bool(is_stray.any()))
