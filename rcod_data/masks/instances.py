"""Proposals from instance regions, and checks that those really are instances."""

from collections.abc import Sequence
from math import hypot, sqrt

import cv2
import numpy as np

from rcod_data.boxes import Box
from rcod_data.masks.components import find_component_records
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.grouping import group_pieces
from rcod_data.masks.label_maps import MAX_STRAY_AREA
from rcod_data.records import ComponentRecord, Proposal

_MAX_STORED_COMPONENTS = 200
# The fractions of its length by which stray pixels may extend a box without a flag, and in a
# label map that is known to be noisy.
_MAX_STRAY_EXTENSION, _MAX_NOISE_EXTENSION = 0.4, 0.05
_MAX_MEASURED_COMPONENTS = 30


def build_instance_proposal(region: Foreground, *, drop_outliers: bool = False) -> Proposal:
    """Return the proposal for one instance, with its components from the largest down.

    Args:
        region: The pixels of the instance.
        drop_outliers: Whether to leave out stray pixels that are far from the rest.
    """
    components = sorted(find_component_records(region), key=lambda component: -component.area)
    if drop_outliers and _measure_stray_extension(components) > _MAX_NOISE_EXTENSION:
        components = [component for component in components if component.area > MAX_STRAY_AREA]
    box = Box.from_union(component.box for component in components)
    return Proposal(box, tuple(components[:_MAX_STORED_COMPONENTS]))


def _measure_stray_extension(components: Sequence[ComponentRecord]) -> float:
    """Return how far stray pixels extend the box of `components`, relative to its length."""
    if not components[0].area > MAX_STRAY_AREA >= components[-1].area:
        return 0
    box = Box.from_union(item.box for item in components)
    core = Box.from_union(item.box for item in components if item.area > MAX_STRAY_AREA)
    extension = max(abs(a - b) for a, b in zip(box.corners, core.corners, strict=True))
    return extension / max(core.width, core.height)


def is_far_apart(proposal: Proposal, region: Foreground, *, may_be_semantic: bool) -> bool:
    """Return whether the components of an instance are too far apart to be one object.

    Args:
        proposal: The result of `build_instance_proposal`.
        region: The pixels of the instance.
        may_be_semantic: Whether to doubt even a small gap if grouping would not bridge it.
            Occlusion leaves such gaps in true instances too.
    """
    components = proposal.pieces
    if len(components) == 1:
        return False
    if _measure_stray_extension(components) > _MAX_STRAY_EXTENSION:
        return True
    parts = [item for item in components[:_MAX_MEASURED_COMPONENTS] if item.area > MAX_STRAY_AREA]
    if len(parts) < 2:
        return False
    gap = _find_largest_gap([part.box for part in parts])
    relative_gap = gap / max(max(part.box.width, part.box.height) for part in parts)
    area_ratio = parts[1].area / parts[0].area
    if may_be_semantic:
        is_doubtful = relative_gap > 0.1 and area_ratio > 0.05
    elif len(components) > 8 or gap < 0.12 * sqrt(region.image_width * region.image_height):
        return False  # an animal behind vegetation, or a small one
    else:
        is_doubtful = relative_gap > 0.4 and area_ratio > 0.4
    if relative_gap > 2 or (relative_gap > 1 and area_ratio > 0.4):
        return True
    return is_doubtful and len(group_pieces(region).objects) > 1


def _find_largest_gap(boxes: Sequence[Box]) -> float:
    """Return the longest edge of the minimum spanning tree of `boxes`."""
    largest_gap, distances = 0.0, dict.fromkeys(range(1, len(boxes)), float("inf"))
    added = 0
    while distances:
        a = boxes[added]
        for index, distance in distances.items():
            b = boxes[index]
            gap = hypot(max(a.x0 - b.x1, b.x0 - a.x1, 0), max(a.y0 - b.y1, b.y0 - a.y1, 0))
            distances[index] = min(distance, gap)
        added = min(distances, key=distances.__getitem__)
        largest_gap = max(largest_gap, distances.pop(added))
    return largest_gap


def resize_foreground(mask: Foreground, reference: Foreground) -> Foreground:
    """Return `mask` at the image size of `reference`."""
    size = reference.image_width, reference.image_height
    if size == (mask.image_width, mask.image_height):
        return mask
    return Foreground.of(cv2.resize(mask.to_array(), size, interpolation=cv2.INTER_NEAREST_EXACT))


def is_mask_mismatch(label_map: Foreground, binary: Foreground) -> bool:
    """Return whether two masks differ by more than stray pixels and a slightly different edge."""
    first, second = resize_foreground(label_map, binary).to_array() != 0, binary.to_array() != 0
    difference = Foreground.of(first != second).pixels
    difference_area = np.count_nonzero(difference)
    if difference_area > np.count_nonzero(first & second):
        return True
    size = max(3, max(second.shape) // 200)
    if difference_area <= MAX_STRAY_AREA:
        return False
    kernel = np.ones((size, size), np.uint8)
    eroded = cv2.erode(difference, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=[0])
    return bool(eroded.any())


def find_majority_region(instance: Foreground, regions: Sequence[Foreground]) -> int | None:
    """Return the index of the region that covers most of `instance`, or None if none overlaps it.

    All masks must have the same image size.
    """
    overlaps = [_count_overlap(instance, region) for region in regions]
    return overlaps.index(max(overlaps)) if any(overlaps) else None


def _count_overlap(*masks: Foreground) -> int:
    x0, y0 = max(mask.x0 for mask in masks), max(mask.y0 for mask in masks)
    x1 = min(mask.x0 + mask.pixels.shape[1] for mask in masks)
    y1 = min(mask.y0 + mask.pixels.shape[0] for mask in masks)
    if x0 >= x1 or y0 >= y1:
        return 0
    crops = [
        mask.pixels[y0 - mask.y0 : y1 - mask.y0, x0 - mask.x0 : x1 - mask.x0] for mask in masks
    ]
    return int(np.count_nonzero(np.logical_and.reduce(crops)))
