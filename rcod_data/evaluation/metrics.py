"""COCO's average precision and recall, computed by hotcoco."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any

import hotcoco
import numpy as np

from rcod_data.errors import RcodError, SkippedFile
from rcod_data.evaluation.analysis import (
    MAX_UNSHARDED_DETECTIONS,
    DetectionAnalysis,
    PrecisionRecallCurves,
    analyze_detections,
)
from rcod_data.evaluation.detections import Detection, DetectionTable, FloatArray
from rcod_data.evaluation.evaluators import (
    RECALL_LIMITS,
    build_evaluator,
    build_streaming_evaluator,
)
from rcod_data.evaluation.ground_truth import GroundTruth
from rcod_data.formats.coco import CocoFile

# Indices into COCOeval's default IoU thresholds and area ranges.
_IOU_50, _IOU_75 = 0, 5
_ALL, _SMALL, _MEDIUM, _LARGE = range(4)


@dataclass(frozen=True, kw_only=True)
class CocoMetrics:
    """Average precision as fractions. A metric is None if it has no ground-truth box."""

    mAP: float | None
    AP50: float | None
    AP75: float | None
    APs: float | None
    APm: float | None
    APl: float | None


METRICS = tuple(field.name for field in fields(CocoMetrics))


@dataclass(frozen=True, kw_only=True)
class ClassMetrics(CocoMetrics):
    """The metrics of one class."""

    category_id: int
    name: str
    boxes: int  # ground-truth boxes, without crowd regions


@dataclass(frozen=True, kw_only=True)
class ClassAgnosticMetrics(CocoMetrics):
    """Localization alone. ARk is the recall of each image's k best boxes, over IoU 0.5 to 0.95."""

    AR1: float | None
    AR10: float | None
    AR100: float | None


@dataclass(frozen=True, kw_only=True)
class ClassOverlap:
    """How a detector's class list differs from a split's."""

    unmatched_detector_classes: tuple[str, ...]
    unmatched_dataset_classes: tuple[str, ...]  # those with boxes; their AP is 0
    shared_classes: CocoMetrics | None  # the mean over the other classes that have boxes


@dataclass(frozen=True, kw_only=True)
class EvaluationResult(CocoMetrics):
    """The metrics of a detector, averaged over the classes that have ground-truth boxes."""

    class_agnostic: ClassAgnosticMetrics
    per_class: tuple[ClassMetrics, ...]  # only classes with boxes, in the order of their ids
    images: int
    detections: int
    unknown_class_detections: int  # these count only in `class_agnostic` and `analysis`
    analysis: DetectionAnalysis | None = None
    class_overlap: ClassOverlap | None = None  # None if the class lists are not known to differ
    warnings: tuple[str, ...] = ()
    skipped: tuple[SkippedFile, ...] = ()


def score_detections(
    truth: CocoFile, detections: Sequence[Detection], *, analyze: bool = False
) -> EvaluationResult:
    """Score detections that are in memory.

    Args:
        truth: The ground truth.
        detections: Detections with the image and category ids of `truth`.
        analyze: Whether to compute the result's `analysis`.

    Raises:
        RcodError: If a detection is on an image that `truth` does not list.
    """
    ground_truth = GroundTruth.from_coco(truth)
    try:
        table = DetectionTable.from_records(detections, ground_truth.indices_by_image_id)
    except KeyError as error:
        raise RcodError(f"A detection has image_id {error}, which is not in the split.") from None
    return score_table(ground_truth, table, analyze=analyze)


def score_table(
    ground_truth: GroundTruth, detections: DetectionTable, *, analyze: bool = False
) -> EvaluationResult:
    """Return `score_detections` for a table whose image indices are those of `ground_truth`."""
    class_count = len(ground_truth.class_names)
    class_indices = ground_truth.get_class_indices(ground_truth.category_ids)
    box_counts = np.bincount(class_indices[~ground_truth.is_crowd], minlength=class_count)
    is_large = len(detections) > MAX_UNSHARDED_DETECTIONS
    evaluator = None if is_large else build_evaluator(ground_truth, detections)
    precision, _ = _accumulate(evaluator or build_streaming_evaluator(ground_truth, detections))
    with ThreadPoolExecutor(1) as executor:  # TIDE uses one core, and releases the GIL
        future = executor.submit(_accumulate_class_agnostic, ground_truth, detections)
        if is_large:
            future.result()  # one evaluator at a time bounds the memory
        errors = analyze_detections(ground_truth, detections, evaluator) if analyze else None
    agnostic_precision, agnostic_recall = future.result()
    is_known_class = ground_truth.get_class_indices(detections.category_ids) < class_count
    result = EvaluationResult(
        **_summarize_precision(precision),
        class_agnostic=ClassAgnosticMetrics(
            **_summarize_precision(agnostic_precision),
            **{
                f"AR{limit}": _average_valid(agnostic_recall[..., _ALL, index])
                for index, limit in enumerate(RECALL_LIMITS)
            },
        ),
        per_class=tuple(
            ClassMetrics(
                **_summarize_precision(precision[:, :, index]),
                category_id=category_id,
                name=name,
                boxes=int(box_counts[index]),
            )
            for index, (category_id, name) in enumerate(ground_truth.class_names.items())
            if box_counts[index]
        ),
        images=len(ground_truth.image_ids),
        detections=len(detections),
        unknown_class_detections=int((~is_known_class).sum()),
    )
    if not errors or result.mAP is None:
        return result
    curves = PrecisionRecallCurves(
        recall=tuple(step / 100 for step in range(101)),
        precision_50=_average_curves(precision[_IOU_50]),
        precision_75=_average_curves(precision[_IOU_75]),
        class_agnostic_precision_50=_average_curves(agnostic_precision[_IOU_50]),
        class_agnostic_precision_75=_average_curves(agnostic_precision[_IOU_75]),
    )
    analysis = DetectionAnalysis(
        tide=errors[0],
        confused_classes=errors[1],
        precision_recall=curves,
    )
    return replace(result, analysis=analysis)


def _accumulate(evaluator: hotcoco.COCOeval) -> tuple[FloatArray, FloatArray]:
    """Return precision (IoU, recall, class, area) and recall (IoU, class, area, limit).

    Both are -1 where there is no ground-truth box.
    """
    evaluator.accumulate()
    arrays = evaluator.eval
    assert arrays is not None
    return arrays["precision"][..., -1], arrays["recall"]


def _accumulate_class_agnostic(
    ground_truth: GroundTruth, detections: DetectionTable
) -> tuple[FloatArray, FloatArray]:
    return _accumulate(build_streaming_evaluator(ground_truth, detections, class_agnostic=True))


def _summarize_precision(precision: FloatArray) -> dict[str, Any]:
    """Return the fields of `CocoMetrics` for an array whose axes are (IoU, ..., area)."""
    return {
        "mAP": _average_valid(precision[..., _ALL]),
        "AP50": _average_valid(precision[_IOU_50, ..., _ALL]),
        "AP75": _average_valid(precision[_IOU_75, ..., _ALL]),
        "APs": _average_valid(precision[..., _SMALL]),
        "APm": _average_valid(precision[..., _MEDIUM]),
        "APl": _average_valid(precision[..., _LARGE]),
    }


def _average_valid(values: FloatArray) -> float | None:
    valid_values = values[values >= 0]
    return float(valid_values.mean()) if valid_values.size else None


def _average_curves(precision: FloatArray) -> tuple[float, ...]:
    """Return the mean curve of `precision` (recall, class, area) over the classes with boxes."""
    return tuple(round(_average_valid(point) or 0, 6) for point in precision[..., _ALL])
