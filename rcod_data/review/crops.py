"""The region of an image around one box, and the mask components inside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from rcod_data.boxes import Box
from rcod_data.io.images import load_image
from rcod_data.records import ComponentRecord, MaskAnalysis

_MIN_CONTAINED_FRACTION = 0.7
_MIN_OUTLINE_IOU = 0.5


class BoxId(NamedTuple):
    """The identity of a box in a dataset, which ends when the boxes of its image change."""

    key: str
    box_index: int
    box: Box


@dataclass(frozen=True, slots=True, eq=False)
class Crop:
    """What is needed to read the pixels of one box."""

    image_path: Path
    image_size: tuple[int, int]  # the width and height that `box` refers to
    box: Box
    components: Sequence[ComponentRecord] = ()  # the object's outline, if it is known
    digest: str = ""  # of the image's content, if it is known


def find_components(analysis: MaskAnalysis, box: Box) -> Sequence[ComponentRecord]:
    """Return the components of `analysis` that outline the object in `box`, if there are any."""
    for proposal in analysis.objects:
        if proposal.box == box:
            return proposal.pieces
    components = [
        component
        for proposal in analysis.objects
        for component in proposal.pieces
        if (overlap := component.box.intersection(box))
        and overlap.area >= _MIN_CONTAINED_FRACTION * component.box.area
    ]
    if components and Box.from_union(item.box for item in components).iou(box) >= _MIN_OUTLINE_IOU:
        return components
    return ()


def pad_box(box: Box, padding_xy: tuple[float, float], image_size: tuple[int, int]) -> Box:
    """Return `box` extended by `padding_xy` pixels at each edge, and clipped to the image."""
    dx, dy = padding_xy
    padded = Box(x0=box.x0 - dx, y0=box.y0 - dy, x1=box.x1 + dx, y1=box.y1 + dy)
    return padded.clip(*image_size) or padded


def load_region(
    path: Path, image_size: tuple[int, int], region: Box, output_size: tuple[int, int]
) -> Image.Image:
    """Decode `region` of the image at `path`, resized to `output_size`.

    Args:
        path: The image file.
        image_size: The width and height that `region` refers to. They select the orientation.
        region: A box inside the image.
        output_size: The width and height of the result.

    Raises:
        RcodError: If the file is unreadable or corrupt.
    """
    width, height = image_size
    scale = min(1, max(output_size[0] / region.width, output_size[1] / region.height))
    min_size = ceil(width * scale), ceil(height * scale)
    image = load_image(path, min_size=min_size, annotated_size=image_size)
    x0, y0, x1, y1 = region.scale(image.width / width, image.height / height).corners
    corners = x0, y0, min(x1, image.width), min(y1, image.height)
    return image.resize(output_size, Image.Resampling.BICUBIC, corners)
