"""Reading format version 1, in which `rcod.json` stored everything, and migrating it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from rcod_data.coco_dataset import SFR_SPLIT
from rcod_data.dataset.file_index import FileIndex, ImageEntry, ReviewFileEntry, get_signature
from rcod_data.dataset.history import History, ImageRecord, Revision
from rcod_data.dataset.identity import is_same_image
from rcod_data.dataset.review_file import StagedSnapshot
from rcod_data.dataset.settings import DatasetSettings, SplitSettings
from rcod_data.dataset.state import (
    REVIEW_DIRECTORY,
    STATE_FILE,
    DatasetState,
    ImageState,
    get_recorded_fields,
)
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError
from rcod_data.io.files import compute_short_digest, copy_file, write_file
from rcod_data.io.paths import is_safe_relative_path, walk_directory
from rcod_data.parallel import map_threads
from rcod_data.records import UNLABELLED, ClassLabel, LabelledBox, MaskAnalysis, SuggestedBox
from rcod_data.sources.benchmarks import Benchmark
from rcod_data.sources.categories import CategoryTable
from rcod_data.sources.labels import match_label

VERSION_1_BACKUP = "rcod.v1.json"


class _StagedFile(Struct, frozen=True, omit_defaults=True, gc=False):
    file: str
    digest: str
    snapshot: StagedSnapshot = field(name="stamp")
    by_request: bool = False


class _Decision(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    file: str
    boxes: tuple[LabelledBox, ...]
    width: int
    height: int
    mask_fingerprint: str
    instances_fingerprint: str = ""
    excluded: bool = False
    has_invalid_shape: bool = field(default=False, name="has_bad_shape")


class _Version1Image(Struct, omit_defaults=True, kw_only=True, gc=False):
    analysis: MaskAnalysis = field(name="findings")
    source_path: str = field(name="source_photo")
    id: int = 0
    file_name: str = ""
    split: str = ""
    stored_path: str = field(default="", name="stored")
    absent: bool = False
    no_box_reason: str = field(default="", name="boxless")
    labels: tuple[ClassLabel, ...] = field(default=(), name="hints")
    suggestions: tuple[SuggestedBox, ...] = ()
    staged: _StagedFile | None = None
    decision: _Decision | None = None
    saved_files: dict[str, str] = field(default_factory=dict)  # digests of the imported files
    exclusion: str = ""


class Version1State(Struct, kw_only=True):
    """The content of a format-1 `rcod.json`."""

    format_version: int
    name: str = ""
    benchmark: Benchmark | None = None
    source: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    splitting: SplitSettings = SplitSettings()
    classes: CategoryTable = field(default_factory=CategoryTable)
    images: dict[str, _Version1Image] = field(default_factory=dict)


def get_version_1_uid(key: str) -> str:
    """Return the `uid` of the image that format 1 called `key`, as its review files still do."""
    return compute_short_digest(key.encode())


def migrate_files(dataset: Path, content: Version1State) -> dict[str, ImageEntry]:
    """Back up the format-1 `rcod.json` of `dataset`, and replace its hard links by copies.

    Returns:
        The index entry of each image whose file exists, by key.

    Raises:
        RcodError: If a file cannot be written.
    """
    if not (dataset / VERSION_1_BACKUP).exists():
        write_file(dataset / VERSION_1_BACKUP, (dataset / STATE_FILE).read_bytes())

    def migrate_image(image: _Version1Image) -> ImageEntry | None:
        path = dataset / image.stored_path
        if not is_safe_relative_path(image.stored_path) or not path.is_file():
            return None
        _replace_hard_link(path)
        signature, digest = get_signature(path), compute_file_digest(path)
        assert signature
        if not image.analysis.rotated:
            return ImageEntry(signature, digest)
        has_source = is_same_image(path, image.source_path)
        source_digest = compute_file_digest(image.source_path) if has_source else digest
        return ImageEntry(signature, source_digest, digest)

    entries = list(map_threads(migrate_image, list(content.images.values()), None, "Migrating"))
    for directory in (dataset / REVIEW_DIRECTORY, dataset / SFR_SPLIT):
        for parts, names in walk_directory(directory) if directory.is_dir() else ():
            for name in names:
                if not name.lower().endswith(".json"):
                    _replace_hard_link(directory.joinpath(*parts, name))
    return {key: entry for key, entry in zip(content.images, entries, strict=True) if entry}


def _replace_hard_link(path: Path) -> None:
    if path.is_file() and path.stat().st_nlink > 1:
        copy_file(path, path)


def convert_version_1(
    dataset: Path, content: Version1State, history: History, files: Mapping[str, ImageEntry] | None
) -> DatasetState:
    """Return the state that `content` describes, and queue its decisions in `history`.

    Args:
        dataset: The dataset directory.
        content: Its format-1 state.
        history: Its history, which is empty unless a previous migration has written it.
        files: The result of `migrate_files`, or None if the state is only read.
    """
    settings = DatasetSettings(
        name=content.name,
        benchmark=content.benchmark,
        source=content.source,
        options=content.options,
        splitting=content.splitting,
        is_migrated=True,
    )
    state = DatasetState(
        directory=dataset,
        history=history,
        settings=history.get_settings() if history.size else settings,
        classes=history.get_classes() if history.size else content.classes,
        images={},
        index=FileIndex(),
    )
    for key, old in content.images.items():
        image = state.images[key] = _convert_image(key, old, files)
        if image.uid not in history.records:
            history.add_record(ImageRecord(**get_recorded_fields(image), is_pruned=old.absent))
        if files and key in files and not old.absent:
            state.index.images[old.stored_path] = files[key]
        if old.staged:
            snapshot = Raw(msgspec.json.encode(old.staged.snapshot))
            entry = ReviewFileEntry(None, old.staged.digest, image.uid, snapshot)
            state.index.review_files[old.staged.file] = entry
        if old.decision:
            revision = _convert_decision(image, old.decision, old.saved_files)
            if not history.get_revision(image.uid, revision.id):
                state.classes.add(box.label for box in old.decision.boxes)
                history.add_revision(revision)
    return state


def _convert_image(
    key: str, old: _Version1Image, files: Mapping[str, ImageEntry] | None
) -> ImageState:
    if not is_safe_relative_path(old.file_name):
        raise RcodError(f"{STATE_FILE}: the file_name {old.file_name!r} is not a relative path.")
    digest = files[key].source_digest if files and key in files else ""
    if files is not None and not digest and os.path.isfile(old.source_path):
        digest = compute_file_digest(old.source_path)
    return ImageState(
        uid=get_version_1_uid(key),
        key=key,
        digest=digest,
        split=old.split,
        id=old.id,
        file_name=old.file_name,
        labels=old.labels,
        no_box_reason=old.no_box_reason,
        exclusion=old.exclusion,
        analysis=old.analysis,
        source_path=old.source_path,
        suggestions=old.suggestions,
        is_requested=old.staged is not None and old.staged.by_request,
    )


def _convert_decision(
    image: ImageState, decision: _Decision, saved_files: Mapping[str, str]
) -> Revision:
    """Format 1 confirmed the boxes with any edit, and copied the imported classes into it."""
    size = decision.width, decision.height
    return Revision(
        id=compute_short_digest(msgspec.json.encode((image.uid, decision))),
        image=image.uid,
        author="unknown",
        time="",
        width=decision.width,
        height=decision.height,
        mask_fingerprint=decision.mask_fingerprint,
        instances_fingerprint=decision.instances_fingerprint,
        boxes=tuple(
            LabelledBox(item.box, UNLABELLED)
            if item.label == match_label(item.box, size, image.labels)
            else item
            for item in decision.boxes
        ),
        boxes_confirmed=True,
        excluded=decision.excluded,
        has_invalid_shape=decision.has_invalid_shape,
        file=f"{REVIEW_DIRECTORY}/{decision.file}",
        version_1_digests=tuple(filter(None, saved_files.values())),
    )
