"""Writing the review directory. A file is replaced only once its edits are in the history."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
from msgspec import Raw

from rcod_data.dataset.annotations import ResolvedAnnotations, has_mask_changed
from rcod_data.dataset.backups import back_up_file, back_up_modified_file
from rcod_data.dataset.file_index import ReviewFileEntry, get_signature
from rcod_data.dataset.image_store import find_image_path
from rcod_data.dataset.review_file import StagedSnapshot
from rcod_data.dataset.review_file_builder import build_review_file, build_snapshot
from rcod_data.dataset.review_import import is_unchanged
from rcod_data.dataset.state import REVIEW_DIRECTORY, DatasetState, ImageState
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.labelme import encode_labelme
from rcod_data.io.files import compute_short_digest, write_file
from rcod_data.io.images import IMAGE_SUFFIXES, materialize_image
from rcod_data.io.paths import walk_directory
from rcod_data.names import get_stem, normalize_name
from rcod_data.progress import track_progress

LABELS_FILE = "labels.txt"
_LABELME_MODES = ("RGB", "RGBA", "L", "P")
_MAX_STEM_BYTES = 255 - len(".json.tmp")  # LabelMe saves under that temporary suffix
_RANK_DIRECTORY = re.compile(r"\d{3}-(risk-\d+|not-flagged)(-\d+)?/")


@dataclass(frozen=True, slots=True)
class StagingResult:
    """What LabelMe will show."""

    image_count: int
    suggestion_count: int  # boxes with a model's class
    skipped: list[SkippedFile]


class ReviewFileWriter:
    """Writes review files, each with a copy of its image, below one directory."""

    def __init__(self, state: DatasetState, directory: Path) -> None:
        self._state, self._directory = state, directory
        self._stem_counts = Counter(normalize_name(get_stem(key)) for key in state.images)

    def generate_names(self, key: str, annotations: ResolvedAnnotations) -> Iterator[str]:
        """Yield the relative path for the review file of the image `key`, then alternatives.

        LabelMe sorts by path, so the directory's name puts the highest risk first.
        """
        percent = round(100 * annotations.risk)
        rank = f"{100 - percent:03d}-risk-{percent}" if annotations.flags else "101-not-flagged"
        stem = get_stem(key)
        parent = key.removesuffix(stem) if self._stem_counts[normalize_name(stem)] > 1 else ""
        if len(stem.encode()) > _MAX_STEM_BYTES:
            stem = f"{stem[:50]}-{compute_short_digest(stem.encode())}"
        for number in count(1):
            yield f"{rank}{f'-{number}' if number > 1 else ''}/{parent}{stem}.json"

    def write_review_file(
        self, name: str, annotations: ResolvedAnnotations, snapshot: StagedSnapshot
    ) -> bytes:
        """Write the review file `name` for `snapshot`, and return its content."""
        image = self._state.images[snapshot.key]
        image_name = posixpath.basename(get_image_name(name, image))
        file = build_review_file(self._state, image, annotations.flags, snapshot, image_name)
        data = encode_labelme(file)
        write_file(self._directory / name, data, durable=False)
        return data

    def write_image(self, name: str, image: ImageState) -> list[SkippedFile]:
        """Copy `image` beside the review file `name`. Return the error, if that fails."""
        path = find_image_path(self._state, image)
        try:
            if not path.is_file():
                raise RcodError(f"{path}: is missing. Run `rcod masks2boxes` to restore it.")
            target = self._directory / get_image_name(name, image)
            materialize_image(path, target, reencode=image.analysis.mode not in _LABELME_MODES)
        except RcodError as error:
            return [SkippedFile(str(self._directory / name), str(error))]
        return []

    def write_labels(self) -> None:
        """Write the class list that LabelMe offers."""
        labels = "".join(f"{name}\n" for name in self._state.classes.categories)
        write_file(self._directory / LABELS_FILE, labels.encode(), durable=False)


def get_image_name(review_file_name: str, image: ImageState) -> str:
    """Return the relative path of the copy of `image` that belongs to a review file."""
    return review_file_name[: -len(".json")] + posixpath.splitext(image.file_name)[1]


def stage_images(
    state: DatasetState,
    resolved: Mapping[str, ResolvedAnnotations],
    keys: Sequence[str],
    invalid_files: Mapping[str, str],
    *,
    hide_finished: bool,
) -> StagingResult:
    """Give each queued image one review file, and remove the files that are out of date.

    Only the directories that rcod names are changed. `write_state` stores the updated index.

    Args:
        state: The dataset, with its review files imported and its history flushed.
        resolved: Its annotations.
        keys: The queue.
        invalid_files: As in `ReviewImportResult`. These are shown for repair, and never changed.
        hide_finished: Whether finished images keep only their review file. LabelMe lists image
            files, so it then opens where the annotator stopped.

    Returns:
        What LabelMe will show.
    """
    directory = state.directory / REVIEW_DIRECTORY
    writer = ReviewFileWriter(state, directory)
    images = {image.uid: image for image in state.images.values()}
    invalid_names = {images[uid].key: name for name, uid in invalid_files.items() if uid in images}
    queue = {
        key: build_snapshot(state, state.images[key], resolved[key])
        for key in (*invalid_names, *keys)
    }
    names = dict(invalid_names)
    for name, entry in list(state.index.review_files.items()):
        image = images.get(entry.uid)
        if name in invalid_files:
            continue
        is_retained = image is not None and image.key not in names
        if image and is_retained and entry.revision_id:
            is_retained = _shows_current_revision(state, image, resolved[image.key], name, entry)
        elif image and is_retained:
            is_retained = (
                image.key in queue
                and name == next(writer.generate_names(image.key, resolved[image.key]))
                and entry.snapshot == Raw(msgspec.json.encode(queue[image.key]))
            )
        if image and is_retained:
            names[image.key] = name
        elif _RANK_DIRECTORY.match(name):
            _remove_review_file(state, name)

    suggestion_count = 0
    for key, snapshot in track_progress(queue.items(), len(queue), "Staging"):
        suggestion_count += sum(item.suggested for item in snapshot.boxes)
        if key not in names:
            candidates = writer.generate_names(key, resolved[key])
            names[key] = next(name for name in candidates if not os.path.lexists(directory / name))
            digest = compute_short_digest(
                writer.write_review_file(names[key], resolved[key], snapshot)
            )
            entry = ReviewFileEntry(None, digest, snapshot.uid, Raw(msgspec.json.encode(snapshot)))
            state.index.review_files[names[key]] = entry

    shown_keys = [key for key in queue if key in invalid_names or not _is_finished(resolved[key])]
    shown_keys = shown_keys if hide_finished and shown_keys else list(queue)
    _remove_unused_images(state, {get_image_name(names[k], state.images[k]) for k in shown_keys})
    skipped = [
        error
        for key in track_progress(shown_keys, len(shown_keys), "Copying images")
        for error in writer.write_image(names[key], state.images[key])
    ]
    writer.write_labels()
    return StagingResult(len(shown_keys) - len(skipped), suggestion_count, skipped)


def _is_finished(annotations: ResolvedAnnotations) -> bool:
    return bool(annotations.revision_id) and not annotations.flags


def _shows_current_revision(
    state: DatasetState,
    image: ImageState,
    annotations: ResolvedAnnotations,
    name: str,
    entry: ReviewFileEntry,
) -> bool:
    """Return whether an edited file still shows the state of `image`, so editing can continue."""
    current = state.history.get_current_revision(image.uid)
    if not current or (current.id, current.file) != (
        entry.revision_id,
        f"{REVIEW_DIRECTORY}/{name}",
    ):
        return False
    staged = msgspec.json.decode(entry.snapshot, type=StagedSnapshot)
    expected = build_snapshot(state, image, annotations)
    has_same_boxes = [item.box for item in staged.boxes] == [item.box for item in expected.boxes]
    return (
        (staged.key, expected.conflicts) == (image.key, ())
        and staged.label_digest in ("", expected.label_digest)
        and (current.width, current.height) == (image.analysis.width, image.analysis.height)
        and not has_mask_changed(image, current)
        and (current.boxes_confirmed or has_same_boxes)
    )


def _remove_review_file(state: DatasetState, name: str) -> None:
    path, entry = state.directory / REVIEW_DIRECTORY / name, state.index.review_files.pop(name)
    # An editor that rcod did not start may have saved the file since the import.
    if is_unchanged(str(path), entry):
        if entry.is_edited:  # the history has its boxes, but not its polygons and descriptions
            back_up_file(state.directory, f"{REVIEW_DIRECTORY}/{name}")
        path.unlink()


def _remove_unused_images(state: DatasetState, used_names: Collection[str]) -> None:
    """Delete the staged images that are modified or not in `used_names`, and empty directories."""
    directory, entries = state.directory / REVIEW_DIRECTORY, state.index.images.values()
    signatures = {entry.signature for entry in entries}
    digests = state.history.digests | {entry.converted_digest for entry in entries}
    # A re-encoded copy has only the modification time of its original.
    reencoded_times = {
        signature[1]
        for image in state.images.values()
        if image.analysis.mode not in _LABELME_MODES
        and (signature := get_signature(find_image_path(state, image)))
    }
    for parts, file_names in reversed(
        list(walk_directory(directory) if directory.is_dir() else ())
    ):
        if not (parts and _RANK_DIRECTORY.match(f"{parts[0]}/")):
            continue
        for name in ("/".join((*parts, file_name)) for file_name in file_names):
            is_image = posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES
            if not (is_image and (signature := get_signature(directory / name))):
                continue
            is_modified = not (
                signature in signatures
                or signature[1] in reencoded_times
                or compute_file_digest(directory / name) in digests
            )
            if is_modified:
                advice = "Replace images in the source."
                back_up_modified_file(state.directory, f"{REVIEW_DIRECTORY}/{name}", advice)
            if is_modified or name not in used_names:
                (directory / name).unlink()
        with suppress(OSError):  # it is not empty
            directory.joinpath(*parts).rmdir()
