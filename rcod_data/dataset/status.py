"""A dataset's counts: the paper's Table I, and the progress of the review."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rcod_data.dataset.annotations import ResolvedAnnotations, resolve_annotations, resolve_image
from rcod_data.dataset.split_files import find_duplicates
from rcod_data.dataset.state import DatasetState, is_managed_dataset
from rcod_data.dataset.storage import read_state
from rcod_data.records import SPLITS


@dataclass(slots=True)
class SplitCounts:
    """The exported content of one split."""

    classes: int = 0  # those that have a box in this split
    images: int = 0
    boxes: int = 0


@dataclass(slots=True)
class DatasetCounts:
    """The content of each split, and the number of images in each state of review."""

    name: str
    benchmark: str | None
    classes: int  # in the category table
    splits: dict[str, SplitCounts]
    clean: int = 0
    flagged: int = 0
    reviewed: int = 0
    held_out: int = 0  # not exported until they are labelled; these are also flagged
    excluded: int = 0
    unlisted: int = 0  # not named by --split-from
    flagged_for: dict[str, int] = field(default_factory=dict)  # by flag kind
    without_box: dict[str, int] = field(default_factory=dict)  # exported images, by cause
    missing: int = 0  # no longer in the source, and kept until --prune
    duplicates: int = 0  # training images that are identical to a val or test image


@dataclass(slots=True)
class DatasetStatus(DatasetCounts):
    """The counts, and the reasons for each flagged image by split and `file_name`."""

    reasons: dict[tuple[str, str], list[str]] = field(default_factory=dict)


def dataset_status(dataset: str | Path) -> DatasetStatus | None:
    """Return the status of `dataset` without changing it, or None for a plain COCO directory.

    Raises:
        RcodError: If its state is corrupt or has a newer format.
    """
    if not is_managed_dataset(Path(dataset)):
        return None
    state = read_state(Path(dataset))
    resolved = resolve_annotations(state)
    counts = count_images(state, resolved)
    reasons = {
        (image.split, image.file_name): [flag.reason for flag in resolved[key].flags]
        for key, image in state.images.items()
        if resolved[key].flags
    }
    return DatasetStatus(
        **{name: getattr(counts, name) for name in DatasetCounts.__slots__}, reasons=reasons
    )


def count_images(state: DatasetState, resolved: Mapping[str, ResolvedAnnotations]) -> DatasetCounts:
    """Return the counts of `state`, whose annotations are `resolved`."""
    splits: dict[str, SplitCounts] = defaultdict(SplitCounts)
    class_names: dict[str, set[str]] = defaultdict(set)
    without_box: Counter[str] = Counter()
    for key, annotations in resolved.items():
        image = state.images[key]
        if annotations.export_status == "exported":
            splits[image.split].images += 1
            splits[image.split].boxes += len(annotations.boxes)
            class_names[image.split].update([item.label for item in annotations.boxes])
            if not annotations.boxes:
                cause = "reviewed" if annotations.boxes_confirmed else "empty mask"
                without_box[image.no_box_reason or cause] += 1
    for split, names in class_names.items():
        splits[split].classes = len(names)
    export_counts = Counter(annotations.export_status for annotations in resolved.values())
    review_counts = Counter(
        annotations.review
        for annotations in resolved.values()
        if annotations.export_status == "exported" or annotations.review != "clean"
    )
    flag_counts = Counter(
        kind for annotations in resolved.values() for kind in {f.kind for f in annotations.flags}
    )
    return DatasetCounts(
        name=state.settings.name,
        benchmark=state.settings.benchmark,
        classes=len(state.classes.categories),
        splits={split: splits[split] for split in SPLITS if split != "val" or split in splits},
        clean=review_counts["clean"],
        flagged=review_counts["flagged"],
        reviewed=review_counts["reviewed"],
        held_out=export_counts["held"],
        excluded=export_counts["excluded"],
        unlisted=export_counts["unlisted"],
        flagged_for=dict(sorted(flag_counts.items(), key=lambda item: (-item[1], item[0]))),
        without_box=dict(without_box),
        duplicates=len(find_duplicates(state, resolved)),
        missing=sum(image.is_missing for image in state.images.values()),
    )


def get_omitted_images(dataset: str | Path, split: str) -> dict[int, str]:
    """Return the `file_name`, by id, of each image of `split` that its COCO file omits.

    These are the excluded, unlabelled and pruned images. A plain COCO directory has none.
    """
    if not is_managed_dataset(Path(dataset)):
        return {}
    state = read_state(Path(dataset))
    exported_uids = {
        image.uid
        for image in state.images.values()
        if image.split == split and resolve_image(state, image).export_status == "exported"
    }
    return {
        record.id: record.file_name
        for uid, record in state.history.records.items()
        if record.split == split and uid not in exported_uids
    }


def get_former_training_ids(dataset: str | Path, split: str) -> set[int]:
    """Return the ids in `split` of the images that were once in the train split."""
    if split == "train" or not is_managed_dataset(Path(dataset)):
        return set()
    history = read_state(Path(dataset)).history
    return {
        record.id
        for uid, record in history.records.items()
        if record.split == split and ("train", uid) in history.image_ids
    }
