"""Synthetic vegetation and rocks that occlude a shape."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rcod_data.masks.foreground import MaskArray
from tools.train_grouping_scorer.shapes import sample_log_uniform

Occluder = NDArray[np.bool_]
ArrayShape = tuple[int, ...]


def occlude_shape(shape: MaskArray, rng: Generator) -> MaskArray:
    """Return `shape` behind a random occluder, which cuts it into components if a few tries can."""
    samplers = _sample_fence, _sample_band, _sample_stems, _sample_leaves, _sample_foliage
    sampler = samplers[rng.choice(5, p=[0.1, 0.25, 0.3, 0.23, 0.12])]
    for _ in range(4):
        visible = shape * ~sampler(shape.shape, rng)
        is_visible = np.count_nonzero(visible) > np.count_nonzero(shape) / 7
        if is_visible and len(cv2.findContours(visible, cv2.RETR_EXTERNAL, 2)[0]) > 1:
            break
    return visible if is_visible else shape


def _project_pixels(size: ArrayShape, rng: Generator) -> NDArray[np.int32]:
    """Return each pixel's coordinate along a random direction, most often the x axis."""
    angles = [0, rng.normal(0, 0.15), rng.uniform(0, np.pi), np.pi / 2]
    angle = rng.choice(angles, p=[0.3, 0.25, 0.35, 0.1])
    y, x = np.ogrid[: size[0], : size[1]]
    coordinates = x * np.cos(angle) + y * np.sin(angle)
    return np.asarray(coordinates - coordinates.min(), np.int32)


def _sample_band(size: ArrayShape, rng: Generator) -> Occluder:
    coordinates = _project_pixels(size, rng)
    half_width = max(coordinates.max() * sample_log_uniform(rng, 0.005, 0.2), 1)
    return np.asarray(abs(coordinates - coordinates.max() * rng.uniform(0.15, 0.85)) < half_width)


def _sample_fence(size: ArrayShape, rng: Generator) -> Occluder:
    """Return up to 40 parallel stems, often with a wide one in the middle."""
    coordinates = _project_pixels(size, rng)
    span = int(coordinates.max()) + 1
    period = max(span / sample_log_uniform(rng, 4, 40), 4)
    coverage, jitter = rng.uniform(0.15, 0.75), rng.choice([0, 0.15, 0.35])
    covered, start = np.zeros(span, bool), rng.uniform(0, period)
    while start < span:
        width, gap = period * np.exp(rng.normal(0, jitter, 2)) * (coverage, 1 - coverage)
        covered[int(start) : int(start + max(width, 1.5))] = True
        start += width + gap
    if rng.random() < 0.7 and span > 6 * period:
        middle, half_width = span * rng.uniform(0.4, 0.6), span * rng.uniform(0.04, 0.24)
        covered[int(middle - half_width) : int(middle + half_width)] = True
    return covered[coordinates]


def _sample_stems(size: ArrayShape, rng: Generator) -> Occluder:
    """Return curved stems: a few thick ones or many thin ones."""
    occluder, count = np.zeros(size, np.uint8), int(sample_log_uniform(rng, 1, 16))
    steps = np.linspace(-1, 1, 16)[:, None] * max(size)
    for _ in range(count):
        angle = rng.choice([rng.normal(np.pi / 2, 0.3), rng.uniform(0, np.pi)])
        direction = np.array([np.cos(angle), np.sin(angle)])
        bend = rng.normal(0, 0.4) * steps**2 / max(size) * direction[::-1] * (1, -1)
        points = rng.uniform(0.05, 0.95, 2) * size[::-1] + steps * direction + bend
        width = np.sqrt(occluder.size) * sample_log_uniform(rng, 0.015, 0.35 / count**0.4)
        cv2.polylines(occluder, [points.astype(np.int32)], False, 1, max(2, int(width)))
    return occluder.view(bool)


def _sample_leaves(size: ArrayShape, rng: Generator) -> Occluder:
    occluder = np.zeros(size, np.uint8)
    for _ in range(int(sample_log_uniform(rng, 1, 10))):
        center = (rng.random(2) * size[::-1]).tolist()
        axes = np.sqrt(occluder.size) * rng.uniform((0.4, 0.08), (1.2, 0.5))
        cv2.ellipse(occluder, (center, axes.tolist(), rng.uniform(0, 180)), 1, cv2.FILLED)
    return occluder.view(bool)


def _sample_foliage(size: ArrayShape, rng: Generator) -> Occluder:
    """Return thresholded noise of two octaves, whose edges are irregular."""
    cell_size = np.sqrt(size[0] * size[1]) / sample_log_uniform(rng, 2, 9)
    noise = np.zeros(size, np.float32)
    for frequency, amplitude in ((1, 1), (4, rng.uniform(0, 0.4))):
        grid_shape = (np.array(size) * frequency / cell_size + 2).astype(int)
        grid = rng.normal(0, amplitude, grid_shape).astype(np.float32)
        noise += cv2.resize(grid, size[::-1], interpolation=cv2.INTER_CUBIC)
    return noise > rng.uniform(-0.4, 0.8)
