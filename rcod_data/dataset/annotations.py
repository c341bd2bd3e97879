"""An image's boxes, classes and flags, resolved from its proposals and its current revision."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from rcod_data.boxes import Box
from rcod_data.dataset.history import Revision
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.records import UNLABELLED, LabelledBox, ReviewFlag
from rcod_data.sources.benchmarks import NON_CAMOUFLAGED
from rcod_data.sources.labels import match_label

NEEDS_CLASS = ReviewFlag("needs a class", "A box needs a class from the list.", 0.0)
CONFLICT = ReviewFlag("conflicting reviews", "Check 'reviewed' to keep these boxes.", 1.0)
DEFERRED = ReviewFlag("left for LabelMe", "The boxes need editing.", 1.0)
MASK_CHANGED = ReviewFlag("mask changed after review", "The boxes are for the old mask.", 1.0)
_CLASS_LOST = ReviewFlag("boxes changed after labelling", "A chosen class fits no box now.", 1.0)
_INVALID_SHAPE = ReviewFlag("a shape is no box", "A shape in the review file is not a box.", 1.0)
_CLASS_WITHOUT_BOX = ReviewFlag(
    "class without a box", "Draw the box, or check 'reviewed' if there is no object.", 0.9
)
_UNEXPECTED_OBJECT = ReviewFlag(
    "NonCAM mask is not empty", "The mask of a NonCAM image has foreground.", 0.5
)
REVIEW_FLAGS = (
    NEEDS_CLASS,
    CONFLICT,
    DEFERRED,
    MASK_CHANGED,
    _CLASS_LOST,
    _INVALID_SHAPE,
    _CLASS_WITHOUT_BOX,
    _UNEXPECTED_OBJECT,
)
"""The flags that do not come from the analysis of a mask."""
_MIN_TRANSFER_IOU = 0.5

ExportStatus = Literal["exported", "held", "excluded", "unlisted"]
"""An image is "held" until it is labelled, and "unlisted" if --split-from does not name it."""


class ResolvedAnnotations(Struct, frozen=True, kw_only=True, gc=False):
    """What the split files contain for one image, and why."""

    boxes: tuple[LabelledBox, ...]
    chosen_labels: tuple[str, ...]  # for each box, the class chosen in review or `UNLABELLED`
    flags: tuple[ReviewFlag, ...]
    review: Literal["clean", "flagged", "reviewed"]
    export_status: ExportStatus
    revision_id: str  # of the current revision, or "" if there is none
    boxes_confirmed: bool

    @property
    def risk(self) -> float:
        """The highest risk among `flags`."""
        return max((flag.risk for flag in self.flags), default=0.0)

    @property
    def is_deferred(self) -> bool:
        """Whether the image was left for LabelMe."""
        return DEFERRED in self.flags


def resolve_annotations(state: DatasetState) -> dict[str, ResolvedAnnotations]:
    """Return the annotations of every image of `state`, by key."""
    return {key: resolve_image(state, image) for key, image in state.images.items()}


def resolve_image(state: DatasetState, image: ImageState) -> ResolvedAnnotations:
    """Return the annotations of one `image` of `state`."""
    revision = state.history.get_current_revision(image.uid)
    is_confirmed = revision is not None and revision.boxes_confirmed
    is_excluded = revision is not None and revision.excluded
    chosen_boxes = resolve_boxes(image, revision)
    size = image.analysis.width, image.analysis.height
    boxes, is_labelled = [], True
    for item in chosen_boxes:
        is_chosen = item.label != UNLABELLED
        label = item.label if is_chosen else match_label(item.box, size, image.labels)
        class_name = state.classes.find(label)
        boxes.append(LabelledBox(item.box, class_name or label))
        is_labelled &= class_name is not None
    flags = () if is_confirmed or is_excluded else _get_proposal_flags(image)
    if revision:
        flags += _get_revision_flags(state, image, revision, chosen_boxes)
    expects_box = bool(image.labels) and not (image.no_box_reason or state.settings.is_migrated)
    export_status: ExportStatus = "exported"
    if not image.split:
        export_status, flags = "unlisted", ()
    elif image.exclusion:
        export_status, flags = "excluded", ()
    elif is_excluded:
        export_status = "excluded"
    elif not is_labelled:
        export_status, flags = "held", (*flags, NEEDS_CLASS)
    elif expects_box and not (boxes or is_confirmed):
        export_status, flags = "held", (*flags, _CLASS_WITHOUT_BOX)
    return ResolvedAnnotations(
        boxes=tuple(boxes),
        chosen_labels=tuple([item.label for item in chosen_boxes]),
        flags=flags,
        review="flagged" if flags else "reviewed" if is_confirmed or is_excluded else "clean",
        export_status=export_status,
        revision_id=revision.id if revision else "",
        boxes_confirmed=is_confirmed,
    )


def resolve_boxes(image: ImageState, revision: Revision | None) -> Sequence[LabelledBox]:
    """Return the boxes of `image` under `revision`, labelled only with the classes it chose."""
    proposals = [] if image.no_box_reason else [item.box for item in image.analysis.objects]
    if revision is None:
        return [LabelledBox(box) for box in proposals]
    boxes, analysis = revision.boxes, image.analysis
    if (revision.width, revision.height) != (analysis.width, analysis.height):
        factors = analysis.width / revision.width, analysis.height / revision.height
        boxes = tuple(LabelledBox(item.box.scale(*factors), item.label) for item in boxes)
    return boxes if revision.boxes_confirmed else transfer_labels(boxes, proposals)


def transfer_labels(previous: Sequence[LabelledBox], boxes: Sequence[Box]) -> list[LabelledBox]:
    """Return `boxes` with the labels of the `previous` boxes that they overlap.

    A box that overlaps boxes of several classes is unlabelled, unless it closely matches one.
    """
    exact_labels = {item.box: item.label for item in previous}

    def get_label(box: Box) -> str:
        if box in exact_labels:
            return exact_labels[box]
        overlaps = [(iou, item.label) for item in previous if (iou := item.box.iou(box))]
        iou, label = max(overlaps, default=(0.0, UNLABELLED))
        is_unambiguous = iou >= _MIN_TRANSFER_IOU or len({label for _, label in overlaps}) == 1
        return label if is_unambiguous else UNLABELLED

    return [LabelledBox(box, get_label(box)) for box in boxes]


def has_mask_changed(image: ImageState, revision: Revision) -> bool:
    """Return whether the mask of `image` differs from the one that `revision` was made on.

    Instance masks are compared only if both used one.
    """
    previous, current = revision.instances_fingerprint, image.analysis.instances_fingerprint
    return revision.mask_fingerprint != image.analysis.mask_fingerprint or bool(
        previous and current and previous != current
    )


def _get_proposal_flags(image: ImageState) -> tuple[ReviewFlag, ...]:
    if not image.no_box_reason:
        return image.analysis.flags
    has_object = image.no_box_reason == NON_CAMOUFLAGED and image.analysis.objects
    return (_UNEXPECTED_OBJECT,) if has_object else ()


def _get_revision_flags(
    state: DatasetState, image: ImageState, revision: Revision, boxes: Sequence[LabelledBox]
) -> tuple[ReviewFlag, ...]:
    lost_labels = {item.label for item in revision.boxes} - {item.label for item in boxes}
    conditions = (
        (CONFLICT, state.history.list_conflicts(image.uid)),
        (MASK_CHANGED, revision.boxes_confirmed and has_mask_changed(image, revision)),
        (_CLASS_LOST, lost_labels - {UNLABELLED} and not revision.excluded),
        (_INVALID_SHAPE, revision.has_invalid_shape),
        (DEFERRED, revision.is_deferred),
    )
    return tuple([flag for flag, applies in conditions if applies])
