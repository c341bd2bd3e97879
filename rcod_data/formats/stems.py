"""Flat, unique file stems for the formats that keep all images in one directory."""

import posixpath
import re
from collections import Counter

_MAX_STEM_BYTES = 240


class StemAllocator:
    """Flattens relative paths to stems that are unique even on a case-insensitive file system.

    Args:
        allow_whitespace: Whether a stem may contain spaces. VOC's image lists are split at them.
    """

    def __init__(self, *, allow_whitespace: bool = True) -> None:
        # Loaders skip hidden files, so a leading dot is replaced too.
        whitespace = "" if allow_whitespace else r"\s"
        self._invalid_characters = re.compile(rf"^\.|[/\x00-\x1f{whitespace}]")
        self._use_counts = Counter[str]()

    def allocate_stem(self, posix_name: str) -> str:
        """Return the stem for the image `posix_name`. It depends on the preceding calls."""
        base = self._invalid_characters.sub("_", posixpath.splitext(posix_name)[0])
        while len(base.encode()) > _MAX_STEM_BYTES:
            base = base[1:].lstrip(".")
        stem = base
        while self._use_counts[stem.casefold()]:
            self._use_counts[base.casefold()] += 1
            stem = f"{base}-{self._use_counts[base.casefold()]}"
        self._use_counts[stem.casefold()] = 1
        return stem
