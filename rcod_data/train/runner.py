"""A whole `rcod train`: the run directory, each seed's training, and the final evaluation."""

import gc
import platform
import random
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import msgspec
import torch

from rcod_data import __version__
from rcod_data.coco_dataset import Split
from rcod_data.evaluation import read_results, score_detections
from rcod_data.evaluation.aggregation import MultiSeedEvaluationResult, average_seeds
from rcod_data.evaluation.run_directory import (
    RUN_FILE,
    RUN_FORMAT,
    TRAINING_DIGESTS_FILE,
    find_results,
    locate_results,
    write_results,
    write_training_digests,
)
from rcod_data.train import run_directory
from rcod_data.train.batch import collate_batch, load_samples
from rcod_data.train.distributed import DistributedContext, init_distributed
from rcod_data.train.engine import Trainer, build_trainer, train_epochs
from rcod_data.train.inference import count_flops, count_parameters, detect_split
from rcod_data.train.models.checkpoint import load_detector
from rcod_data.train.models.detector import Detector
from rcod_data.train.results import TrainingResult
from rcod_data.train.run_directory import RunRecord, SeedResult, write_json
from rcod_data.train.training_log import CHECKPOINT_FILE, log_message
from rcod_data.train.training_set import TrainingSet, write_snapshot
from rcod_data.train.transforms import build_test_transform
from rcod_data.train_config import Settings

_CLASSIFIER_INIT_IMAGE_COUNT, _CLASSIFIER_INIT_IMAGE_SIZE = 24, 480
_RECORDED_LIBRARIES = ("torch", "transformers", "hotcoco", "pillow")


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingJob:
    """The validated input of `train`."""

    dataset: Path
    run: Path
    settings: Settings
    training_set: TrainingSet
    splits: dict[str, Split]  # "val" and "test", where they exist
    inherited_digests: set[str]  # of the images that the initial model was trained on
    memory_limit: float | None


def run_job(job: TrainingJob, *, resume: bool, device: str) -> TrainingResult:
    """Train and evaluate every seed that has not finished. The arguments are as in `train`."""
    run, training_set = job.run, job.training_set
    split = job.splits.get("test") or job.splits.get("val")
    with init_distributed(device) as context, ExitStack() as stack:
        precision = context.resolve_precision(job.settings.precision)
        settings = replace(job.settings, precision=precision)
        job = replace(job, settings=settings)
        record = _build_record(job, context)
        if is_started := (run / RUN_FILE).is_file():
            run_directory.require_same_run(run, record)
            stored_limit = run_directory.read_record(run).memory_limit
            job = replace(job, memory_limit=job.memory_limit or stored_limit)
        _log_job(job, context)
        # An invalid model or memory limit must fail before it leaves a run that blocks a retry.
        trainers = [] if is_started else [_build_trainer(job, settings.seed, context)]
        context.barrier()
        if context.is_main:
            stack.enter_context(run_directory.acquire_run_directory(run, record, resume=resume))
            if not is_started:
                write_snapshot(run, job.dataset, training_set)
        context.barrier()
        outcomes, directories = [], [run / name for name in record.seed_folders] or [run]
        for seed, directory in enumerate(directories, settings.seed):
            if not (outcome := run_directory.read_outcome(directory)):
                if context.is_main:
                    _write_seed_records(job, record, seed, directory)
                trainer = trainers.pop() if trainers else _build_trainer(job, seed, context)
                outcome = train_epochs(trainer, directory, job.splits.get("val"))
                del trainer
                if len(directories) > 1:
                    gc.collect()  # the next seed needs the memory, and the model has cycles
                if context.is_main:
                    write_json(directory / run_directory.OUTCOME_FILE, outcome)
                    (directory / CHECKPOINT_FILE).unlink(missing_ok=True)
                context.barrier()
            if split and not locate_results(directory, split):
                outcome = _write_detections(job, directory, outcome, split, context)
            outcomes.append(outcome)
        scores = _score_seeds(directories, split) if split else None
        if split and scores and context.is_main:
            write_json(run / run_directory.SCORES_FILE, {"split": split.name, **vars(scores)})
    skipped = [*training_set.skipped, *(item for outcome in outcomes for item in outcome.skipped)]
    return TrainingResult(
        run=run,
        settings=settings,
        device=context.device_name,
        images=len(training_set.samples) - training_set.canvas_count,
        offline_canvases=training_set.canvas_count,
        skipped_duplicates=training_set.skipped_duplicates,
        kept_epochs=tuple(outcome.kept_epoch for outcome in outcomes),
        losses=tuple(outcome.loss for outcome in outcomes),
        peak_memory_bytes=max(outcome.peak_memory_bytes or 0 for outcome in outcomes) or None,
        split=split.name if split else None,
        scores=scores,
        skipped=tuple({item.message: item for item in skipped}.values()),
    )


def _build_record(job: TrainingJob, context: DistributedContext) -> RunRecord:
    settings = job.settings
    seeds = range(settings.seed, settings.seed + settings.seeds) if settings.seeds > 1 else ()
    versions = {name: version(name) for name in _RECORDED_LIBRARIES}
    return RunRecord(
        rcod_run_format=RUN_FORMAT,
        seed_folders=tuple(f"seed-{seed}" for seed in seeds),
        settings=settings,
        classes=job.training_set.classes,
        dataset=str(job.dataset.resolve()),
        data_fingerprint=job.training_set.fingerprint,
        device=context.device_name,
        processes=context.world_size,
        versions={"rcod": __version__, "python": platform.python_version(), **versions},
        memory_limit=job.memory_limit,
    )


def _log_job(job: TrainingJob, context: DistributedContext) -> None:
    training_set, settings = job.training_set, job.settings
    device_line = f"Device: {context.device_name}, precision: {settings.precision}"
    device_line += f", processes: {context.world_size}." if context.world_size > 1 else "."
    if context.cpu_reason:
        device_line += f" No GPU is used: {context.cpu_reason}."
    counts = {
        "training images": len(training_set.samples) - training_set.canvas_count,
        "offline canvases": training_set.canvas_count,
        "skipped copies of val or test images": training_set.skipped_duplicates,
        "invalid files": len(training_set.skipped),
        "classes": len(training_set.classes),
        **{f"{name} images": len(split.coco.images) for name, split in job.splits.items()},
    }
    summary = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    log_message(context, f"{device_line}\nData: {job.dataset}, {summary}, SFR: {settings.sfr}.")


def _build_trainer(job: TrainingJob, seed: int, context: DistributedContext) -> Trainer:
    settings = replace(job.settings, seed=seed, seeds=1)
    detector = _init_detector(job.training_set, settings)
    return build_trainer(detector, job.training_set.samples, settings, context, job.memory_limit)


def _init_detector(training_set: TrainingSet, settings: Settings) -> Detector:
    torch.manual_seed(settings.seed)
    detector = load_detector(settings.model, training_set.classes)
    samples = [sample for sample in training_set.samples if sample.boxes and not sample.is_canvas]
    count = min(len(samples), _CLASSIFIER_INIT_IMAGE_COUNT)
    image_size = min(settings.image_size, _CLASSIFIER_INIT_IMAGE_SIZE)
    images = (
        image
        for sample in random.Random(settings.seed).sample(samples, count)
        for image in load_samples([build_test_transform(sample, image_size)])[0]
    )
    labels = torch.tensor([label for sample in samples for label in sample.labels])
    detector.init_classifier(
        (collate_batch([image], detector.min_size)[:2] for image in images),
        labels.bincount(minlength=len(training_set.classes)),
    )
    if settings.tune == "adapter" and not detector.adapter:
        detector.add_adapter()
    return detector


def _write_seed_records(job: TrainingJob, record: RunRecord, seed: int, directory: Path) -> None:
    """Record the training images, and make a seed's `directory` a complete run of its own."""
    pairs = zip(job.training_set.samples, job.training_set.digests, strict=True)
    digests = job.inherited_digests | {digest for sample, digest in pairs if not sample.is_canvas}
    for target in {job.run, directory}:
        if not (target / TRAINING_DIGESTS_FILE).is_file():
            write_training_digests(target, digests)
    if directory != job.run:
        settings = replace(job.settings, seed=seed, seeds=1)
        seed_record = msgspec.structs.replace(record, settings=settings, seed_folders=())
        write_json(directory / RUN_FILE, seed_record)


def _write_detections(
    job: TrainingJob,
    directory: Path,
    outcome: SeedResult,
    split: Split,
    context: DistributedContext,
) -> SeedResult:
    """Store the saved model's detections on `split`, and return the updated outcome."""
    model, image_size = directory / run_directory.MODEL_DIRECTORY, job.settings.image_size
    detector = load_detector(model, job.training_set.classes).to(context.device)
    detections, skipped = detect_split(detector, split, image_size, context, "Evaluating")
    outcome = replace(outcome, skipped=(*outcome.skipped, *skipped))
    if context.is_main:
        write_json(directory / run_directory.OUTCOME_FILE, outcome)
        parameters, flops = count_parameters(detector), count_flops(detector, image_size)
        write_results(directory, split, detections, parameters=parameters, flops=flops)
    context.barrier()
    return outcome


def _score_seeds(directories: list[Path], split: Split) -> MultiSeedEvaluationResult:
    paths = [find_results(directory, split) for directory in directories]
    return average_seeds([score_detections(split.coco, read_results(p, split)) for p in paths])
