"""The state behind the page: the dataset, both queues and the suggestions."""

import threading
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from rcod_data.dataset.editor import DatasetEditor, ReviewEdit
from rcod_data.dataset.state import DatasetState
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.records import UNLABELLED
from rcod_data.review.browser.edits import (
    StaleItemError,
    UndoStack,
    build_box_edit,
    build_label_edits,
)
from rcod_data.review.browser.groups import Group, select_group
from rcod_data.review.browser.items import build_item, compute_version, format_thumbnail_url
from rcod_data.review.browser.queues import BoxQueue, ImageQueue
from rcod_data.review.browser.schema import (
    ActionResult,
    BoxesRequest,
    ClassesRequest,
    Item,
    ItemReference,
    Page,
    SkipRequest,
    Status,
    View,
)
from rcod_data.review.browser.suggester import BackgroundSuggester, WorkingSet
from rcod_data.review.classifier import Sample, select_examples
from rcod_data.review.crops import BoxId, Crop
from rcod_data.review.suggestions import ReferenceDataset, create_crop, get_box_classes

_MAX_RANKED_BOXES = 4096
"""Only this many unlabelled boxes are embedded and ranked at a time, which bounds a refit."""
_BOX_RESULTS = {
    "confirm": "confirmed",
    "merge": "merged",
    "split": "split",
    "exclude": "excluded",
    "include": "included",
    "defer": "left for LabelMe",
}


class BrowserSession:
    """One run of the server. Its methods are thread-safe, and raise `RcodError` for bad input."""

    def __init__(
        self,
        editor: DatasetEditor,
        *,
        all_images: bool = False,
        keys: Collection[str] | None = None,
        reference: ReferenceDataset | None = None,
    ) -> None:
        """Fill the queues.

        Args:
            editor: The dataset.
            all_images: Whether to queue unflagged images and labelled boxes too.
            keys: If set, the only images to show.
            reference: More labelled boxes for the suggestions.
        """
        self._editor = editor
        self._keys = keys
        self._reference_crops = reference.match_crops(self.state.classes) if reference else {}
        self._lock = threading.RLock()
        self._images = ImageQueue(all_images=all_images)
        self._boxes = BoxQueue(all_boxes=all_images)
        self._undo_stack = UndoStack(editor)
        self._suggester = BackgroundSuggester(
            self.state.directory, self._get_working_set, self._create_crops
        )
        self._queued_state = self.state
        self._update_queues(self.state.images)

    @property
    def state(self) -> DatasetState:
        """The dataset."""
        return self._editor.state

    def update_suggestions(self) -> None:
        """Start the background work for the classes view, if a box needs a class."""
        if self._boxes.unlabelled:
            self._suggester.update_prediction()

    def close(self) -> list[SkippedFile]:
        """Stop the background work, and return the images that it could not read."""
        self._suggester.close()
        return list(self._suggester.skipped)

    def get_status(self) -> Status:
        """Return the progress of both views, and the classes."""
        with self._lock:
            classes = self.state.classes
            names = [*classes.categories, *self._reference_crops]
            return Status(
                name=self.state.settings.name,
                boxes=self._images.get_progress(),
                classes=self._boxes.get_progress(),
                deferred=len(self._images.deferred_keys),
                class_names=[name for name in dict.fromkeys(names) if name != UNLABELLED],
                has_fixed_classes=classes.fixed is not None,
                suggestions=self._suggester.get_status(),
            )

    def get_page(self, view: View, limit: int) -> Page:
        """Return the next `limit` or fewer items of `view`."""
        with self._lock:
            self._refresh_dataset()
            if view == "boxes":
                return self._get_boxes_page(limit)
            if self._boxes.requeue_skipped_boxes():
                self._suggester.invalidate_prediction()
        self.update_suggestions()  # without the lock, which a fit needs
        with self._lock:
            return self._get_classes_page(limit)

    def edit_boxes(self, request: BoxesRequest) -> ActionResult:
        """Apply the action of `request` to its images, durably."""
        with self._lock:
            self._require_current(request.items)
            keys = list(dict.fromkeys(item.key for item in request.items))
            edits = [build_box_edit(self._editor, key, request.action) for key in keys]
            result = self._apply_edits(edits, _BOX_RESULTS[request.action], keys)
            result.items.extend(self._build_item(item.key) for item in request.items)
            return result

    def assign_class(self, request: ClassesRequest) -> ActionResult:
        """Give the boxes of `request` its class, durably."""
        with self._lock:
            self._require_current(request.items)
            label = self.state.classes.resolve(request.label, "label")
            if label == UNLABELLED:
                raise RcodError(f"label must be a class name, got {request.label!r}.")
            box_ids = list(map(self._get_box_id, request.items))
            edits = build_label_edits(self._editor, box_ids, label)
            return self._apply_edits(edits, label, box_ids)

    def skip_items(self, view: View, request: SkipRequest) -> None:
        """Postpone the items of `request`. This is not recorded in the history."""
        with self._lock:
            self._require_current(request.items)
            if view == "boxes":
                self._images.skip_images(item.key for item in request.items)
            else:
                box_ids = list(map(self._get_box_id, request.items))
                self._boxes.skip_boxes(box_ids, request.rejected_label)
                self._suggester.invalidate_prediction()

    def undo_action(self) -> ActionResult:
        """Revert the last action of this session that has not been reverted."""
        with self._lock:
            self._refresh_dataset()
            action = self._undo_stack.undo_action()
            if action is None:
                return ActionResult(action=None, result="", items=[], status=self.get_status())
            self._images.confirmed_keys.difference_update(action.confirmed)
            self._boxes.confirmed_ids.difference_update(action.confirmed)
            self._refresh_dataset(action.revision_ids)
            return ActionResult(
                action=action.number, result=action.result, items=[], status=self.get_status()
            )

    def _apply_edits(
        self, edits: Sequence[ReviewEdit], result: str, items: Sequence[str | BoxId]
    ) -> ActionResult:
        keys, box_ids = self._images.confirmed_keys, self._boxes.confirmed_ids
        new_items = [item for item in items if item not in keys and item not in box_ids]
        action = self._undo_stack.apply_edits(edits, result, new_items)
        for item in new_items:
            if isinstance(item, str) and item in action.revision_ids:
                keys.add(item)
            elif isinstance(item, BoxId) and item.key in action.revision_ids:
                box_ids.add(item)
        self._refresh_dataset(action.revision_ids)
        for edit in edits:
            if edit.key not in action.revision_ids:
                raise StaleItemError(edit.key)
        return ActionResult(action=action.number, result=result, items=[], status=self.get_status())

    def _refresh_dataset(self, edited_keys: Iterable[str] = ()) -> None:
        """Update the queues for `edited_keys`, and for whatever other processes have written."""
        self._update_queues(sorted(self._editor.refresh().union(edited_keys)))
        if self._queued_state is not self.state:
            self._queued_state = self.state
            self._suggester.discard_embeddings()

    def _update_queues(self, keys: Iterable[str]) -> None:
        for key in keys:
            image = self.state.images.get(key)
            is_listed = image is not None and bool(image.split) and not image.exclusion
            is_queued = self._keys is None or key in self._keys
            annotations = self._editor.resolve(key) if is_listed else None
            labels = get_box_classes(self.state, key, annotations) if annotations else {}
            self._images.update_image(key, annotations if is_queued else None)
            self._boxes.update_image(key, labels, is_queued=is_queued)
            self._suggester.invalidate_prediction()

    def _require_current(self, items: Iterable[ItemReference]) -> None:
        self._refresh_dataset()
        for item in items:
            image = self.state.images.get(item.key)
            if not image or item.version != compute_version(image, self._editor.resolve(item.key)):
                raise StaleItemError(item.key)

    def _get_box_id(self, item: ItemReference) -> BoxId:
        boxes = self._editor.resolve(item.key).boxes
        if item.box is None or item.box >= len(boxes):
            raise RcodError(f"{item.key}: box must be an index below {len(boxes)}, got {item.box}.")
        return BoxId(item.key, item.box, boxes[item.box].box)

    def _build_item(self, key: str, box_index: int | None = None) -> Item:
        return build_item(self.state.images[key], self._editor.resolve(key), box_index)

    def _get_boxes_page(self, limit: int) -> Page:
        keys = self._images.list_next_images(2 * limit)
        return Page(
            items=list(map(self._build_item, keys[:limit])),
            is_grouped=True,
            prefetch=[format_thumbnail_url(self.state.images[key]) for key in keys[limit:]],
            status=self.get_status(),
        )

    def _get_classes_page(self, limit: int) -> Page:
        unlabelled, prediction = self._boxes.unlabelled, self._suggester.prediction
        rejected_labels = self._boxes.rejected_labels
        group = prediction and select_group(prediction, unlabelled, rejected_labels, limit)
        is_grouped = group is not None or not unlabelled
        if prediction and group:
            others = {box_id for box_id in prediction.box_ids if box_id in unlabelled}
            next_group = select_group(prediction, others - {*group.boxes}, rejected_labels, limit)
            next_ids = list(next_group.boxes) if next_group else []
        else:
            label, box_ids = None, list(islice(unlabelled, 2 * limit))
            if not unlabelled:
                label, box_ids = self._boxes.get_unconfirmed_group(2 * limit)
            group = Group(label, [], {box_id: [] for box_id in box_ids[:limit]})
            next_ids = box_ids[limit:]
        items = [self._build_item(box_id.key, box_id.box_index) for box_id in group.boxes]
        for item, suggestions in zip(items, group.boxes.values(), strict=True):
            item.suggestions = suggestions
        return Page(
            items=items,
            is_grouped=is_grouped,
            label=group.label,
            suggestions=group.suggestions,
            prefetch=[
                format_thumbnail_url(self.state.images[key], box) for key, _, box in next_ids
            ],
            status=self.get_status(),
        )

    def _get_working_set(self) -> WorkingSet:
        with self._lock:
            labels = select_examples(self._boxes.labelled, self._reference_crops)
            return labels, list(islice(self._boxes.unlabelled, _MAX_RANKED_BOXES))

    def _create_crops(self, samples: Sequence[Sample]) -> dict[Sample, Crop]:
        state = self.state
        return {
            sample: create_crop(state, sample)
            for sample in samples
            if isinstance(sample, Crop) or sample.key in state.images
        }
