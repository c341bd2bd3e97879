"""The parameter groups of AGP and its baselines, and the learning-rate schedule."""

from collections import defaultdict
from functools import partial

import torch
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR

from rcod_data.train.models.detector import Detector, ModelPart
from rcod_data.train_config import Settings

_WEIGHT_DECAY = 1e-4
_REFERENCE_LR_FACTOR = 0.1


def _get_lr_factors(settings: Settings) -> dict[ModelPart, float]:
    """Return the learning-rate factor of each trained part. The other parts are frozen."""
    factors: dict[ModelPart, float] = {"head": 1}
    if settings.train_text:
        factors["text"] = 1
    if settings.tune == "reference":
        factors.update({"backbone": _REFERENCE_LR_FACTOR, "neck": 1, "text": _REFERENCE_LR_FACTOR})
    elif settings.tune in ("agp", "full"):
        is_scaled = (settings.tune, settings.agp_scales) == ("agp", "step")
        factors["backbone"] = factors["neck"] = settings.agp_lambda if is_scaled else 1
    return factors


def build_optimizer(detector: Detector, settings: Settings) -> AdamW:
    """Unfreeze the parts of `detector` that `settings` trains, and return AdamW for them.

    There is one parameter group per part, the head's first. Its key `gradient_scale` is the
    factor that `scale_gradients` applies.
    """
    lr_factors, parameters = _get_lr_factors(settings), defaultdict(list)
    for name, parameter in detector.named_parameters():
        part = detector.get_model_part(name)
        parameter.requires_grad_(part in lr_factors)
        parameters[part].append((name, parameter))
    is_scaled = (settings.tune, settings.agp_scales) == ("agp", "gradient")
    scales = dict.fromkeys(("backbone", "neck"), settings.agp_lambda) if is_scaled else {}
    groups = [
        {
            "params": parameters[part],
            "initial_lr": settings.learning_rate * lr_factor,
            "gradient_scale": scales.get(part, 1),
        }
        for part, lr_factor in lr_factors.items()
        if parameters[part]
    ]
    return AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)


def scale_gradients(optimizer: torch.optim.Optimizer) -> None:
    """Multiply the gradients of each parameter group by its `gradient_scale`."""
    for group in optimizer.param_groups:
        if (scale := group["gradient_scale"]) != 1:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.mul_(scale)


def build_scheduler(optimizer: torch.optim.Optimizer, step_count: int, start_step: int) -> LambdaLR:
    """Return the per-step schedule of a run of `step_count` steps, at `start_step`."""
    return LambdaLR(optimizer, partial(compute_lr_factor, step_count=step_count), start_step - 1)


def compute_lr_factor(step: int, step_count: int) -> float:
    """Return the authors' factor, 0.1 for the last twelfth, with a linear warm-up and decay."""
    warm_up_steps, decay_end = min(250, step_count // 20), step_count - step_count // 12
    remaining_fraction = (decay_end - step) / min(500, step_count / 4)
    return min((step + 1) / (warm_up_steps + 1), 0.1 + 0.9 * min(1, max(0, remaining_fraction)))
