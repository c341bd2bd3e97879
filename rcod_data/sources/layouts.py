"""Recognition of a source's directory layout, independent of letter case and nesting."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from rcod_data.errors import RcodError
from rcod_data.sources.benchmarks import NC4K_IMAGE_COUNT, Benchmark, detect_benchmark
from rcod_data.sources.directory_names import (
    Role,
    assign_roles,
    find_enclosing_split,
    find_innermost_split,
    infer_dataset_name,
    is_sequence_directory,
    normalize_directory_name,
    parse_role,
    parse_split,
)
from rcod_data.sources.messages import format_examples
from rcod_data.sources.pairing import ImageMaskPair, PairingResult, pair_files, separate_masks
from rcod_data.sources.scanning import (
    FileListing,
    FilesByDirectory,
    classify_files,
    count_image_names,
    list_source_files,
)

_MAX_LISTED_DIRECTORIES = 20

_PathParts = tuple[str, ...]


@dataclass(slots=True)
class SourceDataset:
    """The images and masks of one dataset."""

    name: str
    benchmark: Benchmark | None
    pairing: PairingResult
    is_video: bool = False  # each subdirectory is a sequence

    @property
    def all_pairs(self) -> list[ImageMaskPair]:
        """The valid and the invalid pairs."""
        return self.pairing.pairs + [pair for pair, _ in self.pairing.invalid_pairs]

    @property
    def source_splits(self) -> set[str]:
        """The splits that the source's directories name, with "" for images outside any."""
        return {pair.image.source_split for pair in self.all_pairs}

    @property
    def notes(self) -> list[str]:
        """Messages for the user about files and names that were not used."""
        notes = []
        if self.benchmark is None and any(
            detect_benchmark(pair.image.stem) == "cod10k" for pair in self.pairing.pairs
        ):
            notes.append(
                "COD10K file names are mixed with others, so no class is taken from a name. "
                "Convert the datasets separately, or pass --labels."
            )
        if paths := self.pairing.ignored_files:
            notes.append(f"Files that are not images were ignored: {format_examples(paths)}.")
        return notes


@dataclass(slots=True)
class _DatasetRoot:
    """A directory whose subdirectories have standard names, such as `Imgs` and `GT`."""

    listings: dict[Role, FileListing] = field(default_factory=lambda: defaultdict(FileListing))
    subdirectory_names: set[str] = field(default_factory=set)  # normalized relative paths
    has_sequences: bool = False


def detect_source_dataset(
    source: Path, set_name: str | None = None, *, merge_subdirectories: bool = False
) -> SourceDataset:
    """Return the dataset below the directory `source`.

    Args:
        source: An extracted download, or any directory with standard subdirectory names.
        set_name: The dataset to select if `source` contains several.
        merge_subdirectories: Whether `a/images` and `b/images` are parts of one dataset.

    Raises:
        RcodError: If `source` contains no dataset, or `set_name` does not select exactly one.
    """
    directories = list_source_files(source)
    roots = _find_roots(source, directories, merge_subdirectories and set_name is None)
    datasets = _merge_splits(
        [
            ("/".join(parts), dataset)
            for parts, root in roots.items()
            for dataset in _identify_datasets(source.joinpath(*parts), root)
        ]
    )
    if not datasets:
        raise RcodError(_format_unknown_layout(source, directories))
    names = ", ".join(dataset.name for dataset in datasets)
    if set_name is None and len(datasets) > 1:
        hint = ""
        if not any(dataset.benchmark for dataset in datasets):
            hint = (
                " If they are the sequences or classes of one dataset, pass "
                "--split-by directory or --labels directories."
            )
        raise RcodError(
            f"{source}: contains several datasets: {names}. Select one with --set NAME.{hint}"
        )
    for dataset in datasets:
        if set_name is None or set_name.casefold() == dataset.name.casefold():
            return dataset
    raise RcodError(f"{source}: --set must be one of {names}, got {set_name!r}.")


def load_custom_dataset(
    images: Path,
    masks: Path | None,
    instances: Path | None,
    semantic: Path | None = None,
    *,
    infer_split: bool = False,
) -> SourceDataset:
    """Return the dataset in explicitly named directories, with their subdirectories.

    Of the benchmarks, only COD10K is recognised, because its file names contain the classes.

    Args:
        images: The image directory. It may also contain the masks, named like "a_mask.png".
        masks: The directory of binary masks.
        instances: The directory of instance masks.
        semantic: The directory of semantic label maps.
        infer_split: Whether an `images` such as `Test/Image` is a split. For COD10K it always is.

    Raises:
        RcodError: If a directory is missing or contains no image.
    """
    mask_directories = masks, instances, semantic
    resolved = {path: path.resolve() for path in (images, *mask_directories) if path}
    listings = {path: _list_directory(path, set(resolved.values())) for path in resolved}
    image_listing = listings[images]
    mask_listings = [listings[path] if path else FileListing() for path in mask_directories]
    for index, path in enumerate(mask_directories):
        if path and resolved[path] == resolved[images]:
            image_listing, mask_listings[index] = separate_masks(listings[images])
    for path, listing in zip(
        (images, *mask_directories), (image_listing, *mask_listings), strict=True
    ):
        if path and not listing.images:
            names = [file.path for file in listing.non_images]
            detail = (
                f" Its files are in unsupported formats: {format_examples(names)}." if names else ""
            )
            raise RcodError(f"{path}: contains no usable image or mask. Check the path.{detail}")

    is_cod10k = all(detect_benchmark(image.stem) == "cod10k" for image in image_listing.images)
    if (is_cod10k or infer_split) and (split := find_enclosing_split(images)):
        image_listing.images = [
            replace(image, source_split=image.source_split or split)
            for image in image_listing.images
        ]
    pairing = pair_files(image_listing, *mask_listings)
    if is_cod10k:
        return SourceDataset("COD10K", "cod10k", pairing)
    return SourceDataset(infer_dataset_name(images), None, pairing)


def _list_directory(root: Path, role_directories: set[Path]) -> FileListing:
    """List `root`, except those of the resolved `role_directories` that are nested in it."""
    resolved = root.resolve()
    nested = [path for path in role_directories - {resolved} if path.is_relative_to(resolved)]
    listing = FileListing()
    for parts, names in list_source_files(root).items():
        directory = root.joinpath(*parts)
        if not any(directory.resolve().is_relative_to(path) for path in nested):
            subdirectory = _join_without_splits(parts)
            listing += classify_files(directory, names, find_innermost_split(parts), subdirectory)
    return listing


def _join_without_splits(parts: _PathParts) -> str:
    return "/".join(part for part in parts if not parse_split(part))


def _find_roots(
    source: Path, directories: FilesByDirectory, merge_subdirectories: bool
) -> dict[_PathParts, _DatasetRoot]:
    """Group the `directories` by the dataset that they belong to, keyed by its relative path."""
    children: dict[_PathParts, set[str]] = defaultdict(set)
    for parts in directories:
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)
    roles = {
        (*parent, name): role
        for parent, names in children.items()
        for name, role in assign_roles(names).items()
    }
    role_paths = {}  # the innermost directory with a role, at or above each directory
    for parts in directories:
        ancestors = (parts[:depth] for depth in range(len(parts), 0, -1))
        if (path := next(filter(roles.__contains__, ancestors), None)) and roles[path] != "edges":
            role_paths[parts] = path
    base_paths = {path: _strip_standard_names(path[:-1]) for path in role_paths.values()}
    common_path = _get_common_prefix(set(base_paths.values()))

    roots: dict[_PathParts, _DatasetRoot] = defaultdict(_DatasetRoot)
    get_enclosing_split = cache(lambda parts: find_enclosing_split(source.joinpath(*parts)))
    for parts, role_path in role_paths.items():
        root_path = base_path = base_paths[role_path]
        base_directory = source.joinpath(*base_path).resolve()
        inner_parts = parts[len(role_path) :]
        if is_sequence := is_sequence_directory(base_directory):
            root_path = _strip_standard_names(base_path[:-1])
            inner_parts = (base_directory.name, *inner_parts)
        elif merge_subdirectories:
            root_path = common_path
            inner_parts = base_path[len(common_path) :] + inner_parts
        split = (
            find_innermost_split(parts[len(root_path) :])
            or get_enclosing_split(base_path)
            or get_enclosing_split(())
        )
        root = roots[root_path]
        root.listings[roles[role_path]] += classify_files(
            source.joinpath(*parts), directories[parts], split, _join_without_splits(inner_parts)
        )
        relative_parts = parts[len(root_path) :]
        root.subdirectory_names.add("/".join(map(normalize_directory_name, relative_parts)))
        root.has_sequences |= is_sequence
    return roots


def _strip_standard_names(parts: _PathParts) -> _PathParts:
    while parts and (parse_role(parts[-1]) or parse_split(parts[-1])):
        parts = parts[:-1]
    return parts


def _get_common_prefix(paths: set[_PathParts]) -> _PathParts:
    columns = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in columns)


def _identify_datasets(directory: Path, root: _DatasetRoot) -> Iterator[SourceDataset]:
    """Yield the datasets in `root`: none, one, or the two of SINet's training set."""
    images, masks, instances = (root.listings[role] for role in ("images", "masks", "instances"))
    if not (images.images and (masks.images or instances.images)):
        return
    pairing = pair_files(images, masks, instances, FileListing())
    # An image without a mask may be unrelated to the dataset.
    pairs = pairing.pairs or [pair for pair, _ in pairing.invalid_pairs]
    benchmarks = {detect_benchmark(pair.image.stem) for pair in pairs}
    if benchmarks == {"cod10k", "camo"}:
        yield _select_benchmark(pairing, "cod10k")
        yield _select_benchmark(pairing, "camo")
        return
    name = infer_dataset_name(directory)
    benchmark = next(iter(benchmarks)) if len(benchmarks) == 1 else None
    if benchmarks == {None} and not root.has_sequences:
        benchmark = _detect_by_layout(name, root.subdirectory_names, pairs)
    name = benchmark.upper() if benchmark else name
    yield SourceDataset(name, benchmark, pairing, is_video=root.has_sequences)


def _select_benchmark(pairing: PairingResult, benchmark: Benchmark) -> SourceDataset:
    """Return the pairs of `benchmark`. Invalid pairs of no benchmark are reported with each."""
    subset = PairingResult(
        [pair for pair in pairing.pairs if detect_benchmark(pair.image.stem) == benchmark],
        [
            (pair, skipped)
            for pair, skipped in pairing.invalid_pairs
            if detect_benchmark(pair.image.stem) in (benchmark, None)
        ],
        list(pairing.unmatched_masks),
        list(pairing.ignored_files),
    )
    return SourceDataset(benchmark.upper(), benchmark, subset)


def _detect_by_layout(
    name: str, subdirectory_names: set[str], pairs: list[ImageMaskPair]
) -> Benchmark | None:
    # Many datasets copy `Imgs` and `GT` from SINet, and video frames are numbered too.
    has_nc4k_names = subdirectory_names >= {"imgs", "gt"} and all(
        pair.image.stem.isdecimal() and not pair.image.stem.startswith("0") for pair in pairs
    )
    has_nc4k_content = "instance" in subdirectory_names or len(pairs) == NC4K_IMAGE_COUNT
    if re.search("(?i)(?<![a-z])nc4k", name) or (has_nc4k_names and has_nc4k_content):
        return "nc4k"
    return "camo" if re.fullmatch(r"(?i)camo([_ -]v[\d.]+.*)?", name) else None


def _merge_splits(datasets: list[tuple[str, SourceDataset]]) -> list[SourceDataset]:
    """Merge the splits of one dataset, and name two copies of one by their relative paths."""
    by_name: dict[str, SourceDataset] = {}
    for relative_path, dataset in datasets:
        first = by_name.get(dataset.name)
        if first is None:
            by_name[dataset.name] = dataset
        elif "" not in first.source_splits | dataset.source_splits and (
            first.source_splits.isdisjoint(dataset.source_splits)
        ):
            first.pairing += dataset.pairing
        else:
            if not relative_path.endswith(dataset.name):
                relative_path = f"{relative_path or '.'}/{dataset.name}"
            dataset.name = relative_path
            by_name[dataset.name] = dataset
    return list(by_name.values())


def _format_unknown_layout(source: Path, directories: FilesByDirectory) -> str:
    lines = []
    for parts, names in directories.items():
        if count := count_image_names(names):
            lines.append(f"  {'/'.join(parts) or '.'}: {count} images")
        elif parts and parse_role(parts[-1]):
            lines.append(f"  {'/'.join(parts)}: only unsupported files, such as {names[0]}")
    if remaining_lines := lines[_MAX_LISTED_DIRECTORIES:]:
        lines[_MAX_LISTED_DIRECTORIES:] = [f"  and {len(remaining_lines)} more directories"]
    content = "\n".join(["It contains:", *lines]) if lines else "It contains no images."
    if (source / "rcod.json").exists():
        content = "It is a dataset that rcod wrote, not a source."
    return (
        f"{source}: has no known layout (COD10K, NC4K, CAMO, CHAMELEON, MoCA-Mask, PlantCamo, or "
        f"`images` beside `masks`). {content}\n"
        "For any other layout, name the directories: rcod masks2boxes --images DIR --masks DIR"
    )
