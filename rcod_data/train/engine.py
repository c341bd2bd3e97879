"""The training loop."""

import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from rcod_data.coco_dataset import Split
from rcod_data.errors import SkippedFile
from rcod_data.evaluation.metrics import score_detections
from rcod_data.progress import track_progress
from rcod_data.train.allocator import limit_heap_fragmentation
from rcod_data.train.data import StepData, StepDataset, StepSampler, build_loader
from rcod_data.train.distributed import DistributedContext, use_deterministic_mode
from rcod_data.train.inference import detect_split
from rcod_data.train.loss import LOSS_NAMES, TrainingModel
from rcod_data.train.memory import (
    GB,
    MemoryPlanner,
    build_memory_planner,
    make_block_runner,
    resolve_memory_limit,
)
from rcod_data.train.models.detector import Detector
from rcod_data.train.optimizer import build_optimizer, build_scheduler, scale_gradients
from rcod_data.train.run_directory import SeedResult
from rcod_data.train.samples import Sample
from rcod_data.train.training_log import TrainingLog, format_duration, log_message
from rcod_data.train.transforms import compute_max_size
from rcod_data.train_config import Settings

_MAX_GRADIENT_NORM = 0.1


class StepResult(NamedTuple):
    """One step's `TOTAL_NAMES`, left on the device to avoid a synchronization."""

    totals: Tensor
    learning_rate: float
    skipped: list[SkippedFile]


def train_one_epoch(
    model: nn.Module,
    loader: DataLoader[StepData],
    optimizer: torch.optim.Optimizer,
    scheduler: LRScheduler,
    planner: MemoryPlanner,
    context: DistributedContext,
) -> Iterator[StepResult]:
    """Make an optimizer step on each item of `loader`, and yield its result.

    Args:
        model: A `TrainingModel`, in `DistributedDataParallel` if there are several processes.
        loader: The remaining steps of the epoch.
        optimizer: From `build_optimizer`.
        scheduler: Advanced after every step.
        planner: Splits each batch into micro-batches.
        context: The device and the other processes.
    """
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for seed, batches, skipped in loader:
        torch.manual_seed(seed)
        box_count = sum(batch.weight * sum(batch.box_counts) for batch in batches)
        image_count = sum(len(batch.box_counts) for batch in batches if batch.weight)
        counts = torch.tensor([box_count, image_count]).to(context.device, non_blocking=True)
        # DDP averages the gradients, so the loss is divided by the mean box count per process.
        normalizer = context.all_reduce(counts[0].clone()).clamp(min=1) / context.world_size

        losses = counts.new_zeros(len(LOSS_NAMES))
        micro_batches = [part for batch in batches for part in planner.split_batch(batch)]
        for index, (batch, rows, checkpointed_blocks) in enumerate(micro_batches, 1):
            defers_sync = isinstance(model, DistributedDataParallel) and index < len(micro_batches)
            with model.no_sync() if defers_sync else nullcontext():  # type: ignore[operator]
                run_block = make_block_runner(checkpointed_blocks)
                micro_losses = model(batch.select(rows, context.device), run_block)
                (micro_losses.sum() / normalizer).backward()
            losses += micro_losses.detach()

        scale_gradients(optimizer)
        gradient_norm = nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        learning_rate = float(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        yield StepResult(torch.cat([losses, gradient_norm[None], counts]), learning_rate, skipped)


@dataclass(frozen=True, slots=True, kw_only=True)
class Trainer:
    """The objects that train one seed."""

    model: TrainingModel
    optimizer: torch.optim.Optimizer
    dataset: StepDataset
    sampler: StepSampler
    planner: MemoryPlanner
    memory_limit_bytes: float
    settings: Settings
    context: DistributedContext


def build_trainer(
    detector: Detector,
    samples: Sequence[Sample],
    settings: Settings,
    context: DistributedContext,
    memory_limit_gb: float | None = None,
) -> Trainer:
    """Move `detector` to the device, and prepare to train it on `samples`.

    Raises:
        RcodError: If one image does not fit within the memory limit.
    """
    device, is_cuda = context.device, context.device.type == "cuda"
    limit_bytes = resolve_memory_limit(device, memory_limit_gb)
    if is_cuda:
        torch.cuda.reset_peak_memory_stats(device)
    model = TrainingModel(detector, bf16=settings.precision == "bf16").to(device).train()
    optimizer = build_optimizer(detector, settings)
    dataset = StepDataset(settings, detector.min_size, detector.noise_sampler)
    sizes = compute_max_size(settings.image_size) // 8, compute_max_size(settings.image_size)
    small, large = (dataset.build_blank_batch(size).to(device) for size in sizes)
    planner = build_memory_planner(model, small, large, limit_bytes)
    image_bytes = planner.estimate_bytes(planner.large.pixel_count)[0]
    if not is_cuda and image_bytes * settings.batch_size > planner.budget_bytes:
        limit_heap_fragmentation()
    return Trainer(
        model=model,
        optimizer=optimizer,
        dataset=dataset,
        sampler=StepSampler(samples, settings, context),
        planner=planner,
        memory_limit_bytes=limit_bytes,
        settings=settings,
        context=context,
    )


def train_epochs(trainer: Trainer, directory: Path, val: Split | None) -> SeedResult:
    """Train from the checkpoint in `directory`, if any, and save the kept weights there.

    Raises:
        RcodError: If the checkpoint is invalid, or the loss is not finite.
    """
    settings, context, sampler = trainer.settings, trainer.context, trainer.sampler
    detector, optimizer = trainer.model.detector, trainer.optimizer
    step_count = sampler.steps_per_epoch * settings.epochs
    log = TrainingLog(directory, detector, optimizer, settings, context, sampler.steps_per_epoch)
    with log, use_deterministic_mode(context.device):
        remaining_steps = step_count - log.state.step
        log_message(
            context,
            f"Seed {settings.seed}: {remaining_steps:,} of {step_count:,} steps to run, estimated "
            f"time: {format_duration(remaining_steps * _estimate_step_seconds(trainer))}, memory "
            f"limit: {trainer.memory_limit_bytes / GB:.3g} GB.",
        )
        model: nn.Module = trainer.model
        if context.world_size > 1:
            model = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        loader = build_loader(trainer.dataset, sampler, context.device)
        scheduler = build_scheduler(optimizer, step_count, log.state.step)
        for epoch in range(len(log.state.epochs) + 1, settings.epochs + 1):
            sampler.start_step = log.start_epoch()
            steps = train_one_epoch(model, loader, optimizer, scheduler, trainer.planner, context)
            label = f"Epoch {epoch}/{settings.epochs}" if context.is_main else ""
            for step in track_progress(steps, len(sampler), label):
                log.record_step(*step)
            log.end_epoch(*(_validate(trainer, val) if val else ({}, [])))
    return log.build_result()


def _estimate_step_seconds(trainer: Trainer) -> float:
    """Time one micro-batch of a step of median size, and scale that to the step's pixel count."""
    plans = sorted(trainer.sampler, key=lambda plan: sum(prod(item.size) for item in plan.items))
    batches, device = trainer.dataset[plans[len(plans) // 2]].batches, trainer.context.device
    batch, rows, checkpointed_blocks = trainer.planner.split_batch(batches[0])[0]
    micro_batch = batch.select(rows, device)
    for _ in range(2 if device.type == "cuda" else 1):  # a GPU's first pass compiles kernels
        start_time = time.perf_counter()
        losses = trainer.model(micro_batch, make_block_runner(checkpointed_blocks))
        losses.sum().backward()
        losses.tolist()  # synchronizes
        trainer.optimizer.zero_grad()
    scale = sum(batch.pixels.numel() for batch in batches) / micro_batch.pixels.numel()
    return scale * (time.perf_counter() - start_time)


def _validate(trainer: Trainer, val: Split) -> tuple[dict[str, float], list[SkippedFile]]:
    detector, context = trainer.model.detector, trainer.context
    image_size = trainer.settings.image_size
    detections, skipped = detect_split(detector.eval(), val, image_size, context, "Validating")
    detector.train()
    scores = score_detections(val.coco, detections)
    names = "mAP", "AP50", "AP75"
    return {f"val_{name}": getattr(scores, name) or 0.0 for name in names}, skipped
