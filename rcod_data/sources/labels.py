"""Class labels for images, from a CSV file, COCO files or subdirectory names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rcod_data.boxes import Box
from rcod_data.coco_dataset import open_splits
from rcod_data.coco_layouts import locate_splits
from rcod_data.errors import RcodError
from rcod_data.formats.coco import CocoFile, read_coco
from rcod_data.names import normalize_name, normalize_whitespace
from rcod_data.records import UNLABELLED, ClassLabel
from rcod_data.sources.categories import CategoryTable
from rcod_data.sources.class_lists import remove_duplicate_names
from rcod_data.sources.label_table import read_label_rows
from rcod_data.sources.messages import format_examples
from rcod_data.sources.name_index import NameIndex
from rcod_data.sources.pairing import ImageMaskPair

_MISSING_VALUE = re.compile(r"(?i)|na|nan|#?n/a|<na>|null|-|\?|#[a-z/0]+[!?]")


@dataclass(frozen=True, slots=True)
class ImportedLabels:
    """The classes that a labels file or the directory structure assigns."""

    labels: dict[str, tuple[ClassLabel, ...]] = field(default_factory=dict)  # by image key
    classes: list[str] = field(default_factory=list)  # in the order of their category ids
    unknown_images: list[str] = field(default_factory=list)  # names that match no image
    ambiguous_images: list[str] = field(default_factory=list)  # names that match several
    unlabelled_keys: list[str] = field(default_factory=list)  # listed with an empty class


def read_labels(path: Path, index: NameIndex, table: CategoryTable) -> ImportedLabels:
    """Read the class labels in `path`.

    Args:
        path: A CSV file, a COCO file, or a directory that contains a COCO dataset.
        index: The images to label.
        table: The categories. If it has a fixed class list, each label must be in it.

    Raises:
        RcodError: If the file is invalid or ambiguous, or labels none of the images.
    """
    if path.is_dir() and not locate_splits(path):
        raise RcodError(
            f"{path}: contains no COCO files such as train.json. To take the classes from the "
            "names of subdirectories, pass the word itself: --labels directories"
        )
    if path.is_dir():
        files = [(split.file, split.name, split.coco) for split in open_splits(path)]
        result = _read_coco_labels(files, index, table)
    elif path.suffix.lower() == ".json":
        result = _read_coco_labels([(path, path.stem.casefold(), read_coco(path))], index, table)
    else:
        result = _read_csv_labels(path, index, table)
    if not result.labels:
        detail = "Each row needs an image's file name or stem, and its class."
        if result.ambiguous_images:
            names = format_examples(result.ambiguous_images)
            detail = f"These names match several images, so add their directories: {names}."
        raise RcodError(f"{path}: assigns a class to none of the source's images. {detail}")
    return result


def get_directory_labels(pairs: Iterable[ImageMaskPair], table: CategoryTable) -> ImportedLabels:
    """Return the name of each image's innermost subdirectory as its class.

    Raises:
        RcodError: If no image is in a subdirectory, or a name is not in a fixed class list.
    """
    labels: dict[str, tuple[ClassLabel, ...]] = {}
    for pair in pairs:
        if name := pair.image.subdirectory.rpartition("/")[2]:
            location = str(Path(pair.image.path).parent)
            labels[pair.key] = (ClassLabel(table.resolve(name, location)),)
    if not labels:
        raise RcodError(
            "--labels directories requires one subdirectory per class, as in images/crab/1.jpg, "
            "but no image is in a subdirectory."
        )
    return ImportedLabels(labels, _list_sorted_classes(labels))


def match_label(box: Box, size: tuple[int, int], labels: tuple[ClassLabel, ...]) -> str:
    """Return the class of `box`, or `UNLABELLED`.

    Args:
        box: A box in pixels.
        size: The width and height of its image.
        labels: The image's labels. If they differ, the region with the highest IoU decides.
    """
    if len({item.label for item in labels}) < 2:
        return labels[0].label if labels else UNLABELLED
    relative_box = box.scale(1 / size[0], 1 / size[1])
    iou, label = max(
        (relative_box.iou(item.region) if item.region else 0, item.label) for item in labels
    )
    return label if iou else UNLABELLED


def _read_coco_labels(
    files: list[tuple[Path, str, CocoFile]], index: NameIndex, table: CategoryTable
) -> ImportedLabels:
    """Read `files`, each given as its path, its split name and its content."""
    labels_by_key: dict[str, tuple[ClassLabel, ...]] = {}
    class_names: list[str] = []
    unknown_images = []
    for path, split_name, coco in files:
        names, annotations = coco.get_class_names(), coco.group_annotations_by_image()
        class_names += filter(None, map(normalize_whitespace, names.values()))
        for image_info in coco.images:
            keys = index.find(image_info.file_name, split_name)
            if not keys:
                unknown_images.append(image_info.file_name)
                continue
            labels = []
            for annotation in annotations[image_info.id]:
                location = f"{path}: annotation {annotation.id}"
                if annotation.category_id not in names:
                    raise RcodError(
                        f"{location}: category_id {annotation.category_id} is not in categories."
                    )
                box = annotation.get_clipped_box(image_info.width, image_info.height)
                region = box and box.scale(1 / image_info.width, 1 / image_info.height)
                label = table.resolve(names[annotation.category_id], location)
                labels.append(ClassLabel(label, region))
            if labels:
                labels_by_key |= dict.fromkeys(keys, tuple(labels))
    return ImportedLabels(labels_by_key, remove_duplicate_names(class_names), unknown_images)


def _read_csv_labels(path: Path, index: NameIndex, table: CategoryTable) -> ImportedLabels:
    rows = [(row, tuple(index.find(row.image_name))) for row in read_label_rows(path, index)]
    row_counts = Counter(keys for _, keys in rows)
    labels: dict[str, tuple[ClassLabel, ...]] = {}
    line_numbers: dict[str, int] = {}
    ambiguous_images = []
    unlabelled_keys: list[str] = []
    for row, keys in rows:
        if not keys or (_MISSING_VALUE.fullmatch(row.label) and not table.find(row.label)):
            unlabelled_keys += keys
            continue
        if row_counts[keys] < len(keys):  # a name may repeat, once for each image that has it
            ambiguous_images.append(row.image_name)
            continue
        label = table.resolve(row.label, f"{path}: line {row.line_number}")
        for key in keys:
            (previous,) = labels.setdefault(key, (ClassLabel(label),))
            if normalize_name(previous.label) != normalize_name(label):
                fix = (
                    "Add the directory to each name."
                    if len(keys) > 1
                    else ("Keep one, or use a COCO file, which has a class for each box.")
                )
                raise RcodError(
                    f"{path}: lines {line_numbers[key]} and {row.line_number} assign different "
                    f"classes to {row.image_name}. {fix}"
                )
            line_numbers[key] = row.line_number
    unknown_images = [row.image_name for row, keys in rows if not keys]
    return ImportedLabels(
        labels, _list_sorted_classes(labels), unknown_images, ambiguous_images, unlabelled_keys
    )


def _list_sorted_classes(labels: Mapping[str, tuple[ClassLabel, ...]]) -> list[str]:
    names = [item.label for items in labels.values() for item in items]
    return sorted(remove_duplicate_names(names), key=normalize_name)
