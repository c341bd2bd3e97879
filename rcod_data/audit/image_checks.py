"""Checks of image files. The pass that decodes them also extracts the leak search's features."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rcod_data.audit.issues import Issue, format_location, make_error
from rcod_data.coco_dataset import Split
from rcod_data.duplicates.features import ImageFeatures, load_features
from rcod_data.errors import RcodError
from rcod_data.formats.coco import CocoImage
from rcod_data.io.images import ImageHeader, read_header
from rcod_data.parallel import map_processes


@dataclass(frozen=True, slots=True)
class CheckedImage:
    """An image whose file is valid."""

    split: Split
    image_info: CocoImage
    features: ImageFeatures | None  # None if the file was not decoded

    @property
    def location(self) -> str:
        """The file's path, relative to its dataset."""
        return format_location(self.split, self.image_info.file_name)


def check_images(
    split: Split, *, decode: bool, cache_directory: Path | None, jobs: int | None
) -> tuple[list[CheckedImage], list[Issue]]:
    """Check the file of each image in `split`.

    Args:
        split: The split to check.
        decode: Whether to decode the files. Otherwise only their headers are read.
        cache_directory: Where to cache features by file content, if set.
        jobs: The number of worker processes, by default one per core.

    Returns:
        The images with a readable file, one per `file_name`, and the errors.
    """
    locations = [_locate_image(split, image_info) for image_info in split.coco.images]
    paths = list(dict.fromkeys(path for path in locations if isinstance(path, str)))
    read = partial(_read_image, decode=decode, cache_directory=cache_directory)
    results = dict(
        zip(paths, map_processes(read, paths, jobs, f"Reading {split.name}"), strict=True)
    )
    images, errors = {}, []
    for image_info, location in zip(split.coco.images, locations, strict=True):
        result = location if isinstance(location, Issue) else results[location]
        if isinstance(result, Issue):
            errors.append(result)
        elif isinstance(result, str):
            errors.append(make_error("damaged image", split, image_info.file_name, result))
        else:
            header, features = result
            errors += _check_header(split, image_info, header)
            images[image_info.file_name] = CheckedImage(split, image_info, features)
    return list(images.values()), errors


def _locate_image(split: Split, image_info: CocoImage) -> str | Issue:
    """Return the path of the image's file, or an error if there is no such file."""
    file_name = image_info.file_name
    if not file_name:
        text = f"the image with the id {image_info.id!r} has no file_name. Add it."
        return make_error("bad file name", split, None, text)
    try:
        path = str(split.get_image_path(image_info))
    except RcodError:
        text = f"this file_name points outside {split.image_directory}. Make it relative to that."
        return make_error("bad file name", split, file_name, text)
    if os.path.isfile(path):
        return path
    if os.path.isfile(split.dataset / image_info.posix_name):
        fix = f"Make its file_name relative to {split.image_directory}, not to the dataset."
    else:
        fix = "Restore the file, or remove its record."
    return make_error("missing image", split, file_name, f"does not exist. {fix}")


def _read_image(
    path: str, *, decode: bool, cache_directory: Path | None
) -> tuple[ImageHeader, ImageFeatures | None] | str:
    """Return the header and features of the file at `path`, or an error message."""
    try:
        return read_header(path), load_features(path, cache_directory) if decode else None
    except RcodError as error:
        return str(error).removeprefix(f"{path}: ")


def _check_header(split: Split, image_info: CocoImage, header: ImageHeader) -> list[Issue]:
    errors = []
    if header.orientation != 1:
        text = (
            f"has the EXIF orientation {header.orientation}, which some loaders apply and others "
            "ignore. Save it without the tag, and verify its boxes."
        )
        errors.append(make_error("EXIF rotation", split, image_info.file_name, text))
    # `check_annotations` reports a size that is not positive.
    if min(image_info.size) > 0 and not header.matches_size(image_info.size):
        text = (
            f"is {header.width}×{header.height} pixels, but is listed as "
            f"{image_info.width}×{image_info.height}. Correct the size, and verify its boxes."
        )
        errors.append(make_error("wrong size", split, image_info.file_name, text))
    return errors
