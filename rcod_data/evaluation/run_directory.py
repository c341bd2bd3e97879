"""The parts of a run directory that need no torch: its seeds, detections and training images."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError
from rcod_data.evaluation.detections import Detection
from rcod_data.evaluation.stored_results import (
    covers_split,
    identify_images,
    read_manifest,
    write_stored_results,
)
from rcod_data.io.files import compute_short_digest, write_file
from rcod_data.io.reading import parse_json, read_bytes, read_json

RUN_FILE = "run.json"
RUN_FORMAT = 1
TRAINING_DIGESTS_FILE = "training-images.json"
ZERO_SHOT_FILE = "zero-shot.json"
"""Marks a directory that has an untuned checkpoint's detections in the layout of a run."""

_DETECTIONS_DIRECTORY = "detections"


class RunHeader(msgspec.Struct, frozen=True, kw_only=True):
    """The part of `run.json` that every release can read."""

    rcod_run_format: int
    seed_folders: tuple[str, ...] = ()  # of a --seeds run; each is a complete run


class ModelCost(msgspec.Struct, frozen=True, kw_only=True):
    """The size of a seed's model and the memory of its training, where they were measured."""

    parameters: int | None = None
    flops: int | None = None
    peak_memory_bytes: int | None = None


class _RunOrigin(msgspec.Struct):
    dataset: str = ""


def is_run_directory(path: Path) -> bool:
    """Return whether `path` is a run, or holds the detections of `rcod eval --model`."""
    return (path / RUN_FILE).is_file() or (path / ZERO_SHOT_FILE).is_file()


def read_run_file(run: Path) -> bytes:
    """Return the content of the `run.json` of `run`.

    Raises:
        RcodError: If it is missing, invalid or of a later format.
    """
    file = run / RUN_FILE
    if not file.is_file():
        raise RcodError(f"{run}: is not a run (it has no {RUN_FILE}). Run `rcod train` first.")
    data = read_bytes(file)
    if parse_json(data, RunHeader, file, "a run's settings").rcod_run_format > RUN_FORMAT:
        raise RcodError(f"{file}: was written by a later release. Upgrade rcod to open it.")
    return data


def list_seed_directories(run: Path) -> list[Path]:
    """Return the directory of each seed: `run` itself, unless it was made with --seeds."""
    if (run / ZERO_SHOT_FILE).is_file():
        return [run]
    header = parse_json(read_run_file(run), RunHeader, run / RUN_FILE, "a run's settings")
    return [run / Path(name).name for name in header.seed_folders] or [run]


def get_training_dataset(run: Path) -> Path | None:
    """Return the absolute path that the dataset of `run` had in training, if it has one."""
    file = run / RUN_FILE
    dataset = read_json(file, _RunOrigin, "a run's settings").dataset if file.is_file() else ""
    return Path(dataset) if dataset else None


def write_training_digests(run: Path, digests: Iterable[str]) -> None:
    """Record the `compute_file_digest` of every image that `run` is trained on."""
    write_file(run / TRAINING_DIGESTS_FILE, msgspec.json.encode(sorted(set(digests))))


def read_training_digests(run: Path) -> set[str]:
    """Return the digests of the training images of `run`. Release 0.1.0 recorded none."""
    file = run / TRAINING_DIGESTS_FILE
    return read_json(file, set[str], "a list of image digests") if file.is_file() else set()


def read_model_cost(seed_directory: Path, results_path: Path) -> ModelCost:
    """Return what the seed's `outcome.json` and the manifest of `results_path` record."""
    file = seed_directory / "outcome.json"
    cost = read_json(file, ModelCost, "a run's outcome") if file.is_file() else ModelCost()
    if (manifest := read_manifest(results_path)) and manifest.parameters:
        return msgspec.structs.replace(cost, parameters=manifest.parameters, flops=manifest.flops)
    return cost


def get_results_path(run: Path, split_name: str) -> Path:
    """Return the results file for the split `split_name` of the run's own dataset."""
    return run / _DETECTIONS_DIRECTORY / f"{Path(split_name).name}.json"


def list_results(seed_directory: Path, split_name: str) -> list[Path]:
    """Return a seed's results files for `split_name` of any dataset, its own dataset's first."""
    default_path = get_results_path(seed_directory, split_name)
    other_paths = sorted(default_path.parent.glob(f"{glob.escape(default_path.stem)}-*.json"))
    return [path for path in (default_path, *other_paths) if path.is_file()]


def locate_results(seed_directory: Path, split: Split) -> Path | None:
    """Return the seed's results file that covers `split`, preferably one made in its dataset."""
    dataset = str(split.dataset.resolve())
    paths = [path for path in list_results(seed_directory, split.name) if covers_split(path, split)]
    return max(paths, key=lambda path: get_results_dataset(path) == Path(dataset), default=None)


def get_results_dataset(results_path: Path) -> Path | None:
    """Return the absolute path of the dataset that a seed's results file was made on."""
    manifest = read_manifest(results_path)
    return Path(manifest.dataset) if manifest else get_training_dataset(results_path.parent.parent)


def find_results(run: str | Path, split: Split) -> Path:
    """Return the results file of `run` for `split`; for a --seeds run, the first seed's.

    Raises:
        RcodError: If `run` is not a run, or has no detections for some images of `split`.
    """
    if path := locate_results(list_seed_directories(Path(run))[0], split):
        return path
    source = "--model NAME -o" if Path(run, ZERO_SHOT_FILE).is_file() else "--run"
    raise RcodError(
        f"{run}: has no detections for the images and classes now in {split.file}. Make them "
        f"with: rcod eval {split.dataset} {source} {run} --split {split.name}"
    )


def write_results(
    run: Path,
    split: Split,
    detections: Sequence[Detection],
    *,
    parameters: int | None = None,
    flops: int | None = None,
) -> Path:
    """Store one seed's detections, replacing only those for the same split of the same dataset.

    Args:
        run: The seed's directory.
        split: The split that `detections` were made on.
        detections: The detections, with the ids of `split`.
        parameters: The model's parameter count, for `rcod compare`.
        flops: The model's FLOPs, for `rcod compare`.

    Returns:
        The path of the results file, as `select_results_path` gives it.
    """
    path = select_results_path(run, split)
    write_stored_results(path, split, detections, parameters, flops)
    return path


def select_results_path(run: Path, split: Split) -> Path:
    """Return the file in one seed's `run` that new detections on `split` are written to."""
    dataset, images = split.dataset.resolve(), identify_images(split)
    for path in list_results(run, split.name):
        manifest, is_same_path = read_manifest(path), get_results_dataset(path) == dataset
        # Another dataset can take over a path, and a dataset can move.
        if is_same_path and (not manifest or manifest.count_shared_images(images)):
            return path
        if covers_split(path, split) and (not manifest or len(manifest.images) == len(images)):
            return path
    default_path = get_results_path(run, split.name)
    if not default_path.exists() and get_training_dataset(run) in (None, dataset):
        return default_path
    digest = compute_short_digest(msgspec.json.encode([str(dataset), images]))[:8]
    return default_path.with_stem(f"{default_path.stem}-{dataset.name[:60]}-{digest}")
