"""Drawing boxes on images, and arranging images in a grid."""

import zlib
from collections.abc import Iterable, Sequence
from math import ceil

from PIL import Image, ImageDraw, ImageFont, ImageOps

from rcod_data.records import LabelledBox

_COLORS = ("#ffe119", "#42d4f4", "#ff6ec7", "#7cfc00", "#ff9a3c", "#dcbeff", "#ffffff", "#ff5d5d")
_GRID_PADDING = 6


def draw_boxes(image: Image.Image, boxes: Iterable[LabelledBox]) -> Image.Image:
    """Return an RGB copy of `image` with `boxes` and their labels drawn on it.

    The first word of a label determines its color.
    """
    visualization = image.convert("RGB")
    draw = ImageDraw.Draw(visualization)
    line_width = max(2, round(max(visualization.size) / 400))
    font = ImageFont.load_default(7 * line_width)
    for labelled_box in boxes:
        label = labelled_box.label
        color = _COLORS[zlib.crc32(label.partition(" ")[0].encode()) % len(_COLORS)]
        x0, y0, x1, y1 = labelled_box.box.corners
        draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=color, width=line_width)
        position = max(x0, 0) + line_width, max(y0, 0) + line_width
        draw.text(position, label, color, font, stroke_width=line_width // 2, stroke_fill="black")
    return visualization


def make_image_grid(
    images: Sequence[Image.Image], *, columns: int, cell_size_wh: tuple[int, int]
) -> Image.Image:
    """Return `images` in rows of `columns` cells, each image padded to `cell_size_wh` pixels."""
    stride_x, stride_y = (size + _GRID_PADDING for size in cell_size_wh)
    row_count = ceil(len(images) / columns)
    grid_size = columns * stride_x + _GRID_PADDING, row_count * stride_y + _GRID_PADDING
    grid = Image.new("RGB", grid_size, "white")
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        position = _GRID_PADDING + column * stride_x, _GRID_PADDING + row * stride_y
        grid.paste(ImageOps.pad(image, cell_size_wh, color="white"), position)
    return grid
