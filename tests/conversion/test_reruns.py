"""Stored options, missing and moved images, and reuse of unchanged results."""

import os
import shutil

import pytest

from conversion_helpers import DEFAULT_BOX, read_boxes, read_classes, read_splits
from helpers import make_mask, read_directory_tree, run_cli, save_image, save_pairs
from rcod_data.dataset import masks_to_boxes, source_reading
from rcod_data.errors import RcodError

LEFT, RIGHT, NOISE_PIXEL = [40, 24, 32, 48], [72, 24, 32, 48], [150, 110, 1, 1]


@pytest.fixture
def source(tmp_path):
    """Two images with binary masks, and label maps that divide the object of "a" in two."""
    source = tmp_path / "source"
    save_pairs(source / "images", source / "masks", "a")
    save_pairs(source / "images", source / "masks", "b", make_mask(DEFAULT_BOX, NOISE_PIXEL))
    save_image(source / "ids/a.png", make_mask(LEFT, RIGHT, values=[1, 2]))
    return source


@pytest.fixture
def read_names(monkeypatch):
    """The file names of the images that conversions read, in a list that the test may clear."""
    names, propose_boxes = [], source_reading.propose_boxes

    def record_call(paths, options):
        names.append(os.path.basename(paths.image))
        return propose_boxes(paths, options)

    monkeypatch.setattr(source_reading, "propose_boxes", record_call)
    return names


def count_boxes(dataset):
    return [len(boxes) for boxes in read_boxes(dataset).values()]


def test_bare_command_repeats_the_previous_run_after_a_move(source):
    arguments = "--images images --masks masks --instances ids --flag-risk 0.3 --link"
    first = run_cli("masks2boxes", *arguments.split(), cwd=source)
    assert f"Stored for reruns: {arguments}" in first.stdout
    moved = source.rename(source.with_name("moved"))
    assert run_cli("masks2boxes", cwd=moved).stdout == first.stdout
    assert count_boxes(moved / "rcod-dataset") == [2, 1]
    assert (moved / "rcod-dataset/train/a.jpg").samefile(moved / "images/a.jpg")
    run_cli("masks2boxes", "--reset", "instances", "--no-link", cwd=moved)
    assert count_boxes(moved / "rcod-dataset") == [1, 1]
    assert not (moved / "rcod-dataset/train/a.jpg").samefile(moved / "images/a.jpg")


def test_dataset_that_moved_alone_finds_its_source(source, tmp_path):
    masks_to_boxes(source, source / "dataset", group="none")
    (tmp_path / "elsewhere").mkdir()
    dataset = (source / "dataset").rename(tmp_path / "elsewhere/dataset")
    assert masks_to_boxes(output=dataset).counts.missing == 0
    assert count_boxes(dataset) == [1, 2]


@pytest.mark.parametrize("reset", [{"group": "auto"}, {"reset": ["group"]}, {"reset": "all"}])
def test_group_persists_until_it_is_reset(source, dataset, reset):
    masks_to_boxes(source, dataset, group="none")
    masks_to_boxes(source, dataset)
    assert count_boxes(dataset) == [1, 2]
    masks_to_boxes(source, dataset, **reset)
    assert count_boxes(dataset) == [1, 1]


def test_invert_persists_but_is_not_applied_to_corrected_masks(tmp_path, dataset):
    directories = tmp_path / "source/images", tmp_path / "source/masks"
    save_pairs(*directories, "ab", 255 - make_mask(DEFAULT_BOX))
    masks_to_boxes(tmp_path / "source", dataset, invert=True)
    masks_to_boxes(output=dataset)
    assert read_boxes(dataset)["a.jpg"] == [DEFAULT_BOX]
    save_pairs(*directories, "ab")
    with pytest.raises(RcodError, match="previous run used --invert"):
        masks_to_boxes(output=dataset)


def test_mask_directories_do_not_apply_to_other_images(source, dataset):
    masks_to_boxes(output=dataset, images=source / "images", instances=source / "ids")
    copy = shutil.copytree(source, source.with_name("copy"))
    result = masks_to_boxes(output=dataset, images=copy / "images", masks=copy / "masks")
    assert result.options.instances is None and count_boxes(dataset) == [1, 1]
    assert "--instances" in result.notes[0]


def test_missing_previous_source_is_named(source, dataset, monkeypatch):
    masks_to_boxes(source, dataset)
    shutil.rmtree(source)
    monkeypatch.chdir(dataset.parent)
    with pytest.raises(RcodError, match="source: the source of the previous run no longer exists"):
        masks_to_boxes(output=dataset)


def test_directory_can_change_its_role(source, dataset):
    masks_to_boxes(output=dataset, images=source / "images", masks=source / "ids")
    result = masks_to_boxes(output=dataset, instances=source / "ids")
    assert (result.options.masks, result.counts.flagged) == (None, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "ids: the --instances of the previous run no longer exists.*--reset instances"),
        ({"reset": ["colour"]}, "--reset must be one of"),
    ],
)
def test_unusable_stored_option_is_named(source, dataset, options, message):
    directories = {"images": source / "images", "masks": source / "masks"}
    masks_to_boxes(output=dataset, instances=source / "ids", **directories)
    shutil.rmtree(source / "ids")
    with pytest.raises(RcodError, match=message):
        masks_to_boxes(output=dataset, **options)


def test_missing_image_stays_until_it_is_pruned(source, dataset):
    masks_to_boxes(source, dataset)
    (source / "images/a.jpg").unlink()
    assert masks_to_boxes(source, dataset).counts.missing == 1
    assert list(read_boxes(dataset)) == sorted(os.listdir(dataset / "train")) == ["a.jpg", "b.jpg"]
    assert masks_to_boxes(source, dataset, prune=True).counts.missing == 0
    assert list(read_boxes(dataset)) == os.listdir(dataset / "train") == ["b.jpg"]


def test_splits_of_a_source_can_be_converted_one_at_a_time(tmp_path, dataset):
    source = tmp_path / "source"
    for split, stems in (("Train", "ab"), ("Test", "c")):
        save_pairs(source / split / "images", source / split / "masks", stems)
    for directory, missing_count in (("Train", 0), ("Test", 2), ("", 0), ("Train", 1)):
        assert masks_to_boxes(source / directory, dataset).counts.missing == missing_count
    assert read_splits(dataset) == {"a.jpg": "train", "b.jpg": "train", "c.jpg": "test"}


def test_new_image_in_a_named_test_directory_joins_the_test_split(tmp_path, dataset):
    images, masks = tmp_path / "images", tmp_path / "masks"
    for split, stems in (("train", "a"), ("test", "b")):
        save_pairs(images / split, masks / split, stems)
    masks_to_boxes(output=dataset, images=images, masks=masks)
    save_pairs(images / "test", masks / "test", "c")
    masks_to_boxes(output=dataset, images=images / "test", masks=masks / "test")
    assert read_splits(dataset) == {"a.jpg": "train", "b.jpg": "test", "c.jpg": "test"}


def test_image_follows_the_source_to_another_split(tmp_path, dataset):
    source = tmp_path / "source"
    for split, stems in (("train", "abcd"), ("test", "ef")):
        save_pairs(source / "images" / split, source / "masks", stems)
    masks_to_boxes(source, dataset, val_fraction=0.5, split_by="image")
    expected = read_splits(dataset)
    val_name = next(name for name, split in expected.items() if split == "val")
    (source / "images/train" / val_name).rename(source / "images/test" / val_name)
    result = masks_to_boxes(source, dataset)
    assert read_splits(dataset) == expected | {val_name: "test"}
    assert f"{val_name} (val to test)" in result.notes[-1]
    (source / "images/test/e.jpg").rename(source / "images/train/e.jpg")
    masks_to_boxes(source, dataset)
    assert read_splits(dataset)["e.jpg"] != "test"


def test_unrelated_source_with_equal_names_is_rejected(source, dataset, tmp_path):
    masks_to_boxes(source, dataset)
    initial_files = read_directory_tree(dataset)
    other = shutil.copytree(source, tmp_path / "other")
    for stem, box in (("a", LEFT), ("b", RIGHT)):
        save_image(other / f"images/{stem}.jpg", make_mask(box))
    with pytest.raises(RcodError, match="shares no image"):
        masks_to_boxes(other, dataset)
    assert read_directory_tree(dataset) == initial_files


def test_rerun_reads_only_changed_files(source, dataset, read_names):
    masks_to_boxes(source, dataset, link=True)
    initial_files = read_directory_tree(dataset)
    read_names.clear()
    masks_to_boxes(source, dataset)
    assert read_names == [] and read_directory_tree(dataset) == initial_files
    save_image(source / "masks/b.png", make_mask(LEFT))
    masks_to_boxes(source, dataset)
    assert read_names == ["b.jpg"] and read_boxes(dataset)["b.jpg"] == [LEFT]


def test_replacement_with_equal_size_and_time_is_read(source, dataset):
    path = save_image(source / "masks/a.png", make_mask(LEFT), format="BMP")
    masks_to_boxes(source, dataset)
    replacement = save_image(source / "new.bmp", make_mask(RIGHT))
    os.utime(replacement, ns=(0, path.stat().st_mtime_ns))
    replacement.replace(path)
    masks_to_boxes(source, dataset)
    assert read_boxes(dataset)["a.jpg"] == [RIGHT]


def test_changed_option_or_scorer_invalidates_results(source, dataset, read_names, monkeypatch):
    package = source.with_name("package")
    (package / "masks").mkdir(parents=True)
    monkeypatch.setattr("rcod_data.__file__", str(package / "__init__.py"))
    for weights, flag_risk, read_count in (
        ("1", 0.1, 2),
        ("1", 0.1, 0),
        ("1", 0.2, 2),
        ("2", 0.2, 2),
    ):
        (package / "masks/scorer.json").write_text(weights)
        read_names.clear()
        masks_to_boxes(source, dataset, flag_risk=flag_risk)
        assert len(read_names) == read_count


def test_stored_labels_file_is_read_again(source, dataset):
    path = source / "labels.csv"
    path.write_text("image,class\na,owl\nb,owl\n")
    masks_to_boxes(source, dataset, labels=path)
    path.write_text("image,class\na,bat\nb,\n")
    assert masks_to_boxes(source, dataset).counts.held_out == 1
    assert read_classes(dataset) == {"a.jpg": ["bat"]}
    path.write_text("a,bat\na,owl\n")
    with pytest.raises(RcodError, match="--reset labels"):
        masks_to_boxes(source, dataset)


def test_renamed_cod10k_image_takes_the_class_of_its_new_name(tmp_path, dataset):
    crab, cat = "COD10K-CAM-1-Aquatic-3-Crab-32", "COD10K-CAM-2-Terrestrial-23-Cat-32"
    save_pairs(tmp_path / "Image", tmp_path / "GT", [crab])
    masks_to_boxes(tmp_path, dataset)
    for path in tmp_path.glob(f"[IG]*/{crab}.*"):
        path.rename(path.with_stem(cat))
    masks_to_boxes(tmp_path, dataset)
    assert read_classes(dataset) == {f"{cat}.jpg": ["Cat"]}
