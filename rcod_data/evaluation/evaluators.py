"""hotcoco's evaluators for a `GroundTruth` and a `DetectionTable`.

In each evaluator an image id is an image index, and an annotation id is one more than its row in
the ground truth. A category id is a class index, and one more category has all unlisted classes.
"""

from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from rcod_data.evaluation.detections import DetectionTable, FloatArray, IntArray
from rcod_data.evaluation.ground_truth import MATCH_IOU, MAX_DETECTIONS, GroundTruth

RECALL_LIMITS = (1, 10, MAX_DETECTIONS)

_BATCH_SIZE = 50_000  # detections


def build_evaluator(
    ground_truth: GroundTruth,
    detections: DetectionTable,
    image_mask: NDArray[np.bool_] | None = None,
    *,
    single_threshold: bool = False,
) -> hotcoco.COCOeval:
    """Return an evaluator that has matched `detections`, and supports error analysis.

    Args:
        ground_truth: The ground truth. Annotations of unlisted classes are ignored.
        detections: The detections on its images.
        image_mask: The images to evaluate. By default all.
        single_threshold: Whether to match only at `MATCH_IOU`, with no area ranges.
    """
    if image_mask is None:
        image_mask = np.ones(len(ground_truth.image_ids), bool)
    class_count = len(ground_truth.class_names)
    class_indices = ground_truth.get_class_indices(ground_truth.category_ids)
    rows = np.flatnonzero(image_mask[ground_truth.image_indices] & (class_indices < class_count))
    index = hotcoco.COCO.from_arrays(
        [{"id": image_index} for image_index in np.flatnonzero(image_mask).tolist()],
        _list_categories(class_count),
        ground_truth.image_indices[rows],
        class_indices[rows],
        ground_truth.boxes[rows],
        ids=rows + 1,
        area=ground_truth.areas[rows],
        iscrowd=ground_truth.is_crowd[rows],
    )
    detections = detections.select_rows(image_mask[detections.image_indices])
    results = index.load_res(_stack_columns(ground_truth, detections, class_count))
    evaluator = hotcoco.COCOeval(index, results, "bbox")
    evaluator.params.max_dets = [MAX_DETECTIONS]
    if single_threshold:
        evaluator.params.iou_thrs = [MATCH_IOU]
        evaluator.params.area_rng, evaluator.params.area_rng_lbl = [[0, 1e10]], ["all"]
    evaluator.evaluate()
    return evaluator


def build_streaming_evaluator(
    ground_truth: GroundTruth, detections: DetectionTable, *, class_agnostic: bool = False
) -> hotcoco.COCOeval:
    """Return an evaluator that has matched `detections` in batches, which takes less memory.

    Args:
        ground_truth: The ground truth.
        detections: The detections on its images.
        class_agnostic: Whether to treat all classes as one, compute recall at `RECALL_LIMITS`,
            and ignore the images whose object has no box.
    """
    class_count = 0 if class_agnostic else len(ground_truth.class_names)
    params = hotcoco.Params()
    params.max_dets = list(RECALL_LIMITS) if class_agnostic else [MAX_DETECTIONS]
    evaluator = hotcoco.StreamingEval(_list_categories(class_count), params=params)
    class_indices = ground_truth.get_class_indices(ground_truth.category_ids)
    is_counted = class_agnostic | (class_indices < class_count)
    detection_counts = np.bincount(detections.image_indices, minlength=len(ground_truth.image_ids))
    batch_indices = detection_counts.cumsum() // _BATCH_SIZE
    if class_agnostic:
        batch_indices[ground_truth.unboxed_images] = -1
    detection_batches = batch_indices[detections.image_indices]
    for batch_index in np.unique(batch_indices[batch_indices >= 0]):
        in_batch = batch_indices == batch_index
        rows = np.flatnonzero(in_batch[ground_truth.image_indices] & is_counted)
        batch = detections.select_rows(detection_batches == batch_index)
        if class_agnostic:
            # With `useCats = 0`, pycocotools breaks ties between scores by category id.
            batch = batch.remove_repeated_boxes()
            batch = batch.select_rows(np.lexsort((batch.category_ids, batch.image_indices)))
        evaluator.update(
            [{"id": image_index} for image_index in np.flatnonzero(in_batch).tolist()],
            _list_annotations(ground_truth, rows, class_indices[rows].clip(max=class_count)),
            _stack_columns(ground_truth, batch, class_count),
        )
    return evaluator.finalize()


def _list_categories(class_count: int) -> list[dict[str, Any]]:
    return [{"id": index, "name": str(index)} for index in range(class_count + 1)]


def _list_annotations(
    ground_truth: GroundTruth, rows: IntArray, class_indices: IntArray
) -> list[dict[str, Any]]:
    columns = {
        "id": rows + 1,
        "image_id": ground_truth.image_indices[rows],
        "category_id": class_indices,
        "bbox": ground_truth.boxes[rows],
        "area": ground_truth.areas[rows],
        "iscrowd": ground_truth.is_crowd[rows],
    }
    records = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, record, strict=True)) for record in records]


def _stack_columns(
    ground_truth: GroundTruth, detections: DetectionTable, class_count: int
) -> FloatArray:
    """Return hotcoco's (N, 7) array, with class indices of at most `class_count`."""
    class_indices = ground_truth.get_class_indices(detections.category_ids).clip(max=class_count)
    columns = detections.image_indices, detections.boxes, detections.scores, class_indices
    return np.column_stack(columns)
