"""Conversion of real COD10K masks and file names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage.measure import label, regionprops

from helpers import (
    get_shared_path,
    make_mask,
    read_exported_boxes,
    run_cli,
    run_cli_json,
    save_image,
    save_plain_image,
)
from rcod_data.sources.class_lists import read_class_list


def test_papers_rule_equals_scikit_image_and_scores_ap_1(tmp_path):
    source = get_shared_path("data/cod10k")
    run_cli("masks2boxes", source, "-o", tmp_path, "--group", "none")
    exported = read_exported_boxes(tmp_path)
    assert len(exported) == 43
    for name, (_, boxes) in exported.items():
        mask = np.asarray(Image.open(source / "GT_Object" / f"{Path(name).stem}.png")) > 127
        regions = (region.bbox for region in regionprops(label(mask, connectivity=2)))
        expected = sorted([x0, y0, x1 - x0, y1 - y0] for y0, x0, y1, x1 in regions)
        assert [bbox for _, bbox in boxes] == expected

    ground_truth = COCO(tmp_path / "train.json")
    annotations = json.loads((tmp_path / "train.json").read_text())["annotations"]
    evaluator = COCOeval(
        ground_truth,
        ground_truth.loadRes([{**annotation, "score": 1} for annotation in annotations]),
        "bbox",
    )
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[0] == pytest.approx(1)


def test_full_size_cod10k_gives_the_papers_table(tmp_path):
    names = {
        split: [
            name.rpartition("/")[2]
            for name in get_shared_path(f"data/names/{split.lower()}.txt").read_text().split()
            if "COD10K-CAM" in name
        ]
        for split in ("Train", "Test")
    }
    image_path = save_plain_image(tmp_path / "image.jpg")
    mask_paths = (
        save_image(tmp_path / "0.png", make_mask()),
        save_image(tmp_path / "1.png", make_mask([9, 9, 50, 40])),
    )
    for split, total in (("Train", 6000), ("Test", 4000)):
        non_camouflaged = [
            f"COD10K-NonCAM-1-Amphibian-{n}" for n in range(total - len(names[split]))
        ]
        for directory in ("Image", "GT_Object"):
            (tmp_path / split / directory).mkdir(parents=True)
        for stem in names[split] + non_camouflaged:
            os.link(image_path, tmp_path / split / "Image" / f"{stem}.jpg")
            os.link(
                mask_paths["NonCAM" not in stem], tmp_path / split / "GT_Object" / f"{stem}.png"
            )
    counts = run_cli_json("masks2boxes", cwd=tmp_path)["counts"]
    assert counts["classes"] == 68
    assert counts["splits"] == {
        "train": {"classes": 68, "images": 6000, "boxes": 3040 - 29},
        "test": {"classes": 68, "images": 4000, "boxes": 2026 - 15},
    }
    assert counts["without_box"] == {"NonCAM": 4934, "Other": 44}


@pytest.mark.parametrize("name", ["cod10k", "nc4k", "camo"])
def test_built_in_class_lists_are_the_authors(name):
    assert (
        read_class_list(name).names
        == get_shared_path(f"data/classes/{name}.txt").read_text().splitlines()
    )
