"""Directory traversal and path validation."""

import os
from collections.abc import Iterator, Set
from pathlib import Path

from rcod_data.errors import RcodError
from rcod_data.names import to_posix_path

MAX_FILES = 2_000_000
_IGNORED_DIRECTORIES = frozenset({"__MACOSX", "site-packages", "@eaDir"})


def walk_directory(
    root: Path, *, skip_markers: Set[str] = frozenset()
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Traverse `root` in sorted order, following symbolic links and skipping hidden entries.

    Args:
        root: The directory to traverse.
        skip_markers: File names that exclude the directory containing them, with its subtree.

    Yields:
        The components of each directory's path relative to `root`, and its file names.

    Raises:
        RcodError: If a directory is unreadable, or `root` has more than `MAX_FILES` entries.
    """
    entry_count = 0
    for path, subdirectories, file_names in os.walk(root, onerror=_raise_error, followlinks=True):
        entry_count += len(file_names) + 1
        if entry_count > MAX_FILES:
            raise RcodError(f"{root}: has more than {MAX_FILES:,} files. Pass a subdirectory.")
        if not skip_markers.isdisjoint(file_names):
            subdirectories.clear()
            continue
        directory = Path(path)
        subdirectories[:] = sorted(
            name for name in subdirectories if _is_traversable(directory / name)
        )
        visible_names = sorted(name for name in file_names if not name.startswith("."))
        yield directory.relative_to(root).parts, visible_names


def is_safe_relative_path(path: str) -> bool:
    """Return whether `path` stays below the directory that it is joined to, on every platform."""
    parts = to_posix_path(path).split("/")
    return bool(parts[0]) and ".." not in parts and parts[0][1:2] != ":" and "\0" not in path


def _raise_error(error: OSError) -> None:
    if Path(error.filename).name != "lost+found":
        raise RcodError(f"{error.filename}: cannot be read ({error.strerror}).") from error


def _is_traversable(directory: Path) -> bool:
    if directory.name.startswith(".") or directory.name in _IGNORED_DIRECTORIES:
        return False
    if not directory.is_symlink():
        return True
    target = directory.resolve()  # a link to an ancestor would recurse without end
    return not any(parent.resolve().is_relative_to(target) for parent in directory.parents)
