"""Where a detector loses AP: TIDE's error types and the most confused classes."""

from dataclasses import dataclass
from math import ceil

import hotcoco
import numpy as np
from numpy.typing import NDArray

from rcod_data.evaluation.detections import DetectionTable
from rcod_data.evaluation.evaluators import build_evaluator
from rcod_data.evaluation.ground_truth import MAX_DETECTIONS, GroundTruth

SCORE_THRESHOLD = 0.3
"""The minimum score of a detection in the confusion matrix and in the report's gallery."""

MAX_UNSHARDED_DETECTIONS = 400_000
"""The most detections to analyse at once. hotcoco's TIDE takes 0.8 kB for each."""

_SHARD_DETECTIONS = 200_000
_MAX_CONFUSIONS = 20
_UNLISTED_CLASS = "(unlisted class)"
_TIDE_ERROR_TYPES = {
    "Cls": "classification",
    "Loc": "localization",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}


@dataclass(frozen=True, kw_only=True)
class TideError:
    """One error type of TIDE (Bolya et al., 2020), at IoU 0.5."""

    count: int
    delta_AP50: float  # the gain in AP50, as a fraction, if only these errors were corrected


@dataclass(frozen=True, kw_only=True)
class ClassConfusion:
    """Ground-truth boxes of one class that were localized and assigned another class."""

    true_class: str
    predicted_class: str
    count: int
    fraction: float  # of the boxes of `true_class`


@dataclass(frozen=True, kw_only=True)
class PrecisionRecallCurves:
    """COCO's interpolated precision at each `recall`, averaged over the classes."""

    recall: tuple[float, ...]
    precision_50: tuple[float, ...]  # at IoU 0.5; its mean is AP50
    precision_75: tuple[float, ...]
    class_agnostic_precision_50: tuple[float, ...]
    class_agnostic_precision_75: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class DetectionAnalysis:
    """The causes of a detector's errors."""

    tide: dict[str, TideError]  # classification, localization, both, duplicate, background, missed
    confused_classes: tuple[ClassConfusion, ...]  # the most frequent first
    precision_recall: PrecisionRecallCurves


def analyze_detections(
    ground_truth: GroundTruth, detections: DetectionTable, evaluator: hotcoco.COCOeval | None
) -> tuple[dict[str, TideError], tuple[ClassConfusion, ...]]:
    """Return TIDE's errors by type and the most frequent confusions.

    Both use the `MAX_DETECTIONS` best detections of each image. Above `MAX_UNSHARDED_DETECTIONS` of
    those, the images are analysed in random shards to bound the memory. Counts stay exact,
    and `delta_AP50` is then the mean over the shards.

    Args:
        ground_truth: The ground truth.
        detections: The detections on its images.
        evaluator: `build_evaluator` of these, if it is at hand and they fit in one shard.
    """
    limited = _limit_detections_per_image(detections)
    is_large = len(limited) > MAX_UNSHARDED_DETECTIONS
    shard_count = ceil(len(limited) / _SHARD_DETECTIONS) if is_large else 1
    shard_indices = np.random.default_rng(0).permutation(len(ground_truth.image_ids)) % shard_count
    tides, matrices = [], []
    for index in range(shard_count):
        if evaluator is None or limited is not detections:
            evaluator = build_evaluator(
                ground_truth, limited, shard_indices == index, single_threshold=True
            )
        tides.append(evaluator.tide_errors())
        matrices.append(evaluator.confusion_matrix(min_score=SCORE_THRESHOLD)["matrix"])
        evaluator = None
    errors = {
        name: TideError(
            count=sum(tide["counts"][key] for tide in tides),
            delta_AP50=sum(tide["delta_ap"][key] for tide in tides) / shard_count,
        )
        for key, name in _TIDE_ERROR_TYPES.items()
    }
    return errors, _list_confusions(np.sum(matrices, 0), list(ground_truth.class_names.values()))


def _list_confusions(matrix: NDArray[np.uint64], classes: list[str]) -> tuple[ClassConfusion, ...]:
    """Return the largest off-diagonal entries. The last row and column are the background."""
    names = [*classes, _UNLISTED_CLASS]
    confusions = [
        ClassConfusion(
            true_class=names[row],
            predicted_class=names[column],
            count=int(matrix[row, column]),
            fraction=float(matrix[row, column] / matrix[row].sum()),
        )
        for row, column in np.argwhere(matrix[:-1, :-1])
        if row != column
    ]
    confusions.sort(key=lambda confusion: (-confusion.count, -confusion.fraction))
    return tuple(confusions[:_MAX_CONFUSIONS])


def _limit_detections_per_image(detections: DetectionTable) -> DetectionTable:
    if np.bincount(detections.image_indices).max(initial=0) <= MAX_DETECTIONS:
        return detections
    order = np.lexsort((-detections.scores, detections.image_indices))
    image_indices = detections.image_indices[order]
    ranks = np.arange(len(order)) - image_indices.searchsorted(image_indices)
    return detections.select_rows(order[ranks < MAX_DETECTIONS])
