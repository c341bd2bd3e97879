"""Thresholding a soft mask: antialiased, blurred, resampled or lossily compressed."""

import cv2
import numpy as np
from numpy.typing import NDArray

from rcod_data.masks.background import compute_border_coverage, find_border_index, remove_frame
from rcod_data.masks.flags import FAINT_NOISE, FAINT_REGION, UNBOXED_FAINT_REGION
from rcod_data.masks.foreground import Foreground, MaskArray, find_extent
from rcod_data.masks.indexed_mask import IndexedMask, has_zero, map_indices
from rcod_data.records import ReviewFlag

_NOISE_LEVEL = 32  # a mask whose local mean stays below this is faint
_MIN_CONTRAST = 12  # of a faint region against the background, out of 255
_RINGING_DISTANCE = 8  # pixels: JPEG's artefacts stay within a block of this size
_MAX_FAINT_BORDER = 0.2  # the fraction of the image border above which a faint region is haze
# In pixels:
_MAX_EDGE_WIDTH = 100
_BOX_TOLERANCE = 2  # by which a faint region may extend a box without being added
_MIN_OBJECT_WIDTH = 3
_MIN_REGION_AREA, _MIN_REGION_LENGTH = 12, 6


def compute_intensities(mask: IndexedMask, *, invert: bool = False) -> Foreground:
    """Return each pixel's distance in colour from the background, from 0 to 255.

    Args:
        mask: The mask. Its background is index 0, or the border's colour if no pixel is black.
        invert: Whether the background is the brightest colour instead.
    """
    if mask.is_gray and not invert:
        return mask.indices
    indices, colours = mask.indices, mask.colours.astype(np.int16)
    background = colours[0]
    if invert:
        indices = Foreground(indices.to_array(), 0, 0, indices.image_width, indices.image_height)
        brightness = colours.sum(axis=1)
        brightest = map_indices(indices.pixels, (brightness // 3).astype(np.uint8)).argmax()
        background = colours[indices.pixels.flat[brightest]]
    elif not has_zero(indices) and np.ptp(colours, axis=1).max() >= _NOISE_LEVEL:
        background = colours[find_border_index(indices)[0]]
    distances = np.abs(colours - background).max(axis=1).astype(np.uint8)
    return indices.with_pixels(map_indices(indices.pixels, distances))


def threshold_mask(
    intensities: Foreground, peak_fraction: float, *, is_lossy: bool
) -> tuple[Foreground, list[ReviewFlag]]:
    """Return the foreground of a soft mask.

    Args:
        intensities: The mask, with a background near 0.
        peak_fraction: The threshold, as a fraction of the highest intensity.
        is_lossy: Whether faint noise is expected in an empty mask.

    Returns:
        The binary mask, and a flag if regions below the threshold were added or left out.
    """
    if intensities.is_empty:
        return intensities, []
    pixels = intensities.pixels
    peak = int(pixels.max())
    if peak < 128 and cv2.blur(pixels, (5, 5)).max() < _NOISE_LEVEL:
        return _threshold_faint_mask(intensities, peak_fraction, is_lossy)
    bright = (pixels > int(peak * peak_fraction)).view(np.uint8)
    edge_width = _estimate_edge_width(pixels, bright, peak)
    flags = []
    faint = _find_faint_regions(intensities, peak, edge_width)
    if faint is None:
        if not is_lossy and _has_nearly_black_region(intensities, bright, edge_width):
            flags.append(UNBOXED_FAINT_REGION)
    elif compute_border_coverage(intensities.with_pixels(faint > bright)) > _MAX_FAINT_BORDER:
        flags.append(UNBOXED_FAINT_REGION)
    elif _changes_boxes(bright, faint):
        bright |= faint
        flags.append(FAINT_REGION)
    return remove_frame(intensities.with_pixels(bright)), flags


def _threshold_faint_mask(
    intensities: Foreground, peak_fraction: float, is_lossy: bool
) -> tuple[Foreground, list[ReviewFlag]]:
    """Return the objects of a nearly black mask, such as values 0 and 1 saved as JPEG."""
    pixels = intensities.to_array()
    sums = cv2.boxFilter(pixels, cv2.CV_16U, (9, 9), normalize=False)
    plateau, floor = sums.max() / 81, np.percentile(sums[::4, ::4], 20) / 81
    if plateau < 0.75 or plateau < 4 * floor:
        empty = intensities.with_pixels(np.zeros_like(intensities.pixels))
        return empty, [] if is_lossy and floor else [FAINT_NOISE]
    # A lossless file without noise holds resampled ids, of which 1 is as valid as the highest.
    threshold = plateau * peak_fraction if is_lossy or floor else 0
    return Foreground.of(cv2.medianBlur(pixels, 3) > threshold), [FAINT_REGION]


def _find_faint_regions(intensities: Foreground, peak: int, edge_width: int) -> MaskArray | None:
    """Return the darker objects and thin limbs of a mask, each thresholded at half its own level.

    They are the regions above the noise that are too far from the brightest to be a soft edge.
    """
    pixels = intensities.pixels
    bright = (pixels > peak * 3 // 4).view(np.uint8)
    is_outside_edge = _dilate(bright, edge_width) == 0
    if (pixels * is_outside_edge).max() <= _MIN_CONTRAST:
        return None
    floor, noise = _estimate_background(intensities, is_outside_edge)
    smooth = cv2.blur(pixels, (3, 3))
    is_visible = smooth > floor + max(_MIN_CONTRAST, 2 * noise)
    is_strong = is_outside_edge & (smooth > floor + max((peak - floor) / 7, 4 * noise))
    is_outside_ringing = _dilate(bright, edge_width + _RINGING_DISTANCE) == 0
    seeds = (is_visible & (is_strong | is_outside_ringing)).view(np.uint8)
    if cv2.countNonZero(seeds) < _MIN_REGION_AREA:
        return None
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(seeds)
    is_large = (statistics[:, cv2.CC_STAT_AREA] >= _MIN_REGION_AREA) & (
        statistics[:, 2:4].max(axis=1) >= _MIN_REGION_LENGTH
    )
    faint = np.zeros_like(bright)
    reach = edge_width + _RINGING_DISTANCE + 1
    for label in np.flatnonzero(is_large[1:]) + 1:
        x, y, width, height = statistics[label, :4].tolist()
        region = np.s_[
            max(y - reach, 0) : y + height + reach, max(x - reach, 0) : x + width + reach
        ]
        is_seed = labels[region] == label
        level = np.percentile(pixels[region][is_seed], 90)
        is_above = pixels[region] > (floor + level) / 2
        # Growing the seed through the soft edge joins a limb to its body.
        is_near = _dilate(is_seed.view(np.uint8), reach)
        faint[region] |= is_above & (is_seed | (is_near & ~is_outside_ringing[region]))
    return faint if faint.any() else None


def _has_nearly_black_region(intensities: Foreground, bright: MaskArray, edge_width: int) -> bool:
    """Return whether a zero background has a solid region too faint to tell from haze."""
    is_outside = _dilate(bright, edge_width + 2 * _RINGING_DISTANCE) == 0
    residual = ((intensities.pixels != 0) & is_outside).view(np.uint8)
    image_area = intensities.image_width * intensities.image_height
    if not 0 < cv2.countNonZero(residual) < 0.8 * (image_area - np.count_nonzero(~is_outside)):
        return False
    return bool(cv2.erode(residual, np.ones((7, 7), np.uint8), borderValue=[0]).any())


def _estimate_edge_width(pixels: MaskArray, bright: MaskArray, peak: int) -> int:
    """Return the distance in pixels over which the edge of `bright` fades into the background."""
    contours, _ = cv2.findContours(bright, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    columns, rows = np.concatenate(contours)[::4, 0].T
    offsets = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
    neighbourhoods = pixels[
        (rows + offsets[0]).clip(0, pixels.shape[0] - 1),
        (columns + offsets[1]).clip(0, pixels.shape[1] - 1),
    ]
    steps = np.ptp(neighbourhoods, axis=0)
    # A Gaussian edge changes by about peak / sigma across the kernel, and fades within 3 sigma.
    return min(1 + round(3 * peak / max(float(np.median(steps)), 1)), _MAX_EDGE_WIDTH)


def _estimate_background(
    intensities: Foreground, is_outside: NDArray[np.bool_]
) -> tuple[float, float]:
    """Return the level of the background and the amplitude of its noise."""
    pixels = intensities.pixels
    if pixels.size < 0.9 * intensities.image_width * intensities.image_height:
        return 0, 0  # the image has a margin of exact zeros
    sample = pixels[::4, :-1][is_outside[::4, :-1]].astype(np.int16)
    neighbours = pixels[::4, 1:][is_outside[::4, :-1]]
    if not len(sample):
        return 0, 0
    return float(np.percentile(sample, 25)), float(np.percentile(abs(sample - neighbours), 90))


def _changes_boxes(bright: MaskArray, faint: MaskArray) -> bool:
    """Return whether adding `faint` to `bright` creates a component or extends a box."""
    left, top, right, bottom = find_extent(bright)
    _, labels, merged, _ = cv2.connectedComponentsWithStats(bright | faint)
    for label, (x, y, width, height, area) in enumerate(merged[1:].tolist(), 1):
        region = np.s_[y : y + height, x : x + width]
        bright_part = bright[region] & (labels[region] == label)
        # An object near the threshold has a few bright pixels, which may span its whole extent.
        if 2 * np.count_nonzero(bright_part) > area:
            x0, y0, x1, y1 = find_extent(bright_part)
            extension = max(x0, y0, width - x1, height - y1)
        elif area >= _MIN_OBJECT_WIDTH * max(width, height):
            return True
        else:  # a sliver, which is a fragment of a limb unless it is outside all objects
            extension = max(left - x, top - y, x + width - right, y + height - bottom)
        if extension > _BOX_TOLERANCE:
            return True
    return False


def _dilate(region: MaskArray, distance: int) -> MaskArray:
    kernel = np.ones((2 * distance + 1, 2 * distance + 1), np.uint8)
    return np.asarray(cv2.dilate(region, kernel), np.uint8)
