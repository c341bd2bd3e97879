"""Synthetic label maps, made by pasting shapes. The size of a shape is the root of its area."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rcod_data.masks.foreground import MaskArray
from tools.train_grouping_scorer.occluders import occlude_shape
from tools.train_grouping_scorer.shapes import sample_log_uniform, transform_shape

Point = NDArray[np.float64]


def compose_single(shapes: list[MaskArray], rng: Generator, *, occlusion_rate: float) -> MaskArray:
    """Return a label map with one of `shapes`, occluded with probability `occlusion_rate`."""
    labels = _make_empty_map(rng)
    shape = _sample_shape(shapes, sample_log_uniform(rng, 50, 330), occlusion_rate, rng)
    _paste_shape(labels, shape, labels.shape[::-1] * rng.uniform(0.3, 0.7, 2), 1)
    return labels


def compose_neighbours(shapes: list[MaskArray], rng: Generator, *, touching: bool) -> MaskArray:
    """Return a label map with two to four objects that are near each other, or `touching`."""
    labels, size = _make_empty_map(rng), sample_log_uniform(rng, 55, 230)
    start = labels.shape[::-1] * rng.uniform(0.3, 0.7, 2)
    occlusion_rate = 0.1 if touching else rng.choice([0, 0.4, 1], p=[0.65, 0.25, 0.1])
    degrees = _sample_rotation(rng) if rng.random() < 0.5 else None  # neighbours often align
    for value in range(1, 1 + rng.choice([2, 3, 4], p=[0.8, 0.14, 0.06])):
        shape_size = max(size * sample_log_uniform(rng, 0.55, 1.15), 10)
        shape = _sample_shape(shapes, shape_size, occlusion_rate, rng, degrees)
        angle = rng.choice([rng.normal(0, 0.3), rng.uniform(0, np.pi)]) + rng.choice([0, np.pi])
        direction, center = np.array([np.cos(angle), np.sin(angle)]), start.copy()
        max_overlap = np.count_nonzero(shape) * sample_log_uniform(rng, 0.004, 0.4) * touching
        while _count_overlap(labels, shape, center) > max_overlap:
            center += direction * size / 10
        if value > 1 and touching:
            center -= direction * size / 10
        elif value > 1:
            # Occluded objects that are very near each other cannot be told from one object.
            center += direction * size * sample_log_uniform(rng, 0.02 + 0.3 * occlusion_rate, 2)
        _paste_shape(labels, shape, center, value)
    return labels


def compose_scattered(shapes: list[MaskArray], rng: Generator) -> MaskArray:
    """Return a label map with two to six objects at random positions, some much smaller."""
    labels, count = _make_empty_map(rng), rng.choice([2, 2, 2, 3, 4, 6])
    size, occlusion_rate = sample_log_uniform(rng, 26, 280 / count**0.7), rng.choice([0, 0.2, 0.7])
    for value in range(1, count + 1):
        min_ratio = 0.12 if value > 1 and rng.random() < 0.2 else 0.6
        shape_size = max(size * sample_log_uniform(rng, min_ratio, 1.2), 7)
        shape = _sample_shape(shapes, shape_size, occlusion_rate, rng)
        clearance = np.ones(np.add(shape.shape, int(size * 1.2)), np.uint8)
        for center in rng.uniform(0.04, 0.96, (12, 2)) * labels.shape[::-1]:
            if not _count_overlap(labels, clearance, center):
                _paste_shape(labels, shape, center, value)
                break
    return labels


def compose_grid(shapes: list[MaskArray], rng: Generator) -> MaskArray:
    """Return a label map with up to 42 unoccluded objects on a jittered grid."""
    labels, row_count, column_count = _make_empty_map(rng), rng.integers(1, 7), rng.integers(2, 8)
    pitch = min(labels.shape[0] / row_count, labels.shape[1] / column_count) * rng.uniform(0.6, 1)
    size, jitter = max(pitch * rng.uniform(0.2, 0.6), 11), rng.choice([0, 0.1, 0.3])
    shape = _sample_shape(shapes, size, 0, rng)
    for value, (row, column) in enumerate(np.ndindex(row_count, column_count), 1):
        if jitter:
            shape = _sample_shape(shapes, size * np.exp(rng.normal(0, jitter)), 0, rng)
        center = (rng.normal(0.5, jitter, 2) + np.array([column, row])) * pitch
        if not _count_overlap(labels, np.ones(np.add(shape.shape, 8), np.uint8), center):
            _paste_shape(labels, shape, center, value)
    return labels


def compose_aligned_pair(shapes: list[MaskArray], rng: Generator) -> MaskArray:
    """Return a label map with two aligned copies, further apart than an occluder is wide."""
    labels = _make_empty_map(rng)
    shape = _sample_shape(shapes, sample_log_uniform(rng, 20, 150), 0, rng)
    axis = (1, 0) if rng.random() < 0.7 else (0, 1)
    offset = np.multiply(shape.shape[::-1], axis) * (1 + sample_log_uniform(rng, 0.5, 4)) / 2
    middle = labels.shape[::-1] * rng.uniform(0.4, 0.6, 2)
    _paste_shape(labels, shape, middle - offset, 1)
    _paste_shape(labels, shape, middle + offset, 2)
    return labels


def resample_map(labels: MaskArray, rng: Generator) -> MaskArray:
    """Return `labels` randomly flipped, stretched and resized."""
    x_factor, y_factor = rng.choice([0.7, 1, 1.4]) * rng.uniform(0.9, 1.1, 2)
    flipped = cv2.flip(labels, 1) if rng.random() < 0.5 else labels
    resized = cv2.resize(flipped, None, fx=x_factor, fy=y_factor, interpolation=cv2.INTER_NEAREST)
    return np.asarray(resized, np.uint8)


def _sample_rotation(rng: Generator) -> float:
    return float(rng.choice([0, rng.normal(0, 15), rng.uniform(0, 360)], p=[0.3, 0.35, 0.35]))


def _sample_shape(
    shapes: list[MaskArray],
    size: float,
    occlusion_rate: float,
    rng: Generator,
    degrees: float | None = None,
) -> MaskArray:
    original = shapes[rng.integers(len(shapes))]
    scale = min(size / np.sqrt(np.count_nonzero(original)), 650 / max(original.shape))
    degrees = _sample_rotation(rng) if degrees is None else degrees + rng.normal(0, 6)
    stretch = rng.choice([1, -1]) * sample_log_uniform(rng, 0.8, 1.25)
    shape = transform_shape(original, scale, degrees, stretch)
    if shape.size > 600 and rng.random() < occlusion_rate:
        return occlude_shape(shape, rng)
    return shape if shape.size else original


def _make_empty_map(rng: Generator) -> MaskArray:
    return np.zeros((480, 640) if rng.random() < 0.8 else (640, 480), np.uint8)


def _intersect_regions(
    labels: MaskArray, shape: MaskArray, center: Point
) -> tuple[MaskArray, MaskArray]:
    """Return the views of `labels` and `shape` that coincide with `shape` at `center`."""
    x, y = int(center[0]) - shape.shape[1] // 2, int(center[1]) - len(shape) // 2
    inside = shape[max(-y, 0) : max(len(labels) - y, 0), max(-x, 0) : max(labels.shape[1] - x, 0)]
    return labels[max(y, 0) :, max(x, 0) :][: inside.shape[0], : inside.shape[1]], inside


def _count_overlap(labels: MaskArray, shape: MaskArray, center: Point) -> int:
    return int(np.count_nonzero(np.multiply(*_intersect_regions(labels, shape, center))))


def _paste_shape(labels: MaskArray, shape: MaskArray, center: Point, value: int) -> None:
    region, inside = _intersect_regions(labels, shape, center)
    region[inside > 0] = value
