"""The agreement between annotators who reviewed the same images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from rcod_data.dataset.annotations import resolve_boxes
from rcod_data.dataset.history import Revision
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.names import normalize_name
from rcod_data.records import UNLABELLED, LabelledBox
from rcod_data.sources.labels import match_label

MIN_IOU = 0.5


@dataclass(frozen=True, slots=True)
class Agreement:
    """A comparison of every two independent reviews of an image."""

    images: int  # those with several reviews
    same_boxes: int  # images whose reviews agree on exclusion, and match all boxes at `MIN_IOU`
    same_classes: int  # images whose reviews give all matched boxes the same class
    mean_iou: float | None  # of the matched boxes


def compute_agreement(state: DatasetState, edits: Sequence[Revision]) -> Agreement | None:
    """Compare imported `edits` with each other, and with the history's edits of the same parent.

    Returns:
        The agreement, or None if no image has several reviews.
    """
    edits_by_uid = defaultdict(list)
    for edit in edits:
        edits_by_uid[edit.image].append(edit)
    box_results, class_results, ious = [], [], []
    for image in state.images.values():
        reviews = _list_independent_reviews(state, image, edits_by_uid.get(image.uid, []))
        if len(reviews) < 2:
            continue
        has_same_boxes = has_same_classes = True
        for first, second in combinations(reviews, 2):
            first_boxes, second_boxes = _get_boxes(image, first), _get_boxes(image, second)
            matches = _match_boxes(first_boxes, second_boxes)
            has_same_boxes &= first.excluded == second.excluded
            has_same_boxes &= len(first_boxes) == len(second_boxes) == len(matches)
            has_same_classes &= all(left.label == right.label for left, right in matches)
            ious += [left.box.iou(right.box) for left, right in matches]
        box_results.append(has_same_boxes)
        class_results.append(has_same_classes)
    if not box_results:
        return None
    mean_iou = round(fmean(ious), 4) if ious else None
    return Agreement(len(box_results), sum(box_results), sum(class_results), mean_iou)


def _list_independent_reviews(
    state: DatasetState, image: ImageState, edits: Sequence[Revision]
) -> list[Revision]:
    """Return the last version from each file. Copies of one save count once."""
    parents = {edit.parent for edit in edits}
    recorded = [
        revision
        for revision in state.history.revisions.get(image.uid, ())
        if revision.parent in parents and revision.restores is None
    ]
    by_file = {revision.file: revision for revision in (*recorded, *edits)}
    return list({(item.id, item.file_times[0]): item for item in by_file.values()}.values())


def _get_boxes(image: ImageState, revision: Revision) -> list[LabelledBox]:
    size = image.analysis.width, image.analysis.height
    return [
        LabelledBox(
            item.box,
            normalize_name(
                match_label(item.box, size, image.labels)
                if item.label == UNLABELLED
                else item.label
            ),
        )
        for item in ([] if revision.excluded else resolve_boxes(image, revision))
    ]


def _match_boxes(
    first: Sequence[LabelledBox], second: Sequence[LabelledBox]
) -> list[tuple[LabelledBox, LabelledBox]]:
    """Pair boxes one to one, greedily by IoU."""
    candidates = [
        (iou, first_index, second_index)
        for first_index, left in enumerate(first)
        for second_index, right in enumerate(second)
        if (iou := left.box.iou(right.box)) >= MIN_IOU
    ]
    pairs: dict[int, int] = {}
    for _, first_index, second_index in sorted(candidates, reverse=True):
        if first_index not in pairs and second_index not in pairs.values():
            pairs[first_index] = second_index
    return [(first[left], second[right]) for left, right in pairs.items()]
