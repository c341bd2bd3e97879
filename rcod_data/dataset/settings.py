"""The conversion settings that the history records, so that a rerun repeats them."""

from typing import Any, Literal

from msgspec import Struct, field

from rcod_data.sources.benchmarks import Benchmark

SplitUnit = Literal["scene", "directory", "image"]
"""What a random split never separates. "image" only keeps identical files together."""


class SplitSettings(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """How the splits were assigned, which also applies to images that are added later."""

    test_fraction: float | None = None  # None keeps the source's own splits
    val_fraction: float = 0.0
    seed: int = 0
    from_split_files: bool = field(default=False, name="listed")  # set by --split-from
    split_by: SplitUnit = "scene"


class DatasetSettings(Struct, kw_only=True):
    """What was converted, and with which options."""

    name: str = ""
    benchmark: Benchmark | None = None
    source: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # a `ConversionOptions`
    splitting: SplitSettings = SplitSettings()
    is_migrated: bool = False
    """Whether the last conversion wrote format 1. Its split files then keep their bytes."""
