"""From a binary mask to proposed objects and review flags."""

from dataclasses import dataclass
from heapq import nlargest
from math import log1p
from operator import attrgetter

from rcod_data.boxes import Box
from rcod_data.masks.components import (
    Component,
    ImageSize,
    Point,
    find_component_records,
    find_components,
)
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.merging import MergeDecision, merge_components
from rcod_data.masks.risk import DROPPED, KEPT_APART, MERGED, TOUCHING, Ambiguity, build_flags
from rcod_data.masks.scorer import GroupingScorer, load_scorer
from rcod_data.masks.small_components import (
    assign_small_components,
    is_noise_only,
    is_possible_object,
    is_small,
    partition_small_components,
)
from rcod_data.masks.touching_features import compute_touching_features, find_deepest_pinhole
from rcod_data.records import Proposal, ReviewFlag

DEFAULT_FLAG_RISK = 0.05
_MAX_COMPONENTS, _MAX_HOLES = 500, 5000  # a mask with more is treated as noise
_NOISE_COMPONENT_COUNT = 50  # how many components of such a mask are considered
_MAX_MERGE_LOGIT = 8.0  # a merge with a higher logit is no safer
_MIN_TOUCHING_LOGIT = -1.0  # nor is a shape with a lower one
_MIN_UNFLAGGED_IOU = 0.95  # of a box before and after small components were added
_MIN_SEAM_DEPTH = 6  # pixels from which a pinhole locates a contact better than the shape does

_get_area = attrgetter("area")


@dataclass(frozen=True, slots=True)
class GroupingResult:
    """The objects of one mask, sorted by top edge, and its flags, highest risk first."""

    objects: tuple[Proposal, ...]
    flags: tuple[ReviewFlag, ...] = ()


def one_box_per_piece(foreground: Foreground) -> GroupingResult:
    """Apply the paper's rule: one box per connected component, however small.

    Args:
        foreground: A binary mask.

    Returns:
        One object per component, and a flag if there are several.
    """
    objects = tuple(
        Proposal(record.box, (record,)) for record in find_component_records(foreground)
    )
    if len(objects) < 2:
        return GroupingResult(objects)
    reason = f"The mask has {len(objects)} pieces, each with its own box."
    return GroupingResult(objects, (ReviewFlag("several pieces", reason, 0.5),))


def group_pieces(foreground: Foreground, flag_risk: float = DEFAULT_FLAG_RISK) -> GroupingResult:
    """Group the connected components of a mask into objects.

    Args:
        foreground: A binary mask.
        flag_risk: The probability of incorrect boxes from which the mask is flagged. It never
            changes a box. A merge that changes a box and a mask of noise are always flagged.

    Returns:
        The objects and flags, in the mask's pixel coordinates. An empty mask has neither.
    """
    components = find_components(foreground)
    if not components:
        return GroupingResult(())
    image_size = ImageSize.from_foreground(foreground)
    if len(components) > _MAX_COMPONENTS:
        return _group_noise(components, image_size)
    if is_noise_only(components, image_size):
        reason = "The mask has only stray pixels, so the image has no box."
        return GroupingResult((), (ReviewFlag("only specks", reason, 0.5),))
    scorer = load_scorer()
    objects, ambiguities = find_objects(components, image_size, scorer)
    if (hole_count := sum(len(component.holes) for component in components)) > _MAX_HOLES:
        return GroupingResult(objects, (_build_noise_flag(f"{hole_count:,} holes"),))
    return GroupingResult(objects, build_flags(ambiguities, scorer.calibration, flag_risk))


def find_objects(
    components: list[Component], image_size: ImageSize, scorer: GroupingScorer
) -> tuple[tuple[Proposal, ...], list[Ambiguity]]:
    """Return the objects that one or more `components` form, and every ambiguity about them."""
    regular, small = partition_small_components(components, image_size)
    groups, boxes = [regular], [regular[0].box]
    accepted, rejected = list[MergeDecision](), list[MergeDecision]()
    if len(regular) > 1:
        result = merge_components(
            regular, image_size, lambda candidate: scorer.merging.compute_logit(candidate.features)
        )
        groups = [sorted(group.members, key=_get_area, reverse=True) for group in result.groups]
        boxes = [group.box for group in result.groups]
        accepted, rejected = result.accepted, result.rejected
    assigned, unassigned = assign_small_components(boxes, small)
    objects = [
        _build_proposal(members + extra, image_size)
        for members, extra in zip(groups, assigned, strict=True)
    ]
    ambiguities = (
        _assess_merges(objects, boxes, accepted),
        _assess_separation(len(objects), rejected),
        _assess_touching([members[0] for members in groups], image_size, scorer),
        _assess_dropped(unassigned, image_size),
    )
    objects.sort(key=lambda proposal: (proposal.box.y0, proposal.box.x0))
    return tuple(objects), [ambiguity for ambiguity in ambiguities if ambiguity]


def _build_proposal(members: list[Component], image_size: ImageSize) -> Proposal:
    records = tuple(member.to_record(image_size) for member in members)
    return Proposal(Box.from_union(record.box for record in records), records)


def _assess_merges(
    objects: list[Proposal], regular_boxes: list[Box], accepted: list[MergeDecision]
) -> Ambiguity | None:
    """`regular_boxes` are the boxes of `objects` without their small components."""
    changed = [
        proposal
        for proposal, box in zip(objects, regular_boxes, strict=True)
        if box != proposal.pieces[0].box or box.iou(proposal.box) < _MIN_UNFLAGGED_IOU
    ]
    if not accepted and not changed:
        return None
    weakest = min(
        accepted or [MergeDecision(_MAX_MERGE_LOGIT, _get_center(changed[0].pieces[-1].box))]
    )
    counts = [len(proposal.pieces) for proposal in objects if len(proposal.pieces) > 1]
    target = "one object" if len(counts) == 1 else f"{len(counts)} objects"
    reason = f"{sum(counts)} pieces were merged into {target}."
    evidence = (min(weakest.logit, _MAX_MERGE_LOGIT),)
    return Ambiguity(MERGED, reason, weakest.location, evidence, is_mandatory=bool(changed))


def _assess_separation(object_count: int, rejected: list[MergeDecision]) -> Ambiguity | None:
    if not rejected:
        return None
    strongest = max(rejected)
    reason = f"Two of the {object_count} boxes may be parts of one object."
    return Ambiguity(KEPT_APART, reason, strongest.location, (strongest.logit,))


def _assess_touching(
    bodies: list[Component], image_size: ImageSize, scorer: GroupingScorer
) -> Ambiguity:
    """`bodies` holds the largest component of each object."""
    shapes = (compute_touching_features(body, image_size) for body in bodies)
    logit, neck = max((scorer.touching.compute_logit(features), xy) for features, xy in shapes)
    depth, pinhole = max(filter(None, map(find_deepest_pinhole, bodies)), default=(0.0, neck))
    x, y = pinhole if depth >= _MIN_SEAM_DEPTH else neck
    reason = "This shape may be two objects that touch."
    return Ambiguity(TOUCHING, reason, (x, y), (max(logit, _MIN_TOUCHING_LOGIT), log1p(depth)))


def _assess_dropped(unassigned: list[Component], image_size: ImageSize) -> Ambiguity | None:
    largest = max(unassigned, key=_get_area, default=None)
    if largest is None or not is_possible_object(largest, image_size):
        return None
    reason = f"A separate piece of {largest.area:,} pixels has no box."
    return Ambiguity(DROPPED, reason, _get_center(largest.box), ())


def _get_center(box: Box) -> Point:
    return (box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2


def _group_noise(components: list[Component], image_size: ImageSize) -> GroupingResult:
    """Box the components that are much larger than the noise or, if there are none, everything."""
    largest = nlargest(_NOISE_COMPONENT_COUNT, components, key=_get_area)
    salient = [c for c in largest if c.area > 4 * largest[-1].area and not is_small(c, image_size)]
    if salient:
        objects, _ = find_objects(salient, image_size, load_scorer())
    else:
        box = Box.from_union(component.box for component in components)
        objects = (Proposal(box, tuple(c.to_record(image_size) for c in largest)),)
    return GroupingResult(objects, (_build_noise_flag(f"{len(components):,} pieces"),))


def _build_noise_flag(count_description: str) -> ReviewFlag:
    return ReviewFlag("noisy mask", f"The mask has {count_description} and looks like noise.", 1.0)
