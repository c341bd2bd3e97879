"""Splitting a mask into one region per value, and telling ids from soft edges and stray pixels."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rcod_data.masks.foreground import Foreground

MAX_STRAY_AREA = 19
"""The area in pixels up to which an id or component beside a much larger one is a stray."""

_KERNEL = np.ones((3, 3), np.uint8)
_MIN_SMALL_OBJECT_COUNT = 5  # this many small, compact ids are objects, such as cells
_MAX_DITHER_COMPONENT_AREA = 4


@dataclass(frozen=True, slots=True)
class RegionTable:
    """The geometry of each non-zero index that has pixels, one row per index."""

    indices: NDArray[np.intp]
    areas: NDArray[np.intp]
    run_counts: NDArray[np.intp]  # horizontal runs of pixels
    extents: NDArray[np.intp]  # (N, 4): x0, y0, x1, y1 within the crop

    @property
    def fill_ratios(self) -> NDArray[np.float64]:
        """The fraction of each extent that its index covers."""
        sizes = self.extents[:, 2:] - self.extents[:, :2]
        return np.asarray(self.areas / sizes.prod(axis=1), np.float64)


def find_single_index(pixels: NDArray[Any]) -> int | None:
    """Return the only non-zero value in the non-empty array `pixels`, or None for several."""
    peak = int(cv2.norm(pixels, cv2.NORM_INF))
    if peak == 1 or cv2.norm(pixels, cv2.NORM_L1) == peak * np.count_nonzero(pixels):
        return peak
    return None


def measure_regions(pixels: NDArray[Any]) -> RegionTable:
    """Return the regions of the non-empty index array `pixels`, in one pass for any number."""
    is_run_start = np.ones(pixels.shape, bool)
    np.not_equal(pixels[:, 1:], pixels[:, :-1], out=is_run_start[:, 1:])
    starts = is_run_start.ravel().nonzero()[0]
    lengths = np.diff(starts, append=pixels.size)
    rows, columns = np.divmod(starts, pixels.shape[1])
    run_indices = pixels[rows, columns].astype(np.intp)
    areas = np.bincount(run_indices, lengths).astype(np.intp)
    extents = np.zeros((4, len(areas)), np.intp)
    extents[:2] = pixels.size
    np.minimum.at(extents[0], run_indices, columns)
    np.minimum.at(extents[1], run_indices, rows)
    np.maximum.at(extents[2], run_indices, columns + lengths)
    np.maximum.at(extents[3], run_indices, rows + 1)
    used = np.flatnonzero(areas[1:]) + 1
    return RegionTable(used, areas[used], np.bincount(run_indices)[used], extents.T[used])


def extract_region(mask: Foreground, regions: RegionTable, row: int) -> Foreground:
    """Return the binary mask of one `row` of `regions`, which describes `mask`."""
    x0, y0, x1, y1 = regions.extents[row].tolist()
    pixels = (mask.pixels[y0:y1, x0:x1] == int(regions.indices[row])).view(np.uint8)
    return Foreground(pixels, mask.x0 + x0, mask.y0 + y0, mask.image_width, mask.image_height)


def find_strays(mask: Foreground, regions: RegionTable) -> NDArray[np.bool_]:
    """Return for each row of `regions` whether its id is only a few pixels or dithering."""
    areas = regions.areas
    is_stray = areas <= min(MAX_STRAY_AREA, max(4, int(areas.max()) // 20))
    is_compact = is_stray & (areas >= 4) & (regions.fill_ratios > 0.5)
    if np.count_nonzero(is_compact) >= _MIN_SMALL_OBJECT_COUNT:
        is_stray &= ~is_compact
    has_short_runs = areas <= _MAX_DITHER_COMPONENT_AREA * regions.run_counts
    for row in np.flatnonzero(has_short_runs & (regions.fill_ratios < 0.25) & ~is_stray).tolist():
        component_count = cv2.connectedComponents(extract_region(mask, regions, row).pixels)[0] - 1
        is_stray[row] = areas[row] <= _MAX_DITHER_COMPONENT_AREA * component_count
    return is_stray


def has_soft_outline(pixels: NDArray[Any]) -> bool:
    """Return whether the values of `pixels` vary along its outline, as antialiasing makes them.

    This recognises most soft masks in a fraction of the time that `is_soft` takes.
    """
    is_foreground = (pixels != 0).view(np.uint8)
    contours, _ = cv2.findContours(is_foreground, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    columns, rows = max(contours, key=len)[:, 0].T
    outline = pixels[rows, columns]
    return bool(np.count_nonzero(outline[1:] != outline[:-1]) > max(24, 0.4 * len(outline)))


def is_soft(pixels: NDArray[Any], regions: RegionTable) -> bool:
    """Return whether the values of `pixels` include blends of others, and so are not ids.

    Blended values lie along the edges of objects, in thin bands that touch other values.
    """
    lowest = cv2.erode(pixels, _KERNEL, borderType=cv2.BORDER_CONSTANT, borderValue=[0])
    highest = cv2.dilate(pixels, _KERNEL)
    is_foreground = pixels != 0
    is_interior = (lowest == highest) & is_foreground
    is_boundary = is_foreground ^ is_interior
    # The remaining arrays have one element for each boundary pixel.
    positions = is_boundary.ravel().nonzero()[0]
    indices = pixels.ravel()[positions]
    is_outer = lowest.ravel()[positions] == 0
    # Subtracting 1 wraps the background around to the maximum, which erosion ignores.
    lowest_foreground = cv2.erode(pixels - 1, _KERNEL).ravel()[positions] + 1
    touches_other = lowest_foreground != highest.ravel()[positions]
    is_thin = cv2.dilate(is_interior.view(np.uint8), _KERNEL).ravel()[positions] == 0
    is_blend = touches_other & is_thin
    outer_count = np.count_nonzero(is_outer)
    if np.count_nonzero(is_blend & is_outer) > max(12, 0.15 * outer_count):
        return True
    if np.count_nonzero(is_blend) > max(12, 0.2 * len(positions)):
        return True

    def count_by_region(selected: NDArray[Any]) -> NDArray[np.intp]:
        return np.bincount(selected, minlength=regions.indices[-1] + 1)[regions.indices]

    # A wide gradient has bands with an interior.
    boundary_counts = count_by_region(indices)
    is_band = (
        (boundary_counts > 0.2 * regions.areas)
        & (count_by_region(indices[touches_other]) > 0.35 * boundary_counts)
        & (regions.fill_ratios < 0.35)
    )
    if np.count_nonzero(is_band) > max(16, len(is_band) / 2):
        return True
    # Thin objects that lie side by side are bands too, but they surround no solid centre.
    outer_counts = count_by_region(indices[is_outer])
    is_centre = (outer_counts < 0.2 * boundary_counts) & (boundary_counts < 0.3 * regions.areas)
    centre_area = regions.areas[is_centre & ~is_band].sum()
    is_outlined = outer_counts[is_band].sum() > 0.6 * outer_count
    return bool(is_outlined and centre_area > regions.areas[is_band].max())
