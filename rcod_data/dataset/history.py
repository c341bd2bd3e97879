"""`history.jsonl`: the append-only log of everything that cannot be computed again."""

import codecs
import os
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from rcod_data.dataset.settings import DatasetSettings
from rcod_data.errors import RcodError
from rcod_data.io.files import convert_write_errors, write_file
from rcod_data.records import ClassLabel, LabelledBox, MaskAnalysis
from rcod_data.sources.categories import CategoryTable

FORMAT_VERSION = 2
HISTORY_FILE = "history.jsonl"


class ImageFields(Struct, omit_defaults=True, kw_only=True, gc=False):
    """The attributes of an image that the history records."""

    uid: str  # constant across renames and re-encodings
    key: str  # the relative path in the source, without the suffix
    digest: str  # of the source file; empty if a migration found no file
    source_split: str = ""
    split: str = ""  # empty for an image that --split-from does not list
    id: int = 0  # the COCO image id in `split`
    file_name: str = ""
    labels: tuple[ClassLabel, ...] = ()  # from the file name or --labels
    no_box_reason: str = ""  # COD10K's "NonCAM" or "Other"
    exclusion: str = ""  # the reason for which a command excluded the image
    is_missing: bool = False  # the last conversion did not find it in the source


class ImageRecord(ImageFields, kw_only=True, gc=False):
    """One version of an image's attributes. The last record of a `uid` applies."""

    is_pruned: bool = False
    analysis: MaskAnalysis | None = None  # set if it is missing, since no rerun could compute it


class Revision(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """The complete review state of one image after one edit."""

    id: str
    image: str  # the image's `uid`
    parent: str = ""  # the revision that the annotator was shown, or "" for the proposals
    author: str
    time: str  # ISO 8601, in UTC
    width: int  # of the image that `boxes` refer to
    height: int
    mask_fingerprint: str
    instances_fingerprint: str = ""
    boxes: tuple[LabelledBox, ...] = ()  # labelled only where an annotator chose the class
    boxes_confirmed: bool = False  # if not, `boxes` only locate the chosen classes
    excluded: bool = False
    has_invalid_shape: bool = False
    is_deferred: bool = False  # left for LabelMe
    is_conflict: bool = False  # stored, but did not become current
    resolves: tuple[str, ...] = ()  # the conflicts that it or an ancestor resolved
    restores: str | None = None  # for an undo, the revision that it repeats
    file: str = ""  # the review file that it was imported from
    file_times: tuple[int, int] = (0, 0)  # when that file was saved and when it arrived, in ns
    version_1_digests: tuple[str, ...] | None = None  # of the files that format 1 had imported


class _Event(Struct, omit_defaults=True, kw_only=True, gc=False):
    """One line. A conversion is a single line, so it applies completely or not at all."""

    format_version: int | None = None
    settings: DatasetSettings | None = None
    classes: CategoryTable | None = None
    images: tuple[ImageRecord, ...] = ()
    revision: Revision | None = None


_DECODER = msgspec.json.Decoder(_Event)
_ENCODER = msgspec.json.Encoder()


class _VersionHeader(Struct):
    format_version: int


def read_format_version(data: bytes, path: Path) -> int:
    """Return the `format_version` of the JSON object `data`, which is from the file `path`.

    Raises:
        RcodError: If the version is newer than this release reads.
        ValueError: If `data` has no version.
    """
    version = msgspec.json.decode(data, type=_VersionHeader).format_version
    if version > FORMAT_VERSION:
        raise RcodError(
            f"{path}: has format version {version}, but this rcod reads versions up to "
            f"{FORMAT_VERSION}. Upgrade rcod. Nothing was changed."
        )
    return version


class History:
    """The content of a history file, and the additions that `flush` has yet to append.

    Attributes:
        path: The history file, which may not exist yet.
        size: The number of its bytes that have been read or written.
        records: The last record of each image by `uid`, in order of first appearance.
        revisions: All revisions of each image by `uid`, oldest first.
        digests: The content digest of every version of every image.
        image_ids: The id that each image has or had in a split, by split and `uid`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.records: dict[str, ImageRecord] = {}
        self.revisions: dict[str, list[Revision]] = {}
        self.digests: set[str] = set()
        self.image_ids: dict[tuple[str, str], int] = {}
        self._max_ids: Counter[str] = Counter()
        self._settings = _ENCODER.encode(DatasetSettings())
        self._classes = _ENCODER.encode(CategoryTable())
        self._line_count = 0
        self._pending_records: dict[str, ImageRecord] = {}
        self._pending_revisions: list[Revision] = []

    def get_settings(self) -> DatasetSettings:
        """Return a copy of the recorded settings."""
        return msgspec.json.decode(self._settings, type=DatasetSettings)

    def get_classes(self) -> CategoryTable:
        """Return a copy of the recorded category table."""
        return msgspec.json.decode(self._classes, type=CategoryTable)

    def get_current_revision(self, uid: str) -> Revision | None:
        """Return the last revision of the image `uid` that is not a conflict, if any."""
        for revision in reversed(self.revisions.get(uid, ())):
            if not revision.is_conflict:
                return revision
        return None

    def get_revision(self, uid: str, revision_id: str) -> Revision | None:
        """Return the revision `revision_id` of the image `uid`, or None if it has no such one."""
        revisions = self.revisions.get(uid, ())
        return next((revision for revision in revisions if revision.id == revision_id), None)

    def list_conflicts(self, uid: str) -> list[Revision]:
        """Return the conflicting revisions of the image `uid` that are not resolved."""
        conflicts = [revision for revision in self.revisions.get(uid, ()) if revision.is_conflict]
        current = self.get_current_revision(uid) if conflicts else None
        resolved_ids = current.resolves if current else ()
        return [conflict for conflict in conflicts if conflict.id not in resolved_ids]

    def allocate_image_id(self, split: str, uid: str) -> int:
        """Return the id of the image `uid` in `split`: its previous one, or an unused one."""
        if (split, uid) not in self.image_ids:
            self._max_ids[split] += 1
            self.image_ids[split, uid] = self._max_ids[split]
        return self.image_ids[split, uid]

    def add_record(self, record: ImageRecord) -> None:
        """Apply `record`, and queue it for `flush`."""
        self._apply_record(record)
        self._pending_records[record.uid] = record

    def add_revision(self, revision: Revision) -> None:
        """Apply `revision`, and queue it for `flush`. Every review reaches the history this way."""
        self.revisions.setdefault(revision.image, []).append(revision)
        self._pending_revisions.append(revision)

    def flush(self, settings: DatasetSettings, classes: CategoryTable) -> None:
        """Append the queued additions, with `settings` and `classes` if they changed, and fsync.

        The caller holds the dataset's lock, and has read the file to its end under that lock.

        Raises:
            RcodError: If the file cannot be written.
        """
        encoded_settings, encoded_classes = _ENCODER.encode(settings), _ENCODER.encode(classes)
        update = _Event(
            settings=settings if encoded_settings != self._settings else None,
            classes=classes if encoded_classes != self._classes else None,
            images=tuple(self._pending_records.values()),
        )
        events = [] if self.size else [_Event(format_version=FORMAT_VERSION)]
        events += [] if update == _Event() else [update]
        events += (_Event(revision=revision) for revision in self._pending_revisions)
        if events:
            self._append(_ENCODER.encode_lines(events))
        self._line_count += len(events)
        self._settings, self._classes = encoded_settings, encoded_classes
        self._pending_records, self._pending_revisions = {}, []

    def read_new_events(self) -> set[str] | None:
        """Apply the lines that follow `size`. A truncated last line is ignored.

        Returns:
            The `uid` of each image with a new revision, or None if more than revisions changed.

        Raises:
            RcodError: If the file is unreadable, has a newer format, or has a corrupt line.
        """
        try:
            with self.path.open("rb") as file:
                file.seek(self.size)
                lines = file.readlines()
        except FileNotFoundError:
            return set()
        except OSError as error:
            raise RcodError(f"{self.path}: cannot be read ({error.strerror}).") from error
        uids, has_only_revisions = set(), True
        for index, line in enumerate(lines):
            data = line.removeprefix(codecs.BOM_UTF8).strip() or b"{}"
            try:
                if data.startswith(b'{"format_version"'):
                    read_format_version(data, self.path)
                event = _DECODER.decode(data)
            except ValueError as error:  # includes msgspec's errors and invalid UTF-8
                is_last = not any(later_line.strip() for later_line in lines[index + 1 :])
                if is_last and not isinstance(error, msgspec.ValidationError):
                    break
                raise RcodError(
                    f"{self.path}: line {self._line_count + 1} is corrupt ({error}). Restore the "
                    "file from a backup, or delete that line. Nothing was changed."
                ) from error
            self._apply_event(event)
            self.size += len(line)
            self._line_count += line.endswith(b"\n")
            if event.revision:
                uids.add(event.revision.image)
            else:
                has_only_revisions = False
        return uids if has_only_revisions else None

    def _apply_event(self, event: _Event) -> None:
        if event.revision:
            self.revisions.setdefault(event.revision.image, []).append(event.revision)
            return
        if event.settings:
            self._settings = _ENCODER.encode(event.settings)
        if event.classes:
            self._classes = _ENCODER.encode(event.classes)
        for record in event.images:
            self._apply_record(record)

    def _apply_record(self, record: ImageRecord) -> None:
        self.records[record.uid] = record
        self.digests.add(record.digest)
        self.image_ids[record.split, record.uid] = record.id
        self._max_ids[record.split] = max(self._max_ids[record.split], record.id)

    def _append(self, data: bytes) -> None:
        if not self.size:
            write_file(self.path, data)
        else:
            with convert_write_errors(self.path), self.path.open("r+b") as file:
                file.seek(self.size - 1)
                data = data if file.read(1) == b"\n" else b"\n" + data
                file.truncate(self.size)  # removes the remainder of an interrupted append
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        self.size += len(data)
