"""Lookup of a results file's images in a split, by id or by name."""

import filecmp
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError
from rcod_data.evaluation.results_file import ImageReference, ResultsFile
from rcod_data.formats.coco import CocoImage, ImageId, normalize_id
from rcod_data.formats.stems import StemAllocator
from rcod_data.names import normalize_name, to_posix_path

type ImageNames = Mapping[ImageId, str]
"""The `file_name` of each image, in the order of the split."""


def look_up_ids(references: Sequence[ImageReference], names: ImageNames) -> list[ImageId | None]:
    """Return the image that has each reference's `image_id`, or None. "7" and 7 are equal."""
    image_ids = (None if key is None else normalize_id(key) for key, *_ in references)
    return [image_id if image_id in names else None for image_id in image_ids]


def look_up_names(references: Sequence[ImageReference], names: ImageNames) -> list[ImageId | None]:
    """Return the image that each reference names, or None if there is not exactly one.

    A reference's name is its `file_name`, or else its `image_id` as a stem. It may be the flat
    name of a YOLO export, a path that ends in the image's `file_name`, or a unique stem.
    """
    paths = {key: posixpath.normpath(to_posix_path(name)) for key, name in names.items()}
    allocator = StemAllocator()
    export_names = {
        key: allocator.allocate_stem(path) + posixpath.splitext(path)[1]
        for key, path in paths.items()
    }
    by_path = _index_unique(paths)
    by_export_name = _index_unique(export_names)
    by_stem = _index_unique({key: _get_stem(path) for key, path in paths.items()})
    by_stem |= _index_unique({key: _get_stem(name) for key, name in export_names.items()})
    # Ultralytics converts a decimal stem to an integer, which drops leading zeros.
    by_number = _index_unique(
        {key: str(int(stem)) for stem, key in by_stem.items() if stem.isdecimal()}
    )

    def look_up(reference: ImageReference) -> ImageId | None:
        if reference.file_name is None:
            index = by_stem if isinstance(reference.image_id, str) else by_number
            return index.get(normalize_name(str(reference.image_id)))
        path = normalize_name(to_posix_path(reference.file_name))
        if has_stem_as_id(reference) and path in by_export_name:
            return by_export_name[path]
        parts = path.split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((by_path[s] for s in suffixes if s in by_path), by_stem.get(_get_stem(path)))

    return list(map(look_up, references))


def look_up_predictions(results: ResultsFile, split: Split) -> list[ImageId | None]:
    """Return the image of `split` that each image of a `rcod predict` file is, or None.

    The name and the size must agree. Where both files exist, their content decides between
    images of one name, and rejects a directory of other images.

    Raises:
        RcodError: If two predicted images cannot be told apart.
    """
    images = {image.id: image for image in split.coco.images}
    names = {image.id: image.file_name for image in split.coco.images}
    candidates = defaultdict(list)
    for index, image_id in enumerate(look_up_names(results.images, names)):
        if image_id is not None and results.images[index].size == images[image_id].size:
            candidates[image_id].append(index)
    is_identical = {
        index: _compare_content(results.images[index], split, images[image_id])
        for image_id, indices in candidates.items()
        for index in indices
    }
    # A few files differ legitimately: conversion re-encodes images that have an EXIF rotation.
    differing_count = sum(
        all(is_identical[index] is False for index in indices) for indices in candidates.values()
    )
    image_ids: list[ImageId | None] = [None] * len(results.images)
    for image_id, indices in candidates.items():
        if 2 * differing_count > len(candidates):
            indices = [index for index in indices if is_identical[index] is not False]
        selected = [index for index in indices if is_identical[index]][:1] or indices
        if len(selected) > 1:
            first, second = (results.images[index].file_name for index in selected[:2])
            raise RcodError(
                f"{results.path}: both {first} and {second} match {names[image_id]} in "
                f"{split.file}. Run `rcod predict` on {split.image_directory} alone."
            )
        for index in selected:
            image_ids[index] = image_id
    return image_ids


def has_stem_as_id(reference: ImageReference) -> bool:
    """Return whether the `image_id` is the stem of the `file_name`, as Ultralytics writes it."""
    stem = _get_stem(to_posix_path(reference.file_name or ""))
    return reference.image_id == stem or (stem.isdecimal() and reference.image_id == int(stem))


def _compare_content(reference: ImageReference, split: Split, image: CocoImage) -> bool | None:
    """Return whether the two files are identical, or None if one is unavailable."""
    try:
        return filecmp.cmp(reference.file_name or "", split.get_image_path(image))
    except OSError, ValueError, RcodError:
        return None


def _index_unique(names: ImageNames) -> dict[str, ImageId]:
    """Return the image of each normalized name that exactly one image has."""
    image_ids = defaultdict(list)
    for image_id, name in names.items():
        image_ids[normalize_name(name)].append(image_id)
    return {name: matches[0] for name, matches in image_ids.items() if len(matches) == 1}


def _get_stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
