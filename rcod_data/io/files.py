"""Atomic writes and copies: an interruption leaves the previous file intact."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rcod_data.errors import RcodError

TEMPORARY_SUFFIX = ".rcod-tmp"


def compute_short_digest(data: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


def get_temporary_path(path: Path) -> Path:
    """Return a hidden sibling of `path`, the same on every call, so a rerun reuses it."""
    return path.with_name(f".{compute_short_digest(os.fsencode(path.name))}{TEMPORARY_SUFFIX}")


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block into an `RcodError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise RcodError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Check the free space and the permissions there, then run the command again."
        ) from error


def write_files(contents: Mapping[Path, bytes], *, durable: bool = True) -> None:
    """Write every file under a temporary name, then rename them all, in order.

    A full disk therefore changes none of them, and nothing is written through a link.

    Args:
        contents: The data for each path. Missing parent directories are created.
        durable: Whether to fsync each file. Disable it for files that can be regenerated.

    Raises:
        RcodError: If a file cannot be written.
    """
    temporary_paths = {path: get_temporary_path(path) for path in contents}
    try:
        for path, temporary_path in temporary_paths.items():
            with convert_write_errors(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.unlink(missing_ok=True)
                with temporary_path.open("xb") as file:
                    file.write(contents[path])
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
        for path, temporary_path in temporary_paths.items():
            with convert_write_errors(path):
                temporary_path.replace(path)
    except BaseException:
        for temporary_path in filter(os.path.lexists, temporary_paths.values()):
            temporary_path.unlink()
        raise


def write_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write `data` to `path` atomically. `durable` and errors are as in `write_files`."""
    write_files({path: data}, durable=durable)


def copy_file(source: str | Path, target: str | Path, *, link: bool = False) -> None:
    """Give `target` the content and modification time of `source`, atomically.

    A copy is a copy-on-write clone where the file system supports that. A `target` that already
    has the size and modification time of `source` is kept, unless it is an unrequested hard link.

    Args:
        source: The file to copy. A symbolic link is followed.
        target: The path to write. Missing parent directories are created.
        link: Whether to create a hard link where possible.

    Raises:
        RcodError: If `target` cannot be written.
    """
    if link:
        source = os.path.realpath(source) if os.path.islink(source) else source
        with suppress(OSError):
            return os.link(source, target)
    if _is_current_copy(source, target, allow_link=link):
        return None
    target = Path(target)
    temporary_path = get_temporary_path(target)
    with convert_write_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.unlink(missing_ok=True)
        try:
            if link:
                with suppress(OSError):
                    os.link(source, temporary_path)
            if not (link and temporary_path.exists()):
                shutil.copyfile(source, temporary_path)
                copy_modification_time(source, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    return None


def copy_modification_time(source: str | Path, target: str | Path) -> None:
    """Set the access and modification times of `target` to those of `source`."""
    source_stat = os.stat(source)
    os.utime(target, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))


def _is_current_copy(source: str | Path, target: str | Path, *, allow_link: bool) -> bool:
    if not os.path.exists(target):
        return False
    expected, actual = os.stat(source), os.stat(target)
    is_equal = (expected.st_size, expected.st_mtime_ns) == (actual.st_size, actual.st_mtime_ns)
    return is_equal and (allow_link or not os.path.samestat(expected, actual))
