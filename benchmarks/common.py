"""Shared paths, and timing of whole commands, for every benchmark."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

RCOD = str(Path(sys.executable).with_name("rcod"))


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float  # of the largest process, workers included


def get_shared_path(relative_path: str) -> Path:
    """Return a path in the directory of real data and baselines, or exit if that is not set."""
    if not os.environ.get("RCOD_SHARED"):
        print("Skipped: set RCOD_SHARED to the directory with the real data and the baselines.")
        raise SystemExit(0)
    return Path(os.environ["RCOD_SHARED"], relative_path).resolve()


def get_cache_directory(name: str) -> Path:
    """Return the directory `name` for generated inputs, which later runs reuse."""
    directory = Path(tempfile.gettempdir(), "rcod-benchmarks", name)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


# A child's peak memory starts at its parent's, so a minimal process launches it.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_command(command: Sequence[object], *, codes: Sequence[int] = (0,)) -> Timing:
    """Return the time and memory of `command`, which must exit with one of `codes`."""
    arguments = [sys.executable, "-S", "-c", _MEASUREMENT_SCRIPT, *map(str, command)]
    code, seconds, peak_kb = subprocess.check_output(arguments).split()
    if int(code) not in codes:
        raise SystemExit(f"{command} exited with {int(code)}")
    return Timing(float(seconds), int(peak_kb) / 1024)


def compare_commands(
    commands: Mapping[str, Sequence[object]], *, reset: Callable[[], None], rounds: int = 3
) -> dict[str, Timing]:
    """Run `commands` alternately, each after `reset`, and print their medians over `rounds`."""
    runs: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            reset()
            os.sync()  # so that no command pays for the writes of the previous one
            runs[name].append(time_command(command))
    medians = {
        name: Timing(
            statistics.median(timing.seconds for timing in timings),
            max(timing.peak_mb for timing in timings),
        )
        for name, timings in runs.items()
    }
    baseline = next(iter(medians.values())).seconds
    for name, timing in medians.items():
        ratio = baseline / timing.seconds
        print(f"{name:44} {timing.seconds:7.2f} s {ratio:6.2f}x {timing.peak_mb:6.0f} MB")
    return medians
