"""The splits and images of any directory of COCO files, whether or not rcod wrote it."""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from rcod_data.coco_layouts import (
    locate_dataset,
    locate_image_directory,
    locate_splits,
    parse_split_name,
)
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.coco import CocoAnnotation, CocoFile, CocoImage, parse_coco, read_coco_info
from rcod_data.io.images import ImageHeader, materialize_image, read_header
from rcod_data.io.paths import is_safe_relative_path
from rcod_data.io.reading import read_bytes
from rcod_data.progress import track_progress
from rcod_data.records import SPLITS

SFR_SPLIT = "train_sfr"
SFR_SOURCE_KEY = "sfr_source_sha256"
"""The key in the `info` of `train_sfr.json` whose value is the digest of its `train.json`."""


@dataclass(frozen=True)
class Split:
    """A parsed COCO file and the location of its images."""

    name: str
    file: Path
    coco: CocoFile
    digest: str  # the SHA-256 of `file`

    @cached_property
    def image_directory(self) -> Path:
        """The directory that each `file_name` is relative to."""
        return locate_image_directory(self.file)

    @property
    def dataset(self) -> Path:
        """The dataset directory that the split belongs to."""
        return locate_dataset(self.file)

    def get_image_path(self, image_info: CocoImage) -> Path:
        """Return the path of the file that `image_info` names.

        Raises:
            RcodError: If its `file_name` points outside `image_directory`.
        """
        if not is_safe_relative_path(image_info.file_name):
            raise RcodError(
                f"{self.file}: the file_name {image_info.file_name!r} points outside "
                f"{self.image_directory}. Make it relative to that directory."
            )
        return self.image_directory / image_info.posix_name


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    """An image whose file is complete and has the listed size, with its annotations."""

    image_info: CocoImage
    annotations: list[CocoAnnotation]
    path: Path
    header: ImageHeader

    @property
    def name(self) -> str:
        """The normalized `file_name`."""
        return posixpath.normpath(self.image_info.posix_name)

    def materialize(self, target: Path, *, link: bool = False) -> None:
        """Write the image to `target` in the orientation of its boxes, without an EXIF tag.

        `link` and the errors are as in `materialize_image`.
        """
        reencode, size = self.header.orientation != 1, self.image_info.size
        materialize_image(self.path, target, link=link, reencode=reencode, annotated_size=size)


def list_splits(dataset: Path) -> list[str]:
    """Return those of "train", "val" and "test" that the directory `dataset` has."""
    return list(locate_splits(dataset))


def locate_split(dataset: Path, name: str) -> Path:
    """Return the COCO file of the split `name` of the directory `dataset`.

    Raises:
        RcodError: If `dataset` has no such split.
    """
    files = locate_splits(dataset)
    file = files.get(parse_split_name(name) or name, dataset / f"{name}.json")
    if file.is_file():
        return file
    if files:
        raise RcodError(
            f"{dataset}: has no {name} split ({name}.json), only {' and '.join(files)}."
        )
    raise RcodError(
        f"{dataset}: is not a dataset (it has no {name}.json, {name}/_annotations.coco.json or "
        f"annotations/instances_{name}2017.json). Run `rcod masks2boxes` first, or pass the "
        "dataset's directory."
    )


def open_split(dataset: Path, name: str) -> Split:
    """Return the split `name` of the directory `dataset`.

    Raises:
        RcodError: If the split's file is missing or is not valid COCO.
    """
    file, name = locate_split(dataset, name), parse_split_name(name) or name
    data = read_bytes(file)
    return Split(name, file, parse_coco(data, file), hashlib.sha256(data).hexdigest())


def open_splits(dataset: Path) -> list[Split]:
    """Return every split of `dataset`.

    Raises:
        RcodError: If it has none, or one is not valid COCO.
    """
    return [open_split(dataset, name) for name in list_splits(dataset) or ["train"]]


def merge_class_names(splits: Iterable[Split]) -> list[str]:
    """Return the distinct class names of `splits`, ordered by split and then by category id."""
    return list(dict.fromkeys(n for split in splits for n in split.coco.get_class_names().values()))


def require_output_outside_splits(dataset: Path, output: Path) -> None:
    """Raise `RcodError` if `output` is inside an image or review directory of `dataset`."""
    directories = [dataset / name for name in (*SPLITS, SFR_SPLIT, "review", "held")]
    directories += map(locate_image_directory, locate_splits(dataset).values())
    for directory in directories:
        if output.resolve().is_relative_to(directory.resolve()):
            raise RcodError(f"{output}: is inside {directory}. Pass another directory to -o.")


def require_unique_ids(split: Split) -> None:
    """Raise `RcodError` if two images or two annotations of `split` share an id."""
    for kind, records in (("image", split.coco.images), ("annotation", split.coco.annotations)):
        for record_id, count in Counter(record.id for record in records).most_common(1):
            if count > 1:
                raise RcodError(
                    f"{split.file}: {count} {kind}s have the id {record_id}. "
                    "Make the ids unique; `rcod check` lists them."
                )


def load_annotated_image(
    split: Split, image_info: CocoImage, annotations: list[CocoAnnotation]
) -> AnnotatedImage:
    """Return `image_info` of `split` with `annotations`, after validating its file's header.

    Raises:
        RcodError: If the file is missing, truncated or of another size than listed.
    """
    path = split.get_image_path(image_info)
    header = read_header(path)
    if not header.matches_size(image_info.size):
        raise RcodError(
            f"{path}: is {header.width}×{header.height}, but its boxes were drawn on "
            f"{image_info.width}×{image_info.height}. Restore the image, or correct the COCO file."
        )
    return AnnotatedImage(image_info, annotations, path, header)


def load_annotated_images(
    split: Split, image_infos: Sequence[CocoImage] | None = None
) -> tuple[list[AnnotatedImage], list[SkippedFile]]:
    """Return the valid and the skipped images among `image_infos`, by default all of `split`."""
    image_infos = split.coco.images if image_infos is None else image_infos
    annotations = split.coco.group_annotations_by_image()
    images, skipped = [], []
    for image_info in track_progress(image_infos, len(image_infos), f"Checking {split.name}"):
        try:
            images.append(load_annotated_image(split, image_info, annotations[image_info.id]))
        except RcodError as error:
            skipped.append(SkippedFile(image_info.file_name, str(error)))
    return images, skipped


def get_sfr_status(dataset: Path) -> Literal["none", "current", "stale"]:
    """Return whether `dataset` has SFR canvases, and whether they match its `train.json`."""
    file = dataset / f"{SFR_SPLIT}.json"
    if not file.is_file():
        return "none"
    try:
        source_digest = read_coco_info(file).get(SFR_SOURCE_KEY)
        digest = hashlib.sha256(read_bytes(locate_split(dataset, "train"))).hexdigest()
    except RcodError:
        return "stale"
    return "current" if source_digest == digest else "stale"
