"""The `file_name` of each image in the dataset."""

import os
from collections import Counter
from collections.abc import Iterable

from rcod_data.dataset.state import ImageState
from rcod_data.io.images import PORTABLE_SUFFIXES, open_image
from rcod_data.names import normalize_name
from rcod_data.records import SPLITS


def parse_key(key: str) -> tuple[str, str]:
    """Return the source split of the image `key`, or "", and the rest of its relative path."""
    directory, _, path = key.partition("/")
    return (directory, path) if path and directory in SPLITS else ("", key)


def assign_file_names(images: Iterable[ImageState]) -> None:
    """Name each of `images` after its relative path in the source, without the source split.

    The source split is kept only if two images of one split would otherwise have the same name.
    A format that other tools may not read gets the suffix ".jpg" or ".png".
    """
    entries = [(image, parse_key(image.key)[1]) for image in images]
    counts = Counter((image.split, normalize_name(path)) for image, path in entries)
    for image, path in entries:
        is_unique = counts[image.split, normalize_name(path)] == 1
        image.file_name = (path if is_unique else image.key) + _get_suffix(image)


def _get_suffix(image: ImageState) -> str:
    suffix = os.path.splitext(image.file_name if image.is_missing else image.source_path)[1]
    if image.is_missing or suffix.lower() in PORTABLE_SUFFIXES:
        return suffix
    with open_image(image.source_path) as file:
        return ".jpg" if file.format in ("JPEG", "MPO") else ".png"
