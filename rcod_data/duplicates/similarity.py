"""Near-duplicate detection: a global signature to search by, and a test on pixels.

Both use fine detail only, because unrelated images of sky, sand or a wall have brightness,
gradients and horizons in common.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rcod_data.duplicates.keypoints import FloatArray, GrayImage
from rcod_data.io.images import load_image

THUMBNAIL_SIZE = 96
SIGNATURE_NORM = 200
"""The length of a signature, whose integer values make dot products exact."""

# Mirroring leaves the even DCT coefficients unchanged.
_FREQUENCIES = np.arange(2, 24, 2)
_COEFFICIENT_INDICES = np.triu_indices(len(_FREQUENCIES))
# The spectrum of a natural image falls with frequency, so these weights whiten it.
_FREQUENCY_WEIGHTS = np.hypot.outer(_FREQUENCIES, _FREQUENCIES).astype(np.float32)

_MIN_TEXTURE = 0.5  # gray levels per pixel; the banding of a smooth JPEG stays below
_COARSE_SIZES = (48, 28)
_MIN_FINE_SIZE = 80
_MIN_DETAILED_ROWS = 18  # a logo or timestamp covers less than the area of this many rows
# Coarse thumbnails correlate by chance more easily, so they need more and are never aligned.
_MIN_FINE_CORRELATION = 0.7
_MIN_COARSE_CORRELATION = 0.93
_MIN_LOCAL_CORRELATION = 0.75
_MIN_GRADIENT_AGREEMENT = 0.75
_MAX_UNIFORM_FRACTION = 0.35
_INTERIOR = np.s_[4:-4, 4:-4]  # the region that a slightly trimmed copy retains
_MAX_MEAN_COLOR_DIFFERENCE = 4
_MAX_COLOR_DIFFERENCE = 24


def make_thumbnail(image: Image.Image, extent_wh: tuple[float, float] | None = None) -> GrayImage:
    """Return the grayscale `image`, resized to a square of `THUMBNAIL_SIZE`.

    Args:
        image: The image, in mode "L".
        extent_wh: The region to use. A JPEG decoded at reduced scale ends in a partial pixel.
    """
    width, height = extent_wh or image.size
    region = (0, 0, min(width, image.width), min(height, image.height))
    size_wh = THUMBNAIL_SIZE, THUMBNAIL_SIZE
    return np.asarray(image.resize(size_wh, Image.Resampling.BILINEAR, region, reducing_gap=4))


def compute_signature(thumbnail: GrayImage) -> NDArray[np.int8]:
    """Return 66 DCT coefficients of `thumbnail`, invariant to flips, 90° rotations and contrast.

    They are zero for an image without detail, which is then similar to no other.
    """
    spectrum = cv2.dct(thumbnail.astype(np.float32))[np.ix_(_FREQUENCIES, _FREQUENCIES)]
    coefficients = ((spectrum + spectrum.T) * _FREQUENCY_WEIGHTS)[_COEFFICIENT_INDICES]
    coefficients = np.sign(coefficients) * np.sqrt(np.abs(coefficients))  # limits single edges
    norm = float(np.linalg.norm(coefficients))
    scale = SIGNATURE_NORM / norm if norm > 1 else 0
    return np.asarray((coefficients * scale).round().clip(-127, 127), np.int8)


def is_near_duplicate(first: GrayImage, second: GrayImage, short_edge: int) -> bool:
    """Return whether two thumbnails share detail in much of the frame, and differ nowhere.

    Args:
        first: A thumbnail.
        second: Another one, which may be flipped, rotated by a multiple of 90° or trimmed by 1%.
        short_edge: The shortest edge of the two image files, which limits their detail.
    """
    return _compare_thumbnails(first, second, short_edge, allow_transforms=True) is True


def is_same_picture(first_path: str | Path, second_path: str | Path) -> bool:
    """Return whether two image files are visibly equal, so that the boxes of one fit the other.

    That holds for a re-encoded or resized copy, but not for a mirrored, rotated or cropped one.
    EXIF orientations are applied first.

    Raises:
        RcodError: If either file cannot be decoded.
    """
    min_size = 4 * THUMBNAIL_SIZE, 4 * THUMBNAIL_SIZE
    images = [load_image(path, min_size=min_size) for path in (first_path, second_path)]
    first, second = (make_thumbnail(image.convert("L")) for image in images)
    short_edge = min(*images[0].size, *images[1].size)
    result = _compare_thumbnails(first, second, short_edge, allow_transforms=False)
    if result is not None:
        return result
    # There is too little detail, so the colors decide.
    colors = [
        np.asarray(image.resize((24, 24), Image.Resampling.BILINEAR), int) for image in images
    ]
    difference = np.abs(colors[0] - colors[1])
    return bool(
        difference.mean() <= _MAX_MEAN_COLOR_DIFFERENCE
        and difference.max() <= _MAX_COLOR_DIFFERENCE
    )


def resize_to_square(image: GrayImage | FloatArray, size: int) -> FloatArray:
    """Return the (H, W) `image` reduced to `size` by `size` pixels."""
    resized = cv2.resize(image.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
    return np.asarray(resized, np.float32)


def blur_image(image: FloatArray, sigma: float = 2) -> FloatArray:
    """Return the (H, W) `image` after a Gaussian blur of `sigma` pixels."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def compute_texture(image: FloatArray, window_size: int = 5) -> FloatArray:
    """Return each pixel's slope in the flattest direction, which is zero along a straight edge."""
    # OpenCV's eigenvalue is that of a gradient about twice as steep.
    eigenvalues = cv2.cornerMinEigenVal(image.copy(), window_size)
    return np.asarray(np.sqrt(eigenvalues.clip(0) / 4), np.float32)


def compute_gradient_agreement(images: Sequence[FloatArray], mask: NDArray[np.bool_]) -> float:
    """Return the median local cosine between the gradients of two aligned `images` in `mask`.

    Gradient lengths saturate, so that a high-contrast watermark counts no more than faint
    texture. Regions that are flat in both images do not count.
    """
    gradients = []
    for image in images:
        blurred = blur_image(image, 1.5)
        dx, dy = cv2.Sobel(blurred, -1, 1, 0), cv2.Sobel(blurred, -1, 0, 1)
        # Without the median, a uniform ramp such as a clear sky is flat.
        gradient = dx - np.median(dx[mask]) + 1j * (dy - np.median(dy[mask]))
        gradients.append(gradient / (np.abs(gradient) + 2) * mask)
    products = (gradients[0] * gradients[1].conj()).real
    weights = np.abs(gradients).max(axis=0) ** 2
    cosines = blur_image(products, 4) / (blur_image(weights, 4) + 1e-6)
    return float(np.quantile(cosines, 0.5, weights=weights + 1e-9, method="inverted_cdf"))


def _compare_thumbnails(
    first: GrayImage, second: GrayImage, short_edge: int, *, allow_transforms: bool
) -> bool | None:
    """Return whether the thumbnails match, or None if they have too little detail to decide."""
    finest_size = int(np.clip(short_edge * 0.75, 32, THUMBNAIL_SIZE))
    # A blurred image has detail only at a coarser scale.
    for size in (finest_size, *(size for size in _COARSE_SIZES if size < finest_size)):
        reference, other = _compute_layers(first, size), _compute_layers(second, size)
        if allow_transforms:
            variants = [np.rot90(layers, k) for layers in (other, other[::-1]) for k in range(4)]
            other = max(variants, key=lambda layers: (reference[..., 0] * layers[..., 0]).sum())
        result = _compare_layers(reference, other, size)
        if result is False and allow_transforms and size >= _MIN_FINE_SIZE:
            aligned = _align_layers(other, reference)
            result = _compare_layers(reference[_INTERIOR], aligned[_INTERIOR], size)
        if result is not None:
            return result
    return None


def _compute_layers(thumbnail: GrayImage, size: int) -> FloatArray:
    """Return (size, size, 2): the band-pass detail and the intensity."""
    image = resize_to_square(thumbnail, size)
    return np.dstack([blur_image(image, 0.6) - blur_image(image), image])


def _align_layers(layers: FloatArray, reference: FloatArray) -> FloatArray:
    """Return `layers` without the small shift and stretch that a trimmed edge causes."""
    warp = np.eye(2, 3, dtype=np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    try:
        cv2.findTransformECC(
            reference[..., 0].copy(), layers[..., 0].copy(), warp, cv2.MOTION_AFFINE, criteria
        )
    except cv2.error:  # raised if the images are uncorrelated
        return layers
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(layers.copy(), warp, layers.shape[:2], flags=flags))


def _compare_layers(first: FloatArray, second: FloatArray, size: int) -> bool | None:
    """Return whether the layers match, or None if they are equal but have too little detail."""
    details, images = (first[..., 0], second[..., 0]), (first[..., 1], second[..., 1])
    is_detailed = np.minimum(*map(compute_texture, details)) > _MIN_TEXTURE
    if not is_detailed.any():
        return None
    amplitudes = np.sqrt([blur_image(detail**2) for detail in details])
    correlation = blur_image(details[0] * details[1]) / (amplitudes.prod(axis=0) + 1e-3)
    residual = amplitudes.max(axis=0) * np.sqrt(1 - correlation.clip(0, 1) ** 2)
    noise = np.quantile(residual[is_detailed], 0.8)
    # A brightness change removes the detail of the regions that it clips to white or black.
    is_clipped = np.maximum(*(np.abs(blur_image(image) - 127.5) for image in images)) > 105
    differs = (correlation < _MIN_LOCAL_CORRELATION) & (residual > 3 * noise + 1) & ~is_clipped
    threshold = _MIN_FINE_CORRELATION if size >= _MIN_FINE_SIZE else _MIN_COARSE_CORRELATION
    if differs.any() or np.median(correlation[is_detailed]) < threshold:
        return False
    if is_detailed.mean() * size < _MIN_DETAILED_ROWS:
        return None
    # On a uniform background, all the detail may be an overlay, so the intensities must agree.
    is_uniform = np.maximum(*(np.hypot(*np.gradient(image)) for image in images)) < 0.1
    difference = np.abs(images[0] - images[1])[is_uniform]
    if is_uniform.mean() > _MAX_UNIFORM_FRACTION and difference.mean() > _MAX_MEAN_COLOR_DIFFERENCE:
        return False
    # A large watermark dominates the correlation, but not the gradient directions.
    coarse_images = [resize_to_square(image, min(size, _COARSE_SIZES[0])) for image in images]
    mask = np.ones(coarse_images[0].shape, bool)
    return compute_gradient_agreement(coarse_images, mask) >= _MIN_GRADIENT_AGREEMENT
