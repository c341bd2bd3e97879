"""A small source with flagged images, and edits as LabelMe saves them."""

import json
import os
import zlib
from contextlib import contextmanager

import pytest

from coco_factory import make_textured_image
from helpers import make_mask, read_exported_boxes, save_image
from rcod_data.errors import RcodError

SINGLE = [40, 24, 64, 48]
LEFT, RIGHT = [30, 30, 47, 60], [81, 30, 47, 60]  # two components of one occluded object
MERGED = [30, 30, 98, 60]
DRAWN, REDRAWN = [1, 2, 30, 40], [5, 6, 70, 80]


def save_pair(root, stem, *boxes):
    """Save an image whose texture depends on `stem`, and a mask with `boxes`."""
    image = make_textured_image(zlib.crc32(stem.encode()), (160, 120))
    save_image(root / f"images/{stem}.jpg", image)
    save_image(root / f"masks/{stem}.png", make_mask(*boxes))


def write_source(root):
    """Write "a" and "b", whose components are merged and flagged, and the unflagged "c"."""
    for stem, boxes in (("a", [LEFT, RIGHT]), ("b", [LEFT, RIGHT]), ("c", [SINGLE])):
        save_pair(root, stem, *boxes)
    return root


def rename_pair(root, stem, new_stem):
    for path in list(root.glob(f"*/{stem}.*")):
        path.rename(path.with_stem(new_stem))


def find_review_file(dataset, stem):
    """Return the review file that LabelMe would open, which is the one beside the image."""
    (image_path,) = (dataset / "review").rglob(f"{stem}.jpg")
    return image_path.with_suffix(".json")


def list_staged_stems(directory):
    """Return the stems of the images that LabelMe would list, in its order."""
    return [path.stem for path in sorted(directory.rglob("*.jpg"))]


def read_review(dataset, stem, split="train"):
    """Return the review state and the boxes that are exported for the image `stem`."""
    state, boxes = read_exported_boxes(dataset, split)[f"{stem}.jpg"]
    return state, [bbox for _, bbox in boxes]


def make_shape(points, label="object", shape_type="rectangle", **fields):
    return {"label": label, "points": points, "shape_type": shape_type, **fields}


def edit_review_file(path, *, bbox=None, shapes=None, label=None, extra=None, **flags):
    """Save `path` with another first box, other shapes, one label for all boxes, or flags."""
    content = json.loads(path.read_bytes())
    overlays = [shape for shape in content["shapes"] if shape["shape_type"] == "linestrip"]
    if shapes is None:
        shapes = [shape for shape in content["shapes"] if shape not in overlays]
    if bbox:
        x, y, width, height = bbox
        shapes[0]["points"] = [[x, y], [x + width, y + height]]
    for shape in shapes:
        shape["label"] = label or shape["label"]
        shape["points"] = [[float(x), float(y)] for x, y in shape["points"]]
    content["flags"] |= {name.replace("_", " "): value for name, value in flags.items()}
    content |= {"version": "7.9.1", "shapes": shapes + overlays, **(extra or {})}
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
    return path


class SimulatedKill(BaseException):
    pass


@contextmanager
def fail_after(operation_count, error):
    """Let `operation_count` file operations in the block succeed, and all later ones raise.

    Yields a list that receives the exception which ended the block, if any.
    """
    remaining, failures = iter(range(operation_count)), []

    def wrap_function(function):
        def call_or_fail(*arguments, **options):
            if ".lock" not in str(arguments[0]) and next(remaining, None) is None:
                raise error
            return function(*arguments, **options)

        return call_or_fail

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "link", "unlink", "fsync"):
            patch.setattr(os, name, wrap_function(getattr(os, name)))
        try:
            yield failures
        except (SimulatedKill, RcodError, OSError) as failure:
            failures.append(failure)
