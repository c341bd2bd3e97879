"""Selecting what an export contains: the images of each split, and the matching canvases."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rcod_data.coco_dataset import (
    SFR_SPLIT,
    AnnotatedImage,
    Split,
    load_annotated_images,
    merge_class_names,
    open_split,
)
from rcod_data.duplicates import group_scenes
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.coco import CocoFile, select_images
from rcod_data.sfr.annotations import read_build_config
from rcod_data.sfr.writer import write_canvases
from rcod_data.sfr_config import SfrBuildConfig
from rcod_data.sources.splitting import sample_stratified


@dataclass(frozen=True, slots=True)
class SplitSubset:
    """The images of `split` that are exported."""

    split: Split
    images: list[AnnotatedImage]

    @property
    def annotation_count(self) -> int:
        """The number of annotations on `images`."""
        return sum(len(image.annotations) for image in self.images)

    def to_coco(self) -> CocoFile:
        """Return the records of `images`, with normalized file names."""
        image_infos = [replace(image.image_info, file_name=image.name) for image in self.images]
        return select_images(self.split.coco, image_infos)


@dataclass(frozen=True, slots=True)
class ExportContent:
    """The subset for each split name, and the canvases that accompany "train"."""

    subsets: Mapping[str, SplitSubset]
    canvases: CanvasSelection | None = None

    def list_class_names(self) -> list[str]:
        """Return the classes of all subsets, in the order that the export numbers them."""
        return merge_class_names(subset.split for subset in self.subsets.values())

    def list_subsets(self) -> list[tuple[str, SplitSubset]]:
        """Return each (split name, subset), followed by the canvases under the name "train"."""
        canvases = [("train", self.canvases.subset)] if self.canvases else []
        return [*self.subsets.items(), *canvases]


@dataclass(frozen=True, slots=True)
class CanvasSelection:
    """The canvases of an export."""

    subset: SplitSubset
    config: SfrBuildConfig
    is_regenerated: bool
    skipped: list[SkippedFile]


def split_off_validation(
    train: SplitSubset, fraction: float, seed: int, cache_directory: Path | None, jobs: int | None
) -> tuple[SplitSubset, SplitSubset]:
    """Return the train and val parts of `train`, stratified by class, with no scene in both.

    Args:
        train: The images to split.
        fraction: The fraction of them to assign to val.
        seed: Determines the split.
        cache_directory: Where the scene search caches its features, or None for no cache.
        jobs: The number of workers, or None for one per core.

    Raises:
        RcodError: If `train` has fewer than two scenes with boxes.
    """
    images = {str(image.image_info.id): image for image in train.images}
    strata = {
        key: str(min((annotation.category_id for annotation in image.annotations), default=""))
        for key, image in images.items()
    }
    paths = {key: str(image.path) for key, image in images.items()}
    scenes = group_scenes(paths, cache_directory=cache_directory, jobs=jobs)
    val_keys = sample_stratified(scenes, strata, {}, fraction, f"{seed}/val")
    annotated_scenes = [scene for scene in scenes if any(strata[key] for key in scene)]
    if len(annotated_scenes) < 2:
        raise RcodError(
            f"{train.split.file}: needs at least two different scenes with boxes, one for train "
            "and one for val. Add images, or export with --format coco."
        )
    # With few images, rounding can leave one side without a box.
    if all(val_keys.isdisjoint(scene) for scene in annotated_scenes):
        val_keys.update(annotated_scenes[-1])
    if all(val_keys.issuperset(scene) for scene in annotated_scenes):
        val_keys.difference_update(annotated_scenes[0])
    return (
        SplitSubset(train.split, [image for key, image in images.items() if key not in val_keys]),
        SplitSubset(train.split, [image for key, image in images.items() if key in val_keys]),
    )


def select_canvases(
    dataset: Path, train: SplitSubset, temporary_directory: Path, jobs: int | None
) -> CanvasSelection:
    """Return the canvases of `dataset`, regenerated if any shows an image outside `train`.

    Dropping the affected canvases is not enough: with a tenth of the images in val, four in five
    4×4 canvases show one. Regenerated canvases are written to `temporary_directory`.

    Raises:
        RcodError: If `train_sfr.json` is invalid.
    """
    split = open_split(dataset, SFR_SPLIT)
    config, train_coco = read_build_config(split), train.to_coco()
    source_ids = {annotation.source_id for annotation in split.coco.annotations} - {None}
    is_regenerated = not source_ids <= {annotation.id for annotation in train_coco.annotations}
    skipped = []
    if is_regenerated:
        remaining = dataclasses.replace(train.split, coco=train_coco)
        result = write_canvases(remaining, temporary_directory / SFR_SPLIT, config, jobs)
        coco_path = temporary_directory / split.file.name
        split = dataclasses.replace(split, file=coco_path, coco=result.canvases)
        skipped = result.skipped
    original_names = {image_info.posix_name for image_info in train.split.coco.images}
    image_infos = [
        image_info
        for image_info in split.coco.images
        if image_info.sfr_grid and image_info.file_name not in original_names
    ]
    images, invalid = load_annotated_images(split, image_infos)
    return CanvasSelection(SplitSubset(split, images), config, is_regenerated, skipped + invalid)
