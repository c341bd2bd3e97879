"""Synthetic silhouettes. A shape is an array of 0 and 1, cropped to its foreground."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rcod_data.masks.foreground import Foreground, MaskArray

_CANVAS_SIZE = 640


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a value in [`low`, `high`) whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def crop_shape(mask: MaskArray) -> MaskArray:
    """Return the bounding box of the nonzero pixels of `mask`, as a contiguous array."""
    return np.ascontiguousarray(Foreground.of(mask).pixels)


def transform_shape(shape: MaskArray, scale: float, degrees: float, stretch: float) -> MaskArray:
    """Return `shape` scaled and rotated. `stretch` scales x, and flips it if negative."""
    height, width = shape.shape
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, scale) * (stretch, 1, 1)
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ matrix[:, :2].T
    matrix[:, 2] = 2 - corners.min(0)
    size = (np.ptp(corners, axis=0) + 4).astype(int).tolist()
    return crop_shape((cv2.warpAffine(shape * np.uint8(255), matrix, size) > 127).view(np.uint8))


def draw_animal(rng: Generator) -> MaskArray:
    """Return an arthropod, a quadruped or bird, a person, a tube or a body with fins."""
    canvas = np.zeros((_CANVAS_SIZE, _CANVAS_SIZE), np.uint8)
    draw_functions = _draw_arthropod, _draw_vertebrate, _draw_person, _draw_worm, _draw_finned_body
    draw_functions[rng.choice(5, p=[0.3, 0.23, 0.08, 0.22, 0.17])](canvas, rng)
    shape = np.pad(crop_shape(canvas), 30)
    return _roughen_outline(_add_protrusions(shape, rng) if rng.random() < 0.85 else shape, rng)


def draw_primitive(rng: Generator) -> MaskArray:
    """Return a rectangle, an ellipse or a smooth blob."""
    radii = np.array([100, 100 / sample_log_uniform(rng, 1, 4)])
    if rng.random() < 0.35:
        return np.ones((int(2 * radii[1]), int(2 * radii[0])), np.uint8)
    canvas = np.zeros((400, 400), np.uint8)
    _draw_blob(canvas, 0, radii, rng.choice([0, 0, 0.12]), rng)
    return crop_shape(canvas)


def _draw_arthropod(canvas: MaskArray, rng: Generator) -> None:
    length = rng.uniform(45, 130)
    radii = np.array([length, length / sample_log_uniform(rng, 1, 20)])
    _draw_blob(canvas, 0, radii, 0.08, rng)
    if rng.random() < 0.5:
        _draw_blob(canvas, length * rng.uniform(0.7, 1.1), radii * rng.uniform(0.3, 0.8), 0.1, rng)
    leg_radius, reach = sample_log_uniform(rng, 1.8, 10), length * rng.uniform(0.5, 2.2)
    spread, presence = rng.uniform(0.5, 1.2), rng.uniform(0.5, 1)
    for side in (1, -1)[: 1 + (rng.random() < 0.7)]:
        for position in np.linspace(-1, 1, rng.integers(3, 6)):
            if rng.random() < presence:
                angle = side * (np.pi / 2 - spread * position + rng.normal(0, 0.25))
                taper = leg_radius * np.array([1.1, 1, 0.7, 0.4]) * rng.choice([1, 1, 1, 1.7])
                start = length * (0.2 + 0.4 * position)
                _draw_tube(canvas, start, angle, reach * rng.uniform(0.6, 1.2), taper, 0.7, rng)
    for _ in range(rng.choice([0, 2])):  # antennae
        reach = length * sample_log_uniform(rng, 0.4, 2.2)
        _draw_tube(canvas, 0.9 * length, rng.normal(0, 0.7), reach, np.full(8, 1.4), 0.15, rng)


def _draw_vertebrate(canvas: MaskArray, rng: Generator) -> None:
    length = rng.uniform(70, 120)
    height = length / sample_log_uniform(rng, 1.2, 4)
    _draw_blob(canvas, 0, np.array([length, height]), 0.08, rng)
    neck_radii = height * np.array([0.8, rng.uniform(0.3, 0.7), rng.uniform(0.25, 0.6)])
    reach = length * sample_log_uniform(rng, 0.3, 1.3)
    head = _draw_tube(canvas, 0.65 * length, rng.normal(-0.6, 0.6), reach, neck_radii, 0.3, rng)
    head_radii = height * rng.uniform(0.4, 0.8, 2)
    _draw_blob(canvas, head, head_radii, 0.12, rng)
    for _ in range(rng.integers(0, 3)):  # ears or a beak
        taper = head_radii[0] * np.array([0.5, 0.3, 0.08])
        reach = head_radii[0] * rng.uniform(1.3, 2.4)
        _draw_tube(canvas, head, rng.uniform(-2.2, 0.5), reach, taper, 0.1, rng)
    taper = height * sample_log_uniform(rng, 0.1, 0.5) * np.array([1.4, 0.9, 0.6, 0.6])
    reach, is_sprawling = height + length * rng.uniform(0.2, 1.1), rng.random() < 0.3
    for index in range(rng.choice([0, 2, 3, 4, 4])):
        angle = np.pi / 2 * (-1 if is_sprawling and index > 1 else 1) + rng.normal(0, 0.3)
        start = length * rng.uniform(0.3, 0.7) * (-1) ** index
        _draw_tube(canvas, start, angle, reach, taper, 0.3 + 0.5 * is_sprawling, rng)
    if rng.random() < 0.7:
        taper = height * sample_log_uniform(rng, 0.15, 0.7) * np.linspace(1, rng.random(), 9)
        reach = length * sample_log_uniform(rng, 0.5, 2.4)
        _draw_tube(canvas, -0.75 * length, rng.normal(np.pi, 0.4), reach, taper, 0.25, rng)


def _draw_person(canvas: MaskArray, rng: Generator) -> None:
    half_width = rng.uniform(38, 60)
    _draw_blob(canvas, -70j, np.array([half_width, 90]), 0.04, rng)
    head = _draw_tube(canvas, -140j, rng.normal(-np.pi / 2, 0.2), 50, np.full(2, 17.0), 0, rng)
    _draw_blob(canvas, head, np.array([26, 32]) * rng.uniform(0.9, 1.2), 0.04, rng)
    leg_length = 230 * min(rng.uniform(0.1, 2), 1)  # cover often hides the legs
    for side in (1, -1):
        shoulder, hip = side * 0.7 * half_width - 130j, side * 0.4 * half_width
        angle = np.pi / 2 - side * sample_log_uniform(rng, 0.1, 0.9)
        _draw_tube(canvas, shoulder, angle, 160, np.array([17.0, 14, 10]), 0.3, rng)
        angle = np.pi / 2 - side * rng.uniform(0, 0.2)
        _draw_tube(canvas, hip, angle, leg_length, np.array([27.0, 20, 14]), 0.1, rng)


def _draw_worm(canvas: MaskArray, rng: Generator) -> None:
    profile = np.interp(
        np.linspace(0, 4, 24), range(5), rng.uniform(0.4, 1, 5) * (0.4, 1, 1, 1, 0.8)
    )
    radii = profile * sample_log_uniform(rng, 6, 70)
    _draw_tube(canvas, -200, 0, 480, radii, sample_log_uniform(rng, 0.02, 0.25), rng)
    if rng.random() < 0.4:  # large fins or thick legs, as on a ghost pipefish or a gecko
        y, x = np.nonzero(canvas)
        for index in rng.integers(len(x), size=rng.integers(1, 7)):
            start = complex(x[index], y[index]) - (1 + 1j) * len(canvas) / 2
            taper = min(radii.max(), 28) * rng.uniform((0.3, 0.3, 0.2), (0.8, 1, 0.9))
            _draw_tube(canvas, start, rng.normal(0, 1.2), rng.uniform(40, 150), taper, 0.4, rng)


def _draw_finned_body(canvas: MaskArray, rng: Generator) -> None:
    radii = 130 * np.array([1, 1 / sample_log_uniform(rng, 1, 4)])
    _draw_blob(canvas, 0, radii, rng.uniform(0.04, 0.2), rng)
    for _ in range(rng.integers(0, 7)):
        angle = rng.uniform(0, 2 * np.pi)
        start = 0.7 * complex(*(radii * (np.cos(angle), np.sin(angle))))
        taper = radii[1] * sample_log_uniform(rng, 0.06, 0.6) * rng.uniform((0.7, 0.5, 0.1), 1.2)
        _draw_tube(canvas, start, angle + rng.normal(0, 0.5), rng.uniform(40, 110), taper, 0.3, rng)


def _draw_blob(
    canvas: MaskArray, center: complex, radii: NDArray[np.float64], roughness: float, rng: Generator
) -> None:
    """Draw a perturbed ellipse. Points are x + yj, relative to the center of `canvas`."""
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    perturbation = sum(
        rng.normal(0, roughness * 2 / order) * np.cos(order * angles + rng.uniform(0, 7))
        for order in range(2, 7)
    )
    outline = (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * (1 + perturbation)
    cv2.fillPoly(canvas, [_to_pixels(center + outline, canvas)], 1)


def _draw_tube(
    canvas: MaskArray,
    start: complex,
    angle: float,
    length: float,
    radii: NDArray[np.float64],
    bend: float,
    rng: Generator,
) -> complex:
    """Draw a polyline with one radius per joint, and return its end. `bend` is in radians."""
    count = len(radii) - 1
    turns = np.convolve(rng.normal(0, bend, count), np.ones(1 + count // 4), "same")
    directions = np.exp(1j * (angle + turns.cumsum() - turns[0]))
    joints = start + np.r_[0, directions.cumsum()] * length / count
    for index, direction in enumerate(directions):
        ends, offsets = joints[index : index + 2], 1j * direction * radii[index : index + 2]
        cv2.fillPoly(canvas, [_to_pixels(np.r_[ends + offsets, (ends - offsets)[::-1]], canvas)], 1)
    for joint, radius in zip(_to_pixels(joints, canvas).tolist(), radii, strict=True):
        cv2.circle(canvas, joint, int(radius), 1, cv2.FILLED)
    return complex(joints[-1])


def _to_pixels(points: NDArray[np.complex128], canvas: MaskArray) -> NDArray[np.int32]:
    return (np.stack((points.real, points.imag), 1) + len(canvas) / 2).astype(np.int32)


def _trace_outline(shape: MaskArray) -> NDArray[np.int32]:
    contours, _ = cv2.findContours(shape, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.asarray(max(contours, key=len)[:, 0], np.int32)


def _add_protrusions(shape: MaskArray, rng: Generator) -> MaskArray:
    """Return `shape` with small ellipses on its outline, which stand for toes, eyes and warts."""
    shape, outline, size = shape.copy(), _trace_outline(shape), np.sqrt(np.count_nonzero(shape))
    for center in rng.choice(outline, int(sample_log_uniform(rng, 2, 40))).tolist():
        axes = size * sample_log_uniform(rng, 0.06, 0.28) * np.array([1, rng.uniform(0.25, 0.7)])
        cv2.ellipse(shape, (center, axes.tolist(), rng.uniform(0, 180)), 1, cv2.FILLED)
    return shape


def _roughen_outline(shape: MaskArray, rng: Generator) -> MaskArray:
    """Return `shape` with outline noise, spines and slits, reduced to its largest component."""
    size, wavelength = np.sqrt(np.count_nonzero(shape)), rng.uniform(4, 16)
    grid_shape = (np.array(shape.shape) / wavelength + 2).astype(int)
    noise = rng.normal(0, rng.uniform(0, 0.2), grid_shape).astype(np.float32)
    blurred = cv2.blur(shape.astype(np.float32), (3, 3))
    blurred += cv2.resize(noise, shape.shape[::-1]) * 4 * blurred * (1 - blurred)
    shape = (blurred > 0.5).view(np.uint8)
    outline = _trace_outline(shape)
    spine_count = int(sample_log_uniform(rng, 5, 150)) if rng.random() < 0.25 else 0
    for value, count, max_length in ((1, spine_count, 0.2), (0, rng.choice([0, 0, 1, 3]), -0.3)):
        for index in rng.integers(len(outline), size=count):
            tangent = (outline[index] - outline[index - 4]) / 4
            normal = tangent[::-1] * (-1, 1) + rng.normal(0, 0.4, 2)
            base = tangent * size * rng.uniform(0.008, 0.03)
            tip = normal * size * max_length * rng.uniform(0.2, 1)
            wedge = outline[index - 2] + np.array([base, -base, tip])
            cv2.fillPoly(shape, [wedge.astype(np.int32)], value)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(shape)
    return crop_shape((labels == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()).view(np.uint8))
