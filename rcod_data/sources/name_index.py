"""Lookup of images by the names that label and split files use for them."""

import re
from collections import defaultdict
from collections.abc import Iterable

from rcod_data.io.images import MASK_SUFFIXES, UNSUPPORTED_SUFFIXES
from rcod_data.names import normalize_name, to_posix_path
from rcod_data.sources.directory_names import parse_split

_SUFFIXES = MASK_SUFFIXES | UNSUPPORTED_SUFFIXES
# Spreadsheets drop leading zeros and group digits. pandas writes 7.0 if a column has gaps.
_NUMBER = re.compile(r"([1-9]\d{0,2}(?:[,. ']\d{3})+|\d+)(?:[.,]0+)?")
_ROBOFLOW_SUFFIX = re.compile(r"(?:_(?:jpe?g|png))?\.rf\.[0-9a-z]+$")


class NameIndex:
    """Matches names to image keys, with or without directories and suffix, in any letter case."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys_by_stem: dict[str, list[str]] = defaultdict(list)
        self._keys_by_number: dict[str, list[str]] = defaultdict(list)
        self._keys_by_directory: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._subdirectories: set[str] = set()
        for key in keys:
            *directories, stem = normalize_name(key).split("/")
            self._keys_by_stem[stem].append(key)
            if stem.isdecimal():
                self._keys_by_number[stem.lstrip("0")].append(key)
            if directories and not parse_split(directories[-1]):
                self._subdirectories.add(directories[-1])
                self._keys_by_directory[directories[-1], stem].append(key)

    def find(self, name: str, split: str = "") -> list[str]:
        """Return the keys that `name` can refer to.

        Args:
            name: A stem, a file name or a path. Its directories select among equal stems.
            split: The source split to prefer if several keys remain.
        """
        *directories, stem = to_posix_path(normalize_name(name)).split("/")
        if stem not in self._keys_by_stem and has_image_suffix(stem):
            stem = stem.rpartition(".")[0]
        if stem not in self._keys_by_stem:
            stem = _ROBOFLOW_SUFFIX.sub("", stem)
        keys = self._keys_by_stem.get(stem, [])
        if not keys and (number := _NUMBER.fullmatch(stem)):
            keys = self._keys_by_number.get(re.sub(r"\D", "", number[1]).lstrip("0"), [])
        if subdirectories := self._subdirectories.intersection(directories):
            # "day/1.jpg" is not "night/1.jpg", even if the source has only the latter.
            keys = [
                key
                for directory in sorted(subdirectories)
                for key in self._keys_by_directory.get((directory, stem), [])
            ] or [key for key in keys if not self._subdirectories & _get_directories(key)]
        for hints in ({parse_split(name) or name for name in directories}, {split}):
            if len(keys) > 1 and any(hints):
                scores = [len(hints & _get_directories(key)) for key in keys]
                best_score = max(scores)
                keys = [key for key, score in zip(keys, scores, strict=True) if score == best_score]
        return keys


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends in a suffix such as ".jpg"."""
    stem, _, extension = name.rpartition(".")
    return bool(stem) and f".{extension.lower()}" in _SUFFIXES


def _get_directories(key: str) -> set[str]:
    return set(normalize_name(key).split("/")[:-1])
