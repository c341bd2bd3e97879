"""The options of `masks2boxes` that a dataset stores, and how a rerun changes them."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from rcod_data.dataset.state import DatasetState
from rcod_data.errors import RcodError
from rcod_data.sources.scanning import is_valid_utf8

DIRECTORY_LABELS = "directories"
"""The value of `labels` that takes each image's class from its subdirectory."""

_MASK_DIRECTORY_FIELDS = ("masks", "instances", "semantic")
_PATH_FIELDS = ("source", "images", *_MASK_DIRECTORY_FIELDS, "labels", "split_from")
_RESETTABLE_FIELDS = (*_MASK_DIRECTORY_FIELDS, "group", "flag_risk", "invert", "link", "labels")
_VERSION_1_DEFAULT_FLAG_RISK = 0.12


class ConversionOptions(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The parameters of `masks_to_boxes` that persist. None means that one is not set."""

    source: str | None = None
    set_name: str | None = None
    images: str | None = None
    masks: str | None = None
    instances: str | None = None
    semantic: str | None = None
    group: Literal["auto", "none"] | None = None
    flag_risk: float | None = None
    invert: bool | None = None
    link: bool | None = None
    labels: str | None = None
    split_from: str | None = None
    class_values: dict[int, str] | None = None  # the class of each value of the semantic maps

    def __post_init__(self) -> None:
        if self.group not in (None, "auto", "none"):
            raise RcodError(f"--group must be auto or none, got {self.group!r}.")
        if self.flag_risk is not None and not 0 <= self.flag_risk <= 1:
            raise RcodError(f"--flag-risk must be from 0 to 1, got {self.flag_risk}.")
        if self.semantic and self.labels:
            raise RcodError(
                "--semantic and --labels both assign classes. Pass one of them, and --reset the "
                "other if a previous run used it."
            )

    def list_arguments(self) -> list[str]:
        """Return the command-line arguments that set these options."""
        arguments = [] if self.source in (None, ".") else [str(self.source)]
        for name, value in asdict(replace(self, source=None, class_values=None)).items():
            option = name.removesuffix("_name").replace("_", "-")
            if isinstance(value, bool):
                arguments.append(f"--{option}" if value else f"--no-{option}")
            elif value is not None:
                arguments += f"--{option}", str(value)
        return arguments


def load_options(state: DatasetState) -> ConversionOptions:
    """Return the options of the last conversion of `state`, with paths that are valid here.

    If the dataset was moved or copied together with its source, the paths follow it.
    """
    stored = state.settings.options
    if state.settings.is_migrated:  # format 1 stored three options, with their default values
        flag_risk = stored.get("flag_risk")
        return ConversionOptions(
            group="none" if stored.get("group") == "none" else None,
            flag_risk=None if flag_risk == _VERSION_1_DEFAULT_FLAG_RISK else flag_risk,
            invert=True if stored.get("invert") is True else None,
        )
    options = msgspec.convert(stored, ConversionOptions, str_keys=True)
    previous_base, base = Path(stored.get("base", "")), _get_base_directory(state.directory)

    def relocate(path: str) -> str:
        is_inside = Path(path).is_relative_to(previous_base)
        return str(base / Path(path).relative_to(previous_base)) if is_inside else path

    image_paths = [image.source_path for image in state.images.values() if not image.is_missing]
    probe_paths = image_paths or [options.images or options.source or ""]
    if base != previous_base and any(os.path.exists(relocate(path)) for path in probe_paths):
        options = _map_paths(options, relocate)
    return _map_paths(options, _shorten_path)


def encode_options(options: ConversionOptions, dataset: Path) -> dict[str, Any]:
    """Return `options` as the `DatasetSettings.options` of `dataset`, with absolute paths.

    Raises:
        RcodError: If a path cannot be stored in JSON.
    """
    stored = msgspec.to_builtins(_map_paths(options, os.path.abspath), str_keys=True)
    stored["base"] = str(_get_base_directory(dataset))
    for value in stored.values():
        if isinstance(value, str) and not is_valid_utf8(value):
            raise RcodError(f"{ascii(value)[1:-1]}: the path is not valid UTF-8. Rename it.")
    return dict(stored)


def merge_options(
    previous: ConversionOptions, requested: ConversionOptions, reset: Collection[str]
) -> ConversionOptions:
    """Return `requested`, completed with those `previous` options that still apply.

    Args:
        previous: The options of the last conversion.
        requested: The options of this call.
        reset: The names of `previous` options to discard, or "all" for all but `masks`.

    Raises:
        RcodError: If a name in `reset` is unknown, or the options do not name one source.
    """
    values = {name: value for name, value in asdict(requested).items() if value is not None}
    discarded = _parse_reset(reset) | _list_superseded_fields(previous, requested)
    options = replace(previous, **dict.fromkeys(discarded) | values)
    has_mask_directory = any(getattr(options, name) for name in _MASK_DIRECTORY_FIELDS)
    if (options.images or has_mask_directory) and (requested.source or requested.set_name):
        raise RcodError("Pass either SOURCE and --set, or --images and its masks, but not both.")
    if bool(options.images) != has_mask_directory:
        raise RcodError(
            "Pass --images DIR together with at least one of --masks, --instances and --semantic."
        )
    for name in ("images", *_MASK_DIRECTORY_FIELDS):
        path = getattr(options, name)
        if path and name not in values and not os.path.isdir(path):
            fix = "Pass its new location" + ("" if name == "images" else f", or --reset {name}")
            raise RcodError(f"{path}: the --{name} of the previous run no longer exists. {fix}.")
    if not options.images and "source" not in values and not os.path.isdir(options.source or ""):
        options = replace(options, source=".")
    return options if options.semantic else replace(options, class_values=None)


def list_discard_notes(previous: ConversionOptions, options: ConversionOptions) -> list[str]:
    """Return a note for each label map directory of `previous` that a new source discarded."""
    is_same_source = is_same_path(previous.images, options.images)
    return [
        f"The previous run's --{name} {path} was for other --images, so it was not used."
        for name in (() if is_same_source else ("instances", "semantic"))
        if (path := getattr(previous, name)) and not getattr(options, name)
    ]


def is_same_path(first: str | None, second: str | None) -> bool:
    """Return whether both paths are set and name the same file, which need not exist."""
    return bool(first and second and os.path.realpath(first) == os.path.realpath(second))


def _list_superseded_fields(previous: ConversionOptions, requested: ConversionOptions) -> set[str]:
    """Return the fields of `previous` that contradict `requested`, or belong to another source."""
    fields = set()
    if requested.source or requested.set_name:
        fields |= {"images", *_MASK_DIRECTORY_FIELDS}
    if requested.source and not is_same_path(requested.source, previous.source):
        fields.add("set_name")
    if requested.images or any(getattr(requested, name) for name in _MASK_DIRECTORY_FIELDS):
        fields |= {"source", "set_name"}
    if requested.images and not is_same_path(requested.images, previous.images):
        fields.update(_MASK_DIRECTORY_FIELDS)
    for name in _MASK_DIRECTORY_FIELDS:  # a directory that changes its role
        paths = (getattr(requested, other) for other in _MASK_DIRECTORY_FIELDS)
        if any(is_same_path(path, getattr(previous, name)) for path in paths):
            fields.add(name)
    return fields | {"labels"} if requested.semantic else fields


def _parse_reset(names: Collection[str]) -> set[str]:
    fields = {word.strip("- ").replace("-", "_") for name in names for word in name.split(",")}
    if unknown := fields - {"all", *_RESETTABLE_FIELDS}:
        choices = ", ".join(name.replace("_", "-") for name in _RESETTABLE_FIELDS)
        raise RcodError(f"--reset must be one of {choices} or all, got {min(unknown)!r}.")
    if "all" in fields:  # which does not discard the masks, since they are the source
        fields |= set(_RESETTABLE_FIELDS) - {"masks"}
    return fields - {"all"}


def _map_paths(options: ConversionOptions, function: Callable[[str], str]) -> ConversionOptions:
    paths = {name: getattr(options, name) for name in _PATH_FIELDS}
    if options.labels == DIRECTORY_LABELS:
        del paths["labels"]
    return replace(options, **{name: function(path) for name, path in paths.items() if path})


def _shorten_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it, for messages."""
    is_inside = Path(path).is_relative_to(Path.cwd()) and Path(path).name != DIRECTORY_LABELS
    return os.path.relpath(path) if is_inside else path


def _get_base_directory(dataset: Path) -> Path:
    return Path(os.path.abspath(dataset)).parent
