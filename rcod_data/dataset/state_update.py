"""Bringing a source's images into the dataset's state, without losing those it already has."""

from rcod_data.dataset.file_names import parse_key
from rcod_data.dataset.identity import ImageMatches, match_images
from rcod_data.dataset.source_reading import SourceContent
from rcod_data.dataset.state import STATE_FILE, DatasetState, list_unrecovered_records, prune_images
from rcod_data.errors import RcodError
from rcod_data.names import get_stem
from rcod_data.sources.directory_names import parse_role
from rcod_data.sources.layouts import SourceDataset
from rcod_data.sources.messages import format_examples


def update_images(
    state: DatasetState,
    source: SourceDataset,
    content: SourceContent,
    *,
    is_same_location: bool,
    jobs: int | None,
) -> ImageMatches:
    """Add the `content` of `source` to `state`, and mark the other images as missing.

    Args:
        state: The dataset to update.
        source: The source, whose name and benchmark a new dataset takes.
        content: The source's images.
        is_same_location: Whether the previous conversion read the same directory.
        jobs: The number of threads that compare changed images.

    Returns:
        How the source differs from the dataset.

    Raises:
        RcodError: If `source` is unrelated to the dataset.
    """
    settings = state.settings
    previous_keys = [
        record.key for record in state.history.records.values() if not record.is_pruned
    ]
    matches = match_images(state, content.images, jobs)
    if previous_keys and len(matches.new) == len(content.images):
        _require_related_source(state, source, previous_keys, is_same_location=is_same_location)
    for key, signature in content.signatures.items():
        state.images[key].input_signature = signature
    # The name is part of the split files, so a source that has only moved does not change it.
    if source.benchmark or not settings.name or parse_role(settings.name):
        settings.name, settings.benchmark = source.name, source.benchmark
    return matches


def prune_missing_images(state: DatasetState, content: SourceContent) -> list[str]:
    """Remove the missing images of `state`, and return a note that names them.

    A reviewed image stays if the source has it, but `content` skipped it as invalid.
    """
    keys = [
        key
        for key, image in state.images.items()
        if image.is_missing
        and not (key in content.skipped and image.uid in state.history.revisions)
    ]
    prune_images(state, keys)
    return [f"Pruned images: {format_examples(keys)}."] if keys else []


def list_change_notes(state: DatasetState, matches: ImageMatches) -> list[str]:
    """Return notes about the images of `state` that the source renamed, replaced or lacks."""
    changes = {
        "Renamed images, which keep their splits and reviews": [
            f"{previous_key} to {key}" for previous_key, key in matches.renamed.items()
        ],
        "Images that a different one has replaced, which inherits nothing": matches.replaced,
        f"Images that left the dataset with {STATE_FILE}, until their source is converted": [
            record.key for record in list_unrecovered_records(state)
        ],
    }
    return [f"{title}: {format_examples(names)}." for title, names in changes.items() if names]


def _require_related_source(
    state: DatasetState, source: SourceDataset, previous_keys: list[str], *, is_same_location: bool
) -> None:
    """Accept a `source` of only new images if it is an edited copy, or another split of one."""
    stems = {pair.image.stem for pair in source.all_pairs}
    is_edited = is_same_location and not stems.isdisjoint(map(get_stem, previous_keys))
    previous_splits = {parse_key(key)[0] for key in previous_keys}
    is_other_split = (
        source.name == state.settings.name
        and "" not in source.source_splits
        and source.source_splits.isdisjoint(previous_splits)
    )
    if not (is_edited or is_other_split):
        raise RcodError(
            f"{state.directory}: contains {state.settings.name}, which shares no image with "
            f"{source.name}. Pass another directory to -o."
        )
