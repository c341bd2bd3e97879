"""Listing the files of a source directory, and telling images from other files."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from msgspec import Struct

from rcod_data.errors import RcodError
from rcod_data.io.images import MASK_SUFFIXES, PORTABLE_SUFFIXES, UNSUPPORTED_SUFFIXES, open_image
from rcod_data.io.output_directory import MANIFEST_FILE, MARKER_FILE
from rcod_data.io.paths import walk_directory

FilesByDirectory = dict[tuple[str, ...], list[str]]
"""Sorted file names, keyed by the components of their directory's relative path."""

_OUTPUT_MARKERS = frozenset({"rcod.json", MARKER_FILE, MANIFEST_FILE})
_SIDECAR_SUFFIXES = frozenset({
    *(".txt", ".json", ".xml", ".csv", ".yaml", ".yml", ".md", ".xmp", ".cache"),
    *(".db", ".ini", ".identifier", ".bak", ".orig", ".tmp"),
})  # fmt: skip
_SUFFIX_RANKS = (
    dict.fromkeys(UNSUPPORTED_SUFFIXES, 2)
    | dict.fromkeys(MASK_SUFFIXES, 1)
    | dict.fromkeys(PORTABLE_SUFFIXES, 0)
)
"""Of the files that share a stem, as a.jpg and a.cr2 do, those of the lowest rank are used."""


class SourceFile(Struct, frozen=True, gc=False):
    """A file in an image or mask directory."""

    path: str
    stem: str
    source_split: str  # "train", "val", "test" or ""
    subdirectory: str  # relative to the image or mask directory, without split directories

    @property
    def key(self) -> str:
        """The relative path without the suffix, which identifies an image within its source."""
        return "/".join(filter(None, (self.source_split, self.subdirectory, self.stem)))

    @property
    def is_sidecar(self) -> bool:
        """Whether it is a kind of file that usually accompanies images, such as `Thumbs.db`."""
        return os.path.splitext(self.path)[1].lower() in _SIDECAR_SUFFIXES


@dataclass(slots=True)
class FileListing:
    """The files of one role, such as all the masks."""

    images: list[SourceFile] = field(default_factory=list)  # also those in unsupported formats
    non_images: list[SourceFile] = field(default_factory=list)

    def __iadd__(self, other: Self) -> Self:
        self.images += other.images
        self.non_images += other.non_images
        return self


def list_source_files(root: Path) -> FilesByDirectory:
    """Return the files below `root`, except hidden ones and those that rcod wrote.

    Raises:
        RcodError: If `root` is not a readable directory, or has too many files.
    """
    if not root.is_dir():
        raise RcodError(f"{root}: is not a directory. Extract the archive and pass its directory.")
    directories = walk_directory(root, skip_markers=_OUTPUT_MARKERS)
    return {parts: names for parts, names in directories if names}


def is_valid_utf8(path: str) -> bool:
    """Return whether the bytes of `path` are UTF-8, which is required to store it in JSON."""
    return path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)


def count_image_names(names: list[str]) -> int:
    """Return how many of the file `names` have the suffix of an image or a mask."""
    return sum(os.path.splitext(name)[1].lower() in _SUFFIX_RANKS for name in names)


def classify_files(
    directory: Path, names: list[str], source_split: str, subdirectory: str
) -> FileListing:
    """Separate the images among `names` from other files, by suffix or else by content.

    Args:
        directory: The directory that contains the files.
        names: The file names.
        source_split: The value of `SourceFile.source_split`.
        subdirectory: The value of `SourceFile.subdirectory`.
    """
    prefix, listing = os.path.join(directory, ""), FileListing()
    ranked_files = []
    best_ranks: dict[str, int] = {}
    for name in names:
        stem, _, extension = name.rpartition(".")
        rank = _SUFFIX_RANKS.get(f".{extension.lower()}") if stem else None
        if rank is None and not (stem and extension[:1].isalpha()):
            stem = name
        file = SourceFile(prefix + name, stem, source_split, subdirectory)
        if rank is None and (file.is_sidecar or not _has_image_content(file.path)):
            listing.non_images.append(file)
            continue
        rank = 1 if rank is None else rank
        ranked_files.append((rank, file))
        best_ranks[stem] = min(rank, best_ranks.get(stem, rank))
    listing.images = [file for rank, file in ranked_files if rank == best_ranks[file.stem]]
    return listing


def _has_image_content(path: str) -> bool:
    if not os.path.isfile(path):  # opening a named pipe would block
        return False
    try:
        with open_image(path):
            return True
    except RcodError:
        return False
