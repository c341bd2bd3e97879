"""The LabelMe JSON format, as LabelMe and its forks save it."""

import base64
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from PIL import Image

from rcod_data.boxes import Box
from rcod_data.io.reading import parse_json

OVERLAY_PREFIX = "# "
MAX_LABELME_MB = 500  # allows for an embedded image


class Shape(Struct, frozen=True, kw_only=True, gc=False):
    """One annotation. The order of `points` depends on how it was drawn."""

    label: str | None = None
    points: list[tuple[int | float, int | float]]
    group_id: int | str | None = None
    description: str | None = None
    shape_type: str | None = None
    flags: dict[str, Any] | None = None
    mask: str | None = None  # a PNG in base64, for the shape type "mask"
    rcod_guide: bool = False

    @property
    def is_overlay(self) -> bool:
        """Whether it is only for display. Some editors drop `rcod_guide`, so its style counts."""
        has_overlay_style = self.shape_type == "linestrip" and (self.label or "").startswith(
            OVERLAY_PREFIX
        )
        return self.rcod_guide or has_overlay_style


class LabelMeFile(Struct, frozen=True, kw_only=True, rename="camel"):
    """The annotations of one image."""

    flags: dict[str, bool | None] | None = None
    shapes: list[Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_height: int | None = None
    image_width: int | None = None
    rcod: Any = None  # the staged snapshot; LabelMe preserves unknown keys


def parse_labelme(data: bytes, path: Path) -> LabelMeFile:
    """Return the content `data` of the file `path`. Errors are as in `parse_json`."""
    return parse_json(data, LabelMeFile, path, "a LabelMe file")


def encode_labelme(file: LabelMeFile) -> bytes:
    """Return `file` as ASCII JSON, which an editor reads identically under any locale."""
    data = msgspec.json.encode(file)
    return data if data.isascii() else json.dumps(json.loads(data)).encode()


def make_rectangle(box: Box, label: str, description: str = "") -> Shape:
    """Return the two-point rectangle for `box`."""
    points = [(box.x0, box.y0), (box.x1, box.y1)]
    return Shape(
        label=label, points=points, shape_type="rectangle", description=description, flags={}
    )


def make_overlay(points: Sequence[tuple[float, float]], text: str, description: str = "") -> Shape:
    """Return a polyline labelled with `text`, which is displayed but never imported as a box."""
    label = OVERLAY_PREFIX + text
    return Shape(
        label=label,
        points=list(points),
        shape_type="linestrip",
        description=description,
        flags={},
        rcod_guide=True,
    )


def shape_to_box(shape: Shape, size_wh: tuple[int, int] | None) -> Box:
    """Return the bounding box of `shape` to a hundredth of a pixel, clipped to `size_wh` if set.

    Raises:
        ValueError: If there is none. The message continues a sentence about the shape.
    """
    points = shape.points
    if not all(math.isfinite(x) and math.isfinite(y) for x, y in points):
        raise ValueError("has a point that is not a number")
    if shape.shape_type == "circle" and len(points) == 2:
        (x, y), radius = points[0], math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    elif shape.shape_type == "mask" and shape.mask and points:
        points = _get_mask_corners(shape.mask, *map(min, zip(*points, strict=True)))
    xs, ys = ([_round_coordinate(point[axis]) for point in points] for axis in (0, 1))
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        raise ValueError("is a point or a flat line, which cannot be a box")
    box = Box(x0=min(xs), y0=min(ys), x1=max(xs), y1=max(ys))
    clipped_box = box.clip(*size_wh) if size_wh else box
    if clipped_box is None:
        raise ValueError("is outside the image")
    return clipped_box


def _round_coordinate(value: float) -> int | float:
    """LabelMe saves integers as floats. This converts them back."""
    rounded = round(float(value), 2)
    return int(rounded) if rounded.is_integer() else rounded


def _get_mask_corners(encoded: str, x: float, y: float) -> list[tuple[float, float]]:
    try:
        extent = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("L").getbbox()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError("has a mask that cannot be decoded") from error
    if extent is None:
        raise ValueError("has an empty mask")
    left, top, right, bottom = extent
    return [(int(x) + left, int(y) + top), (int(x) + right, int(y) + bottom)]
