"""Merging components into objects along their minimum spanning tree."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np
from msgspec import Struct

from rcod_data.masks.components import Component, ImageSize, Point
from rcod_data.masks.merge_features import (
    ComponentGroup,
    MergeCandidate,
    build_candidate,
    build_groups,
)

_MAX_PASSES = 4


class MergeDecision(Struct, frozen=True, order=True):
    """The score of one pair of groups, which were merged if it is positive."""

    logit: float
    location: Point  # the middle of the gap


class MergeResult(Struct, frozen=True):
    """The outcome of `merge_components`."""

    groups: list[ComponentGroup]
    accepted: list[MergeDecision]
    rejected: list[MergeDecision]  # of neighbouring groups that stay separate


def merge_components(
    components: list[Component],
    image_size: ImageSize,
    score_candidate: Callable[[MergeCandidate], float],
) -> MergeResult:
    """Merge neighbouring components, narrowest gap first.

    A pass scores each edge of the groups' minimum spanning tree once, so the number of scored
    pairs is linear in the number of components. The next pass rescores groups that have grown:
    ten strips can bridge a gap that one cannot.

    Args:
        components: Two or more components of one mask.
        image_size: The size of that mask.
        score_candidate: Returns the logit that a pair of groups is one object.
    """
    groups, context = build_groups(components, image_size)
    accepted: list[MergeDecision] = []
    rejected: dict[frozenset[ComponentGroup], MergeDecision] = {}
    for _ in range(_MAX_PASSES):
        parents, last_rejected = list(range(len(groups))), []
        for edge in _build_spanning_tree(groups):
            first, second = (_find_root(parents, index) for index in edge)
            pair = frozenset((groups[first], groups[second]))
            if pair not in rejected:
                candidate = build_candidate(groups[first], groups[second], context)
                decision = MergeDecision(score_candidate(candidate), candidate.location)
                if decision.logit > 0:
                    groups[first], parents[second] = candidate.union, first
                    accepted.append(decision)
                    continue
                rejected[pair] = decision
            last_rejected.append(rejected[pair])
        groups = [group for index, group in enumerate(groups) if parents[index] == index]
        if len(groups) in (1, len(parents)):
            break
    return MergeResult(groups, accepted, last_rejected)


def _find_root(parents: list[int], index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


def _build_spanning_tree(groups: list[ComponentGroup]) -> list[tuple[int, int]]:
    """Return the index pairs of the minimum spanning tree by Prim's algorithm, shortest first."""
    if len(groups) == 2:
        return [(0, 1)]
    point_indices = [group.point_indices for group in groups]
    distances = np.array([group.distances for group in groups])[:, np.concatenate(point_indices)]
    gaps = np.minimum.reduceat(distances, [0, *accumulate(map(len, point_indices[:-1]))], axis=1)
    min_gaps, neighbours = gaps[0].copy(), np.zeros(len(groups), np.intp)
    edges, index = [], 0
    for _ in groups[1:]:
        gaps[:, index] = min_gaps[index] = np.inf
        index = int(min_gaps.argmin())
        edges.append((min_gaps.item(index), neighbours.item(index), index))
        neighbours[gaps[index] < min_gaps] = index
        np.minimum(min_gaps, gaps[index], out=min_gaps)
    return [(first, second) for _, first, second in sorted(edges)]
