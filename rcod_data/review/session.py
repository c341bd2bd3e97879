"""One round of review: import edits, update the split files, stage the queue, open LabelMe."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from rcod_data.class_matching import ClassMap
from rcod_data.coco_dataset import require_output_outside_splits
from rcod_data.dataset.annotations import CONFLICT, ResolvedAnnotations, resolve_annotations
from rcod_data.dataset.review_import import import_reviews
from rcod_data.dataset.state import REVIEW_DIRECTORY, DatasetState, require_managed_dataset
from rcod_data.dataset.status import DatasetCounts, count_images
from rcod_data.dataset.storage import open_state
from rcod_data.dataset.writer import write_dataset, write_state
from rcod_data.errors import RcodError, SkippedFile, require_extra
from rcod_data.io.output_directory import lock_directory
from rcod_data.review.agreement import Agreement, compute_agreement
from rcod_data.review.labelme_process import check_labelme_available, run_labelme
from rcod_data.review.review_queue import QueueFilter, select_queue
from rcod_data.review.revision_log import revert_image
from rcod_data.review.shards import parse_shard, write_shard
from rcod_data.review.staging import stage_images
from rcod_data.review.suggestions import ReferenceDataset, load_reference_dataset, suggest_classes
from rcod_data.sources.categories import resolve_class_list

_LABELME_LOCK_FILE = ".rcod-window.lock"
_MAX_NAMED_FILES = 5


@dataclass(slots=True)
class ReviewChangeCounts:
    """The number of images whose current revision changed, by the kind of change."""

    accepted: int = 0  # confirmed as they were
    corrected: int = 0  # with edited boxes
    labelled: int = 0  # with other classes on the same boxes
    excluded: int = 0
    taken_back: int = 0  # reverted


@dataclass(frozen=True, slots=True)
class ReviewConflict:
    """An image whose reviews differ. Each review is named by its file, or else by its author."""

    image: str
    current: str
    others: list[str]


@dataclass(slots=True)
class ReviewResult:
    """The state of a dataset after a round of review."""

    folder: Path  # the directory with the staged files
    counts: DatasetCounts
    changes: ReviewChangeCounts
    staged: int = 0
    suggested: int = 0  # boxes that show a model's class
    conflicts: list[ReviewConflict] = field(default_factory=list)  # all unresolved ones
    agreement: Agreement | None = None  # of the imported directories
    skipped: list[SkippedFile] = field(default_factory=list)
    window_problem: str | None = None  # why LabelMe did not open, or how it failed
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Request:
    """The arguments of `review` for one synchronization."""

    queue_filter: QueueFilter
    all_images: bool
    hide_finished: bool = False
    classes: str | Path | None = None
    suggest: bool = False
    reference: ReferenceDataset | None = None
    stages_images: bool = True
    counts_reverts: bool = True
    import_directories: Sequence[Path] = ()
    shard: tuple[int, int] = (1, 1)
    output: Path | None = None
    revert: str | None = None
    revert_to: int | None = None


def review(
    dataset: str | Path = "rcod-dataset",
    *,
    labelme: bool = False,
    browser: bool = False,
    port: int = 0,
    on_ready: Callable[[str], object] = partial(print, flush=True),  # noqa: B008
    all_images: bool = False,
    classes: str | Path | None = None,
    suggest: bool = False,
    suggest_from: str | Path | None = None,
    class_map: ClassMap | None = None,
    queue_filter: QueueFilter | None = None,
    import_from: str | Path | Sequence[str | Path] = (),
    shard: str | tuple[int, int] | None = None,
    output: str | Path | None = None,
    revert: str | None = None,
    revert_to: int | None = None,
) -> ReviewResult:
    """Import the saved edits, update the split files, and stage the images that need review.

    Args:
        dataset: A directory that `masks_to_boxes` wrote.
        labelme: Whether to open LabelMe on the queue, and import again when it closes.
        browser: Whether to serve the review page until SIGINT or SIGTERM.
        port: The page's port on 127.0.0.1. The default is a free one.
        on_ready: Is called with the page's URL.
        all_images: Whether to stage the images without a flag too. They stay staged.
        classes: A fixed class list: "cod10k", "nc4k", "camo" or a file.
        suggest: Whether to fill in classes from the dataset's labelled boxes.
        suggest_from: Another dataset whose boxes the suggestions also use.
        class_map: Synonyms, from the classes of `suggest_from` to those of `dataset`.
        queue_filter: Restricts the staged images.
        import_from: Review directories to merge.
        shard: The part of the queue to write to `output`, as "I/N" or (I, N).
        output: A directory to stage in, instead of the dataset's own.
        revert: The name of an image to return to its previous revision.
        revert_to: The number of the revision to return to instead, or 0 for the proposals.

    Returns:
        What changed, and what remains. Check its `skipped` and `conflicts`.

    Raises:
        RcodError: If an argument is invalid, LabelMe is already open, or writing fails.
    """
    directory = Path(dataset)
    require_managed_dataset(directory)
    if shard and not output:
        raise RcodError("--shard requires -o DIR, the directory to give to the annotator.")
    if output and labelme:
        raise RcodError("-o stages images for another annotator, so it excludes --labelme.")
    if browser and (labelme or output):
        raise RcodError("--browser excludes --labelme and -o. Run one after the other.")
    if port and not browser:
        raise RcodError("--port requires --browser.")
    if class_map and not suggest_from:
        raise RcodError("--class-map requires --suggest-from DATASET.")
    if revert_to is not None and revert is None:
        raise RcodError("--to requires --revert IMAGE.")
    if output:
        require_output_outside_splits(directory, Path(output))
    launch_error = check_labelme_available() if labelme else None
    opens_labelme = labelme and not launch_error
    import_from = [import_from] if isinstance(import_from, str | Path) else import_from
    request = _Request(
        queue_filter=queue_filter or QueueFilter(),
        all_images=all_images,
        hide_finished=opens_labelme and not (all_images or (queue_filter and queue_filter.names)),
        classes=classes,
        suggest=suggest or suggest_from is not None,
        reference=load_reference_dataset(Path(suggest_from), class_map) if suggest_from else None,
        import_directories=[Path(path) for path in import_from],
        shard=parse_shard(shard or (1, 1)),
        output=Path(output) if output else None,
        revert=revert,
        revert_to=revert_to,
    )
    if browser:
        return _review_in_browser(directory, request, port, on_ready)
    with ExitStack() as labelme_lock:
        with lock_directory(directory):
            if labelme and _is_labelme_open(directory):
                raise RcodError(
                    f"{directory}: is already open in LabelMe. Close that window first."
                )
            state = open_state(directory)
            previous = resolve_annotations(state)
            result = _synchronize(state, previous, request)
            if labelme and not result.staged:
                result.notes.append("No image is in the queue. To see every image, add --all.")
            if not (labelme and result.staged):
                return result
            labelme_lock.enter_context(_get_labelme_lock(directory))
        if opens_labelme:
            try:
                launch_error = run_labelme(result.folder)
            finally:  # also after Ctrl-C, since LabelMe saves each edit at once
                labelme_lock.close()
                request = _Request(queue_filter=request.queue_filter, all_images=all_images)
                result = _synchronize_again(directory, previous, request, result)
    result.window_problem = launch_error
    return result


def _review_in_browser(
    dataset: Path, request: _Request, port: int, on_ready: Callable[[str], object]
) -> ReviewResult:
    with require_extra("browser"):
        from rcod_data.review.browser.server import open_socket, serve_dataset

    with open_socket(port) as listener:
        with lock_directory(dataset):
            state = open_state(dataset)
            previous = resolve_annotations(state)
            result = _synchronize(state, previous, replace(request, stages_images=False))
        del state  # the server opens its own
        result.skipped += serve_dataset(
            dataset,
            listener,
            on_ready,
            all_images=request.all_images,
            queue_filter=request.queue_filter,
            suggest=request.suggest,
            reference=request.reference,
        )
    request = _Request(queue_filter=request.queue_filter, all_images=False, counts_reverts=False)
    return _synchronize_again(dataset, previous, request, result)


def _synchronize_again(
    dataset: Path,
    previous: Mapping[str, ResolvedAnnotations],
    request: _Request,
    first: ReviewResult,
) -> ReviewResult:
    """Synchronize after an editor has closed, and add what only the `first` result reports."""
    with lock_directory(dataset):
        result = _synchronize(open_state(dataset), previous, request)
    result.notes = list(dict.fromkeys(first.notes + result.notes))
    result.agreement = first.agreement
    # The files of the dataset's own review directory were just read again.
    result.skipped += [
        item for item in first.skipped if result.folder not in Path(item.file).parents
    ]
    return result


def _get_labelme_lock(dataset: Path) -> FileLock:
    """Held while LabelMe is open. Other commands may run meanwhile, but none moves its files."""
    return FileLock(dataset / _LABELME_LOCK_FILE, timeout=0)


def _is_labelme_open(dataset: Path) -> bool:
    try:
        with _get_labelme_lock(dataset):
            return False
    except Timeout:
        return True


def _synchronize(
    state: DatasetState, previous: Mapping[str, ResolvedAnnotations], request: _Request
) -> ReviewResult:
    """Import, write and stage. Changes are counted against the annotations `previous`."""
    if request.classes is not None:
        class_names = resolve_class_list(state.settings.benchmark, request.classes)
        state.classes.set_classes(class_names, fixed=True)
    imported = import_reviews(state, request.import_directories)
    if request.revert is not None:
        revert_image(state, request.revert, request.revert_to)
    # The revisions are durable before any file in the review directory changes.
    resolved = write_dataset(state)
    result = ReviewResult(
        folder=request.output or state.directory / REVIEW_DIRECTORY,
        counts=count_images(state, resolved),
        changes=_count_changes(state, previous, resolved, request.counts_reverts),
        conflicts=_list_conflicts(state, resolved),
        agreement=compute_agreement(state, imported.external_edits),
        skipped=imported.skipped,
        notes=_format_outdated_note(imported.outdated_files),
    )
    was_labelling = any(item.export_status == "held" for item in previous.values())
    splitting = state.settings.splitting
    is_random_split = 0 < (splitting.test_fraction or 0) < 1 and not splitting.from_split_files
    if was_labelling and is_random_split and not result.counts.held_out:
        result.notes.append(
            "Every image is labelled now. To stratify the random split by class, run "
            "`rcod masks2boxes` with --resplit before you train."
        )
    if request.reference:
        result.skipped += request.reference.skipped
        result.notes += request.reference.list_warnings(state.classes)
    if not request.stages_images:
        return result
    if not request.output and _is_labelme_open(state.directory):
        result.notes.append("LabelMe is open on this dataset, so nothing was staged.")
        return result
    if request.suggest:
        suggested = suggest_classes(state, resolved, request.reference)
        for key, image in state.images.items():
            image.suggestions = tuple(suggested.suggestions.get(key, ()))
        result.notes += suggested.notes
        result.skipped += suggested.skipped
    shard = request.shard if request.output else None
    keys = select_queue(
        state, resolved, request.queue_filter, all_images=request.all_images, shard=shard
    )
    if request.output:
        staging = write_shard(state, resolved, keys, request.output, request.shard)
    else:
        staging = stage_images(
            state, resolved, keys, imported.invalid_files, hide_finished=request.hide_finished
        )
        for key in keys if request.all_images else ():
            state.images[key].is_requested = True
    write_state(state)
    result.staged, result.suggested = staging.image_count, staging.suggestion_count
    result.skipped += staging.skipped
    return result


def _count_changes(
    state: DatasetState,
    previous: Mapping[str, ResolvedAnnotations],
    resolved: Mapping[str, ResolvedAnnotations],
    counts_reverts: bool,
) -> ReviewChangeCounts:
    """Without `counts_reverts`, an image with an undone edit is counted by its net change."""
    changes = ReviewChangeCounts()
    for key in resolved.keys() & previous.keys():
        old, new = previous[key], resolved[key]
        revision = state.history.get_current_revision(state.images[key].uid)
        if revision is None or new.revision_id == old.revision_id:
            continue
        if revision.restores is not None and counts_reverts:
            changes.taken_back += 1
        elif revision.restores is not None and old == msgspec.structs.replace(
            new, revision_id=old.revision_id
        ):
            continue
        elif revision.excluded:
            changes.excluded += 1
        elif sorted(item.box for item in new.boxes) != sorted(item.box for item in old.boxes):
            changes.corrected += 1
        elif set(new.boxes) != set(old.boxes):
            changes.labelled += 1
        elif not new.is_deferred:
            changes.accepted += 1
    return changes


def _list_conflicts(
    state: DatasetState, resolved: Mapping[str, ResolvedAnnotations]
) -> list[ReviewConflict]:
    conflicts = []
    for key, annotations in resolved.items():
        uid = state.images[key].uid
        if CONFLICT in annotations.flags and (current := state.history.get_current_revision(uid)):
            others = [item.file or item.author for item in state.history.list_conflicts(uid)]
            conflicts.append(ReviewConflict(key, current.file or current.author, others))
    return conflicts


def _format_outdated_note(paths: Sequence[str]) -> list[str]:
    if not paths:
        return []
    names = ", ".join(paths[:_MAX_NAMED_FILES]) + (", ..." if paths[_MAX_NAMED_FILES:] else "")
    return [
        f"Review files that repeat an earlier state, and so changed nothing: {len(paths):,} "
        f"({names}). To undo a review, use --revert IMAGE."
    ]
