"""Each format is read back by a third-party reader: pycocotools, globox or PyYAML."""

import shutil

import globox
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from coco_factory import CocoSplitBuilder, get_annotation_color, make_exif, read_json
from helpers import read_directory_tree, run_cli, run_cli_json
from rcod_data.boxes import Box
from rcod_data.export import copy_coco, export_dataset
from rcod_data.formats import yolo

NAMES = {7: "Crab", 3: "Owl", 90: "Moth"}


@pytest.fixture
def dataset(tmp_path):
    root = tmp_path / "dataset"
    train = (
        CocoSplitBuilder(root)
        .add((10, 20, 30, 40), (100, 0, 60, 100), name="a.png")
        .add(name="none.jpg")
    )
    train.add((0, 0, 1, 1), name="sub/a.png").add((50, 50, 20, 20), name="A.jpg").write()
    CocoSplitBuilder(root, "val", first_id=20).add((5, 5, 50, 50), name="v.png").write()
    return CocoSplitBuilder(root, "test", first_id=30).add((7, 8, 19, 21), name="a.png").write()


def read_coco_boxes(dataset, split):
    coco = COCO(dataset / f"{split}.json")
    return sorted(
        sorted(
            (NAMES[annotation["category_id"]], *annotation["bbox"])
            for annotation in coco.imgToAnns[image]
        )
        for image in coco.imgs
    )


def read_yolo(directory, split):
    data = yaml.safe_load((directory / "data.yaml").read_text())
    actual = []
    for image in (directory / data[split]).iterdir():
        labels = directory / "labels" / split / f"{image.stem}.txt"
        boxes = globox.Annotation.from_yolo_v5(labels, image_size=Image.open(image).size).boxes
        actual.append(
            sorted((data["names"][int(box.label)], *np.round(box.ltwh, 3)) for box in boxes)
        )
    return sorted(actual)


def read_voc(directory, split):
    actual = []
    for stem in (directory / f"ImageSets/Main/{split}.txt").read_text("utf-8").split():
        annotation = globox.Annotation.from_xml(directory / f"Annotations/{stem}.xml")
        image = Image.open(directory / "JPEGImages" / annotation.image_id)
        assert (image.format, image.size) == ("JPEG", annotation.image_size)
        # globox gives the numbers as written, and VOC counts from 1.
        boxes = (
            (box.label, box.xmin - 1, box.ymin - 1, box.width + 1, box.height + 1)
            for box in annotation.boxes
        )
        actual.append(sorted(boxes))
    return sorted(actual)


@pytest.mark.parametrize(
    ("format", "read"),
    [("coco", read_coco_boxes), ("mmdet", read_coco_boxes), ("yolo", read_yolo), ("voc", read_voc)],
)
def test_moved_export_has_every_image_and_box(dataset, tmp_path, format, read):
    expected_boxes = {split: read_coco_boxes(dataset, split) for split in ("train", "val", "test")}
    summary = run_cli_json("export", dataset, "--format", format, "-o", tmp_path / "out")
    assert summary["images"] == {"train": 4, "val": 1, "test": 1}
    shutil.rmtree(dataset)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert {split: read(moved, split) for split in expected_boxes} == expected_boxes
    assert not any(path.is_symlink() for path in moved.rglob("*"))


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "mmdet"])
def test_output_does_not_depend_on_jobs_or_path(dataset, tmp_path, format):
    for jobs in (1, 4):
        export_dataset(dataset, tmp_path / str(jobs), format=format, jobs=jobs)
    assert read_directory_tree(tmp_path / "1") == read_directory_tree(tmp_path / "4")


@given(st.integers(0, 5000), st.integers(0, 3000), st.integers(1, 1000), st.integers(1, 1000))
def test_yolo_line_is_accurate_to_a_thousandth_of_a_pixel(x, y, width, height):
    line = yolo.encode_labels([(4, Box.from_coco([x, y, width, height]))], 6000, 4000).decode()
    box = globox.BoundingBox.from_yolo_v5(line, image_size=(6000, 4000))
    assert box.label == "4" and box.ltwh == pytest.approx((x, y, width, height), abs=1e-3)


def test_boxes_are_clipped_and_crowds_are_dropped_or_difficult(tmp_path):
    boxes = (150, -9, 40, 29), {"bbox": [1, 1, 9, 9], "iscrowd": 1}, (5, 5, 0, 0)
    root = CocoSplitBuilder(tmp_path / "in", "test").add(*boxes).write()
    assert export_dataset(root, tmp_path / "yolo", format="yolo").annotations_left_out == 2
    assert read_yolo(tmp_path / "yolo", "test") == [[("Owl", 150, 0, 10, 20)]]
    assert yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["val"] is None
    assert export_dataset(root, tmp_path / "voc", format="voc").annotations_left_out == 1
    assert (tmp_path / "voc/Annotations/1.xml").read_text().count("<difficult>1<") == 1


@pytest.mark.parametrize(("format", "read"), [("yolo", read_yolo), ("voc", read_voc)])
@pytest.mark.parametrize("name", ["no", "007", "a: <b> & 'c' #d", "枯叶蝶"])
def test_class_and_file_names_stay_text(tmp_path, format, read, name):
    builder = CocoSplitBuilder(tmp_path / "in", "test", categories=[{"id": 1, "name": name}])
    root = builder.add((1, 2, 3, 4), name=".my crab & 蟹.v2.gif").write()
    export_dataset(root, tmp_path / "out", format=format)
    assert read(tmp_path / "out", "test") == [[(name, 1, 2, 3, 4)]]


def test_classes_are_matched_by_name_across_splits(tmp_path):
    root = CocoSplitBuilder(tmp_path / "in").add_many(4).write()
    CocoSplitBuilder(root, "test", categories=[{"id": 3, "name": "Moth"}]).add((1, 2, 3, 4)).write()
    export_dataset(root, tmp_path / "yolo", format="yolo")
    assert read_yolo(tmp_path / "yolo", "test") == [[("Moth", 1, 2, 3, 4)]]
    export_dataset(root, tmp_path / "mmdet", format="mmdet")
    train, test = (COCO(tmp_path / f"mmdet/{split}.json").cats for split in ("train", "test"))
    assert [c["name"] for c in train.values()] == [c["name"] for c in test.values()]
    assert (train[90]["name"], test[3]["name"]) == ("Moth", "Moth")


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_rotated_image_is_stored_transposed(tmp_path, format):
    rotation = {
        "stored": lambda image: image.rotate(90, expand=True),
        "options": {"exif": make_exif(6)},
    }
    root = (
        CocoSplitBuilder(tmp_path / "in", "test")
        .add((8, 8, 40, 30), name="a.jpg", **rotation)
        .write()
    )
    export_dataset(root, tmp_path / "out", format=format)
    image = Image.open(next((tmp_path / "out").rglob("a.jpg")))
    assert image.size == (160, 120) and not image.getexif()
    assert image.getpixel((28, 24)) == pytest.approx(get_annotation_color(1), abs=8)


def test_copy_coco_omits_the_listed_images_and_keeps_unknown_fields(tmp_path):
    builder = CocoSplitBuilder(tmp_path / "in").add((1, 1, 9, 9))
    root = builder.add(
        {"bbox": [2, 2, 5, 5], "area": 11, "keypoints": [3, 3, 2]}, license=4
    ).write()
    CocoSplitBuilder(root, "test").add((1, 1, 9, 9)).write()
    before = read_directory_tree(root)
    assert copy_coco(root, tmp_path / "out", without={("train", 1)}).images == {
        "train": 1,
        "test": 1,
    }
    copy = read_json(tmp_path / "out/train.json")
    assert copy["images"] == builder.coco["images"][1:]
    assert copy["annotations"] == [builder.coco["annotations"][1] | {"iscrowd": 0}]
    assert set(read_directory_tree(tmp_path / "out")) == set(before) - {"train/1.png"}
    assert read_directory_tree(root) == before


def test_invalid_images_are_skipped_and_reported(tmp_path):
    builder = (
        CocoSplitBuilder(tmp_path / "in")
        .add((1, 1, 9, 9))
        .add(name="gone.png")
        .add(name="../up.png")
    )
    (builder.write() / "train/gone.png").unlink()
    process = run_cli("export", tmp_path / "in", "--format", "coco", "-o", tmp_path / "out", code=1)
    assert "gone.png" in process.stdout and "../up.png" in process.stdout
    assert set(read_directory_tree(tmp_path / "out")) == {"train.json", "train/1.png"}
