"""A run's stored detections, and its training images in the split that it is scored on."""

import json
import shutil

import pytest

from evaluation_helpers import (
    convert_source,
    make_perfect_results,
    store_detections,
    write_json,
    write_run,
    write_split,
)
from rcod_data.coco_dataset import open_split
from rcod_data.dataset.exclusions import exclude_images
from rcod_data.errors import RcodError
from rcod_data.evaluation import evaluate_results, find_results
from rcod_data.evaluation.training_overlap import TrainingOverlapChecker


def check_run(run, dataset, split="test", **options):
    return TrainingOverlapChecker(open_split(dataset, split), **options).check_run(run)


def list_file_names(dataset, split):
    return {image.file_name for image in open_split(dataset, split).coco.images}


def test_detections_stay_valid_after_a_box_is_edited(tmp_path):
    dataset = write_split(tmp_path / "dataset")
    run, expected = write_run(tmp_path / "run", dataset), make_perfect_results(dataset)
    coco = json.loads((dataset / "test.json").read_bytes())
    coco["annotations"][0]["bbox"] = [1, 1, 5, 5]
    write_json(dataset / "test.json", coco)
    assert json.loads(find_results(run, open_split(dataset, "test")).read_bytes()) == expected


def test_detections_stay_valid_after_a_test_image_is_excluded(tmp_path):
    run = write_run(tmp_path / "run", dataset := convert_source(tmp_path))
    exclude_images(dataset, {("test", min(list_file_names(dataset, "test"))): "blurred"})
    result = evaluate_results(dataset, find_results(run, open_split(dataset, "test")))
    assert (result.mAP, result.images) == (pytest.approx(1), 4)


def test_detections_are_not_scored_on_other_images_with_the_same_ids_and_names(tmp_path):
    run = write_run(tmp_path / "run", write_split(tmp_path / "first"))
    other = write_split(tmp_path / "second", seed=1)
    with pytest.raises(RcodError, match="rcod eval"):
        find_results(run, open_split(other, "test"))
    with pytest.raises(RcodError, match="other images"):
        evaluate_results(other, run / "detections/test.json")


@pytest.mark.parametrize("other_name", ["second", "first"], ids=["other path", "same path"])
def test_detections_on_another_dataset_are_kept_beside_the_run_s_own(tmp_path, other_name):
    run = write_run(tmp_path / "run", write_split(tmp_path / "first"))
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    other = write_split(tmp_path / other_name, names=["a.jpg", "b.jpg"])
    path = store_detections(run, other)
    assert store_detections(run, other) == path == find_results(run, open_split(other, "test"))
    own_path = find_results(run, open_split(moved, "test"))
    assert own_path == run / "detections/test.json" == store_detections(run, moved)
    assert len(list(run.glob("detections/*.json"))) == 2


def test_run_of_a_later_release_is_rejected(tmp_path):
    write_json(tmp_path / "run.json", {"rcod_run_format": 99})
    with pytest.raises(RcodError, match="later release"):
        find_results(tmp_path, open_split(write_split(tmp_path / "dataset"), "test"))


@pytest.mark.parametrize("has_digests", [True, False], ids=["current run", "release 0.1.0"])
def test_training_images_in_the_test_split_after_a_resplit_are_named(tmp_path, has_digests):
    run = write_run(tmp_path / "run", dataset := convert_source(tmp_path))
    if not has_digests:
        (run / "training-images.json").unlink()
    trained_names = list_file_names(dataset, "train")
    convert_source(tmp_path, resplit=True, seed=3)
    test_names = list_file_names(dataset, "test")
    with pytest.raises(RcodError, match="--allow-leaks") as error:
        check_run(run, dataset)
    assert {name for name in test_names if name in str(error.value)} == test_names & trained_names
    assert "optimistically biased" in check_run(run, dataset, allow_leaks=True)[-1]
    assert check_run(run, dataset, "train") == []


def test_training_image_is_found_by_content_in_another_dataset(tmp_path):
    dataset = write_split(write_split(tmp_path / "dataset"), "train")
    run, other = write_run(tmp_path / "run", dataset), write_split(tmp_path / "other", "val")
    assert check_run(run, other, "val") == []
    shutil.copy(dataset / "train/train-0.jpg", other / "val/val-3.jpg")
    with pytest.raises(RcodError, match=r"1 of the 6 images .*: val-3.jpg\."):
        check_run(run, other, "val")


def test_run_without_a_record_or_its_dataset_gives_a_warning(tmp_path):
    run = write_run(tmp_path / "run", write_split(tmp_path / "removed"))
    (run / "training-images.json").unlink()
    shutil.rmtree(tmp_path / "removed")
    (warning,) = check_run(run, write_split(tmp_path / "other"))
    assert "no record of its training images" in warning
