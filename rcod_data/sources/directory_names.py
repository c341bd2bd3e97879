"""What a directory's name implies: its role, its split and the name of its dataset."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

Role = Literal["images", "masks", "instances", "edges"]

_ROLE_PATTERNS: dict[Role, re.Pattern[str]] = {
    "images": re.compile("images?|imgs?|photos|jpegimages"),
    "masks": re.compile("gts?|gtobjects?|masks?|groundtruths?"),
    "instances": re.compile("(gt)?instances?"),
    "edges": re.compile("(gt)?edges?"),
}
# These are also plausible names of a subdirectory, as in `images/animals` and `masks/animals`.
_AMBIGUOUS_IMAGE_PATTERN = re.compile("animals|rgb|frames?")
_SPLIT_PATTERN = re.compile("(train|val|test)(ing|id|idation)?(dataset|set)?(persq)?")
_GENERIC_PATTERN = re.compile("data|raw|src|source|inputs?|pics|pictures")


def normalize_directory_name(name: str) -> str:
    """Return `name` case-folded and without spaces, underscores and hyphens."""
    return re.sub("[ _-]", "", name.casefold())


@cache
def parse_role(name: str) -> Role | None:
    """Return the kind of files that a directory called `name` contains, if the name is standard."""
    name = normalize_directory_name(name)
    return next((role for role, pattern in _ROLE_PATTERNS.items() if pattern.fullmatch(name)), None)


def assign_roles(sibling_names: Iterable[str]) -> dict[str, Role]:
    """Return the role of each of the subdirectories `sibling_names` that has one."""
    sibling_names = list(sibling_names)
    roles = {name: role for name in sibling_names if (role := parse_role(name))}
    if "images" not in roles.values() and {"masks", "instances"} & set(roles.values()):
        roles |= dict.fromkeys(filter(_is_ambiguous_image_name, sibling_names), "images")
    return roles


@cache
def parse_split(name: str) -> str:
    """Return "train", "val" or "test" for a directory such as "TrainDataset", and otherwise ""."""
    match = _SPLIT_PATTERN.fullmatch(normalize_directory_name(name))
    return match[1] if match else ""


def find_innermost_split(parts: tuple[str, ...]) -> str:
    """Return the split that the last split directory among the path `parts` names, or ""."""
    return next(filter(None, map(parse_split, reversed(parts))), "")


def find_enclosing_split(directory: Path) -> str:
    """Return the split that `directory` or one of its two nearest ancestors names, or "".

    A directory called `test` without a `train` sibling is too common to count as a split.
    """
    directory = directory.resolve()
    for path in (directory, *directory.parents[:2]):
        if split := parse_split(path.name):
            sibling_splits = {parse_split(sibling.name) for sibling in path.parent.iterdir()}
            if "dataset" in path.name.casefold() or sibling_splits >= {"train", "test"}:
                return split
    return ""


def is_sequence_directory(directory: Path) -> bool:
    """Return whether the absolute `directory` is one video of MoCA-Mask, or of its layout."""
    parent = directory.parent
    is_moca = parse_split(parent.name) and "moca" in parent.parent.name.casefold()
    return bool(is_moca) or normalize_directory_name(parent.name).endswith("persq")


def infer_dataset_name(directory: Path) -> str:
    """Return the name of `directory` or its nearest ancestor that is not as generic as "images"."""
    directory = directory.resolve()
    directory = directory.parent if is_sequence_directory(directory) else directory
    names = reversed(directory.parts[1:])
    return next((name for name in names if not _is_generic_name(name)), "dataset")


def _is_ambiguous_image_name(name: str) -> bool:
    return bool(_AMBIGUOUS_IMAGE_PATTERN.fullmatch(normalize_directory_name(name)))


def _is_generic_name(name: str) -> bool:
    return bool(
        parse_role(name)
        or parse_split(name)
        or _is_ambiguous_image_name(name)
        or _GENERIC_PATTERN.fullmatch(name.casefold())
    )
