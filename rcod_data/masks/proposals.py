"""The proposed boxes of one image, from its binary mask, instance masks or semantic map."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import cv2
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from rcod_data.errors import RcodError, SkippedFile
from rcod_data.io.files import compute_short_digest
from rcod_data.io.images import ImageHeader, read_header
from rcod_data.masks.alignment import read_aligned_mask, scale_flag, scale_proposal
from rcod_data.masks.flags import (
    AMBIGUOUS_BACKGROUND,
    LABEL_MAP_AS_MASK,
    MASK_MISMATCH,
    SEMANTIC_AS_INSTANCES,
)
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.grouping import (
    DEFAULT_FLAG_RISK,
    GroupingResult,
    group_pieces,
    one_box_per_piece,
)
from rcod_data.masks.indexed_mask import IndexedMask
from rcod_data.masks.instances import (
    build_instance_proposal,
    find_majority_region,
    is_far_apart,
    is_mask_mismatch,
    resize_foreground,
)
from rcod_data.masks.interpretation import (
    Inversion,
    Segmentation,
    interpret_binary_mask,
    interpret_instances,
    interpret_semantic_map,
)
from rcod_data.records import MaskAnalysis, Proposal, ReviewFlag


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class MaskOptions:
    """The options of `masks2boxes` that affect proposals."""

    group: Literal["auto", "none"] = "auto"
    flag_risk: float = DEFAULT_FLAG_RISK
    invert: Inversion = False
    class_values: frozenset[int] = frozenset()  # the values of semantic maps that have a name


class MaskPaths(Struct, frozen=True):
    """The files of one image. At least one of `mask`, `instances` and `semantic` is set."""

    image: str
    mask: str | None = None
    instances: tuple[str, ...] = ()  # one label map, or one file per instance
    semantic: str | None = None


def propose_boxes(paths: MaskPaths, options: MaskOptions) -> MaskAnalysis | SkippedFile:
    """Read the header and masks of one image, and propose its boxes.

    Instances define the objects where they exist, then a semantic map, then the binary mask.

    Returns:
        The analysis, or a `SkippedFile` if a file is invalid or does not fit in memory.
    """
    try:
        return _analyze_masks(paths, options)
    except RcodError as error:
        return SkippedFile(paths.image, str(error))
    except (MemoryError, cv2.error) as error:
        is_memory_error = isinstance(error, MemoryError) or "bad_alloc" in str(error)
        if not (is_memory_error or "Insufficient memory" in str(error)):
            raise
        mask_paths = ", ".join(filter(None, (paths.mask, *paths.instances[:1], paths.semantic)))
        message = f"{mask_paths}: does not fit in the free memory. Lower --jobs, or downscale it."
        return SkippedFile(paths.image, message)


def _analyze_masks(paths: MaskPaths, options: MaskOptions) -> MaskAnalysis:
    header = read_header(paths.image)
    binary = semantic = instances = None
    if paths.mask:
        binary = _read_segmentation(
            [paths.mask], header, partial(interpret_binary_mask, invert=options.invert)
        )
    if paths.semantic:
        semantic = _read_segmentation(
            [paths.semantic],
            header,
            partial(interpret_semantic_map, class_values=options.class_values),
        )
    if paths.instances and (options.group == "auto" or not (binary or semantic)):
        instances = _read_segmentation(paths.instances, header, interpret_instances)
    segmentations = [item for item in (binary, semantic, instances) if item]
    fingerprint, instances_fingerprint = _compute_fingerprint(segmentations[0].foreground), ""
    source, flags = _select_source(segmentations, fingerprint)

    if source.regions is not None and source is semantic:
        result = _group_classes(source, options)
        # A change of class is a change of the mask, even where the union stays the same.
        classes = zip(source.values, map(_compute_fingerprint, source.regions), strict=True)
        fingerprint = compute_short_digest(repr(sorted(classes)).encode())
    elif source.regions is not None and options.group == "auto":
        # A dataset that has other masks beside its instance masks has not confused the two kinds.
        may_be_semantic = source is segmentations[0] or paths.mask in paths.instances
        result = _box_instances(source, semantic, may_be_semantic)
        corners = [proposal.box.corners for proposal in result.objects]
        instances_fingerprint = compute_short_digest(repr(corners).encode())
    else:
        result = _group_components(source.foreground, options)
    flags += (scale_flag(flag, source.foreground, header) for flag in result.flags)
    return MaskAnalysis(
        width=header.width,
        height=header.height,
        rotated=header.orientation != 1,
        mode=header.mode,
        mask_fingerprint=fingerprint,
        instances_fingerprint=instances_fingerprint,
        objects=tuple(scale_proposal(item, source.foreground, header) for item in result.objects),
        flags=tuple(dict.fromkeys(flags)),
    )


def _read_segmentation(
    paths: Sequence[str],
    header: ImageHeader,
    interpret: Callable[[list[IndexedMask]], Segmentation],
) -> Segmentation:
    """Return what `interpret` makes of the layers of all `paths`, at the first's resolution."""
    layers, flags = read_aligned_mask(paths[0], header)
    for path in paths[1:]:
        file_layers, file_flags = read_aligned_mask(path, header)
        flags += file_flags
        for layer in file_layers:
            layers.append(layer.with_indices(resize_foreground(layer.indices, layers[0].indices)))
    segmentation = interpret(layers)
    return (
        dataclasses.replace(segmentation, flags=flags + segmentation.flags)
        if flags
        else segmentation
    )


def _select_source(
    segmentations: Sequence[Segmentation], fingerprint: str
) -> tuple[Segmentation, list[ReviewFlag]]:
    """Return the last usable label map, or else the first of `segmentations`, and all flags.

    Each label map is compared with the first segmentation, whose digest is `fingerprint`.
    """
    source = reference = segmentations[0]
    flags = list(reference.flags)
    for label_map in segmentations[1:]:
        if label_map.regions is None:
            flags += label_map.flags
            continue
        is_equal = _compute_fingerprint(label_map.foreground) == fingerprint
        if is_equal or not is_mask_mismatch(label_map.foreground, reference.foreground):
            flags += (flag for flag in label_map.flags if flag != AMBIGUOUS_BACKGROUND)
        else:
            flags += (*label_map.flags, MASK_MISMATCH)
        if label_map.regions or source.foreground.is_empty:
            source = label_map
    return source, flags


def _group_components(foreground: Foreground, options: MaskOptions) -> GroupingResult:
    if foreground.is_empty:
        return GroupingResult(())
    if foreground.pixels.dtype != np.uint8:
        foreground = foreground.with_pixels(foreground.pixels != 0)
    if options.group == "none":
        return one_box_per_piece(foreground)
    return group_pieces(foreground, options.flag_risk)


def _group_classes(semantic: Segmentation, options: MaskOptions) -> GroupingResult:
    proposals, flags = list[Proposal](), list[ReviewFlag]()
    for value, region in zip(semantic.values, semantic.regions or (), strict=True):
        result = _group_components(region, options)
        proposals += [replace(proposal, class_value=value) for proposal in result.objects]
        flags += result.flags
    return GroupingResult(_sort_by_position(proposals), tuple(flags))


def _box_instances(
    instances: Segmentation, semantic: Segmentation | None, may_be_semantic: bool
) -> GroupingResult:
    class_regions = [
        resize_foreground(region, instances.foreground)
        for region in (semantic.regions or () if semantic else ())
    ]
    proposals, flags = list[Proposal](), list[ReviewFlag]()
    for region in instances.regions or ():
        proposal = build_instance_proposal(region, drop_outliers=instances.has_strays)
        if is_far_apart(proposal, region, may_be_semantic=may_be_semantic):
            if LABEL_MAP_AS_MASK in instances.flags:  # nothing says that its values are instances
                proposals += group_pieces(region).objects
                continue
            flags.append(SEMANTIC_AS_INSTANCES)
        if semantic and (index := find_majority_region(region, class_regions)) is not None:
            proposal = replace(proposal, class_value=semantic.values[index])
        proposals.append(proposal)
    return GroupingResult(_sort_by_position(proposals), tuple(flags))


def _sort_by_position(proposals: list[Proposal]) -> tuple[Proposal, ...]:
    """Return `proposals` from the top left down, so that the choice of ids changes nothing."""
    return tuple(sorted(proposals, key=lambda proposal: (proposal.box.y0, proposal.box)))


def _compute_fingerprint(mask: Foreground) -> str:
    """Return a digest of the pixels, which is the same for any encoding. Reviews store it."""
    geometry = mask.image_width, mask.image_height, mask.x0, mask.y0, mask.pixels.shape
    return compute_short_digest(repr(geometry).encode() + np.packbits(mask.pixels, 1).tobytes())
