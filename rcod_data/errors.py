"""Errors that a user can correct."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class RcodError(Exception):
    """Invalid input or usage. The message names the file or parameter, the cause and the fix."""


@dataclass(frozen=True, slots=True)
class SkippedFile:
    """An invalid file that a command skipped while it processed the others."""

    file: str
    message: str  # complete, so it starts with the path of the invalid file


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block into an `RcodError` that names the install command.

    Args:
        extra: The package extra that provides the imported modules.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise RcodError(
            f"This command requires the '{extra}' extra ({error.name} is not installed). "
            f'In your clone of rcod, run: pip install ".[{extra}]"'
        ) from error
