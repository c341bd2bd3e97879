"""Assigning images to splits. An image keeps its split unless the user or the source moves it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

from rcod_data.dataset.annotations import resolve_image
from rcod_data.dataset.file_names import parse_key
from rcod_data.dataset.image_store import find_image_path
from rcod_data.dataset.settings import SplitSettings, SplitUnit
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.duplicates import CACHE_DIRECTORY, group_scenes
from rcod_data.errors import RcodError
from rcod_data.sources.benchmarks import TEST_FRACTIONS
from rcod_data.sources.layouts import SourceDataset
from rcod_data.sources.messages import format_examples
from rcod_data.sources.splitting import merge_groups, sample_stratified

_FRACTION_TOLERANCE = 0.05  # a sampled split that is further from its target gets a note


@dataclass(frozen=True, slots=True, kw_only=True)
class SplitRequest:
    """The split options of one call. None means the previous value, or the default."""

    test_fraction: float | None = None
    val_fraction: float | None = None
    seed: int | None = None
    split_by: SplitUnit | None = None
    has_split_files: bool = False  # whether --split-from was passed
    resplit: bool = False

    def __post_init__(self) -> None:
        for name, value in (("test", self.test_fraction), ("val", self.val_fraction)):
            if value is not None and not 0 <= value <= 1:
                raise RcodError(f"--{name}-fraction must be from 0 to 1, such as 0.2, got {value}.")
        if self.split_by not in (None, *get_args(SplitUnit)):
            raise RcodError(f"--split-by must be scene, directory or image, got {self.split_by!r}.")
        if self.has_split_files and self.test_fraction is not None:
            raise RcodError("--split-from and --test-fraction both set the test split. Pass one.")


def resolve_split_settings(
    state: DatasetState, source: SourceDataset, request: SplitRequest
) -> tuple[SplitSettings, list[str]]:
    """Return the settings that apply to this conversion of `source`, and notes for the user.

    Once a dataset has splits, its settings only change with `--resplit` or `--split-from`.

    Raises:
        RcodError: If `request` splits by directory, but `source` has no subdirectories.
    """
    previous, notes = state.settings.splitting, []
    is_new = not any(record.split for record in state.history.records.values())
    if request.split_by == "directory" and not any(p.image.subdirectory for p in source.all_pairs):
        raise RcodError(
            "--split-by directory requires subdirectories, as in images/sequence_1/00000.jpg, "
            "but no image is in one."
        )
    test_fraction = (
        previous.test_fraction if request.test_fraction is None else request.test_fraction
    )
    if source.benchmark == "cod10k" and source.source_splits >= {"train", "test"}:
        if request.test_fraction is not None:
            notes.append("COD10K keeps its own Train and Test, so --test-fraction was not used.")
        test_fraction = None
    elif test_fraction is None and source.benchmark and (is_new or request.resplit):
        test_fraction = TEST_FRACTIONS.get(source.benchmark)
    keeps_files = (
        previous.from_split_files and not request.resplit and request.test_fraction is None
    )
    settings = SplitSettings(
        test_fraction=test_fraction,
        val_fraction=previous.val_fraction
        if request.val_fraction is None
        else request.val_fraction,
        seed=previous.seed if request.seed is None else request.seed,
        from_split_files=request.has_split_files or keeps_files,
        split_by=request.split_by
        or ("directory" if source.is_video and is_new else previous.split_by),
    )
    if is_new or request.resplit or request.has_split_files or settings == previous:
        return settings, notes
    return previous, [*notes, "Images keep their splits. To sample them again, pass --resplit."]


def assign_splits(
    state: DatasetState,
    settings: SplitSettings,
    membership: Mapping[str, str] | None,
    *,
    resplit: bool,
    jobs: int | None,
) -> list[str]:
    """Set the split of each new image of `state`, and of each one that the source has moved.

    Args:
        state: The dataset, with the source's images and their labels.
        settings: The result of `resolve_split_settings`, which is stored in `state`.
        membership: The split of each key that `--split-from` lists, if it was read.
        resplit: Whether to assign every image again.
        jobs: The number of worker processes for the same-scene search.

    Returns:
        Notes for the user.
    """
    is_reset = resplit or settings != state.settings.splitting
    state.settings.splitting = settings
    required_splits = _get_required_splits(state, membership)
    unassigned, moved_names = {}, []
    for key, image in state.images.items():
        split = required_splits.get(key)
        if is_reset or not image.split:
            unassigned[key] = "train" if split is None else split
        elif split is not None and split not in (
            image.split,
            _get_split_before_sampling(image, settings),
        ):
            unassigned[key] = split
            moved_names.append(f"{image.file_name} ({image.split} to {split or 'unlisted'})")
    new_keys = {key for key, split in unassigned.items() if split == "train"}
    test_fraction = 0 if settings.from_split_files else settings.test_fraction or 0
    needs_groups = bool(new_keys) and (0 < test_fraction < 1 or 0 < settings.val_fraction < 1)
    # Before any split changes, because that locates the copy of an image that the source lacks.
    groups = _group_images(state, jobs) if needs_groups else [[key] for key in state.images]
    for key, split in unassigned.items():
        state.images[key].split = split
    for image in state.images.values():
        image.source_split = parse_key(image.key)[0] or image.source_split

    notes = []
    if moved_names:
        notes.append(f"Images that moved to another split: {format_examples(moved_names)}.")
    if new_keys and test_fraction:
        notes += _sample_split(state, "test", test_fraction, groups, new_keys)
    if new_keys and settings.val_fraction:
        notes += _sample_split(state, "val", settings.val_fraction, groups, new_keys)
    return notes


def _get_required_splits(
    state: DatasetState, membership: Mapping[str, str] | None
) -> dict[str, str]:
    """Return the split that a list or the source dictates, by key. "" leaves an image out."""
    settings, images = state.settings.splitting, state.images
    if settings.from_split_files and membership is None:
        return {key: "" for key, image in images.items() if not image.split}
    if membership is not None:
        return {key: membership.get(key, "") for key in images}
    splits = {
        key: split
        for key, image in images.items()
        if (split := parse_key(key)[0] or image.source_split)
    }
    if settings.test_fraction is None:
        return splits
    if state.settings.benchmark == "cod10k" and "train" in splits.values():
        # Test was added to a dataset whose test split was sampled from Train.
        return {key: "test" for key in splits if splits[key] == "test" and not images[key].split}
    return {}


def _get_split_before_sampling(image: ImageState, settings: SplitSettings) -> str:
    """Return "train" for an image that `val_fraction` moved to val, and otherwise its split."""
    is_source_val = image.source_split == "val" and not settings.from_split_files
    is_sampled = image.split == "val" and settings.val_fraction and not is_source_val
    return "train" if is_sampled else image.split


def _group_images(state: DatasetState, jobs: int | None) -> list[list[str]]:
    """Return the keys of `state`, partitioned into the groups that must share a split."""
    split_by = state.settings.splitting.split_by
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, image in state.images.items():
        groups["digest", image.digest or key].append(key)
        if split_by == "directory" and (directory := parse_key(key)[1].rpartition("/")[0]):
            groups["directory", directory].append(key)
    if split_by == "image":
        return merge_groups(groups.values())
    paths = {key: image.source_path for key, image in state.images.items() if not image.is_missing}
    for key in state.images.keys() - paths.keys():
        if (path := find_image_path(state, state.images[key])).is_file():
            paths[key] = str(path)
    scenes = group_scenes(paths, cache_directory=state.directory / CACHE_DIRECTORY, jobs=jobs)
    return merge_groups([*groups.values(), *scenes])


def _sample_split(
    state: DatasetState,
    split: str,
    fraction: float,
    groups: Iterable[list[str]],
    new_keys: set[str],
) -> list[str]:
    """Move some of `new_keys` from train to `split`, until it has `fraction` of the candidates."""
    pool_splits = ("train", "val", split)
    pool = {key: image for key, image in state.images.items() if image.split in pool_splits}
    fixed = {
        key: image.split == split
        for key, image in pool.items()
        if key not in new_keys or image.split != "train"
    }
    pool_groups = []
    for group in groups:
        if members := [key for key in group if key in pool]:
            pool_groups.append(members)
            if split == "val" and any(state.images[key].split == "test" for key in group):
                # In val, a scene of the test split would take part in model selection.
                fixed |= {key: False for key in members if key not in fixed}
    strata = {
        key: min((box.label for box in resolve_image(state, image).boxes), default="")
        for key, image in pool.items()
    }
    seed = f"{state.settings.splitting.seed}/{split}"
    selected = sample_stratified(pool_groups, strata, fixed, fraction, seed)
    for key in selected:
        pool[key].split = split

    notes = []
    expected_count = fraction * len(pool)
    if abs(len(selected) - expected_count) > max(_FRACTION_TOLERANCE * len(pool), 1):
        notes.append(
            f"--{split}-fraction {fraction:g} is {expected_count:,.0f} images, but {split} has "
            f"{len(selected):,}, because existing images keep their splits and related ones share "
            f"one. The largest group has {max(map(len, pool_groups)):,} images."
        )
    if leaks := [group[0] for group in pool_groups if 0 < len(selected & {*group}) < len(group)]:
        notes.append(
            f"Scenes whose existing images are partly in {split}: {format_examples(leaks)}. "
            "`rcod check` lists them, and --resplit samples the splits again."
        )
    return notes
