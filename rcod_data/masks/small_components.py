"""Components that are too small for their shape to say which object they belong to."""

from math import hypot, sqrt

import numpy as np

from rcod_data.boxes import Box
from rcod_data.masks.components import Component, ImageSize
from rcod_data.records import SMALL_COMPONENT_FRACTION

_MIN_SHAPE_AREA = 9  # up to this many pixels show no shape, whatever the image size
_MAX_NOISE_AREA = 256  # and more than this many are never stray pixels


def is_small(component: Component, image_size: ImageSize) -> bool:
    """Return whether `component` is small for its image. A long thin line is not."""
    max_area = max(SMALL_COMPONENT_FRACTION * image_size.scale**2, _MIN_SHAPE_AREA)
    length = max(component.box.width, component.box.height)
    return component.area <= max_area and length <= max(image_size.scale / 35, 3)


def is_possible_object(component: Component, image_size: ImageSize) -> bool:
    """Return whether a small `component` is too large to be dropped without a flag."""
    noise_area = min(0.6 * SMALL_COMPONENT_FRACTION * image_size.scale**2, _MAX_NOISE_AREA)
    return component.area > max(noise_area, _MIN_SHAPE_AREA)


def is_noise_only(components: list[Component], image_size: ImageSize) -> bool:
    """Return whether even the largest of `components` is only a few stray pixels."""
    noise_area = max(SMALL_COMPONENT_FRACTION / 25 * image_size.scale**2, 4)
    return all(component.area <= noise_area for component in components)


def partition_small_components(
    components: list[Component], image_size: ImageSize
) -> tuple[list[Component], list[Component]]:
    """Return the regular components, and those small both for the image and beside the largest."""
    max_area = max(component.area for component in components) / 4
    regular, small = list[Component](), list[Component]()
    for component in components:
        is_minor = component.area < max_area and is_small(component, image_size)
        (small if is_minor else regular).append(component)
    return regular, small


def assign_small_components(
    boxes: list[Box], components: list[Component]
) -> tuple[list[list[Component]], list[Component]]:
    """Assign each small component to the nearest box, if it is inside that box or close to it.

    The distance limit is 8 times the component's size, and at most an eighth of the box's
    diagonal. A box grows with each component, so a trail of them, such as a leg behind grass, is
    followed to its end.

    Returns:
        The components that were assigned to each of `boxes`, and the others.
    """
    assigned: list[list[Component]] = [[] for _ in boxes]
    unassigned: list[Component] = []
    if not components:
        return assigned, unassigned
    corners = np.array([component.box.corners for component in components])[:, None]
    box_corners = np.array([box.corners for box in boxes])
    gaps_before = corners[..., :2] - box_corners[:, 2:]
    gaps_after = box_corners[:, :2] - corners[..., 2:]
    gaps = np.maximum(gaps_before, gaps_after).clip(min=0)
    distances = np.hypot(gaps[..., 0], gaps[..., 1])
    nearest, grown_boxes = distances.argmin(1).tolist(), boxes.copy()
    for index in distances.min(1).argsort(stable=True).tolist():
        component, box_index = components[index], nearest[index]
        box = boxes[box_index]
        max_distance = min(8 * sqrt(component.area), hypot(box.width, box.height) / 8)
        if _measure_distance(grown_boxes[box_index], component.box) <= max_distance:
            assigned[box_index].append(component)
            grown_boxes[box_index] = Box.from_union((grown_boxes[box_index], component.box))
        else:
            unassigned.append(component)
    return assigned, unassigned


def _measure_distance(a: Box, b: Box) -> float:
    return hypot(max(a.x0 - b.x1, b.x0 - a.x1, 0), max(a.y0 - b.y1, b.y0 - a.y1, 0))
