"""The errors, warnings and leaks that a check reports."""

from dataclasses import dataclass
from typing import Literal

from rcod_data.coco_dataset import Split

LeakKind = Literal["identical", "near-duplicate", "same scene"]


@dataclass(frozen=True, slots=True)
class Issue:
    """An error, whose `severity` is "fault", or a warning, whose `severity` is "note"."""

    severity: Literal["fault", "note"]
    kind: str  # the key that the summary counts by, such as "missing image"
    split: str
    file_name: str | None  # None if the issue concerns the split's COCO file
    message: str  # complete, so it starts with a path relative to the dataset


@dataclass(frozen=True, slots=True, kw_only=True)
class Leak:
    """Two matching images. The first is in the checked dataset, in the earlier split."""

    kind: LeakKind
    split: str
    file_name: str
    other_split: str
    other_file_name: str
    other_dataset: str | None  # None if both images are in the checked dataset
    identical: bool  # whether the files are byte-identical
    droppable: bool  # whether the first image is the training copy, which `drop_leaks` excludes
    is_marked: bool  # whether the first image has a `duplicate_of`, so that rcod's commands skip it
    message: str


def make_error(kind: str, split: Split, file_name: str | None, text: str) -> Issue:
    """Return an error about the image `file_name` of `split`, or about its COCO file if None."""
    message = f"{format_location(split, file_name)}: {text}"
    return Issue("fault", kind, split.name, file_name or None, message)


def make_warning(kind: str, split: Split, file_name: str | None, text: str) -> Issue:
    """Return a warning. The parameters are as in `make_error`."""
    message = f"{format_location(split, file_name)}: {text}"
    return Issue("note", kind, split.name, file_name or None, message)


def format_location(split: Split, file_name: str | None) -> str:
    """Return the path of the image `file_name`, or of the COCO file, relative to the dataset."""
    path = split.image_directory if file_name else split.file
    location = path.relative_to(split.dataset).as_posix()
    return f"{location}/{file_name}" if file_name else location
