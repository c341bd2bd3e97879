"""Creating revisions. LabelMe, the browser page and `--revert` share these rules."""

import getpass
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rcod_data.dataset.history import History, Revision
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.errors import RcodError
from rcod_data.io.files import compute_short_digest
from rcod_data.records import UNLABELLED, LabelledBox


class Submission(Struct, frozen=True, kw_only=True):
    """What an annotator saved for one image, and what it was based on."""

    parent: str  # the id of the revision that was shown, or ""
    shown_conflicts: Collection[str] = ()
    width: int
    height: int
    mask_fingerprint: str
    instances_fingerprint: str
    boxes: Sequence[LabelledBox]  # labelled only where an annotator chose the class
    confirms_boxes: bool
    excluded: bool
    has_invalid_shape: bool = False
    defers: bool = False


def get_user_name() -> str:
    """Return the login name, which is the author of revisions made on this machine."""
    try:
        return getpass.getuser()
    except OSError:  # a container may run under a user id that has no name
        return "unknown"


def format_time(timestamp: float | None = None) -> str:
    """Return the POSIX `timestamp`, by default the current time, in the format of a revision."""
    time = datetime.now(UTC) if timestamp is None else datetime.fromtimestamp(timestamp, UTC)
    return time.isoformat(timespec="seconds")


def build_revision(history: History, uid: str, submission: Submission) -> Revision:
    """Return the revision for `submission`, made now by this user, without adding it.

    If the submission does not confirm the boxes, their confirmation and flags stay as they are in
    the parent, and it resolves only conflicts about classes.
    """
    parent = history.get_revision(uid, submission.parent)
    inherited = None if submission.confirms_boxes else parent
    is_inherited_confirmed = inherited is not None and inherited.boxes_confirmed
    basis = inherited if inherited and is_inherited_confirmed else submission
    is_final = submission.confirms_boxes or submission.excluded
    resolved_ids = {*(parent.resolves if parent else ())} | {
        conflict.id
        for conflict in history.revisions.get(uid, ())
        if conflict.id in submission.shown_conflicts
        and (is_final or not (conflict.boxes_confirmed or conflict.excluded))
    }
    is_deferred = submission.defers or (parent is not None and parent.is_deferred and not is_final)
    return _assign_id(
        Revision(
            id="",
            image=uid,
            parent=submission.parent,
            author=get_user_name(),
            time=format_time(),
            width=submission.width,
            height=submission.height,
            mask_fingerprint=basis.mask_fingerprint,
            instances_fingerprint=basis.instances_fingerprint,
            boxes=tuple(submission.boxes),
            boxes_confirmed=submission.confirms_boxes or is_inherited_confirmed,
            excluded=submission.excluded,
            has_invalid_shape=(inherited or submission).has_invalid_shape,
            is_deferred=is_deferred,
            resolves=tuple(sorted(resolved_ids)),
        )
    )


def build_restoring_revision(
    history: History, image: ImageState, target_id: str, *, resolves_conflicts: bool
) -> Revision:
    """Return a revision that repeats an earlier one, without adding it.

    Args:
        history: The dataset's history.
        image: The image to revise.
        target_id: The revision to repeat, or "" for the proposals.
        resolves_conflicts: Whether all conflicts end. If not, those of the target apply again.

    Raises:
        RcodError: If `image` has no revision `target_id`.
    """
    current, analysis = history.get_current_revision(image.uid), image.analysis
    target = history.get_revision(image.uid, target_id)
    if target is None and target_id:
        raise RcodError(f"{image.key}: has no revision {target_id!r}.")
    target = target or Revision(
        id="",
        image=image.uid,
        author="",
        time="",
        width=analysis.width,
        height=analysis.height,
        mask_fingerprint=analysis.mask_fingerprint,
    )
    conflict_ids = [item.id for item in history.revisions.get(image.uid, ()) if item.is_conflict]
    return _assign_id(
        replace(
            target,
            parent=current.id if current else "",
            author=get_user_name(),
            time=format_time(),
            is_conflict=False,
            resolves=tuple(sorted(conflict_ids)) if resolves_conflicts else target.resolves,
            restores=target_id,
            file="",
            file_times=(0, 0),
            version_1_digests=None,
        )
    )


def find_previous_revision_id(history: History, uid: str) -> str | None:
    """Return the revision that `--revert` restores: "" for the proposals, None if there is none.

    A restoring revision takes the position of its target, so repeated reverts keep going back.
    """
    previous_ids: dict[str, str | None] = {"": None}
    current_id = ""
    for revision in history.revisions.get(uid, ()):
        is_restoring = revision.restores is not None
        previous_ids[revision.id] = (
            previous_ids.get(revision.restores or "") if is_restoring else current_id
        )
        current_id = current_id if revision.is_conflict else revision.id
    return previous_ids[current_id]


def add_revision(state: DatasetState, revision: Revision) -> None:
    """Add `revision` to the history of `state`, and its new class names to the category table."""
    if not revision.is_conflict:
        state.classes.add(item.label for item in revision.boxes)
    state.history.add_revision(revision)


def get_content(revision: Revision | None) -> tuple[object, ...]:
    """Return a value that is equal for revisions with the same effect. None is the proposals."""
    if revision is None:
        return frozenset(), None, False, False, False
    is_confirmed = revision.boxes_confirmed
    boxes = frozenset(item for item in revision.boxes if is_confirmed or item.label != UNLABELLED)
    mask = revision.mask_fingerprint, revision.instances_fingerprint, len(revision.boxes)
    flags = revision.excluded, revision.has_invalid_shape, revision.is_deferred
    return boxes, mask if is_confirmed else None, *flags


def _assign_id(revision: Revision) -> Revision:
    return replace(revision, id=compute_short_digest(msgspec.json.encode(revision)))
