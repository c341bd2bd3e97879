"""Importing saved review files into the history. The files themselves are only read."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from rcod_data.dataset.annotations import resolve_image
from rcod_data.dataset.file_index import ReviewFileEntry, Signature
from rcod_data.dataset.history import ImageFields, Revision
from rcod_data.dataset.migration import get_version_1_uid
from rcod_data.dataset.review_file import (
    StagedSnapshot,
    compute_revision_id,
    is_edited,
    parse_submission,
)
from rcod_data.dataset.review_file_builder import build_snapshot
from rcod_data.dataset.revisions import add_revision, build_revision, format_time, get_content
from rcod_data.dataset.state import REVIEW_DIRECTORY, DatasetState, ImageState, is_managed_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.formats.labelme import MAX_LABELME_MB, LabelMeFile, parse_labelme
from rcod_data.io.files import compute_short_digest
from rcod_data.io.output_directory import MARKER_FILE
from rcod_data.io.paths import walk_directory
from rcod_data.io.reading import read_bytes
from rcod_data.names import get_stem, normalize_name
from rcod_data.sources.name_index import NameIndex

_TIMESTAMP_RESOLUTION_NS = 2_000_000_000  # of the coarsest common file system
_MAX_SAVE_DURATION_NS = 5_000_000_000  # a file that arrives later than this was copied


@dataclass(slots=True)
class ReviewImportResult:
    """What an import found."""

    revisions: list[Revision] = field(default_factory=list)  # the new ones, conflicts included
    external_edits: list[Revision] = field(default_factory=list)  # in `directories`, new or not
    outdated_files: list[str] = field(default_factory=list)  # newly saved, but repeat an old state
    invalid_files: dict[str, str] = field(default_factory=dict)  # each one's `uid`, by name
    skipped: list[SkippedFile] = field(default_factory=list)


def import_reviews(state: DatasetState, directories: Sequence[Path] = ()) -> ReviewImportResult:
    """Add a revision to `state` for each new edit in its review directory and in `directories`.

    A file whose content was staged or is already in the history changes nothing. An edit of the
    current revision, or a further edit of the file that it came from, becomes current. Any other
    edit is stored as a conflict. `write_dataset` makes the revisions durable.

    Raises:
        RcodError: If one of `directories` is unreadable or has no review file.
    """
    importer = _ReviewImporter(state)
    importer.import_inbox()
    for directory in directories:
        importer.import_directory(directory)
    return importer.result


def list_review_files(directory: Path) -> Iterator[str]:
    """Yield the POSIX path, relative to `directory`, of each JSON file below it."""
    for parts, names in walk_directory(directory) if directory.is_dir() else ():
        yield from ("/".join((*parts, name)) for name in names if name.lower().endswith(".json"))


def is_unchanged(path: str, entry: ReviewFileEntry) -> bool:
    """Return whether the file at `path` has the content that `entry` describes."""
    try:
        stat = os.stat(path)
        return entry.signature == _get_signature(stat) or (
            entry.digest == compute_short_digest(read_bytes(Path(path), limit_mb=MAX_LABELME_MB))
        )
    except OSError, RcodError:
        return False


def get_trusted_signature(stat: os.stat_result) -> Signature | None:
    """Return a review file's signature, unless another save could still have the same one."""
    signature = _get_signature(stat)
    return signature if signature[1] < time.time_ns() - _TIMESTAMP_RESOLUTION_NS else None


def _get_signature(stat: os.stat_result) -> Signature:
    # A copy can preserve the modification time, but not the status change time.
    return stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns)


@dataclass(frozen=True, slots=True)
class _SavedFile:
    path: Path
    origin: str  # for `Revision.file`
    author: str | None  # None for this user
    stat: os.stat_result
    digest: str
    content: LabelMeFile


class _ReviewImporter:
    def __init__(self, state: DatasetState) -> None:
        self.state, self.history, self.result = state, state.history, ReviewImportResult()

    def import_inbox(self) -> None:
        directory = self.state.directory / REVIEW_DIRECTORY
        previous_entries, entries = self.state.index.review_files, {}
        for name in list_review_files(directory):
            entry, path = previous_entries.get(name), f"{directory}/{name}"
            if entry and is_unchanged(path, entry):
                entries[name] = entry
                continue
            uid = entry.uid if entry else ""
            try:
                saved = _read_saved_file(Path(path), f"{REVIEW_DIRECTORY}/{name}", None)
                image, snapshot, is_embedded = self._identify(saved, name, entry)
                uid = image.uid
                entry, errors = self._import_file(saved, image, snapshot, is_embedded=is_embedded)
            except RcodError as error:
                errors = [str(error)]
            self.result.skipped += (SkippedFile(path, message) for message in errors)
            if errors:
                self.result.invalid_files[name] = uid
                # The snapshot is still needed if the file is repaired by an editor that drops it.
                entry = entry and replace(entry, signature=None, digest="")
            if entry:
                entries[name] = entry
        self.state.index.review_files = entries

    def import_directory(self, directory: Path) -> None:
        if is_managed_dataset(directory):
            directory /= REVIEW_DIRECTORY
        names = list(list_review_files(directory))
        if not (names or (directory / MARKER_FILE).is_file()):  # a shard may be empty
            problem = "has no review file" if directory.is_dir() else "is not a directory"
            raise RcodError(f"{directory}: {problem}. Pass a review directory to --import.")
        root = directory.resolve()
        if root == (self.state.directory / REVIEW_DIRECTORY).resolve():
            return
        author = root.parent.name if root.name == REVIEW_DIRECTORY else root.name
        for name in names:
            try:
                saved = _read_saved_file(directory / name, (root / name).as_posix(), author)
                image, snapshot, is_embedded = self._identify(saved, name, None)
                _, errors = self._import_file(saved, image, snapshot, is_embedded=is_embedded)
            except RcodError as error:
                errors = [str(error)]
            self.result.skipped += (SkippedFile(str(directory / name), text) for text in errors)

    @cached_property
    def _images(self) -> dict[str, ImageFields]:
        """Every image by `uid`. A pruned one still receives revisions, in case it returns."""
        return {
            **self.history.records,
            **{image.uid: image for image in self.state.images.values()},
        }

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self.state.images)

    def _identify(
        self, saved: _SavedFile, name: str, entry: ReviewFileEntry | None
    ) -> tuple[ImageFields, StagedSnapshot, bool]:
        """Return the file's image, its snapshot, and whether the file itself contains that."""
        snapshot, name = None, name[: -len(".json")]
        with suppress(msgspec.ValidationError):
            snapshot = msgspec.convert(saved.content.rcod, StagedSnapshot)
        # "Keep previous annotation", or a copy under another name, carries over a foreign snapshot.
        if snapshot and normalize_name(get_stem(snapshot.key)) != normalize_name(get_stem(name)):
            snapshot = None if self._name_index.find(name) else snapshot
        staged = entry and msgspec.json.decode(entry.snapshot, type=StagedSnapshot)
        if snapshot and (image := self._find_staged_image(snapshot)):
            if not (entry and staged) or entry.uid == image.uid or staged.key == snapshot.key:
                return image, snapshot, True
            snapshot = None
        if snapshot and snapshot.digest:
            raise RcodError(
                f"{saved.path}: was staged for an image that this dataset does not contain. "
                "Import it into its own dataset, or delete it."
            )
        if entry and staged and entry.uid in self._images:
            return self._images[entry.uid], snapshot or staged, snapshot is not None
        keys = self._name_index.find(name)
        if len(keys) != 1:
            raise RcodError(
                f"{saved.path}: matches {len(keys)} images in the dataset, expected exactly 1. "
                "Move it back to where it was staged, or delete it."
            )
        image = self.state.images[keys[0]]
        return image, snapshot or self._build_proposal_snapshot(image), snapshot is not None

    def _find_staged_image(self, snapshot: StagedSnapshot) -> ImageFields | None:
        if not snapshot.uid:
            uid = get_version_1_uid(snapshot.key)
            return self._images.get(uid) or self.state.images.get(snapshot.key)
        image = self._images.get(snapshot.uid)
        if image and (snapshot.digest == image.digest or snapshot.digest in self.history.digests):
            return image
        # It was staged from another conversion of the same source.
        keys = self._name_index.find(snapshot.key)
        images = (self.state.images[key] for key in keys)
        return next((image for image in images if image.digest == snapshot.digest), None)

    def _build_proposal_snapshot(self, image: ImageState) -> StagedSnapshot:
        state = self.state.without_revisions()
        return build_snapshot(state, image, resolve_image(state, image))

    def _import_file(
        self, saved: _SavedFile, image: ImageFields, snapshot: StagedSnapshot, *, is_embedded: bool
    ) -> tuple[ReviewFileEntry, list[str]]:
        """Return the file's index entry, and a message for each of its invalid shapes."""
        revision = None
        errors: list[str] = []
        has_edits = is_edited(saved.content, snapshot)
        if has_edits:
            revision_id = compute_revision_id(
                saved.content, image.uid, snapshot if is_embedded else None
            )
            revision, errors = self._import_edit(saved, image, snapshot, revision_id)
        current = self.history.get_current_revision(image.uid)
        shown_id = revision.id if revision else self._get_parent_id(image.uid, snapshot)
        is_conflict = revision is not None and revision.is_conflict
        if current and shown_id != current.id and not (is_conflict or saved.author):
            self.result.outdated_files.append(str(saved.path))
            errors = []
        entry = ReviewFileEntry(
            signature=get_trusted_signature(saved.stat),
            digest=saved.digest,
            uid=image.uid,
            snapshot=Raw(msgspec.json.encode(snapshot)),
            is_edited=has_edits,
            revision_id=revision.id if revision else "",
        )
        return entry, [] if is_conflict else errors

    def _import_edit(
        self, saved: _SavedFile, image: ImageFields, snapshot: StagedSnapshot, revision_id: str
    ) -> tuple[Revision | None, list[str]]:
        """Return the revision that the edit equals, after adding it if it is new."""
        revisions = self.history.revisions.get(image.uid, [])
        known = next(
            (
                revision
                for revision in revisions
                if revision.id == revision_id or saved.digest in (revision.version_1_digests or ())
            ),
            None,
        )
        if known and not (known.has_invalid_shape or saved.author):
            return known, []
        edit, errors = self._parse_revision(saved, image, snapshot, revision_id)
        if saved.author:
            self.result.external_edits.append(edit)
        if known:
            return known, errors
        current, content = self.history.get_current_revision(image.uid), get_content(edit)
        parent = self.history.get_revision(image.uid, edit.parent)
        if content == get_content(parent) and edit.resolves == (parent.resolves if parent else ()):
            return None, errors
        if current and edit.parent not in (current.id, current.restores):
            equal = [revision for revision in revisions if get_content(revision) == content]
            if equal:
                return equal[-1], errors
            edit = replace(edit, is_conflict=not _is_further_edit(edit, current))
        if current:
            edit = replace(edit, resolves=tuple(sorted({*edit.resolves, *current.resolves})))
        add_revision(self.state, edit)
        self.result.revisions.append(edit)
        return edit, errors

    def _parse_revision(
        self, saved: _SavedFile, image: ImageFields, snapshot: StagedSnapshot, revision_id: str
    ) -> tuple[Revision, list[str]]:
        size = saved.content.image_width or 0, saved.content.image_height or 0
        if isinstance(image, ImageState):
            size = image.analysis.width, image.analysis.height
        submission, errors = parse_submission(
            saved.content,
            saved.path,
            snapshot,
            size_wh=size,
            labels=image.labels,
            classes=self.state.classes,
        )
        submission = replace(submission, parent=self._get_parent_id(image.uid, snapshot))
        revision = build_revision(self.history, image.uid, submission)
        return replace(
            revision,
            id=revision_id,
            author=saved.author or revision.author,
            time=format_time(saved.stat.st_mtime),
            file=saved.origin,
            file_times=(saved.stat.st_mtime_ns, _get_signature(saved.stat)[1]),
        ), errors

    def _get_parent_id(self, uid: str, snapshot: StagedSnapshot) -> str:
        if not snapshot.from_decision:
            return snapshot.parent
        revisions = reversed(self.history.revisions.get(uid, ()))
        return next((item.id for item in revisions if item.version_1_digests is not None), "")


def _read_saved_file(path: Path, origin: str, author: str | None) -> _SavedFile:
    try:
        stat = path.stat()
    except OSError as error:
        raise RcodError(f"{path}: cannot be read ({error.strerror}).") from error
    data = read_bytes(path, limit_mb=MAX_LABELME_MB)
    if re.search("[\ud800-\udfff]", origin):
        raise RcodError(f"{ascii(origin)[1:-1]}: its path is not valid UTF-8. Rename it.")
    return _SavedFile(
        path, origin, author, stat, compute_short_digest(data), parse_labelme(data, path)
    )


def _is_further_edit(edit: Revision, current: Revision) -> bool:
    """Return whether `edit` continues the file that `current` was imported from.

    Another annotator's copy can overwrite that file. It is recognised if it was saved before the
    file arrived, or if it was copied here while the file was saved here.
    """
    (saved_time, arrival_time), (previous_saved_time, previous_arrival_time) = (
        edit.file_times,
        current.file_times,
    )
    was_saved_here = 0 < previous_arrival_time <= previous_saved_time + _MAX_SAVE_DURATION_NS
    return (
        (edit.file, edit.parent) == (current.file, current.parent)
        and saved_time >= previous_arrival_time
        and not (was_saved_here and arrival_time > saved_time + _MAX_SAVE_DURATION_NS)
    )
