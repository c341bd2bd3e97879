"""The export directory. A rerun replaces the previous export, and nothing that a user saved."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from rcod_data.coco_dataset import AnnotatedImage, require_output_outside_splits
from rcod_data.dataset.preconditions import lock_dataset_for_reading
from rcod_data.errors import RcodError
from rcod_data.io.output_directory import (
    MANIFEST_FILE,
    STAGING_DIRECTORY,
    replace_directory,
    require_output_directory,
)
from rcod_data.io.paths import is_safe_relative_path
from rcod_data.io.reading import read_json
from rcod_data.parallel import map_threads

Manifest = dict[str, int | None]
"""The relative path of every exported file, with the CRC-32 of each text file."""


class ExportWriter:
    """Writes the files of an export to `directory`, and records them in `manifest`."""

    def __init__(self, directory: Path, jobs: int | None, *, link: bool) -> None:
        self.directory = directory
        self.manifest: Manifest = {}
        self._jobs, self._link = jobs, link

    def write_text(self, relative_path: str, data: bytes) -> None:
        """Write the text file `data` to `relative_path`."""
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        self.manifest[relative_path] = zlib.crc32(data)

    def write_images(self, subdirectory: str, images: Mapping[str, AnnotatedImage]) -> None:
        """Write `images`, keyed by their new file names, to `subdirectory`."""
        directory = self.directory / subdirectory
        directory.mkdir(parents=True, exist_ok=True)

        def write_image(name: str) -> None:
            images[name].materialize(directory / name, link=self._link)

        list(map_threads(write_image, list(images), self._jobs, f"Writing {subdirectory}"))
        self.manifest |= dict.fromkeys(f"{subdirectory}/{name}" for name in images)


def _require_export_directory(dataset: Path, output: Path) -> None:
    """Raise `RcodError` unless `output` is outside `dataset`'s data and is empty or an export."""
    require_output_outside_splits(dataset, output)
    if dataset.resolve().is_relative_to(output.resolve()):
        raise RcodError(f"{output}: contains the dataset itself. Pass a new directory to -o.")
    is_managed = any((output / name).exists() for name in (MANIFEST_FILE, STAGING_DIRECTORY))
    require_output_directory(output, "an export", is_managed=is_managed)


@contextmanager
def open_export(
    dataset: Path, output: Path, jobs: int | None, *, link: bool
) -> Iterator[ExportWriter]:
    """Lock `dataset`, and yield a writer whose files replace the export in `output` atomically.

    Raises:
        RcodError: If `output` is not an export directory, or an edited file would be overwritten.
    """
    _require_export_directory(dataset, output)
    with (
        lock_dataset_for_reading(dataset, output),
        replace_directory(output, lambda: _list_previous_files(output)) as staging_directory,
    ):
        writer = ExportWriter(staging_directory, jobs, link=link)
        yield writer
        (staging_directory / MANIFEST_FILE).write_bytes(msgspec.json.encode(writer.manifest))


def _list_previous_files(output: Path) -> set[str]:
    if not (output / MANIFEST_FILE).exists():
        return set()
    manifest = read_json(output / MANIFEST_FILE, Manifest, "a valid export manifest")
    for name, checksum in manifest.items():
        if checksum is None or not is_safe_relative_path(name) or not (output / name).is_file():
            continue
        if zlib.crc32((output / name).read_bytes()) != checksum:
            raise RcodError(
                f"{output / name}: was edited after the export, and would be overwritten. "
                "Rename or delete it, or pass a new directory to -o."
            )
    return {MANIFEST_FILE, *manifest}
