import json
import shutil

import pytest

from coco_factory import make_coco_dataset, make_textured_image, read_json
from rcod_data.audit import check_dataset, drop_leaks, write_report

LAYOUTS = {
    "valid": ("{}.json", "{}", "valid"),
    "roboflow": ("{}/_annotations.coco.json", "{}", "valid"),
    "coco 2017": ("annotations/instances_{}2017.json", "{}2017", "val"),
}


def convert_to_roboflow(coco):
    """Number from 0, and add the unused root category."""
    root = {"id": 0, "name": "crab", "supercategory": "none"}
    coco["categories"] = [root] + [item | {"supercategory": "crab"} for item in coco["categories"]]
    for record in coco["images"] + coco["annotations"]:
        record |= {key: record[key] - 1 for key in ("id", "image_id") if key in record}


def convert_to_string_ids(coco):
    for record in coco["images"] + coco["annotations"]:
        record |= {key: f"clip_{record[key]}" for key in ("id", "image_id") if key in record}


@pytest.fixture(params=LAYOUTS)
def layout(request, tmp_path):
    """The dataset, and the relative paths of the val split's COCO file and image directory."""
    file_pattern, directory_pattern, val_name = LAYOUTS[request.param]
    images = {f"{seed}.jpg": make_textured_image(seed) for seed in range(4)}
    train, val = dict(list(images.items())[:2]), dict(list(images.items())[2:])
    dataset = make_coco_dataset(tmp_path / "set", **{"train": train, val_name: val})
    for name in ("train", val_name):
        coco = read_json(dataset / f"{name}.json")
        (convert_to_roboflow if request.param == "roboflow" else convert_to_string_ids)(coco)
        (dataset / f"{name}.json").unlink()
        (dataset / name).rename(dataset / directory_pattern.format(name))
        (dataset / file_pattern.format(name)).parent.mkdir(exist_ok=True)
        (dataset / file_pattern.format(name)).write_text(json.dumps(coco))
    return dataset, file_pattern.format(val_name), directory_pattern.format(val_name)


def test_valid_dataset_has_no_fault(layout):
    result = check_dataset(layout[0])
    assert (result.ok, result.images) == (True, {"train": 2, "val": 2})
    assert "unused classes" not in {note.kind for note in result.notes}


def test_messages_name_the_real_files(layout):
    dataset, coco_file, image_directory = layout
    (dataset / image_directory / "2.jpg").unlink()
    [fault] = check_dataset(dataset).faults
    assert fault.message.startswith(f"{image_directory}/2.jpg: does not exist")
    (dataset / coco_file).write_text("{")
    [fault] = check_dataset(dataset).faults
    assert fault.message.startswith(f"{coco_file}: is truncated")


def test_leak_is_named_and_dropped(layout, tmp_path):
    dataset, _, image_directory = layout
    shutil.copy(next(dataset.glob("train*/0.jpg")), dataset / image_directory / "2.jpg")
    result = drop_leaks(dataset, tmp_path / "copy")
    assert result.dropped[0].message.endswith(f"is identical to {image_directory}/2.jpg")
    assert (result.ok, result.images) == (True, {"train": 1, "val": 2})


def test_report_scores_results_on_the_val_split(layout, tmp_path):
    dataset, coco_file, _ = layout
    detections = [record | {"score": 1} for record in read_json(dataset / coco_file)["annotations"]]
    (tmp_path / "results.json").write_text(json.dumps(detections))
    report = write_report(dataset, results=tmp_path / "results.json", split="valid")
    assert (report.faults, report.thumbnails, report.mAP) == (0, 4, pytest.approx(1))
