"""Comparison of two interpretations of a results file, by how well each fits the ground truth."""

from contextlib import suppress
from math import sqrt

from rcod_data.coco_dataset import Split, list_splits, open_split
from rcod_data.errors import RcodError


def is_decisively_better(count: int, baseline_count: int, total: int) -> bool:
    """Return whether `count` hits in `total` trials exceed `baseline_count` beyond chance."""
    if count == total >= 2 and baseline_count == 0:
        return True
    margin = max(baseline_count, 3 * sqrt(baseline_count + 1))
    return count >= max(baseline_count + margin, total / 10)


def open_all_splits(split: Split) -> list[Split]:
    """Return every valid split of the dataset of `split`, which is not parsed again."""
    splits = []
    for name in list_splits(split.dataset):
        with suppress(RcodError):
            splits.append(split if name == split.name else open_split(split.dataset, name))
    return splits or [split]
