import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

from coco_factory import edit_json, make_coco_dataset, make_textured_image
from helpers import (
    get_shared_path,
    make_mask,
    read_directory_tree,
    read_exported_boxes,
    run_cli,
    run_cli_json,
    save_image,
)
from image_transforms import crop_randomly, make_near_duplicate
from rcod_data.audit import check_dataset, drop_leaks, restore_leaks, write_report
from rcod_data.dataset import masks_to_boxes
from rcod_data.review import review
from review_helpers import edit_review_file, find_review_file


def list_leaks(dataset, **options):
    leaks = check_dataset(dataset, **options).leaks
    return [(leak.file_name, leak.other_file_name, leak.kind) for leak in leaks]


def write_source(directory, prefix, **splits):
    """Write a source with the given images in each of its splits, and one object in each mask."""
    for split, images in splits.items():
        for index, image in enumerate(images):
            stem = f"{prefix or split}-{index}"
            save_image(directory / split / "Image" / f"{stem}.jpg", image)
            mask = make_mask((20, 20, 50, 40), size=image.size)
            save_image(directory / split / "GT_Object" / f"{stem}.png", mask)
    return directory


NEAR_DUPLICATE_TRANSFORMS = {
    "combined": make_near_duplicate,
    "flipped": ImageOps.flip,
    "rotated": lambda image: image.rotate(90, expand=True),
    "stretched": lambda image: image.resize((100, 100)),
    "gray": lambda image: image.convert("L"),
    "16-bit": lambda image: Image.fromarray(np.asarray(image.convert("L")) * np.uint16(257)),
    "trimmed": lambda image: image.crop((2, 2, 320, 240)),
}


@pytest.mark.parametrize("name", NEAR_DUPLICATE_TRANSFORMS)
def test_transformed_copy_is_a_near_duplicate(tmp_path, name):
    image = make_textured_image(1)
    train = {"copy.png": NEAR_DUPLICATE_TRANSFORMS[name](image), "a.jpg": make_textured_image(2)}
    make_coco_dataset(tmp_path, train=train, test={"x.jpg": image})
    assert list_leaks(tmp_path) == [("copy.png", "x.jpg", "near-duplicate")]


def test_real_images_are_paired_only_with_their_near_duplicates(tmp_path):
    paths = sorted(get_shared_path("data/cod10k/Image").iterdir())
    images = {path.name: Image.open(path).reduce(2) for path in paths}
    copies = {name: make_near_duplicate(image) for name, image in images.items()}
    make_coco_dataset(tmp_path, train=copies, test=images)
    assert list_leaks(tmp_path) == [(name, name, "near-duplicate") for name in images]


def test_copy_of_a_blurred_image_is_a_leak(tmp_path):
    first, second = (
        make_textured_image(seed).filter(ImageFilter.GaussianBlur(8)) for seed in (1, 2)
    )
    train = {"copy.jpg": make_near_duplicate(first), "other.jpg": second}
    make_coco_dataset(tmp_path, train=train, test={"x.jpg": first})
    assert list_leaks(tmp_path) == [("copy.jpg", "x.jpg", "near-duplicate")]


def test_moved_object_on_one_background_is_the_same_scene(tmp_path):
    first, second = make_textured_image(1), make_textured_image(1)
    first.paste(make_textured_image(2, (40, 30)), (50, 50))
    second.paste(make_textured_image(2, (40, 30)), (200, 120))
    make_coco_dataset(tmp_path, train={"a.jpg": first}, test={"x.jpg": second})
    assert list_leaks(tmp_path) == [("a.jpg", "x.jpg", "same scene")]


def test_each_image_is_paired_with_its_closest_match(tmp_path):
    image = make_textured_image(1)
    crop = crop_randomly(image, 0.6)
    train = {"a.jpg": image, "b.jpg": make_near_duplicate(crop), "c.jpg": image.rotate(20)}
    make_coco_dataset(tmp_path, train=train, test={"x.jpg": image, "y.jpg": crop})
    leaks = list_leaks(tmp_path)
    assert leaks[:2] == [("a.jpg", "x.jpg", "identical"), ("b.jpg", "y.jpg", "near-duplicate")]
    assert [(name, kind) for name, _, kind in leaks[2:]] == [("c.jpg", "same scene")]


def test_many_near_duplicates_are_all_named_in_few_pairs(tmp_path):
    image = make_textured_image(1)
    train, test = (
        {f"{width}.jpg": image.resize((width, 200)) for width in range(start, start + 12)}
        for start in (200, 300)
    )
    leaks = list_leaks(make_coco_dataset(tmp_path, train=train, test=test))
    assert ({leak[0] for leak in leaks}, {leak[1] for leak in leaks}) == (set(train), set(test))
    assert len(leaks) == len(set(leaks)) < 24


@settings(max_examples=25)
@given(*[st.lists(st.sampled_from(["red", "green", "blue"]), max_size=5)] * 2)
def test_identical_files_are_all_named_in_fewer_pairs_than_files(train_colors, test_colors):
    train, test = (
        {
            f"{color}.{split}{i}.png": Image.new("RGB", (60, 40), color)
            for i, color in enumerate(colors)
        }
        for split, colors in (("train", train_colors), ("test", test_colors))
    )
    with TemporaryDirectory() as directory:
        leaks = list_leaks(make_coco_dataset(Path(directory), train=train, test=test))
    shared_colors = set(train_colors) & set(test_colors)
    expected = {name for name in (*train, *test) if name.split(".")[0] in shared_colors}
    assert {name for leak in leaks for name in leak[:2]} == expected
    assert all(first.split(".")[0] == second.split(".")[0] for first, second, _ in leaks)
    assert len(leaks) == len(expected) - len(shared_colors)


@pytest.fixture
def three_splits(tmp_path):
    images = [make_textured_image(seed) for seed in range(5)]
    train = {"a.jpg": images[0], "in-val.jpg": images[1]}
    train |= {
        "small.jpg": make_near_duplicate(images[2]),
        "crop.jpg": crop_randomly(images[3], 0.6),
    }
    val = {"v.jpg": images[1], "also-test.jpg": images[4]}
    test = {"x.jpg": images[2], "y.jpg": images[3], "z.jpg": images[4]}
    return make_coco_dataset(tmp_path / "set", train=train, val=val, test=test)


def test_leaks_between_any_two_splits_are_named_and_fail_the_check(three_splits):
    text = run_cli("check", three_splits, code=1).stdout
    assert "train/in-val.jpg: is identical to val/v.jpg\n" in text
    assert "train/small.jpg: is a near-duplicate of test/x.jpg\n" in text
    assert "train/crop.jpg: shows the same scene as test/y.jpg\n" in text
    assert "val/also-test.jpg: is identical to test/z.jpg\n" in text
    assert "--drop-leaks -o" in text.splitlines()[-1]


def test_marked_duplicate_is_still_named(three_splits):
    with edit_json(three_splits / "train.json") as coco:
        coco["images"][1]["duplicate_of"] = "val/v.jpg"
    [leak] = [leak for leak in check_dataset(three_splits).leaks if leak.is_marked]
    assert leak.file_name == "in-val.jpg"
    assert "train, build-sfr and export skip it" in leak.message


def test_plain_directory_is_copied_without_the_training_copies(three_splits, tmp_path):
    expected_tree, output = read_directory_tree(three_splits), tmp_path / "copy"
    assert "-o DIR" in run_cli("check", three_splits, "--drop-leaks", code=1).stderr
    result = run_cli_json("check", three_splits, "--drop-leaks", "-o", output)
    assert (len(result["dropped"]), result["leaks"]) == (4, [])
    names = [list(read_exported_boxes(output, split)) for split in ("train", "val", "test")]
    assert names == [["a.jpg"], ["v.jpg"], ["x.jpg", "y.jpg", "z.jpg"]]
    assert read_directory_tree(three_splits) == expected_tree
    assert not (three_splits / ".cache").exists()


def test_against_separates_leaks_from_matches_between_equal_splits(tmp_path):
    images = [make_textured_image(seed) for seed in range(4)]
    train = {"a.jpg": images[0], "b.jpg": images[1], "c.jpg": images[2]}
    dataset = make_coco_dataset(tmp_path / "set", train=train, test={"x.jpg": images[3]})
    train = {"p.jpg": images[1], "q.jpg": crop_randomly(images[2], 0.6), "r.jpg": images[3]}
    test = {"s.jpg": crop_randomly(images[0], 0.6)}
    other = make_coco_dataset(tmp_path / "other", train=train, test=test)
    result = run_cli_json("check", dataset, "--against", other, code=1)
    assert [
        (leak["file_name"], leak["other_file_name"], leak["kind"], leak["droppable"])
        for leak in result["leaks"]
    ] == [("a.jpg", "s.jpg", "same scene", True), ("x.jpg", "r.jpg", "identical", False)]
    notes = [(note["file_name"], note["kind"]) for note in result["notes"] if note["file_name"]]
    assert notes == [("b.jpg", "shared photo"), ("c.jpg", "shared scene")]


def test_against_treats_an_unsplit_dataset_as_a_test_set(tmp_path):
    dataset = make_coco_dataset(tmp_path / "set", train={"a.jpg": make_textured_image(1)})
    train = {"p.jpg": make_textured_image(1), "q.jpg": make_textured_image(2)}
    other = make_coco_dataset(tmp_path / "other", train=train)
    (other / "train/q.jpg").unlink()
    result = check_dataset(dataset, against=other)
    assert [(leak.file_name, leak.droppable) for leak in result.leaks] == [("a.jpg", True)]
    assert [fault.kind for fault in result.faults] == ["not compared"]


def test_dropped_leak_stays_dropped_after_a_rerun_and_can_be_restored(tmp_path):
    image = make_textured_image(2)
    train = [make_textured_image(1), crop_randomly(image, 0.6)]
    write_source(tmp_path, "COD10K-CAM-1-Aquatic-3-Crab", Train=train, Test=[image])
    dataset = masks_to_boxes(tmp_path, tmp_path / "rcod-dataset").dataset
    train_boxes, test_boxes = read_exported_boxes(dataset), read_exported_boxes(dataset, "test")
    assert run_cli_json("check", cwd=tmp_path, code=1)["next"] == "rcod check --drop-leaks"

    assert "Dropped 1 training copy" in run_cli("check", "--drop-leaks", cwd=tmp_path).stdout
    masks_to_boxes(tmp_path, dataset)
    assert list(read_exported_boxes(dataset)) == ["COD10K-CAM-1-Aquatic-3-Crab-0.jpg"]
    assert read_exported_boxes(dataset, "test") == test_boxes

    assert run_cli_json("check", "--restore-leaks", cwd=tmp_path)["restored"] == 1
    assert read_exported_boxes(dataset) == train_boxes


@pytest.fixture
def unlabelled_dataset(tmp_path):
    """A dataset whose images all lack a class, with a crop of its test image in train."""
    image = make_textured_image(2)
    train = [make_textured_image(1), crop_randomly(image, 0.6)]
    source = write_source(tmp_path / "source", "", Train=train, Test=[image])
    dataset = masks_to_boxes(source, tmp_path / "dataset", classes="camo").dataset
    shutil.rmtree(source)
    assert read_exported_boxes(dataset) == {}
    return dataset


def test_unlabelled_images_are_checked_dropped_and_restored(unlabelled_dataset):
    result = check_dataset(unlabelled_dataset)
    assert (result.images, result.faults) == ({"train": 2, "test": 1}, ())
    assert [leak.message for leak in result.leaks] == [
        "held/train/Train-1.jpg: shows the same scene as held/test/Test-0.jpg"
    ]
    assert drop_leaks(unlabelled_dataset).ok
    assert restore_leaks(unlabelled_dataset) == 1
    assert check_dataset(unlabelled_dataset).leaks == result.leaks


def test_report_shows_unlabelled_images_and_their_leaks(unlabelled_dataset):
    report = write_report(unlabelled_dataset)
    assert (report.images, report.thumbnails, report.leaks) == (3, 3, 1)
    assert '"url":"held/test/Test-0.jpg"' in report.file.read_text(encoding="utf-8")


@pytest.mark.parametrize("function", [check_dataset, drop_leaks, write_report])
def test_saved_reviews_are_imported_first(unlabelled_dataset, function):
    review(unlabelled_dataset)
    edit_review_file(find_review_file(unlabelled_dataset, "Test-0"), label="crab")
    invalid_file = find_review_file(unlabelled_dataset, "Train-0")
    invalid_file.write_text("{")
    [skipped_file] = function(unlabelled_dataset).skipped
    assert invalid_file.name in skipped_file.message
    assert list(read_exported_boxes(unlabelled_dataset, "test")) == ["Test-0.jpg"]


def test_against_includes_unlabelled_images_and_changes_nothing(unlabelled_dataset, tmp_path):
    dataset = make_coco_dataset(tmp_path / "set", test={"x.jpg": make_textured_image(1)})
    expected_tree = read_directory_tree(unlabelled_dataset)
    leaks = list_leaks(dataset, against=unlabelled_dataset)
    assert leaks == [("x.jpg", "Train-0.jpg", "identical")]
    assert read_directory_tree(unlabelled_dataset) == expected_tree
