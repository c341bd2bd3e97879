"""Reviews and ids follow an image's content, not its name."""

import json
import shutil

import pytest
from PIL import Image

from coco_factory import make_textured_image
from helpers import make_mask, read_exported_boxes, save_image
from rcod_data.dataset import get_former_training_ids, get_omitted_images, masks_to_boxes
from rcod_data.review import review
from review_helpers import (
    DRAWN,
    LEFT,
    MERGED,
    RIGHT,
    SINGLE,
    edit_review_file,
    find_review_file,
    read_review,
    rename_pair,
    save_pair,
)


def read_image_infos(dataset, split="train"):
    images = json.loads((dataset / f"{split}.json").read_bytes())["images"]
    return {image["file_name"]: image for image in images}


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_review_and_id_follow_a_rename(source, dataset, convert, is_imported_first):
    path, image_id = find_review_file(dataset, "a"), read_image_infos(dataset)["a.jpg"]["id"]
    if is_imported_first:
        edit_review_file(path, bbox=DRAWN)
    rename_pair(source, "a", "crab")
    convert()
    edit_review_file(path, bbox=DRAWN)
    assert not review(dataset).skipped
    assert read_review(dataset, "crab") == ("reviewed", [DRAWN])
    assert read_image_infos(dataset)["crab.jpg"]["id"] == image_id
    assert not list(dataset.glob("[tr]*/**/a.*"))


def test_reviews_follow_swapped_names(source, dataset, saved_file, convert):
    for stem, new_stem in (("a", "x"), ("b", "a"), ("x", "b")):
        rename_pair(source, stem, new_stem)
    convert()
    review(dataset)
    assert read_review(dataset, "a") == ("flagged", [MERGED])
    assert read_review(dataset, "b") == ("reviewed", [DRAWN])
    for path in (dataset / "train/b.jpg", find_review_file(dataset, "b").with_suffix(".jpg")):
        assert path.read_bytes() == (source / "images/b.jpg").read_bytes()


@pytest.mark.parametrize("link", [False, True])
def test_other_image_under_the_same_name_inherits_nothing(tmp_path, source, convert, link):
    (tmp_path / "labels.csv").write_text("image,class\na,Owl\nb,Owl\nc,Owl\n")
    dataset = convert(labels=tmp_path / "labels.csv", link=link).dataset
    review(dataset)
    edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN, label="Crab")
    original = (source / "images/a.jpg").read_bytes()
    save_image(source / "images/a.jpg", make_textured_image(1, (160, 120)))
    convert()
    assert review(dataset).counts.reviewed == 0
    assert "Crab" not in str(read_exported_boxes(dataset))
    assert get_omitted_images(dataset, "train")[1] == "a.jpg"
    (source / "images/a.jpg").write_bytes(original)
    convert()
    assert read_exported_boxes(dataset)["a.jpg"] == ("reviewed", [("Crab", DRAWN)])


def test_reencoded_image_keeps_its_review(source, dataset, saved_file, convert):
    save_image(source / "images/a.png", Image.open(source / "images/a.jpg"))
    (source / "images/a.jpg").unlink()
    convert()
    review(dataset)
    assert read_exported_boxes(dataset)["a.png"] == ("reviewed", [("object", DRAWN)])
    assert not list(dataset.glob("[tr]*/**/a.jpg"))


def test_resized_image_keeps_its_boxes_scaled(source, dataset, saved_file, convert):
    for path in source.glob("*/a.*"):
        Image.open(path).resize((320, 240), Image.Resampling.NEAREST).save(path)
    convert()
    assert read_review(dataset, "a")[1] == [[2 * value for value in DRAWN]]


def test_identical_files_are_distinct_images(source, dataset, saved_file, convert):
    shutil.copyfile(source / "images/a.jpg", source / "images/0.jpg")
    save_image(source / "masks/0.png", make_mask(SINGLE))
    convert()
    assert read_review(dataset, "0") == ("clean", [SINGLE])
    rename_pair(source, "a", "1")
    rename_pair(source, "0", "2")
    convert()
    assert read_review(dataset, "1") == ("reviewed", [DRAWN])
    assert read_review(dataset, "2") == ("clean", [SINGLE])


def test_training_copy_of_a_test_image_is_marked(tmp_path):
    for split, stems in (("Train", "ab"), ("Test", "ac")):
        for stem in stems:
            save_pair(tmp_path / "source" / split, stem, SINGLE)
    rename_pair(tmp_path / "source/Test", "a", "copy")
    masks_to_boxes(tmp_path / "source/Train", tmp_path / "dataset")
    result = masks_to_boxes(tmp_path / "source", tmp_path / "dataset")
    marks = {
        name: info.get("duplicate_of") for name, info in read_image_infos(result.dataset).items()
    }
    assert marks == {"a.jpg": "test/copy.jpg", "b.jpg": None} and result.counts.duplicates == 1


def test_id_is_never_reused_within_a_split(source, convert):
    names_by_id = {}
    for seed in range(4):
        save_pair(source, f"new{seed}", LEFT, RIGHT)
        save_pair(source, f"pruned{seed}", SINGLE)
        for path in list(source.glob(f"*/pruned{seed - 1}.*")):
            path.unlink()
        dataset = convert(test_fraction=0.5, resplit=True, seed=seed, prune=True).dataset
        for split in ("train", "test"):
            for name, info in read_image_infos(dataset, split).items():
                assert names_by_id.setdefault((split, info["id"]), name) == name
    training_names = {name for (split, _), name in names_by_id.items() if split == "train"}
    test_infos = read_image_infos(dataset, "test")
    expected = {test_infos[name]["id"] for name in test_infos.keys() & training_names}
    assert expected and get_former_training_ids(dataset, "test") >= expected
