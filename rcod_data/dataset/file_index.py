"""A cache of the files that rcod last wrote or read, which detects changes by `stat` alone."""

import os
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field

from rcod_data.io.files import write_file

INDEX_FILE = ".rcod-index.json"

Signature = tuple[int, int]
"""A file's size and a timestamp in nanoseconds."""


class ImageEntry(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """An image file in a split directory or in `held/`."""

    signature: Signature
    source_digest: str
    converted_digest: str = ""  # of the file itself, if it is not a plain copy of the source


class ReviewFileEntry(Struct, frozen=True, array_like=True, gc=False):
    """A valid file in `review/` whose content is either unedited or in the history."""

    signature: Signature | None  # None if the file was too recent for its timestamp to be trusted
    digest: str
    uid: str
    snapshot: Raw  # the JSON of its `StagedSnapshot`
    is_edited: bool = False
    revision_id: str = ""  # the revision that its edits equal, if they change anything


class FileIndex(Struct, kw_only=True):
    """Paths are relative to the dataset, and those of `review_files` to its review directory."""

    history_size: int = 0
    is_complete: bool = True  # False while the derived files are being replaced
    signatures: dict[str, Signature | None] = field(default_factory=dict)  # of the JSON files
    split_digests: dict[str, list[str]] = field(default_factory=dict)  # of the versions rcod wrote
    images: dict[str, ImageEntry] = field(default_factory=dict)
    review_files: dict[str, ReviewFileEntry] = field(default_factory=dict)


def get_signature(path: str | Path) -> Signature | None:
    """Return the size and modification time of `path`, or None if it does not exist."""
    try:
        stat = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    return stat.st_size, stat.st_mtime_ns


def read_index(dataset: Path) -> FileIndex | None:
    """Return the index of `dataset`, or None if it is missing or corrupt."""
    try:
        return msgspec.json.decode((dataset / INDEX_FILE).read_bytes(), type=FileIndex)
    except OSError, ValueError:
        return None


def write_index(dataset: Path, index: FileIndex) -> None:
    """Store `index` in `dataset`, if it changed. Raises `RcodError` if writing fails."""
    write_if_changed(dataset / INDEX_FILE, msgspec.json.encode(index), durable=False)


def write_if_changed(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Call `write_file`, unless `path` already contains `data` and so can keep its signature."""
    if not (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data):
        write_file(path, data, durable=durable)
