"""Recording a state's changes in the history, and then updating the derived files."""

from collections.abc import Mapping

from rcod_data.dataset.annotations import ResolvedAnnotations, resolve_annotations
from rcod_data.dataset.backups import back_up_modified_file
from rcod_data.dataset.file_index import get_signature, write_if_changed, write_index
from rcod_data.dataset.history import HISTORY_FILE, ImageRecord
from rcod_data.dataset.image_store import ImageStore
from rcod_data.dataset.split_files import SPLIT_FILES, encode_split_files
from rcod_data.dataset.state import STATE_FILE, DatasetState, get_recorded_fields, matches_record
from rcod_data.dataset.storage import encode_state
from rcod_data.io.files import compute_short_digest, convert_write_errors, write_files


def write_dataset(
    state: DatasetState, *, link: bool | None = None, jobs: int | None = None
) -> dict[str, ResolvedAnnotations]:
    """Append the changes to `state` to its history, and bring its directory up to date.

    Images are added before the split files are replaced, and removed afterwards. The index is
    marked incomplete in between, so `sync_dataset` completes an interrupted call.

    Args:
        state: A state from `open_state`. The caller holds the lock. Image ids are assigned here.
        link: Whether images are hard links to the source or copies. None changes neither kind.
        jobs: The number of threads that copy images.

    Returns:
        The annotations of every image, by key.

    Raises:
        RcodError: If a file cannot be written.
    """
    assert not state.is_version_1
    directory, index = state.directory, state.index
    _record_images(state)
    state.history.flush(state.settings, state.classes)
    write_if_changed(directory / STATE_FILE, encode_state(state))

    resolved = resolve_annotations(state)
    contents = encode_split_files(state, resolved)
    outdated_names = _list_outdated_split_files(state, contents)
    store = ImageStore(state, resolved)
    with convert_write_errors(directory):
        for name in contents:
            (directory / name.removesuffix(".json")).mkdir(exist_ok=True)
        store.add_images(link=link, jobs=jobs)
        if outdated_names:
            for name, data in contents.items():
                index.split_digests.setdefault(name, []).append(compute_short_digest(data))
            index.is_complete = False
            write_index(directory, index)
            write_files(
                {directory / name: contents[name] for name in outdated_names if name in contents}
            )
            for name in set(outdated_names) - contents.keys():
                (directory / name).unlink()
        store.remove_orphaned_images()
    index.split_digests = {name: [compute_short_digest(data)] for name, data in contents.items()}
    index.history_size, index.is_complete = state.history.size, True
    _write_signatures(state)
    return resolved


def write_state(state: DatasetState) -> None:
    """Store the changes since `write_dataset` that only concern staging and suggestions."""
    write_if_changed(state.directory / STATE_FILE, encode_state(state))
    _write_signatures(state)


def _write_signatures(state: DatasetState) -> None:
    names = HISTORY_FILE, STATE_FILE, *SPLIT_FILES
    state.index.signatures = {name: get_signature(state.directory / name) for name in names}
    write_index(state.directory, state.index)


def _record_images(state: DatasetState) -> None:
    """Assign ids, queue a record for each changed image, and sort the images as a reader will."""
    history = state.history
    for image in state.images.values():
        if image.split:
            image.id = history.allocate_image_id(image.split, image.uid)
        if not matches_record(image, history.records.get(image.uid)):
            analysis = image.analysis if image.is_missing else None
            history.add_record(ImageRecord(**get_recorded_fields(image), analysis=analysis))
    by_uid = {image.uid: image for image in state.images.values()}
    state.images = {by_uid[uid].key: by_uid[uid] for uid in history.records if uid in by_uid}


def _list_outdated_split_files(state: DatasetState, contents: Mapping[str, bytes]) -> list[str]:
    """Return the names of the split files that differ from `contents`, and back up edited ones."""
    names = []
    for name in SPLIT_FILES:
        path = state.directory / name
        data = path.read_bytes() if path.is_file() else None
        if data == contents.get(name):
            continue
        names.append(name)
        if data and compute_short_digest(data) not in state.index.split_digests.get(name, ()):
            back_up_modified_file(state.directory, name, "Edit boxes with `rcod review` instead.")
    return names
