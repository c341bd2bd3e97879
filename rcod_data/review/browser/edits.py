"""The actions of the page as edits of the review history, and their undo stack."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rcod_data.boxes import Box
from rcod_data.dataset.editor import DatasetEditor, ReviewEdit
from rcod_data.errors import RcodError
from rcod_data.records import SMALL_COMPONENT_FRACTION, MaskAnalysis
from rcod_data.review.browser.schema import BoxAction
from rcod_data.review.crops import BoxId


class StaleItemError(RcodError):
    """An image has changed since the page showed it."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key}: was changed by another command or tab. Check it again.")


def build_box_edit(editor: DatasetEditor, key: str, action: BoxAction) -> ReviewEdit:
    """Return the edit that applies `action` to the image `key`.

    Raises:
        RcodError: If the image has nothing to merge or to split.
    """
    annotations = editor.resolve(key)
    parent, boxes = annotations.revision_id, [item.box for item in annotations.boxes]
    match action:
        case "confirm":
            return ReviewEdit(key, parent, boxes)
        case "merge":
            if not boxes:
                raise RcodError(f"{key}: has no box to merge. Press L to draw one in LabelMe.")
            return ReviewEdit(key, parent, [Box.from_union(boxes)], excluded=False)
        case "split":
            component_boxes = _list_component_boxes(editor.state.images[key].analysis)
            if len(component_boxes) < 2 and (boxes or not component_boxes):
                raise RcodError(
                    f"{key}: has no separate components to split into. Press L to draw its boxes "
                    "in LabelMe."
                )
            return ReviewEdit(key, parent, component_boxes, excluded=False)
        case "exclude":
            return ReviewEdit(key, parent, excluded=True)
        case "include":
            return ReviewEdit(key, parent, boxes, excluded=False)
        case "defer":
            return ReviewEdit(key, parent, excluded=False, deferred=True)


def _list_component_boxes(analysis: MaskAnalysis) -> list[Box]:
    """Return a box for each component, except noise that is not a whole proposal."""
    min_area = max(10, SMALL_COMPONENT_FRACTION * analysis.width * analysis.height)
    boxes = []
    for proposal in analysis.objects:
        boxes += [item.box for item in proposal.pieces if item.area >= min_area] or [proposal.box]
    return boxes


def build_label_edits(
    editor: DatasetEditor, box_ids: Sequence[BoxId], label: str
) -> list[ReviewEdit]:
    """Return one edit for each image, which gives its `box_ids` the class `label`."""
    labels: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for box_id in box_ids:
        labels[box_id.key][box_id.box_index] = label
    return [ReviewEdit(key, editor.resolve(key).revision_id, labels=labels[key]) for key in labels]


@dataclass(frozen=True, slots=True)
class Action:
    """One key press that was written to the history."""

    number: int
    result: str
    revision_ids: Mapping[str, tuple[str, str]]  # before and after, by image key
    confirmed: Sequence[str | BoxId]  # the images or boxes that it confirmed first


class UndoStack:
    """Applies edits, and reverts them in reverse order by appending restoring revisions."""

    def __init__(self, editor: DatasetEditor) -> None:
        """Start with no action on the dataset of `editor`."""
        self._editor = editor
        self._actions: list[Action] = []
        self._action_count = 0
        self._restored_ids: dict[str, str] = {}  # the original of each restoring revision

    def apply_edits(
        self, edits: Sequence[ReviewEdit], result: str, confirmed: Sequence[str | BoxId]
    ) -> Action:
        """Write `edits` durably, as one action with `result` and `confirmed`.

        An edit that another process overtook is missing from the action's `revision_ids`.

        Raises:
            RcodError: If an edit is invalid, or the history cannot be written.
        """
        revision_ids = {
            edit.key: (edit.parent, revision.id)
            for edit, revision in zip(edits, self._editor.apply(edits), strict=True)
            if revision
        }
        self._action_count += 1
        self._actions.append(Action(self._action_count, result, revision_ids, confirmed))
        return self._actions[-1]

    def undo_action(self) -> Action | None:
        """Revert and return the last action, if there is one.

        An image that another process has edited since then keeps that edit.

        Raises:
            RcodError: If the history cannot be written.
        """
        if not self._actions:
            return None
        edits = []
        for key, (previous_id, revision_id) in self._actions[-1].revision_ids.items():
            if key in self._editor.state.images:
                current_id = self._editor.resolve(key).revision_id
                if self._get_original_id(current_id) == revision_id:
                    edits.append(ReviewEdit(key, current_id, restore=previous_id))
        for edit, revision in zip(edits, self._editor.apply(edits), strict=True):
            if revision:
                self._restored_ids[revision.id] = self._get_original_id(edit.restore or "")
        return self._actions.pop()

    def _get_original_id(self, revision_id: str) -> str:
        return self._restored_ids.get(revision_id, revision_id)
