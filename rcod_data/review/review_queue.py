"""Which images a review shows, and in which order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from rcod_data.dataset.annotations import REVIEW_FLAGS, ResolvedAnnotations, resolve_annotations
from rcod_data.dataset.state import DatasetState, ImageState
from rcod_data.errors import RcodError
from rcod_data.names import get_stem, normalize_name, to_posix_path
from rcod_data.records import SPLITS, UNLABELLED
from rcod_data.sources.name_index import NameIndex


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueFilter:
    """Restricts the review queue to the images that match one value of every field that is set.

    Raises:
        RcodError: If a split is unknown, or `limit` is below 1.
    """

    flags: Sequence[str] = ()  # flag kinds, or parts of them
    splits: Sequence[str] = ()
    classes: Sequence[str] = ()  # assigned or suggested
    names: Sequence[str] = ()  # file names, stems or glob patterns; these need not be flagged
    limit: int | None = None  # keeps this many of the highest-risk images that are not reviewed

    def __post_init__(self) -> None:
        for name in ("flags", "splits", "classes", "names"):
            values = getattr(self, name)
            object.__setattr__(self, name, (values,) if isinstance(values, str) else tuple(values))
        for split in set(self.splits) - set(SPLITS):
            raise RcodError(f"--split must be train, val or test, got {split!r}.")
        if self.limit is not None and self.limit < 1:
            raise RcodError(f"--limit must be >= 1, got {self.limit}.")


def select_queue(
    state: DatasetState,
    resolved: Mapping[str, ResolvedAnnotations],
    queue_filter: QueueFilter,
    *,
    all_images: bool,
    shard: tuple[int, int] | None = None,
) -> list[str]:
    """Return the keys of the images to show, highest risk first.

    Args:
        state: The dataset.
        resolved: Its annotations.
        queue_filter: The restriction to apply.
        all_images: Whether to include the images that have no flag.
        shard: The 1-based index and the number of disjoint parts to divide the queue into.

    Raises:
        RcodError: If a flag kind, class or name of `queue_filter` is not in the dataset.
    """
    matcher = _Matcher(state, queue_filter)
    includes_unflagged = all_images or bool(queue_filter.names)
    keys = [
        key
        for key, annotations in resolved.items()
        if matcher.matches(state.images[key], annotations)
        and (
            includes_unflagged
            or annotations.flags
            or (not shard and (annotations.revision_id or state.images[key].is_requested))
        )
    ]
    if shard:
        # The assignment ignores revisions, so shards stay disjoint if imports happen in between.
        proposals = resolve_annotations(state.without_revisions())
        order = sorted(
            proposals,
            key=lambda key: (
                not matcher.matches(state.images[key], proposals[key]),
                *_get_sort_key(key, proposals[key]),
            ),
        )
        members = set(order[shard[0] - 1 :: shard[1]])
        keys = [key for key in keys if key in members]
    keys.sort(key=lambda key: _get_sort_key(key, resolved[key]))
    if queue_filter.limit is None:
        return keys
    return [key for key in keys if resolved[key].review != "reviewed"][: queue_filter.limit]


def find_image(state: DatasetState, name: str) -> ImageState:
    """Return the image that `name` refers to, with or without its directory and suffix.

    Raises:
        RcodError: If `name` matches no image or several.
    """
    keys = [name] if name in state.images else NameIndex(state.images).find(name)
    if len(keys) != 1:
        candidates = f" Pass one of: {', '.join(keys[:5])}" if keys else ""
        raise RcodError(
            f"{name}: matches {len(keys)} images in {state.directory}, expected 1.{candidates}"
        )
    return state.images[keys[0]]


def _get_sort_key(key: str, annotations: ResolvedAnnotations) -> tuple[bool, float, str]:
    return not annotations.flags, -annotations.risk, key


class _Matcher:
    def __init__(self, state: DatasetState, queue_filter: QueueFilter) -> None:
        self._splits = queue_filter.splits or SPLITS
        self._kinds = {kind for text in queue_filter.flags for kind in _find_kinds(state, text)}
        self._classes = {_find_class(state, name) for name in queue_filter.classes}
        name_index = NameIndex(state.images if queue_filter.names else ())
        self._keys = {
            key for name in queue_filter.names for key in _find_keys(state, name_index, name)
        }

    def matches(self, image: ImageState, annotations: ResolvedAnnotations) -> bool:
        boxes = *annotations.boxes, *image.suggestions
        return (
            image.split in self._splits
            and not image.exclusion
            and (not self._keys or image.key in self._keys)
            and (not self._kinds or any(flag.kind in self._kinds for flag in annotations.flags))
            and (not self._classes or any(item.label in self._classes for item in boxes))
        )


def _find_kinds(state: DatasetState, text: str) -> list[str]:
    flags = *REVIEW_FLAGS, *(f for image in state.images.values() for f in image.analysis.flags)
    kinds = sorted({flag.kind for flag in flags})
    pattern = re.sub("[-_]", " ", normalize_name(text))
    if matches := [kind for kind in kinds if pattern in normalize_name(kind).replace("-", " ")]:
        return matches
    raise RcodError(f"--flag {text!r} matches no flag kind. The kinds are: {', '.join(kinds)}.")


def _find_class(state: DatasetState, name: str) -> str:
    label = state.classes.resolve(name, "--class")
    if label != UNLABELLED and not state.classes.find(label):
        raise RcodError(f"--class {name!r} is not a class of {state.directory}.")
    return label


def _find_keys(state: DatasetState, name_index: NameIndex, name: str) -> list[str]:
    pattern = to_posix_path(normalize_name(name))
    keys = name_index.find(name) or [
        key
        for key, image in state.images.items()
        if any(
            fnmatchcase(normalize_name(text), pattern)
            for text in (key, get_stem(key), image.file_name)
        )
    ]
    if not keys:
        raise RcodError(f"--name {name!r} matches no image of {state.directory}.")
    return keys
