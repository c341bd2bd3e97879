"""The naming conventions and default splits of the public benchmarks."""

import re
from typing import Literal

Benchmark = Literal["cod10k", "nc4k", "camo", "chameleon"]

TEST_FRACTIONS: dict[Benchmark, float] = {"nc4k": 0.3, "camo": 0.4, "chameleon": 1.0}
"""The default `test_fraction` of each benchmark that does not keep the source's split."""

NC4K_IMAGE_COUNT = 4121
NON_CAMOUFLAGED = "NonCAM"
OTHER = "Other"

_COD10K_STEM = re.compile(r"(?i)COD10K-(?:CAM-\d+-[a-z]+-\d+-(?P<label>[a-z]+)-\d+|NonCAM-\d+-.+)")
_CAMO_STEM = re.compile(r"(?i)camourflage_\d+")
_CHAMELEON_STEM = re.compile(r"(?i)animal-\d+")


def detect_benchmark(stem: str) -> Benchmark | None:
    """Return the benchmark whose naming convention `stem` follows. NC4K has only numbers."""
    if _COD10K_STEM.match(stem):
        return "cod10k"
    if _CAMO_STEM.fullmatch(stem):
        return "camo"
    return "chameleon" if _CHAMELEON_STEM.fullmatch(stem) else None


def parse_cod10k_class(stem: str) -> str:
    """Return the class in a COD10K `stem`, or `NON_CAMOUFLAGED` or `OTHER`, which get no box."""
    match = _COD10K_STEM.match(stem)
    label = match["label"] if match and match["label"] else NON_CAMOUFLAGED
    return OTHER if label.casefold() == OTHER.casefold() else label
