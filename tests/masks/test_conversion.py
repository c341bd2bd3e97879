"""Masks through `masks2boxes`, and against the stored results of release 0.1.0."""

import json
import re

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import (
    PROJECT,
    get_shared_path,
    make_mask,
    read_exported_boxes,
    run_cli,
    save_image,
    save_pairs,
    save_plain_image,
)
from mask_factory import get_boxes, propose
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError
from rcod_data.masks.proposals import MaskOptions, MaskPaths, propose_boxes

BOX = [40, 24, 64, 48]
MASK = make_mask(BOX)


def convert(root, **options):
    return masks_to_boxes(
        output=root / "out", images=root / "images", masks=root / "masks", **options
    )


def read_boxes(root, file_name="a.jpg"):
    review_status, boxes = read_exported_boxes(root / "out")[file_name]
    return review_status, [bbox for _, bbox in boxes]


@pytest.mark.parametrize("stem", ["a.b.c", "two words", "蟹-краб", "-x"])
def test_unusual_names_are_read(tmp_path, stem):
    save_plain_image(tmp_path / "images" / f"{stem}.JPG")
    save_image(tmp_path / "masks" / f"{stem}_mask.PNG", MASK)
    convert(tmp_path)
    assert read_boxes(tmp_path, f"{stem}.JPG")[1] == [BOX]


def test_invalid_mask_is_named_and_the_other_images_are_written(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", ["a", "invalid"])
    path = tmp_path / "masks/invalid.png"
    path.write_bytes(path.read_bytes()[:70])
    process = run_cli("masks2boxes", "-o", "out", cwd=tmp_path, code=1)
    assert re.search("masks/invalid.png: .*truncated", process.stdout)
    assert list(read_exported_boxes(tmp_path / "out")) == ["a.jpg"]


def test_rotated_image_is_stored_upright_with_its_box(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    save_image(tmp_path / "images/a.jpg", MASK, exif=exif)
    save_image(tmp_path / "masks/a.png", MASK)
    convert(tmp_path)
    with Image.open(tmp_path / "out/train/a.jpg") as stored:
        assert stored.size == (120, 160) and 274 not in stored.getexif()
        is_bright = np.asarray(stored.convert("L")) > 127
    assert read_boxes(tmp_path)[1] == [list(cv2.boundingRect(is_bright.view(np.uint8)))]


def test_inverted_masks_stop_the_run_and_name_the_option(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", "a", 255 - MASK)
    with pytest.raises(RcodError, match=r"a\.png.*--invert"):
        convert(tmp_path)
    convert(tmp_path, invert=True)
    assert read_boxes(tmp_path)[1] == [BOX]
    convert(tmp_path, invert=False)
    assert read_boxes(tmp_path) == ("flagged", [[0, 0, 160, 120]])


def test_label_map_given_as_masks_names_the_option(tmp_path):
    boxes = [[10, 20, 50, 60], [60, 30, 50, 60]]
    save_pairs(tmp_path / "images", tmp_path / "masks", "a", make_mask(*boxes, values=[1, 2]))
    assert "--instances" in convert(tmp_path).notes[0]
    assert read_boxes(tmp_path) == ("flagged", boxes)


def test_fingerprints_equal_those_that_the_release_stored():
    root = PROJECT / "fixtures/complete-v1"
    state = json.loads((root / "dataset/rcod.json").read_bytes())
    compared = []
    for image_state in state["images"].values():
        stem = image_state["source_photo"].rpartition("/")[2].removesuffix(".jpg")
        image, mask, instances = (
            root / "source" / name
            for name in (f"images/{stem}.jpg", f"masks/{stem}.png", f"instances/{stem}.png")
        )
        if image.exists():
            paths = MaskPaths(str(image), str(mask), (str(instances),) * instances.exists())
            analysis = propose_boxes(paths, MaskOptions(invert=state["options"]["invert"]))
            stored = image_state["findings"]
            assert analysis.mask_fingerprint == stored["mask_fingerprint"], stem
            assert analysis.instances_fingerprint == stored.get("instances_fingerprint", ""), stem
            compared.append(analysis)
    assert len(compared) == 21 and any(item.instances_fingerprint for item in compared)


@pytest.mark.parametrize(
    ("name", "expected", "is_flagged"),
    [
        ("1-Aquatic-15-SeaHorse-971", [60, 64, 843, 567], False),
        ("3-Flying-53-Bird-3154", [116, 163, 1164, 474], False),
        ("3-Flying-59-Grasshopper-3665", [229, 169, 697, 452], False),
        ("3-Flying-56-Cicada-3550", [526, 181, 237, 327], True),  # its binary mask has a line too
    ],
)
def test_stray_instances_of_cod10k_get_no_box(tmp_path, name, expected, is_flagged):
    mask, instances = (
        get_shared_path(f"data/cod10k_train/{directory}/COD10K-CAM-{name}.png")
        for directory in ("GT_Object", "GT_Instance")
    )
    with Image.open(mask) as image:
        size = image.size
    analysis = propose(
        tmp_path, mask=mask.read_bytes(), instances=instances.read_bytes(), size=size
    )
    assert (get_boxes(analysis), bool(analysis.flags)) == ([expected], is_flagged)
