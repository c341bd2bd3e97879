"""What a seed's training writes: messages, metrics, checkpoints and the kept weights."""

import json
import sys
import time
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from rcod_data.errors import RcodError, SkippedFile
from rcod_data.io.files import write_file
from rcod_data.train.distributed import DistributedContext
from rcod_data.train.loss import LOSS_NAMES
from rcod_data.train.memory import get_peak_memory
from rcod_data.train.models.checkpoint import save_detector
from rcod_data.train.models.detector import Detector
from rcod_data.train.plot import draw_curves
from rcod_data.train.run_directory import MODEL_DIRECTORY, SeedResult
from rcod_data.train.training_state import (
    TOTAL_NAMES,
    TrainerState,
    load_checkpoint,
    save_checkpoint,
)
from rcod_data.train_config import Settings

CHECKPOINT_FILE = "checkpoint.pt"
METRICS_FILE = "metrics.jsonl"
PLOT_FILE = "curves.png"
TENSORBOARD_DIRECTORY = "tensorboard"

CHECKPOINT_INTERVAL_SECONDS = 600
_FLUSH_INTERVAL_STEPS = 10  # reading the losses synchronizes with the GPU
_MAX_CHECKPOINT_OVERHEAD = 0.05  # short epochs skip checkpoints that would cost more of the time
_PLOT_INTERVAL_SECONDS = 30


def log_message(context: DistributedContext, message: str) -> None:
    """Print `message` to stderr, on the main process."""
    if context.is_main:
        print(message, file=sys.stderr, flush=True)


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit of which it has at least two."""
    for unit, unit_seconds in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.0f} s"


class TrainingLog:
    """Records the steps and epochs of one seed. Every process calls its methods.

    Attributes:
        state: The position and metrics, restored together with the weights and the optimizer if
            the directory has a checkpoint.
    """

    def __init__(
        self,
        directory: Path,
        detector: Detector,
        optimizer: torch.optim.Optimizer,
        settings: Settings,
        context: DistributedContext,
        steps_per_epoch: int,
    ) -> None:
        self._directory, self._detector, self._optimizer = directory, detector, optimizer
        self._settings, self._context, self._steps_per_epoch = settings, context, steps_per_epoch
        path = directory / CHECKPOINT_FILE
        self.state = (
            load_checkpoint(path, detector, optimizer) if path.is_file() else TrainerState()
        )
        self._pending_totals: list[Tensor] = []
        self._learning_rate = self._save_seconds = 0.0
        self._flush_time = self._save_time = self._plot_time = time.monotonic()
        self._writer: SummaryWriter | None = None

    def __enter__(self) -> Self:
        if self._context.is_main:
            directory, step = self._directory / TENSORBOARD_DIRECTORY, self.state.step
            self._writer = SummaryWriter(directory, purge_step=step + 1, flush_secs=30)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._writer:
            self._writer.close()
            if error_type is None:
                self._write_metrics(plots=True)

    def start_epoch(self) -> int:
        """Start the epoch's timer, and return the index of its next step."""
        self._flush_time = time.monotonic()
        return self.state.step

    def record_step(self, totals: Tensor, learning_rate: float, skipped: list[SkippedFile]) -> None:
        """Record a `StepResult`, and save a checkpoint if one is due.

        Raises:
            RcodError: If a recent loss or gradient is not finite.
        """
        self.state.step += 1
        self.state.skipped.update((item.message, item.file) for item in skipped)
        self._pending_totals.append(totals)
        self._learning_rate = learning_rate
        if self.state.step % self._steps_per_epoch == 0:
            self._flush_totals()
        elif self.state.step % _FLUSH_INTERVAL_STEPS == 0:
            self._flush_totals()
            self._save_checkpoint_after(CHECKPOINT_INTERVAL_SECONDS)

    def end_epoch(self, val_metrics: dict[str, float], skipped: list[SkippedFile]) -> None:
        """Record an epoch. Keep its weights if it is the best on val, or the last without val."""
        state, epoch_count = self.state, self._settings.epochs
        metrics = {
            "epoch": len(state.epochs) + 1,
            **self._average_totals(state.totals, self._steps_per_epoch),
            "images": round(state.totals[-1]),
            "seconds": round(state.seconds, 2),
            **val_metrics,
        }
        if val_metrics:
            is_kept = all(metrics["val_mAP"] >= epoch["val_mAP"] for epoch in state.epochs)
        else:
            is_kept = metrics["epoch"] == epoch_count
        state.epochs.append(metrics)
        state.totals, state.seconds = [0.0] * len(TOTAL_NAMES), 0.0
        state.kept_epoch = len(state.epochs) if is_kept else state.kept_epoch
        state.skipped.update((item.message, item.file) for item in skipped)
        if not self._context.is_main:
            return
        if not is_kept:
            interval = self._save_seconds / _MAX_CHECKPOINT_OVERHEAD
            self._save_checkpoint_after(min(CHECKPOINT_INTERVAL_SECONDS, interval))
        else:
            directory = self._directory / MODEL_DIRECTORY
            save_detector(self._detector, directory, self._settings.image_size)
            if val_metrics:  # the checkpoint's `kept_epoch` must describe the saved weights
                self._save_checkpoint_after(0)
        self._write_scalars({f"epoch/{name}": value for name, value in metrics.items()})
        self._write_metrics(plots=time.monotonic() - self._plot_time > _PLOT_INTERVAL_SECONDS)
        values = [f"{name} {metrics[name]:.3f}" for name in ("loss", "val_mAP") if name in metrics]
        if remaining_epochs := epoch_count - len(state.epochs):
            values.append(f"about {format_duration(remaining_epochs * metrics['seconds'])} left")
        log_message(self._context, f"Epoch {len(state.epochs)}/{epoch_count}: {', '.join(values)}")

    def build_result(self) -> SeedResult:
        """Return the result of the finished training."""
        state = self.state
        self._gather_state()
        return SeedResult(
            seed=self._settings.seed,
            kept_epoch=state.kept_epoch,
            loss=state.epochs[-1]["loss"],
            skipped=tuple(SkippedFile(file, message) for message, file in state.skipped.items()),
            peak_memory_bytes=state.peak_memory_bytes or None,
        )

    def _flush_totals(self) -> None:
        state, step_count = self.state, len(self._pending_totals)
        totals = self._context.all_reduce(torch.stack(self._pending_totals).sum(0)).cpu()
        self._pending_totals.clear()
        if not totals.isfinite().all():
            raise RcodError(
                f"{self._directory}: the loss or its gradient stopped being finite by step "
                f"{state.step:,}, in epoch {len(state.epochs) + 1}. Those steps were not saved. "
                "Start a new run with a lower --learning-rate, or with --precision fp32."
            )
        state.totals = [a + b for a, b in zip(state.totals, totals.tolist(), strict=True)]
        self._gather_state()
        averages = self._average_totals(totals.tolist(), step_count)
        self._write_scalars({f"train/{name}": value for name, value in averages.items()})
        previous_time, self._flush_time = self._flush_time, time.monotonic()
        state.seconds += self._flush_time - previous_time

    def _gather_state(self) -> None:
        """Merge the skipped files and the peak memory of all processes."""
        state, peak_bytes = self.state, get_peak_memory(self._context.device) or 0
        for skipped, rank_bytes in self._context.gather([(state.skipped, peak_bytes)]):
            state.skipped |= skipped
            state.peak_memory_bytes = max(state.peak_memory_bytes, rank_bytes)

    def _average_totals(self, values: list[float], step_count: int) -> dict[str, float]:
        totals = dict(zip(TOTAL_NAMES, values, strict=True))
        losses = {name: totals[name] / max(totals["boxes"], 1) for name in LOSS_NAMES}
        return {
            "loss": sum(losses.values()),
            **losses,
            "gradient_norm": totals["gradient_norm"] / step_count / self._context.world_size,
            "learning_rate": self._learning_rate,
        }

    def _save_checkpoint_after(self, interval_seconds: float) -> None:
        start_time = time.monotonic()
        if self._context.is_main and start_time - self._save_time >= interval_seconds:
            path = self._directory / CHECKPOINT_FILE
            save_checkpoint(path, self._detector, self._optimizer, self.state)
            self._save_time = time.monotonic()
            self._save_seconds = self._save_time - start_time

    def _write_scalars(self, scalars: dict[str, float]) -> None:
        if self._writer:
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, self.state.step)

    def _write_metrics(self, *, plots: bool) -> None:
        lines = "".join(json.dumps(metrics) + "\n" for metrics in self.state.epochs)
        write_file(self._directory / METRICS_FILE, lines.encode(), durable=False)
        if plots:
            write_file(self._directory / PLOT_FILE, draw_curves(self.state.epochs), durable=False)
            self._plot_time = time.monotonic()
