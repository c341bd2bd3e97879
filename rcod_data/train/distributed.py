"""Device selection, and the process group that `torchrun` starts."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn.attention import SDPBackend, sdpa_kernel

from rcod_data.errors import RcodError
from rcod_data.train_config import Precision

# cuDNN's attention compiles a kernel for every new input shape.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_SHARED_GPU_ADVICE = "Start at most one process per GPU, and use --device cuda without an index."


@dataclass(frozen=True, slots=True)
class DistributedContext:
    """This process's device and rank. Only rank 0, the main process, writes files."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    cpu_reason: str = ""  # why no GPU is used, if the device was chosen automatically

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all processes in place, and return it."""
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather[Item](self, items: list[Item]) -> list[Item]:
        """Return the `items` of all processes, in rank order, on every process."""
        if self.world_size == 1:
            return items
        parts: list[Any] = [None] * self.world_size
        distributed.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def barrier(self) -> None:
        """Wait for all processes."""
        self.gather([])

    def resolve_precision(self, requested: Precision) -> Precision:
        """Replace "auto" by bf16 where the hardware supports it natively, and else by fp32."""
        if requested != "auto":
            return requested
        if self.device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = torch.cpu.get_capabilities().get("avx512_bf16", False)
        return "bf16" if is_native else "fp32"


@contextmanager
def init_distributed(device: str) -> Iterator[DistributedContext]:
    """Select a device, and join the process group if `torchrun` started this process.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N".

    Raises:
        RcodError: If the device is unavailable, several ranks share a GPU, or the block runs out
            of GPU memory.
    """
    selected, cpu_reason = _select_device(device)
    creates_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if creates_group:
        has_nccl = selected.type == "cuda" and distributed.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=2))
    context = DistributedContext(selected, cpu_reason=cpu_reason)
    if distributed.is_initialized():
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        context = DistributedContext(selected, rank, world_size, cpu_reason)
    if selected.type == "cuda":
        gpu_ids = context.gather([str(torch.cuda.get_device_properties(selected).uuid)])
        if len(set(gpu_ids)) < len(gpu_ids):
            raise RcodError(f"Several processes share one GPU. {_SHARED_GPU_ADVICE}")
    try:
        with sdpa_kernel(_ATTENTION_BACKENDS):
            yield context
    except torch.OutOfMemoryError as error:
        raise RcodError(
            f"{selected} is out of memory. Stop other programs that use it. To continue a "
            "training run in less memory, add --resume and a lower --memory-limit."
        ) from error
    if creates_group:  # not after an error, when the other ranks would never respond
        distributed.destroy_process_group()


def _select_device(name: str) -> tuple[torch.device, str]:
    """Return the device, and the reason if "auto" falls back to the CPU."""
    if name == "cpu":
        return torch.device("cpu"), ""
    if not (match := re.fullmatch(r"auto|cuda(?::(\d+))?", name)):
        raise RcodError(f"--device must be auto, cpu, cuda or cuda:N, got {name}.")
    process_count, gpu_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if process_count > 1 and (match[1] or 0 < gpu_count < process_count):
        raise RcodError(
            f"torchrun started {process_count} processes for {1 if match[1] else gpu_count} GPU(s) "
            f"with --device {name}, so several would share one GPU. {_SHARED_GPU_ADVICE}"
        )
    device = torch.device("cuda", int(match[1] or os.environ.get("LOCAL_RANK", 0)))
    if not (reason := _diagnose_gpu(device)):
        torch.cuda.set_device(device)
        return device, ""
    if name == "auto" and "out of memory" not in reason:
        return torch.device("cpu"), reason
    raise RcodError(f"There is no usable device {device}: {reason}. Pass another to --device.")


def _diagnose_gpu(device: torch.device) -> str:
    """Return why `device` cannot run a kernel, or "" if it can."""
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible_devices!r} hides every GPU"
    if 0 < (gpu_count := torch.cuda.device_count()) <= device.index:
        return f"PyTorch sees {gpu_count} GPU(s)"
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return re.split(r"\.\s|\n", str(error))[0]
    return ""


@contextmanager
def use_deterministic_mode(device: torch.device) -> Iterator[None]:
    """Use deterministic algorithms on the CPU. On a GPU they would be too slow."""
    was_enabled = torch.are_deterministic_algorithms_enabled()
    options: Any = torch.utils.deterministic
    was_filling, options.fill_uninitialized_memory = options.fill_uninitialized_memory, False
    torch.use_deterministic_algorithms(was_enabled or device.type == "cpu")
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_enabled)
        options.fill_uninitialized_memory = was_filling
