"""The settings of a run. This module has no heavy imports, so the CLI reads its defaults."""

from dataclasses import dataclass
from math import inf
from typing import Literal, get_args

from rcod_data.errors import RcodError
from rcod_data.sfr_config import Recipe

Tune = Literal["agp", "reference", "full", "head", "adapter"]
AgpScales = Literal["step", "gradient"]
Sfr = Literal["auto", "online", "offline", "off"]
Precision = Literal["auto", "bf16", "fp32"]

DEFAULT_CPU_MEMORY_LIMIT_GB = 8

_CHOICES = {"tune": Tune, "agp_scales": AgpScales, "sfr": Sfr, "precision": Precision}
_RANGES = {
    "agp_lambda": (0, 1),
    "learning_rate": (1e-12, 1),
    "epochs": (1, inf),
    "batch_size": (1, inf),
    "image_size": (64, 4096),
    "seed": (0, 2**32),
    "seeds": (1, 1000),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Everything that determines a run's weights. The defaults are the paper's method.

    Attributes:
        model: The hub name or directory of a checkpoint, or a finished run.
        tune: AGP or one of its baselines.
        agp_lambda: AGP's factor on the backbone and neck.
        agp_scales: Whether that factor scales the learning rate ("step") or the gradient.
        train_text: Whether to train the text encoder. "reference" always trains it.
        sfr: The source of SFR canvases. "auto" is "off" for "reference", "offline" if the dataset
            has current canvases, and otherwise "online".
        grids: The grids of online canvases.
        epochs: The number of passes over the training images.
        batch_size: The number of images per optimizer step and process.
        learning_rate: The learning rate of the detection head.
        image_size: The short edge at test time, in pixels. The training scales follow it.
        augment: Whether to apply random scales, crops and flips.
        precision: The dtype of matrix products. "auto" is bf16 where that is native.
        seed: The first random seed.
        seeds: The number of repeats, with consecutive seeds.
        keep_duplicates: Whether to train on images that are copies of val or test images.

    Raises:
        RcodError: If a value is out of range.
    """

    model: str = "IDEA-Research/grounding-dino-tiny"
    tune: Tune = "agp"
    agp_lambda: float = 0.08
    agp_scales: AgpScales = "step"
    train_text: bool = False
    sfr: Sfr = "auto"
    grids: tuple[int, ...] = Recipe().grids
    epochs: int = 12
    batch_size: int = 2
    learning_rate: float = 1e-4
    image_size: int = 800
    augment: bool = True
    precision: Precision = "auto"
    seed: int = 0
    seeds: int = 1
    keep_duplicates: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in get_args(choices):
                self._reject_field(name, f"one of {', '.join(get_args(choices))}")
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                self._reject_field(name, f">= {low}" if high == inf else f"from {low} to {high}")
        Recipe(grids=self.grids)

    def _reject_field(self, name: str, expected: str) -> None:
        raise RcodError(f"{get_option_name(name)} must be {expected}, got {getattr(self, name)}.")


def get_option_name(field_name: str) -> str:
    """Return the command-line option for the `Settings` field `field_name`."""
    return "--" + field_name.replace("_", "-")
