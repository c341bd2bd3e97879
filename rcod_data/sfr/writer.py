"""Rendering and encoding the canvases of a split, in parallel and in bounded memory."""

import tempfile
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import batched
from math import ceil
from pathlib import Path

import cv2
import msgspec
import simplejpeg

from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.coco import CocoFile, CocoImage
from rcod_data.io.files import compute_short_digest
from rcod_data.parallel import map_threads
from rcod_data.sfr.annotations import build_canvas_records
from rcod_data.sfr.crop_cache import CropCache
from rcod_data.sfr.crop_extraction import CropExtractor, list_source_images
from rcod_data.sfr.plan import CanvasLayout, plan_canvases
from rcod_data.sfr.render import RgbImage, render_canvas, resize_and_pad
from rcod_data.sfr_config import Recipe, SfrBuildConfig

_MAX_PIXELS_PER_TASK = 5_000_000


@dataclass(frozen=True, slots=True)
class CanvasWriteResult:
    """What `write_canvases` wrote."""

    canvases: CocoFile  # the canvases and their tiles
    originals: list[CocoImage]  # the readable images of the split
    box_count: int  # the boxes that got tiles
    skipped: list[SkippedFile]


def write_canvases(
    split: Split,
    image_directory: Path,
    config: SfrBuildConfig,
    jobs: int | None,
    *,
    with_originals: bool = False,
    link: bool = False,
) -> CanvasWriteResult:
    """Write the canvases of `split`. The cells of an unreadable image stay black and unlabelled.

    Args:
        split: The training split.
        image_directory: The directory to create and write the images to.
        config: The recipe, seed and JPEG quality.
        jobs: The number of threads, or None for one per core.
        with_originals: Whether to copy the split's images into `image_directory` too.
        link: Whether to hard-link those images instead.

    Raises:
        RcodError: If `split` has no readable image with a usable box.
    """
    images = list_source_images(split)
    boxes = [(image, index) for image in images for index in image.list_tile_indices()]
    if not boxes:
        raise RcodError(
            f"{split.file}: has no boxes to build canvases from. If its images are unlabelled, "
            "assign their classes with `rcod review --browser` first."
        )
    layouts = _name_canvases(split, config, plan_canvases(len(boxes), config.recipe, config.seed))
    tasks = list(batched(layouts.items(), _get_task_size(config.recipe), strict=False))

    def get_crop_key(box_index: int, cell_size: int) -> Hashable:
        image, index = boxes[box_index]
        return image.annotations[index].id, cell_size

    def write_task(task: Sequence[tuple[str, CanvasLayout]]) -> None:
        @cache
        def get_tile(box_index: int, cell_size: int) -> RgbImage:
            image, index = boxes[box_index]
            crop = crop_cache.take(get_crop_key(box_index, cell_size))
            transform = image.get_transform(index, cell_size, config.recipe)
            return resize_and_pad(crop, transform, cell_size)

        for name, layout in task:
            cells = [
                cell for cell in layout.cells if extractor.ensure_cropped(boxes[cell.source][0])
            ]
            if cells:
                pixels = render_canvas(layout._replace(cells=tuple(cells)), get_tile)
                data = simplejpeg.encode_jpeg(pixels, config.quality, colorsubsampling="420")
                (image_directory / name).write_bytes(data)

    reference_counts = Counter(
        key
        for task in tasks
        for key in {
            get_crop_key(cell.source, layout.cell_side)
            for _, layout in task
            for cell in layout.cells
        }
    )
    image_directory.mkdir(parents=True)
    # The spill file is beside the output, because the system's directory may be in memory.
    with _disable_opencv_threads(), tempfile.TemporaryFile(dir=image_directory) as spill_file:
        crop_cache = CropCache(reference_counts, spill_file)
        originals_directory = image_directory if with_originals else None
        extractor = CropExtractor(split, config.recipe, crop_cache, originals_directory, link=link)
        list(map_threads(write_task, tasks, jobs, "Rendering canvases"))
        remaining = [image for image in images if not image.is_processed]
        list(map_threads(extractor.ensure_cropped, remaining, jobs, "Adding images without boxes"))
    skipped = [image.error for image in images if image.error]
    box_count = sum(image.error is None for image, _ in boxes)
    if not box_count:
        raise RcodError(f"{skipped[0].message} No other image with a box is readable either.")
    return CanvasWriteResult(
        canvases=build_canvas_records(split.coco, boxes, layouts, config.recipe),
        originals=[image.image_info for image in images if image.error is None],
        box_count=box_count,
        skipped=skipped,
    )


def _name_canvases(
    split: Split, config: SfrBuildConfig, layouts: Sequence[CanvasLayout]
) -> dict[str, CanvasLayout]:
    """Return `layouts` by file name. The tag differs from that of any other split or config."""
    inputs = msgspec.json.encode((split.digest, len(split.coco.images), config))
    tag, counts, named_layouts = compute_short_digest(inputs)[:6], Counter[int](), {}
    for layout in layouts:
        grid = layout.grid
        counts[grid] += 1
        named_layouts[f"sfr-{tag}-{grid}x{grid}-{counts[grid]:06}.jpg"] = layout
    return named_layouts


def _get_task_size(recipe: Recipe) -> int:
    """Return the canvases per task: one batch, so that most crops are used right after decoding."""
    canvases_per_batch = sum(ceil(recipe.boxes_per_batch / grid**2) for grid in recipe.grids)
    max_canvases = _MAX_PIXELS_PER_TASK // recipe.get_canvas_size(max(recipe.grids)) ** 2
    return max(1, min(canvases_per_batch, max_canvases))


@contextmanager
def _disable_opencv_threads() -> Iterator[None]:
    """Stop OpenCV's thread pool from competing with the worker threads."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)
