"""No rerun, deletion, manual edit or interruption loses a review."""

import errno
import json
import os
import shutil
import subprocess

import pytest

from coco_factory import make_textured_image
from helpers import RCOD, make_mask, read_directory_tree, read_exported_boxes, run_cli, save_image
from rcod_data.audit import check_dataset, write_report
from rcod_data.dataset import dataset_status, masks_to_boxes, sync_dataset
from rcod_data.dataset.exclusions import exclude_images, restore_images
from rcod_data.errors import RcodError
from rcod_data.export import export_dataset
from rcod_data.io.output_directory import lock_directory
from rcod_data.review import review
from rcod_data.sfr import build_sfr
from review_helpers import (
    DRAWN,
    LEFT,
    REDRAWN,
    RIGHT,
    SINGLE,
    SimulatedKill,
    edit_review_file,
    fail_after,
    find_review_file,
    list_staged_stems,
    read_review,
)

REVIEWED = "reviewed", [DRAWN]


def read_timestamps(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def read_split_files(dataset):
    return [(dataset / name).read_bytes() for name in ("train.json", "test.json")]


def test_review_survives_other_options_while_unedited_files_follow(dataset, saved_file, convert):
    data = saved_file.read_bytes()
    convert(group="none")
    review(dataset)
    assert read_review(dataset, "a") == REVIEWED and saved_file.read_bytes() == data
    shapes = json.loads(find_review_file(dataset, "b").read_text())["shapes"]
    assert sum(shape["shape_type"] == "rectangle" for shape in shapes) == 2
    assert len(list(dataset.glob("review/*/b.*"))) == 2


def test_image_that_is_no_longer_flagged_leaves_the_queue(source, dataset, convert):
    save_image(source / "masks/b.png", make_mask(SINGLE))
    convert()
    review(dataset)
    assert not list(dataset.glob("review/*/b.*"))


@pytest.mark.parametrize(
    "read_dataset",
    [
        build_sfr,
        check_dataset,
        write_report,
        lambda dataset: export_dataset(dataset, dataset.parent / "export"),
    ],
    ids=["build-sfr", "check", "report", "export"],
)
def test_reading_command_imports_saved_edits(dataset, saved_file, read_dataset):
    read_dataset(dataset)
    assert read_review(dataset, "a") == REVIEWED


def test_sync_of_an_unchanged_dataset_writes_nothing(dataset, saved_file):
    sync_dataset(dataset)
    timestamps = read_timestamps(dataset)
    assert sync_dataset(dataset) == [] and read_timestamps(dataset) == timestamps


def test_edit_that_keeps_size_and_modification_time_is_imported(dataset, saved_file):
    review(dataset)
    stat = saved_file.stat()
    edit_review_file(saved_file, bbox=REDRAWN)
    os.utime(saved_file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert saved_file.stat().st_size == stat.st_size
    sync_dataset(dataset)
    assert read_review(dataset, "a") == ("reviewed", [REDRAWN])


def test_copy_without_source_hidden_files_or_timestamps_works(
    tmp_path, source, dataset, saved_file
):
    options = {"copy_function": shutil.copyfile, "ignore": shutil.ignore_patterns(".*")}
    copy = shutil.copytree(dataset, tmp_path / "copy", **options)
    shutil.rmtree(source)
    edit_review_file(find_review_file(copy, "b"), exclude=True)
    assert review(copy, all_images=True).staged == 3
    assert read_review(copy, "a") == REVIEWED and not (copy / "backups").exists()
    assert (copy / "held/train/b.jpg").exists() and not (copy / "train/b.jpg").exists()


@pytest.mark.parametrize("data", [b"", b'{"shapes": [{"lab', b'{"shapes": 3}', b"[]"])
def test_corrupt_review_file_is_named_and_kept(dataset, saved_file, convert, data):
    review(dataset)
    saved_file.write_bytes(data)
    for skipped in (review(dataset).skipped, sync_dataset(dataset), convert().skipped):
        assert [item.file for item in skipped] == [str(saved_file)]
    assert saved_file.read_bytes() == data and read_review(dataset, "a") == REVIEWED


@pytest.mark.parametrize("names", [["review"], ["rcod.json", "review"], ["rcod.json", "train"]])
def test_rerun_recovers_everything_from_the_history(dataset, saved_file, convert, names):
    edit_review_file(find_review_file(dataset, "b"), label="owl")
    convert(test_fraction=0.4, resplit=True, seed=3, group="none")
    exclude_images(dataset, {(split, "c.jpg"): "leak" for split in ("train", "test")})
    expected = read_split_files(dataset)
    for path in (dataset / name for name in names):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    convert()
    review(dataset)
    assert read_split_files(dataset) == expected and not list(dataset.glob("backups/*/t*"))
    assert sorted(list_staged_stems(dataset / "review")) == ["a", "b"]


def test_missing_or_corrupt_state_names_the_recovery(dataset, saved_file, convert):
    (dataset / "rcod.json").write_text('{"format_version": 2, "ima')
    with pytest.raises(RcodError, match=r"is corrupt.*masks2boxes"):
        sync_dataset(dataset)
    convert()
    assert read_review(dataset, "a") == REVIEWED
    (dataset / "history.jsonl").unlink()
    with pytest.raises(RcodError, match=r"history\.jsonl: is missing"):
        convert()
    (dataset / "rcod.json").unlink()
    convert()
    assert read_review(dataset, "a") == REVIEWED  # from the review file


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data + b'{"revision":{"id":"12',
        lambda data: data + bytes(300),
        lambda data: data[:-20],
        lambda data: data[:-1],
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n",
    ],
    ids=["partial append", "zeros", "truncated", "no final newline", "saved by an editor"],
)
def test_history_tolerates_an_incomplete_last_line(dataset, saved_file, transform):
    review(dataset)
    path = dataset / "history.jsonl"
    path.write_bytes(transform(path.read_bytes()))
    edit_review_file(find_review_file(dataset, "b"), bbox=DRAWN)
    review(dataset)
    assert read_review(dataset, "a") == read_review(dataset, "b") == REVIEWED
    assert dataset_status(dataset).reviewed == 2


def test_corrupt_line_inside_the_history_is_named_and_nothing_changes(dataset, saved_file):
    review(dataset)
    path = dataset / "history.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"images":[', b'"images":', 1))
    files = read_directory_tree(dataset)
    with pytest.raises(RcodError, match="line 2 is corrupt"):
        review(dataset)
    assert read_directory_tree(dataset) == files


@pytest.mark.parametrize("name", ["rcod.json", "history.jsonl"])
def test_newer_format_is_rejected_unchanged(dataset, convert, name):
    (dataset / name).write_text('{"format_version": 3, "images": "new"}\n')
    files = read_directory_tree(dataset)
    for run_command in (convert, lambda: review(dataset)):
        with pytest.raises(RcodError, match="format version 3"):
            run_command()
    assert read_directory_tree(dataset) == files


def test_manual_edit_of_a_split_file_is_backed_up_and_named(dataset):
    original = (dataset / "train.json").read_bytes()
    (dataset / "train.json").write_bytes(original.replace(b"[30,30", b"[11,12"))
    message = run_cli("review", dataset).stderr
    (backup,) = dataset.glob("backups/*/train.json")
    assert str(backup) in message and b"[11,12" in backup.read_bytes()
    assert (dataset / "train.json").read_bytes() == original


@pytest.mark.parametrize("pattern", ["train/a.jpg", "review/*/a.jpg"])
@pytest.mark.parametrize("is_rotated", [False, True])
def test_image_saved_in_place_spares_the_source_and_is_backed_up(
    source, convert, caplog, pattern, is_rotated
):
    image = make_textured_image(1, (120, 160) if is_rotated else (160, 120))
    image.getexif()[0x0112] = 6 if is_rotated else 1
    save_image(source / "images/a.jpg", image, exif=image.getexif())
    dataset, source_files = convert().dataset, read_directory_tree(source)
    review(dataset)
    (path,) = dataset.glob(pattern)
    original = path.read_bytes()
    path.write_bytes(b"edited")
    review(dataset)
    (backup,) = dataset.glob(f"backups/*/{pattern}")
    assert backup.read_bytes() == b"edited" and str(backup) in caplog.text
    assert path.read_bytes() == original and read_directory_tree(source) == source_files


def test_modified_image_is_kept_if_it_cannot_be_rebuilt(source, dataset, caplog):
    shutil.rmtree(source)
    (dataset / "train/c.jpg").write_bytes(b"edited")
    sync_dataset(dataset)
    assert (dataset / "train/c.jpg").read_bytes() == b"edited" and "c.jpg" in caplog.text


def test_link_option_switches_both_ways_but_staged_images_stay_copies(source, dataset, convert):
    for link in (True, False):
        convert(link=link)
        review(dataset)
        assert (dataset / "train/a.jpg").samefile(source / "images/a.jpg") == link
        assert find_review_file(dataset, "a").with_suffix(".jpg").stat().st_nlink == 1


def test_changed_mask_keeps_the_boxes_and_requeues_the_image(source, dataset, saved_file, convert):
    review(dataset)
    for width in (20, 30):
        save_image(source / "masks/a.png", make_mask([5, 5, width, 20]))
        convert()
        review(dataset)
        edit_review_file(find_review_file(dataset, "a"), label=f"class {width}")
        review(dataset)
        assert read_review(dataset, "a") == ("flagged", [DRAWN])
        edit_review_file(find_review_file(dataset, "a"), reviewed=True)
        review(dataset)
        assert read_review(dataset, "a") == REVIEWED


def test_reencoded_or_corrupt_mask_changes_no_review(source, dataset, saved_file, convert):
    save_image(source / "masks/a.png", make_mask(LEFT, RIGHT, values=[1, 1]))
    convert()
    assert read_review(dataset, "a") == REVIEWED
    (source / "masks/a.png").write_bytes(b"corrupt")
    assert convert().skipped
    assert read_review(dataset, "a") == REVIEWED


def test_exclusion_by_a_command_survives_reruns_and_is_reversible(dataset, convert):
    exclude_images(dataset, {("train", "a.jpg"): "a copy is in test"})
    convert(resplit=True)
    review(dataset)
    assert "a.jpg" not in read_exported_boxes(dataset)
    assert restore_images(dataset) == 1
    assert "a.jpg" in read_exported_boxes(dataset) and (dataset / "train/a.jpg").exists()


@pytest.mark.parametrize("error", [SimulatedKill(), OSError(errno.ENOSPC, "No space left")])
def test_interruption_at_any_file_operation_loses_nothing(
    tmp_path, source, dataset, saved_file, error
):
    def run_commands(directory):
        masks_to_boxes(
            source, directory, group="none", test_fraction=0.5, resplit=True, split_by="image"
        )
        review(directory, all_images=True)

    def read_outputs(directory):
        files = read_directory_tree(directory)
        return {name: files[name] for name in files.keys() - {"rcod.json", "history.jsonl"}}

    reference = shutil.copytree(dataset, tmp_path / "reference")
    run_commands(reference)
    for operation_count in range(1000):
        directory = shutil.copytree(dataset, tmp_path / f"interrupted-{operation_count}")
        with fail_after(operation_count, error) as failures:
            run_commands(directory)
        if not failures:
            break
        sync_dataset(directory)
        splits = {split: read_exported_boxes(directory, split) for split in ("train", "test")}
        assert sorted([*splits["train"], *splits["test"]]) == ["a.jpg", "b.jpg", "c.jpg"]
        assert all(
            (directory / split / name).exists() for split in splits for name in splits[split]
        )
        run_commands(directory)
        assert read_outputs(directory) == read_outputs(reference), operation_count
    assert operation_count > 20


def test_read_only_dataset_is_rejected_only_if_incomplete(dataset, saved_file, monkeypatch, caplog):
    def sync_read_only():
        with monkeypatch.context() as patch:
            patch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
            return sync_dataset(dataset)

    timestamps = read_timestamps(dataset)
    assert sync_read_only() == [] and read_timestamps(dataset) == timestamps
    assert "a.json: is not imported" in caplog.text
    with fail_after(3, SimulatedKill()):
        sync_dataset(dataset)
    with pytest.raises(RcodError, match=r"read-only.*interrupted"):
        sync_read_only()


def test_concurrent_commands_wait_for_the_lock(source, dataset, saved_file):
    commands = [
        [RCOD, "masks2boxes", source, "-o", dataset, "--group", "none"],
        [RCOD, "review", dataset, "--all"],
    ]
    files = read_directory_tree(dataset)
    with lock_directory(dataset):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(command, **pipes) for command in commands]
        for process in processes:
            assert "Waiting for another rcod command" in process.stderr.readline()
        assert read_directory_tree(dataset) == files
    assert [process.wait() for process in processes] == [0, 0]
    assert read_review(dataset, "a") == REVIEWED
