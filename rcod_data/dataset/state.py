"""A dataset in memory: its history, combined with the proposals of `rcod.json`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from rcod_data.dataset.file_index import FileIndex
from rcod_data.dataset.history import HISTORY_FILE, History, ImageFields, ImageRecord
from rcod_data.dataset.settings import DatasetSettings
from rcod_data.errors import RcodError
from rcod_data.records import MaskAnalysis, SuggestedBox
from rcod_data.sources.categories import CategoryTable

STATE_FILE = "rcod.json"
REVIEW_DIRECTORY = "review"

_get_recorded_values = attrgetter(*ImageFields.__struct_fields__)


class ImageState(ImageFields, kw_only=True, gc=False):
    """An image's recorded attributes, and the derived ones that only `rcod.json` stores."""

    analysis: MaskAnalysis
    source_path: str = ""
    input_signature: str = ""  # identifies the files and options that `analysis` was computed from
    suggestions: tuple[SuggestedBox, ...] = ()  # model-labelled classes for LabelMe
    is_requested: bool = False  # staged by --all, so it stays staged without a flag


@dataclass(slots=True, kw_only=True)
class DatasetState:
    """An open dataset. `write_dataset` records the changes to its attributes."""

    directory: Path
    history: History
    settings: DatasetSettings
    classes: CategoryTable
    images: dict[str, ImageState]  # by key, without the pruned ones
    index: FileIndex
    verified_keys: set[str] = field(default_factory=set)  # their source files have `digest` now
    is_version_1: bool = False  # the directory is not migrated yet, so no digest is set

    def without_revisions(self) -> DatasetState:
        """Return a read-only view in which every image resolves to its proposals."""
        return replace(self, history=History(self.history.path))


def is_managed_dataset(dataset: Path) -> bool:
    """Return whether `dataset` has a state file, as opposed to only COCO files."""
    return (dataset / STATE_FILE).is_file()


def require_managed_dataset(dataset: Path) -> None:
    """Raise `RcodError` if `dataset` has no state file."""
    if is_managed_dataset(dataset):
        return
    if (dataset / HISTORY_FILE).is_file():
        raise RcodError(format_missing_state_message(dataset))
    raise RcodError(
        f"{dataset}: has no {STATE_FILE}, so rcod did not convert it. "
        "Run `rcod masks2boxes` first, or pass the dataset's directory."
    )


def format_missing_state_message(dataset: Path) -> str:
    """Return the message for a `dataset` that has a history but no state file."""
    return (
        f"{dataset / STATE_FILE}: is missing, so reviews cannot be imported. Run "
        f"`rcod masks2boxes` again: it recovers every split and review from {HISTORY_FILE}."
    )


def get_recorded_fields(image: ImageFields) -> dict[str, Any]:
    """Return the attributes of `image` that the history records, by name."""
    return dict(zip(ImageFields.__struct_fields__, _get_recorded_values(image), strict=True))


def matches_record(image: ImageState, record: ImageRecord | None) -> bool:
    """Return whether `record` is an up-to-date record of `image`."""
    if record is None or record.is_pruned:
        return False
    return bool(_get_recorded_values(image) == _get_recorded_values(record))


def prune_images(state: DatasetState, keys: Iterable[str]) -> None:
    """Remove images or unrecovered records by key. The history keeps their ids and revisions."""
    unrecovered = {record.key: record for record in list_unrecovered_records(state)}
    for key in list(keys):
        fields = get_recorded_fields(
            state.images.pop(key) if key in state.images else unrecovered[key]
        )
        state.history.add_record(ImageRecord(**fields, is_pruned=True))


def list_unrecovered_records(state: DatasetState) -> list[ImageRecord]:
    """Return the unpruned images whose proposals are lost until their source is converted again."""
    uids = {image.uid for image in state.images.values()}
    records = state.history.records.values()
    return [record for record in records if not record.is_pruned and record.uid not in uids]
