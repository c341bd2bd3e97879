"""Micro-batches and activation checkpointing, as far as a memory limit requires them.

The plan is computed from tensor sizes, never from the memory in use, so it is reproducible.
"""

import operator
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rcod_data.errors import RcodError
from rcod_data.train.batch import Batch
from rcod_data.train.loss import TrainingModel
from rcod_data.train.models.detector import BlockRunner
from rcod_data.train_config import DEFAULT_CPU_MEMORY_LIMIT_GB

GB = 10**9

_RUNTIME_BYTES = GB  # Python and its libraries on a CPU; the context and workspaces on a GPU
_FRAGMENTATION_FACTOR = 1.2
_WORKSPACE_BLOCKS = 2  # the backward pass's temporaries, in multiples of the largest block


class MicroBatch(NamedTuple):
    """Rows of a batch that are processed together, and the first blocks to checkpoint."""

    batch: Batch
    rows: slice
    checkpointed_blocks: int = 0


@dataclass(frozen=True, slots=True)
class ActivationProfile:
    """The bytes that the forward pass saves for the backward pass, for one image."""

    pixel_count: int
    total_bytes: float
    block_bytes: NDArray[np.float64]  # what checkpointing each block would free


@dataclass(frozen=True, slots=True)
class MemoryPlanner:
    """Fits batches into `budget_bytes`, by interpolating the profiles of two image sizes."""

    small: ActivationProfile
    large: ActivationProfile
    budget_bytes: float

    def estimate_bytes(self, pixel_count: int) -> NDArray[np.float64]:
        """Return one image's peak activation memory with 0, 1, 2, ... blocks checkpointed."""
        small, large = self.small, self.large
        fraction = (pixel_count - small.pixel_count) / max(1, large.pixel_count - small.pixel_count)
        total_bytes = small.total_bytes + fraction * (large.total_bytes - small.total_bytes)
        block_bytes = small.block_bytes + fraction * (large.block_bytes - small.block_bytes)
        retained_bytes = total_bytes - np.cumulative_sum(block_bytes, include_initial=True)
        return _FRAGMENTATION_FACTOR * (retained_bytes + _WORKSPACE_BLOCKS * block_bytes.max())

    def split_batch(self, batch: Batch) -> list[MicroBatch]:
        """Return the fewest micro-batches that fit. Checkpointing is slower, so it comes last."""
        image_count, height, width, _ = batch.pixels.shape
        estimates = self.estimate_bytes(height * width)
        block_count = int(np.argmax(estimates <= max(self.budget_bytes, estimates[-1])))
        max_size = max(1, int(self.budget_bytes // estimates[0]))
        size = ceil(image_count / ceil(image_count / max_size))
        starts = range(0, image_count, size)
        return [MicroBatch(batch, slice(start, start + size), block_count) for start in starts]


def make_block_runner(checkpointed_blocks: int) -> BlockRunner:
    """Return a runner for one forward pass, which checkpoints its first blocks."""
    block_indices = count()

    def run_block(function: Callable[..., Any], *arguments: Any) -> Any:
        if next(block_indices) < checkpointed_blocks:
            return checkpoint(function, *arguments, use_reentrant=False)
        return function(*arguments)

    return run_block if checkpointed_blocks else operator.call


def resolve_memory_limit(device: torch.device, limit_gb: float | None) -> float:
    """Return the limit in bytes: by default 8 GB on a CPU, and a GPU's free memory at most."""
    if device.type == "cpu":
        return (limit_gb or DEFAULT_CPU_MEMORY_LIMIT_GB) * GB
    free_bytes = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return min(free_bytes, limit_gb * GB) if limit_gb else free_bytes


def build_memory_planner(
    model: TrainingModel, small: Batch, large: Batch, limit_bytes: float
) -> MemoryPlanner:
    """Profile `model`, and return a planner that keeps the process within `limit_bytes`.

    Args:
        model: The model in training mode, with its trained parameters unfrozen.
        small: One image of the smallest size, on the model's device.
        large: One image of the largest size, on the model's device.
        limit_bytes: The limit for the process on a CPU, or for its share of a GPU.

    Raises:
        RcodError: If `large` does not fit with every block checkpointed.
    """
    # A trained parameter also has a gradient and AdamW's two moments.
    sizes = (p.nbytes * (4 if p.requires_grad else 1) for p in model.parameters())
    static_bytes = _RUNTIME_BYTES + sum(sizes)
    small_profile, large_profile = (_profile_activations(model, batch) for batch in (small, large))
    planner = MemoryPlanner(small_profile, large_profile, limit_bytes - static_bytes)
    min_bytes = static_bytes + planner.estimate_bytes(planner.large.pixel_count)[-1]
    if min_bytes > limit_bytes:
        raise RcodError(
            f"Training needs {ceil(min_bytes / GB * 10) / 10} GB even for one image at a time, and "
            f"the memory limit is {limit_bytes / GB:.3g} GB. Raise --memory-limit or free the GPU, "
            "or start a run with a lower --image-size."
        )
    return planner


def _profile_activations(model: TrainingModel, batch: Batch) -> ActivationProfile:
    """Run a forward pass that counts its saved tensors instead of keeping them."""
    counted = weakref.WeakSet(parameter.untyped_storage() for parameter in model.parameters())
    total_bytes, block_bytes = 0, []

    def count_tensor(tensor: Tensor) -> None:
        nonlocal total_bytes
        if (storage := tensor.untyped_storage()) not in counted:
            counted.add(storage)
            total_bytes += storage.nbytes()

    def run_block(function: Callable[..., Any], *arguments: Any) -> Any:
        for argument in arguments:  # a checkpointed block retains its inputs
            if isinstance(argument, Tensor) and argument.requires_grad:
                count_tensor(argument)
        start_bytes = total_bytes
        output = function(*arguments)
        block_bytes.append(total_bytes - start_bytes)
        return output

    with torch.autograd.graph.saved_tensors_hooks(count_tensor, lambda _: torch.empty(0)):
        model(batch, run_block)
    return ActivationProfile(
        batch.pixels[0, ..., 0].numel(), total_bytes, np.array(block_bytes, float)
    )


def get_peak_memory(device: torch.device) -> int | None:
    """Return the peak bytes of a GPU's tensors, or the process's peak resident set on a CPU.

    The result is None for a CPU on Windows.
    """
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return None
    import resource

    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
