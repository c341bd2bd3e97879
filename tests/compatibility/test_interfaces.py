"""The `--json` keys and the documented Python names of release 0.1.0."""

import inspect
from importlib import import_module

import pytest

from helpers import run_cli_json

METRIC_KEYS = "mAP AP50 AP75 APs APm APl class_agnostic per_class images detections"
JSON_KEYS = {
    "review dataset": "folder counts changes staged suggested skipped window_problem notes",
    "masks2boxes source -o new --invert": "dataset counts spare_masks skipped notes",
    "check dataset": "dataset ok images faults leaks notes dropped skipped",
    "build-sfr dataset": "file preview originals boxes unused_boxes canvases skipped",
    "export dataset --format voc -o voc": "output format images classes canvases skipped "
    "val_cut_from_train canvases_cut_again stale_canvases_left_out unboxed_images_left_out "
    "annotations_left_out",
    "report dataset": "file megabytes images thumbnails faults leaks notes mAP",
    "eval dataset --results run-seeds/seed-5/detections/test.json": f"{METRIC_KEYS} split flagged "
    "held_out unknown_class_detections",
    "eval dataset --run run-seeds": f"{METRIC_KEYS} std per_seed parameters flops results skipped",
    "train dataset -o run-seeds --resume": "run settings device images offline_canvases "
    "kept_epochs losses split scores skipped flagged held_out",
    "predict run-seeds source/images": "file photos skipped",
}
PARAMETERS = {
    "audit.check_dataset": "dataset against jobs",
    "audit.drop_leaks": "dataset output against jobs",
    "audit.restore_leaks": "dataset",
    "audit.write_report": "dataset output run results split thumbnails quick jobs",
    "boxes.Box": "x0 y0 x1 y1",
    "dataset.dataset_status": "dataset",
    "dataset.masks_to_boxes": "source output images masks instances set_name group flag_risk "
    "invert classes labels split_from test_fraction val_fraction resplit seed jobs",
    "demo.run_demo": "output seed",
    "evaluation.evaluate_results": "dataset results split",
    "evaluation.find_results": "run split",
    "evaluation.read_results": "split",
    "evaluation.score_detections": "detections",
    "export.copy_coco": "dataset output without jobs",
    "export.export_dataset": "dataset output format sfr val_fraction seed jobs",
    "masks.grouping.group_pieces": "flag_risk",
    "masks.grouping.one_box_per_piece": "foreground",
    "review.review": "dataset labelme all_images classes suggest suggest_from",
    "sfr.Recipe": "grids cell_size boxes_per_batch canvas_size margin keep_aspect",
    "sfr.build_sfr": "dataset output recipe seed quality jobs",
    "sfr.plan_canvases": "box_count recipe seed",
    "sfr.render_canvases": "photos boxes recipe seed",
    "train.evaluate_run": "dataset run split device",
    "train.predict": "run images output threshold pictures device",
    "train.run_settings": "run",
    "train.train": "dataset run settings resume device",
}


@pytest.mark.parametrize("command", JSON_KEYS)
def test_json_summary_has_the_released_keys(released, imported_dataset, command):
    summary = run_cli_json(*command.split(), cwd=released, code=None)
    assert summary.keys() >= {*JSON_KEYS[command].split(), "next"}


@pytest.mark.parametrize("name", PARAMETERS)
def test_documented_callable_has_the_released_parameters(name):
    module_name, _, attribute = name.rpartition(".")
    function = getattr(import_module(f"rcod_data.{module_name}"), attribute)
    expected = PARAMETERS[name].split()
    assert [key for key in inspect.signature(function).parameters if key in expected] == expected
