"""The meaning of a saved LabelMe file: what was staged in it, and what the annotator changed."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from rcod_data.boxes import Box
from rcod_data.dataset.revisions import Submission
from rcod_data.errors import RcodError
from rcod_data.formats.labelme import LabelMeFile, Shape, make_rectangle, shape_to_box
from rcod_data.io.files import compute_short_digest
from rcod_data.names import normalize_name
from rcod_data.records import UNLABELLED, ClassLabel, LabelledBox
from rcod_data.sources.categories import CategoryTable
from rcod_data.sources.labels import match_label

REVIEWED = "reviewed"
EXCLUDE = "exclude"
_MIN_UNDO_IOU = 0.8  # below this, the annotator has redrawn the merged box


class StagedBox(Struct, frozen=True, omit_defaults=True, gc=False):
    """A box as it was written to a review file."""

    box: Box
    label: str
    suggested: bool = False  # the label is a model's
    undo_flag: str = ""  # the LabelMe flag that replaces this box by `component_boxes`
    component_boxes: tuple[Box, ...] = field(default=(), name="pieces")
    chosen: bool = False  # the label is an annotator's

    def to_shape(self) -> Shape:
        """Return the LabelMe rectangle for this box."""
        description = format_suggestion_description(self.label) if self.suggested else ""
        return make_rectangle(self.box, self.label, description)


class StagedSnapshot(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """What a review file contained when it was staged. The file carries it in its key `rcod`.

    An edit is therefore recognised in any copy of the file, however old it is.
    """

    key: str = field(name="image")
    mask_fingerprint: str
    instances_fingerprint: str = ""
    boxes: tuple[StagedBox, ...] = ()
    checked_flags: tuple[str, ...] = field(default=(), name="ticked")
    from_decision: bool = False  # format 1 only: it showed a decision instead of the proposals
    uid: str = ""  # this field and the following ones are empty in format 1
    digest: str = ""
    parent: str = ""  # the revision that it showed
    conflicts: tuple[str, ...] = ()  # the conflicting revisions that it showed
    label_digest: str = ""  # of the imported and suggested classes


def format_suggestion_description(label: str) -> str:
    """Return the description that marks a model's `label`. Imports compare it, so it is fixed."""
    return f"model-labelled: {label}"


def is_edited(file: LabelMeFile, snapshot: StagedSnapshot) -> bool:
    """Return whether the flags or shapes of `file` differ from `snapshot`, ignoring overlays."""
    staged_shapes = [item.to_shape() for item in snapshot.boxes]
    return _normalize_shapes(file.shapes) != _normalize_shapes(staged_shapes) or (
        _list_checked_flags(file) != sorted(snapshot.checked_flags)
    )


def compute_revision_id(file: LabelMeFile, uid: str, snapshot: StagedSnapshot | None) -> str:
    """Return an id that is equal for all copies of an edit, however an editor formats them."""
    content = uid, snapshot, _normalize_shapes(file.shapes), _list_checked_flags(file)
    return compute_short_digest(msgspec.json.encode(content))


def _normalize_shapes(shapes: Sequence[Shape]) -> list[str]:
    def normalize_shape(shape: Shape) -> str:
        xs, ys = (
            sorted({round(point[axis], 2) + 0.0 for point in shape.points}) for axis in (0, 1)
        )
        attributes = shape.label, shape.group_id, shape.description or "", shape.mask
        return repr((shape.shape_type, xs, ys, *attributes))

    return sorted(normalize_shape(shape) for shape in shapes if not shape.is_overlay)


def _list_checked_flags(file: LabelMeFile) -> list[str]:
    return sorted({normalize_name(name) for name, value in (file.flags or {}).items() if value})


def parse_submission(
    file: LabelMeFile,
    path: Path,
    snapshot: StagedSnapshot,
    *,
    size_wh: tuple[int, int],
    labels: tuple[ClassLabel, ...],
    classes: CategoryTable,
) -> tuple[Submission, list[str]]:
    """Return what an edited review file submits, and a message for each shape that is no box.

    Changing a box or checking `reviewed` confirms the boxes. A class counts as chosen only if the
    annotator set it, or checked `reviewed` on a suggestion.

    Args:
        file: The saved file.
        path: Its path, for messages.
        snapshot: What was staged in it.
        size_wh: The size of the image.
        labels: The image's imported classes.
        classes: The dataset's category table.

    Raises:
        RcodError: If the file has another aspect ratio, an unknown class or no valid shape.
    """
    width, height = size_wh
    file_size = file.image_width or width, file.image_height or height
    if min(file_size) < 1 or (
        abs(file_size[0] * height - file_size[1] * width) > max(*file_size, width)
    ):
        raise RcodError(
            f"{path}: was drawn on a {file_size[0]}x{file_size[1]} image, but the image is "
            f"{width}x{height}. Delete the file to review the image again."
        )
    checked_flags = _list_checked_flags(file)
    is_excluded = EXCLUDE in checked_flags
    try:
        boxes, errors = _parse_boxes(file, path, file_size, snapshot, classes)
    except RcodError:
        if not is_excluded:
            raise
        boxes, errors = [LabelledBox(item.box, item.label) for item in snapshot.boxes], []
    boxes = _undo_merges(boxes, snapshot, checked_flags)
    staged_boxes = sorted(shape_to_box(item.to_shape(), None) for item in snapshot.boxes)
    has_edited_boxes = bool(errors) or sorted(item.box for item in boxes) != staged_boxes
    errors = [] if is_excluded else errors
    submission = Submission(
        parent=snapshot.parent,
        shown_conflicts=snapshot.conflicts,
        width=file_size[0],
        height=file_size[1],
        mask_fingerprint=snapshot.mask_fingerprint,
        instances_fingerprint=snapshot.instances_fingerprint,
        boxes=[
            item
            if _is_chosen(item, staged, snapshot, file_size, labels, REVIEWED in checked_flags)
            else LabelledBox(item.box)
            for item, staged in zip(boxes, _match_staged_boxes(boxes, snapshot), strict=True)
        ],
        confirms_boxes=has_edited_boxes or REVIEWED in checked_flags or snapshot.from_decision,
        excluded=is_excluded,
        has_invalid_shape=bool(errors),
    )
    return submission, errors


def _parse_boxes(
    file: LabelMeFile,
    path: Path,
    size_wh: tuple[int, int],
    snapshot: StagedSnapshot,
    classes: CategoryTable,
) -> tuple[list[LabelledBox], list[str]]:
    groups: dict[tuple[str, object], list[LabelledBox]] = defaultdict(list)
    staged_labels = {item.label for item in snapshot.boxes}
    confirms_suggestions = REVIEWED in _list_checked_flags(file)
    errors = []
    for number, shape in enumerate(file.shapes, 1):
        if shape.is_overlay:
            continue
        try:
            box = shape_to_box(shape, size_wh)
        except ValueError as error:
            errors.append(f"{path}: shape {number} ({shape.label}) {error}. Redraw or delete it.")
            continue
        label = shape.label or UNLABELLED
        if not confirms_suggestions and shape.description == format_suggestion_description(label):
            label = UNLABELLED
        elif label not in staged_labels:
            label = classes.resolve(label, f"{path}: shape {number}")
        group = ("shape", number) if shape.group_id in (None, "") else ("group", shape.group_id)
        groups[group].append(LabelledBox(box, label))
    if errors and not groups:
        raise RcodError("\n  ".join(errors))
    return [
        _merge_group(items, f"{path}: group {id_}") for (_, id_), items in groups.items()
    ], errors


def _merge_group(items: list[LabelledBox], location: str) -> LabelledBox:
    names = {normalize_name(item.label): item.label for item in items if item.label != UNLABELLED}
    if len(names) > 1:
        classes = " and ".join(names.values())
        raise RcodError(f"{location} is one object with the classes {classes}. Keep one class.")
    box = Box.from_union(item.box for item in items)
    return LabelledBox(box, next(iter(names.values()), UNLABELLED))


def _undo_merges(
    boxes: list[LabelledBox], snapshot: StagedSnapshot, checked_flags: list[str]
) -> list[LabelledBox]:
    for merged in snapshot.boxes:
        if merged.undo_flag and merged.undo_flag in checked_flags and boxes:
            iou, index = max((item.box.iou(merged.box), index) for index, item in enumerate(boxes))
            if iou > _MIN_UNDO_IOU:
                components = [
                    LabelledBox(box, boxes[index].label) for box in merged.component_boxes
                ]
                boxes = [*boxes[:index], *components, *boxes[index + 1 :]]
    return boxes


def _match_staged_boxes(
    boxes: Sequence[LabelledBox], snapshot: StagedSnapshot
) -> list[StagedBox | None]:
    """Return, for each of `boxes`, the staged box that overlaps it most."""
    exact_matches = {staged.box: staged for staged in snapshot.boxes}
    return [
        exact_matches.get(item.box)
        or max(snapshot.boxes, key=lambda staged: staged.box.iou(item.box), default=None)
        for item in boxes
    ]


def _is_chosen(
    item: LabelledBox,
    staged: StagedBox | None,
    snapshot: StagedSnapshot,
    size_wh: tuple[int, int],
    labels: tuple[ClassLabel, ...],
    confirms_suggestions: bool,
) -> bool:
    """Return whether an annotator chose the class of `item`, as opposed to `labels` or a model."""
    imported_label = match_label(item.box, size_wh, labels)
    if staged and staged.suggested and item.label == staged.label:
        return confirms_suggestions
    if staged is None or snapshot.from_decision:
        return normalize_name(item.label) != normalize_name(imported_label)
    if staged.chosen or item.label != staged.label:
        return True
    # `labels` may have been corrected since staging. A box moved to another region keeps its class.
    return imported_label != match_label(staged.box, size_wh, labels)
