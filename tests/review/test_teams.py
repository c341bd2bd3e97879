"""Copies of the review directory, several annotators, conflicts and reverting."""

import json
import os
import shutil
import time

import pytest

from helpers import read_directory_tree, read_exported_boxes, run_cli, run_cli_json
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError
from rcod_data.review import get_image_history, review
from review_helpers import (
    DRAWN,
    LEFT,
    MERGED,
    REDRAWN,
    RIGHT,
    edit_review_file,
    find_review_file,
    list_staged_stems,
    read_review,
    save_pair,
)


def copy_review_directory(dataset, name):
    """Return a new directory `name` that contains a copy of the dataset's `review`."""
    return shutil.copytree(dataset / "review", dataset.parent / name / "review").parent


def copy_back(directory, dataset):
    shutil.copytree(directory / "review", dataset / "review", dirs_exist_ok=True)
    return review(dataset)


def test_copying_a_directory_back_repeatedly_keeps_local_decisions(dataset):
    laptop = copy_review_directory(dataset, "laptop")
    edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN)
    review(dataset)
    for bbox in (DRAWN, REDRAWN):
        edit_review_file(find_review_file(laptop, "b"), bbox=bbox)
        assert not copy_back(laptop, dataset).conflicts
        assert read_review(dataset, "a") == ("reviewed", [DRAWN])
        assert read_review(dataset, "b") == ("reviewed", [bbox])


def test_second_annotators_copy_does_not_overwrite_the_first(dataset):
    directories = [copy_review_directory(dataset, name) for name in ("first", "second")]
    for directory, bbox, timestamp in zip(
        directories, (DRAWN, REDRAWN), (1e9, 1e9 + 60), strict=True
    ):
        os.utime(
            edit_review_file(find_review_file(directory, "a"), bbox=bbox), (timestamp, timestamp)
        )
    results = [copy_back(directory, dataset) for directory in directories]
    assert [conflict.image for conflict in results[1].conflicts] == ["a"]
    assert read_review(dataset, "a") == ("flagged", [DRAWN])


def test_copy_that_was_saved_later_does_not_overwrite_a_local_edit(dataset):
    laptop = copy_review_directory(dataset, "laptop")
    edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN)
    review(dataset)
    edit_review_file(find_review_file(laptop, "a"), bbox=REDRAWN)
    time.sleep(5.1)  # no call sets a file's status change time
    assert copy_back(laptop, dataset).conflicts
    assert read_review(dataset, "a") == ("flagged", [DRAWN])


@pytest.mark.parametrize("destination", ["review", "review/review"])
def test_restored_or_nested_older_copy_is_named_and_changes_nothing(
    dataset, saved_file, destination
):
    review(dataset)
    backup = copy_review_directory(dataset, "backup")
    edit_review_file(saved_file, bbox=REDRAWN)
    review(dataset)
    history = (dataset / "history.jsonl").read_bytes()
    options = {"dirs_exist_ok": True, "copy_function": shutil.copyfile}  # with new timestamps
    shutil.copytree(backup / "review", dataset / destination, **options)
    assert "a.json" in review(dataset).notes[0]
    assert read_review(dataset, "a") == ("reviewed", [REDRAWN])
    assert (dataset / "history.jsonl").read_bytes() == history


def test_directory_reviewed_elsewhere_is_imported_after_a_rerun(dataset, convert):
    laptop = copy_review_directory(dataset, "laptop")
    edit_review_file(find_review_file(laptop, "a"), reviewed=True)
    convert(group="none")
    review(dataset)
    assert not copy_back(laptop, dataset).skipped
    assert read_review(dataset, "a") == ("reviewed", [MERGED])
    assert read_review(dataset, "b")[1] == [LEFT, RIGHT]


@pytest.fixture
def annotators(dataset):
    """Two review directories that agree on "b" and differ on "a"."""
    directories = [copy_review_directory(dataset, name) for name in ("first", "second")]
    for index, (directory, bbox) in enumerate(zip(directories, (DRAWN, REDRAWN), strict=True)):
        edit_review_file(find_review_file(directory, "a"), bbox=bbox)
        path = edit_review_file(find_review_file(directory, "b"), reviewed=True)
        os.utime(path, (1e9 + index, 1e9 + index))
    return [directory / "review" for directory in directories]


def test_import_names_conflicts_reports_agreement_and_is_idempotent(dataset, annotators):
    files = [read_directory_tree(directory) for directory in annotators]
    output = run_cli("review", dataset, "--import", annotators[0], "--import", annotators[1]).stdout
    assert "Agreement on 2 images with several reviews: boxes 50% (mean IoU 1.00)" in output
    (line,) = (line for line in output.splitlines() if line.startswith("  a: "))
    assert all(directory.as_posix() in line for directory in annotators)
    assert read_review(dataset, "a") == ("flagged", [DRAWN])
    assert read_review(dataset, "b") == ("reviewed", [MERGED])
    history = (dataset / "history.jsonl").read_bytes()
    assert review(dataset, import_from=annotators[::-1]).agreement.images == 2
    assert (dataset / "history.jsonl").read_bytes() == history
    assert [read_directory_tree(directory) for directory in annotators] == files


def test_agreement_spans_separate_imports(dataset, annotators):
    assert review(dataset, import_from=annotators[0]).agreement is None
    agreement = review(dataset, import_from=annotators[1]).agreement
    assert (agreement.images, agreement.same_boxes, agreement.same_classes) == (2, 1, 2)


def test_conflict_is_shown_until_the_boxes_are_confirmed(dataset, annotators):
    review(dataset, import_from=annotators)
    shapes = json.loads(find_review_file(dataset, "a").read_bytes())["shapes"]
    (other_box,) = (shape for shape in shapes if shape["label"] == "# other review's box")
    assert other_box["points"][0] == REDRAWN[:2]
    edit_review_file(find_review_file(dataset, "a"), label="owl")
    assert review(dataset).conflicts
    edit_review_file(find_review_file(dataset, "a"), reviewed=True)
    assert not review(dataset, import_from=annotators).conflicts
    assert read_exported_boxes(dataset)["a.jpg"] == ("reviewed", [("owl", DRAWN)])


def test_annotator_can_correct_an_imported_file(dataset, annotators):
    review(dataset, import_from=annotators[0])
    edit_review_file(find_review_file(annotators[0].parent, "a"), bbox=REDRAWN)
    assert not review(dataset, import_from=annotators[0]).conflicts
    assert read_review(dataset, "a") == ("reviewed", [REDRAWN])


def test_history_lists_a_conflict_and_revert_selects_it(dataset, annotators):
    review(dataset, import_from=annotators)
    revisions = run_cli_json("review", dataset, "--history", "a.jpg")["revisions"]
    assert [(item["author"], item["status"], item["boxes"]) for item in revisions] == [
        ("first", "current", [DRAWN]),
        ("second", "conflict", [REDRAWN]),
    ]
    assert "Reverted: 1 image" in run_cli("review", dataset, "--revert", "a", "--to", 2).stdout
    assert read_review(dataset, "a") == ("reviewed", [REDRAWN])
    assert "reverts to 2" in run_cli("review", dataset, "--history", "a").stdout


def test_revert_steps_back_to_the_proposals_and_no_old_file_undoes_it(dataset, saved_file):
    review(dataset)
    edit_review_file(saved_file, bbox=REDRAWN)
    backup = copy_review_directory(dataset, "backup")
    for expected in (("reviewed", [DRAWN]), ("flagged", [MERGED])):
        review(dataset, revert="a")
        assert not copy_back(backup, dataset).conflicts
        assert read_review(dataset, "a") == expected
    with pytest.raises(RcodError, match="no review to revert"):
        review(dataset, revert="a")
    edit_review_file(find_review_file(dataset, "a"), bbox=REDRAWN)
    review(dataset)
    assert read_review(dataset, "a") == ("reviewed", [REDRAWN])
    assert len(get_image_history(dataset, "a").revisions) == 5


def test_shards_partition_the_queue_even_with_imports_in_between(tmp_path, source, convert):
    for stem in "defgh":
        save_pair(source, stem, LEFT, RIGHT)
    dataset, shards = convert().dataset, []
    for index in (1, 2, 3):
        directory = tmp_path / f"shard{index}"
        review(dataset, shard=f"{index}/3", output=directory)
        shards.append(list_staged_stems(directory))
        for path in directory.rglob("*.json"):
            edit_review_file(path, reviewed=True)
        files = read_directory_tree(directory)
        review(dataset, shard=(index, 3), output=directory)
        assert read_directory_tree(directory) == files
        result = review(dataset, import_from=directory)
    assert sorted(stem for shard in shards for stem in shard) == list("abdefgh")
    assert sorted(map(len, shards)) == [2, 2, 3]
    assert (result.counts.flagged, result.counts.reviewed) == (0, 7)


def test_files_import_into_another_conversion_but_not_onto_other_images(tmp_path, source, dataset):
    for stem in "ab":
        edit_review_file(find_review_file(dataset, stem), bbox=DRAWN)
    shutil.copyfile(source / "images/c.jpg", source / "images/b.jpg")
    other = masks_to_boxes(source, tmp_path / "other").dataset
    (skipped,) = review(other, import_from=dataset).skipped
    assert "b.json" in skipped.message and read_review(other, "b") == ("flagged", [MERGED])
    assert read_review(other, "a") == ("reviewed", [DRAWN])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "0/3", "output": "new"}, "--shard must be"),
        ({"shard": "1/3"}, "requires -o"),
        ({"shard": "1/3", "output": "source"}, "is not empty"),
        ({"output": "dataset/review/x"}, "is inside"),
        ({"import_from": "missing"}, "is not a directory"),
        ({"import_from": "source"}, "has no review file"),
        ({"revert": "z"}, "matches 0 images"),
        ({"revert": "a", "revert_to": 1}, "--to must be from 0 to 0"),
    ],
)
def test_invalid_argument_is_named(tmp_path, dataset, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RcodError, match=message):
        review(dataset, **options)
