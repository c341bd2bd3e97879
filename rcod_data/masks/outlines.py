"""Shape statistics of component outlines, and evenly spaced points on them."""

from itertools import accumulate

import numpy as np
from cv2.typing import MatLike
from msgspec import Struct
from numpy.typing import NDArray

_MIN_POINTS, _MAX_POINTS = 160, 1000  # on all polygons together
_MEAN_POLYGON_POINTS, _MIN_POLYGON_POINTS = 16, 4
_SHARP_TURN = 1.1  # radians


class OutlineStatistics(Struct, frozen=True, gc=False):
    """Sums over polygons. An occluder leaves few vertices, long edges and sharp convex corners."""

    perimeter: float
    vertex_count: float
    squared_edge_length: float
    sharp_corner_length: float  # the shorter edge at each sharp convex corner
    concave_turn: float  # in radians

    def __add__(self, other: OutlineStatistics) -> OutlineStatistics:
        return OutlineStatistics(
            self.perimeter + other.perimeter,
            self.vertex_count + other.vertex_count,
            self.squared_edge_length + other.squared_edge_length,
            self.sharp_corner_length + other.sharp_corner_length,
            self.concave_turn + other.concave_turn,
        )


class Outlines(Struct, frozen=True):
    """N polygons, and P points that are evenly spaced on them."""

    polygons: list[MatLike]
    statistics: list[OutlineStatistics]  # (N,)
    offsets: list[int]  # (N + 1,): polygon i has the points offsets[i]:offsets[i + 1]
    points: NDArray[np.complex64]  # (P,), as x + yj
    edge_lengths: NDArray[np.float32]  # (P,): the length of the edge that each point lies on
    distances: NDArray[np.float32]  # (N, P): from each point to each polygon's nearest point
    spacing: float  # between consecutive points; less on the smallest polygons


def measure_outlines(polygons: list[MatLike]) -> Outlines:
    """Return the statistics of `polygons`, each an (N, 1, 2) array, and points on them."""
    # One path visits every polygon and returns to its first vertex, so each step is one call.
    path_parts = [part for polygon in polygons for part in (polygon, polygon[:1])]
    path = np.concatenate(path_parts, dtype=np.float64).view(np.complex128).ravel()
    vertex_counts = [len(polygon) for polygon in polygons]
    bounds = np.array([0, *accumulate(count + 1 for count in vertex_counts)])
    first, closing = bounds[:-1], bounds[1:] - 1

    edges = np.append(path[1:] - path[:-1], 0)
    edges[closing] = 0  # the steps from one polygon to the next
    incoming = np.append(0, edges[:-1])
    incoming[first] = edges[closing - 1]
    lengths = np.abs(edges) + 1e-6
    turns = np.angle(edges * incoming.conj())
    turns[closing] = 0
    corner_lengths = np.minimum(lengths, np.abs(incoming)) * (turns > _SHARP_TURN)
    terms = np.array((lengths, lengths * lengths, corner_lengths, np.maximum(-turns, 0)))
    sums = np.add.reduceat(terms, first, axis=1)
    statistics = [
        OutlineStatistics(perimeter + 3, count, *others)  # pixel corners add 3 to a perimeter
        for count, (perimeter, *others) in zip(vertex_counts, sums.T.tolist(), strict=True)
    ]

    arc_lengths, perimeters = np.append(0, lengths[:-1].cumsum()), sums[0]
    point_count = min(max(_MEAN_POLYGON_POINTS * len(polygons), _MIN_POINTS), _MAX_POINTS)
    spacing = float(arc_lengths[-1]) / point_count + 0.5
    counts = np.maximum(perimeters / spacing, _MIN_POLYGON_POINTS).astype(np.intp)
    offsets = [0, *accumulate(counts.tolist())]
    steps = perimeters / counts
    origins = arc_lengths[first] - steps * offsets[:-1]
    positions = origins.repeat(counts) + steps.repeat(counts) * np.arange(0.5, offsets[-1])
    points = np.interp(positions, arc_lengths, path).astype(np.complex64)
    edge_lengths = lengths[arc_lengths.searchsorted(positions) - 1].astype(np.float32)
    distances = np.minimum.reduceat(np.abs(points[:, None] - points), offsets[:-1])
    return Outlines(polygons, statistics, offsets, points, edge_lengths, distances, spacing)
