"""`checkpoint.pt`: the trained weights, the optimizer state and the position of a run."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from rcod_data.errors import RcodError
from rcod_data.io.files import convert_write_errors, get_temporary_path
from rcod_data.train.loss import LOSS_NAMES
from rcod_data.train.models.detector import Detector

TOTAL_NAMES = (*LOSS_NAMES, "gradient_norm", "boxes", "images")


@dataclass(slots=True)
class TrainerState:
    """The position of a run, and its metrics so far."""

    step: int = 0
    totals: list[float] = field(default_factory=lambda: [0.0] * len(TOTAL_NAMES))  # of this epoch
    seconds: float = 0.0  # of this epoch
    epochs: list[dict[str, float]] = field(default_factory=list)  # the metrics of each finished one
    kept_epoch: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # each message's file
    peak_memory_bytes: int = 0


def save_checkpoint(
    path: Path, detector: Detector, optimizer: torch.optim.Optimizer, state: TrainerState
) -> None:
    """Write a checkpoint atomically. It is streamed, because a copy would raise the peak memory.

    Raises:
        RcodError: If `path` cannot be written.
    """
    weights = {name: p.detach() for name, p in detector.named_parameters() if p.requires_grad}
    content = {"weights": weights, "optimizer": optimizer.state_dict(), "progress": asdict(state)}
    temporary_path = get_temporary_path(path)
    try:
        with convert_write_errors(path):
            with temporary_path.open("wb") as file:
                torch.save(content, file)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
    except RuntimeError as error:  # torch's zip writer replaces the OSError of a full disk
        raise RcodError(
            f"{path}: cannot be written. Free some space, then add --resume."
        ) from error
    finally:
        temporary_path.unlink(missing_ok=True)


@torch.no_grad()
def load_checkpoint(
    path: Path, detector: Detector, optimizer: torch.optim.Optimizer
) -> TrainerState:
    """Restore `detector` and `optimizer` from the checkpoint at `path`, and return its state.

    Raises:
        RcodError: If the file is corrupt or belongs to another model.
    """
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        for name, weight in content["weights"].items():
            detector.get_parameter(name).copy_(weight)
        stored_names = _list_optimizer_names(content, detector)
        moments = {stored_names[i]: value for i, value in content["optimizer"]["state"].items()}
        groups = optimizer.state_dict()["param_groups"]
        names = [name for group in groups for name in group["param_names"]]
        state = {index: moments[name] for index, name in enumerate(names) if name in moments}
        optimizer.load_state_dict({"state": state, "param_groups": groups})
        return TrainerState(**content["progress"])
    except (
        RuntimeError,
        UnpicklingError,
        EOFError,
        LookupError,
        ValueError,
        AttributeError,
    ) as error:
        raise RcodError(
            f"{path}: is corrupt or does not match the model. Delete it, and --resume will "
            "start from the first epoch."
        ) from error


def _list_optimizer_names(content: dict[str, Any], detector: Detector) -> list[str]:
    """Return the parameter name of each index of a checkpoint's optimizer state."""
    groups = content["optimizer"]["param_groups"]
    if "param_names" in groups[0]:
        return [name for group in groups for name in group["param_names"]]
    # Release 0.1.0 had a group for the head and text encoder and one for the rest, in the order
    # of their first parameters.
    names_by_group: dict[bool, list[str]] = {}
    for name in content["weights"]:
        is_head_group = detector.get_model_part(name) in ("head", "text")
        names_by_group.setdefault(is_head_group, []).append(name)
    return [name for names in names_by_group.values() for name in names]
