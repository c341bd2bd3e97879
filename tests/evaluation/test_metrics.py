"""Every metric equals that of plain pycocotools, and the analysis names the right errors."""

import io
from contextlib import redirect_stdout
from statistics import fmean

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rcod_data.errors import RcodError
from rcod_data.evaluation import METRICS, Detection, score_detections
from rcod_data.evaluation.detections import DetectionTable
from rcod_data.evaluation.ground_truth import GroundTruth
from rcod_data.evaluation.metrics import score_table
from rcod_data.formats.coco import CocoFile

BOX = [10, 10, 50, 50]

# Few distinct values, so that matches, near misses and tied scores are all common.
offsets, lengths = st.sampled_from([0, 3, 20]), st.sampled_from([0, 20, 25, 60, 70, 120])
box_fields = {
    "image_id": st.integers(0, 5),
    "category_id": st.sampled_from([2, 7, 90]),
    "bbox": st.tuples(offsets, offsets, lengths, lengths).map(list),
}
areas, crowd_flags = st.sampled_from([300, 2000, 12000]), st.sampled_from([0, 0, 1])
annotation_lists = st.lists(
    st.fixed_dictionaries({**box_fields, "area": areas, "iscrowd": crowd_flags}),
    min_size=1,
    max_size=12,
)
detection_records = st.fixed_dictionaries({**box_fields, "score": st.sampled_from([0.2, 0.5, 0.9])})


def make_coco(annotations, first_id=1, image_count=6, **last_image):
    images = [
        {"id": key, "file_name": f"{key}.jpg", "width": 200, "height": 200}
        for key in range(image_count)
    ]
    images[-1].update(last_image)
    return {
        "info": {},
        "images": images[::-1],
        "annotations": [{"id": key, **item} for key, item in enumerate(annotations, first_id)],
        "categories": [{"id": key, "name": f"class {key}"} for key in (2, 7, 90)],
    }


def make_box(image_id=1, category_id=2, bbox=BOX, **fields):
    return {"image_id": image_id, "category_id": category_id, "bbox": bbox, **fields}


def score_records(coco, detections):
    return score_detections(
        msgspec.convert(coco, CocoFile), msgspec.convert(detections, list[Detection]), analyze=True
    )


def list_values(metrics, names=METRICS):
    return [-1 if getattr(metrics, name) is None else getattr(metrics, name) for name in names]


def compute_reference(coco, detections, count=6, **params):
    with redirect_stdout(io.StringIO()):
        index = COCO()
        index.dataset = coco
        index.createIndex()
        evaluator = COCOeval(index, index.loadRes(list(map(dict, detections))), "bbox")
        vars(evaluator.params).update(params)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return pytest.approx(list(evaluator.stats[:count]), abs=1e-12)


@settings(max_examples=50)
@given(annotation_lists, st.lists(detection_records, min_size=1))
def test_metrics_equal_pycocotools(annotations, detections):
    coco = make_coco(annotations)
    result = score_records(coco, detections)
    assert list_values(result) == compute_reference(coco, detections)
    for metrics in result.per_class:
        expected = compute_reference(coco, detections, catIds=[metrics.category_id])
        assert list_values(metrics) == expected
    if result.analysis:
        curves = result.analysis.precision_recall
        means = fmean(curves.precision_50), fmean(curves.class_agnostic_precision_75)
        assert means == pytest.approx((result.AP50, result.class_agnostic.AP75), abs=1e-5)


@settings(max_examples=50)
@given(
    annotation_lists,
    st.lists(detection_records, min_size=1, unique_by=lambda d: (d["image_id"], *d["bbox"])),
)
def test_class_agnostic_metrics_equal_pycocotools_without_categories(annotations, detections):
    coco = make_coco(annotations)
    actual = list_values(
        score_records(coco, detections).class_agnostic, (*METRICS, "AR1", "AR10", "AR100")
    )
    assert actual == compute_reference(coco, detections, 9, useCats=0)


def test_large_input_is_scored_in_batches_with_the_same_result():
    generator, image_count = np.random.default_rng(0), 4_001
    annotations = [make_box(key, (2, 7, 90)[key % 3]) for key in range(image_count)]
    coco = msgspec.convert(make_coco(annotations, image_count=image_count), CocoFile)
    count = 100 * image_count
    boxes = generator.uniform(0, 120, (count, 4))
    boxes[::100] = generator.normal(BOX, 4, (image_count, 4))
    scores = generator.random(count) / 2
    scores[::100] += 0.5
    scores[-100:] = 0  # without these, the input is just small enough for one evaluator
    table = DetectionTable(np.arange(count) // 100, generator.choice([2, 7], count), boxes, scores)
    large, small = (
        score_table(GroundTruth.from_coco(coco), detections, analyze=True)
        for detections in (table, table.select_rows(scores > 0))
    )
    assert list_values(large) == pytest.approx(list_values(small), abs=1e-4) and large.mAP > 0.05
    for name, error in large.analysis.tide.items():
        assert error.count == pytest.approx(small.analysis.tide[name].count, abs=100)
        assert error.delta_AP50 == pytest.approx(small.analysis.tide[name].delta_AP50, abs=0.01)


@pytest.mark.parametrize("crowded_image_id", [1, 3])
def test_only_a_hundred_detections_of_a_class_count_in_one_image(crowded_image_id):
    coco = make_coco([make_box(area=2500, iscrowd=0)])
    misses = [
        make_box(crowded_image_id, bbox=[100, 100 + index / 9, 9, 9], score=0.9)
        for index in range(130)
    ]
    detections = [*misses, make_box(4, score=0.8), make_box(score=0.5)]
    assert list_values(score_records(coco, detections)) == compute_reference(coco, detections)


def test_annotation_with_id_zero_and_no_area_can_be_matched():
    result = score_records(make_coco([make_box()], first_id=0), [make_box(score=1)])
    assert list_values(result) == pytest.approx([1, 1, 1, -1, 1, -1])


@pytest.mark.parametrize("coco", [make_coco([]), {"images": []}])
def test_split_without_boxes_has_no_metrics(coco):
    result = score_records(coco, [make_box(score=1)] if coco["images"] else [])
    assert (result.mAP, result.class_agnostic.AR100, result.analysis) == (None, None, None)


def test_detection_on_an_unlisted_image_is_rejected():
    with pytest.raises(RcodError, match="image_id 77"):
        score_records(make_coco([make_box()]), [make_box(77, score=1)])


def test_box_with_two_classes_counts_once_in_class_agnostic_metrics():
    detections = [make_box(score=0.9), make_box(1, 7, score=0.8), make_box(2, -5, score=0.7)]
    result = score_records(make_coco([make_box(), make_box(2)]), detections)
    assert result.class_agnostic.mAP == pytest.approx(1)
    assert result.unknown_class_detections == 1


def test_image_with_an_unboxed_object_is_ignored_in_class_agnostic_metrics():
    detections = [make_box(5, score=0.9), make_box(score=0.5)]
    result = score_records(make_coco([make_box()], unboxed_object=True), detections)
    assert (result.mAP, result.class_agnostic.mAP) == pytest.approx((0.5, 1))


def test_each_tide_error_type_is_counted():
    shifted = [35, 10, 50, 50]
    detections = [
        make_box(0, score=0.9),
        make_box(0, score=0.8),
        make_box(0, bbox=[120, 120, 40, 40], score=0.95),
        make_box(1, 7, score=0.9),
        make_box(2, bbox=shifted, score=0.9),
        make_box(2, 7, shifted, score=0.2),
    ]
    tide = score_records(make_coco([make_box(key) for key in range(4)]), detections).analysis.tide
    names = ["classification", "localization", "both", "duplicate", "background", "missed"]
    assert {name: error.count for name, error in tide.items()} == dict.fromkeys(names, 1)
    assert tide["classification"].delta_AP50 > 0 == tide["both"].delta_AP50


def test_detector_that_localizes_and_misclassifies_is_recognized():
    coco = make_coco([make_box(key, 2 if key < 4 else 7) for key in range(6)])
    predicted_ids = [7, 7, 7, 55, 90, 90]
    detections = [make_box(*item, score=0.9) for item in enumerate(predicted_ids)]
    result = score_records(coco, detections)
    assert (result.mAP, result.class_agnostic.AR1) == (0, 1)
    assert [tuple(vars(item).values()) for item in result.analysis.confused_classes] == [
        ("class 2", "class 7", 3, 0.75),
        ("class 7", "class 90", 2, 1),
        ("class 2", "(unlisted class)", 1, 0.25),
    ]
