"""Recognition of source layouts."""

import json
import os

import numpy as np
import pytest

from conversion_helpers import DEFAULT_BOX, get_image_counts, read_boxes
from helpers import (
    make_mask,
    read_exported_boxes,
    run_cli,
    run_cli_json,
    save_image,
    save_pairs,
    save_plain_image,
)
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError

CRAB, CAT = "COD10K-CAM-1-Aquatic-3-Crab-32", "COD10K-CAM-2-Terrestrial-23-Cat-1506"
CAMO = [f"camourflage_{number:05}" for number in range(1, 11)]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{}/Image", "{}/GT_Object"),
        ("unpacked/COD10K-v3/{}/IMAGE", "unpacked/COD10K-v3/{}/gt_object"),
        ("{}/Images/Image", "{}/GT_Objects/GT_Object"),
    ],
)
def test_cod10k_keeps_its_splits_duplicate_stems_and_68_classes(tmp_path, images, masks):
    for split, stems in (("Train", [CRAB, CAT]), ("Test", [CRAB])):
        save_pairs(tmp_path / images.format(split), tmp_path / masks.format(split), stems)
        edges = masks.format(split).replace("Object", "Edge").replace("object", "edge")
        save_image(tmp_path / edges / f"{CRAB}.png", make_mask([0, 0, 9, 9]))
    summary = run_cli_json("masks2boxes", cwd=tmp_path)
    dataset = tmp_path / "rcod-dataset"
    assert read_exported_boxes(dataset, "test")[f"{CRAB}.jpg"][1] == [("Crab", DEFAULT_BOX)]
    assert read_exported_boxes(dataset)[f"{CAT}.jpg"][1] == [("Cat", DEFAULT_BOX)]
    assert summary["counts"]["splits"]["train"] == {"classes": 2, "images": 2, "boxes": 2}
    categories = json.loads((dataset / "test.json").read_text())["categories"]
    assert (len(categories), categories[0]) == (68, {"id": 1, "name": "Toad"})
    assert run_cli_json("masks2boxes", cwd=tmp_path) == summary  # the output is not scanned


def test_noncam_and_other_images_stay_without_a_box(tmp_path):
    non_camouflaged = [
        "COD10K-NonCAM-1-Amphibian-3",
        "COD10K-NonCAM-5-Background-5-Vegetation-4854",
    ]
    save_pairs(tmp_path / "Image", tmp_path / "GT", non_camouflaged, make_mask())
    save_pairs(tmp_path / "Image", tmp_path / "GT", ["COD10K-CAM-5-Other-69-Other-5025"])
    result = masks_to_boxes(tmp_path, tmp_path / "out")
    assert result.counts.without_box == {"NonCAM": 2, "Other": 1}
    coco = json.loads((tmp_path / "out/train.json").read_text())
    assert [image.get("unboxed_object", False) for image in coco["images"]] == [True, False, False]
    assert not coco["annotations"]


def test_sinet_bundle_names_its_datasets_and_merges_their_splits(tmp_path):
    train, test = tmp_path / "TrainDataset", tmp_path / "TestDataset"
    save_pairs(train / "Imgs", train / "GT", [CRAB, CAT, *CAMO[:8]])
    for name, stems in (("COD10K", [CRAB]), ("CAMO", CAMO[8:]), ("CHAMELEON", ["animal-1"])):
        save_pairs(test / name / "Imgs", test / name / "GT", stems)
    assert "CAMO, CHAMELEON, COD10K" in run_cli("masks2boxes", cwd=tmp_path, code=1).stderr
    for source, name, expected in (
        (tmp_path, "cod10k", {"train": 2, "test": 1}),
        (tmp_path, "CAMO", {"train": 6, "test": 4}),
        (tmp_path, "Chameleon", {"train": 0, "test": 1}),
        (train, "COD10K", {"train": 2, "test": 0}),
        (test / "COD10K", None, {"train": 0, "test": 1}),
    ):
        output = tmp_path / f"out-{source.name}-{name}"
        assert get_image_counts(masks_to_boxes(source, output, set_name=name)) == expected
    with pytest.raises(RcodError, match="shares no image"):
        masks_to_boxes(tmp_path, tmp_path / "out-TrainDataset-COD10K", set_name="CAMO")


@pytest.mark.parametrize(
    ("name", "mask_directories", "stem_format", "is_nc4k"),
    [
        ("NC4K/test", ["GT"], "{}", True),
        ("download", ["GT", "Instance"], "{}", True),
        ("moths", ["GT"], "{}", False),
        ("moths", ["GT", "Instance"], "{:05}", False),
    ],
)
def test_nc4k_detection(tmp_path, dataset, name, mask_directories, stem_format, is_nc4k):
    for directory in mask_directories:
        stems = map(stem_format.format, range(1, 11))
        save_pairs(tmp_path / name / "Imgs", tmp_path / name / directory, stems)
    result = masks_to_boxes(tmp_path / name, dataset)
    expected = ("NC4K", {"train": 7, "test": 3}) if is_nc4k else (name, {"train": 10, "test": 0})
    assert (result.counts.name, get_image_counts(result)) == expected


def test_moca_sequences_form_one_dataset(tmp_path, dataset):
    source = tmp_path / "MoCA_Video"
    for sequence in (
        "TrainDataset_per_sq/moth_1",
        "TrainDataset_per_sq/gecko",
        "TestDataset_per_sq/owl",
    ):
        save_pairs(source / sequence / "Imgs", source / sequence / "GT", ["00000", "00005"])
    for directory in (source / "TestDataset_per_sq/owl", source / "TestDataset_per_sq", tmp_path):
        result = masks_to_boxes(directory, dataset)
        assert (result.counts.name, result.counts.benchmark) == ("MoCA_Video", None)
        assert list(read_boxes(dataset, "test")) == ["owl/00000.jpg", "owl/00005.jpg"]
    assert get_image_counts(result) == {"train": 4, "test": 2}


def test_plantcamo_keeps_its_splits(tmp_path, dataset):
    source = tmp_path / "PlantCAMO1250"
    for split, stems in (("train", "ab"), ("test", "c")):
        save_pairs(source / split / "rgb", source / split / "gt", stems)
    result = masks_to_boxes(source, dataset)
    assert (result.counts.name, get_image_counts(result)) == (source.name, {"train": 2, "test": 1})


def test_subdirectory_named_like_an_image_directory_is_a_subdirectory(tmp_path, dataset):
    for name in ("animals", "rgb"):
        save_pairs(tmp_path / "images" / name, tmp_path / "masks" / name, "a")
    masks_to_boxes(tmp_path, dataset)
    assert list(read_boxes(dataset)) == ["animals/a.jpg", "rgb/a.jpg"]


def test_custom_dataset_is_named_after_its_parent_directory(tmp_path, dataset):
    images, masks = tmp_path / "moths/data/images", tmp_path / "moths/data/masks"
    save_pairs(images, masks, "a")
    assert masks_to_boxes(output=dataset, images=images, masks=masks).counts.name == "moths"


def test_camo_is_pooled_and_split_60_40(tmp_path):
    save_pairs(tmp_path / "Images/Train", tmp_path / "GT", CAMO[:8])
    save_pairs(tmp_path / "Images/Test", tmp_path / "GT", CAMO[8:])
    assert get_image_counts(masks_to_boxes(tmp_path, tmp_path / "out")) == {"train": 6, "test": 4}


@pytest.mark.parametrize("background", [(255, 255, 255, 255), (0, 0, 0, 0)])
def test_chameleon_masks_with_a_black_object_are_read(tmp_path, background):
    save_plain_image(tmp_path / "animals/animal-7.jpg")
    colours = np.array([background, (0, 0, 0, 255)], np.uint8)
    save_image(tmp_path / "masks/mask-7.png", colours[make_mask(DEFAULT_BOX) // 255])
    masks_to_boxes(tmp_path, tmp_path / "out")
    assert read_exported_boxes(tmp_path / "out", "test")["animal-7.jpg"][1] == [
        ("object", DEFAULT_BOX)
    ]


def test_unknown_layout_lists_what_is_there(tmp_path):
    save_pairs(tmp_path / "shots", tmp_path / "drawn", "ab")
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.json").write_text("{}")
    message = run_cli("masks2boxes", cwd=tmp_path, code=1).stderr
    assert "masks: only unsupported files, such as a.json" in message
    assert "shots: 2 images" in message and "--images DIR --masks DIR" in message
    assert not (tmp_path / "rcod-dataset").exists()


def test_mixed_names_all_become_object_and_the_summary_says_why(tmp_path):
    save_pairs(tmp_path / "a", tmp_path / "b", [CRAB, CAMO[0]])
    process = run_cli("masks2boxes", "--images", "a", "--masks", "b", cwd=tmp_path)
    assert "mixed" in process.stdout
    assert read_exported_boxes(tmp_path / "rcod-dataset")[f"{CRAB}.jpg"][1] == [
        ("object", DEFAULT_BOX)
    ]


def test_sidecar_files_are_ignored_and_invalid_pairs_are_named(tmp_path):
    images, masks = tmp_path / "images", tmp_path / "masks"
    save_pairs(images, masks, ["good", "twice", "two-masks"])
    for name in (".DS_Store", "._good.jpg", "Thumbs.db", "notes.txt"):
        (images / name).write_bytes(b"junk")
    save_plain_image(images / "unmasked.jpg")
    save_plain_image(images / "twice.jpeg")
    save_image(masks / "two-masks_gt.png", make_mask(DEFAULT_BOX))
    save_image(masks / "spare.png", make_mask(DEFAULT_BOX))
    summary = run_cli_json("masks2boxes", cwd=tmp_path, code=1)
    assert summary["spare_masks"] == ["masks/spare.png"]
    reported_paths = sorted(item["message"].partition(":")[0] for item in summary["skipped"])
    assert reported_paths == [
        "images/twice.jpeg and images/twice.jpg",
        "images/unmasked.jpg",
        "masks/two-masks.png and masks/two-masks_gt.png",
    ]
    assert list(read_exported_boxes(tmp_path / "rcod-dataset")) == ["good.jpg"]


def test_subdirectories_separate_equal_stems_and_a_symlink_cycle_ends(tmp_path):
    for subdirectory, box in (("day", DEFAULT_BOX), ("night", [5, 5, 30, 30])):
        save_pairs(
            tmp_path / "p" / subdirectory, tmp_path / "m" / subdirectory, ["1"], make_mask(box)
        )
    (tmp_path / "p/day/again").symlink_to(tmp_path / "p")
    masks_to_boxes(output=tmp_path / "out", images=tmp_path / "p", masks=tmp_path / "m")
    assert {
        name: boxes[0][1] for name, (_, boxes) in read_exported_boxes(tmp_path / "out").items()
    } == {
        "day/1.jpg": DEFAULT_BOX,
        "night/1.jpg": [5, 5, 30, 30],
    }


def test_images_and_masks_may_share_a_directory(tmp_path):
    save_plain_image(tmp_path / "all/a.jpg")
    save_image(tmp_path / "all/a_mask.png", make_mask(DEFAULT_BOX))
    result = masks_to_boxes(output=tmp_path / "o", images=tmp_path / "all", masks=tmp_path / "all")
    assert (list(read_exported_boxes(tmp_path / "o")), result.skipped) == (["a.jpg"], [])


def test_unmanaged_output_directory_is_rejected(tmp_path):
    save_pairs(tmp_path / "images", tmp_path / "masks", "a")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/train.json").write_text("user data")
    assert "not empty" in run_cli("masks2boxes", "-o", "mine", cwd=tmp_path, code=1).stderr
    assert os.listdir(tmp_path / "mine") == ["train.json"]
