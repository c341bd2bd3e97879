"""The statistics of a dataset's boxes and classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from rcod_data.coco_dataset import Split
from rcod_data.dataset.status import SplitCounts
from rcod_data.formats.coco import CocoAnnotation, get_class_name

PAPER_TABLE = {
    "cod10k": ("COD10K-D", 68, 6000, 4000),
    "nc4k": ("NC4K-D", 37, 2863, 1227),
    "camo": ("CAMO-D", 43, 744, 497),
}
"""Table I of Xin et al., arXiv 2501.07297: name, classes, training images and test images."""

_BIN_COUNT = 20


@dataclass(frozen=True, slots=True)
class Histogram:
    """The distribution of values from 0 to 1."""

    counts: list[int]
    median: float


@dataclass(slots=True, kw_only=True)
class SplitStatistics(SplitCounts):
    """The counts of a split, taken from its COCO file so that a plain directory has them too."""

    images_without_box: int
    box_sizes: Counter[str]  # by COCO's "small", "medium" and "large"


@dataclass(frozen=True, slots=True)
class ClassStatistics:
    """The boxes of one class."""

    name: str
    box_counts: Counter[str]  # by split
    median_fill_ratio: float | None


@dataclass(frozen=True, slots=True)
class DatasetStatistics:
    """The statistics of all splits."""

    splits: dict[str, SplitStatistics]
    listed_class_count: int
    classes: list[ClassStatistics]  # those with a box, the most frequent first
    relative_sizes: Histogram | None  # sqrt(box area / image area)
    fill_ratios: Histogram | None  # mask area / box area


def compute_statistics(splits: Sequence[Split]) -> DatasetStatistics:
    """Return the statistics of `splits`, which may contain invalid records."""
    box_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    fill_ratios: defaultdict[str, list[float]] = defaultdict(list)
    relative_sizes = []
    for split in splits:
        class_names = split.coco.get_class_names()
        image_areas = {
            info.id: info.width * info.height for info in split.coco.images if min(info.size) > 0
        }
        for annotation in split.coco.annotations:
            name = get_class_name(class_names, annotation.category_id)
            box_counts[name][split.name] += 1
            if (area := _get_box_area(annotation)) and annotation.image_id in image_areas:
                relative_sizes.append((area / image_areas[annotation.image_id]) ** 0.5)
            if (fill_ratio := compute_mask_fill_ratio(annotation)) is not None:
                fill_ratios[name].append(fill_ratio)
    medians = {name: float(np.median(ratios)) for name, ratios in fill_ratios.items()}
    names = sorted(box_counts, key=lambda name: (-box_counts[name].total(), name))
    return DatasetStatistics(
        splits={split.name: _compute_split_statistics(split) for split in splits},
        listed_class_count=len({item.name for split in splits for item in split.coco.categories}),
        classes=[ClassStatistics(name, box_counts[name], medians.get(name)) for name in names],
        relative_sizes=_compute_histogram(relative_sizes),
        fill_ratios=_compute_histogram([x for ratios in fill_ratios.values() for x in ratios]),
    )


def compute_mask_fill_ratio(annotation: CocoAnnotation) -> float | None:
    """Return the fraction of the box of `annotation` that its mask covers, or None if unknown."""
    # If there is a segmentation, COCO's `area` is that of the mask.
    mask_area = annotation.mask_area or (annotation.area if annotation.segmentation else None)
    box_area = _get_box_area(annotation)
    return min(mask_area / box_area, 1.0) if box_area and mask_area and mask_area > 0 else None


def _get_box_area(annotation: CocoAnnotation) -> float:
    """Return the area of the box, or 0 if it is invalid."""
    area = max(annotation.bbox[2], 0) * max(annotation.bbox[3], 0)
    return area if isfinite(area) else 0


def _compute_split_statistics(split: Split) -> SplitStatistics:
    images, annotations = split.coco.images, split.coco.annotations
    annotated_ids = {annotation.image_id for annotation in annotations}
    areas = (annotation.effective_area for annotation in annotations)
    return SplitStatistics(
        classes=len({annotation.category_id for annotation in annotations}),
        images=len(images),
        boxes=len(annotations),
        images_without_box=sum(image_info.id not in annotated_ids for image_info in images),
        box_sizes=Counter(
            "small" if area < 32**2 else "medium" if area < 96**2 else "large" for area in areas
        ),
    )


def _compute_histogram(fractions: Sequence[float]) -> Histogram | None:
    if not fractions:
        return None
    values = np.clip(fractions, 0, 1)
    return Histogram(np.histogram(values, _BIN_COUNT, (0, 1))[0].tolist(), float(np.median(values)))
