"""Classes from semantic maps and from subdirectories, and masks in less common forms."""

import json

import numpy as np
import pytest
from PIL import Image

from conversion_helpers import DEFAULT_BOX, read_boxes, read_classes
from helpers import make_mask, read_exported_boxes, save_image, save_pairs, save_plain_image
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError

BOXES = [5, 5, 30, 30], [35, 5, 30, 30], [120, 85, 30, 30]


@pytest.fixture
def directories(tmp_path):
    """One image whose semantic map has two separate regions of 1, and one region of 2."""
    save_pairs(tmp_path / "images", tmp_path / "maps", "a", make_mask(*BOXES, values=[1, 2, 1]))
    return {"images": tmp_path / "images", "semantic": tmp_path / "maps"}


@pytest.mark.parametrize("text", ["fish\ncrab\n", "background\nfish\ncrab\n", "2,crab\n1,fish\n"])
def test_semantic_values_are_named_by_the_class_list(tmp_path, dataset, directories, text):
    (tmp_path / "classes.txt").write_text(text)
    masks_to_boxes(output=dataset, classes=tmp_path / "classes.txt", **directories)
    (tmp_path / "classes.txt").unlink()
    masks_to_boxes(output=dataset)
    expected = [("crab", BOXES[1]), ("fish", BOXES[0]), ("fish", BOXES[2])]
    assert read_exported_boxes(dataset)["a.jpg"][1] == expected
    categories = json.loads((dataset / "train.json").read_text())["categories"]
    assert categories == [{"id": 1, "name": "fish"}, {"id": 2, "name": "crab"}]


def test_named_value_255_is_a_class(tmp_path, dataset, directories):
    save_pairs(*directories.values(), "a", make_mask(BOXES[0], BOXES[2], values=[128, 255]))
    (tmp_path / "classes.txt").write_text("128 fish\n255 crab\n")
    masks_to_boxes(output=dataset, classes=tmp_path / "classes.txt", **directories)
    assert read_classes(dataset) == {"a.jpg": ["crab", "fish"]}


def test_value_without_a_name_skips_its_image(tmp_path, dataset, directories):
    with pytest.raises(RcodError, match="--semantic requires --classes"):
        masks_to_boxes(output=dataset, **directories)
    save_pairs(*directories.values(), "b", make_mask(DEFAULT_BOX, values=[1]))
    (tmp_path / "classes.txt").write_text("fish\n")
    result = masks_to_boxes(output=dataset, classes=tmp_path / "classes.txt", **directories)
    assert (
        "a.png: --classes has no name for the value 2. It has 1 = fish" in result.skipped[0].message
    )
    assert read_classes(dataset) == {"b.jpg": ["fish"]}


@pytest.mark.parametrize("option", ["masks", "instances"])
def test_semantic_map_in_another_role_gets_a_hint(dataset, directories, option):
    result = masks_to_boxes(output=dataset, **{option: directories.pop("semantic")}, **directories)
    assert result.counts.flagged == 1 and "--semantic DIR --classes FILE" in result.notes[0]


@pytest.mark.parametrize("layout", ["{kind}/{label}", "{label}/{kind}"])
def test_labels_from_subdirectories(tmp_path, dataset, layout):
    def save_class(label):
        kinds = ("images", "masks")
        save_pairs(*(tmp_path / "source" / layout.format(kind=k, label=label) for k in kinds), "1")

    save_class("owl")
    save_class("sea horse")
    masks_to_boxes(tmp_path / "source", dataset, labels="directories")
    save_class("bat")
    masks_to_boxes(output=dataset)
    assert read_classes(dataset) == {
        f"{name}/1.jpg": [name] for name in ("bat", "owl", "sea horse")
    }


def test_labels_from_subdirectories_requires_subdirectories(convert_nc4k):
    with pytest.raises(RcodError, match="no image is in a subdirectory"):
        convert_nc4k(labels="directories")


def test_image_directory_as_labels_gets_a_hint(tmp_path, convert_nc4k):
    with pytest.raises(RcodError, match="--labels directories"):
        convert_nc4k(labels=tmp_path / "nc4k")


def test_each_instance_file_gets_a_box(tmp_path, dataset):
    save_plain_image(tmp_path / "images/a.jpg")
    for number, box in enumerate(BOXES[:2], 1):
        save_image(tmp_path / f"masks/a_{number}.png", make_mask(box))
    masks_to_boxes(tmp_path, dataset)
    assert read_boxes(dataset) == {"a.jpg": list(BOXES[:2])}


def test_images_are_stored_in_portable_formats_or_named_as_unsupported(tmp_path, dataset):
    formats = {"a.jfif": "JPEG", "b.gif": "GIF", "c.avif": "AVIF", "d.heic": "JPEG", "e": "PNG"}
    (tmp_path / "masks").mkdir()
    for name, image_format in formats.items():
        save_plain_image(tmp_path / "images" / name, format=image_format)
    (tmp_path / "images/f.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    for stem in "abcdef":
        np.save(tmp_path / f"masks/{stem}.npy", make_mask(DEFAULT_BOX) > 0)
    result = masks_to_boxes(tmp_path, dataset)
    stored_formats = {
        name: Image.open(dataset / "train" / name).format for name in read_boxes(dataset)
    }
    assert stored_formats == {
        "a.jpg": "JPEG",
        "b.png": "PNG",
        "c.png": "PNG",
        "d.jpg": "JPEG",
        "e.png": "PNG",
    }
    for stored_name, name in (("a.jpg", "a.jfif"), ("d.jpg", "d.heic")):
        assert (dataset / "train" / stored_name).read_bytes() == (
            tmp_path / "images" / name
        ).read_bytes()
    (skipped,) = result.skipped
    assert "f.heic" in skipped.message and "HEI" in skipped.message
