"""Local features that are invariant to scale, rotation, brightness and contrast.

Keypoints are maxima of the Hessian determinant in an image pyramid. A descriptor holds the low
spatial frequencies of the gradient field around one. That is the information in a SIFT
descriptor, at a fraction of the cost, in a basis in which mirroring only changes signs.
"""

from dataclasses import dataclass
from math import sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

GrayImage = NDArray[np.uint8]
FloatArray = NDArray[np.float32]

DESCRIPTOR_NORM = 200
"""The length of every descriptor, whose integer values make dot products exact."""

_BASE_AREA = 60_000  # pixels in the first pyramid level
_MAX_UPSCALING = 1.5
_LEVEL_SCALE = 2 ** (-1 / 3)
_KEYPOINTS_PER_LEVEL = (64, 54, 46, 38, 30, 24, 18, 14)
MAX_KEYPOINTS = sum(_KEYPOINTS_PER_LEVEL)
_BLUR_SIGMA = 1.3
_MIN_RESPONSE = 4.0  # JPEG artifacts in a smooth region stay below
_BORDER = 6
_PATCH_SIZE = 14  # samples per edge
_PATCH_STEP = 1.6  # pixels between samples

_PATCH_AXIS = (np.arange(_PATCH_SIZE) - (_PATCH_SIZE - 1) / 2) * _PATCH_STEP
_PATCH_OFFSETS = (_PATCH_AXIS + 1j * _PATCH_AXIS[:, None]).ravel().astype(np.complex64)
_CENTROID_WEIGHTS = _PATCH_OFFSETS * np.exp(-(np.abs(_PATCH_OFFSETS) ** 2) / 50)


def _build_descriptor_basis() -> tuple[FloatArray, NDArray[np.int8]]:
    """Return the projection of five gradient channels, and each term's sign under mirroring."""
    size = _PATCH_SIZE - 2
    positions = (np.arange(size) + 0.5) / size
    window = np.exp(-(((positions - 0.5) / 0.55) ** 2))
    cosines = np.cos(np.pi * np.arange(5)[:, None] * positions) * window
    cosines[2::2] -= np.outer(cosines[2::2].sum(axis=1), window / window.sum())
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    # Per channel: the range of spatial frequencies, and the sign under mirroring. The constant
    # terms of the first three channels are alike in all oriented patches.
    channels = ((1, 3, 1), (1, 4, 1), (1, 4, -1), (0, 3, 1), (0, 3, -1))
    terms, signs = [], []
    for channel, (min_frequency, max_frequency, sign) in enumerate(channels):
        for row, column in np.ndindex(5, 5):
            if min_frequency <= row + column <= max_frequency:
                term = np.zeros((len(channels), size, size), np.float32)
                term[channel] = np.outer(cosines[row], cosines[column]) * (row + column + 2) ** 0.5
                terms.append(term.ravel())
                signs.append(sign * (-1) ** row)
    return np.stack(terms, axis=1), np.array(signs, np.int8)


_DESCRIPTOR_BASIS, MIRROR_SIGNS = _build_descriptor_basis()
"""A descriptor times `MIRROR_SIGNS` is that of the same keypoint in the mirrored image."""


@dataclass(frozen=True, slots=True)
class Keypoints:
    """The N keypoints of an image. A point is x + iy, from the centre, in units of sqrt(area)."""

    positions: NDArray[np.complex64]  # (N,)
    axes: NDArray[np.complex64]  # (N,): the scale and orientation of each patch, as its x axis
    descriptors: NDArray[np.int8]  # (N, len(MIRROR_SIGNS))


def extract_keypoints(image: GrayImage) -> Keypoints:
    """Return the keypoints of the (H, W) `image`. An image without detail has none."""
    positions, axes, patches = [], [], []
    level = image
    for index, max_count in enumerate(_KEYPOINTS_PER_LEVEL):
        scale = sqrt(_BASE_AREA / image.size) * _LEVEL_SCALE**index
        height, width = (round(size * scale) for size in image.shape)
        if scale > _MAX_UPSCALING or min(width, height) <= 3 * _BORDER:
            continue
        is_reduction = level.shape[1] > 1.5 * width
        interpolation = cv2.INTER_AREA if is_reduction else cv2.INTER_LINEAR
        level = np.asarray(cv2.resize(level, (width, height), interpolation=interpolation))
        blurred = np.asarray(
            cv2.GaussianBlur(level.astype(np.float32), (7, 7), _BLUR_SIGMA), np.float32
        )
        points = _detect_blobs(blurred, max_count)
        if not len(points):
            continue
        centroids = _sample_patches(blurred, points, np.ones_like(points)) @ _CENTROID_WEIGHTS
        directions = np.exp(1j * np.angle(centroids)).astype(np.complex64)
        patches.append(_sample_patches(blurred, points, directions))
        unit = sqrt(width * height)
        positions.append((points - complex(width - 1, height - 1) / 2) / unit)
        axes.append(directions / unit)
    if not patches:
        empty = np.empty(0, np.complex64)
        return Keypoints(empty, empty, np.empty((0, len(MIRROR_SIGNS)), np.int8))
    descriptors = _compute_descriptors(np.concatenate(patches))
    return Keypoints(np.concatenate(positions), np.concatenate(axes), descriptors)


def _detect_blobs(image: FloatArray, max_count: int) -> NDArray[np.complex64]:
    """Return the strongest local maxima of the absolute Hessian determinant, as x + iy."""
    xx, xy, yy = (cv2.Sobel(image, -1, order, 2 - order) for order in (2, 1, 0))
    response = np.abs(xx * yy - xy * xy)
    # A wide suppression window spreads the keypoints, so that a caption cannot attract them all.
    window_size = 2 * int(0.28 * sqrt(image.size / max_count)) + 1
    maxima = cv2.dilate(response, np.ones((window_size, window_size), np.uint8))
    is_peak = response >= np.maximum(maxima, _MIN_RESPONSE)
    is_peak[:_BORDER] = is_peak[-_BORDER:] = is_peak[:, :_BORDER] = is_peak[:, -_BORDER:] = False
    indices = np.flatnonzero(is_peak)
    indices = indices[np.argsort(-response.ravel()[indices], kind="stable")[:max_count]]
    rows, columns = np.divmod(indices, image.shape[1])
    return np.asarray(columns + 1j * rows, np.complex64)


def _sample_patches(
    image: FloatArray, points: NDArray[np.complex64], directions: NDArray[np.complex64]
) -> FloatArray:
    """Return a flattened patch around each of `points`, with its x axis along `directions`."""
    grid = points[:, None] + directions[:, None] * _PATCH_OFFSETS
    coordinates = grid.view(np.float32).reshape(*grid.shape, 2)
    patches = cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(patches)


def _compute_descriptors(patches: FloatArray) -> NDArray[np.int8]:
    patches = patches.reshape(-1, _PATCH_SIZE, _PATCH_SIZE)
    dx = (patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]).reshape(len(patches), -1)
    dy = (patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]).reshape(len(patches), -1)
    magnitude = np.sqrt(dx * dx + dy * dy) + 1e-3
    cos, sin = dx / magnitude, dy / magnitude
    weight = np.sqrt(magnitude)  # as in RootSIFT, so that no single edge dominates
    # The first three Fourier terms of a histogram of gradient orientations.
    channels = [weight, weight * cos, weight * sin]
    channels += [channels[1] * cos - channels[2] * sin, 2 * channels[1] * sin]
    descriptors = np.hstack(channels) @ _DESCRIPTOR_BASIS
    descriptors *= DESCRIPTOR_NORM / (np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-6)
    return np.asarray(descriptors.round().clip(-127, 127), np.int8)
