"""Whether two images show one scene: a geometric test on keypoints, then a test on pixels.

Keypoints alone would match any two images with the same watermark, logo or caption. The pixel
test therefore requires that most of the aligned images agrees.
"""

from enum import Enum, auto
from math import sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

from rcod_data.duplicates.features import ImageFeatures
from rcod_data.duplicates.keypoints import DESCRIPTOR_NORM, MIRROR_SIGNS, FloatArray, Keypoints
from rcod_data.duplicates.similarity import (
    THUMBNAIL_SIZE,
    blur_image,
    compute_gradient_agreement,
    compute_texture,
    resize_to_square,
)

Transform = NDArray[np.float64]
"""A (3, 3) affine matrix between the keypoint coordinates of two images."""

_MIN_DESCRIPTOR_SIMILARITY = 0.7
_MAX_HYPOTHESES = 64
_INLIER_DISTANCE = 0.025  # in units of sqrt(area)
_MIN_INLIER_SPREAD = 0.035  # the least standard deviation; a line of text stays below
_CENTRAL_FRACTION = 0.55  # of each edge; captions, logos and frames are outside that region
_MAX_ZOOM = 3.2
_MAX_ANISOTROPY = 2.0
_ALIGNED_SIZE = 64
_MIN_OVERLAP = 0.3  # of the closer view
_MIN_TEXTURE = 0.2  # gray levels per pixel
_MIN_TEXTURED_FRACTION = 0.42  # of the overlap; an overlay on a uniform background stays below
_RICHLY_TEXTURED_FRACTION = 0.88
_MIN_STRONG_INLIERS = 6
_MIN_STRONG_AGREEMENT = 0.65
_MIN_WEAK_INLIERS = 10  # unrelated images reach 8 by chance
_MIN_WEAK_AGREEMENT = 0.33
_MAX_EXACT_RESIDUAL = 0.002  # half a pixel of the first pyramid level
_MIN_EXACT_AGREEMENT = 0.5
_MIN_WEAK_CONCORDANCE = 0.55
_MAX_HISTOGRAM_DISTANCE = 7  # earth mover's distance, in gray levels
_MAX_OVERLAY_CONCORDANCE = 0.3


class SceneEvidence(Enum):
    """What a comparison of two images shows."""

    NONE = auto()
    OVERLAY = auto()  # they share a pattern, such as a watermark, and are otherwise unrelated
    WEAK = auto()  # they agree in part, as after a change of viewpoint or pose
    STRONG = auto()  # they agree almost wherever they overlap


def compare_scenes(first: ImageFeatures, second: ImageFeatures, *, mirrored: bool) -> SceneEvidence:
    """Return the evidence that `first`, which is `mirrored` or not, shows the scene of `second`."""
    estimate = _estimate_transform(first.keypoints, second.keypoints, mirrored)
    if estimate is None:
        return SceneEvidence.NONE
    transform, inliers, target_inliers = estimate
    max_scale, min_scale = np.linalg.svdvals(transform[:2, :2])
    if min_scale < 1 / _MAX_ZOOM or max_scale > min(_MAX_ZOOM, _MAX_ANISOTROPY * min_scale):
        return SceneEvidence.NONE
    is_spread = np.linalg.eigvalsh(np.cov(inliers.T))[0] >= _MIN_INLIER_SPREAD**2
    residuals = inliers @ transform[:2, :2].T + transform[:2, 2] - target_inliers
    is_exact = np.median(np.linalg.norm(residuals, axis=1)) < _MAX_EXACT_RESIDUAL
    is_central = _is_central(inliers, first) | _is_central(target_inliers, second)
    if min_scale * max_scale > 1:
        first, second, transform = second, first, np.linalg.inv(transform)
    images, overlap = _align_thumbnails(first, second, transform)
    if overlap.mean() < _MIN_OVERLAP:
        return SceneEvidence.NONE

    texture = np.minimum(*(compute_texture(image, window_size=3) for image in images))
    # Only rich texture can show that inliers near the border are not just a caption or a logo.
    min_fraction = _MIN_TEXTURED_FRACTION if is_central.sum() > 1 else _RICHLY_TEXTURED_FRACTION
    is_textured = (texture[overlap] > _MIN_TEXTURE).mean() >= min_fraction
    agreement = compute_gradient_agreement(images, overlap) if is_textured and is_spread else 0
    if agreement >= _MIN_STRONG_AGREEMENT:
        return SceneEvidence.STRONG
    if len(inliers) < _MIN_WEAK_INLIERS:
        return SceneEvidence.NONE
    intensities = [blur_image(image)[overlap] for image in images]
    concordance = _compute_concordance(*intensities)
    # Parallax and moving objects lower the concordance, but leave the histogram unchanged.
    histogram_distance = np.abs(np.sort(intensities[0]) - np.sort(intensities[1])).mean()
    if concordance >= _MIN_WEAK_CONCORDANCE or histogram_distance <= _MAX_HISTOGRAM_DISTANCE:
        # A change of viewpoint displaces the keypoints, whereas an overlay repeats them exactly.
        min_agreement = _MIN_EXACT_AGREEMENT if is_exact else _MIN_WEAK_AGREEMENT
        return SceneEvidence.WEAK if agreement >= min_agreement else SceneEvidence.NONE
    return SceneEvidence.OVERLAY if concordance < _MAX_OVERLAY_CONCORDANCE else SceneEvidence.NONE


def _estimate_transform(
    source: Keypoints, target: Keypoints, mirrored: bool
) -> tuple[Transform, FloatArray, FloatArray] | None:
    """Return the transform that most keypoint matches agree on, and their (N, 2) end points."""
    source_indices, target_indices = _match_descriptors(source, target, mirrored)
    if len(source_indices) < _MIN_STRONG_INLIERS:
        return None
    points, axes = source.positions[source_indices], source.axes[source_indices]
    target_points = target.positions[target_indices]
    # Each match implies a similarity transform, which is less accurate far from its keypoint.
    hypotheses = np.s_[:_MAX_HYPOTHESES, None]
    factors = target.axes[target_indices] / (axes.conj() if mirrored else axes)
    offsets, target_offsets = points - points[hypotheses], target_points - target_points[hypotheses]
    errors = np.abs(
        factors[hypotheses] * (offsets.conj() if mirrored else offsets) - target_offsets
    )
    is_consistent = errors < 0.02 + 0.25 * np.abs(target_offsets)
    is_consistent &= np.abs(factors - factors[hypotheses]) < 0.5 * np.abs(factors[hypotheses])
    is_selected = is_consistent[is_consistent.sum(axis=1).argmax()]
    if is_selected.sum() < _MIN_STRONG_INLIERS:
        return None
    selected_points = points[is_selected].view(np.float32).reshape(-1, 2)
    selected_targets = target_points[is_selected].view(np.float32).reshape(-1, 2)
    affine, is_inlier = cv2.estimateAffine2D(  # its RANSAC has a fixed seed
        selected_points,
        selected_targets,
        ransacReprojThreshold=_INLIER_DISTANCE,
        maxIters=100,
    )
    if affine is None or is_inlier.sum() < _MIN_STRONG_INLIERS or not np.isfinite(affine).all():
        return None
    rows = np.flatnonzero(is_inlier)
    return np.vstack([affine, (0, 0, 1)]), selected_points[rows], selected_targets[rows]


def _match_descriptors(
    source: Keypoints, target: Keypoints, mirrored: bool
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the source and target indices of one-to-one matches, the most similar first."""
    descriptors = source.descriptors * MIRROR_SIGNS if mirrored else source.descriptors
    scores = descriptors.astype(np.float32) @ target.descriptors.astype(np.float32).T
    nearest = scores.argmax(axis=1)
    similarities = scores[np.arange(len(nearest)), nearest] / DESCRIPTOR_NORM**2
    order = np.argsort(-similarities, kind="stable")
    order = order[similarities[order] > _MIN_DESCRIPTOR_SIMILARITY]
    order = order[np.sort(np.unique(nearest[order], return_index=True)[1])]
    return order, nearest[order]


def _is_central(points: FloatArray, features: ImageFeatures) -> NDArray[np.bool_]:
    """Return whether each of the (N, 2) `points` is in the central region of its image."""
    extent = np.array(features.size) / sqrt(features.size[0] * features.size[1])
    return np.asarray((np.abs(points) < _CENTRAL_FRACTION * extent / 2).all(axis=1))


def _align_thumbnails(
    closer: ImageFeatures, wider: ImageFeatures, transform: Transform
) -> tuple[list[FloatArray], NDArray[np.bool_]]:
    """Return both thumbnails in the frame of `closer`, and the mask of their overlap."""
    from_pixels = np.linalg.inv(_get_pixel_transform(closer, _ALIGNED_SIZE))
    warp = (_get_pixel_transform(wider, THUMBNAIL_SIZE) @ transform @ from_pixels)[:2]
    size_wh, flags = (_ALIGNED_SIZE, _ALIGNED_SIZE), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = wider.thumbnail.astype(np.float32)
    images = (
        resize_to_square(closer.thumbnail, _ALIGNED_SIZE),
        cv2.warpAffine(pixels, warp, size_wh, flags=flags, borderMode=cv2.BORDER_REPLICATE),
    )
    coverage = cv2.warpAffine(np.ones_like(pixels), warp, size_wh, flags=flags)
    return [np.asarray(image, np.float32) for image in images], coverage > 0.9


def _get_pixel_transform(features: ImageFeatures, size: int) -> Transform:
    """Return the map from keypoint coordinates to the pixels of a `size` by `size` thumbnail."""
    ratio, centre = sqrt(features.size[0] / features.size[1]), (size - 1) / 2
    return np.array([[size / ratio, 0, centre], [0, size * ratio, centre], [0, 0, 1]])


def _compute_concordance(first: FloatArray, second: FloatArray) -> float:
    """Return Lin's concordance correlation, which is 1 only for equal intensities."""
    spread = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return float(1 - np.mean((first - second) ** 2) / (spread + 1e-6))
