import hashlib
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coco_factory import edit_json, make_textured_image, make_valid_dataset
from helpers import read_directory_tree, run_cli, run_cli_json, save_image
from rcod_data.audit import check_dataset, write_report


@pytest.fixture
def dataset(tmp_path):
    return make_valid_dataset(tmp_path / "set")


def list_faults(dataset):
    return [(fault.kind, fault.file_name) for fault in check_dataset(dataset).faults]


def test_valid_dataset_passes_and_is_unchanged(dataset):
    before = read_directory_tree(dataset)
    assert "Checked 6 images: 0 faults, 0 leaks, 0 notes." in run_cli("check", dataset).stdout
    assert read_directory_tree(dataset) == before


ABSENT = object()


@pytest.mark.parametrize(
    ("table", "field", "value", "kind"),
    [
        ("annotations", "bbox", [8, 6, 0, 30], "empty box"),
        ("annotations", "bbox", [8, 6, -4, -4], "empty box"),
        ("annotations", "bbox", [8, 6, float("nan"), 30], "empty box"),
        ("annotations", "bbox", [281, 6, 40, 30], "box out of frame"),
        ("annotations", "bbox", [8, -1, 40, 30], "box out of frame"),
        ("annotations", "bbox", [8, 6, 40], "bad field"),
        ("annotations", "bbox", ABSENT, "missing field"),
        ("annotations", "id", 1, "repeated id"),
        ("annotations", "id", ABSENT, "missing field"),
        ("annotations", "category_id", 9, "unknown class"),
        ("annotations", "category_id", "crab", "bad field"),
        ("annotations", "area", 0, "wrong area"),
        ("annotations", "area", ABSENT, "missing field"),
        ("annotations", "iscrowd", ABSENT, "missing field"),
        ("images", "width", 321, "wrong size"),
        ("images", "width", -1, "wrong size"),
        ("images", "height", 0, "wrong size"),
        ("images", "width", 320.5, "bad field"),
        ("images", "width", ABSENT, "missing field"),
        ("images", "height", None, "bad field"),
    ],
)
def test_one_invalid_field_gives_one_fault_that_names_the_image(dataset, table, field, value, kind):
    with edit_json(dataset / "train.json") as coco:
        coco[table][1][field] = value
        if value is ABSENT:
            del coco[table][1][field]
    assert list_faults(dataset) == [(kind, "b.jpg")]


def test_rounding_at_the_image_border_is_no_fault(dataset):
    with edit_json(dataset / "train.json") as coco:
        coco["annotations"][0]["bbox"] = [280.01, -0.01, 40, 30]
    assert list_faults(dataset) == []


def test_duplicate_box_is_found_under_any_class_but_an_overlap_is_not(dataset):
    with edit_json(dataset / "train.json") as coco:
        first, second = coco["annotations"][:2]
        coco["annotations"].append(first | {"id": 8, "category_id": 2, "bbox": [8.3, 6, 40, 30]})
        coco["annotations"].append(second | {"id": 9, "bbox": [14, 6, 40, 30]})
    assert list_faults(dataset) == [("doubled box", "a.jpg")]


def test_repeated_image_id_also_orphans_its_annotation(dataset):
    with edit_json(dataset / "train.json") as coco:
        coco["images"][1]["id"] = 1
    assert list_faults(dataset) == [("repeated id", "b.jpg"), ("unknown image", None)]


@pytest.mark.parametrize("name", ["../test/x.jpg", "/x.jpg", "C:\\x.jpg", "a\0.jpg", ""])
def test_file_name_outside_the_split_is_a_fault_and_is_not_read(dataset, name):
    with edit_json(dataset / "train.json") as coco:
        coco["images"][0]["file_name"] = name
    check = check_dataset(dataset)
    assert [fault.kind for fault in check.faults] == ["bad file name"]
    assert not check.leaks


def test_invalid_files_are_all_named_in_text_and_json(dataset):
    train = dataset / "train"
    (train / "a.jpg").unlink()
    (train / "b.jpg").write_bytes((train / "b.jpg").read_bytes()[:-900])
    (train / "c.jpg").write_text("<html>Not found</html>")
    exif = Image.Exif()
    exif[274] = 6
    save_image(train / "d.jpg", make_textured_image(3), exif=exif)
    expected = [
        ("missing image", "a.jpg"),
        ("damaged image", "b.jpg"),
        ("damaged image", "c.jpg"),
        ("EXIF rotation", "d.jpg"),
    ]
    result, text = run_cli_json("check", dataset, code=1), run_cli("check", dataset, code=1).stdout
    assert [(fault["kind"], fault["file_name"]) for fault in result["faults"]] == expected
    assert all(f"train/{name}: " in text for _, name in expected)


@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(20_000)], ids=["closed", "padded"])
def test_truncated_jpeg_that_still_decodes_is_found(dataset, ending):
    path = dataset / "train/a.jpg"
    path.write_bytes(path.read_bytes()[:6000] + ending)
    assert list_faults(dataset) == [("damaged image", "a.jpg")]


def test_unusual_but_valid_jpegs_are_no_fault(dataset):
    train = dataset / "train"
    save_image(train / "a.jpg", make_textured_image(0).convert("CMYK"))
    save_image(train / "b.jpg", make_textured_image(1), progressive=True)
    (train / "c.jpg").write_bytes((train / "c.jpg").read_bytes() + b"a camera's trailer")
    padded_data = (train / "d.jpg").read_bytes().replace(b"\xff\xc4", b"\0\0\0\xff\xc4", 1)
    (train / "d.jpg").write_bytes(padded_data)
    assert list_faults(dataset) == []


def test_png_with_corrupt_data_is_found(dataset):
    data = bytearray(
        save_image(dataset / "train/a.jpg", make_textured_image(0), format="PNG").read_bytes()
    )
    del data[5000:9000]
    (dataset / "train/a.jpg").write_bytes(data)
    assert list_faults(dataset) == [("damaged image", "a.jpg")]


def test_unreadable_split_does_not_stop_the_others(dataset):
    (dataset / "train.json").write_text('{"images": [')
    (dataset / "test/x.jpg").unlink()
    assert list_faults(dataset) == [("unreadable file", None), ("missing image", "x.jpg")]


def test_class_tables_must_agree(dataset):
    with edit_json(dataset / "test.json") as coco:
        coco["categories"] = [{"id": 1, "name": "fish"}, {"id": 2, "name": "crab"}]
    [fault] = check_dataset(dataset).faults
    assert "id 1 is 'fish' here and 'crab' there" in fault.message


def test_canvases_are_stale_once_train_changes(dataset):
    shutil.copytree(dataset / "train", dataset / "train_sfr")
    train = (dataset / "train.json").read_bytes()
    info = {"sfr_source_sha256": hashlib.sha256(train).hexdigest()}
    (dataset / "train_sfr.json").write_text(json.dumps(json.loads(train) | {"info": info}))
    (dataset / "train_sfr/a.jpg").unlink()
    assert list_faults(dataset) == [("missing image", "a.jpg")]
    with edit_json(dataset / "train.json") as coco:
        coco["annotations"].pop()
    assert list_faults(dataset) == [("stale canvases", None)]


def test_notes_do_not_fail_the_check(dataset):
    shutil.copy(dataset / "train/a.jpg", dataset / "train/b.jpg")
    with edit_json(dataset / "test.json") as coco:
        coco["annotations"].pop()
        coco["images"][0]["review"] = "flagged"
    kinds = [note["kind"] for note in run_cli_json("check", dataset)["notes"]]
    assert kinds == ["class with no test image", "still flagged", "repeated photo"]


def test_control_characters_in_names_do_not_reach_the_terminal(dataset):
    with edit_json(dataset / "train.json") as coco:
        coco["images"][0]["file_name"] = "\x1b[2Jgone.jpg"
    assert "\\x1b[2Jgone.jpg" in run_cli("check", dataset, code=1).stdout


def test_directory_that_is_no_dataset_is_an_error(tmp_path):
    assert "rcod masks2boxes" in run_cli("check", tmp_path, code=1).stderr


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
FIELDS = [
    *(("images", field) for field in ("id", "file_name", "width", "review")),
    *(("annotations", field) for field in ("id", "image_id", "category_id", "bbox", "area")),
    *(("categories", field) for field in ("id", "name")),
]


def test_any_value_in_any_field_gives_issues_and_a_page(dataset):
    valid_text = (dataset / "test.json").read_text()
    (dataset / "train.json").unlink()

    @given(st.sampled_from(FIELDS), SCALARS | st.lists(SCALARS, min_size=4, max_size=4))
    def check_field(field, value):
        coco = json.loads(valid_text)
        coco[field[0]][0][field[1]] = value
        (dataset / "test.json").write_text(json.dumps(coco))
        assert write_report(dataset, thumbnails=1).images == 2

    check_field()


def test_train_split_without_a_usable_box_is_a_fault(dataset):
    with edit_json(dataset / "train.json") as coco:
        coco["annotations"].clear()
    assert list_faults(dataset) == [("no usable box", None)]


def test_split_whose_boxes_are_all_on_missing_images_has_no_usable_box(dataset):
    shutil.rmtree(dataset / "test")
    assert list_faults(dataset)[-1] == ("no usable box", None)


def test_test_split_may_withhold_its_annotations(dataset):
    with edit_json(dataset / "test.json") as coco:
        del coco["annotations"]
    result = check_dataset(dataset)
    assert result.ok
    assert "no annotations" in {note.kind for note in result.notes}


def test_crowd_region_may_coincide_with_a_box(dataset):
    with edit_json(dataset / "train.json") as coco:
        coco["annotations"].append(coco["annotations"][0] | {"id": 9, "iscrowd": 1})
    assert list_faults(dataset) == []
