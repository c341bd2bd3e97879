"""Time `rcod check` and `rcod report`: python benchmarks/check_speed.py [IMAGE_COUNT ...]

Without arguments, the inputs are 100 and 835 real images at their full size. Each IMAGE_COUNT
instead gives that many distinct 1024×768 blends of real images.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import RCOD, time_command
from inputs import build_blended_source, build_camo_source, build_cod10k_source
from rcod_data.dataset import masks_to_boxes
from rcod_data.duplicates import CACHE_DIRECTORY

COLUMNS = ("SIFT script", "check", "check again", "report", "report --quick")


def time_commands(name: str, source: Path, *, run_baseline: bool) -> None:
    """Convert `source`, and print the time of each of `COLUMNS` and the check's peak memory."""
    with TemporaryDirectory() as directory:
        dataset = Path(directory, "dataset")
        test_fraction = None if (source / "Test").exists() else 0.4
        masks_to_boxes(source, dataset, test_fraction=test_fraction, link=True)
        shutil.rmtree(dataset / CACHE_DIRECTORY, ignore_errors=True)
        baseline = [sys.executable, Path(__file__).with_name("sift_baseline.py"), dataset]
        baseline_time = f"{time_command(baseline).seconds:.1f} s" if run_baseline else "-"
        timings = [
            time_command([RCOD, *column.removesuffix(" again").split(), dataset], codes=(0, 1))
            for column in COLUMNS[1:]
        ]
    cells = [baseline_time, *(f"{timing.seconds:.1f} s" for timing in timings)]
    print(f"{name:16}", *(f"{cell:>14}" for cell in cells), f"{timings[0].peak_mb:8.0f} MB")


if __name__ == "__main__":
    print(f"{'images':16}", *(f"{column:>14}" for column in COLUMNS), f"{'check':>11}")
    for count in map(int, sys.argv[1:]):
        time_commands(
            f"{count:,} blends", build_blended_source(count, (1024, 768)), run_baseline=False
        )
    if not sys.argv[1:]:
        time_commands("100 of COD10K", build_cod10k_source(100), run_baseline=True)
        time_commands("835 of CAMO", build_camo_source(), run_baseline=True)
