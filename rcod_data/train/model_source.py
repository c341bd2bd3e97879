"""A model to run inference with: a finished run, or an untuned checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rcod_data.errors import require_extra
from rcod_data.train.run_directory import get_model_directory, read_record
from rcod_data.train_config import Settings

if TYPE_CHECKING:
    from rcod_data.train.models.detector import Detector


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSource:
    """What is needed to load a detector. It is validated before torch, which is slow to import."""

    model: str  # a name on the Hugging Face Hub, or a checkpoint directory
    classes: Sequence[str]
    image_size: int
    is_zero_shot: bool

    def load_detector(self) -> Detector:
        """Return the detector on the CPU. Errors are as in `checkpoint.load_detector`."""
        with require_extra("train"):
            from rcod_data.train.models.checkpoint import load_detector
        return load_detector(self.model, self.classes, zero_shot=self.is_zero_shot)


def open_run(seed_directory: Path, image_size: int | None = None) -> ModelSource:
    """Return the model of one seed's run, at `image_size` or else at the run's own.

    Raises:
        RcodError: If `seed_directory` is not a finished run, or `image_size` is out of range.
    """
    record = read_record(seed_directory)
    settings = record.settings if image_size is None else Settings(image_size=image_size)
    return ModelSource(
        model=str(get_model_directory(seed_directory)),
        classes=record.classes,
        image_size=settings.image_size,
        is_zero_shot=False,
    )


def open_checkpoint(
    model: str | Path, classes: Sequence[str], image_size: int | None = None
) -> ModelSource:
    """Return the untuned checkpoint `model`, with `classes` as its prompt if it takes one.

    Raises:
        RcodError: If `image_size`, by default that of training, is out of range.
    """
    settings = Settings() if image_size is None else Settings(image_size=image_size)
    return ModelSource(
        model=str(Path(model).resolve()) if Path(model).is_dir() else Path(model).as_posix(),
        classes=classes,
        image_size=settings.image_size,
        is_zero_shot=True,
    )
