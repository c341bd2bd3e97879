"""Reading a source's images and masks in parallel, except those that have not changed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rcod_data
from rcod_data.dataset.identity import SourceImage
from rcod_data.dataset.state import ImageState
from rcod_data.duplicates.exact import compute_content_digest, compute_file_digest
from rcod_data.errors import SkippedFile
from rcod_data.masks.proposals import MaskOptions, MaskPaths, propose_boxes
from rcod_data.parallel import map_processes
from rcod_data.records import MaskAnalysis
from rcod_data.sources.pairing import PairingResult

_ALGORITHM_FILES = ("masks/*.*", "io/images.py", "boxes.py", "records.py")


@dataclass(frozen=True, slots=True)
class SourceContent:
    """The images of a source, by key."""

    images: dict[str, SourceImage]
    signatures: dict[str, str]  # the values of `ImageState.input_signature`
    skipped: dict[str, SkippedFile]
    has_new_results: bool  # whether any valid image was read instead of reused

    def skip_image(self, key: str, error: SkippedFile) -> None:
        """Move the image `key` to `skipped`."""
        del self.images[key], self.signatures[key]
        self.skipped[key] = error


def read_source(
    pairing: PairingResult,
    previous_images: Mapping[str, ImageState],
    options: MaskOptions,
    *,
    link: bool,
    jobs: int | None,
) -> SourceContent:
    """Return the digest and the proposals of each valid pair of `pairing`.

    Args:
        pairing: The images with their masks.
        previous_images: The dataset's images by key. The result for one is reused if its files,
            `options` and the code and weights that computed it are unchanged.
        options: How masks become boxes.
        link: Whether the images get hard links, which changes their status-change time.
        jobs: The number of worker processes.
    """
    sign = partial(_compute_signature, salt=f"{_compute_algorithm_digest()}{options}", link=link)
    paths_by_key = {
        pair.key: MaskPaths(pair.image.path, pair.mask, pair.instances, pair.semantic)
        for pair in pairing.pairs
    }
    results: dict[str, tuple[str, str, MaskAnalysis] | SkippedFile] = {
        key: (image.input_signature, image.digest, image.analysis)
        for key, paths in paths_by_key.items()
        if (image := previous_images.get(key)) and image.input_signature == sign(paths)
    }
    changed = {key: paths for key, paths in paths_by_key.items() if key not in results}
    read = partial(_read_pair, options=options, sign=sign)
    new_results = map_processes(read, list(changed.values()), jobs, "Reading masks")
    results.update(zip(changed, new_results, strict=True))

    images, signatures = {}, {}
    skipped = {pair.key: error for pair, error in pairing.invalid_pairs}
    for key, paths in paths_by_key.items():
        if isinstance(result := results[key], SkippedFile):
            skipped[key] = result
        else:
            signatures[key], digest, analysis = result
            images[key] = SourceImage(os.path.abspath(paths.image), digest, analysis)
    return SourceContent(images, signatures, skipped, not images.keys().isdisjoint(changed))


def _read_pair(
    paths: MaskPaths, options: MaskOptions, sign: Callable[[MaskPaths], str | None]
) -> tuple[str, str, MaskAnalysis] | SkippedFile:
    signature = sign(paths) or ""  # first, so that a change during the read invalidates it
    analysis = propose_boxes(paths, options)
    if isinstance(analysis, SkippedFile):
        return analysis
    try:
        return signature, compute_file_digest(paths.image), analysis
    except OSError as error:
        return SkippedFile(paths.image, f"{paths.image}: cannot be read ({error.strerror}).")


def _compute_signature(paths: MaskPaths, *, salt: str, link: bool) -> str | None:
    """Return a digest of `salt` and of the metadata of `paths`, or None if one is unreadable.

    The inode and status-change time reveal a replacement that keeps size and modification time.
    """
    values: list[object] = [salt]
    try:
        for index, path in enumerate((paths.image, paths.mask, paths.semantic, *paths.instances)):
            if path:
                stat = os.stat(path)
                change_time = 0 if link and index == 0 else stat.st_ctime_ns
                values += index, stat.st_size, stat.st_mtime_ns, stat.st_ino, change_time
    except OSError:
        return None
    return compute_content_digest(repr(values).encode())[:16]


def _compute_algorithm_digest() -> str:
    """Return a digest of the code and the scorer's weights that turn masks into proposals."""
    root = Path(rcod_data.__file__).parent
    paths = sorted(path for pattern in _ALGORITHM_FILES for path in root.glob(pattern))
    return compute_content_digest(b"".join(path.read_bytes() for path in paths))
