"""The `train` entry point. It validates its input before importing torch, which is slow."""

import logging
from dataclasses import replace
from math import inf
from pathlib import Path

from rcod_data.coco_dataset import Split, open_split
from rcod_data.dataset import sync_dataset
from rcod_data.dataset.state import is_managed_dataset
from rcod_data.errors import RcodError, require_extra
from rcod_data.evaluation.run_directory import (
    RUN_FILE,
    list_seed_directories,
    read_training_digests,
)
from rcod_data.train.allocator import enable_huge_pages
from rcod_data.train.results import TrainingResult
from rcod_data.train.run_directory import get_model_directory, require_run_directory, run_settings
from rcod_data.train.training_set import (
    SNAPSHOT_FILE,
    TrainingSet,
    compute_image_digests,
    open_evaluation_splits,
    read_snapshot,
    read_training_set,
)
from rcod_data.train_config import Settings

_logger = logging.getLogger(__name__)


def train(
    dataset: str | Path = "rcod-dataset",
    run: str | Path = "rcod-run",
    settings: Settings | None = None,
    *,
    resume: bool = False,
    device: str = "auto",
    memory_limit: float | None = None,
) -> TrainingResult:
    """Fine-tune a detector, then evaluate it on the test split, or else on the val split.

    Args:
        dataset: A directory of COCO splits.
        run: The run directory to write.
        settings: By default those of the resumed run, or else `Settings()`.
        resume: Whether to continue the run in `run`, if there is one.
        device: "auto", "cpu", "cuda" or "cuda:N".
        memory_limit: The memory to stay within, in GB. By default it is the resumed run's, or
            else 8 on a CPU and the free memory of a GPU.

    Raises:
        RcodError: If an argument, the dataset or the model is invalid, `run` is in use or was
            started with other settings or data, or the loss is not finite.
    """
    dataset, run = Path(dataset), Path(run)
    if memory_limit is not None and not 0 < memory_limit < inf:
        raise RcodError(f"--memory-limit must be a positive number of GB, got {memory_limit}.")
    require_run_directory(run, resume=resume)
    stored_settings = run_settings(run)
    settings = settings or stored_settings or Settings()
    settings = replace(settings, model=_locate_model(settings.model), grids=tuple(settings.grids))
    if stored_settings:
        names = [name for name in ("sfr", "precision") if getattr(settings, name) == "auto"]
        settings = replace(settings, **{name: getattr(stored_settings, name) for name in names})
    # A resumed run imports no reviews: an exclusion would remove an image that it trains on.
    skipped = [] if stored_settings else sync_dataset(dataset)
    splits = open_evaluation_splits(dataset)
    inherited_digests = _read_inherited_digests(settings.model)
    training_set = _load_training_set(dataset, run, settings, splits, inherited_digests)
    enable_huge_pages()
    with require_extra("train"):
        from rcod_data.train.runner import TrainingJob, run_job
    job = TrainingJob(
        dataset=dataset,
        run=run,
        settings=replace(settings, sfr=training_set.sfr) if settings.sfr == "auto" else settings,
        training_set=training_set,
        splits=splits,
        inherited_digests=inherited_digests,
        memory_limit=memory_limit,
    )
    result = run_job(job, resume=resume, device=device)
    return replace(result, skipped=(*skipped, *result.skipped))


def _locate_model(model: str) -> str:
    """Return a local checkpoint as an absolute path, so the run resumes from any directory."""
    if run_settings(model):
        return str(get_model_directory(list_seed_directories(Path(model))[0]).resolve())
    return str(Path(model).resolve()) if Path(model).is_dir() else str(model)


def _read_inherited_digests(model: str) -> set[str]:
    """Return the digests of the images that `model` was trained on, if it belongs to a run."""
    parent = Path(model).parent
    is_run_model = Path(model).is_dir() and (parent / RUN_FILE).is_file()
    return read_training_digests(parent) if is_run_model else set()


def _load_training_set(
    dataset: Path,
    run: Path,
    settings: Settings,
    splits: dict[str, Split],
    inherited_digests: set[str],
) -> TrainingSet:
    is_started = (run / RUN_FILE).is_file()
    # Any command may import reviews into a managed dataset while a run is interrupted.
    if is_started and is_managed_dataset(dataset) and (snapshot := read_snapshot(run, dataset)):
        if snapshot.split_digest != open_split(dataset, "train").digest:
            _logger.warning("%s has changed. The run keeps its original training boxes.", dataset)
        return snapshot
    is_release_1_run = is_started and not (run / SNAPSHOT_FILE).is_file()
    if settings.keep_duplicates or is_release_1_run:
        return read_training_set(dataset, settings, splits.get("val"))
    digests = compute_image_digests(splits.values())
    if leaked_paths := [path for path, digest in digests.items() if digest in inherited_digests]:
        raise RcodError(
            f"{settings.model}: was trained on {len(leaked_paths):,} of the val or test images, "
            f"such as {leaked_paths[0]}, so the scores would be biased. Start from another "
            "--model, or add --keep-duplicates to accept that."
        )
    return read_training_set(dataset, settings, splits.get("val"), set(digests.values()) - {""})
