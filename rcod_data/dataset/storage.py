"""Reading a dataset directory of any format version, and encoding `rcod.json`."""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rcod_data.dataset.file_index import FileIndex, read_index
from rcod_data.dataset.history import (
    FORMAT_VERSION,
    HISTORY_FILE,
    History,
    read_format_version,
)
from rcod_data.dataset.migration import Version1State, convert_version_1, migrate_files
from rcod_data.dataset.split_files import compute_split_digests
from rcod_data.dataset.state import (
    STATE_FILE,
    DatasetState,
    ImageState,
    get_recorded_fields,
    matches_record,
)
from rcod_data.errors import RcodError
from rcod_data.io.reading import read_bytes

_MAX_STATE_MB = 4000
_logger = logging.getLogger(__name__)


class _StateFile(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    images: list[ImageState]


def read_state(dataset: Path) -> DatasetState:
    """Return the state of `dataset` without writing to it. It needs no lock.

    Raises:
        RcodError: If `rcod.json` or the history is missing, corrupt or of a newer format.
    """
    return _load_state(dataset, rebuild=False, migrate=False)


def open_state(dataset: Path, *, rebuild: bool = False) -> DatasetState:
    """Return the state of `dataset` for a change, after migrating format 1.

    Args:
        dataset: The dataset directory. The caller holds its lock.
        rebuild: Whether the caller computes the proposals again, so that `rcod.json` may be
            missing or corrupt.

    Raises:
        RcodError: As in `read_state`, or if the migration cannot write.
    """
    return _load_state(dataset, rebuild=rebuild, migrate=True)


def encode_state(state: DatasetState) -> bytes:
    """Return the content of `rcod.json` for `state`."""
    return msgspec.json.encode(_StateFile(images=list(state.images.values())))


def _load_state(dataset: Path, *, rebuild: bool, migrate: bool) -> DatasetState:
    # The history is written first and read last, so it is never the older of the two.
    index = read_index(dataset)
    content = _read_state_file(dataset, rebuild=rebuild)
    history = History(dataset / HISTORY_FILE)
    history.read_new_events()
    if isinstance(content, Version1State):
        files = migrate_files(dataset, content) if migrate else None
        state = convert_version_1(dataset, content, history, files)
        state.images = _apply_records(list(state.images.values()), history)
        state.is_version_1 = not migrate
        state.index.split_digests = compute_split_digests(state)
        return state
    if content.images and not history.size:
        raise RcodError(
            f"{history.path}: is missing or empty, and it stores the splits and reviews. Restore "
            f"it from a backup. To start again from the review files instead, delete {STATE_FILE} "
            "and run `rcod masks2boxes`."
        )
    state = DatasetState(
        directory=dataset,
        history=history,
        settings=history.get_settings(),
        classes=history.get_classes(),
        images=_apply_records(content.images, history),
        index=index or FileIndex(),
    )
    if index is None and state.images:
        state.index.split_digests = compute_split_digests(state)
    elif index and index.history_size > history.size and migrate:
        _logger.warning("%s: is shorter than rcod left it. Its last events are lost.", history.path)
        index.split_digests, index.review_files = {}, {}
    return state


def _read_state_file(dataset: Path, *, rebuild: bool) -> _StateFile | Version1State:
    path = dataset / STATE_FILE
    if rebuild and not path.exists():
        return _StateFile(images=[])
    data = read_bytes(path, limit_mb=_MAX_STATE_MB)
    has_history = (dataset / HISTORY_FILE).is_file()
    try:
        if read_format_version(data, path) == 1:
            return msgspec.json.decode(data, type=Version1State)
        return msgspec.json.decode(data, type=_StateFile)
    except ValueError as error:
        if rebuild and has_history:
            return _StateFile(images=[])
        fix = (
            f"Run `rcod masks2boxes` again: it recovers every split and review from {HISTORY_FILE}."
            if has_history
            else "Restore it from a backup. Or move it away and run `rcod masks2boxes` again with "
            "the same options, which imports the saved review files again."
        )
        raise RcodError(f"{path}: is corrupt ({error}). {fix}") from error


def _apply_records(images: list[ImageState], history: History) -> dict[str, ImageState]:
    """Return `images` by key, in the history's order and with its values where they differ."""
    by_uid = {image.uid: image for image in images}
    by_key = {}
    for uid, record in history.records.items():
        image = by_uid.pop(uid, None)
        if record.is_pruned:
            continue
        if image is None and record.analysis:
            image = ImageState(**get_recorded_fields(record), analysis=record.analysis)
        elif image and not matches_record(image, record):
            image = replace(image, **get_recorded_fields(record), input_signature="")
        if image:
            by_key[image.key] = image
    return by_key | {image.key: image for image in by_uid.values() if image.key not in by_key}
