"""Appending revisions from a long-lived process, while other commands use the dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field

from rcod_data.boxes import Box
from rcod_data.dataset.annotations import (
    ResolvedAnnotations,
    resolve_boxes,
    resolve_image,
    transfer_labels,
)
from rcod_data.dataset.file_index import get_signature
from rcod_data.dataset.history import Revision
from rcod_data.dataset.revisions import (
    Submission,
    add_revision,
    build_restoring_revision,
    build_revision,
)
from rcod_data.dataset.state import STATE_FILE, require_managed_dataset
from rcod_data.dataset.storage import open_state, read_state
from rcod_data.dataset.sync import import_and_write
from rcod_data.errors import RcodError
from rcod_data.io.output_directory import lock_directory
from rcod_data.records import LabelledBox


class ReviewEdit(Struct, frozen=True):
    """One action on one image. Whatever it leaves at the default stays as it is."""

    key: str
    parent: str  # the `revision_id` that the annotator was shown
    boxes: Sequence[Box] | None = None  # confirms these boxes; chosen classes follow by overlap
    labels: Mapping[int, str] = field(default_factory=dict)  # chosen classes by box index
    excluded: bool | None = None
    deferred: bool = False  # flags the image for LabelMe, until its boxes are confirmed
    restore: str | None = None  # a revision to repeat instead, or "" for the proposals


class DatasetEditor:
    """A dataset held in memory. It is not thread-safe, and holds the lock only during a call.

    Edits reach the history at once, and the derived files at the next `sync_dataset`.

    Attributes:
        state: The dataset. It is replaced by a new object if a conversion changes the dataset.
        skipped: The invalid review files that were found on opening.
    """

    def __init__(self, dataset: str | Path) -> None:
        """Open `dataset`, and import its saved review files. Errors are as in `sync_dataset`."""
        self._directory = Path(dataset)
        require_managed_dataset(self._directory)
        with lock_directory(self._directory):
            self.state = open_state(self._directory)
            self.skipped = import_and_write(self.state)
            self._state_signature = get_signature(self._directory / STATE_FILE)
        self._keys_by_uid = {image.uid: key for key, image in self.state.images.items()}
        self._changed_keys: set[str] = set()
        self._refreshed_images = self.state.images

    def resolve(self, key: str) -> ResolvedAnnotations:
        """Return the current annotations of the image `key`."""
        return resolve_image(self.state, self.state.images[key])

    def refresh(self) -> set[str]:
        """Read what other processes wrote, and return the keys they changed since the last call."""
        history_size = (get_signature(self.state.history.path) or (0, 0))[0]
        if history_size != self.state.history.size or self._has_state_file_changed():
            with lock_directory(self._directory):
                self._read_changes()
        changed_keys, self._changed_keys = self._changed_keys, set()
        self._refreshed_images = self.state.images
        return changed_keys

    def apply(self, edits: Sequence[ReviewEdit]) -> list[Revision | None]:
        """Append a revision for each of `edits`, in one write that is durable on return.

        Returns:
            For each edit its revision, or None if it was rejected because the image has changed
            since it was shown or no longer exists.

        Raises:
            RcodError: If a label or box index is invalid, or writing fails. Nothing is applied.
        """
        with lock_directory(self._directory):
            self._read_changes()
            revisions, edited_keys = [], set()
            for edit in edits:
                revisions.append(None if edit.key in edited_keys else self._build_revision(edit))
                edited_keys.add(edit.key)
            for revision in filter(None, revisions):
                add_revision(self.state, revision)
            try:
                self.state.history.flush(self.state.settings, self.state.classes)
            except RcodError:
                self._reload()
                raise
        return revisions

    def _has_state_file_changed(self) -> bool:
        return get_signature(self._directory / STATE_FILE) != self._state_signature

    def _read_changes(self) -> None:
        history = self.state.history
        is_truncated = (get_signature(history.path) or (0, 0))[0] < history.size
        needs_reload = is_truncated or self._has_state_file_changed()
        uids = None if needs_reload else history.read_new_events()
        if uids is None:
            self._reload()
        else:
            self._changed_keys |= {
                self._keys_by_uid[uid] for uid in uids & self._keys_by_uid.keys()
            }

    def _reload(self) -> None:
        state = read_state(self._directory)
        self._state_signature = get_signature(self._directory / STATE_FILE)
        self._changed_keys |= self.state.images.keys() | state.images.keys()
        self._keys_by_uid = {image.uid: key for key, image in state.images.items()}
        self.state = state

    def _build_revision(self, edit: ReviewEdit) -> Revision | None:
        history, image = self.state.history, self.state.images.get(edit.key)
        current = history.get_current_revision(image.uid) if image else None
        if image is None or edit.parent != (current.id if current else ""):
            return None
        shown = self._refreshed_images.get(edit.key)
        if shown is None or (shown.uid, shown.analysis) != (image.uid, image.analysis):
            return None  # a conversion changed the proposals since the caller last saw them
        if edit.restore is not None:
            return build_restoring_revision(history, image, edit.restore, resolves_conflicts=False)
        boxes = list(resolve_boxes(image, current))
        if edit.boxes is not None:
            boxes = transfer_labels(boxes, edit.boxes)
        for index, label in edit.labels.items():
            if not 0 <= index < len(boxes):
                raise RcodError(f"{edit.key}: has {len(boxes)} boxes, got box index {index}.")
            boxes[index] = LabelledBox(
                boxes[index].box, self.state.classes.resolve(label, edit.key)
            )
        was_excluded = current is not None and current.excluded
        submission = Submission(
            parent=edit.parent,
            shown_conflicts=[]
            if edit.deferred
            else [conflict.id for conflict in history.list_conflicts(image.uid)],
            width=image.analysis.width,
            height=image.analysis.height,
            mask_fingerprint=image.analysis.mask_fingerprint,
            instances_fingerprint=image.analysis.instances_fingerprint,
            boxes=boxes,
            confirms_boxes=edit.boxes is not None,
            excluded=was_excluded if edit.excluded is None else edit.excluded,
            defers=edit.deferred,
        )
        return build_revision(history, image.uid, submission)
