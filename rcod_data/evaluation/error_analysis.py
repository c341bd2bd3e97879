"""A detector's metrics, and the ground-truth boxes that it missed, for the report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hotcoco.primitives import bbox_iou

from rcod_data.coco_dataset import Split
from rcod_data.evaluation.analysis import SCORE_THRESHOLD
from rcod_data.evaluation.detections import Detection, gather_boxes
from rcod_data.evaluation.evaluate import score_loaded_results
from rcod_data.evaluation.evaluators import build_evaluator
from rcod_data.evaluation.ground_truth import MATCH_IOU
from rcod_data.evaluation.metrics import EvaluationResult
from rcod_data.evaluation.options import ResultsOptions
from rcod_data.evaluation.results import LoadedResults, load_results
from rcod_data.formats.coco import CocoAnnotation, ImageId, get_class_name

__all__ = ["SCORE_THRESHOLD", "ErrorAnalysis", "FalseNegative", "analyze_errors"]

_BACKGROUND_IOU = 0.1
_MAX_DRAWN_DETECTIONS = 10


@dataclass(frozen=True, slots=True)
class FalseNegative:
    """A ground-truth box that no detection of at least `SCORE_THRESHOLD` matches."""

    image_id: ImageId
    explanation: str
    sort_key: tuple[float, float, float]  # the worst sorts first
    closest_detection: Detection | None


@dataclass(frozen=True, slots=True)
class ErrorAnalysis:
    """What the report shows about a detector."""

    split: str
    evaluation: EvaluationResult
    misses: list[FalseNegative]  # the worst first
    drawn: dict[ImageId, list[Detection]]  # the confident detections, and those closest to a miss


def analyze_errors(
    split: Split, results: Path, options: ResultsOptions | None = None
) -> ErrorAnalysis:
    """Score the results file `results` on `split`, and explain each false negative.

    `options` and the errors are as in `load_results`.
    """
    loaded = load_results(results, split, options)
    ground_truth, table = loaded.ground_truth, loaded.detections
    detections = defaultdict(list)
    by_score = table.select_rows(np.argsort(-table.scores, kind="stable"))
    for detection in by_score.to_records(ground_truth.image_ids):
        detections[detection.image_id].append(detection)
    misses = [
        _explain_miss(annotation, detections[annotation.image_id], ground_truth.class_names)
        for annotation in _find_missed_annotations(loaded)
    ]
    drawn = {
        key: [d for d in detections[key][:_MAX_DRAWN_DETECTIONS] if d.score >= SCORE_THRESHOLD]
        for key in ground_truth.image_ids
    }
    for miss in misses:
        if miss.closest_detection and miss.closest_detection not in drawn[miss.image_id]:
            drawn[miss.image_id].append(miss.closest_detection)
    class_map = options.class_map if options else None
    evaluation = score_loaded_results(loaded, split, class_map, analyze=True)
    return ErrorAnalysis(split.name, evaluation, sorted(misses, key=lambda m: m.sort_key), drawn)


def _find_missed_annotations(loaded: LoadedResults) -> list[CocoAnnotation]:
    confident = loaded.detections.select_rows(loaded.detections.scores >= SCORE_THRESHOLD)
    evaluator = build_evaluator(loaded.ground_truth, confident, single_threshold=True)
    matches = evaluator.image_diagnostics()["gt_match"]
    annotations = enumerate(loaded.ground_truth.annotations, 1)
    missed = [item for key, item in annotations if key not in matches and not item.iscrowd]
    return sorted(missed, key=lambda item: loaded.ground_truth.indices_by_image_id[item.image_id])


def _explain_miss(
    annotation: CocoAnnotation, detections: Sequence[Detection], class_names: dict[int, str]
) -> FalseNegative:
    """Return the cause of a miss, given its image's `detections` in the order of their scores."""
    ious = bbox_iou(gather_boxes(detections), [annotation.bbox], [False]).ravel().tolist()
    overlapping = [pair for pair in zip(detections, ious, strict=True) if pair[1] > _BACKGROUND_IOU]
    correct = next(
        (
            d
            for d, iou in overlapping
            if iou >= MATCH_IOU and d.category_id == annotation.category_id
        ),
        None,
    )
    closest, closest_iou = overlapping[0] if overlapping else (None, 0)
    if closest is None:
        cause = "nothing was detected there"
    elif correct and correct.score >= SCORE_THRESHOLD:
        closest, cause = correct, "its detection was matched to another box"
    elif correct and closest.score < SCORE_THRESHOLD:
        closest, cause = correct, f"found, but with a score of only {correct.score:.2f}"
    elif closest_iou >= MATCH_IOU:
        predicted_class = get_class_name(class_names, closest.category_id)
        cause = f"taken for {predicted_class}, with score {closest.score:.2f}"
    else:
        cause = f"the best-scored box there has an IoU of only {closest_iou:.2f}"
    return FalseNegative(
        annotation.image_id,
        f"{get_class_name(class_names, annotation.category_id)}: {cause}",
        (correct.score if correct else 0, max(ious, default=0), -annotation.effective_area),
        closest,
    )
