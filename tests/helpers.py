"""Input factories, output readers, and a runner for the installed command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

RCOD = str(Path(sys.executable).with_name("rcod"))
PROJECT = Path(__file__).parent.parent


def run_cli(*arguments, code=0, **options):
    """Run the installed command, and check for a traceback and, unless None, the exit `code`."""
    process = subprocess.run(
        [RCOD, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert code in (None, process.returncode), process.stdout + process.stderr
    return process


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def get_shared_path(relative_path):
    """Return a path in the directory of real data and baselines, or skip the test."""
    if not os.environ.get("RCOD_SHARED"):
        pytest.skip("RCOD_SHARED is not set")
    return Path(os.environ["RCOD_SHARED"], relative_path)


def make_mask(*boxes, size=(160, 120), values=None):
    """Return a mask with a filled rectangle for each COCO box."""
    mask = np.zeros(size[::-1], np.uint8)
    for (x, y, width, height), value in zip(boxes, values or [255] * len(boxes), strict=True):
        mask[y : y + height, x : x + width] = value
    return mask


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def save_plain_image(path, size=(160, 120), **options):
    """Save a uniform image whose bytes depend on its path."""
    comment = "/".join(path.parts[-3:]).encode()
    return save_image(path, Image.new("RGB", size, "olive"), comment=comment, **options)


def read_exported_boxes(dataset, split="train"):
    """Return {file name: (review state, [(class, bbox), ...])} for a split."""
    coco = json.loads((dataset / f"{split}.json").read_bytes())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = {image["id"]: [] for image in coco["images"]}
    for annotation in coco["annotations"]:
        boxes[annotation["image_id"]].append((names[annotation["category_id"]], annotation["bbox"]))
    return {
        image["file_name"]: (image.get("review"), sorted(boxes[image["id"]]))
        for image in coco["images"]
    }


def read_training_log(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def read_directory_tree(directory):
    """Return the content of every non-hidden file below `directory`, by relative path."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        path.as_posix(): (directory / path).read_bytes()
        for path in paths
        if not any(part.startswith(".") for part in path.parts)
    }


def save_pairs(image_directory, mask_directory, stems, mask=None):
    """Save an image and a mask for each stem. The default mask has one object."""
    for stem in stems:
        save_plain_image(image_directory / f"{stem}.jpg")
        save_image(
            mask_directory / f"{stem}.png", make_mask([40, 24, 64, 48]) if mask is None else mask
        )
