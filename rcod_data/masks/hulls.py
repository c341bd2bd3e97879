"""Convex hulls, and the ellipses that have their moments."""

from math import atan2, hypot, sqrt
from typing import Self

import cv2
import numpy as np
from cv2.typing import MatLike
from msgspec import Struct

_PIXEL_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.int32)


class Hull(Struct, frozen=True):
    """A convex hull, with the ellipse that has the same first and second moments."""

    points: MatLike  # (N, 1, 2)
    area: float
    center: complex  # x + yj
    major_axis: float
    minor_axis: float
    angle: float  # of the major axis, in radians

    @classmethod
    def from_points(cls, points: MatLike) -> Self:
        """Return the hull of `points`, an (N, 1, 2) array that must not be collinear."""
        points = cv2.convexHull(points)
        moments = cv2.moments(points)
        area, xx, xy, yy = moments["m00"], moments["mu20"], moments["mu11"], moments["mu02"]
        mean, deviation = (xx + yy) / 2, hypot((xx - yy) / 2, xy)
        center = complex(moments["m10"], moments["m01"]) / area
        major_axis = 4 * sqrt((mean + deviation) / area)
        minor_axis = 4 * sqrt(max((mean - deviation) / area, 0.05))
        return cls(points, area, center, major_axis, minor_axis, atan2(2 * xy, xx - yy) / 2)

    @classmethod
    def from_pixels(cls, pixels: MatLike) -> Self:
        """Return the hull of the corners of (N, 1, 2) `pixels`, which always has an area."""
        return cls.from_points((pixels + _PIXEL_CORNERS).reshape(-1, 1, 2))

    @property
    def roundness(self) -> float:
        """An affine invariant, from 7.1 for a triangle to 7.9 for an ellipse."""
        return 10 * self.area / (self.major_axis * self.minor_axis)
