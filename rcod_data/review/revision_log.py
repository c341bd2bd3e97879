"""Listing an image's revisions, and returning to an earlier one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rcod_data.dataset.annotations import resolve_boxes
from rcod_data.dataset.revisions import (
    add_revision,
    build_restoring_revision,
    find_previous_revision_id,
)
from rcod_data.dataset.state import DatasetState, require_managed_dataset
from rcod_data.dataset.storage import read_state
from rcod_data.dataset.sync import sync_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.records import UNLABELLED
from rcod_data.review.review_queue import find_image


@dataclass(frozen=True, slots=True)
class RevisionSummary:
    """One revision. Revisions are numbered from 1, and 0 stands for the proposals."""

    number: int
    status: Literal["current", "earlier", "conflict", "resolved conflict"]
    author: str
    time: str
    file: str  # the review file that it was imported from, if any
    restores: int | None  # the revision that it repeats, for an undo
    boxes: list[list[float]]  # as COCO's x, y, width and height
    chosen_classes: list[str | None]  # for each box
    boxes_confirmed: bool
    excluded: bool


@dataclass(frozen=True, slots=True)
class ImageHistory:
    """The revisions of one image, oldest first, and the dataset's invalid review files."""

    image: str
    revisions: list[RevisionSummary]
    skipped: list[SkippedFile]


def get_image_history(dataset: str | Path, name: str) -> ImageHistory:
    """Return the revisions of an image, after importing the saved review files.

    Args:
        dataset: A directory that `masks_to_boxes` wrote.
        name: The image's file name or stem, with its directory if several images share it.

    Raises:
        RcodError: If `dataset` is not managed, or `name` does not match exactly one image.
    """
    require_managed_dataset(Path(dataset))
    skipped = sync_dataset(dataset)
    state = read_state(Path(dataset))
    image = find_image(state, name)
    revisions = state.history.revisions.get(image.uid, [])
    numbers = {"": 0} | {revision.id: number for number, revision in enumerate(revisions, 1)}
    current = state.history.get_current_revision(image.uid)
    conflicts = state.history.list_conflicts(image.uid)
    summaries = []
    for revision in revisions:
        boxes = resolve_boxes(image, revision)
        summaries.append(
            RevisionSummary(
                number=numbers[revision.id],
                status=("conflict" if revision in conflicts else "resolved conflict")
                if revision.is_conflict
                else ("current" if revision is current else "earlier"),
                author=revision.author,
                time=revision.time,
                file=revision.file,
                restores=None if revision.restores is None else numbers.get(revision.restores),
                boxes=[[round(value, 2) for value in item.box.to_coco()] for item in boxes],
                chosen_classes=[None if i.label == UNLABELLED else i.label for i in boxes],
                boxes_confirmed=revision.boxes_confirmed,
                excluded=revision.excluded,
            )
        )
    return ImageHistory(image.key, summaries, skipped)


def revert_image(state: DatasetState, name: str, number: int | None) -> None:
    """Add a revision to `state` that repeats an earlier one, and resolves the image's conflicts.

    Args:
        state: The dataset.
        name: As in `get_image_history`.
        number: The revision to repeat, 0 for the proposals, or None for the previous one.

    Raises:
        RcodError: If there is no such image or revision.
    """
    image = find_image(state, name)
    ids = ["", *(revision.id for revision in state.history.revisions.get(image.uid, ()))]
    if number is not None and not 0 <= number < len(ids):
        raise RcodError(f"--to must be from 0 to {len(ids) - 1} for {image.key}, got {number}.")
    target_id = (
        find_previous_revision_id(state.history, image.uid) if number is None else ids[number]
    )
    if target_id is None:
        raise RcodError(f"{image.key}: is as proposed, so there is no review to revert.")
    revision = build_restoring_revision(state.history, image, target_id, resolves_conflicts=True)
    add_revision(state, revision)
