"""Leaks: scenes that occur in two splits, or in two datasets.

Each image of a leak is paired with its closest match only, so n copies give about n pairs.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product
from pathlib import Path

from rcod_data.audit.image_checks import CheckedImage
from rcod_data.audit.issues import Issue, Leak, LeakKind, make_warning
from rcod_data.duplicates.scenes import SceneGraph
from rcod_data.records import SPLITS

_ImagesByDigest = Mapping[str, Sequence[CheckedImage]]
_ImagePair = tuple[CheckedImage, CheckedImage, LeakKind]

_RELATIONS = {
    "identical": "is identical to",
    "near-duplicate": "is a near-duplicate of",
    "same scene": "shows the same scene as",
}
_MARKED_SUFFIX = " (marked as a duplicate, so rcod's train, build-sfr and export skip it)"


def find_split_leaks(images: Sequence[CheckedImage], graph: SceneGraph) -> list[Leak]:
    """Return the leaks between any two splits of the `images` of one dataset."""
    splits = _group_images(images)
    return [
        _make_leak(pair, None, droppable=True)
        for name, other_name in combinations(splits, 2)
        for pair in _pair_images(splits[name], splits[other_name], graph)
    ]


def find_cross_dataset_leaks(
    images: Sequence[CheckedImage],
    other_images: Sequence[CheckedImage],
    other_dataset: Path,
    graph: SceneGraph,
) -> tuple[list[Leak], list[Issue]]:
    """Compare each split of `images` with each split of `other_images`.

    Returns:
        The leaks, and a warning for each match between two splits of the same name.
    """
    splits, other_splits = _group_images(images), _group_images(other_images)
    # A dataset that was never split has only train, and is compared in order to be tested on.
    is_unsplit = list(other_splits) == ["train"]
    leaks, warnings = [], []
    for name, other_name in product(splits, other_splits):
        droppable = SPLITS.index(name) < SPLITS.index("test" if is_unsplit else other_name)
        for pair in _pair_images(splits[name], other_splits[other_name], graph):
            leak = _make_leak(pair, other_dataset, droppable=droppable)
            if name != other_name or is_unsplit:
                leaks.append(leak)
            else:
                kind = "shared scene" if leak.kind == "same scene" else "shared photo"
                warnings.append(Issue("note", kind, name, leak.file_name, leak.message))
    return leaks, warnings


def check_repeated_images(images: Sequence[CheckedImage]) -> Iterator[Issue]:
    """Yield a warning for each of `images` that is identical to another in its split."""
    for images_by_digest in _group_images(images).values():
        for first, *repeats in images_by_digest.values():
            for image in repeats:
                text = f"is identical to {first.location}, so it counts twice."
                yield make_warning("repeated photo", image.split, image.image_info.file_name, text)


def _group_images(images: Iterable[CheckedImage]) -> dict[str, _ImagesByDigest]:
    """Return the decoded `images` by split, in the order of `SPLITS`, and then by digest."""
    splits: dict[str, dict[str, list[CheckedImage]]] = {name: {} for name in SPLITS}
    for image in images:
        if image.features:
            splits[image.split.name].setdefault(image.features.digest, []).append(image)
    return {name: groups for name, groups in splits.items() if groups}


def _pair_images(
    left: _ImagesByDigest, right: _ImagesByDigest, graph: SceneGraph
) -> list[_ImagePair]:
    """Return pairs that include every image whose scene occurs in both `left` and `right`."""
    closest_right, closest_left = _find_closest(right, graph), _find_closest(left, graph)
    pairs, paired_digests = [], set()
    for digest in left.keys() & closest_right.keys():
        match, kind = closest_right[digest]
        pairs += [(image, right[match][0], kind) for image in left[digest]]
        paired_digests.add(match)
    for digest in right.keys() & closest_left.keys():
        match, kind = closest_left[digest]
        unpaired_images = right[digest][1:] if digest in paired_digests else right[digest]
        pairs += [(left[match][0], image, kind) for image in unpaired_images]
    return sorted(pairs, key=lambda pair: [image.image_info.file_name for image in pair[:2]])


def _find_closest(targets: Iterable[str], graph: SceneGraph) -> dict[str, tuple[str, LeakKind]]:
    """Return the closest of the digests `targets` for each digest in their scenes, and its kind."""
    closest: dict[str, tuple[str, LeakKind]] = {digest: (digest, "identical") for digest in targets}
    neighbours = defaultdict(list)
    for first, second in graph.matches:
        neighbours[first].append(second)
        neighbours[second].append(first)
    stages: dict[LeakKind, dict[str, int]] = {
        "near-duplicate": graph.near_duplicate_groups,
        "same scene": graph.scenes,
    }
    for kind, labels in stages.items():
        queue = deque(closest)
        while queue:
            digest = queue.popleft()
            for neighbour in neighbours.get(digest, ()):
                if neighbour not in closest and labels[neighbour] == labels[digest]:
                    closest[neighbour] = closest[digest][0], kind
                    queue.append(neighbour)
    return closest


def _make_leak(pair: _ImagePair, other_dataset: Path | None, *, droppable: bool) -> Leak:
    image, other, kind = pair
    other_prefix = f"{other_dataset.as_posix()}/" if other_dataset else ""
    is_marked = image.split.name == "train" and image.image_info.duplicate_of is not None
    message = f"{image.location}: {_RELATIONS[kind]} {other_prefix}{other.location}"
    return Leak(
        kind=kind,
        split=image.split.name,
        file_name=image.image_info.file_name,
        other_split=other.split.name,
        other_file_name=other.image_info.file_name,
        other_dataset=str(other_dataset) if other_dataset else None,
        identical=kind == "identical",
        droppable=droppable,
        is_marked=is_marked,
        message=message + _MARKED_SUFFIX * is_marked,
    )
