"""Locating COCO files and their images in the directory layouts that common tools write."""

import re
from collections import defaultdict
from pathlib import Path

from rcod_data.errors import RcodError
from rcod_data.records import SPLITS

_ROBOFLOW_FILE = "_annotations.coco.json"
_ANNOTATIONS_DIRECTORY = "annotations"
_ANNOTATIONS_PREFIX = re.compile(r"(?i)^instances_")
_SPLIT_NAME = re.compile(r"(?i)(train|val|test)(?:ing|id|idation)?_?(?:20\d\d)?")
_CVAT_DEFAULT_FILE = "instances_default.json"


def parse_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for a `name` such as "valid" or "train2017", else None."""
    match = _SPLIT_NAME.fullmatch(name)
    return match[1].lower() if match else None


def locate_splits(dataset: Path) -> dict[str, Path]:
    """Return the COCO file of each of "train", "val" and "test" that `dataset` has.

    `<split>.json` takes precedence. The alternatives are other spellings such as `valid.json`,
    `annotations/instances_<split>2017.json`, and `<split>/_annotations.coco.json`.

    Raises:
        RcodError: If several alternatives exist for one split.
    """
    candidates = defaultdict(list)
    for path in (*dataset.glob("*.json"), *dataset.glob(f"{_ANNOTATIONS_DIRECTORY}/*.json")):
        is_default = path.name == _CVAT_DEFAULT_FILE
        name = "train" if is_default else _ANNOTATIONS_PREFIX.sub("", path.stem)
        candidates[parse_split_name(name)].append(path)
    for path in dataset.glob(f"*/{_ROBOFLOW_FILE}"):
        candidates[parse_split_name(path.parent.name)].append(path)
    files = {}
    for name in SPLITS:
        paths = sorted(path for path in candidates[name] if path.is_file())
        if (default_path := dataset / f"{name}.json") in paths:
            files[name] = default_path
        elif len(paths) > 1:
            raise RcodError(
                f"{dataset}: has several files for the {name} split: "
                f"{', '.join(map(str, paths))}. Remove or rename all but one."
            )
        elif paths:
            files[name] = paths[0]
    return files


def locate_image_directory(coco_path: Path) -> Path:
    """Return the directory that the `file_name` values of the COCO file are relative to.

    If no candidate exists, the result is the directory that the file's layout expects.
    """
    if coco_path.name == _ROBOFLOW_FILE:
        return coco_path.parent
    name = _ANNOTATIONS_PREFIX.sub("", coco_path.stem)
    roots = [coco_path.parent]
    if coco_path.parent.name == _ANNOTATIONS_DIRECTORY:
        roots.append(coco_path.parent.parent)
    split_name = parse_split_name(name)
    for parent in (*roots, roots[-1] / "images"):
        if (parent / name).is_dir():
            return parent / name
        for directory in sorted(parent.glob("*/")) if split_name else ():
            if parse_split_name(directory.name) == split_name:
                return directory
    return roots[-1] / "images" if (roots[-1] / "images").is_dir() else roots[-1] / name


def locate_dataset(coco_path: Path) -> Path:
    """Return the dataset directory in which `locate_splits` finds the file `coco_path`."""
    directory = coco_path.parent
    is_nested = coco_path.name == _ROBOFLOW_FILE or (
        directory.name == _ANNOTATIONS_DIRECTORY
        and not locate_image_directory(coco_path).is_relative_to(directory)
    )
    return directory.parent if is_nested else directory
