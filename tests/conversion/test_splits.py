"""Assignment of images to splits."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from conversion_helpers import DEFAULT_BOX, read_splits, write_coco
from helpers import (
    make_mask,
    read_directory_tree,
    read_exported_boxes,
    run_cli,
    save_image,
    save_pairs,
)
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError
from rcod_data.sources.splitting import merge_groups, sample_stratified


def save_scene(source, name, seed, *, crop=False):
    """Save a pair whose image is the texture `seed`, or a crop of 70% of its area."""
    pixels = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)
    image = Image.fromarray(pixels).resize((320, 240), Image.Resampling.BICUBIC)
    image = image.crop((40, 30, 308, 231)) if crop else image
    save_image(source / f"images/{name}.jpg", image)
    save_image(source / f"masks/{name}.png", make_mask(DEFAULT_BOX, size=image.size))


def test_split_from_gives_exact_membership_and_persists(tmp_path, dataset, convert_nc4k):
    write_coco(tmp_path / "authors/train.json", [1, 2, 3, 99])
    write_coco(tmp_path / "authors/test.json", [4])
    convert_nc4k()
    result = convert_nc4k(split_from=tmp_path / "authors")
    expected = {"1.jpg": "train", "2.jpg": "train", "3.jpg": "train", "4.jpg": "test"}
    assert read_splits(dataset) == expected
    assert result.counts.unlisted == 16 and "99.jpg" in result.notes[0]
    save_pairs(tmp_path / "nc4k/Imgs", tmp_path / "nc4k/GT", [99])
    convert_nc4k()
    shutil.rmtree(tmp_path / "authors")
    convert_nc4k()
    assert read_splits(dataset) == expected | {"99.jpg": "train"}
    convert_nc4k(resplit=True)
    assert Counter(read_splits(dataset).values()) == {"train": 15, "test": 6}


def test_images_move_only_with_resplit(tmp_path, dataset, convert_nc4k):
    convert_nc4k()
    initial = read_splits(dataset)
    save_pairs(tmp_path / "nc4k/Imgs", tmp_path / "nc4k/GT", range(21, 31))
    assert "--resplit" in convert_nc4k(seed=5, val_fraction=0.2).notes[0]
    extended = read_splits(dataset)
    assert extended.items() >= initial.items()
    assert Counter(extended.values()) == {"train": 21, "test": 9}
    convert_nc4k(seed=5, val_fraction=0.2, resplit=True)
    resampled = read_splits(dataset)
    assert Counter(resampled.values()) == {"train": 17, "val": 4, "test": 9}
    image_paths = {name for name in read_directory_tree(dataset) if name.endswith(".jpg")}
    assert image_paths == {f"{split}/{name}" for name, split in resampled.items()}


@pytest.mark.parametrize("seed", range(2))
def test_random_split_is_stratified(tmp_path, dataset, convert_nc4k, seed):
    rows = [f"{number},{'owl' if number % 2 else 'cat'}" for number in range(1, 21)]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    convert_nc4k(labels=tmp_path / "labels.csv", seed=seed)
    test = read_exported_boxes(dataset, "test")
    assert Counter(boxes[0][0] for _, boxes in test.values()) == {"owl": 3, "cat": 3}


def test_identical_images_share_a_split_without_the_scene_search(tmp_path, dataset, convert_nc4k):
    for number in range(1, 11):
        shutil.copy(tmp_path / f"nc4k/Imgs/{number}.jpg", tmp_path / f"nc4k/Imgs/{number + 10}.jpg")
    convert_nc4k(val_fraction=0.3, split_by="image")
    splits = read_splits(dataset)
    assert all(splits[f"{number}.jpg"] == splits[f"{number + 10}.jpg"] for number in range(1, 11))
    assert set(splits.values()) == {"train", "val", "test"}


@pytest.mark.parametrize("is_added_later", [False, True])
def test_crop_shares_the_split_of_its_scene(tmp_path, dataset, is_added_later):
    source, options = tmp_path / "source", {"test_fraction": 0.4, "val_fraction": 0.3}
    for seed in range(8):
        save_scene(source, f"{seed}", seed)
    if is_added_later:
        masks_to_boxes(source, dataset, **options)
        shutil.rmtree(source)  # the dataset's own copies identify the scenes
        save_scene(source, "0", 0)
    for seed in range(8):
        save_scene(source, f"crop{seed}", seed, crop=True)
    masks_to_boxes(source, dataset, **options)
    splits = read_splits(dataset)
    assert all(splits[f"{seed}.jpg"] == splits[f"crop{seed}.jpg"] for seed in range(8))
    assert Counter(splits.values()) == {"train": 6, "val": 4, "test": 6}


def test_run_can_follow_an_interruption_after_the_scene_search(dataset, convert_nc4k, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rcod_data.dataset.split_assignment.sample_stratified", interrupt)
        convert_nc4k()
    assert (dataset / ".cache").is_dir()
    assert convert_nc4k().counts.splits["test"].images == 6


def test_split_by_directory_keeps_sequences_whole(tmp_path, dataset):
    for sequence in "abcde":
        save_pairs(tmp_path / "images" / sequence, tmp_path / "masks" / sequence, range(3))
    masks_to_boxes(tmp_path, dataset, test_fraction=0.4, split_by="directory")
    for sequence in "abcde":
        save_pairs(tmp_path / "images" / sequence, tmp_path / "masks" / sequence, [3])
    masks_to_boxes(tmp_path, dataset)
    counts = Counter((name[0], split) for name, split in read_splits(dataset).items())
    assert sorted(split for _, split in counts) == ["test"] * 2 + ["train"] * 3


def test_unreachable_fraction_is_explained(tmp_path, dataset):
    save_pairs(tmp_path / "images/a", tmp_path / "masks/a", range(10))
    result = masks_to_boxes(tmp_path, dataset, test_fraction=0.3, split_by="directory")
    assert "is 3 images, but test has 0" in result.notes[0]


def test_split_by_directory_requires_subdirectories(convert_nc4k):
    with pytest.raises(RcodError, match="--split-by directory requires subdirectories"):
        convert_nc4k(split_by="directory")


def test_moca_val_split_takes_whole_sequences(tmp_path, dataset):
    for sequence in "abcd":
        directory = tmp_path / "TrainDataset_per_sq" / sequence
        save_pairs(directory / "Imgs", directory / "GT", range(4))
    masks_to_boxes(tmp_path, dataset, val_fraction=0.25)
    assert len({name[0] for name in read_exported_boxes(dataset, "val")}) == 1


def test_training_copy_of_a_test_image_is_marked_and_stays_out_of_val(tmp_path):
    for name, seed in (("train/a", 0), ("train/b", 1), ("train/c", 2), ("test/d", 0)):
        save_scene(tmp_path, name, seed)
    process = run_cli("masks2boxes", "--val-fraction", 0.7, cwd=tmp_path)
    (image_info,) = json.loads((tmp_path / "rcod-dataset/train.json").read_text())["images"]
    assert (image_info["file_name"], image_info["duplicate_of"]) == ("a.jpg", "test/d.jpg")
    assert "identical" in process.stdout.lower()


def test_cod10k_test_images_never_join_a_sampled_train_split(tmp_path, dataset):
    stems = [f"COD10K-CAM-1-Aquatic-3-Crab-{number}" for number in range(8)]
    for split, split_stems in (("Train", stems[:4]), ("Test", stems[4:])):
        save_pairs(tmp_path / split / "Image", tmp_path / split / "GT", split_stems)
    masks_to_boxes(tmp_path / "Train", dataset, test_fraction=0.25)
    masks_to_boxes(tmp_path, dataset)
    assert {read_splits(dataset)[f"{stem}.jpg"] for stem in stems[4:]} == {"test"}


def test_ids_start_at_1_in_each_split_and_survive_pruning(tmp_path, dataset, convert_nc4k):
    def read_ids(split):
        images = json.loads((dataset / f"{split}.json").read_text())["images"]
        return {image["file_name"]: image["id"] for image in images}

    convert_nc4k()
    expected = read_ids("test")
    assert list(read_ids("train").values()) == [*range(1, 15)]
    assert list(expected.values()) == [*range(1, 7)]
    removed_name = next(iter(expected))
    (tmp_path / "nc4k/Imgs" / removed_name).unlink()
    del expected[removed_name]
    convert_nc4k(prune=True)
    assert read_ids("test") == expected


@given(
    groups=st.lists(st.lists(st.integers(0, 40).map(str), min_size=1, max_size=3)),
    fraction=st.floats(0, 1),
    seed=st.text(max_size=2),
)
def test_sampling_never_separates_a_group_and_meets_the_fraction(groups, fraction, seed):
    partition = merge_groups(groups)
    keys = [key for group in partition for key in group]
    assert sorted(keys) == sorted({key for group in groups for key in group})
    selected = sample_stratified(partition, {key: key[-1] for key in keys}, {}, fraction, seed)
    assert all(selected.issuperset(group) or selected.isdisjoint(group) for group in groups)
    assert abs(len(selected) - fraction * len(keys)) <= max(map(len, partition), default=0)
