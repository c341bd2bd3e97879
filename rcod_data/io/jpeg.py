"""Fast JPEG decoding at reduced scale, through libjpeg-turbo."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from rcod_data.boxes import Box

_START_OF_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_CHROMA_CONTEXT_ROWS = 2  # chroma is interpolated from the following row
_CORRUPTION_MESSAGES = ("premature end", "bad huffman code")


def decode_jpeg_crops(
    data: bytes, size_wh: tuple[int, int], boxes: Sequence[Box], max_reduction: float
) -> list[NDArray[np.uint8]]:
    """Return the (H, W, 3) RGB crop of each box, decoding no row below the last box.

    Args:
        data: The JPEG file.
        size_wh: Its width and height.
        boxes: The regions to crop, in pixels.
        max_reduction: The largest factor by which the crops may be downscaled.

    Raises:
        ValueError: If `data` is not a JPEG that libjpeg-turbo decodes at the expected scale.
    """
    reduction = next((factor for factor in (8, 4, 2) if max_reduction >= factor), 1)
    last_row = max(int(box.y1) for box in boxes)
    row_count = min(size_wh[1], max(last_row + _CHROMA_CONTEXT_ROWS * reduction, 16))
    # Both dimensions are needed to select the scale, which is a multiple of 1/8.
    shape = ceil(row_count / reduction), ceil(size_wh[0] / reduction)
    pixels = simplejpeg.decode_jpeg(
        _replace_height(data, row_count),
        min_height=shape[0],
        min_width=shape[1],
        fastupsample=max_reduction >= 1,  # downscaling smooths the chroma anyway
        strict=False,  # the unread rows cause a warning
    )
    if pixels.shape[:2] != shape:
        raise ValueError(f"expected the shape {shape}, got {pixels.shape[:2]}")
    regions = ([int(edge / reduction + 0.5) for edge in box.corners] for box in boxes)
    return [pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in regions]


def decode_jpeg_strictly(
    data: bytes, size_wh: tuple[int, int], min_size: int
) -> tuple[NDArray[np.uint8], float] | None:
    """Decode a JPEG as grayscale, detecting the truncation that Pillow silently pads.

    Args:
        data: The JPEG file.
        size_wh: Its width and height.
        min_size: The minimum short edge of the result, in pixels.

    Returns:
        The (H, W) pixels and their scale, or None if libjpeg-turbo rejects a harmless
        irregularity, such as extra bytes between two segments.

    Raises:
        ValueError: If the image data is truncated or corrupt.
    """
    scale = next((scale for scale in (1 / 8, 1 / 4, 1 / 2) if min(size_wh) * scale >= min_size), 1)
    width, height = (ceil(size * scale) for size in size_wh)
    try:
        pixels = simplejpeg.decode_jpeg(
            data, "GRAY", min_width=width, min_height=height, strict=True
        )
    except ValueError as error:
        if any(message in str(error).lower() for message in _CORRUPTION_MESSAGES):
            raise
        return None
    return pixels[..., 0], scale


def _replace_height(data: bytes, height: int) -> bytes:
    """Return the JPEG with `height` in its frame header, so that decoding stops at that row.

    Entropy decoding dominates the time, and can neither be scaled nor start at a later row.
    """
    offset = 2
    while data[:2] == b"\xff\xd8" and offset + 7 < len(data) and data[offset] == 0xFF:
        if data[offset + 1] in _START_OF_FRAME_MARKERS:
            remainder = memoryview(data)[offset + 7 :]
            return b"".join((data[: offset + 5], height.to_bytes(2, "big"), remainder))
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4], "big")
    raise ValueError("no JPEG frame header")
