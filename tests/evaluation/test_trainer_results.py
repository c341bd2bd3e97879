"""The results of Ultralytics and of `rcod predict` score correctly, or are rejected."""

import shutil

import pytest

from evaluation_helpers import (
    CLASSES,
    make_perfect_results,
    make_ultralytics_results,
    write_json,
    write_split,
)
from helpers import run_cli_json
from rcod_data.coco_dataset import open_split
from rcod_data.errors import RcodError
from rcod_data.evaluation import evaluate_results
from rcod_data.export import export_dataset

NUMERIC_NAMES = [f"{number}.jpg" for number in (1, 10, 11, 12, 2, 3, 4, 5, 6, 7, 8, 9)]
TEST_NAMES = {
    "numeric stems that are also ids": NUMERIC_NAMES,
    "leading zeros": [f"{number:04}.jpg" for number in range(20, 26)],
    "flattened and repeated": ["a/b.jpg", "a_b.jpg", "c.jpg", "c.png", "x/1.v2.JPG", "y/1.v2.jpg"],
}


def score_records(dataset, records, **options):
    return evaluate_results(
        dataset, write_json(dataset.with_name("results.json"), records), **options
    )


def export_yolo(root, test_names=None, train_names=None, **test_options):
    """Return a dataset whose splits number their classes differently, and its YOLO export."""
    dataset = write_split(root / "dataset", "train", train_names)
    test_options = {"classes": {1: "Moth", 2: "SeaHorse", 3: "Crab"}} | test_options
    write_split(dataset, "test", test_names, **test_options)
    export_dataset(dataset, root / "yolo", format="yolo", val_fraction=0.3, jobs=1)
    return dataset, root / "yolo"


@pytest.mark.parametrize("case", TEST_NAMES)
def test_results_of_every_ultralytics_release_score_one(tmp_path, case):
    dataset, export = export_yolo(tmp_path, TEST_NAMES[case])
    for first_index, file_name in ((1, True), (1, False), (0, False), (0, True)):
        records = make_ultralytics_results(export, first_index=first_index, file_name=file_name)
        assert score_records(dataset, records).mAP == pytest.approx(1), (first_index, file_name)


def test_coco_results_keep_their_ids_when_stems_are_numeric(tmp_path):
    dataset, _ = export_yolo(tmp_path, NUMERIC_NAMES)
    assert score_records(dataset, make_perfect_results(dataset)).mAP == pytest.approx(1)


def test_stems_with_the_category_ids_of_the_dataset_score_one(tmp_path):
    dataset = write_split(tmp_path / "dataset", names=NUMERIC_NAMES)
    records = [
        record | {"image_id": int(name[:-4]), "file_name": name}
        for record, name in zip(make_perfect_results(dataset), NUMERIC_NAMES, strict=True)
    ]
    assert score_records(dataset, records).mAP == pytest.approx(1)


def test_ambiguous_class_numbering_needs_an_option(tmp_path):
    dataset, export = export_yolo(tmp_path)
    records = make_ultralytics_results(export, file_name=False)
    records = [record for record in records if record["category_id"] == 2][:1]
    with pytest.raises(RcodError, match="--class-ids"):
        score_records(dataset, records)
    assert score_records(dataset, records, class_ids="1-based").mAP > 0
    assert score_records(dataset, records, class_ids="0-based").mAP == 0


def test_coco_results_with_class_indices_are_translated_or_rejected(tmp_path):
    dataset = write_split(tmp_path / "dataset", classes={1: "a", 2: "b", 3: "c"})
    records = [r | {"category_id": r["category_id"] - 1} for r in make_perfect_results(dataset)]
    result = score_records(dataset, records)
    assert result.mAP == pytest.approx(1) and "--class-ids 0-based" in result.warnings[0]
    valid_ids = [record for record in records if record["category_id"]]
    with pytest.raises(RcodError, match=r"4 have the correct class with --class-ids 0-based"):
        score_records(dataset, valid_ids)
    assert score_records(dataset, valid_ids, class_ids="dataset").mAP == 0


def test_detector_with_another_class_list_needs_that_list(tmp_path):
    dataset, export = export_yolo(tmp_path)
    records = make_ultralytics_results(export, first_index=2)
    with pytest.raises(RcodError, match="--classes"):
        score_records(dataset, records)
    (tmp_path / "data.yaml").write_text("names: {0: car, 1: sea horse, 2: crab, 3: insect}")
    (tmp_path / "map.csv").write_text("insect,moth")
    options = ["--results", tmp_path / "results.json", "--classes", tmp_path / "data.yaml"]
    summary = run_cli_json("eval", dataset, *options, "--class-map", tmp_path / "map.csv")
    assert summary["mAP"] == pytest.approx(1)
    assert summary["class_overlap"]["unmatched_detector_classes"] == ["car"]


@pytest.mark.parametrize("names", [None, NUMERIC_NAMES], ids=["distinct names", "same names"])
def test_results_on_the_val_split_of_an_export_are_rejected_with_the_remedy(tmp_path, names):
    dataset, export = export_yolo(tmp_path, names, names)
    records = make_ultralytics_results(export, "val")
    for split in ("test", "val", "train"):
        with pytest.raises(RcodError, match="rcod export --format coco"):
            score_records(dataset, records, split=split)
    export_dataset(dataset, tmp_path / "coco", val_fraction=0.3, jobs=1)
    assert score_records(tmp_path / "coco", records, split="val").mAP == pytest.approx(1)


def make_predictions(dataset, split="test", directory=None, rename=str):
    """Return the content of the `predictions.json` of a perfect `rcod predict`."""
    coco = open_split(dataset, split).coco
    predictions = [
        {"file": str((directory or dataset / split) / image.file_name), "picture": None}
        | {"width": 160, "height": 120}
        | {"boxes": [{"label": rename(CLASSES[box.category_id]), "score": 0.9, "bbox": box.bbox}]}
        for image, box in zip(coco.images, coco.annotations, strict=True)
    ]
    return {"run": "rcod-run", "threshold": 0.3, "photos": predictions}


def test_predictions_match_by_file_and_class_name(tmp_path):
    dataset = write_split(tmp_path / "dataset", names=TEST_NAMES["flattened and repeated"])
    predictions = make_predictions(dataset, directory=tmp_path / "moved", rename=str.lower)
    result = score_records(dataset, predictions)
    assert (result.mAP, result.class_overlap) == (pytest.approx(1), None)
    assert "below the score 0.3" in result.warnings[0]


def test_unmatched_classes_are_named_and_a_class_map_matches_them(tmp_path):
    dataset = write_split(tmp_path / "dataset")
    predictions = make_predictions(dataset, rename=lambda name: name.replace("Moth", "insect"))
    result = score_records(dataset, predictions)
    assert (result.mAP, result.class_overlap.shared_classes.mAP) == pytest.approx((2 / 3, 1))
    assert result.class_overlap.unmatched_detector_classes == ("insect",)
    assert result.class_overlap.unmatched_dataset_classes == ("Moth",)
    assert score_records(dataset, predictions, class_map={"Insect": "moth"}).mAP == pytest.approx(1)


def test_predictions_on_other_images_of_the_same_names_are_not_scored(tmp_path):
    dataset = write_split(
        write_split(tmp_path / "dataset", names=NUMERIC_NAMES), "train", NUMERIC_NAMES
    )
    train, test = make_predictions(dataset, "train"), make_predictions(dataset)
    with pytest.raises(RcodError, match="--split train"):
        score_records(dataset, train)
    both = {**test, "photos": train["photos"] + test["photos"]}
    assert score_records(dataset, both).mAP == pytest.approx(1)
    shutil.rmtree(dataset / "test")
    with pytest.raises(RcodError, match="both"):
        score_records(dataset, both)


def test_predictions_on_a_few_images_are_rejected(tmp_path):
    predictions = make_predictions(dataset := write_split(tmp_path / "dataset"))
    with pytest.raises(RcodError, match="fewer than half"):
        score_records(dataset, {**predictions, "photos": predictions["photos"][:2]})
