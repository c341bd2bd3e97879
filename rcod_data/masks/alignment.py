"""Mapping a mask to the coordinate system of its EXIF-transposed image."""

from enum import IntEnum

import numpy as np
from msgspec.structs import replace
from PIL import Image

from rcod_data.boxes import Box
from rcod_data.errors import RcodError
from rcod_data.io.images import AXIS_SWAPPING_TRANSPOSES, ImageHeader
from rcod_data.masks.decoding import read_mask
from rcod_data.masks.flags import UNKNOWN_ORIENTATION, build_scaled_flag
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.indexed_mask import IndexedMask
from rcod_data.records import ComponentRecord, Proposal, ReviewFlag

_MAX_ASPECT_ERROR = 0.05
_MAX_EDGE_ERROR = 8  # pixels, which can exceed `_MAX_ASPECT_ERROR` in a small image


class _SizeMatch(IntEnum):
    NONE = 0
    APPROXIMATE = 1
    SAME_ASPECT_RATIO = 2
    EXACT = 3


def read_aligned_mask(path: str, header: ImageHeader) -> tuple[list[IndexedMask], list[ReviewFlag]]:
    """Return the layers of a mask in its image's orientation, at the mask's own resolution.

    Args:
        path: The mask file.
        header: The header of its image.

    Returns:
        The layers, and flags for an uncertain orientation or a different size.

    Raises:
        RcodError: If the file cannot be decoded, or its aspect ratio is not the image's.
    """
    mask_file = read_mask(path)
    layers, image_size = mask_file.layers, (header.width, header.height)
    size = layers[0].indices.image_width, layers[0].indices.image_height
    if size == image_size and mask_file.orientation == header.orientation:
        return layers, []
    match = _match_sizes(size, image_size)
    may_need_transpose = header.swaps_axes and mask_file.orientation == 1
    transposed_match = _match_sizes(size[::-1], image_size) if may_need_transpose else match
    if not (match or transposed_match):
        raise RcodError(
            f"{path}: is {size[0]}x{size[1]} but its image is {header.width}x{header.height}, "
            "which is another aspect ratio. Export the mask at the image's size."
        )
    flags = []
    if transposed_match > match:
        layers = [_transpose_layer(layer, header.orientation) for layer in layers]
    elif transposed_match == match and mask_file.orientation != header.orientation:
        flags += [] if all(layer.indices.is_empty for layer in layers) else [UNKNOWN_ORIENTATION]
    if max(match, transposed_match) != _SizeMatch.EXACT:
        flags.append(build_scaled_flag(size, image_size))
    return layers, flags


def _match_sizes(size: tuple[int, int], image_size: tuple[int, int]) -> _SizeMatch:
    if size == image_size:
        return _SizeMatch.EXACT
    products = size[0] * image_size[1], size[1] * image_size[0]
    error = abs(products[0] - products[1])
    if error <= max(*size, *image_size):
        return _SizeMatch.SAME_ASPECT_RATIO
    edge_error = max(abs(size[0] - image_size[0]), abs(size[1] - image_size[1]))
    is_close = error <= _MAX_ASPECT_ERROR * max(products) or edge_error <= _MAX_EDGE_ERROR
    return _SizeMatch.APPROXIMATE if is_close else _SizeMatch.NONE


def _transpose_layer(layer: IndexedMask, orientation: int) -> IndexedMask:
    image = Image.fromarray(layer.indices.to_array())
    pixels = np.asarray(image.transpose(AXIS_SWAPPING_TRANSPOSES[orientation]))
    return layer.with_indices(Foreground.of(pixels))


def scale_proposal(proposal: Proposal, mask: Foreground, header: ImageHeader) -> Proposal:
    """Return `proposal`, which is in the pixels of `mask`, in those of the image `header`."""
    if (mask.image_width, mask.image_height) == (header.width, header.height):
        return proposal
    x_factor, y_factor = header.width / mask.image_width, header.height / mask.image_height

    def scale_box(box: Box) -> Box:
        x0, y0, x1, y1 = map(round, box.scale(x_factor, y_factor).corners)
        x0, y0 = min(x0, header.width - 1), min(y0, header.height - 1)
        return Box(x0=x0, y0=y0, x1=max(x1, x0 + 1), y1=max(y1, y0 + 1))

    def scale_component(component: ComponentRecord) -> ComponentRecord:
        points = (component.points + 0.5) * (x_factor, y_factor)
        area = max(1, round(component.area * x_factor * y_factor))
        return ComponentRecord.from_points(scale_box(component.box), area, points)

    components = tuple(map(scale_component, proposal.pieces))
    return replace(proposal, box=scale_box(proposal.box), pieces=components)


def scale_flag(flag: ReviewFlag, mask: Foreground, header: ImageHeader) -> ReviewFlag:
    """Return `flag`, whose location is in the pixels of `mask`, in those of the image `header`."""
    if flag.location is None:
        return flag
    x, y = flag.location
    location = x * header.width / mask.image_width, y * header.height / mask.image_height
    return replace(flag, location=location)
