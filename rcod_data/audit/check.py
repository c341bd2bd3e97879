"""The complete check of a dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rcod_data.audit.annotation_checks import (
    check_annotations,
    check_categories,
    check_class_coverage,
    check_review_flags,
    check_usable_boxes,
)
from rcod_data.audit.image_checks import CheckedImage, check_images
from rcod_data.audit.issues import Issue, Leak, make_error
from rcod_data.audit.leaks import check_repeated_images, find_cross_dataset_leaks, find_split_leaks
from rcod_data.audit.lenient_parser import parse_split_leniently
from rcod_data.audit.pending import load_pending_splits
from rcod_data.coco_dataset import SFR_SPLIT, Split, get_sfr_status, locate_split
from rcod_data.coco_layouts import locate_splits
from rcod_data.dataset import DatasetStatus, dataset_status, sync_dataset
from rcod_data.dataset.state import is_managed_dataset
from rcod_data.duplicates import CACHE_DIRECTORY
from rcod_data.duplicates.scenes import match_scenes
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.coco import CocoFile


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckResult:
    """The errors (`faults`), leaks and warnings (`notes`) of a dataset."""

    dataset: Path
    ok: bool  # whether `faults`, `leaks` and `skipped` are empty
    images: dict[str, int]  # the number of checked images by split, unlabelled ones included
    faults: tuple[Issue, ...]
    leaks: tuple[Leak, ...]
    notes: tuple[Issue, ...]
    dropped: tuple[Leak, ...] = ()  # those that `drop_leaks` removed before this check
    skipped: tuple[SkippedFile, ...] = ()  # invalid review files, and files that were not copied


@dataclass(frozen=True, slots=True)
class CheckContext:
    """A result, and the data that it was computed from."""

    result: CheckResult
    splits: Sequence[Split]  # the valid part of each COCO file
    pending_splits: Sequence[Split]  # the images that are not exported until they are labelled
    status: DatasetStatus | None  # None for a plain COCO directory


def check_dataset(
    dataset: str | Path, *, against: str | Path | None = None, jobs: int | None = None
) -> CheckResult:
    """Find the errors and leaks in a dataset, after importing its saved reviews.

    Args:
        dataset: An rcod dataset, or a plain COCO directory, to which nothing is written.
        against: Another dataset to search for leaks. It is never changed.
        jobs: The number of worker processes, by default one per core.

    Raises:
        RcodError: If either directory is not a dataset, or a COCO file of `against` is unreadable.
    """
    dataset = Path(dataset)
    skipped = sync_dataset(dataset)
    return add_skipped_files(run_checks(dataset, against=against, jobs=jobs).result, skipped)


def add_skipped_files(result: CheckResult, skipped: Sequence[SkippedFile]) -> CheckResult:
    """Return `result` with the files `skipped`, which fail the check."""
    return replace(result, ok=result.ok and not skipped, skipped=tuple(dict.fromkeys(skipped)))


def run_checks(
    dataset: Path,
    *,
    against: str | Path | None = None,
    decode: bool = True,
    cache_directory: Path | None = None,
    jobs: int | None = None,
) -> CheckContext:
    """Check `dataset` as it is on disk. `against`, `jobs` and the errors are as in `check_dataset`.

    Without `decode`, only image headers are read, and no leak is found. `cache_directory` defaults
    to that of an rcod dataset.
    """
    splits, issues = _parse_splits(dataset)
    status = dataset_status(dataset)
    pending_splits = load_pending_splits(dataset) if status and status.held_out else []
    other_dataset = None if against is None else Path(against)
    other_splits = _parse_other_splits(other_dataset, dataset) if other_dataset else []
    if cache_directory is None and is_managed_dataset(dataset):
        cache_directory = dataset / CACHE_DIRECTORY

    images: list[CheckedImage] = []
    pending_names = {split.name for split in pending_splits}
    for split in (*splits, *pending_splits):
        valid_images, errors = check_images(
            split, decode=decode, cache_directory=cache_directory, jobs=jobs
        )
        images += valid_images
        issues += errors
        if split.name not in pending_names:
            file_names = {image.image_info.file_name for image in valid_images}
            issues += check_usable_boxes(split, file_names)
    for split in splits:
        issues += check_annotations(split)
    issues += [*check_categories(splits), *_check_canvases(dataset, jobs)]
    issues += [*check_class_coverage(splits), *check_review_flags(splits)]
    issues += [*check_repeated_images(images), *_check_pending_images(pending_splits)]

    other_images, errors = _read_other_images(other_splits, cache_directory, jobs)
    leaks, warnings = _find_leaks(images, other_images, other_dataset, cache_directory, jobs)
    issues += [*warnings, *errors]

    image_counts: Counter[str] = Counter()
    for split in (*splits, *pending_splits):
        image_counts[split.name] += len(split.coco.images)
    faults = tuple(issue for issue in issues if issue.severity == "fault")
    result = CheckResult(
        dataset=dataset,
        ok=not (faults or leaks),
        images=dict(image_counts),
        faults=faults,
        leaks=tuple(leaks),
        notes=tuple(issue for issue in issues if issue.severity == "note"),
    )
    return CheckContext(result, splits, pending_splits, status)


def _parse_splits(dataset: Path) -> tuple[list[Split], list[Issue]]:
    files = locate_splits(dataset) or {"train": locate_split(dataset, "train")}  # which raises
    results = [parse_split_leniently(name, file) for name, file in files.items()]
    splits = [split for split, _ in results if split]
    return splits, [error for _, errors in results for error in errors]


def _parse_other_splits(other_dataset: Path, dataset: Path) -> list[Split]:
    splits, errors = _parse_splits(other_dataset)
    if other_dataset.samefile(dataset):
        raise RcodError(f"{other_dataset}: is the checked dataset. Pass another one to --against.")
    for error in errors:
        if error.kind == "unreadable file":
            raise RcodError(f"{other_dataset}/{error.message}")
    return splits + load_pending_splits(other_dataset)


def _read_other_images(
    splits: Sequence[Split], cache_directory: Path | None, jobs: int | None
) -> tuple[list[CheckedImage], list[Issue]]:
    """Return the images of another dataset, and an error for each that could hide a leak."""
    images, errors = [], []
    for split in splits:
        valid_images, split_errors = check_images(
            split, decode=True, cache_directory=cache_directory, jobs=jobs
        )
        images += valid_images
        file_names = {image.image_info.file_name for image in valid_images}
        prefix = split.dataset.as_posix()
        errors += [
            Issue("fault", "not compared", split.name, None, f"{prefix}/{error.message}")
            for error in split_errors
            if error.file_name not in file_names
        ]
    return images, errors


def _find_leaks(
    images: list[CheckedImage],
    other_images: list[CheckedImage],
    other_dataset: Path | None,
    cache_directory: Path | None,
    jobs: int | None,
) -> tuple[list[Leak], list[Issue]]:
    if len({image.split.name for image in images}) < 2 and not other_images:
        return [], []
    features = [image.features for image in (*images, *other_images) if image.features]
    graph = match_scenes(features, cache_directory=cache_directory, jobs=jobs)
    leaks = find_split_leaks(images, graph)
    if other_dataset is None:
        return leaks, []
    other_leaks, warnings = find_cross_dataset_leaks(images, other_images, other_dataset, graph)
    return leaks + other_leaks, warnings


def _check_canvases(dataset: Path, jobs: int | None) -> list[Issue]:
    status, file = get_sfr_status(dataset), dataset / f"{SFR_SPLIT}.json"
    if status == "none":
        return []
    if status == "stale":
        text = "is stale: the train split has changed. Run `rcod build-sfr` again."
        split = Split(SFR_SPLIT, file, CocoFile(images=[]), "")
        return [make_error("stale canvases", split, None, text)]
    parsed_split, errors = parse_split_leniently(SFR_SPLIT, file)
    if parsed_split:
        errors += check_images(parsed_split, decode=False, cache_directory=None, jobs=jobs)[1]
    return errors


def _check_pending_images(pending_splits: Sequence[Split]) -> list[Issue]:
    image_count = sum(len(split.coco.images) for split in pending_splits)
    message = (
        f"held/: has {image_count:,} unlabelled images. They were checked, but are not exported "
        "until they have a class. Run `rcod review --browser`."
    )
    return [Issue("note", "held out", "", None, message)] if image_count else []
