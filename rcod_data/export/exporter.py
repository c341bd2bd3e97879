"""Exporting a dataset in another trainer's format, or as a filtered COCO copy."""

import tempfile
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from pathlib import Path

from rcod_data.coco_dataset import (
    get_sfr_status,
    list_splits,
    load_annotated_images,
    locate_split,
    open_splits,
    require_unique_ids,
)
from rcod_data.dataset import sync_dataset
from rcod_data.dataset.state import is_managed_dataset
from rcod_data.duplicates import CACHE_DIRECTORY
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.export.coco_writers import write_coco, write_mmdet
from rcod_data.export.output import ExportWriter, open_export
from rcod_data.export.subsets import (
    ExportContent,
    SplitSubset,
    select_canvases,
    split_off_validation,
)
from rcod_data.export.yolo_voc_writers import write_voc, write_yolo
from rcod_data.formats.coco import ImageId

YOLO_VAL_FRACTION = 0.1
_WRITERS: dict[str, Callable[[ExportContent, ExportWriter], int]] = {
    "coco": write_coco,
    "yolo": write_yolo,
    "voc": write_voc,
    "mmdet": write_mmdet,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ExportSummary:
    """The result of `export_dataset` or `copy_coco`.

    Attributes:
        output: The export directory.
        format: Its format.
        images: The number of images in each split, without canvases.
        classes: The number of classes.
        canvases: The number of SFR canvases.
        val_cut_from_train: Whether a val split was split off from train.
        canvases_cut_again: Whether the canvases were regenerated from the remaining train images.
        stale_canvases_left_out: Whether the dataset's canvases were omitted as stale.
        unboxed_images_left_out: The number of training images omitted for an unannotated object.
        skipped_duplicates: The number of training images omitted as copies of val or test images.
        annotations_left_out: The number of annotations that the format cannot represent.
        skipped: The invalid images and review files.
    """

    output: Path
    format: str
    images: dict[str, int]
    classes: int
    canvases: int = 0
    val_cut_from_train: bool = False
    canvases_cut_again: bool = False
    stale_canvases_left_out: bool = False
    unboxed_images_left_out: int = 0
    skipped_duplicates: int = 0
    annotations_left_out: int = 0
    skipped: list[SkippedFile] = field(default_factory=list)


def export_dataset(
    dataset: str | Path,
    output: str | Path,
    *,
    format: str = "coco",
    sfr: bool | None = None,
    val_fraction: float | None = None,
    seed: int = 0,
    link: bool = False,
    keep_duplicates: bool = False,
    jobs: int | None = None,
) -> ExportSummary:
    """Write a self-contained copy of a dataset for another trainer.

    Args:
        dataset: An rcod dataset or a plain COCO directory.
        output: A new or empty directory, or a previous export.
        format: "coco", "yolo", "voc" or "mmdet".
        sfr: Whether to include the SFR canvases. The default includes them if they are current.
        val_fraction: The fraction of train to split off as val, for a dataset without one. The
            default is 0.1 for "yolo", and no val split otherwise.
        seed: Determines that split.
        link: Whether to hard-link images instead of copying them.
        keep_duplicates: Whether to export training images that are copies of val or test images.
        jobs: The number of workers. The default is one per core.

    Returns:
        The counts, and the files that were skipped.

    Raises:
        RcodError: If an argument is invalid, a split has no usable box, or a file that rcod did
            not write would be overwritten.
    """
    dataset, output = Path(dataset), Path(output)
    skipped = sync_dataset(dataset)
    fraction = _resolve_val_fraction(dataset, format, val_fraction)
    with (
        open_export(dataset, output, jobs, link=link) as writer,
        tempfile.TemporaryDirectory(dir=writer.directory) as temporary_directory,
    ):
        sfr_status = _resolve_sfr_status(dataset, sfr)
        subsets, invalid_images = _load_subsets(dataset, frozenset())
        train_images = subsets["train"].images if "train" in subsets else []
        # A trainer would learn an unannotated object as background.
        annotated = [image for image in train_images if not image.image_info.unboxed_object]
        unique = [
            image for image in annotated if keep_duplicates or not image.image_info.duplicate_of
        ]
        if "train" in subsets:
            subsets["train"] = SplitSubset(subsets["train"].split, unique)
        _require_usable_boxes(subsets)
        has_val = "val" in subsets and bool(subsets["val"].images)
        if needs_val := bool(fraction and unique and not has_val):
            cache_directory = dataset / CACHE_DIRECTORY if is_managed_dataset(dataset) else None
            train, val = split_off_validation(
                subsets["train"], fraction, seed, cache_directory, jobs
            )
            subsets = {"train": train, "val": val} | {
                name: subset for name, subset in subsets.items() if name == "test"
            }
        canvases = None
        if sfr_status == "current":
            canvases = select_canvases(dataset, subsets["train"], Path(temporary_directory), jobs)
        content = ExportContent(subsets, canvases)
        dropped_count = _WRITERS[format](content, writer)
    return ExportSummary(
        output=output,
        format=format,
        images={name: len(subset.images) for name, subset in subsets.items()},
        classes=len(content.list_class_names()),
        canvases=len(canvases.subset.images) if canvases else 0,
        val_cut_from_train=needs_val,
        canvases_cut_again=bool(canvases and canvases.is_regenerated),
        stale_canvases_left_out=sfr_status == "stale",
        unboxed_images_left_out=len(train_images) - len(annotated),
        skipped_duplicates=len(annotated) - len(unique),
        annotations_left_out=dropped_count,
        skipped=[*skipped, *invalid_images, *(canvases.skipped if canvases else ())],
    )


def copy_coco(
    dataset: str | Path,
    output: str | Path,
    *,
    without: Set[tuple[str, ImageId]] = frozenset(),
    jobs: int | None = None,
) -> ExportSummary:
    """Copy the splits of a dataset with all their fields, but without its SFR canvases.

    Args:
        dataset: An rcod dataset or a plain COCO directory.
        output: A new or empty directory, or a previous export.
        without: The (split name, image id) of each image to omit.
        jobs: The number of threads. The default is one per core.

    Returns:
        The counts, and the files that were skipped.

    Raises:
        RcodError: If `dataset` is invalid, or a file that rcod did not write would be overwritten.
    """
    dataset, output = Path(dataset), Path(output)
    skipped = sync_dataset(dataset)
    _require_any_split(dataset)
    with open_export(dataset, output, jobs, link=False) as writer:
        subsets, invalid_images = _load_subsets(dataset, without)
        content = ExportContent(subsets)
        dropped_count = write_coco(content, writer)
    return ExportSummary(
        output=output,
        format="coco",
        images={name: len(subset.images) for name, subset in subsets.items()},
        classes=len(content.list_class_names()),
        annotations_left_out=dropped_count,
        skipped=skipped + invalid_images,
    )


def _require_any_split(dataset: Path) -> None:
    if not list_splits(dataset):
        locate_split(dataset, "train")


def _resolve_val_fraction(dataset: Path, format: str, val_fraction: float | None) -> float:
    """Validate the arguments before any directory is created, and return the val fraction."""
    _require_any_split(dataset)
    split_names = list_splits(dataset)
    if format not in _WRITERS:
        raise RcodError(f"format must be one of {', '.join(_WRITERS)}, got {format!r}.")
    if format == "mmdet" and "train" not in split_names:
        raise RcodError(f"{dataset}: has no train split for the configs. Use --format coco.")
    if val_fraction is None:
        return YOLO_VAL_FRACTION if format == "yolo" else 0
    if not 0 < val_fraction < 1:
        raise RcodError(f"--val-fraction must be above 0 and below 1, got {val_fraction}.")
    if "val" in split_names:
        raise RcodError(f"{dataset}: already has a val split. Omit --val-fraction.")
    return val_fraction


def _resolve_sfr_status(dataset: Path, sfr: bool | None) -> str:
    status = "none" if sfr is False else get_sfr_status(dataset)
    if sfr and status != "current":
        cause = "has no SFR canvases" if status == "none" else "has stale SFR canvases"
        raise RcodError(f"{dataset}: {cause}. Run `rcod build-sfr` on it, or export with --no-sfr.")
    return status


def _load_subsets(
    dataset: Path, omitted: Set[tuple[str, ImageId]]
) -> tuple[dict[str, SplitSubset], list[SkippedFile]]:
    subsets, skipped = {}, []
    for split in open_splits(dataset):
        require_unique_ids(split)
        image_infos = [info for info in split.coco.images if (split.name, info.id) not in omitted]
        images, invalid_images = load_annotated_images(split, image_infos)
        subsets[split.name] = SplitSubset(split, images)
        skipped += invalid_images
    if skipped and not any(subset.images for subset in subsets.values()):
        raise RcodError(f"{skipped[0].message} No other image is readable either.")
    return subsets, skipped


def _require_usable_boxes(subsets: dict[str, SplitSubset]) -> None:
    """Reject a split that nothing can be learned from or scored on, unless that is intended."""
    for name, subset in subsets.items():
        class_names = subset.split.coco.get_class_names()
        has_usable_box = any(
            annotation.category_id in class_names
            and annotation.get_clipped_box(*image.image_info.size)
            for image in subset.images
            for annotation in image.annotations
        )
        # A val or test split may withhold its annotations, as COCO's test-dev does.
        expects_boxes = subset.split.coco.annotations or (name == "train" and subset.images)
        if expects_boxes and not has_usable_box:
            raise RcodError(
                f"{subset.split.file}: has no readable image with a usable box. "
                "Run `rcod check` to see the cause."
            )
    if not any(subset.images for subset in subsets.values()):
        raise RcodError(
            f"{next(iter(subsets.values())).split.dataset}: has no images to export. If they "
            "are unlabelled, assign their classes with `rcod review --browser` first."
        )
