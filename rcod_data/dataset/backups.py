"""Backups of files that a user changed and that rcod is about to replace."""

import logging
from pathlib import Path

from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.io.files import copy_file

BACKUP_DIRECTORY = "backups"
_logger = logging.getLogger(__name__)


def back_up_file(dataset: Path, relative_path: str) -> Path:
    """Link a file of `dataset`, before it is replaced, to `backups/<digest>/<relative_path>`.

    Returns:
        The path of the backup.

    Raises:
        RcodError: If it cannot be written.
    """
    digest = compute_file_digest(dataset / relative_path)
    path = dataset / BACKUP_DIRECTORY / digest[:8] / relative_path
    copy_file(dataset / relative_path, path, link=True)
    return path


def back_up_modified_file(dataset: Path, relative_path: str, advice: str) -> None:
    """Call `back_up_file`, and log a warning that names both paths and ends with `advice`."""
    _logger.warning(
        "%s: was modified outside rcod, and is rebuilt. The modified file is saved as %s. %s",
        dataset / relative_path,
        back_up_file(dataset, relative_path),
        advice,
    )
