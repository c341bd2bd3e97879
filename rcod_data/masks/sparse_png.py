"""A PNG decoder for masks, which unfilters only the region that is not zero.

Most of a mask is background, and undoing PNG's row filters takes far longer than inflating.
Every filter predicts zero from zeros, so background that extends to the top or left edge is zero
in the filtered bytes too, and can be cropped before the filters are undone.
"""

import struct
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from zlib_ng import zlib_ng

from rcod_data.io.images import is_within_size_limit
from rcod_data.masks.foreground import Foreground, MaskArray, find_extent

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_GRAY, _RGB, _PALETTE = 0, 2, 3  # PNG colour types
_NO_FILTER, _SUB_FILTER, _LAST_FILTER = 0, 1, 4
_MODES = {1: "L", 3: "RGB"}  # by bytes per pixel
_ADLER_MODULUS = 65521
# Transparency, animation and EXIF data, which a text chunk can hold too, are left to Pillow.
_DELEGATED_CHUNKS = (b"tRNS", b"eXIf", b"acTL")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")


@dataclass(frozen=True, slots=True)
class SparsePng:
    """The part of a PNG outside which every sample is 0."""

    crop: Foreground  # unless it is gray, RGB gives (rows, columns, 3) pixels and a loose crop
    palette: bytes | None


def decode_sparse_png(data: bytes) -> SparsePng | None:
    """Decode the PNG file content `data`.

    Returns:
        None unless the file is valid, still, opaque, not interlaced, without EXIF data, and has
        at most 8 bits per sample. Any other file is left to Pillow, to read or reject.
    """
    chunks = _read_chunks(data)
    if chunks is None or len(chunks.get(b"IHDR", b"")) != 13:
        return None
    width, height, depth, colour_type, *methods = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    palette = chunks.get(b"PLTE") if colour_type == _PALETTE else None
    is_single_channel = depth in (1, 2, 4, 8) and (colour_type == _GRAY or palette)
    is_supported = (is_single_channel or (colour_type, depth) == (_RGB, 8)) and not any(methods)
    if not (is_supported and width and height and is_within_size_limit(width, height)):
        return None
    channel_count = 1 if is_single_channel else 3
    stream, stride = chunks.get(b"IDAT", b""), -(-width * channel_count * depth // 8) + 1
    if _is_all_zero(stream, height, stride):
        return SparsePng(Foreground(np.zeros((0, 0), np.uint8), 0, 0, width, height), palette)
    rows = _inflate_rows(stream, height, stride)
    if rows is None or rows[:, 0].max() > _LAST_FILTER:
        return None
    crop = _unfilter_foreground(rows, channel_count)
    return SparsePng(crop if depth == 8 else _unpack_bits(crop, width, depth, not palette), palette)


def _unpack_bits(crop: Foreground, width: int, depth: int, is_gray: bool) -> Foreground:
    """Return the pixels of an image of `width`, given its `crop` of packed bytes."""
    max_value = (1 << depth) - 1
    samples = np.arange(256)[:, None] >> np.arange(8 - depth, -1, -depth) & max_value
    lookup = (samples * (255 // max_value if is_gray else 1)).astype(np.uint8)
    x0, (row_count, byte_count) = crop.x0 * 8 // depth, crop.pixels.shape
    pixels = lookup.take(crop.pixels, axis=0).reshape(row_count, byte_count * 8 // depth)
    return Foreground(
        pixels[:, : width - x0], x0, crop.y0, width, crop.image_height
    ).crop_to_content()


def _read_chunks(data: bytes) -> dict[bytes, bytes] | None:
    """Return the content of each chunk type, or None if the file is corrupt or delegated."""
    parts: dict[bytes, list[bytes]] = {}
    position = len(PNG_SIGNATURE)
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        content = data[position + 8 : end]
        if zlib_ng.crc32(content, zlib_ng.crc32(kind)).to_bytes(4) != data[end : end + 4]:
            return None
        if kind == b"IEND":
            return {kind: b"".join(contents) for kind, contents in parts.items()}
        if kind in _DELEGATED_CHUNKS or (kind in _TEXT_CHUNKS and content.startswith(b"exif")):
            return None
        parts.setdefault(kind, []).append(content)
        position = end + 4
    return None


def _is_all_zero(stream: bytes, height: int, stride: int) -> bool:
    """Return whether the zlib `stream` ends with the Adler-32 checksum of an all-zero image.

    That checksum has a closed form if all rows use one filter, so an empty mask is not inflated.
    Another image has the same checksum with a probability of 2^-32.
    """
    size, checksum = height * stride, int.from_bytes(stream[-4:])
    filter_weight = stride * height * (height + 1) // 2  # each byte counts once per later byte
    return any(
        checksum
        == (size + row_filter * filter_weight) % _ADLER_MODULUS << 16
        | (1 + row_filter * height) % _ADLER_MODULUS
        for row_filter in (_NO_FILTER, _SUB_FILTER)
    )


def _inflate_rows(stream: bytes, height: int, stride: int) -> MaskArray | None:
    decompressor = zlib_ng.decompressobj()
    try:
        raw = decompressor.decompress(stream, height * stride + 1)
    except zlib_ng.error:  # type: ignore[misc]
        return None
    if not decompressor.eof or len(raw) != height * stride:
        return None
    return np.frombuffer(raw, np.uint8).reshape(height, stride)


def _unfilter_foreground(rows: MaskArray, channel_count: int) -> Foreground:
    """Return the crop of the image whose filtered `rows` each start with their filter type."""
    filters, residuals = rows[:, 0], rows[:, 1:]
    height, width = len(rows), residuals.shape[1] // channel_count
    first_byte, top, end_byte, bottom = find_extent(residuals)
    left, right = first_byte // channel_count, -(-end_byte // channel_count)
    if not right or (channel_count == 1 and not filters.any()):
        return Foreground(residuals[top:bottom, left:right].copy(), left, top, width, height)
    # A zero residual can also repeat its neighbour. One more row and column show whether it does.
    right, bottom = min(right + 1, width), min(bottom + 1, height)
    while True:
        region = residuals[top:bottom, left * channel_count : right * channel_count]
        pixels = _unfilter(filters[top:bottom], region, channel_count)
        extends_right = right < width and pixels[:, -1].any()
        extends_down = bottom < height and pixels[-1].any()
        if not (extends_right or extends_down):
            break
        right, bottom = (width if extends_right else right), (height if extends_down else bottom)
    crop = Foreground(pixels, left, top, width, height)
    return crop.crop_to_content() if pixels.ndim == 2 else crop


def _unfilter(filters: MaskArray, residuals: MaskArray, channel_count: int) -> MaskArray:
    if channel_count == 3:
        # Channels are filtered independently, so a gray mask saved as RGB needs only one.
        red, green, blue = cv2.split(residuals.reshape(len(residuals), -1, 3))
        if np.array_equal(red, green) and np.array_equal(red, blue):
            return _unfilter(filters, np.asarray(red, np.uint8), 1)
    if channel_count == 1 and (filters == _SUB_FILTER).all():
        return _accumulate_rows(residuals)
    # Pillow's unfiltering is reachable only through its zlib decoder.
    stream = zlib_ng.compress(np.hstack((filters[:, None], residuals)).data, 0)
    mode, size = _MODES[channel_count], (residuals.shape[1] // channel_count, len(residuals))
    return np.asarray(Image.frombytes(mode, size, stream, "zip", mode))


def _accumulate_rows(residuals: MaskArray) -> MaskArray:
    """Return the cumulative sum of each row, computed once per run of equal pixels."""
    is_run_start = residuals != 0
    is_run_start[:, 0] = True
    starts = is_run_start.ravel().nonzero()[0]
    rows, columns = np.divmod(starts, residuals.shape[1])
    sums = np.cumsum(residuals[rows, columns], dtype=np.uint8)
    sums -= (sums[columns == 0] - residuals[:, 0])[rows]
    lengths = np.append(starts[1:], residuals.size) - starts
    return sums.repeat(lengths).reshape(residuals.shape)
