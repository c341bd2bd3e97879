"""Recognising a source's images by content, so that splits and reviews follow them."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec import Struct

from rcod_data.dataset.history import ImageFields
from rcod_data.dataset.image_store import find_intact_copy
from rcod_data.dataset.state import (
    DatasetState,
    ImageState,
    get_recorded_fields,
    list_unrecovered_records,
    prune_images,
)
from rcod_data.duplicates import is_same_picture
from rcod_data.errors import RcodError
from rcod_data.io.files import compute_short_digest
from rcod_data.names import get_stem
from rcod_data.parallel import map_threads
from rcod_data.records import MaskAnalysis


class SourceImage(Struct, frozen=True, gc=False):
    """An image that a conversion has read."""

    path: str  # absolute
    digest: str  # from `compute_file_digest`
    analysis: MaskAnalysis


@dataclass(frozen=True, slots=True)
class ImageMatches:
    """How a source differs from the dataset, in image keys."""

    new: list[str]
    renamed: dict[str, str]  # the new key for each previous one
    replaced: list[str]  # these are also new; the images that had their keys are pruned
    missing: list[str]


def match_images(
    state: DatasetState, source_images: Mapping[str, SourceImage], jobs: int | None = None
) -> ImageMatches:
    """Update `state.images` to contain `source_images`, and mark all others as missing.

    An image keeps its split, labels and revisions if its content is known, also under another key
    or after pruning, or if it is visibly the same as the one that had its key or stem.

    Args:
        state: The dataset to update.
        source_images: The source's valid images by key.
        jobs: The number of threads that compare images.

    Returns:
        What changed.
    """
    matched = _match_by_content(state, source_images)
    matched |= _match_by_appearance(state, source_images, matched, jobs)
    matched_uids = {image.uid for image in matched.values()}
    unmatched_keys = [key for key, image in state.images.items() if image.uid not in matched_uids]
    replaced = [key for key in unmatched_keys if key in source_images]
    replaced += (
        record.key
        for record in list_unrecovered_records(state)
        if record.key in source_images and record.uid not in matched_uids
    )
    prune_images(state, replaced)
    images = {key: state.images[key] for key in unmatched_keys if key in state.images}
    for image in images.values():
        image.is_missing = True
    matches = ImageMatches(
        new=[key for key in source_images if key not in matched],
        renamed={image.key: key for key, image in matched.items() if image.key != key},
        replaced=[key for key in replaced if key not in matched],
        missing=list(images),
    )
    for key, source in source_images.items():
        previous = matched.get(key) or ImageFields(
            uid=_allocate_uid(state, key, source.digest), key=key, digest=source.digest
        )
        if not isinstance(previous, ImageState):
            previous = ImageState(**get_recorded_fields(previous), analysis=source.analysis)
        image = images[key] = previous
        image.key, image.digest, image.is_missing = key, source.digest, False
        image.analysis, image.source_path = source.analysis, source.path
    state.images, state.verified_keys = images, set(source_images)
    return matches


def _allocate_uid(state: DatasetState, key: str, digest: str) -> str:
    """Return the same `uid` in every conversion of a source, so review files are portable."""
    uids = (compute_short_digest(f"{key}/{digest}/{attempt}".encode()) for attempt in count())
    return next(uid for uid in uids if uid not in state.history.records)


def _match_by_content(
    state: DatasetState, source_images: Mapping[str, SourceImage]
) -> dict[str, ImageFields]:
    matched: dict[str, ImageFields] = {
        key: state.images[key]
        for key, source in source_images.items()
        if key in state.images and state.images[key].digest == source.digest
    }
    known: dict[str, ImageFields] = {image.uid: image for image in state.images.values()}
    known |= {uid: record for uid, record in state.history.records.items() if uid not in known}
    for image in matched.values():
        del known[image.uid]

    def get_mask_fingerprint(image: ImageFields) -> str:
        return image.analysis.mask_fingerprint if isinstance(image, ImageState) else ""

    # Byte-identical images are distinct, so the strongest evidence pairs them first.
    criteria: list[tuple[Callable[[ImageFields], str], Callable[[str], str]]] = [
        (lambda image: image.key, lambda key: key),
        (lambda image: get_stem(image.key), get_stem),
        (get_mask_fingerprint, lambda key: source_images[key].analysis.mask_fingerprint),
        (lambda image: "", lambda key: ""),
    ]
    for get_known_value, get_source_value in criteria if known else ():
        candidates = defaultdict(list)
        for image in known.values():
            candidates[image.digest, get_known_value(image)].append(image)
        for key, source in source_images.items():
            images = [] if key in matched else candidates[source.digest, get_source_value(key)]
            for index, image in enumerate(images):
                if not _is_separate_file(image, key, source):
                    matched[key] = known.pop(images.pop(index).uid)
                    break
    return matched


def _is_separate_file(image: ImageFields, key: str, source: SourceImage) -> bool:
    """Return whether `source` is a duplicate of `image` from another part of the source.

    That is the case if `Test` is converted after `Train`, and both contain the same file.
    """
    if not isinstance(image, ImageState) or image.key == key:
        return False
    directory, previous_directory = key.rpartition("/")[0], image.key.rpartition("/")[0]
    is_nested = f"/{key}".endswith(f"/{image.key}") or f"/{image.key}".endswith(f"/{key}")
    if directory == previous_directory or is_nested or not os.path.isfile(image.source_path):
        return False
    return not os.path.samefile(image.source_path, source.path) and (
        os.path.getsize(image.source_path) == os.path.getsize(source.path)
    )


def _match_by_appearance(
    state: DatasetState,
    source_images: Mapping[str, SourceImage],
    matched: Mapping[str, ImageFields],
    jobs: int | None,
) -> dict[str, ImageFields]:
    """Compare each image of unknown content with the dataset's copy of the one it may replace."""
    known: dict[str, ImageFields] = {
        uid: record for uid, record in state.history.records.items() if not record.is_pruned
    }
    known |= {image.uid: image for image in state.images.values()}
    for image in matched.values():
        known.pop(image.uid, None)
    by_key = {image.key: image for image in known.values()}
    by_stem = defaultdict(list)
    for key in by_key.keys() - source_images.keys():
        by_stem[get_stem(key)].append(by_key[key])
    pairs = []
    for key, source in source_images.items() if known else ():
        images = [by_key[key]] if key in by_key else by_stem.get(get_stem(key), [])
        if key not in matched and len(images) == 1:
            pairs += [] if _is_separate_file(images[0], key, source) else [(key, images[0])]

    def compare_pair(pair: tuple[str, ImageFields]) -> bool:
        key, image = pair
        if not image.digest:  # format 1 identified an image by its key alone
            return True
        path = find_intact_copy(state, image)
        return path is not None and is_same_image(path, source_images[key].path)

    results = list(map_threads(compare_pair, pairs, jobs, "Comparing changed images"))
    pairs_by_uid = {pair[1].uid: pair for pair, same in zip(pairs, results, strict=True) if same}
    return dict(pairs_by_uid.values())


def is_same_image(first_path: str | Path, second_path: str | Path) -> bool:
    """Return `is_same_picture` for two files, or False if either is unreadable."""
    try:
        return is_same_picture(first_path, second_path)
    except RcodError:
        return False
