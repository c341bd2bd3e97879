"""Writing one annotator's part of the queue to a directory of its own."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rcod_data.dataset.annotations import ResolvedAnnotations
from rcod_data.dataset.review_file_builder import build_snapshot
from rcod_data.dataset.review_import import list_review_files
from rcod_data.dataset.state import DatasetState
from rcod_data.errors import RcodError
from rcod_data.io.files import write_file
from rcod_data.io.output_directory import MARKER_FILE, require_output_directory
from rcod_data.progress import track_progress
from rcod_data.review.staging import ReviewFileWriter, StagingResult


def parse_shard(shard: str | tuple[int, int]) -> tuple[int, int]:
    """Return the index and the count of a shard given as "I/N" or as a pair.

    Raises:
        RcodError: Unless 1 <= I <= N.
    """
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise RcodError(f"--shard must be I/N with 1 <= I <= N, such as 1/3, got {text!r}.")
    return int(match[1]), int(match[2])


def write_shard(
    state: DatasetState,
    resolved: Mapping[str, ResolvedAnnotations],
    keys: Sequence[str],
    directory: Path,
    shard: tuple[int, int],
) -> StagingResult:
    """Stage the images `keys` in `directory`. A review file that exists there is never changed.

    Args:
        state: The dataset.
        resolved: Its annotations.
        keys: The images of the shard.
        directory: A new or empty directory, or the output of a previous call for the same shard.
        shard: The index and the count of the shard.

    Returns:
        What LabelMe will show.

    Raises:
        RcodError: If `directory` has other content or cannot be written.
    """
    description = f"shard {shard[0]}/{shard[1]} of {state.settings.name}"
    marker_path, marker = directory / MARKER_FILE, description.encode()
    is_managed = marker_path.is_file() and marker_path.read_bytes() == marker
    require_output_directory(directory, description, is_managed=is_managed)
    write_file(marker_path, marker, durable=False)
    writer = ReviewFileWriter(state, directory)
    existing_names = {name.partition("/")[2]: name for name in list_review_files(directory)}
    suggestion_count, skipped = 0, []
    for key in track_progress(keys, len(keys), "Staging"):
        snapshot = build_snapshot(state, state.images[key], resolved[key])
        name = next(writer.generate_names(key, resolved[key]))
        name = existing_names.get(name.partition("/")[2], name)
        if not (directory / name).exists():
            writer.write_review_file(name, resolved[key], snapshot)
        skipped += writer.write_image(name, state.images[key])
        suggestion_count += sum(item.suggested for item in snapshot.boxes)
    writer.write_labels()
    return StagingResult(len(keys) - len(skipped), suggestion_count, skipped)
