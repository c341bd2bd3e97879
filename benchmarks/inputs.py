"""Full-size source datasets for the benchmarks, built once from the shared real data.

The shared images are downscaled and their masks are not, so the images are upscaled again.
"""

import random
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image

from common import get_cache_directory, get_shared_path
from rcod_data.io.files import copy_file
from rcod_data.parallel import map_threads

REAL_COD10K_COUNT = 2071
_COMPLETE_MARKER = ".complete"


def build_cod10k_source(
    camouflaged_count: int = REAL_COD10K_COUNT, non_camouflaged_count: int = 0
) -> Path:
    """Return a directory with COD10K's `Image`, `GT_Object` and `GT_Instance`.

    The training split as downloaded has 3,040 camouflaged and 2,960 other images.

    Args:
        camouflaged_count: The number of real pairs, with their original mask files. Up to
            `REAL_COD10K_COUNT` they are distinct and spread over all classes. Further pairs
            repeat their pixels in files with other bytes.
        non_camouflaged_count: The number of NonCAM images. They repeat the pixels of the real
            images too, and have empty masks.
    """
    real_source = _restore_resolution("cod10k_train", "GT_Object")
    if (camouflaged_count, non_camouflaged_count) == (REAL_COD10K_COUNT, 0):
        return real_source
    stems = sorted(path.stem for path in (real_source / "Image").iterdir())
    random.Random(0).shuffle(stems)

    def write_pair(root: Path, index: int) -> None:
        real_stem = stem = stems[index % len(stems)]
        image_path = real_source / "Image" / f"{real_stem}.jpg"
        is_camouflaged = index < camouflaged_count
        if not is_camouflaged:
            stem = f"COD10K-NonCAM-5-Background-5-Vegetation-{index}"
        elif index >= len(stems):
            stem = f"{real_stem.rpartition('-')[0]}-{10_000 + index}"
        if stem == real_stem:
            copy_file(image_path, root / "Image" / image_path.name, link=True)
        else:
            data = _insert_jpeg_comment(image_path.read_bytes(), stem)
            (root / "Image" / f"{stem}.jpg").write_bytes(data)
        for name in ("GT_Object", "GT_Instance"):
            real_path, path = real_source / name / f"{real_stem}.png", root / name / f"{stem}.png"
            if is_camouflaged:
                shutil.copyfile(real_path, path)
            else:
                path.write_bytes(_encode_empty_mask(_read_size(real_path)))

    return _build_once(
        f"cod10k-{camouflaged_count}-{non_camouflaged_count}",
        ["Image", "GT_Object", "GT_Instance"],
        write_pair,
        camouflaged_count + non_camouflaged_count,
    )


def build_camo_source() -> Path:
    """Return 835 real CAMO pairs, in `Images/Train`, `Images/Test` and `GT`."""
    return _restore_resolution("camo", "GT")


def build_reencoded_masks(writer: Literal["pillow", "opencv"]) -> Path:
    """Return the binary masks of `build_cod10k_source()`, saved with the defaults of `writer`."""
    paths = sorted(get_shared_path("data/cod10k_train/GT_Object").iterdir())

    def write_mask(root: Path, index: int) -> None:
        with Image.open(paths[index]) as mask:
            if writer == "pillow":
                mask.save(root / paths[index].name)
            else:
                cv2.imwrite(str(root / paths[index].name), np.asarray(mask))

    return _build_once(f"masks-{writer}", [], write_mask, len(paths))


def build_blended_source(pair_count: int, size: tuple[int, int], grid: int = 1) -> Path:
    """Return a source with `Train` and `Test` splits of any number and size of images.

    Args:
        pair_count: The number of images. Each blends crops of two real ones, so all differ.
        size: The width and height of each image.
        grid: Each mask is a mosaic of `grid` by `grid` real masks, written by Pillow.
    """
    real_source = get_shared_path("data/cod10k_train")
    stems = sorted(path.stem for path in (real_source / "Image").iterdir())
    cell_size = size[0] // grid, size[1] // grid

    def sample_crop(generator: random.Random) -> Image.Image:
        with Image.open(real_source / "Image" / f"{generator.choice(stems)}.jpg") as image:
            width, height = image.width // 2, image.height // 2
            x, y = generator.randrange(width), generator.randrange(height)
            return image.convert("RGB").crop((x, y, x + width, y + height)).resize((320, 240))

    def sample_mask(generator: random.Random) -> Image.Image:
        with Image.open(real_source / "GT_Object" / f"{generator.choice(stems)}.png") as mask:
            return mask.resize(cell_size, Image.Resampling.NEAREST)

    def write_pair(root: Path, index: int) -> None:
        generator = random.Random(index)
        split_directory = root / ("Train" if index % 5 < 3 else "Test")
        stem = f"{generator.choice(stems).rpartition('-')[0]}-{index}"
        image = Image.blend(sample_crop(generator), sample_crop(generator).rotate(180), 0.5)
        pixels = cv2.resize(np.asarray(image)[..., ::-1], size)
        cv2.imwrite(str(split_directory / "Image" / f"{stem}.jpg"), pixels)
        mask = Image.new("L", size)
        for row, column in np.ndindex(grid, grid):
            mask.paste(sample_mask(generator), (column * cell_size[0], row * cell_size[1]))
        mask.save(split_directory / "GT_Object" / f"{stem}.png", compress_level=3)

    return _build_once(
        f"blended-{pair_count}-{size[0]}x{size[1]}-{grid}",
        ["Train/Image", "Train/GT_Object", "Test/Image", "Test/GT_Object"],
        write_pair,
        pair_count,
    )


def _build_once(
    name: str, subdirectories: list[str], write_item: Callable[[Path, int], None], item_count: int
) -> Path:
    """Fill the cache directory `name` by calling `write_item(root, index)`, unless it is full."""
    root = get_cache_directory(name)
    if not (root / _COMPLETE_MARKER).exists():
        for subdirectory in subdirectories:
            (root / subdirectory).mkdir(parents=True, exist_ok=True)
        list(map_threads(lambda i: write_item(root, i), range(item_count), None, "Building inputs"))
        (root / _COMPLETE_MARKER).touch()
    return root


def _restore_resolution(name: str, mask_directory: str) -> Path:
    source = get_shared_path(f"data/{name}")
    paths = sorted([*source.rglob("*.jpg"), *source.rglob("*.png")])

    def write_file(root: Path, index: int) -> None:
        path = paths[index]
        target = root / path.relative_to(source)
        if path.suffix == ".png":
            shutil.copyfile(path, target)
            return
        size = _read_size(source / mask_directory / f"{path.stem}.png")
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB"))[..., ::-1]
        pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC), np.uint8)
        cv2.imwrite(str(target), pixels, [cv2.IMWRITE_JPEG_QUALITY, 92])

    subdirectories = sorted({str(path.parent.relative_to(source)) for path in paths})
    return _build_once(name, subdirectories, write_file, len(paths))


def _read_size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


@cache
def _encode_empty_mask(size: tuple[int, int]) -> bytes:
    return cv2.imencode(".png", np.zeros(size[::-1], np.uint8))[1].tobytes()


def _insert_jpeg_comment(data: bytes, comment: str) -> bytes:
    segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment.encode()
    return data[:2] + segment + data[2:]
