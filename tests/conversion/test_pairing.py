"""Matching image files to mask files."""

from pathlib import Path

import pytest

from helpers import save_plain_image
from rcod_data.sources.layouts import load_custom_dataset


def pair_names(root, image_names, mask_names):
    """Create the empty files, and return the pairing result with the mask names by image key."""
    for directory, names in (("images", image_names), ("masks", mask_names)):
        for name in names.split():
            (root / directory / name).parent.mkdir(parents=True, exist_ok=True)
            (root / directory / name).touch()
    pairing = load_custom_dataset(root / "images", root / "masks", None).pairing
    return pairing, {
        pair.key: (pair.mask and Path(pair.mask).name, [Path(path).name for path in pair.instances])
        for pair in pairing.pairs
    }


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("a.jpg", "A.PNG"),
        ("a.jfif", "a.npy"),
        ("a.avif", "a_mask.gif"),
        ("a.jpg", "a.jpg.png"),
        ("a.jpg", "a_segmentation.pgm"),
        ("a.jpg", "mask_a.png"),
        ("seg_1.jpg", "seg_1_mask.png"),
        ("img_01.jpg", "gt_01.png"),
        ("01_rgb.jpg", "01_label.png"),
    ],
)
def test_mask_name_convention(tmp_path, image_name, mask_name):
    _, masks = pair_names(tmp_path, image_name, mask_name)
    assert masks == {Path(image_name).stem: (mask_name, [])}


@pytest.mark.parametrize("name_format", ["a_{}.png", "a-inst{}.png", "a_mask_0{}.png", "a/{}.png"])
def test_one_file_per_instance(tmp_path, name_format):
    names = [name_format.format(number) for number in (1, 2)]
    _, masks = pair_names(tmp_path, "a.jpg b.jpg", " ".join([*names, "b.png"]))
    assert masks == {"a": (None, [Path(name).name for name in names]), "b": ("b.png", [])}


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("a.jpg", "a.png"),
        ("a.png", "mask_a.png"),
        ("a.png", "a_mask_1.png"),
        ("mask_1.png", "mask_1_gt.png"),
    ],
)
def test_images_and_masks_in_one_directory(tmp_path, image_name, mask_name):
    for name in (image_name, mask_name):
        (tmp_path / name).touch()
    (pair,) = load_custom_dataset(tmp_path, tmp_path, None).pairing.pairs
    assert pair.image.path == str(tmp_path / image_name)
    assert (pair.mask or pair.instances[0]) == str(tmp_path / mask_name)


def test_numbered_mask_of_a_missing_image_is_not_an_instance(tmp_path):
    pairing, masks = pair_names(tmp_path, "a.jpg a_1.jpg", "a.png a_1.png a_2.png")
    assert masks == {"a": ("a.png", []), "a_1": ("a_1.png", [])}
    assert [Path(path).name for path in pairing.unmatched_masks] == ["a_2.png"]


def test_instance_files_of_images_with_numbered_stems(tmp_path):
    _, masks = pair_names(tmp_path, "a.jpg a_1.jpg", "a_1.png a_2.png a_1_1.png")
    assert masks == {"a": (None, ["a_1.png", "a_2.png"]), "a_1": (None, ["a_1_1.png"])}


def test_readable_file_is_preferred_to_a_raw_or_cached_sibling(tmp_path):
    pairing, masks = pair_names(tmp_path, "a.jpg a.cr2 a.npy a.jpg.bak", "a.png a.psd")
    assert masks == {"a": ("a.png", [])} and not pairing.invalid_pairs


def test_image_without_a_known_suffix_is_recognised_by_content(tmp_path):
    for name in ("a", "b.dat", "frame.001"):
        save_plain_image(tmp_path / "images" / name, format="JPEG")
    pairing, masks = pair_names(tmp_path, "video.mp4 notes.txt", "a.png b.png frame.001.png")
    assert list(masks) == ["a", "b", "frame.001"]
    assert [Path(path).name for path in pairing.ignored_files] == ["video.mp4"]


def test_mask_in_an_unsupported_format_is_named(tmp_path):
    pairing, _ = pair_names(tmp_path, "a.jpg b.jpg", "a.png b.json")
    ((_, skipped),) = pairing.invalid_pairs
    assert "b.json: is in an unsupported mask format" in skipped.message
