import os
import shutil
from itertools import chain

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from coco_factory import make_exif, make_textured_image
from helpers import get_shared_path, read_directory_tree, save_image, save_plain_image
from image_transforms import (
    OVERLAYS,
    SCENE_TRANSFORMS,
    add_overlay,
    crop_randomly,
    make_near_duplicate,
)
from rcod_data.duplicates import features, group_scenes, scenes


def save_images(directory, images):
    """Save {key: image} as JPEG files, and return {key: path}."""
    return {key: str(save_image(directory / f"{key}.jpg", image)) for key, image in images.items()}


def list_shared_scenes(paths, **options):
    return [group for group in group_scenes(paths, **options) if len(group) > 1]


@pytest.fixture(scope="module")
def real_images():
    paths = sorted(get_shared_path("data/cod10k_train/Image").iterdir())[7::52]
    return {path.stem: Image.open(path).convert("RGB") for path in paths}


@pytest.fixture
def paths(tmp_path):
    """Two scenes of two images each, and a single image."""
    first, second = make_textured_image(1), make_textured_image(2)
    images = {"a": first, "b": second, "c": make_textured_image(3)}
    images |= {"a-crop": crop_randomly(first, 0.6), "b-small": make_near_duplicate(second)}
    return save_images(tmp_path / "images", images)


EXPECTED_GROUPS = [["a", "a-crop"], ["b", "b-small"], ["c"]]


def test_every_key_is_in_one_group_in_the_given_order(paths):
    assert group_scenes(paths) == EXPECTED_GROUPS
    assert group_scenes(dict(reversed(paths.items()))) == [["b-small", "b"], ["a-crop", "a"], ["c"]]
    assert group_scenes({}) == []


@pytest.mark.parametrize("name", SCENE_TRANSFORMS)
def test_transformed_copy_is_the_same_scene(tmp_path, name):
    images = {"original": make_textured_image(1), "other": make_textured_image(2)}
    images["copy"] = SCENE_TRANSFORMS[name](images["original"], 1)
    assert list_shared_scenes(save_images(tmp_path, images)) == [["original", "copy"]]


def test_frames_of_a_pan_with_a_moving_object_are_one_scene(tmp_path):
    background, foreground = make_textured_image(1, (800, 240)), make_textured_image(2, (90, 70))
    frames = {f"{x}": background.crop((x, 0, x + 320, 240)) for x in range(0, 480, 90)}
    for index, frame in enumerate(frames.values()):
        frame.paste(foreground, (30 * index, 20 * index))
    paths = save_images(tmp_path, frames | {"other": make_textured_image(3)})
    assert list_shared_scenes(paths) == [list(frames)]


def test_two_bursts_of_near_duplicates_are_joined(tmp_path):
    views = make_textured_image(1), crop_randomly(make_textured_image(1), 0.6)
    images = {
        f"{index}-{width}": view.resize((width, width * view.height // view.width))
        for index, view in enumerate(views)
        for width in range(300, 308)
    }
    assert group_scenes(save_images(tmp_path, images)) == [list(images)]


def test_real_crops_join_their_originals_and_nothing_else(tmp_path, real_images):
    crops = {
        f"{key}-crop": crop_randomly(image, 0.6, seed)
        for seed, (key, image) in enumerate(real_images.items())
    }
    groups = list_shared_scenes(save_images(tmp_path, real_images | crops))
    assert all(group == [group[0], f"{group[0]}-crop"] for group in groups)
    assert len(groups) >= 0.95 * len(real_images)


def test_camo_scenes_are_found_among_other_images():
    camo = get_shared_path("data/camo")
    expected = [line.split() for line in (camo / "scenes.txt").read_text().splitlines()]
    all_paths = {path.stem: str(path) for path in sorted(camo.glob("Images/*/*.jpg"))}
    keys = sorted({*chain(*expected), *list(all_paths)[::12]})
    groups = list_shared_scenes({key: all_paths[key] for key in keys})
    assert all(any(set(group) <= set(scene) for scene in expected) for group in groups)
    assert sum(scene in groups for scene in expected) >= 0.9 * len(expected)


@pytest.mark.parametrize("kind", OVERLAYS)
def test_shared_overlay_does_not_match_different_real_images(tmp_path, real_images, kind):
    images = {
        key: add_overlay(ImageOps.fit(image, (400, 300)), kind)
        for key, image in list(real_images.items())[::2]
    }
    assert list_shared_scenes(save_images(tmp_path, images)) == []


@pytest.mark.parametrize("kind", ["signature", "logo", "caption", "headline"])
def test_shared_overlay_does_not_match_smooth_images(tmp_path, kind):
    blur = ImageFilter.GaussianBlur(25)
    images = {f"smooth{seed}": make_textured_image(seed).filter(blur) for seed in range(4)}
    images |= {color: Image.new("RGB", (320, 240), color) for color in ("olive", "teal", "navy")}
    images = {key: add_overlay(image, kind) for key, image in images.items()}
    assert list_shared_scenes(save_images(tmp_path, images)) == []


@pytest.mark.parametrize("noise", [0, 2, 15])
def test_gradients_and_horizons_with_one_watermark_do_not_match(tmp_path, noise):
    rng, images = np.random.default_rng(0), {}
    rows = np.linspace(0, 1, 240)[:, None] * np.ones(320)
    for name, pattern in {"flat": 0 * rows, "ramp": 80 * rows, "step": 70 * (rows > 0.5)}.items():
        for brightness in (90, 105):
            gray = brightness + pattern + rng.normal(0, noise, rows.shape)
            image = Image.fromarray(gray.clip(0, 255).astype(np.uint8))
            ImageDraw.Draw(image).text((10, 200), "(c) one studio", 255, font_size=24)
            images[f"{name}{brightness}"] = image
    assert list_shared_scenes(save_images(tmp_path, images)) == []


def test_similar_shapes_on_a_plain_background_do_not_match(tmp_path):
    images = {}
    for width in range(140, 180, 10):
        images[f"{width}"] = Image.new("RGB", (320, 240), "tan")
        ImageDraw.Draw(images[f"{width}"]).ellipse((50, 50, 50 + width, 170), "black")
    assert list_shared_scenes(save_images(tmp_path, images)) == []


def test_uniform_and_unreadable_images_match_only_identical_files(tmp_path):
    for name in "ab":
        save_plain_image(tmp_path / f"{name}.jpg")
    for name, text in (("c", "not an image"), ("d", "not an image"), ("e", "another text")):
        (tmp_path / f"{name}.jpg").write_text(text)
    shutil.copy(tmp_path / "a.jpg", tmp_path / "f.jpg")
    paths = {name: str(tmp_path / f"{name}.jpg") for name in "abcdefgh"}
    assert list_shared_scenes(paths) == [["a", "f"], ["c", "d"]]


def test_any_size_mode_and_orientation_is_read(tmp_path):
    image = make_textured_image(1)
    for width, height in ((1, 1), (3000, 2), (5, 900), (20, 20)):
        save_image(tmp_path / f"{width}x{height}.png", make_textured_image(width, (width, height)))
    save_image(tmp_path / "copy-16.png", np.asarray(image.convert("L")).astype(np.uint16) * 257)
    save_image(tmp_path / "copy-palette.gif", crop_randomly(image, 0.7))
    save_image(tmp_path / "copy-cmyk.jpg", image.convert("CMYK"))
    for suffix in ("jpg", "tif"):
        save_image(tmp_path / f"copy-exif.{suffix}", crop_randomly(image, 0.6), exif=make_exif(6))
    paths = {path.name: str(path) for path in sorted(tmp_path.iterdir())}
    assert list_shared_scenes(paths) == [[name for name in paths if name.startswith("copy")]]


def test_features_and_matches_do_not_depend_on_jobs(tmp_path, real_images):
    crops = {f"{key}-crop": crop_randomly(image, 0.2) for key, image in real_images.items()}
    paths = save_images(tmp_path, real_images | crops)
    for jobs in (1, 2):
        group_scenes(paths, cache_directory=tmp_path / f"cache{jobs}", jobs=jobs)
    assert read_directory_tree(tmp_path / "cache1") == read_directory_tree(tmp_path / "cache2")


def test_cache_is_keyed_by_content(paths, tmp_path, monkeypatch):
    cache_directory = tmp_path / "cache"
    group_scenes(paths, cache_directory=cache_directory)
    with monkeypatch.context() as patch:
        patch.delattr(features, "extract_keypoints")
        patch.delattr(scenes, "KeypointIndex")
        paths["a"] = shutil.move(paths["a"], str(tmp_path / "renamed.jpg"))
        assert group_scenes(paths, cache_directory=cache_directory) == EXPECTED_GROUPS
    shutil.copy(paths["c"], paths["a"])
    assert group_scenes(paths, cache_directory=cache_directory)[0] == ["a", "c"]


@pytest.mark.parametrize("corruption", ["empty", "truncated", "bit flip", "swapped", "directory"])
def test_corrupt_cache_changes_no_result(paths, tmp_path, corruption):
    cache_directory = tmp_path / "cache"
    group_scenes(paths, cache_directory=cache_directory)
    entries = read_directory_tree(cache_directory)
    for index, (name, data) in enumerate(entries.items()):
        (cache_directory / name).unlink()
        if corruption == "directory":
            (cache_directory / name).mkdir()
            continue
        corrupt_data = {
            "empty": b"",
            "truncated": data[:-3],
            "bit flip": data[:-1] + bytes([data[-1] ^ 1]),
            "swapped": list(entries.values())[index - 1],
        }
        (cache_directory / name).write_bytes(corrupt_data[corruption])
    assert group_scenes(paths, cache_directory=cache_directory) == EXPECTED_GROUPS
    assert read_directory_tree(cache_directory) == ({} if corruption == "directory" else entries)


def test_unwritable_cache_is_ignored(paths, tmp_path):
    (tmp_path / "file").touch()
    assert group_scenes(paths, cache_directory=tmp_path / "file" / "cache") == EXPECTED_GROUPS
    assert sorted(os.listdir(tmp_path)) == ["file", "images"]
