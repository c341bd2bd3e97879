"""Locking, ownership and atomic replacement of the directories that commands write."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rcod_data.errors import RcodError
from rcod_data.io.files import TEMPORARY_SUFFIX, convert_write_errors, copy_file, write_file

LOCK_FILE = ".rcod.lock"
MANIFEST_FILE = ".rcod-export.json"
MARKER_FILE = ".rcod"
"""Written first, so that a directory is recognised even if its first run was interrupted."""
STAGING_DIRECTORY = ".rcod-staging"

_IGNORED_ENTRIES = frozenset(
    {LOCK_FILE, MARKER_FILE, STAGING_DIRECTORY, ".DS_Store", "Thumbs.db", "desktop.ini"}
)
_JOURNAL_FILE = "outgoing.json"
_SILENT_LOCK_TIMEOUT_SECONDS = 2


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` is missing, or has only lock, temporary and desktop files."""
    names = os.listdir(directory) if directory.is_dir() else []
    return all(name in _IGNORED_ENTRIES or name.endswith(TEMPORARY_SUFFIX) for name in names)


def require_output_directory(directory: Path, description: str, *, is_managed: bool) -> None:
    """Check that a command may write to `directory`.

    Args:
        directory: The output path. It may be missing or empty.
        description: What the command writes, such as "an export", for the error message.
        is_managed: Whether `directory` contains a previous output of the same command.

    Raises:
        RcodError: If `directory` is a file, or is neither empty nor managed.
    """
    if not os.path.lexists(directory):
        return
    if not directory.is_dir():
        raise RcodError(f"{directory}: is not a directory. Pass a new or empty directory to -o.")
    if not (is_managed or is_empty_directory(directory)):
        raise RcodError(
            f"{directory}: is not empty and is not {description} that rcod wrote. "
            "Pass a new or empty directory to -o."
        )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, which the system releases if the process is killed.

    Raises:
        RcodError: If the lock file cannot be created.
    """
    lock = FileLock(directory / LOCK_FILE)
    with convert_write_errors(directory):
        try:
            lock.acquire(timeout=_SILENT_LOCK_TIMEOUT_SECONDS)
        except Timeout:
            print(f"Waiting for another rcod command in {directory} ...", file=sys.stderr)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replace_directory(
    directory: Path, list_previous_files: Callable[[], Set[str]]
) -> Iterator[Path]:
    """Lock `directory` and replace a previous output in it, keeping all unmanaged files.

    An error in the block changes nothing. The next call completes an interrupted replacement.

    Args:
        directory: The output directory.
        list_previous_files: Returns the POSIX paths of the previous output, relative to
            `directory`. It is called with the lock held, and may raise to reject the directory.

    Yields:
        An empty directory to write the new output to.

    Raises:
        RcodError: If writing fails, or a new file would overwrite an unmanaged one.
    """
    require_output_directory(directory, "an output", is_managed=True)
    staging_directory = directory / STAGING_DIRECTORY
    new_directory = staging_directory / "new"
    with lock_directory(directory):
        _complete_replacement(directory)
        previous_files = list_previous_files()
        try:
            new_directory.mkdir(parents=True)
            yield new_directory
            names = {path.split("/")[0] for path in previous_files} | set(os.listdir(new_directory))
            outgoing_names = sorted(names.intersection(os.listdir(directory)))
            for name in outgoing_names:
                for relative_path in set(_list_files(directory, name)) - previous_files:
                    _preserve_file(directory / relative_path, new_directory / relative_path)
            write_file(staging_directory / _JOURNAL_FILE, json.dumps(outgoing_names).encode())
        except OSError as error:
            raise RcodError(
                f"{error.filename or directory}: {error.strerror or error}. Nothing in {directory} "
                "was changed. Check the free space and the permissions, then run the command again."
            ) from error
        finally:
            _complete_replacement(directory)


def _list_files(directory: Path, name: str) -> Iterator[str]:
    """Yield the files and links at or below `directory / name`, relative to `directory`."""
    if (directory / name).is_symlink() or not (directory / name).is_dir():
        yield name
        return
    for parent, _, file_names in (directory / name).walk():
        prefix = parent.relative_to(directory).as_posix()
        yield from (f"{prefix}/{file_name}" for file_name in file_names)


def _preserve_file(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        raise RcodError(
            f"{source}: was not written by rcod, and would be overwritten. "
            "Move it, or pass another directory to -o."
        )
    if source.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(source.readlink())
    else:
        copy_file(source, target, link=True)


def _complete_replacement(directory: Path) -> None:
    """Move a complete staged output into `directory`, or delete an incomplete one. Idempotent.

    Files are removed before directories and added after them, so no file lists missing images.
    """
    staging_directory = directory / STAGING_DIRECTORY
    journal_path = staging_directory / _JOURNAL_FILE
    if staging_directory.is_symlink():
        staging_directory.unlink()
    if journal_path.exists():
        if (staging_directory / "new").exists():
            (staging_directory / "old").mkdir(exist_ok=True)
            outgoing_names = json.loads(journal_path.read_bytes())
            for path in sorted(directory.iterdir(), key=Path.is_dir):
                if path.name in outgoing_names:
                    path.rename(staging_directory / "old" / path.name)
            (staging_directory / "new").rename(staging_directory / "incoming")
        for path in sorted((staging_directory / "incoming").iterdir(), key=Path.is_file):
            path.rename(directory / path.name)
        journal_path.unlink()
    if staging_directory.exists():
        shutil.rmtree(staging_directory)
