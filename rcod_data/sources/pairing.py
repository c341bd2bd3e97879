"""Matching images to their masks by stem."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

from msgspec import Struct

from rcod_data.errors import SkippedFile
from rcod_data.names import normalize_name
from rcod_data.sources.scanning import FileListing, SourceFile, is_valid_utf8

_MASK_WORD = r"(?:mask|gt|label|seg(?:mentation)?|inst(?:ance)?|semantic)s?"
_MASK_SUFFIX = re.compile(rf"(?i)[_. -]{_MASK_WORD}$")
_MASK_PREFIX = re.compile(rf"(?i)^{_MASK_WORD}[_-]")
_INSTANCE_NUMBER = re.compile(rf"(?i)[_. -](?:(?:{_MASK_WORD}|obj(?:ect)?)[_-]?)?\d+$")
_MASK_WORD_IN_STEM = re.compile(rf"(?i)^{_MASK_WORD}(?=[_-]?\d)|(?<=[_-]){_MASK_WORD}$")
_IMAGE_WORDS = ("image", "img", "rgb", "animal")  # CHAMELEON pairs mask-7 with animal-7
_INNER_SUFFIX = re.compile(r"(?i)\.(?:jpe?g|png|nii)$")


class ImageMaskPair(Struct, frozen=True, gc=False):
    """An image with the paths of its masks."""

    image: SourceFile
    key: str  # `image.key`
    mask: str | None = None
    instances: tuple[str, ...] = ()  # one label map, or one file per instance
    semantic: str | None = None


@dataclass(slots=True)
class PairingResult:
    """The usable pairs of a source, and every file that is not part of one."""

    pairs: list[ImageMaskPair] = field(default_factory=list)
    invalid_pairs: list[tuple[ImageMaskPair, SkippedFile]] = field(default_factory=list)
    unmatched_masks: list[str] = field(default_factory=list)
    ignored_files: list[str] = field(default_factory=list)  # neither images nor sidecar files

    def __iadd__(self, other: Self) -> Self:
        self.pairs += other.pairs
        self.invalid_pairs += other.invalid_pairs
        self.unmatched_masks += other.unmatched_masks
        self.ignored_files += other.ignored_files
        return self


@dataclass(slots=True)
class _Matches:
    """Mask paths by image path."""

    per_image: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    per_instance: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    unmatched: list[str] = field(default_factory=list)

    def get_quality(self) -> tuple[int, int]:
        return len(self.per_image) + len(self.per_instance), -len(self.unmatched)


class _ImageIndex:
    """Finds the image that a mask file belongs to."""

    def __init__(self, images: Iterable[SourceFile]) -> None:
        self._by_stem: dict[tuple[str, str], list[SourceFile]] = defaultdict(list)
        for image in images:
            stem = normalize_name(image.stem)
            self._by_stem["", stem].append(image)  # a flat mask directory serves all, as in CAMO
            if image.subdirectory:
                self._by_stem[normalize_name(image.subdirectory), stem].append(image)

    def find_by_stem(self, mask: SourceFile) -> SourceFile | None:
        for stem in _list_image_stems(mask.stem):
            if image := self._find(stem, mask.source_split, mask.subdirectory):
                return image
        return None

    def find_by_instance_name(self, mask: SourceFile) -> SourceFile | None:
        """Return the image "a" of the mask "a_1.png", "a_mask_1.png" or "a/1.png"."""
        stem, is_numbered = _INSTANCE_NUMBER.subn("", mask.stem)
        image = self._find(stem, mask.source_split, mask.subdirectory) if is_numbered else None
        parent, _, directory_name = mask.subdirectory.rpartition("/")
        return image or self._find(directory_name, mask.source_split, parent)

    def _find(self, stem: str, source_split: str, subdirectory: str) -> SourceFile | None:
        candidates = self._by_stem.get((normalize_name(subdirectory), normalize_name(stem)), ())
        images = [
            image
            for image in candidates
            if not source_split or image.source_split in ("", source_split)
        ]
        if len(images) > 1:
            location = stem, source_split, subdirectory
            images = [
                image
                for image in images
                if (image.stem, image.source_split, image.subdirectory) == location
            ]
        return images[0] if images else None


def separate_masks(listing: FileListing) -> tuple[FileListing, FileListing]:
    """Return the images and the masks of a directory that contains both.

    A mask has a name such as "a_mask", "a_mask_1" or "mask_a", or is the "a.png" beside "a.jpg".
    """
    jpeg_keys = {file.key for file in listing.images if _is_jpeg(file)}
    base_stems = {base for file in listing.images if (base := _remove_mask_suffix(file.stem))}
    images, masks = FileListing(non_images=listing.non_images), FileListing()
    for file in listing.images:
        has_prefix = _MASK_PREFIX.match(file.stem) and file.stem not in base_stems
        is_mask = _remove_mask_suffix(file.stem) or (
            not _is_jpeg(file) and (has_prefix or file.key in jpeg_keys)
        )
        (masks if is_mask else images).images.append(file)
    return images, masks


def pair_files(
    images: FileListing, masks: FileListing, instances: FileListing, semantic: FileListing
) -> PairingResult:
    """Match each image to its masks, across suffixes, letter case and affixes such as "_mask".

    Args:
        images: The images.
        masks: Binary masks, or one file per instance, such as "a_1.png" and "a_2.png".
        instances: Instance label maps, or one file per instance.
        semantic: Semantic label maps.

    Returns:
        The pairs, sorted by key. An image with no mask or a duplicate stem is an invalid pair.
    """
    images_by_key: dict[str, list[SourceFile]] = defaultdict(list)
    for image in images.images:
        images_by_key[image.key].append(image)
    index = _ImageIndex(files[0] for files in images_by_key.values())
    mask_matches = _match_masks(masks.images, index)
    instance_matches = _match_masks(instances.images, index)
    semantic_matches = _match_masks(semantic.images, index, allow_per_instance=False)
    non_images = masks.non_images + instances.non_images + semantic.non_images
    unsupported = _match_masks(non_images, index, allow_per_instance=False).per_image

    all_matches = mask_matches, instance_matches, semantic_matches
    result = PairingResult(
        unmatched_masks=[path for matches in all_matches for path in matches.unmatched],
        ignored_files=[file.path for file in images.non_images + non_images if not file.is_sidecar],
    )
    for key, files in sorted(images_by_key.items()):
        path = files[0].path
        mask_paths, label_map_paths, semantic_paths = (
            matches.per_image.get(path, []) for matches in all_matches
        )
        instance_paths = (
            label_map_paths
            or instance_matches.per_instance.get(path)
            or mask_matches.per_instance.get(path, [])
        )
        pair = ImageMaskPair(
            files[0],
            key,
            mask_paths[0] if mask_paths else None,
            tuple(instance_paths),
            semantic_paths[0] if semantic_paths else None,
        )
        path_lists = [file.path for file in files], mask_paths, label_map_paths, semantic_paths
        if message := _validate_pair(pair, path_lists, unsupported.get(path, [])):
            result.invalid_pairs.append((pair, SkippedFile(path, message)))
        else:
            result.pairs.append(pair)
    return result


def _is_jpeg(file: SourceFile) -> bool:
    return file.path.lower().endswith((".jpg", ".jpeg"))


def _remove_mask_suffix(stem: str) -> str | None:
    """Return "a" for "a_mask" and "a_mask_1", and None for a stem without such a suffix."""
    base, count = _MASK_SUFFIX.subn("", stem.rstrip("0123456789").rstrip("_-"))
    return base if count else None


def _match_masks(
    masks: list[SourceFile], index: _ImageIndex, *, allow_per_instance: bool = True
) -> _Matches:
    by_stem = [index.find_by_stem(mask) for mask in masks]
    if not allow_per_instance or all(by_stem):
        return _collect_matches(masks, by_stem, [None] * len(masks))
    # "a_1.png" can be the mask of "a_1.jpg" or an instance of "a.jpg". Use the better convention.
    by_instance = [index.find_by_instance_name(mask) for mask in masks]
    remaining = [
        None if first else image for first, image in zip(by_instance, by_stem, strict=True)
    ]
    alternatives = (
        _collect_matches(masks, per_image, by_instance) for per_image in (by_stem, remaining)
    )
    return max(alternatives, key=_Matches.get_quality)


def _collect_matches(
    masks: list[SourceFile], by_stem: list[SourceFile | None], by_instance: list[SourceFile | None]
) -> _Matches:
    """Assign each mask to its image in `by_stem`, or else to that in `by_instance`."""
    matches = _Matches()
    for mask, image in zip(masks, by_stem, strict=True):
        if image:
            matches.per_image[image.path].append(mask.path)
    for mask, stem_image, image in zip(masks, by_stem, by_instance, strict=True):
        if stem_image:
            continue
        if image and image.path not in matches.per_image:
            matches.per_instance[image.path].append(mask.path)
        else:
            matches.unmatched.append(mask.path)
    return matches


def _list_image_stems(mask_stem: str) -> Iterator[str]:
    yield mask_stem
    yield _MASK_SUFFIX.sub("", mask_stem)
    yield _MASK_PREFIX.sub("", mask_stem)
    yield from (_MASK_WORD_IN_STEM.sub(word, mask_stem) for word in _IMAGE_WORDS)
    yield _INNER_SUFFIX.sub("", _MASK_SUFFIX.sub("", mask_stem))


def _validate_pair(
    pair: ImageMaskPair, path_lists: Iterable[list[str]], unsupported_paths: list[str]
) -> str | None:
    """Return an error message if `pair` is unusable. Each of `path_lists` may have one path."""
    path = pair.image.path
    for paths in path_lists:
        if len(paths) > 1:
            return (
                f"{' and '.join(paths)}: multiple files match the stem {pair.image.stem!r}. "
                "Remove or rename all but one."
            )
    if not (pair.mask or pair.instances or pair.semantic):
        if unsupported_paths:
            return f"{unsupported_paths[0]}: is in an unsupported mask format. Convert it to PNG."
        return f"{path}: has no mask with the same stem. Add one, or remove the image."
    if not is_valid_utf8(os.path.abspath(path)):
        return f"{ascii(path)[1:-1]}: the path is not valid UTF-8. Rename the image and its mask."
    return None
