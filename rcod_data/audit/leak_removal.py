"""Exclusion of the training copy of each leak."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rcod_data.audit.check import CheckResult, add_skipped_files, run_checks
from rcod_data.audit.issues import Leak
from rcod_data.coco_dataset import open_splits
from rcod_data.dataset import sync_dataset
from rcod_data.dataset.exclusions import exclude_images, restore_images
from rcod_data.dataset.state import is_managed_dataset
from rcod_data.duplicates import CACHE_DIRECTORY
from rcod_data.errors import RcodError
from rcod_data.export import copy_coco


def drop_leaks(
    dataset: str | Path,
    output: str | Path | None = None,
    *,
    against: str | Path | None = None,
    jobs: int | None = None,
) -> CheckResult:
    """Exclude the training copy of each leak, and check what remains. Test images always stay.

    Args:
        dataset: An rcod dataset, which records the exclusions, or a plain COCO directory.
        output: If set, a copy without the leaks is written here, and `dataset` keeps them. A
            plain COCO directory requires it.
        against: Another dataset to search for leaks. It is never changed.
        jobs: The number of worker processes, by default one per core.

    Returns:
        The check of the remaining images, with the removed leaks in `dropped`.

    Raises:
        RcodError: As in `check_dataset`, or if `output` is missing or cannot be written.
    """
    dataset = Path(dataset)
    is_managed = is_managed_dataset(dataset)
    if output is None and not is_managed:
        open_splits(dataset)  # has a better error for a directory that is no dataset
        raise RcodError(
            f"{dataset}: is a plain COCO directory, whose files rcod never changes. "
            "Add -o DIR to write a copy without the leaks."
        )
    skipped = sync_dataset(dataset)
    with TemporaryDirectory() as temporary_directory:
        cache_directory = dataset / CACHE_DIRECTORY if is_managed else Path(temporary_directory)
        context = run_checks(dataset, against=against, cache_directory=cache_directory, jobs=jobs)
        result, dropped, needs_copy = context.result, list[Leak](), output is not None
        reasons: dict[tuple[str, str], str] = {}
        # The search is approximate, so it can find another leak among the remaining images.
        while (leaks := _list_new_leaks(result, reasons)) or needs_copy:
            dropped += leaks
            reasons |= {(leak.split, leak.file_name): f"leak: {leak.message}" for leak in leaks}
            if output is None:
                exclude_images(dataset, reasons)
            else:
                omitted_images = {
                    (split.name, image_info.id)
                    for split in context.splits
                    for image_info in split.coco.images
                    if (split.name, image_info.file_name) in reasons
                }
                skipped += copy_coco(dataset, output, without=omitted_images, jobs=jobs).skipped
                needs_copy = False
            result = run_checks(
                Path(output or dataset), against=against, cache_directory=cache_directory, jobs=jobs
            ).result
    return add_skipped_files(replace(result, dropped=tuple(dropped)), skipped)


def restore_leaks(dataset: str | Path) -> int:
    """Undo `drop_leaks` in the rcod dataset `dataset`, and return the number of restored images.

    Raises:
        RcodError: If `dataset` is not an rcod dataset, or cannot be written.
    """
    dataset = Path(dataset)
    if not is_managed_dataset(dataset):
        raise RcodError(
            f"{dataset}: was not written by `rcod masks2boxes`, so it has no dropped leaks."
        )
    return restore_images(dataset)


def _list_new_leaks(result: CheckResult, dropped: dict[tuple[str, str], str]) -> list[Leak]:
    return [
        leak
        for leak in result.leaks
        if leak.droppable and (leak.split, leak.file_name) not in dropped
    ]
