"""Offline SFR: building a dataset's canvases, and replacing previous ones atomically."""

import dataclasses
import os
import posixpath
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rcod_data.boxes import Box
from rcod_data.coco_dataset import (
    SFR_SOURCE_KEY,
    SFR_SPLIT,
    locate_split,
    open_split,
    require_output_outside_splits,
    require_unique_ids,
)
from rcod_data.dataset import sync_dataset
from rcod_data.dataset.preconditions import lock_dataset_for_reading
from rcod_data.dataset.state import is_managed_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.coco import CocoFile, encode_coco, read_coco, select_images
from rcod_data.io.files import write_file
from rcod_data.io.images import encode_image, load_image
from rcod_data.io.output_directory import is_empty_directory, replace_directory
from rcod_data.records import LabelledBox
from rcod_data.sfr.annotations import merge_canvases
from rcod_data.sfr.writer import write_canvases
from rcod_data.sfr_config import Recipe, SfrBuildConfig
from rcod_data.visualization import draw_boxes, make_image_grid

_COCO_FILE = f"{SFR_SPLIT}.json"
_PREVIEW_FILE = f"{SFR_SPLIT}_preview.jpg"
_PREVIEW_CELL_SIZE = 480
_MAX_PREVIEW_GRIDS = 6


@dataclass(frozen=True, slots=True)
class SfrSummary:
    """The result of `build_sfr`.

    Attributes:
        file: The path of `train_sfr.json`.
        preview: An image of the first canvas of each grid.
        originals: The number of training images in `file`.
        boxes: The number of boxes that got one tile per grid.
        unused_boxes: The number of crowd regions, empty boxes and boxes of unknown classes.
        canvases: The number of canvases of each grid.
        skipped: The invalid images and review files.
        skipped_duplicates: The number of training images omitted as copies of val or test images.
    """

    file: Path
    preview: Path
    originals: int
    boxes: int
    unused_boxes: int
    canvases: dict[int, int]
    skipped: list[SkippedFile]
    skipped_duplicates: int


def build_sfr(
    dataset: str | Path,
    output: str | Path | None = None,
    *,
    recipe: Recipe | None = None,
    seed: int = SfrBuildConfig().seed,
    quality: int = SfrBuildConfig().quality,
    keep_duplicates: bool = False,
    jobs: int | None = None,
) -> SfrSummary:
    """Write `train_sfr.json`, `train_sfr/` and a preview: the training split plus SFR canvases.

    Args:
        dataset: An rcod dataset or a plain COCO directory.
        output: The directory to write to. The default is `dataset`.
        recipe: The grids and sizes. The default is the paper's.
        seed: Determines the cell of each box.
        quality: The JPEG quality of the canvases.
        keep_duplicates: Whether to use training images that are copies of val or test images.
        jobs: The number of threads. The default is one per core.

    Returns:
        The paths and counts, and the files that were skipped.

    Raises:
        RcodError: If the split has no usable box, or an unmanaged file would be overwritten.
    """
    dataset = Path(dataset)
    output = dataset if output is None else Path(output)
    config = SfrBuildConfig(recipe=recipe or Recipe(), seed=seed, quality=quality)
    review_errors = sync_dataset(dataset)
    locate_split(dataset, "train")
    require_output_outside_splits(dataset, output)
    # The images of a plain COCO directory are the user's originals, which are never linked.
    link = is_managed_dataset(dataset) and output.resolve() == dataset.resolve()
    with (
        lock_dataset_for_reading(dataset, output),
        replace_directory(output, lambda: _list_previous_files(output)) as staging_directory,
    ):
        split = open_split(dataset, "train")
        require_unique_ids(split)
        images = [image for image in split.coco.images if keep_duplicates or not image.duplicate_of]
        subset = dataclasses.replace(split, coco=replace(split.coco, images=images))
        image_directory = staging_directory / SFR_SPLIT
        result = write_canvases(
            subset, image_directory, config, jobs, with_originals=True, link=link
        )
        originals = [replace(image, file_name=image.posix_name) for image in result.originals]
        train = select_images(split.coco, originals)
        merged = merge_canvases(train, split.digest, result.canvases, config)
        write_file(staging_directory / _COCO_FILE, encode_coco(merged))
        preview = _render_preview(result.canvases, image_directory)
        write_file(staging_directory / _PREVIEW_FILE, preview, durable=False)
    image_ids = {image.id for image in originals}
    annotation_count = sum(record.image_id in image_ids for record in split.coco.annotations)
    canvas_counts = Counter(image.sfr_grid or 0 for image in result.canvases.images)
    return SfrSummary(
        file=output / _COCO_FILE,
        preview=output / _PREVIEW_FILE,
        originals=len(originals),
        boxes=result.box_count,
        unused_boxes=annotation_count - result.box_count,
        canvases=dict(sorted(canvas_counts.items())),
        skipped=review_errors + result.skipped,
        skipped_duplicates=len(split.coco.images) - len(images),
    )


def _list_previous_files(output: Path) -> set[str]:
    coco_path, image_directory = output / _COCO_FILE, output / SFR_SPLIT
    if not os.path.lexists(coco_path) and is_empty_directory(image_directory):
        return {_PREVIEW_FILE}
    with suppress(RcodError):
        coco = read_coco(coco_path)
        if isinstance(coco.info, dict) and SFR_SOURCE_KEY in coco.info:
            names = (posixpath.normpath(image.posix_name) for image in coco.images)
            return {_COCO_FILE, _PREVIEW_FILE, *(f"{SFR_SPLIT}/{name}" for name in names)}
    raise RcodError(
        f"{coco_path}: is missing, invalid or has no info.{SFR_SOURCE_KEY}, so it and "
        f"{image_directory} are not overwritten. Move both, or pass another directory to -o."
    )


def _render_preview(canvases: CocoFile, image_directory: Path) -> bytes:
    """Return a JPEG of the first canvas of each grid, with its boxes."""
    first_canvases = {image.sfr_grid or 0: image for image in reversed(canvases.images)}
    class_names, annotations = canvases.get_class_names(), canvases.group_annotations_by_image()
    size = _PREVIEW_CELL_SIZE, _PREVIEW_CELL_SIZE
    visualizations = []
    for _, image_info in sorted(first_canvases.items())[:_MAX_PREVIEW_GRIDS]:
        scale = _PREVIEW_CELL_SIZE / image_info.width
        boxes = [
            LabelledBox(Box.from_coco(tile.bbox).scale(scale, scale), class_names[tile.category_id])
            for tile in annotations[image_info.id]
        ]
        canvas = load_image(image_directory / image_info.file_name, min_size=size)
        visualizations.append(draw_boxes(canvas.resize(size), boxes))
    grid = make_image_grid(visualizations, columns=min(3, len(visualizations)), cell_size_wh=size)
    return encode_image(grid, ".jpg", quality=88)
