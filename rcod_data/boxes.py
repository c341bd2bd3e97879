"""Axis-aligned bounding boxes."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Self

from msgspec import Struct


class Box(Struct, frozen=True, kw_only=True, array_like=True, order=True, gc=False):
    """Pixel edges, x right and y down from the top left corner; x1 and y1 are exclusive."""

    x0: int | float
    y0: int | float
    x1: int | float
    y1: int | float

    def __post_init__(self) -> None:
        if not (-inf < self.x0 < self.x1 < inf and -inf < self.y0 < self.y1 < inf):
            raise ValueError(f"expected finite x0 < x1 and y0 < y1, got {self}")

    @classmethod
    def from_coco(cls, bbox: Sequence[float]) -> Self:
        """Return the box for `bbox`: x, y, width and height. An empty one raises ValueError."""
        x, y, width, height = bbox
        return cls(x0=x, y0=y, x1=x + width, y1=y + height)

    @classmethod
    def from_union(cls, boxes: Iterable[Box]) -> Self:
        """Return the smallest box that contains all `boxes`."""
        x0, y0, x1, y1 = zip(*(box.corners for box in boxes), strict=True)
        return cls(x0=min(x0), y0=min(y0), x1=max(x1), y1=max(y1))

    def to_coco(self) -> list[float]:
        """Return x, y, width and height."""
        return [self.x0, self.y0, self.width, self.height]

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """x0, y0, x1 and y1."""
        return self.x0, self.y0, self.x1, self.y1

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    @property
    def area(self) -> float:
        return self.width * self.height

    def intersection(self, other: Box) -> Box | None:
        """Return the overlap with `other`, or None if it is empty."""
        x0, y0 = max(self.x0, other.x0), max(self.y0, other.y0)
        x1, y1 = min(self.x1, other.x1), min(self.y1, other.y1)
        return Box(x0=x0, y0=y0, x1=x1, y1=y1) if x0 < x1 and y0 < y1 else None

    def clip(self, width: float, height: float) -> Box | None:
        """Return the part inside a `width` by `height` image, or None if it is empty."""
        return self.intersection(Box(x0=0, y0=0, x1=width, y1=height))

    def iou(self, other: Box) -> float:
        """Return the intersection over union with `other`."""
        overlap = self.intersection(other)
        return overlap.area / (self.area + other.area - overlap.area) if overlap else 0.0

    def scale(self, x_factor: float, y_factor: float) -> Box:
        """Return the box with its coordinates multiplied by `x_factor` and `y_factor`."""
        return Box(
            x0=self.x0 * x_factor,
            y0=self.y0 * y_factor,
            x1=self.x1 * x_factor,
            y1=self.y1 * y_factor,
        )
