"""Every value that release 0.1.0 stored in a dataset or an export survives opening."""

import json
import os
import shutil

import msgspec
import pytest

from helpers import PROJECT, read_directory_tree, read_exported_boxes, run_cli
from rcod_data.dataset import dataset_status, masks_to_boxes, sync_dataset
from rcod_data.dataset.migration import Version1State
from rcod_data.errors import RcodError
from rcod_data.export import export_dataset
from rcod_data.review import review
from rcod_data.sfr import Recipe, build_sfr
from review_helpers import SimulatedKill, edit_review_file, fail_after

FIXTURE = PROJECT / "fixtures/complete-v1"
SPLITS = ("train", "val", "test")
CRAB = "COD10K-CAM-1-Aquatic-3-Crab-{}".format


def read_split_files(dataset):
    return {split: json.loads((dataset / f"{split}.json").read_bytes()) for split in SPLITS}


def test_every_field_of_the_state_file_is_read():
    data = (FIXTURE / "dataset/rcod.json").read_bytes()
    content = msgspec.json.decode(data, type=Version1State)
    assert json.loads(msgspec.json.encode(content)) == json.loads(data)


def test_status_has_the_released_counts(imported_dataset):
    status = dataset_status(imported_dataset)
    assert (status.name, status.benchmark, status.classes) == ("COD10K", "cod10k", 68)
    assert (status.reviewed, status.excluded, status.held_out, status.unlisted) == (6, 2, 1, 1)
    assert status.without_box == {"NonCAM": 1, "Other": 1}
    for kind in ("mask changed after review", "a shape is no box", "needs a class"):
        assert status.flagged_for[kind] == 1


@pytest.mark.parametrize("keep_review_directory", [True, False])
def test_split_files_are_rebuilt_with_the_same_content(imported_dataset, keep_review_directory):
    for split in SPLITS:
        (imported_dataset / f"{split}.json").unlink()
    if not keep_review_directory:
        shutil.rmtree(imported_dataset / "review")
    assert review(imported_dataset).suggested == 1
    assert read_split_files(imported_dataset) == read_split_files(FIXTURE / "dataset")


def test_migration_keeps_the_split_files_and_a_copy_of_the_state(imported_dataset):
    files = read_directory_tree(imported_dataset)
    review(imported_dataset)
    for name in (f"{split}.json" for split in SPLITS):
        assert (imported_dataset / name).read_bytes() == files[name]
    assert (imported_dataset / "rcod.v1.json").read_bytes() == files["rcod.json"]
    assert json.loads((imported_dataset / "rcod.json").read_bytes())["format_version"] == 2


def test_reading_migrates_only_if_a_review_file_has_a_new_edit(released, imported_dataset):
    files = read_directory_tree(imported_dataset)
    sync_dataset(imported_dataset)
    assert read_directory_tree(imported_dataset) == files
    edit_review_file(next(imported_dataset.glob(f"review/*/{CRAB(1)}.json")), reviewed=True)
    sync_dataset(imported_dataset)
    assert read_exported_boxes(imported_dataset)[f"{CRAB(1)}.jpg"][0] == "reviewed"


def test_read_only_dataset_opens_unchanged(released, tmp_path, monkeypatch):
    dataset = released / "dataset"
    files = read_directory_tree(dataset)
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (dataset, os.W_OK))
    assert export_dataset(dataset, tmp_path / "new", format="voc").images["train"]
    assert dataset_status(dataset).reviewed == 6 and read_directory_tree(dataset) == files


def test_migration_replaces_hard_links(released, imported_dataset):
    paths = [*imported_dataset.glob("[tvh]*/**/COD10K*.jpg")]
    paths += (path.with_suffix(".jpg") for path in imported_dataset.glob("review/*/*.json"))
    for index, path in enumerate(filter(os.path.exists, paths)):
        os.link(path, released / f"original-{index}")
    sync_dataset(imported_dataset)
    review(imported_dataset)
    assert {path.stat().st_nlink for path in imported_dataset.rglob("COD10K*.jpg")} == {1}


def test_interrupted_migration_is_completed(tmp_path):
    fixture = PROJECT / "fixtures/dataset-v1"
    for operation_count in range(1000):
        dataset = shutil.copytree(fixture, tmp_path / str(operation_count))
        with fail_after(operation_count, SimulatedKill()) as failures:
            review(dataset)
        shutil.rmtree(dataset / "review")
        result = review(dataset)
        assert (result.counts.reviewed, result.counts.excluded, result.skipped) == (3, 1, [])
        for split in ("train", "test"):
            assert read_exported_boxes(dataset, split) == read_exported_boxes(fixture, split)
        if not failures:
            break
    assert operation_count > 10


def test_review_directory_that_returns_after_migration_is_imported(imported_dataset, tmp_path):
    laptop = shutil.copytree(imported_dataset / "review", tmp_path / "laptop")
    shutil.rmtree(imported_dataset / "review")
    review(imported_dataset)
    expected = read_exported_boxes(imported_dataset)
    fish = "COD10K-CAM-1-Aquatic-3-Fish-12"
    # These were staged from the proposals, saved before, and staged from a decision.
    for stem, label in ((CRAB(1), "Crab"), (CRAB(5), "Octopus"), (fish, "Fish")):
        edit_review_file(next(laptop.rglob(f"{stem}.json")), bbox=[1, 2, 30, 40])
        expected[f"{stem}.jpg"] = "reviewed", [(label, [1, 2, 30, 40])]
    shutil.copytree(laptop, imported_dataset / "review", dirs_exist_ok=True)
    assert not review(imported_dataset).conflicts
    assert read_exported_boxes(imported_dataset) == expected


def test_conversion_keeps_ids_splits_classes_and_decisions(released, imported_dataset):
    directories = {name: released / "source" / name for name in ("images", "masks", "instances")}
    masks_to_boxes(output=imported_dataset, invert=True, flag_risk=0.05, **directories)
    expected = read_split_files(FIXTURE / "dataset")
    for split, actual in read_split_files(imported_dataset).items():
        assert actual["annotations"] == expected[split]["annotations"]
        assert actual["categories"] == expected[split]["categories"]
        assert [(image["id"], image["file_name"]) for image in actual["images"]] == [
            (image["id"], image["file_name"]) for image in expected[split]["images"]
        ]
    assert dataset_status(imported_dataset).reviewed == 6


def test_backup_of_the_state_file_alone_recovers_the_reviews(released, tmp_path):
    dataset = tmp_path / "restored"
    dataset.mkdir()
    shutil.copy(FIXTURE / "dataset/rcod.json", dataset)  # its source paths do not exist
    directories = {name: released / "source" / name for name in ("images", "masks", "instances")}
    masks_to_boxes(output=dataset, invert=True, **directories)
    assert dataset_status(dataset).reviewed == 6


def test_review_file_saved_with_the_release_is_imported(released):
    review(released / "dataset")
    expected = {f"{CRAB(20)}.jpg": ("reviewed", [("Crab", [20, 20, 120, 80])])}
    assert (
        read_exported_boxes(released / "dataset")
        == read_exported_boxes(FIXTURE / "dataset") | expected
    )


@pytest.mark.parametrize("keeps_description", [True, False])
@pytest.mark.parametrize("is_confirmed", [True, False])
def test_staged_suggestion_is_exported_only_if_confirmed(
    imported_dataset, is_confirmed, keeps_description
):
    (path,) = (imported_dataset / "review").rglob(f"{CRAB(8)}.json")
    content = json.loads(path.read_bytes())
    content["shapes"][0]["points"] = [[1.0, 2.0], [50.0, 60.0]]
    content["flags"]["reviewed"] = is_confirmed
    if not keeps_description:
        del content["shapes"][1]["description"]
    path.write_text(json.dumps(content))
    review(imported_dataset)
    assert (f"{CRAB(8)}.jpg" in read_exported_boxes(imported_dataset)) == is_confirmed


def test_dropped_leak_can_be_restored(imported_dataset):
    run_cli("check", imported_dataset, "--restore-leaks", code=None)
    assert "COD10K-CAM-1-Aquatic-3-Fish-19.jpg" in read_exported_boxes(imported_dataset)


def test_export_reads_the_stored_sfr_settings(imported_dataset, tmp_path):
    expected = json.loads((imported_dataset / "train_sfr.json").read_bytes())
    summary = export_dataset(imported_dataset, tmp_path / "new", sfr=True)
    actual = json.loads((tmp_path / "new/train_sfr.json").read_bytes())
    assert summary.canvases == sum("sfr_grid" in image for image in expected["images"])
    assert actual["info"]["sfr_settings"] == expected["info"]["sfr_settings"]
    assert actual["annotations"] == expected["annotations"]


def test_stored_sfr_settings_give_the_same_canvases(imported_dataset):
    expected = json.loads((imported_dataset / "train_sfr.json").read_bytes())
    recipe = Recipe(grids=(2, 3), canvas_size=96, margin=1.5, keep_aspect=True, boxes_per_batch=9)
    build_sfr(imported_dataset, recipe=recipe, seed=3, quality=60)
    assert json.loads((imported_dataset / "train_sfr.json").read_bytes()) == expected


def test_released_export_is_replaced_but_its_edits_are_protected(released, imported_dataset):
    output = released / "export"
    (output / "train/notes.txt").write_text("user data")
    original = (output / "test.json").read_bytes()
    (output / "test.json").write_bytes(original + b" ")
    with pytest.raises(RcodError, match=r"test\.json"):
        export_dataset(imported_dataset, output, format="yolo")
    (output / "test.json").write_bytes(original)
    export_dataset(imported_dataset, output, format="yolo")
    remaining = {
        name for name in read_directory_tree(output) if not name.startswith(("images", "labels"))
    }
    assert remaining == {"data.yaml", "train/notes.txt"}
