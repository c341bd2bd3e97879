"""COCO datasets as other tools write them."""

import json
import math

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from coco_factory import CATEGORIES, CocoSplitBuilder, read_json
from helpers import read_directory_tree, run_cli_json
from rcod_data.coco_dataset import get_sfr_status, open_split
from rcod_data.errors import RcodError
from rcod_data.export import export_dataset
from rcod_data.sfr import Recipe, build_sfr

SMALL_RECIPE = Recipe(grids=(2,), cell_size=16)
LAYOUTS = {
    "valid": ("valid", "{}.json", "{}"),
    "capitalized": ("Validation", "{}.json", "{}"),
    "roboflow": ("valid", "{0}/_annotations.coco.json", "{}"),
    "coco-2017": ("val", "annotations/instances_{}2017.json", "{}2017"),
    "coco-2017-images": ("val", "annotations/instances_{}2017.json", "images/{}2017"),
    "annotations": ("val", "annotations/{}.json", "images/{}"),
}


def write_layout(root, val_name, file_pattern, directory_pattern):
    for name, first_id, image_count in (("train", 1, 4), (val_name, 20, 3), ("test", 40, 2)):
        CocoSplitBuilder(root, name, first_id=first_id).add_many(image_count).write()
        for source, pattern in ((name, directory_pattern), (f"{name}.json", file_pattern)):
            target = root / pattern.format(name)
            target.parent.mkdir(exist_ok=True)
            (root / source).rename(target)
    return root


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_read_by_build_sfr_and_export(tmp_path, layout):
    dataset = write_layout(tmp_path / "dataset", *LAYOUTS[layout])
    original_files = read_directory_tree(dataset)
    assert build_sfr(dataset, recipe=SMALL_RECIPE).boxes == 4
    assert get_sfr_status(dataset) == "current"
    summary = export_dataset(dataset, tmp_path / "yolo", format="yolo")
    assert summary.images == {"train": 4, "val": 3, "test": 2}
    assert (summary.canvases, summary.skipped, summary.val_cut_from_train) == (1, [], False)
    val = open_split(dataset, "valid")
    assert (val.name, val.dataset) == ("val", dataset)
    assert original_files.items() <= read_directory_tree(dataset).items()
    with pytest.raises(RcodError, match="is inside"):
        export_dataset(dataset, open_split(dataset, "val").image_directory / "output")


def test_two_files_for_one_split_are_named(tmp_path):
    for name in ("valid", "validation"):
        CocoSplitBuilder(tmp_path, name).add_many(1).write()
    with pytest.raises(RcodError, match=r"valid\.json, .*validation\.json"):
        open_split(tmp_path, "val")


def test_unused_roboflow_root_category_is_not_a_class(tmp_path):
    builder = CocoSplitBuilder(tmp_path).add_many(3)
    builder.coco["categories"] = [
        {"id": 0, "name": "Crab", "supercategory": "none"},
        *(category | {"supercategory": "Crab"} for category in CATEGORIES),
    ]
    assert open_split(builder.write(), "train").coco.get_class_names().keys() == {3, 7, 90}
    builder.add({"bbox": [1, 1, 9, 9], "category_id": 0})
    assert 0 in open_split(builder.write(), "train").coco.get_class_names()


def test_string_ids_are_kept_and_pycocotools_scores_the_result(tmp_path):
    builder = CocoSplitBuilder(tmp_path / "dataset").add_many(3)
    for image, annotation in zip(builder.coco["images"], builder.coco["annotations"], strict=True):
        image["id"] = annotation["image_id"] = f"clip7_{image['id']:04}"
    build_sfr(builder.write(), recipe=SMALL_RECIPE)
    export_dataset(builder.root, tmp_path / "export")
    coco = COCO(tmp_path / "export/train_sfr.json")
    assert "clip7_0001" in coco.imgs
    results = [annotation | {"score": 1} for annotation in coco.dataset["annotations"]]
    evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_numeric_string_id_matches_the_same_integer(tmp_path):
    builder = CocoSplitBuilder(tmp_path).add_many(2)
    builder.coco["images"][0]["id"] = "1"
    builder.coco["annotations"][1]["image_id"] = "2"
    assert build_sfr(builder.write(), recipe=SMALL_RECIPE).boxes == 2


def test_build_sfr_keeps_unknown_fields(tmp_path):
    builder = CocoSplitBuilder(tmp_path, categories=[{"id": 1, "name": "moth", "color": "#fff"}])
    builder.add({"bbox": [2, 2, 50, 50], "attributes": {"occluded": True}}, license=4, extra={})
    builder.coco["videos"] = [{"id": 1}]
    coco = read_json(build_sfr(builder.write(), recipe=SMALL_RECIPE).file)
    for key in ("images", "annotations", "categories", "videos"):
        assert builder.coco[key][0].items() <= coco[key][0].items()


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_numbers_never_reach_the_output(tmp_path, value):
    builder = CocoSplitBuilder(tmp_path / "dataset").add_many(3)
    builder.coco["annotations"][0]["bbox"][2] = value
    builder.coco["annotations"][1]["area"] = value
    assert build_sfr(builder.write(), recipe=SMALL_RECIPE).unused_boxes == 1
    assert export_dataset(builder.root, tmp_path / "export").annotations_left_out == 1
    for root in (builder.root, tmp_path / "export"):
        json.loads((root / "train_sfr.json").read_bytes(), parse_constant=pytest.fail)
        assert open_split(root, "train_sfr").coco.annotations[0].area == 2400


@pytest.mark.parametrize("split", ["train", "test"])
def test_export_rejects_a_split_without_a_usable_box(tmp_path, split):
    root = CocoSplitBuilder(tmp_path / "dataset", split).add((500, 5, 9, 9), (5, 5, 0, 0)).write()
    with pytest.raises(RcodError, match=f"{split}.json: has no readable image with a usable box"):
        export_dataset(root, tmp_path / "export")


def test_directory_with_only_desktop_files_counts_as_empty(tmp_path):
    root = CocoSplitBuilder(tmp_path / "dataset").add_many(2).write()
    for directory in (tmp_path / "export", root / "train_sfr"):
        directory.mkdir()
        (directory / ".DS_Store").write_bytes(b"finder")
    build_sfr(root, recipe=SMALL_RECIPE)
    assert run_cli_json("export", root, "--format", "coco", "-o", tmp_path / "export")["canvases"]
