"""Reversible exclusion of images from the split files. A rerun does not undo it."""

from collections.abc import Mapping
from pathlib import Path

from rcod_data.dataset.state import require_managed_dataset
from rcod_data.dataset.storage import open_state
from rcod_data.dataset.writer import write_dataset
from rcod_data.io.output_directory import lock_directory


def exclude_images(dataset: str | Path, reasons: Mapping[tuple[str, str], str]) -> None:
    """Exclude images of `dataset`.

    Args:
        dataset: A managed dataset directory.
        reasons: The reason for each image, by split and `file_name`.

    Raises:
        RcodError: If `dataset` is not managed or cannot be written.
    """
    directory = Path(dataset)
    require_managed_dataset(directory)
    with lock_directory(directory):
        state = open_state(directory)
        for image in state.images.values():
            image.exclusion = reasons.get((image.split, image.file_name), image.exclusion)
        write_dataset(state)


def restore_images(dataset: str | Path) -> int:
    """Undo `exclude_images`, and return the number of images. Exclusions made in review stay."""
    directory = Path(dataset)
    require_managed_dataset(directory)
    with lock_directory(directory):
        state = open_state(directory)
        excluded_images = [image for image in state.images.values() if image.exclusion]
        for image in excluded_images:
            image.exclusion = ""
        write_dataset(state)
    return len(excluded_images)
