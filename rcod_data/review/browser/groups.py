"""Which unlabelled boxes share a page of the classes view."""

from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rcod_data.review.browser.schema import Suggestion
from rcod_data.review.classifier import Matrix, Prediction
from rcod_data.review.crops import BoxId

_MIN_CONFIDENCES = (0.8, 0.5, 0.25, 0.0)
"""A page takes the first of these thresholds that `_MIN_GROUP_SIZE` boxes of a class exceed."""
_MIN_GROUP_SIZE = 4
_MIN_SIMILARITY = 0.65
_MAX_CLUSTER_CANDIDATES = 1000
_MAX_CLUSTER_CLASSES = 8
"""While fewer classes have a label, a cluster of boxes that fit none of them comes first."""
_MAX_CLUSTER_CONFIDENCE = 0.3
_MIN_CLUSTER_SIZE = 8
_MAX_SUGGESTIONS = 20


class Group(NamedTuple):
    """Boxes that probably have one class."""

    label: str | None  # None for similar boxes that no class is suggested for
    suggestions: list[Suggestion]  # for the group as a whole
    boxes: dict[BoxId, list[Suggestion]]  # the most confident or the most typical first


def select_group(
    prediction: Prediction,
    box_ids: Collection[BoxId],
    rejected_labels: Mapping[BoxId, Set[str]],
    max_size: int,
) -> Group | None:
    """Return the group to show next, or None if `box_ids` have no suggestion and no cluster.

    Confident groups come first, so the classifier has the most labels for the hardest boxes.

    Args:
        prediction: The latest fit.
        box_ids: The boxes to choose from.
        rejected_labels: For each box, the classes that are not to be suggested.
        max_size: The number of tiles on a page.
    """
    rows = np.flatnonzero([box_id in box_ids for box_id in prediction.box_ids])
    if not len(rows):
        return None
    candidates, names = [prediction.box_ids[row] for row in rows], prediction.class_names
    probabilities = prediction.probabilities[rows]
    for index, box_id in enumerate(candidates):
        if labels := rejected_labels.get(box_id):
            probabilities[index, [name in labels for name in names]] = 0
    confidences = probabilities.max(axis=1, initial=0)
    label, members = None, np.empty(0, np.intp)
    for min_confidence in _MIN_CONFIDENCES:
        if len(members) < _MIN_GROUP_SIZE and (confidences > min_confidence).any():
            column, members = _select_class(probabilities, confidences > min_confidence)
            label = names[column]
    if label is None or len(names) < _MAX_CLUSTER_CLASSES:
        uncertain = np.flatnonzero(confidences < _MAX_CLUSTER_CONFIDENCE)[:_MAX_CLUSTER_CANDIDATES]
        cluster = uncertain[_select_cluster(prediction.features[rows[uncertain]])]
        if label is None or len(cluster) >= _MIN_CLUSTER_SIZE:
            label, members = None, cluster
    if label is None and len(members) < _MIN_GROUP_SIZE:
        return None
    members = members[:max_size]
    return Group(
        label,
        _list_suggestions(names, probabilities[members].mean(axis=0)),
        {candidates[index]: _list_suggestions(names, probabilities[index]) for index in members},
    )


def _select_class(
    probabilities: Matrix, is_eligible: NDArray[np.bool_]
) -> tuple[int, NDArray[np.intp]]:
    """Return the class with the most expected boxes, and its rows by decreasing confidence."""
    columns, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
    column = int(np.bincount(columns[is_eligible], confidences[is_eligible]).argmax())
    rows = np.flatnonzero(is_eligible & (columns == column))
    return column, rows[np.argsort(-confidences[rows], kind="stable")]


def _select_cluster(features: Matrix) -> NDArray[np.intp]:
    """Return the row with the densest neighbourhood, followed by its neighbours."""
    if not len(features):
        return np.empty(0, np.intp)
    similarities = features @ features.T
    np.fill_diagonal(similarities, 2)
    neighbours = similarities[(similarities - _MIN_SIMILARITY).clip(0).sum(axis=1).argmax()]
    return np.argsort(-neighbours, kind="stable")[: (neighbours > _MIN_SIMILARITY).sum()]


def _list_suggestions(names: list[str], probabilities: Matrix) -> list[Suggestion]:
    columns = np.argsort(-probabilities, kind="stable")[:_MAX_SUGGESTIONS]
    return [
        Suggestion(names[column], round(float(probabilities[column]), 3))
        for column in columns
        if probabilities[column] > 0
    ]
