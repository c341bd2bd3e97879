"""The LabelMe file for one image: its boxes, its flags and its mask's outline."""

from collections.abc import Sequence
from heapq import nlargest

import msgspec

from rcod_data.boxes import Box
from rcod_data.dataset.annotations import ResolvedAnnotations, resolve_boxes
from rcod_data.dataset.history import Revision
from rcod_data.dataset.review_file import EXCLUDE, REVIEWED, StagedBox, StagedSnapshot
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.formats.labelme import OVERLAY_PREFIX, LabelMeFile, Shape, make_overlay
from rcod_data.io.files import compute_short_digest
from rcod_data.records import SMALL_COMPONENT_FRACTION, UNLABELLED, MaskAnalysis, ReviewFlag

_CONFLICT_LABEL = "other review's box"
_UNDO_FLAG = "undo merge"
_MAX_OUTLINES = 100
_MARKER_RADIUS_FRACTION = 0.025  # of the image's longer edge
_MARKER_LABELS = ("objects may touch", "pieces merged", "pieces kept apart", "small piece dropped")


def build_snapshot(
    state: DatasetState, image: ImageState, resolved: ResolvedAnnotations
) -> StagedSnapshot:
    """Return the snapshot of a review file that shows `image` as it is `resolved` now."""
    analysis, revision = image.analysis, state.history.get_current_revision(image.uid)
    can_undo = not (resolved.boxes_confirmed or analysis.instances_fingerprint)
    merges = _find_merges(analysis) if can_undo else {}
    suggestions = {item.box: item.label for item in image.suggestions}
    boxes = []
    for item, chosen_label in zip(resolved.boxes, resolved.chosen_labels, strict=True):
        suggestion = suggestions.get(item.box) if item.label == UNLABELLED else None
        undo_flag, component_boxes = merges.get(item.box, ("", ()))
        boxes.append(
            StagedBox(
                item.box,
                suggestion or item.label,
                suggested=bool(suggestion),
                undo_flag=undo_flag,
                component_boxes=component_boxes,
                chosen=chosen_label != UNLABELLED,
            )
        )
    checked_flags: tuple[str, ...] = ()
    if revision and revision.excluded:
        checked_flags = (EXCLUDE,)
    elif resolved.review == "reviewed" and not any(item.suggested for item in boxes):
        checked_flags = (REVIEWED,)
    return StagedSnapshot(
        key=image.key,
        mask_fingerprint=analysis.mask_fingerprint,
        instances_fingerprint=analysis.instances_fingerprint,
        boxes=tuple(boxes),
        checked_flags=checked_flags,
        uid=image.uid,
        digest=image.digest,
        parent=resolved.revision_id,
        conflicts=tuple(conflict.id for conflict in state.history.list_conflicts(image.uid)),
        label_digest=compute_short_digest(msgspec.json.encode((image.labels, image.suggestions))),
    )


def _find_merges(analysis: MaskAnalysis) -> dict[Box, tuple[str, tuple[Box, ...]]]:
    """Return the undo flag and the component boxes of each merged box."""
    min_area = max(10, SMALL_COMPONENT_FRACTION * analysis.width * analysis.height)
    merges = {
        proposal.box: boxes
        for proposal in analysis.objects
        if len(boxes := tuple(item.box for item in proposal.pieces if item.area >= min_area)) > 1
    }
    return {
        box: (f"{_UNDO_FLAG} {number}" if len(merges) > 1 else _UNDO_FLAG, component_boxes)
        for number, (box, component_boxes) in enumerate(merges.items(), 1)
    }


def build_review_file(
    state: DatasetState,
    image: ImageState,
    flags: Sequence[ReviewFlag],
    snapshot: StagedSnapshot,
    image_name: str,
) -> LabelMeFile:
    """Return the review file for `snapshot`.

    Args:
        state: The dataset.
        image: The image to show.
        flags: Its reasons for review. They become overlays, so that LabelMe lists them.
        snapshot: The result of `build_snapshot`.
        image_name: The name of the image file beside the review file.
    """
    analysis = image.analysis
    shapes = [item.to_shape() for item in snapshot.boxes]
    for flag in sorted(flags, key=lambda flag: -flag.risk):
        shapes.append(_make_note(flag.kind, flag.reason, analysis, flag.location))
    if any(item.suggested for item in snapshot.boxes):
        suggested_boxes = {item.box for item in snapshot.boxes if item.suggested}
        confidences = [
            f"{item.label}: {min(item.confidence, 0.99):.0%}. "
            for item in image.suggestions
            if item.confidence and item.box in suggested_boxes
        ]
        description = f"{''.join(confidences)}Check 'reviewed' to confirm."
        shapes.append(_make_note("model-labelled class", description, analysis))
    for conflict in state.history.list_conflicts(image.uid):
        shapes += _make_conflict_overlays(image, conflict)
    undo_flags = [item.undo_flag for item in snapshot.boxes if item.undo_flag]
    return LabelMeFile(
        flags={name: name in snapshot.checked_flags for name in (REVIEWED, EXCLUDE, *undo_flags)},
        shapes=[*shapes, *_make_outlines(analysis, snapshot)],
        image_path=image_name,
        image_width=analysis.width,
        image_height=analysis.height,
        rcod=snapshot,
    )


def _make_note(
    label: str,
    description: str,
    analysis: MaskAnalysis,
    location: tuple[float, float] | None = None,
) -> Shape:
    """Return a diamond around `location`, or without one a dot on the image's top edge."""
    width, height = analysis.width, analysis.height
    if location is None:
        return make_overlay([(width / 2, 0), (width / 2, 1)], label, description)
    (x, y), radius = location, _MARKER_RADIUS_FRACTION * max(width, height)
    corners = (x - radius, y), (x, y - radius), (x + radius, y), (x, y + radius), (x - radius, y)
    points = [
        (round(min(max(x, 0), width), 1), round(min(max(y, 0), height), 1)) for x, y in corners
    ]
    return make_overlay(points, label, description)


def _make_conflict_overlays(image: ImageState, conflict: Revision) -> list[Shape]:
    boxes = resolve_boxes(image, conflict)
    labels = ", ".join(dict.fromkeys(item.label for item in boxes if item.label != UNLABELLED))
    summary = "excluded" if conflict.excluded else labels or "other boxes"
    overlays = [_make_note(f"{conflict.author}: {summary}", conflict.file, image.analysis)]
    for x0, y0, x1, y1 in (item.box.corners for item in boxes if conflict.boxes_confirmed):
        corners = [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]
        overlays.append(make_overlay(corners, _CONFLICT_LABEL))
    return overlays


def _make_outlines(analysis: MaskAnalysis, snapshot: StagedSnapshot) -> list[Shape]:
    """An outline's label names the merge, if any, whose undo flag gives it its own box."""
    undo_flags = {item.box: item.undo_flag for item in snapshot.boxes}
    outlines = [
        (_format_outline_label(undo_flags.get(proposal.box, "")), component)
        for proposal in analysis.objects
        for component in proposal.pieces
    ]
    if len(outlines) > _MAX_OUTLINES:
        outlines = nlargest(_MAX_OUTLINES, outlines, key=lambda outline: outline[1].area)
    polygons = ((label, component.points.tolist()) for label, component in outlines)
    return [make_overlay([*points, points[0]], label) for label, points in polygons]


def _format_outline_label(undo_flag: str) -> str:
    return f"mask, {undo_flag.removeprefix('undo ')}" if undo_flag else "mask"


def get_overlay_colors() -> dict[str, tuple[int, int, int]]:
    """Return an RGB colour for each overlay label of an image with fewer than 20 merges."""
    undo_flags = "", _UNDO_FLAG, *(f"{_UNDO_FLAG} {number}" for number in range(1, 20))
    colors = {_format_outline_label(flag): (255, 0, 255) for flag in undo_flags}
    colors |= dict.fromkeys(_MARKER_LABELS, (255, 255, 0)) | {_CONFLICT_LABEL: (0, 255, 255)}
    return {OVERLAY_PREFIX + label: color for label, color in colors.items()}
