"""Bringing a dataset's derived files up to date before a command reads them."""

import logging
import os
from pathlib import Path

from rcod_data.dataset.file_index import FileIndex, get_signature, read_index
from rcod_data.dataset.history import HISTORY_FILE
from rcod_data.dataset.review_import import import_reviews, is_unchanged, list_review_files
from rcod_data.dataset.state import (
    REVIEW_DIRECTORY,
    DatasetState,
    format_missing_state_message,
    is_managed_dataset,
    list_unrecovered_records,
)
from rcod_data.dataset.storage import open_state, read_state
from rcod_data.dataset.writer import write_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.io.files import compute_short_digest
from rcod_data.io.output_directory import lock_directory

_logger = logging.getLogger(__name__)


def sync_dataset(dataset: str | Path) -> list[SkippedFile]:
    """Import the saved review files of `dataset`, and complete an interrupted write.

    Split files and images that were modified outside rcod are backed up and rebuilt, with a
    logged warning. Nothing is written to an up-to-date, read-only or plain COCO directory.

    Args:
        dataset: Any dataset directory. The caller does not hold its lock.

    Returns:
        The invalid review files.

    Raises:
        RcodError: If the state is corrupt, or a read-only dataset is incompletely written.
    """
    directory = Path(dataset)
    if not is_managed_dataset(directory):
        if (directory / HISTORY_FILE).is_file():
            _logger.warning("%s", format_missing_state_message(directory))
        return []
    index = read_index(directory)
    if not os.access(directory, os.W_OK):
        if index and not _is_complete(directory, index):
            raise RcodError(
                f"{directory}: is read-only, and its split files are out of date because a command "
                "was interrupted. Run `rcod review` on it with write permission, or on a copy."
            )
        if index and (path := _find_saved_file(directory, index)):
            _logger.warning("%s: is not imported, because the dataset is read-only.", path)
        return []
    if index and _is_complete(directory, index) and _are_files_unchanged(directory, index):
        return []
    with lock_directory(directory):
        if index is None and (state := read_state(directory)).is_version_1:
            result = import_reviews(state)
            if not result.revisions and _are_split_files_unchanged(state):
                return result.skipped
        return import_and_write(open_state(directory))


def import_and_write(state: DatasetState) -> list[SkippedFile]:
    """Call `import_reviews` and `write_dataset`, log the conflicts, and return invalid files."""
    result = import_reviews(state)
    write_dataset(state)
    for revision in result.revisions:
        if revision.is_conflict:
            message = "%s: conflicts with another review of its image. Run `rcod review`."
            _logger.warning(message, state.directory / revision.file)
    if records := list_unrecovered_records(state):
        message = "%s: %d images, such as %s, have no proposals. Run `rcod masks2boxes` again."
        _logger.warning(message, state.directory, len(records), records[0].key)
    return result.skipped


def _is_complete(directory: Path, index: FileIndex) -> bool:
    history_size = (get_signature(directory / HISTORY_FILE) or (0, 0))[0]
    return index.is_complete and index.history_size == history_size


def _are_files_unchanged(directory: Path, index: FileIndex) -> bool:
    root = f"{directory}/"
    return (
        all(get_signature(root + name) == value for name, value in index.signatures.items())
        and _find_saved_file(directory, index) is None
        and all(get_signature(root + path) == item.signature for path, item in index.images.items())
    )


def _find_saved_file(directory: Path, index: FileIndex) -> str | None:
    """Return the path of a review file that is new or changed since `index` was written."""
    for name in list_review_files(directory / REVIEW_DIRECTORY):
        path, entry = f"{directory}/{REVIEW_DIRECTORY}/{name}", index.review_files.get(name)
        if entry is None or not is_unchanged(path, entry):
            return path
    return None


def _are_split_files_unchanged(state: DatasetState) -> bool:
    paths = {state.directory / name: digests for name, digests in state.index.split_digests.items()}
    return all(
        path.is_file() and compute_short_digest(path.read_bytes()) in digests
        for path, digests in paths.items()
    )
