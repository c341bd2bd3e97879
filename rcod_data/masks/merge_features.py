"""Groups of components, and the features that tell whether two groups are one object."""

from bisect import bisect
from cmath import phase
from math import cos, log, sqrt

import cv2
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rcod_data.boxes import Box
from rcod_data.masks.components import Component, ImageSize, Point
from rcod_data.masks.hulls import Hull
from rcod_data.masks.outlines import Outlines, OutlineStatistics, measure_outlines


class ComponentGroup(Struct, frozen=True, eq=False):
    """Components that are taken to be one object."""

    members: tuple[Component, ...]
    box: Box
    area: int
    hull: Hull
    statistics: OutlineStatistics
    point_indices: NDArray[np.intp]  # of the group's points in `Outlines.points`
    distances: NDArray[np.float32]  # from each of `Outlines.points` to the group
    max_gap: float  # the widest gap between merged members, in pixels


class MaskContext(Struct, frozen=True):
    """What the features of a pair need to know about the whole mask."""

    image_size: ImageSize
    outlines: Outlines
    area: int  # of all components


class MergeCandidate(Struct, frozen=True):
    """Two groups, and the evidence that they are one object."""

    larger: ComponentGroup
    smaller: ComponentGroup
    union: ComponentGroup
    location: Point  # the middle of the gap
    features: list[float]  # all independent of resolution


def build_groups(
    components: list[Component], image_size: ImageSize
) -> tuple[list[ComponentGroup], MaskContext]:
    """Return one group per component, and the context that `build_candidate` takes."""
    outlines = measure_outlines([component.simplify(image_size) for component in components])
    groups = [
        ComponentGroup(
            (component,),
            component.box,
            component.area,
            Hull.from_pixels(outlines.polygons[index]),
            outlines.statistics[index],
            np.arange(outlines.offsets[index], outlines.offsets[index + 1]),
            outlines.distances[index],
            0.0,
        )
        for index, component in enumerate(components)
    ]
    return groups, MaskContext(image_size, outlines, sum(group.area for group in groups))


def build_candidate(
    first: ComponentGroup, second: ComponentGroup, context: MaskContext
) -> MergeCandidate:
    """Return the union of two groups with its features. Their order does not matter."""
    larger, smaller = (first, second) if first.area >= second.area else (second, first)
    larger_distances = smaller.distances[larger.point_indices]
    smaller_distances = larger.distances[smaller.point_indices]
    gap, middle = _measure_gap(
        larger.point_indices.item(larger_distances.argmin()),
        smaller.point_indices.item(smaller_distances.argmin()),
        context.outlines,
    )
    union = ComponentGroup(
        larger.members + smaller.members,
        Box.from_union((larger.box, smaller.box)),
        larger.area + smaller.area,
        Hull.from_points(np.concatenate((larger.hull.points, smaller.hull.points))),
        larger.statistics + smaller.statistics,
        np.concatenate((larger.point_indices, smaller.point_indices)),
        np.minimum(larger.distances, smaller.distances),
        max(larger.max_gap, smaller.max_gap, gap),
    )
    gap += context.image_size.scale / 500  # keeps the logarithm of a one-pixel gap stable
    heading = phase(smaller.hull.center - larger.hull.center)
    features = [
        log(len(context.outlines.polygons)),
        log(union.area / context.area),
        log(gap / union.hull.major_axis),
        *_compute_shape_features(larger, heading, context.image_size),
        *_compute_shape_features(smaller, heading, context.image_size),
        *_compute_gap_features(larger, larger_distances, gap, context.outlines),
        *_compute_gap_features(smaller, smaller_distances, gap, context.outlines),
        *_compute_union_features(larger, smaller, union),
    ]
    return MergeCandidate(larger, smaller, union, (middle.real, middle.imag), features)


def _measure_gap(first_index: int, second_index: int, outlines: Outlines) -> tuple[float, complex]:
    """Return the width and the middle of the gap at two outline points that face each other."""
    first, second = outlines.points.item(first_index), outlines.points.item(second_index)
    first_polygon = outlines.polygons[bisect(outlines.offsets, first_index) - 1]
    second_polygon = outlines.polygons[bisect(outlines.offsets, second_index) - 1]
    distance = min(
        abs(cv2.pointPolygonTest(first_polygon, (second.real, second.imag), True)),
        abs(cv2.pointPolygonTest(second_polygon, (first.real, first.imag), True)),
    )
    return max(distance - 1, 0.5), (first + second) / 2


def _compute_shape_features(
    group: ComponentGroup, heading: float, image_size: ImageSize
) -> list[float]:
    """Return features that tell a complete object from a fragment."""
    size, count = sqrt(group.area), len(group.members)
    hull, statistics = group.hull, group.statistics
    return [
        log(size / image_size.scale),
        log(count),
        image_size.is_at_border(group.box),
        min(group.area / hull.area, 1),
        hull.roundness,
        log(hull.major_axis / hull.minor_axis),
        cos(2 * (hull.angle - heading)) * (1 - hull.minor_axis / hull.major_axis),
        log(statistics.perimeter / size),
        log(statistics.vertex_count / count),
        log((statistics.squared_edge_length / statistics.perimeter + 1) / size),
        statistics.sharp_corner_length / statistics.perimeter,
        log(1 + statistics.concave_turn / count),
    ]


def _compute_gap_features(
    group: ComponentGroup, distances: NDArray[np.float32], gap: float, outlines: Outlines
) -> list[float]:
    """Return features of the outline that faces the other group, which is `distances` away."""
    size, statistics = sqrt(group.area), group.statistics
    excess = distances - distances.item(distances.argmin())
    weights = np.exp(excess * (-1 / (0.15 * (size + gap) + outlines.spacing / 2)))
    total_weight = sum(weights.tolist())
    facing_edge_length = (
        float(weights.dot(outlines.edge_lengths[group.point_indices])) / total_weight
    )
    mean_edge_length = statistics.squared_edge_length / statistics.perimeter
    return [
        log(gap / size),
        min(group.max_gap / gap, 2),
        log(total_weight / len(weights) * statistics.perimeter / size),
        log(sum(excess.tolist()) / len(excess) / size + 0.03),
        log(facing_edge_length / size + 0.02),
        log((facing_edge_length + 1) / (mean_edge_length + 1)),
    ]


def _compute_union_features(
    larger: ComponentGroup, smaller: ComponentGroup, union: ComponentGroup
) -> list[float]:
    """Return features that tell whether the groups continue each other, or resemble each other."""
    first, second, hull = larger.hull, smaller.hull, union.hull
    overlap = larger.box.intersection(smaller.box)
    return [
        log(smaller.area / larger.area),
        log(union.area / hull.area),
        log((first.area + second.area) / hull.area),
        log((hull.area - first.area) / second.area + 0.1),
        log(hull.minor_axis / max(first.minor_axis, second.minor_axis)),
        log(hull.major_axis / max(first.major_axis, second.major_axis)),
        overlap.area / smaller.box.area if overlap else 0,
        abs(log(first.major_axis / first.minor_axis * second.minor_axis / second.major_axis)),
        abs(larger.area / first.area - smaller.area / second.area),
    ]
