"""The features that tell whether one component is several objects that touch."""

from cmath import phase
from collections.abc import Iterator
from itertools import combinations
from math import cos, log, sqrt

import cv2
import numpy as np
from cv2.typing import MatLike

from rcod_data.masks.components import Component, ImageSize, Point
from rcod_data.masks.hulls import Hull

_THUMBNAIL_SIZE = 44  # the edge length in pixels for a square component
_CONCAVITY_COUNT = 4
_MAX_PINHOLE_AREA = 2
_MAX_PINHOLE_COUNT = 24  # more are subsampled


def compute_touching_features(
    component: Component, image_size: ImageSize
) -> tuple[list[float], Point]:
    """Return resolution-independent shape features, and the likeliest point of contact."""
    size, polygon = sqrt(component.area), component.simplify(image_size)
    hull = Hull.from_pixels(polygon)
    hole_areas = [hole.area for hole in component.holes if hole.area > component.area / 3000]
    concavities = _find_concavities(polygon)
    depths = [sqrt(depth / size) for depth, _ in concavities] + [0.0] * 3
    neck_features, neck = [0.0, 0.0, 0.7, 0.0, 0.0, 0.0, 0.0], hull.center
    if len(concavities) > 1:
        indices = sorted(index for _, index in concavities)
        neck_features, neck = _compute_neck_features(polygon, indices, size, hull)
    features = [
        log(size / image_size.scale),
        min(component.area / hull.area, 1),
        log(hull.major_axis / hull.minor_axis),
        hull.roundness,
        log(component.box.height / component.box.width),
        log((cv2.arcLength(polygon, closed=True) + 3) / size),
        log(len(polygon)),
        log(len(hole_areas) + 1),
        log(sum(hole_areas) / component.area + 1e-4),
        *depths[:3],
        *neck_features,
        *_compute_thickness_features(component, polygon),
    ]
    return features, (neck.real, neck.imag)


def find_deepest_pinhole(component: Component) -> tuple[float, Point] | None:
    """Return the largest distance in pixels from a pinhole to the outline, and that pinhole.

    Two objects that were traced separately leave holes of one or two pixels along their seam. A
    single object has such holes mostly near its outline. The result is None without pinholes.
    """
    pinholes = [hole.contour for hole in component.holes if hole.area <= _MAX_PINHOLE_AREA]
    sample = pinholes[:: len(pinholes) // _MAX_PINHOLE_COUNT + 1]
    points: Iterator[Point] = ((contour.item(0), contour.item(1)) for contour in sample)
    depths = ((abs(cv2.pointPolygonTest(component.contour, p, True)), p) for p in points)
    return max(depths, default=None)


def _find_concavities(polygon: MatLike) -> list[tuple[float, int]]:
    """Return the depth in pixels and the vertex index of the deepest concavities, deepest first."""
    if len(polygon) <= 3:
        return []
    # `convexityDefects` rejects unsorted indices, which a self-intersecting polygon can give.
    hull_indices = np.sort(cv2.convexHull(polygon, returnPoints=False), axis=0)
    defects: MatLike | None = cv2.convexityDefects(polygon, hull_indices)
    rows = [] if defects is None else defects.reshape(-1, 4).tolist()
    concavities = ((float(depth) / 256, int(index)) for _, _, index, depth in rows)
    return sorted(concavities, reverse=True)[:_CONCAVITY_COUNT]


def _compute_neck_features(
    polygon: MatLike, indices: list[int], size: float, hull: Hull
) -> tuple[list[float], complex]:
    """Return the features and the middle of the best chord between two vertices in `indices`.

    Outlines that cross leave two sharp concavities, and a short chord between them that has much
    area on both sides. A chord across a leg has little area on one side.
    """
    vertices = polygon.astype(np.float64).view(np.complex128).ravel().tolist()
    area, chords = cv2.contourArea(polygon) + 1, []
    for start, end in combinations(indices, 2):
        fraction = cv2.contourArea(polygon[start : end + 1]) / area
        fraction = max(min(fraction, 1 - fraction), 0)
        length = abs(vertices[end] - vertices[start]) / size
        chords.append((fraction / (length + 0.15), fraction, length, start, end))
    score, fraction, length, start, end = max(chords)

    def measure_turn(index: int) -> float:
        incoming = vertices[index] - vertices[index - 1]
        outgoing = vertices[(index + 1) % len(vertices)] - vertices[index]
        return abs(phase(outgoing * incoming.conjugate()))

    turns = sorted((measure_turn(start), measure_turn(end)))
    angle = phase(vertices[end] - vertices[start])
    alignment = cos(2 * (angle - hull.angle)) * (1 - hull.minor_axis / hull.major_axis)
    middle = (vertices[start] + vertices[end]) / 2
    return [sqrt(score), fraction, log(length + 0.05), *turns, cos(2 * angle), alignment], middle


def _compute_thickness_features(component: Component, polygon: MatLike) -> list[float]:
    """Return features of the distance transform, in which a second body is a second peak."""
    box = component.box
    scale = _THUMBNAIL_SIZE / max(sqrt(box.area), box.width / 4, box.height / 4)
    thumbnail = np.zeros((int(box.height * scale) + 4, int(box.width * scale) + 4), np.uint8)
    vertices = (polygon - (box.x0 - 0.5, box.y0 - 0.5)) * (scale * 16) + 16
    cv2.fillPoly(thumbnail, [vertices.astype(np.int32)], 1, shift=4)
    distances = cv2.distanceTransform(thumbnail, cv2.DIST_L2, 3)
    peak, area = cv2.minMaxLoc(distances)[1], cv2.countNonZero(thumbnail)
    features = [log(peak / sqrt(area)), cv2.sumElems(distances)[0] / area / peak]
    for level in (0.35, 0.65):
        interior = (distances > level * peak).view(np.uint8)
        contours, _ = cv2.findContours(interior, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        first, second, *_ = [*sorted(map(cv2.contourArea, contours), reverse=True), 0]
        features += [sqrt(first / area), sqrt(second / (first + 1))]
    return features
