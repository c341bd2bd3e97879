"""The 8-connected components of a mask, computed from the endpoints of its pixel runs."""

from collections.abc import Sequence
from itertools import accumulate
from math import sqrt
from typing import Self

import cv2
import numpy as np
from cv2.typing import MatLike
from msgspec import Struct

from rcod_data.boxes import Box
from rcod_data.masks.foreground import Foreground
from rcod_data.records import ComponentRecord

_MAX_POINT_TESTS = 1000  # holes × components above which labelling every pixel is faster

Point = tuple[float, float]
"""The x and y of a point, in mask pixels."""


class ImageSize(Struct, frozen=True):
    """The size of a mask. Lengths are divided by `scale`, to be independent of resolution."""

    width: int
    height: int
    scale: float  # sqrt(width * height)

    @classmethod
    def from_foreground(cls, foreground: Foreground) -> Self:
        """Return the size of the mask that `foreground` was cropped from."""
        width, height = foreground.image_width, foreground.image_height
        return cls(width, height, sqrt(width * height))

    def is_at_border(self, box: Box) -> bool:
        """Return whether `box` reaches the image border, which may truncate its object."""
        margin = min(box.x0, box.y0, self.width - box.x1, self.height - box.y1)
        return margin < self.scale / 150


class Hole(Struct, frozen=True, gc=False):
    """A background region that one component encloses."""

    area: int  # in pixels, including any component inside the hole
    contour: MatLike


class Component(Struct, eq=False):
    """One connected component.

    A contour is an (N, 1, 2) int32 array of x and y in image coordinates. Its vertices are the
    first and last pixels of horizontal runs, so they are not evenly spaced.
    """

    box: Box
    area: int  # in pixels, without the holes
    contour: MatLike
    holes: list[Hole]
    _polygon: MatLike | None = None

    def simplify(self, image_size: ImageSize) -> MatLike:
        """Return the outer contour without its pixel staircase, which upscaling enlarges."""
        if self._polygon is None:
            size = sqrt(self.area)
            tolerance = max(size / 60, min(image_size.scale / 550, size / 10), 0.8)
            self._polygon = cv2.approxPolyDP(self.contour, tolerance, closed=True)
        return self._polygon

    def to_record(self, image_size: ImageSize) -> ComponentRecord:
        """Return the stored form. Its outline has few vertices, because LabelMe draws each."""
        length = max(self.box.width, self.box.height)
        tolerance = min(max(image_size.scale / 300, length / 100), length / 8)
        detailed = self.simplify(image_size) if length > image_size.scale / 50 else self.contour
        outline = cv2.approxPolyDP(detailed, tolerance, closed=True)
        return ComponentRecord.from_points(self.box, self.area, outline)


def find_component_records(foreground: Foreground) -> list[ComponentRecord]:
    """Return the stored form of each component that `find_components` finds."""
    image_size = ImageSize.from_foreground(foreground)
    return [component.to_record(image_size) for component in find_components(foreground)]


def find_components(foreground: Foreground) -> list[Component]:
    """Return every component, including those inside holes, sorted by top edge and left edge."""
    # Linking runs is twice as fast as `findContours`, and ten times as fast as labelling pixels.
    contours = cv2.findContoursLinkRuns(foreground.pixels)[0] if foreground.pixels.size else ()
    if not contours:
        return []
    points = np.concatenate(contours)
    points[..., 0] += foreground.x0
    points[..., 1] += foreground.y0
    components, holes, start = [], [], 0
    for original, run_width in zip(contours, _sum_run_widths(points, contours), strict=True):
        contour, run_count = points[start : start + len(original)], len(original) // 2
        start += len(contour)
        if run_width < 0:
            holes.append(Hole(-run_width - run_count, contour))
        else:
            x, y, width, height = cv2.boundingRect(contour)
            box = Box(x0=x, y0=y, x1=x + width, y1=y + height)
            components.append(Component(box, run_width + run_count, contour, []))
    for hole, parent in zip(holes, _find_parents(holes, components, foreground), strict=True):
        parent.holes.append(hole)
        parent.area -= hole.area
    return sorted(components, key=lambda component: (component.box.y0, component.box.x0))


def _sum_run_widths(points: MatLike, contours: Sequence[MatLike]) -> list[int]:
    """Return, per contour, the x of its right run ends minus the x of its left run ends, summed.

    The sum is negative for a hole. `points` is the concatenation of `contours`. A contour starts
    at a left end, and alternates between left and right ends at each horizontal edge.
    """
    x, y = points[:, 0].T
    signs = np.ones(len(points), np.int64)
    signs[1:][np.logical_xor.accumulate(y[1:] == y[:-1])] = -1
    starts = np.array([0, *accumulate(map(len, contours[:-1]))])
    widths: list[int] = (np.add.reduceat(signs * x, starts) * -signs[starts]).tolist()
    return widths


def _find_parents(
    holes: list[Hole], components: list[Component], foreground: Foreground
) -> list[Component]:
    """Return the component that encloses each hole, whose pixels the hole's contour lies on."""
    if len(components) == 1 or not holes:
        return components[:1] * len(holes)
    if len(holes) * len(components) <= _MAX_POINT_TESTS:
        *inner, largest = sorted(components, key=lambda component: component.area)

        def find_innermost(point: list[int]) -> Component:
            enclosing = (c for c in inner if cv2.pointPolygonTest(c.contour, point, False) >= 0)
            return next(enclosing, largest)

        return [find_innermost(hole.contour[0, 0].tolist()) for hole in holes]
    _, labels = cv2.connectedComponents(foreground.pixels)

    def get_label(contour: MatLike) -> int:
        x, y = contour[0, 0].tolist()
        return int(labels[y - foreground.y0, x - foreground.x0])

    components_by_label = {get_label(component.contour): component for component in components}
    return [components_by_label[get_label(hole.contour)] for hole in holes]
