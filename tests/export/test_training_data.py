"""What may and may not be trained on."""

import shutil

import numpy as np
import pytest
from PIL import Image

from coco_factory import (
    CocoSplitBuilder,
    get_annotation_color,
    make_coco_dataset,
    make_textured_image,
    read_json,
)
from helpers import read_directory_tree, read_exported_boxes, run_cli
from rcod_data.coco_dataset import get_sfr_status
from rcod_data.dataset import masks_to_boxes
from rcod_data.demo import write_demo_source
from rcod_data.errors import RcodError
from rcod_data.export import export_dataset
from rcod_data.review import review
from rcod_data.sfr import Recipe, build_sfr
from review_helpers import edit_review_file, find_review_file, make_shape


@pytest.fixture
def dataset(tmp_path):
    CocoSplitBuilder(tmp_path / "dataset", "test", first_id=100).add_many(3).write()
    return CocoSplitBuilder(tmp_path / "dataset").add_many(30).write()


def list_stems(directory):
    return {path.stem for path in directory.iterdir()}


def test_yolo_export_splits_off_a_stratified_val_split(dataset, tmp_path):
    process = run_cli("export", dataset, "--format", "yolo", "-o", tmp_path / "out")
    train, val, test = (
        list_stems(tmp_path / "out/images" / split) for split in ("train", "val", "test")
    )
    assert "split off from train" in process.stdout
    assert train | val == list_stems(dataset / "train") and not train & val
    assert test == list_stems(dataset / "test")
    assert sorted(int(stem) % 3 for stem in val) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_identical_images_stay_in_one_split(dataset, tmp_path, seed):
    for number in range(1, 16):
        shutil.copy(dataset / f"train/{number}.png", dataset / f"train/{number + 15}.png")
    export_dataset(dataset, tmp_path / "out", format="yolo", val_fraction=0.4, seed=seed)
    train, val = (
        set(read_directory_tree(tmp_path / "out/images" / split).values())
        for split in ("train", "val")
    )
    assert train and val and not train & val


def test_yolo_export_requires_two_images(tmp_path):
    builder = CocoSplitBuilder(tmp_path / "in").add_many(1)
    with pytest.raises(RcodError, match="at least two"):
        export_dataset(builder.write(), tmp_path / "out", format="yolo")
    summary = export_dataset(builder.add_many(1).write(), tmp_path / "out", format="yolo")
    assert summary.images == {"train": 1, "val": 1}


def test_no_canvas_shows_a_val_image_and_every_other_box_keeps_its_tiles(dataset, tmp_path):
    build_sfr(dataset, recipe=Recipe(grids=(2, 3), cell_size=32))
    summary = export_dataset(dataset, tmp_path / "out", format="yolo")
    assert summary.canvases_cut_again
    colors, displayed = np.array([get_annotation_color(number) for number in range(1, 31)]), []
    for canvas in (tmp_path / "out/images/train").glob("sfr-*"):
        pixels = np.asarray(Image.open(canvas))
        for center_pixel in pixels[16::32, 16::32].reshape(-1, 3):
            if center_pixel.max() > 30:
                displayed.append(str(1 + np.abs(colors - center_pixel).sum(axis=1).argmin()))
    train_stems = list_stems(dataset / "train") - list_stems(tmp_path / "out/images/val")
    assert len(train_stems) == 27 and sorted(displayed) == sorted([*train_stems, *train_stems])
    assert list_stems(tmp_path / "out/labels/train") == list_stems(tmp_path / "out/images/train")
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {
        "data.yaml",
        "images",
        "labels",
    }


@pytest.mark.parametrize("val_fraction", [None, 0.2])
def test_coco_export_has_current_canvases(dataset, tmp_path, val_fraction):
    build_sfr(dataset)
    export_dataset(dataset, tmp_path / "out", val_fraction=val_fraction)
    merged, train = (read_json(tmp_path / f"out/{name}.json") for name in ("train_sfr", "train"))
    assert get_sfr_status(tmp_path / "out") == "current"
    assert {image_info["file_name"] for image_info in merged["images"]} == set(
        read_directory_tree(tmp_path / "out/train_sfr")
    )
    assert len({annotation["id"] for annotation in merged["annotations"]}) == 4 * len(
        train["annotations"]
    )
    sources = {
        annotation["source_id"] for annotation in merged["annotations"] if "source_id" in annotation
    }
    assert sources == {annotation["id"] for annotation in train["annotations"]}


def test_canvases_can_be_omitted(dataset, tmp_path):
    build_sfr(dataset)
    run_cli("export", dataset, "--format", "voc", "--no-sfr", "-o", tmp_path / "out")
    assert len(list_stems(tmp_path / "out/JPEGImages")) == 33


def test_stale_canvases_are_reported_or_rejected(dataset, tmp_path):
    build_sfr(dataset)
    CocoSplitBuilder(dataset).add_many(29).write()
    arguments = "export", dataset, "--format", "coco", "-o", tmp_path / "out"
    assert "stale" in run_cli(*arguments, "--sfr", code=1).stderr
    assert "stale" in run_cli(*arguments).stdout
    assert not list((tmp_path / "out").rglob("*sfr*"))


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "mmdet"])
def test_image_with_an_unannotated_object_is_not_a_negative(tmp_path, format):
    root = (
        CocoSplitBuilder(tmp_path / "in")
        .add_many(3)
        .add(name="other.jpg", unboxed_object=True)
        .write()
    )
    CocoSplitBuilder(root, "test").add(name="scored.jpg", unboxed_object=True).write()
    build_sfr(root)
    assert export_dataset(root, tmp_path / "out", format=format).unboxed_images_left_out == 1
    assert not list((tmp_path / "out").rglob("other.*"))
    assert list((tmp_path / "out").rglob("scored.jpg"))


@pytest.mark.parametrize("keep_duplicates", [False, True])
def test_training_copy_of_a_test_image_is_skipped_by_default(tmp_path, keep_duplicates):
    builder = CocoSplitBuilder(tmp_path / "dataset").add_many(3)
    root = builder.add((5, 5, 40, 40), name="copy.png", duplicate_of="test/a.png").write()
    options = ["--keep-duplicates"] if keep_duplicates else []
    for arguments in (["build-sfr"], ["export", "--format", "coco", "-o", tmp_path / "out"]):
        output = run_cli(*arguments, root, *options).stdout
        assert ("Skipped 1 training image identical" in output) != keep_duplicates
    for directory in (root, tmp_path / "out"):
        tiles = read_json(directory / "train_sfr.json")["annotations"]
        assert (4 in {tile.get("source_id") for tile in tiles}) == keep_duplicates
        assert (directory / "train_sfr/copy.png").exists() == keep_duplicates


def test_canvases_that_show_a_training_copy_are_regenerated(tmp_path):
    builder = CocoSplitBuilder(tmp_path / "dataset").add_many(3)
    root = builder.add((5, 5, 40, 40), duplicate_of="test/a.png").write()
    build_sfr(root, keep_duplicates=True)
    assert export_dataset(root, tmp_path / "out").canvases_cut_again
    tiles = read_json(tmp_path / "out/train_sfr.json")["annotations"]
    assert {tile.get("source_id") for tile in tiles} == {None, 1, 2, 3}


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_in_place_save_in_an_output_does_not_change_the_source(dataset, tmp_path, format):
    original_images = read_directory_tree(dataset / "train")
    build_sfr(dataset, recipe=Recipe(grids=(4,), cell_size=16))
    export_dataset(dataset, tmp_path / "out", format=format)
    for path in (*(tmp_path / "out").rglob("*.png"), *(dataset / "train_sfr").glob("*.png")):
        path.write_bytes(b"saved in place")
    assert read_directory_tree(dataset / "train") == original_images


def test_link_option_creates_hard_links(dataset, tmp_path):
    run_cli("export", dataset, "--format", "coco", "--link", "-o", tmp_path / "out")
    assert (tmp_path / "out/train/1.png").samefile(dataset / "train/1.png")


def test_saved_review_reaches_canvases_and_export_without_rcod_review(tmp_path):
    dataset = masks_to_boxes(
        write_demo_source(tmp_path / "source", count=4), tmp_path / "d"
    ).dataset
    review(dataset, all_images=True)
    stem = "COD10K-CAM-1-Aquatic-5-Fish-1"
    for size, write_output in ((40, build_sfr), (60, export_dataset)):
        shapes = [make_shape([[10, 10], [10 + size, 10 + size]], label="Fish")]
        edit_review_file(find_review_file(dataset, stem), shapes=shapes, reviewed=True)
        write_output(dataset, tmp_path / str(size))
        split = "train_sfr" if write_output is build_sfr else "train"
        _, boxes = read_exported_boxes(tmp_path / str(size), split)[f"{stem}.jpg"]
        assert boxes == [("Fish", [10, 10, size, size])]


@pytest.mark.parametrize("seed", range(2))
def test_crop_of_an_image_stays_in_its_split(tmp_path, seed):
    images = {f"{index}.jpg": make_textured_image(index) for index in range(6)}
    images |= {f"crop-{name}": image.crop((30, 20, 290, 220)) for name, image in images.items()}
    root = make_coco_dataset(tmp_path / "dataset", train=images)
    export_dataset(root, tmp_path / "out", format="yolo", val_fraction=0.5, seed=seed)
    val_stems = list_stems(tmp_path / "out/images/val")
    assert len(val_stems) == 6 and len({stem[-1] for stem in val_stems}) == 3
