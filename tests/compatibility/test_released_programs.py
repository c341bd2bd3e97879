"""The Python examples in the manual of release 0.1.0 still run, with the same attribute names."""

import json

import numpy as np
import pytest

from rcod_data.audit import check_dataset, drop_leaks, restore_leaks, write_report
from rcod_data.boxes import Box
from rcod_data.dataset import dataset_status, masks_to_boxes
from rcod_data.demo import write_demo_source
from rcod_data.errors import RcodError
from rcod_data.evaluation import evaluate_results
from rcod_data.export import copy_coco, export_dataset
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.grouping import group_pieces, one_box_per_piece
from rcod_data.review import review
from rcod_data.sfr import Recipe, build_sfr, render_canvases


def test_grouping_example():
    mask = np.zeros((480, 640), np.uint8)
    mask[170:310, 150:450] = 255
    mask[:, 310:330] = 0
    grouping = group_pieces(Foreground.of(mask), flag_risk=0.12)
    assert grouping.objects[0].box.to_coco() == [150, 170, 300, 140]
    assert len(grouping.objects[0].pieces) == 2
    assert "merged" in grouping.flags[0].reason
    assert len(one_box_per_piece(Foreground.of(mask)).objects) == 2


def test_online_sfr_example():
    images, boxes = [np.zeros((480, 640, 3), np.uint8)], [[Box.from_coco([40, 60, 300, 120])]]
    canvas = render_canvases(images, boxes, Recipe(), seed=0)[0]
    (label,) = canvas.labels
    assert canvas.pixels.shape == (400, 400, 3)
    assert (label.photo, label.index, label.box.width) == (0, 0, 200)


def test_dataset_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(write_demo_source(tmp_path, count=8))
    result = masks_to_boxes(".", "rcod-dataset", flag_risk=0.05)
    assert result.counts.splits["train"].boxes >= 6 and not result.skipped
    assert review("rcod-dataset").staged == dataset_status("rcod-dataset").flagged
    summary = build_sfr("rcod-dataset", recipe=Recipe(grids=(2, 3), margin=0.1), seed=1)
    assert summary.file.is_file() and set(summary.canvases) == {2, 3} and not summary.skipped
    export = export_dataset("rcod-dataset", "yolo", format="yolo", sfr=False)
    assert sum(export.images.values()) == 8 and not export.skipped
    assert copy_coco("rcod-dataset", "smaller", without={("train", 1)}).images["train"] == 5

    annotations = json.loads((tmp_path / "rcod-dataset/test.json").read_bytes())["annotations"]
    (tmp_path / "results.json").write_text(json.dumps([a | {"score": 1} for a in annotations]))
    scores = evaluate_results("rcod-dataset", "results.json", split="test")
    per_class = {metrics.name: metrics.mAP for metrics in scores.per_class}
    assert [scores.mAP, scores.class_agnostic.AP50, per_class["Fish"]] == pytest.approx([1, 1, 1])
    report = write_report("rcod-dataset", "report.html", results="results.json")
    assert (report.faults, report.leaks, report.mAP) == (0, 0, pytest.approx(1))
    assert report.file.is_file()
    with pytest.raises(RcodError):
        review("missing")


def test_leak_examples(imported_dataset):
    assert restore_leaks(imported_dataset) == 1
    (leak,) = check_dataset(imported_dataset).leaks
    assert leak.identical and "Fish-19" in leak.file_name and "Fish-15" in leak.other_file_name
    build_sfr(imported_dataset)
    result = drop_leaks(imported_dataset)
    assert len(result.dropped) == 1 and not result.leaks and isinstance(result.ok, bool)
