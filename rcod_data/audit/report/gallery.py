"""The report's gallery: an item for every image, and thumbnails for a selection."""

import base64
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import isfinite
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from rcod_data.audit.check import CheckContext
from rcod_data.audit.report.statistics import compute_mask_fill_ratio
from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError
from rcod_data.evaluation.error_analysis import ErrorAnalysis
from rcod_data.formats.coco import CocoImage, get_class_name
from rcod_data.io.images import encode_image, load_image
from rcod_data.parallel import map_processes

_MAX_LARGE_THUMBNAILS = 250
_LARGE_THUMBNAIL_SIZE, _SMALL_THUMBNAIL_SIZE = 480, 256


class GalleryBox(NamedTuple):
    """A box as the page's script reads it."""

    x: float
    y: float
    width: float
    height: float
    class_name: str
    value: float | None  # the mask fill ratio of a ground-truth box, or the score of a detection


@dataclass(slots=True)
class GalleryItem:
    """An image with everything that the page shows about it."""

    split: str
    image_info: CocoImage
    path: Path | None  # None if the file is missing or its `file_name` is invalid
    boxes: list[GalleryBox]
    detections: list[GalleryBox] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    messages: list[str] = field(default_factory=list)

    def to_json(self, thumbnail: str | None, page_path: Path) -> dict[str, object]:
        """Return the non-empty fields, with a base64 JPEG and a URL relative to `page_path`."""
        fields = {
            "split": self.split,
            "name": self.image_info.file_name or "(no file name)",
            "size": [max(size, 0) for size in self.image_info.size],
            "boxes": self.boxes,
            "detections": self.detections,
            "flags": sorted(self.flags),
            "messages": self.messages,
            "thumbnail": thumbnail,
            "url": _get_relative_url(self.path, page_path) if self.path else None,
        }
        return {key: value for key, value in fields.items() if value}


def build_gallery_items(context: CheckContext, analysis: ErrorAnalysis | None) -> list[GalleryItem]:
    """Return an item for each image in `context`, with the detections of `analysis` if set."""
    items = [item for split in context.splits for item in _build_split_items(split, analysis)]
    for split in context.pending_splits:
        for item in _build_split_items(split, None):
            item.flags.add("unlabelled")
            items.append(item)
    items_by_name = {(item.split, item.image_info.file_name): item for item in items}
    for split_name, file_name, flag, message in _list_messages(context, analysis):
        if file_name and (split_name, file_name) in items_by_name:
            item = items_by_name[split_name, file_name]
            item.flags.add(flag)
            item.messages.append(message)
    return items


def make_thumbnails(
    items: Sequence[GalleryItem], priority_indices: Iterable[int], max_count: int, jobs: int | None
) -> dict[int, str]:
    """Return a base64 JPEG for at most `max_count` of `items`, by index.

    Those at `priority_indices` come first. The others are spread over splits, classes and flags.
    """
    group_sizes: Counter[object] = Counter()
    indices_by_rank = defaultdict(list)
    for index, item in enumerate(items):
        group = item.split, item.boxes[0].class_name if item.boxes else None, frozenset(item.flags)
        indices_by_rank[group_sizes[group]].append(index)
        group_sizes[group] += 1
    ranked_indices = (index for indices in indices_by_rank.values() for index in indices)
    order = dict.fromkeys([*priority_indices, *ranked_indices])
    paths = [(index, path) for index in order if (path := items[index].path)][:max_count]
    size = _LARGE_THUMBNAIL_SIZE if len(paths) <= _MAX_LARGE_THUMBNAILS else _SMALL_THUMBNAIL_SIZE
    tasks = [(path, items[index].image_info.size) for index, path in paths]
    encode = partial(_encode_thumbnail, size=size)
    thumbnails = map_processes(encode, tasks, jobs, "Making thumbnails")
    return {index: data for (index, _), data in zip(paths, thumbnails, strict=True) if data}


def _build_split_items(split: Split, analysis: ErrorAnalysis | None) -> Iterator[GalleryItem]:
    annotations, class_names = split.coco.group_annotations_by_image(), split.coco.get_class_names()
    detections = analysis.drawn if analysis and analysis.split == split.name else {}

    def make_box(bbox: Sequence[float], category_id: int, value: float | None) -> GalleryBox:
        x, y, width, height = (round(number, 1) for number in bbox)
        name = get_class_name(class_names, category_id)
        return GalleryBox(x, y, width, height, name, None if value is None else round(value, 2))

    for image_info in split.coco.images:
        boxes = [
            make_box(annotation.bbox, annotation.category_id, compute_mask_fill_ratio(annotation))
            for annotation in annotations[image_info.id]
            if all(map(isfinite, annotation.bbox))
        ]
        item = GalleryItem(split.name, image_info, None, boxes)
        item.detections = [
            make_box(detection.bbox, detection.category_id, detection.score)
            for detection in detections.get(image_info.id, ())
        ]
        with suppress(RcodError):
            item.path = path if os.path.isfile(path := split.get_image_path(image_info)) else None
        if image_info.review in ("flagged", "reviewed"):
            item.flags.add(image_info.review)
        if not annotations[image_info.id]:
            item.flags.add("no box")
        yield item


def _list_messages(
    context: CheckContext, analysis: ErrorAnalysis | None
) -> Iterator[tuple[str, str | None, str, str]]:
    """Yield the split, file name, flag and text of each message about an image."""
    if analysis:
        [split] = (split for split in context.splits if split.name == analysis.split)
        file_names = {image_info.id: image_info.file_name for image_info in split.coco.images}
        for miss in analysis.misses:
            yield split.name, file_names[miss.image_id], "missed", miss.explanation
    for error in context.result.faults:
        text = error.message.partition(f"/{error.file_name}: ")[2]
        yield error.split, error.file_name, "fault", text
    for leak in context.result.leaks:
        flag = "same scene" if leak.kind == "same scene" else "leak"
        images = (leak.split, leak.file_name), (leak.other_split, leak.other_file_name)
        for image, other in (images, images[::-1]):
            yield *image, flag, f"{leak.kind.capitalize()}: {'/'.join(other)}"
    for image, reasons in (context.status.reasons if context.status else {}).items():
        yield from ((*image, "flagged", reason) for reason in reasons)


def _encode_thumbnail(task: tuple[Path, tuple[int, int]], size: int) -> str | None:
    path, annotated_size = task
    try:
        image = load_image(path, min_size=(size, size // 2), annotated_size=annotated_size)
    except RcodError:  # the check reports the file
        return None
    image.thumbnail((size, size))
    return base64.b64encode(encode_image(image, ".jpg", quality=65)).decode()


def _get_relative_url(image_path: Path, page_path: Path) -> str | None:
    try:
        relative_path = os.path.relpath(image_path, page_path.parent)
    except ValueError:  # another drive, on Windows
        return None
    return quote(os.fsencode(relative_path.replace(os.sep, "/")))
