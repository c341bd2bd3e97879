"""COCO results files are scored against the images that they were made on, or rejected."""

import json
import pickle
import subprocess
import sys

import pytest

from evaluation_helpers import (
    convert_source,
    make_perfect_results,
    save_noise_image,
    write_json,
    write_split,
)
from helpers import run_cli, run_cli_json
from rcod_data.coco_dataset import open_split
from rcod_data.dataset import masks_to_boxes
from rcod_data.dataset.editor import DatasetEditor, ReviewEdit
from rcod_data.dataset.exclusions import exclude_images
from rcod_data.demo.synthetic import write_demo_source
from rcod_data.errors import RcodError
from rcod_data.evaluation import evaluate_results, read_results

RECORD = {"image_id": 4, "category_id": 7, "bbox": [10, 10, 50, 50], "score": 0.5}


@pytest.fixture
def dataset(tmp_path):
    return write_split(tmp_path / "dataset")


def score_records(dataset, records, **options):
    return evaluate_results(
        dataset, write_json(dataset.with_name("results.json"), records), **options
    )


def test_eval_prints_fractions_as_json_and_percentages_as_text(dataset, tmp_path):
    results = write_json(tmp_path / "results.json", make_perfect_results(dataset))
    summary = run_cli_json("eval", dataset, "--results", results)
    assert [summary[key] for key in ("mAP", "AP50", "AP75", "APs")] == pytest.approx([1] * 4)
    assert summary["APl"] is None and summary["class_agnostic"]["AR1"] == 1
    assert [metrics["name"] for metrics in summary["per_class"]] == ["SeaHorse", "Crab", "Moth"]
    assert summary["analysis"].keys() == {"tide", "confused_classes", "precision_recall"}
    lines = run_cli("eval", dataset, "--results", results).stdout.splitlines()
    assert lines[3].split() == ["Crab", "100.0", "100.0", "100.0", "100.0", "-", "-"]


def test_eval_counts_the_images_that_are_still_flagged(tmp_path):
    dataset = tmp_path / "dataset"
    flagged = masks_to_boxes(write_demo_source(tmp_path / "in", count=8), dataset).counts.flagged
    process = run_cli("eval", dataset, "--results", write_json(tmp_path / "empty.json", []))
    assert flagged and f"Still flagged: {flagged} image" in process.stdout


def test_results_need_no_torch_and_a_model_names_the_extra(dataset, tmp_path):
    def run_without_torch(*arguments):
        script = "import sys; sys.modules['torch'] = None; from rcod_cli.app import main; main()"
        command = [sys.executable, "-c", script, "eval", dataset, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert run_without_torch("--results", write_json(tmp_path / "empty.json", [])).returncode == 0
    assert 'pip install ".[train]"' in run_without_torch("--model", "owner/name").stderr


@pytest.mark.parametrize("content", ["[]", "", " \n"])
def test_empty_results_file_scores_zero(dataset, tmp_path, content):
    (tmp_path / "results.json").write_text(content)
    result = evaluate_results(dataset, tmp_path / "results.json")
    assert (result.mAP, result.AP50, result.class_agnostic.mAP) == (0, 0, 0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_quoted_numbers_and_extra_fields_change_nothing(dataset, tmp_path, encoding):
    records = [
        record
        | {"image_id": str(record["image_id"]), "category_id": float(record["category_id"])}
        | {"score": "0.5", "segmentation": {"counts": "},{"}}
        for record in make_perfect_results(dataset)
    ]
    (tmp_path / "results.json").write_text(json.dumps(records, indent=2), encoding=encoding)
    result = evaluate_results(dataset, tmp_path / "results.json")
    assert (result.mAP, result.warnings) == (pytest.approx(1), ())


@pytest.mark.parametrize("extra", ["", "},{", [{}, {}]], ids=["none", "string", "list"])
def test_large_file_is_read_whole_whatever_its_records_contain(dataset, tmp_path, extra):
    records = [RECORD | {"score": index / 5000, "extra": extra} for index in range(5000)]
    path = write_json(tmp_path / "results.json", records)
    detections = read_results(path, open_split(dataset, "test"))
    assert [detection.score for detection in detections] == [r["score"] for r in records]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([{**RECORD, "image_id": 55}]).encode(), "such as image_id 55"),
        (json.dumps([{**RECORD, "score": float("nan")}]).encode(), "finite"),
        (json.dumps([RECORD] * 5000 + [{**RECORD, "bbox": [1, 2]}]).encode(), r"\[5000\].bbox"),
        (json.dumps([{**RECORD, "category_id": 10**30}]).encode(), "category_id"),
        (json.dumps({"annotations": [RECORD]}).encode(), "a list of"),
        (pickle.dumps([RECORD]), "bbox.json"),
        (b"[{", "truncated"),
        (b"[" * 100_000, "truncated"),
    ],
    ids=["image", "nan", "bbox", "category", "object", "pickle", "truncated", "nested"],
)
def test_invalid_results_file_is_rejected_with_the_cause(dataset, tmp_path, content, message):
    (tmp_path / "results.json").write_bytes(content)
    with pytest.raises(RcodError, match=f"results.json.*{message}"):
        evaluate_results(dataset, tmp_path / "results.json")


@pytest.mark.parametrize(
    ("convert_box", "message"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], "corners"),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], "centre"),
        (lambda x, y, w, h: [x / 160, y / 120, w / 160, h / 120], "fractions"),
    ],
)
def test_boxes_in_another_format_are_rejected(dataset, convert_box, message):
    records = [r | {"bbox": convert_box(*r["bbox"])} for r in make_perfect_results(dataset)]
    with pytest.raises(RcodError, match=message):
        score_records(dataset, records)


def test_boxes_of_resized_images_and_absent_images_are_reported(dataset):
    records = [r | {"bbox": [9 * x for x in r["bbox"]]} for r in make_perfect_results(dataset)]
    absent, outside = score_records(dataset, records[:4]).warnings
    assert "2 of 6" in absent and "original size" in outside


def test_results_of_an_unrelated_dataset_give_a_warning(dataset, tmp_path):
    records = make_perfect_results(write_split(tmp_path / "other", seed=1))
    assert "made on these images" in score_records(dataset, records).warnings[0]


def test_results_are_rejected_after_the_images_are_replaced(tmp_path):
    dataset = convert_source(tmp_path)
    records = make_perfect_results(dataset)
    for path in (tmp_path / "images").iterdir():
        save_noise_image(path, path.name)
    masks_to_boxes(None, dataset, images=tmp_path / "images", masks=tmp_path / "masks", prune=True)
    with pytest.raises(RcodError, match="again"):
        score_records(dataset, records)


def test_string_image_ids_are_scored(tmp_path):
    dataset = write_split(tmp_path / "dataset", ids=["clip7_1", "007", 7, "12", "b", "a"])
    assert score_records(dataset, make_perfect_results(dataset)).mAP == pytest.approx(1)
    detections = read_results(tmp_path / "results.json", open_split(dataset, "test"))
    assert [detection.image_id for detection in detections] == ["clip7_1", "007", 7, 12, "b", "a"]


@pytest.mark.parametrize(
    "coco_path",
    ["valid/_annotations.coco.json", "annotations/instances_val2017.json", "valid.json"],
)
def test_other_coco_layouts_are_scored(tmp_path, coco_path):
    dataset = write_split(tmp_path / "dataset", "valid")
    records = make_perfect_results(dataset, "valid")
    (dataset / coco_path).parent.mkdir(exist_ok=True)
    (dataset / "valid.json").rename(dataset / coco_path)
    assert score_records(dataset, records, split="val").mAP == pytest.approx(1)


def test_results_of_another_split_with_the_same_ids_are_rejected(dataset):
    records = make_perfect_results(write_split(dataset, "val"), "val")
    with pytest.raises(RcodError, match="--split val"):
        score_records(dataset, records)


def test_results_are_rejected_after_a_resplit(tmp_path):
    dataset = convert_source(tmp_path)
    records = make_perfect_results(dataset)
    convert_source(tmp_path, resplit=True, seed=3)
    assert make_perfect_results(dataset) != records
    with pytest.raises(RcodError, match="does not list"):
        score_records(dataset, records)


@pytest.mark.parametrize("key", ["id", "stem"])
def test_results_still_score_after_a_test_image_is_excluded(tmp_path, key):
    dataset = convert_source(tmp_path)
    images = {image.id: image.file_name for image in open_split(dataset, "test").coco.images}
    records = make_perfect_results(dataset)
    if key == "stem":
        records = [r | {"image_id": images[r["image_id"]].removesuffix(".png")} for r in records]
    exclude_images(dataset, {("test", min(images.values())): "blurred"})
    result = score_records(dataset, records)
    assert (result.mAP, result.images, result.detections) == (pytest.approx(1), 4, 4)
    assert "are ignored: 1" in result.warnings[0]


def test_saved_reviews_are_imported_before_scoring(tmp_path):
    dataset = convert_source(tmp_path)
    records, editor = make_perfect_results(dataset), DatasetEditor(dataset)
    key = next(key for key, image in editor.state.images.items() if image.split == "test")
    editor.apply([ReviewEdit(key, parent="", excluded=True)])
    assert score_records(dataset, records).images == 4
