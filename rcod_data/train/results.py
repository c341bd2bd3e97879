"""The result of `train`."""

from dataclasses import dataclass
from pathlib import Path

from rcod_data.errors import SkippedFile
from rcod_data.evaluation.aggregation import MultiSeedEvaluationResult
from rcod_data.train_config import Settings


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The summary of a finished run.

    Attributes:
        run: The run directory.
        settings: The settings, with each "auto" resolved.
        device: The name of the device.
        images: The number of training images.
        offline_canvases: The number of offline SFR canvases.
        skipped_duplicates: The number of training images omitted as copies of val or test images.
        kept_epochs: The epoch whose weights were kept, for each seed.
        losses: The loss of the last epoch, for each seed.
        peak_memory_bytes: The highest peak of any seed and process, if it is known.
        split: The evaluated split: "test", else "val", else None.
        scores: The metrics on that split.
        skipped: The invalid files.
    """

    run: Path
    settings: Settings
    device: str
    images: int
    offline_canvases: int
    skipped_duplicates: int
    kept_epochs: tuple[int, ...]
    losses: tuple[float, ...]
    peak_memory_bytes: int | None
    split: str | None
    scores: MultiSeedEvaluationResult | None
    skipped: tuple[SkippedFile, ...]
