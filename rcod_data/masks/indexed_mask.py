"""One representation for every pixel format: an index per pixel, and a table of the values.

Distinct values keep distinct indices, so a label map loses no id however dark or large it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rcod_data.masks.foreground import Foreground, MaskArray, find_extent

MAX_DISTINCT_VALUES = 65_535

_GRAY_VALUES = np.arange(256)
_GRAY_COLOURS = _GRAY_VALUES.astype(np.uint8).repeat(3).reshape(256, 3)
_OPAQUE_BLACK = 1 << 24  # a code that no colour has, for black objects on a transparent background
_MATPLOTLIB_ZERO = 0x440154  # the colour that `imsave` gives to 0 by default
_MAX_FRACTIONAL_IDS = 2000
_STRIP_PIXEL_COUNT = 1 << 21  # converted at a time, so that no temporary array is full-size
_BLACK_LEVEL = 32  # the brightness below which a colour counts as black in a lossy file

type _StripReader = Callable[[int, int], NDArray[Any]]


@dataclass(frozen=True, slots=True)
class IndexedMask:
    """A decoded mask. Index 0 stands for zero, black or transparent, and may have no pixel."""

    indices: Foreground
    values: NDArray[np.int64]  # of each index: a number, a palette index or 0xRRGGBB
    colours: MaskArray  # (N, 3), of each index as it is displayed
    is_continuous: bool = False  # the indices are intensities, from a lossy or photographic file
    is_rgb: bool = False  # the values are colours

    @property
    def is_gray(self) -> bool:
        """Whether each index is its own gray level."""
        return self.colours is _GRAY_COLOURS

    def with_indices(self, indices: Foreground) -> IndexedMask:
        """Return a mask with the same tables and other `indices`."""
        return IndexedMask(indices, self.values, self.colours, self.is_continuous, self.is_rgb)


def index_gray(levels: Foreground, *, is_continuous: bool = False) -> IndexedMask:
    """Return the mask whose values are the 8-bit gray `levels`."""
    return IndexedMask(levels, _GRAY_VALUES, _GRAY_COLOURS, is_continuous)


def index_palette(indices: Foreground, palette: bytes) -> IndexedMask:
    """Return the mask whose values are `indices` into `palette`, a sequence of RGB bytes."""
    colours = np.frombuffer(palette[:768].ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if not any(palette[:3]):
        return IndexedMask(indices, _GRAY_VALUES, colours)
    pixels = indices.to_array()
    used = np.flatnonzero(cv2.calcHist([pixels], [0], None, [256], [0, 256]))
    # Pillow and libpng show an index past the end of the palette as black, but it is an id.
    codes = [_pack(colours[index]) if 3 * index < len(palette) else -1 for index in used]
    zero = next((used[codes.index(code)] for code in (0, _MATPLOTLIB_ZERO) if code in codes), None)
    values = np.array([zero or 0, *(index for index in used if index != zero)])
    lookup = np.zeros(256, np.uint8 if len(values) <= 256 else np.uint16)
    lookup[values] = np.arange(len(values))
    table = colours[values]
    table[0] *= zero is not None
    return IndexedMask(Foreground.of(lookup[pixels]), values, table)


def index_numbers(numbers: NDArray[Any]) -> IndexedMask:
    """Return the mask for a (rows, columns) array of ids, intensities, probabilities or logits."""
    if numbers.dtype == bool:
        return index_gray(Foreground.of(numbers != 0))
    if numbers.dtype.kind == "f":
        numbers = np.nan_to_num(numbers, posinf=1, neginf=0)
        if (numbers != np.rint(numbers)).any():
            return _index_fractions(numbers)
    peak = float(numbers.max())
    if peak <= 255 and numbers.min() >= 0:
        return index_gray(Foreground.of(numbers.astype(np.uint8, copy=False)))
    indexed = _index_codes(lambda top, bottom: numbers[top:bottom].astype(np.int64), numbers.shape)
    if indexed is None:
        return index_gray(Foreground.of(_quantize(numbers)), is_continuous=True)
    indices, values = indexed
    levels = np.ceil(values * (255 / max(peak, 255))).clip(0, 255).astype(np.uint8)
    return IndexedMask(indices, values, _GRAY_COLOURS[levels])


def _index_fractions(numbers: NDArray[Any]) -> IndexedMask:
    """Return the mask for real `numbers`, which are ids, scaled or not, if they are few."""
    if numbers.min() == 0:
        bits = np.abs(numbers, dtype=np.float32).view(np.int32)  # ordered as the numbers are
        indexed = _index_codes(lambda top, bottom: bits[top:bottom], bits.shape)
        if indexed and len(indexed[1]) <= _MAX_FRACTIONAL_IDS:
            levels = _quantize(indexed[1].astype(np.int32).view(np.float32))
            return IndexedMask(indexed[0], np.arange(len(levels)), _GRAY_COLOURS[levels])
    return index_gray(Foreground.of(_quantize(numbers)))


def _quantize(numbers: NDArray[Any]) -> MaskArray:
    """Return real `numbers` as 8-bit intensities."""
    peak, minimum = float(numbers.max()), float(numbers.min())
    if peak <= 0 or minimum < -peak / 3:  # logits; ringing from resampling is much smaller
        return (numbers > 0).view(np.uint8) * np.uint8(255)
    # Probabilities that are all low stay low, so that an empty prediction gives no object.
    levels = numbers.astype(np.float32) * np.float32(255 / (peak if peak > 0.125 else 1))
    levels[levels < 0.5] = 0
    return np.ceil(levels, out=levels).clip(max=255, out=levels).astype(np.uint8)


def index_colours(image: Image.Image) -> IndexedMask:
    """Return the mask for a losslessly stored RGB or RGBA `image`."""
    if image.mode == "RGBA":
        alpha = np.asarray(image.getchannel("A"))
        if alpha.min() < alpha.max():
            return _index_transparent(image, alpha)
        if not alpha.any() and np.ptp(image.getextrema(), axis=1).max() == 0:
            return index_gray(Foreground.of(alpha))
        del alpha
    indexed = _index_codes(lambda top, bottom: _read_codes(image, top, bottom), image.size[::-1])
    if indexed is None:
        return index_continuous(image, prefers_luma=False)
    mask = _build_colour_mask(*indexed)
    is_zero = mask.values == _MATPLOTLIB_ZERO
    if not is_zero.any() or has_zero(mask.indices):
        return mask
    colours = mask.colours.copy()
    colours[0] = colours[is_zero]
    return replace(mask, indices=clear_indices(mask.indices, is_zero), colours=colours)


def _index_transparent(image: Image.Image, alpha: MaskArray) -> IndexedMask:
    """Return the mask for an RGBA `image`: its colours if they are flat, or else its `alpha`."""
    threshold = alpha.max() // 2

    def read_opaque_codes(top: int, bottom: int) -> NDArray[np.uint32]:
        codes = _read_codes(image, top, bottom)
        codes[codes == 0] = _OPAQUE_BLACK
        codes[alpha[top:bottom] <= threshold] = 0
        return codes

    indexed = _index_codes(read_opaque_codes, alpha.shape)
    if indexed is None or len(indexed[1]) <= 2:
        return index_gray(Foreground.of(alpha))
    indices, codes = indexed
    pixels = indices.pixels
    flat_count = np.count_nonzero((pixels[:, 1:] == pixels[:, :-1]) & (pixels[:, 1:] != 0))
    if flat_count < 0.8 * np.count_nonzero(pixels):  # a cut-out of the image
        return index_gray(Foreground.of(alpha))
    mask = _build_colour_mask(indices, codes)
    if codes[-1] != _OPAQUE_BLACK:
        return mask
    is_black = codes == _OPAQUE_BLACK
    # Black is the background of a mask with a transparent margin if it surrounds the rest.
    if find_extent((pixels == len(codes) - 1).view(np.uint8)) == (0, 0, *pixels.shape[::-1]):
        return mask.with_indices(clear_indices(indices, is_black))
    mask.colours[is_black] = 255
    return mask


def index_continuous(image: Image.Image, *, prefers_luma: bool) -> IndexedMask:
    """Return the intensities of an RGB `image` whose colours are too noisy to be ids.

    Args:
        image: The decoded file.
        prefers_luma: Whether the format blurs chroma but not luma, as JPEG does.
    """
    sample = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST))[..., :3]
    border = np.concatenate((sample[0], sample[-1], sample[:, 0], sample[:, -1]))
    background = np.median(border, axis=0).astype(np.uint8)
    if abs(background.astype(int) - _unpack(np.array(_MATPLOTLIB_ZERO))).max() > _BLACK_LEVEL:
        has_black = (sample.max(axis=2) < _BLACK_LEVEL).any()
        if has_black or np.ptp(sample, axis=2).max() < _BLACK_LEVEL:
            background[:] = 0
    levels = np.zeros(image.size[::-1], np.uint8)
    for name, level in zip("RGB", background.tolist(), strict=True):
        channel = np.asarray(image.getchannel(name))
        distances = np.maximum(channel, level) - np.minimum(channel, level) if level else channel
        np.maximum(levels, distances, out=levels)
    if prefers_luma and not background.any():
        # Blue has little luma: rescale it, and keep enough of the colour to find a darker object.
        luma = np.asarray(image.convert("L"))
        scaled_luma = cv2.convertScaleAbs(luma, alpha=int(levels.max()) / max(int(luma.max()), 1))
        np.maximum(scaled_luma, levels // 3, out=levels)
    return index_gray(Foreground.of(levels), is_continuous=True)


def has_zero(indices: Foreground) -> bool:
    """Return whether any pixel of the image has the index 0."""
    is_full_size = indices.pixels.shape == (indices.image_height, indices.image_width)
    return not (is_full_size and indices.pixels.min())


def map_indices(pixels: NDArray[Any], lookup: NDArray[Any]) -> NDArray[Any]:
    """Return `lookup[pixels]`, without the full-size 64-bit copy of `pixels` that `take` makes."""
    if pixels.size and pixels.dtype == lookup.dtype == np.uint8:
        return cv2.LUT(pixels, np.resize(lookup, 256))
    mapped: NDArray[Any] = lookup[pixels]
    return mapped


def clear_indices(indices: Foreground, is_cleared: NDArray[np.bool_]) -> Foreground:
    """Return `indices` with 0 in place of each index for which `is_cleared` is true."""
    lookup = np.where(is_cleared, 0, np.arange(len(is_cleared))).astype(indices.pixels.dtype)
    return indices.with_pixels(map_indices(indices.pixels, lookup))


def find_run_starts(flat: NDArray[Any]) -> NDArray[np.intp]:
    """Return the position at which each run of equal values starts in the 1-D array `flat`."""
    return np.concatenate(([0], (flat[1:] != flat[:-1]).nonzero()[0] + 1))


def _index_codes(
    read_strip: _StripReader, shape: tuple[int, ...]
) -> tuple[Foreground, NDArray[np.int64]] | None:
    """Return an index for each pixel and the code of each index, or None for too many codes.

    Args:
        read_strip: Returns the integer codes of a range of rows.
        shape: The number of rows and columns.
    """
    height, width = shape
    strip_height = max(1, _STRIP_PIXEL_COUNT // width)
    codes, strips = np.zeros(1, np.int64), []
    for top in range(0, height, strip_height):
        flat = read_strip(top, min(top + strip_height, height)).ravel()
        starts = find_run_starts(flat)
        run_codes = flat[starts]
        codes = np.union1d(codes, run_codes)
        if len(codes) > MAX_DISTINCT_VALUES + 1:
            return None
        strips.append((top, run_codes, np.diff(starts, append=flat.size).astype(np.uint32)))
    zero_position = int(np.searchsorted(codes, 0))  # negative codes sort before it
    lookup = np.arange(len(codes), dtype=np.uint8 if len(codes) <= 256 else np.uint16)
    pixels = np.empty(shape, lookup.dtype)
    lookup = np.roll(lookup, zero_position)
    for top, run_codes, lengths in strips:
        run_indices = lookup[np.searchsorted(codes, run_codes)]
        pixels[top : top + strip_height] = run_indices.repeat(lengths).reshape(-1, width)
    return Foreground.of(pixels), np.roll(codes, -zero_position)


def _read_codes(image: Image.Image, top: int, bottom: int) -> NDArray[np.uint32]:
    """Return 0xRRGGBB for each pixel in a range of rows of an RGB or RGBA `image`."""
    strip = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
    data = strip.tobytes("raw", "RGBA" if image.mode == "RGBA" else "RGBX")
    pixels = np.frombuffer(data, np.uint8).reshape(-1, image.width, 4)
    codes = cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGRA).view("<u4")[..., 0]
    return np.bitwise_and(codes, 0xFFFFFF, out=codes, dtype=np.uint32)


def _build_colour_mask(indices: Foreground, codes: NDArray[np.int64]) -> IndexedMask:
    colours = _unpack(codes)
    is_gray = (colours == colours[:, :1]).all()
    return IndexedMask(indices, codes & 255 if is_gray else codes, colours, is_rgb=not is_gray)


def _pack(colour: MaskArray) -> int:
    return int.from_bytes(colour.tobytes())


def _unpack(codes: NDArray[np.int64]) -> MaskArray:
    return (codes[..., None] >> (16, 8, 0)).astype(np.uint8)
