"""Split membership: read from COCO files, or sampled at random."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from rcod_data.coco_dataset import list_splits, open_splits
from rcod_data.errors import RcodError
from rcod_data.sources.name_index import NameIndex


def read_membership(directory: Path, index: NameIndex) -> tuple[dict[str, str], list[str]]:
    """Read which split each image belongs to from the COCO dataset in `directory`.

    Returns:
        The split of each image key, and the listed file names that match no key of `index`.

    Raises:
        RcodError: If `directory` has fewer than two splits, lists an image in two of them, or
            lists none of the images.
    """
    if len(list_splits(directory)) < 2:
        raise RcodError(
            f"{directory}: --split-from requires a directory with the COCO files of at least two "
            "splits, such as train.json and test.json."
        )
    membership: dict[str, str] = {}
    unknown_names = []
    for split in open_splits(directory):
        for image_info in split.coco.images:
            keys = index.find(image_info.file_name, split.name)
            if not keys:
                unknown_names.append(image_info.file_name)
            for key in keys:
                if membership.setdefault(key, split.name) != split.name:
                    raise RcodError(
                        f"{directory}: lists {image_info.file_name} in both {membership[key]} and "
                        f"{split.name}, but the source has it once. Remove it from one split."
                    )
    if not membership:
        raise RcodError(f"{directory}: its COCO files list none of the source's images.")
    return membership, unknown_names


def merge_groups(groups: Iterable[list[str]]) -> list[list[str]]:
    """Return the partition of the keys in which all overlapping `groups` are merged."""
    merged: dict[str, list[str]] = {}
    for group in groups:
        parts = {id(merged.setdefault(key, [key])): merged[key] for key in group}
        largest, *others = sorted(parts.values(), key=len, reverse=True)
        for part in others:
            largest += part
            merged |= dict.fromkeys(part, largest)
    return list({id(part): part for part in merged.values()}.values())


def sample_stratified(
    groups: Iterable[list[str]],
    strata: Mapping[str, str],
    fixed: Mapping[str, bool],
    fraction: float,
    seed: str,
) -> set[str]:
    """Sample `fraction` of the keys without separating a group.

    The groups are visited stratum by stratum in seeded order, and one is selected whenever that
    brings the selected fraction closer to `fraction`. Each stratum, and the total, is therefore
    within one group of its target.

    Args:
        groups: The keys, partitioned into groups.
        strata: The stratum of each key. A group has the stratum of its first key in sort order.
        fixed: Whether a key is selected, for keys that are already assigned. The other keys of
            a group follow it, and are selected if any of its fixed keys is.
        fraction: The fraction of the keys to select, from 0 to 1.
        seed: Determines the order within a stratum.

    Returns:
        The selected keys.
    """

    def get_sort_key(group: list[str]) -> tuple[str, bool, bool, bytes]:
        rank = hashlib.sha256(f"{seed}/{min(group)}".encode()).digest()
        # Single keys come last, so that they can make up for the size of a larger group.
        return strata[min(group)], fixed.keys().isdisjoint(group), len(group) == 1, rank

    selected: set[str] = set()
    visited_count = 0
    for group in sorted(groups, key=get_sort_key):
        visited_count += len(group)
        fixed_values = [fixed[key] for key in group if key in fixed]
        is_due = len(selected) + len(group) / 2 <= fraction * visited_count
        is_selected = any(fixed_values) if fixed_values else is_due
        selected.update(key for key in group if fixed.get(key, is_selected))
    return selected
