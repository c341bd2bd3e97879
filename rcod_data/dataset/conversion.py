"""`masks2boxes`: converting the masks of a source into a dataset directory."""

import os
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from rcod_data.dataset.conversion_options import (
    DIRECTORY_LABELS,
    ConversionOptions,
    encode_options,
    is_same_path,
    list_discard_notes,
    load_options,
    merge_options,
)
from rcod_data.dataset.file_names import assign_file_names, parse_key
from rcod_data.dataset.history import HISTORY_FILE
from rcod_data.dataset.label_assignment import (
    assign_cod10k_labels,
    assign_imported_labels,
    assign_semantic_labels,
    check_class_values,
)
from rcod_data.dataset.mask_diagnostics import list_mask_notes, require_correct_polarity
from rcod_data.dataset.review_import import import_reviews
from rcod_data.dataset.settings import SplitUnit
from rcod_data.dataset.source_reading import SourceContent, read_source
from rcod_data.dataset.split_assignment import SplitRequest, assign_splits, resolve_split_settings
from rcod_data.dataset.state import DatasetState, is_managed_dataset
from rcod_data.dataset.state_update import list_change_notes, prune_missing_images, update_images
from rcod_data.dataset.status import DatasetCounts, count_images
from rcod_data.dataset.storage import open_state
from rcod_data.dataset.writer import write_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.io.files import write_file
from rcod_data.io.output_directory import MARKER_FILE, lock_directory, require_output_directory
from rcod_data.masks.grouping import DEFAULT_FLAG_RISK
from rcod_data.masks.proposals import MaskOptions
from rcod_data.sources.categories import apply_benchmark_classes
from rcod_data.sources.class_lists import read_class_list, remove_duplicate_names
from rcod_data.sources.labels import ImportedLabels, get_directory_labels, read_labels
from rcod_data.sources.layouts import SourceDataset, detect_source_dataset, load_custom_dataset
from rcod_data.sources.messages import format_examples
from rcod_data.sources.name_index import NameIndex
from rcod_data.sources.splitting import read_membership

PathLike = str | Path

_MAX_LISTED_ERRORS = 20


@dataclass(frozen=True, slots=True)
class ConversionResult:
    """The summary of a conversion."""

    dataset: Path
    counts: DatasetCounts
    spare_masks: list[str]  # the masks that match no image
    skipped: list[SkippedFile]
    notes: list[str]
    options: ConversionOptions  # those that applied, including the stored ones


@dataclass(frozen=True, slots=True, kw_only=True)
class _Request:
    """The arguments of one call, before the stored options complete them."""

    options: ConversionOptions
    splits: SplitRequest
    classes: PathLike | None
    prune: bool
    jobs: int | None


@dataclass(frozen=True, slots=True)
class _ImageLists:
    """The content of `--labels` and `--split-from`."""

    labels: ImportedLabels | None
    membership: dict[str, str] | None
    notes: list[str]


def masks_to_boxes(
    source: PathLike | None = None,
    output: PathLike = "rcod-dataset",
    *,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    instances: PathLike | None = None,
    semantic: PathLike | None = None,
    set_name: str | None = None,
    group: Literal["auto", "none"] | None = None,
    flag_risk: float | None = None,
    invert: bool | None = None,
    classes: PathLike | None = None,
    labels: PathLike | None = None,
    split_from: PathLike | None = None,
    test_fraction: float | None = None,
    val_fraction: float | None = None,
    split_by: SplitUnit | None = None,
    resplit: bool = False,
    seed: int | None = None,
    link: bool | None = None,
    prune: bool = False,
    reset: Collection[str] = (),
    jobs: int | None = None,
) -> ConversionResult:
    """Convert the masks of a source into the COCO detection dataset `output`, or update it.

    A rerun keeps splits, classes and reviews, and reads only the files that changed. A parameter
    that is None has its value from the previous run, or else its default.

    Args:
        source: A directory with a known layout. The default is the working directory.
        output: The dataset directory.
        images: The image directory, instead of `source`.
        masks: The directory of binary masks for `images`.
        instances: The directory of instance masks for `images`.
        semantic: The directory of semantic label maps for `images`. `classes` names the values.
        set_name: The dataset to convert if `source` contains several.
        group: "auto" groups components into objects. "none" gives each component a box.
        flag_risk: The probability of an error from which an image is flagged, from 0 to 1.
        invert: Whether black is the foreground. False also accepts masks that look inverted.
        classes: "cod10k", "nc4k", "camo" or a file: the fixed class list.
        labels: A CSV file, a COCO file, a COCO dataset, or the string "directories".
        split_from: A COCO dataset whose split membership to copy.
        test_fraction: The fraction of the images to sample as the test split.
        val_fraction: The fraction of the remaining images to sample as the val split.
        split_by: What a random split keeps together: "scene", "directory" or "image".
        resplit: Whether to assign all images to splits again.
        seed: The seed of the random splits. The default is 0.
        link: Whether to hard-link images instead of copying them.
        prune: Whether to remove the images that the source no longer has.
        reset: The names of stored options to return to their defaults, or "all".
        jobs: The number of worker processes. The default is one per core.

    Returns:
        The counts, notes and skipped files. An invalid file does not stop the conversion.

    Raises:
        RcodError: If the options, the source or `output` are invalid, or no image is usable.
    """
    dataset = Path(output)
    split_request = SplitRequest(
        test_fraction=test_fraction,
        val_fraction=val_fraction,
        seed=seed,
        split_by=split_by,
        has_split_files=split_from is not None,
        resplit=resplit,
    )
    requested = ConversionOptions(
        source=_format_path(source),
        set_name=set_name,
        images=_format_path(images),
        masks=_format_path(masks),
        instances=_format_path(instances),
        semantic=_format_path(semantic),
        group=group,
        flag_risk=flag_risk,
        invert=invert,
        link=link,
        labels=(labels or None) if isinstance(labels, str) else _format_path(labels),
        split_from=_format_path(split_from),
    )
    request = _Request(
        options=requested, splits=split_request, classes=classes, prune=prune, jobs=jobs
    )
    is_managed = is_managed_dataset(dataset) or any(
        (dataset / name).exists() for name in (MARKER_FILE, HISTORY_FILE)
    )
    require_output_directory(dataset, "a dataset", is_managed=is_managed)

    with ExitStack() as stack:

        def open_dataset() -> DatasetState:
            stack.enter_context(lock_directory(dataset))
            return open_state(dataset, rebuild=True)

        # A new directory is created only after the source has been found.
        state = open_dataset() if is_managed else None
        previous = load_options(state) if state else ConversionOptions()
        options = merge_options(previous, requested, [reset] if isinstance(reset, str) else reset)
        try:
            source_dataset = _load_source(options, split_by, state)
        except RcodError as error:
            if source or images or os.path.isdir(previous.source or "."):
                raise
            message = f"{previous.source}: the source of the previous run no longer exists."
            raise RcodError(f"{message} Pass its new location as SOURCE.") from error
        return _convert_source(state or open_dataset(), source_dataset, request, options, previous)


def _convert_source(
    state: DatasetState,
    source: SourceDataset,
    request: _Request,
    options: ConversionOptions,
    previous: ConversionOptions,
) -> ConversionResult:
    """Update the locked dataset `state`. `options` merges those of `request` and `previous`."""
    options, class_notes = _apply_class_list(state, source, options, request.classes)
    split_settings, settings_notes = resolve_split_settings(state, source, request.splits)
    if not split_settings.from_split_files:
        options = replace(options, split_from=None)

    # An error in a list should not wait for the masks, but a rerun needs the current keys first.
    lists = None if state.images else _read_lists(state, source, options, request.options)
    content, mask_notes = _read_masks(state, source, options, request)
    location = os.path.abspath(options.images or options.source or ".")
    is_same_location = (location, options.set_name) == (state.settings.source, previous.set_name)
    matches = update_images(
        state, source, content, is_same_location=is_same_location, jobs=request.jobs
    )
    update_notes = list_change_notes(state, matches) + list_discard_notes(previous, options)
    if request.prune:
        update_notes += prune_missing_images(state, content)
    lists = lists or _read_lists(state, source, options, request.options)

    images = {key: state.images[key] for key in content.images}
    if source.benchmark == "cod10k":
        assign_cod10k_labels(images, matches.renamed)
    if options.class_values:
        assign_semantic_labels(images.values(), options.class_values)
    if lists.labels:
        is_same_file = is_same_path(options.labels, previous.labels)
        assign_imported_labels(state, lists.labels, clear_blank_labels=is_same_file)
    skipped = [*content.skipped.values(), *import_reviews(state).skipped]
    # Before the scene search writes its cache, so that the directory is recognised after a kill.
    write_file(state.directory / MARKER_FILE, b"", durable=False)
    split_notes = assign_splits(
        state, split_settings, lists.membership, resplit=request.splits.resplit, jobs=request.jobs
    )
    assign_file_names(state.images.values())

    state.settings.source = location
    state.settings.options = encode_options(options, state.directory)
    state.settings.is_migrated = False
    resolved = write_dataset(state, link=bool(options.link), jobs=request.jobs)
    return ConversionResult(
        dataset=state.directory,
        counts=count_images(state, resolved),
        spare_masks=source.pairing.unmatched_masks,
        skipped=skipped,
        notes=[
            *source.notes,
            *class_notes,
            *lists.notes,
            *mask_notes,
            *update_notes,
            *settings_notes,
            *split_notes,
        ],
        options=options,
    )


def _format_path(path: PathLike | None) -> str | None:
    return None if path is None else str(Path(path))


def _load_source(
    options: ConversionOptions, split_by: SplitUnit | None, state: DatasetState | None
) -> SourceDataset:
    """List the source, consistently with the existing dataset `state` if there is one."""
    if options.images is None:
        split_by = split_by or (state.settings.splitting.split_by if state else None)
        merge = options.labels == DIRECTORY_LABELS or split_by == "directory"
        path = Path(options.source or ".")
        return detect_source_dataset(path, options.set_name, merge_subdirectories=merge)
    masks, instances, semantic = (
        Path(path) if path else None
        for path in (options.masks, options.instances, options.semantic)
    )
    has_splits = bool(
        state and any(parse_key(record.key)[0] for record in state.history.records.values())
    )
    return load_custom_dataset(
        Path(options.images), masks, instances, semantic, infer_split=has_splits
    )


def _apply_class_list(
    state: DatasetState, source: SourceDataset, options: ConversionOptions, classes: PathLike | None
) -> tuple[ConversionOptions, list[str]]:
    """Fix the classes of `state`. Return `options` with their `class_values`, and notes."""
    class_list = None if classes is None else read_class_list(classes)
    if class_list and options.semantic:
        options = replace(options, class_values=class_list.get_names_by_value())
        names = remove_duplicate_names((options.class_values or {}).values())
    else:
        names = class_list.names if class_list else []
    if options.semantic and not options.class_values:
        raise RcodError("--semantic requires --classes FILE, which names the class of each value.")
    if not options.semantic:
        names = apply_benchmark_classes(source.benchmark, names)
    if names:
        state.classes.set_classes(names, fixed=True)
    return options, class_list.notes if class_list else []


def _read_lists(
    state: DatasetState,
    source: SourceDataset,
    options: ConversionOptions,
    requested: ConversionOptions,
) -> _ImageLists:
    """Read `--labels` and `--split-from`. A stored path that no longer exists is skipped."""
    labels_path, split_path = (
        Path(path) if path and (is_requested or os.path.exists(path)) else None
        for path, is_requested in (
            (options.labels, requested.labels),
            (options.split_from, requested.split_from),
        )
    )
    labels, membership, notes = None, None, []
    keys = [*state.images, *(pair.key for pair in source.all_pairs)]
    index = NameIndex(dict.fromkeys(keys) if labels_path or split_path else ())
    try:
        if options.labels == DIRECTORY_LABELS:
            labels = get_directory_labels(source.pairing.pairs, state.classes)
        elif labels_path:
            labels = read_labels(labels_path, index, state.classes)
            notes += _list_name_notes(labels_path, labels.unknown_images, labels.ambiguous_images)
    except RcodError as error:
        if requested.labels:
            raise
        raise RcodError(
            f"{error} A previous run set --labels; --reset labels unsets it."
        ) from error
    if split_path:
        membership, unknown_names = read_membership(split_path, index)
        notes += _list_name_notes(split_path, unknown_names, [])
    return _ImageLists(labels, membership, notes)


def _list_name_notes(path: Path, unknown_names: list[str], ambiguous_names: list[str]) -> list[str]:
    problems = {
        "match no image of the source": unknown_names,
        "match several images and need a directory": ambiguous_names,
    }
    return [
        f"{path}: names that {problem} were ignored: {format_examples(names)}."
        for problem, names in problems.items()
        if names
    ]


def _read_masks(
    state: DatasetState, source: SourceDataset, options: ConversionOptions, request: _Request
) -> tuple[SourceContent, list[str]]:
    """Return the valid and the skipped images of `source`, and notes about its masks."""
    # The original CHAMELEON masks have a black foreground, and most copies of them a white one.
    is_automatic = options.invert is None and source.benchmark == "chameleon"
    mask_options = MaskOptions(
        group=options.group or "auto",
        flag_risk=DEFAULT_FLAG_RISK if options.flag_risk is None else options.flag_risk,
        invert="where needed" if is_automatic else bool(options.invert),
        class_values=frozenset(options.class_values or ()),
    )
    content = read_source(
        source.pairing, state.images, mask_options, link=bool(options.link), jobs=request.jobs
    )
    pairs = [pair for pair in source.pairing.pairs if pair.key in content.images]
    for pair in pairs if options.class_values else ():
        analysis = content.images[pair.key].analysis
        if error := check_class_values(pair, analysis, options.class_values or {}):
            content.skip_image(pair.key, error)
    if not content.images:
        messages = [skipped.message for skipped in content.skipped.values()]
        raise RcodError(
            "\n  ".join(
                [f"No image of {source.name} could be converted:", *messages[:_MAX_LISTED_ERRORS]]
            )
        )
    analyses = {pair: image.analysis for pair in pairs if (image := content.images.get(pair.key))}
    is_stored_invert = bool(options.invert) and request.options.invert is None
    if options.invert is None or (is_stored_invert and content.has_new_results):
        require_correct_polarity(analyses, is_inverted=is_stored_invert)
    return content, list_mask_notes(analyses, options.invert)
