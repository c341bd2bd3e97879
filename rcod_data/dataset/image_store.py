"""The dataset's image files: in their split's directory, or in `held/` while not exported."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from itertools import batched
from pathlib import Path

from msgspec.structs import replace

from rcod_data.dataset.annotations import ResolvedAnnotations
from rcod_data.dataset.backups import back_up_modified_file
from rcod_data.dataset.file_index import ImageEntry, Signature, get_signature
from rcod_data.dataset.history import ImageFields
from rcod_data.dataset.state import DatasetState, ImageState, list_unrecovered_records
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError
from rcod_data.io.files import copy_file
from rcod_data.io.images import materialize_image
from rcod_data.io.paths import is_safe_relative_path
from rcod_data.parallel import map_threads
from rcod_data.records import SPLITS

HELD_DIRECTORY = "held"
_STAGING_DIRECTORY = ".rcod-images"
_IMAGES_PER_TASK = 16
_logger = logging.getLogger(__name__)


def get_relative_path(image: ImageFields, *, is_exported: bool) -> str:
    """Return the POSIX path of `image` in the dataset directory."""
    path = f"{image.split}/{image.file_name}" if image.split else image.file_name
    return path if is_exported else f"{HELD_DIRECTORY}/{path}"


def find_image_path(state: DatasetState, image: ImageFields) -> Path:
    """Return the path of the dataset's copy of `image`, whether or not it is exported."""
    path = state.directory / get_relative_path(image, is_exported=bool(image.split))
    return path if path.exists() else state.directory / get_relative_path(image, is_exported=False)


def find_intact_copy(state: DatasetState, image: ImageFields) -> Path | None:
    """Return `find_image_path` if that file still has the content that rcod stored."""
    path = find_image_path(state, image)
    if not path.is_file():
        return None
    entry = state.index.images.get(path.relative_to(state.directory).as_posix())
    if entry and entry.converted_digest:
        digest = entry.converted_digest if entry.source_digest == image.digest else ""
    elif not entry and isinstance(image, ImageState) and _is_converted(image):
        return path
    else:
        digest = image.digest
    return path if compute_file_digest(path) == digest else None


def _is_converted(image: ImageState) -> bool:
    """Return whether the dataset's copy is re-encoded, to apply EXIF or to change the format."""
    source_suffix = os.path.splitext(image.source_path or image.file_name)[1]
    return image.analysis.rotated or not image.file_name.endswith(source_suffix)


class ImageStore:
    """Makes the image files of a dataset, and `state.index.images`, agree with its state."""

    def __init__(self, state: DatasetState, resolved: Mapping[str, ResolvedAnnotations]) -> None:
        self._state, self._root = state, f"{state.directory}/"
        self._targets = {
            get_relative_path(image, is_exported=resolved[key].export_status == "exported"): image
            for key, image in state.images.items()
        }
        self._modified_paths: set[str] = set()  # their content is not what rcod stored
        self._previous_entries = state.index.images
        self._entries = state.index.images = self._identify_files()

    def add_images(self, *, link: bool | None, jobs: int | None) -> None:
        """Write each missing or outdated image, from the source or from its previous location.

        The parameters are as in `write_dataset`. An image that neither has is logged.
        """
        paths = [path for path in self._targets if not self._is_current(path, link=link)]
        for path in paths:
            if not is_safe_relative_path(path):
                raise RcodError(f"{self._state.history.path}: {path!r} is outside the dataset.")
        copies = {entry.source_digest: path for path, entry in self._entries.items()}
        staging_directory = self._state.directory / _STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        for directory in {os.path.dirname(path) for path in paths}:
            os.makedirs(self._root + directory, exist_ok=True)

        # An existing file is replaced last, since it may be another image's previous location.
        write_paths = {
            path: f"{_STAGING_DIRECTORY}/{index}{os.path.splitext(path)[1]}"
            if path in self._entries or path in self._modified_paths
            else path
            for index, path in enumerate(paths)
        }

        def write_batch(batch: tuple[str, ...]) -> list[ImageEntry | None]:
            return [
                self._write_image(path, write_paths[path], copies, bool(link)) for path in batch
            ]

        batches = list(batched(paths, _IMAGES_PER_TASK, strict=False))
        entries = list(map_threads(write_batch, batches, jobs, "Storing images"))
        unavailable_paths = []
        for path, entry in zip(paths, (e for batch in entries for e in batch), strict=True):
            if entry is None:
                unavailable_paths.append(path)
                continue
            if path in self._modified_paths and not self._has_content(path, entry):
                back_up_modified_file(self._state.directory, path, "Replace it in the source.")
            if write_paths[path] != path:
                os.replace(self._root + write_paths[path], self._root + path)
            self._entries[path] = entry
        shutil.rmtree(staging_directory, ignore_errors=True)
        if unavailable_paths:
            _logger.warning(
                "%s: %d images are missing or modified (%s), and cannot be rebuilt because their "
                "source is missing or changed. Run `rcod masks2boxes` again.",
                self._state.directory,
                len(unavailable_paths),
                ", ".join(unavailable_paths[:5]) + (", ..." if unavailable_paths[5:] else ""),
            )

    def remove_orphaned_images(self) -> None:
        """Delete the files that rcod stored at paths where no image belongs any more."""
        retained = {record.digest for record in list_unrecovered_records(self._state)}
        for path in self._entries.keys() - self._targets.keys():
            if self._entries[path].source_digest not in retained:
                os.unlink(self._root + path)
                del self._entries[path]
        for path in (self._modified_paths & self._previous_entries.keys()) - self._targets.keys():
            back_up_modified_file(self._state.directory, path, "Replace it in the source.")
            os.unlink(self._root + path)

    def _identify_files(self) -> dict[str, ImageEntry]:
        """Return an entry for each file that rcod stored, and collect the modified ones."""
        entries = {}
        images_by_name = {image.file_name: image for image in self._state.images.values()}
        for path, signature in self._list_files():
            entry = self._previous_entries.get(path)
            if entry and entry.signature == signature:
                entries[path] = entry
                continue
            file_name = path.removeprefix(f"{HELD_DIRECTORY}/").split("/", 1)[-1]
            image = self._targets.get(path) or images_by_name.get(file_name)
            if not (entry or image):
                continue
            digest = compute_file_digest(self._root + path)
            if entry and digest == (entry.converted_digest or entry.source_digest):
                entries[path] = replace(entry, signature=signature)
            elif (image and digest == image.digest) or (
                not entry and digest in self._state.history.digests
            ):
                entries[path] = ImageEntry(signature, digest)
            elif not entry and image and _is_converted(image) and not self._has_source(image):
                entries[path] = ImageEntry(signature, image.digest, digest)
            else:
                self._modified_paths.add(path)
        return entries

    def _list_files(self) -> Iterator[tuple[str, Signature]]:
        for name in (*SPLITS, HELD_DIRECTORY):
            for directory, _, file_names in os.walk(self._root + name):
                prefix = directory.removeprefix(self._root).replace(os.sep, "/")
                for file_name in file_names:
                    if signature := get_signature(f"{directory}/{file_name}"):
                        yield f"{prefix}/{file_name}", signature

    def _is_current(self, path: str, *, link: bool | None) -> bool:
        image, entry = self._targets[path], self._entries.get(path)
        if entry is None or entry.source_digest != image.digest:
            return False
        if link is None or entry.converted_digest or image.key not in self._state.verified_keys:
            return True
        stat, source_stat = os.stat(self._root + path), os.stat(image.source_path)
        return stat.st_dev != source_stat.st_dev or link == os.path.samestat(stat, source_stat)

    def _has_source(self, image: ImageState) -> bool:
        return image.key in self._state.verified_keys or (
            os.path.isfile(image.source_path)
            and compute_file_digest(image.source_path) == image.digest
        )

    def _has_content(self, path: str, entry: ImageEntry) -> bool:
        digest = entry.converted_digest or entry.source_digest
        return compute_file_digest(self._root + path) == digest

    def _write_image(
        self, path: str, write_path: str, copies: Mapping[str, str], link: bool
    ) -> ImageEntry | None:
        image, target = self._targets[path], self._root + write_path
        copy_path = None if image.key in self._state.verified_keys else copies.get(image.digest)
        converted_digest = ""
        if copy_path:
            copy_file(self._root + copy_path, target, link=copy_path not in self._targets)
            converted_digest = self._entries[copy_path].converted_digest
        elif not self._has_source(image):
            return None
        elif _is_converted(image):
            materialize_image(image.source_path, target, reencode=image.analysis.rotated)
            converted_digest = compute_file_digest(target)
        else:
            copy_file(image.source_path, target, link=link)
        signature = get_signature(target)
        assert signature
        return ImageEntry(signature, image.digest, converted_digest)
