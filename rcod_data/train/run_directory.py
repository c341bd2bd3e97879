"""The records of a run directory, and the conditions for starting or resuming a run in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

import msgspec

from rcod_data.errors import RcodError, SkippedFile
from rcod_data.evaluation.run_directory import RUN_FILE, RunHeader, read_run_file
from rcod_data.io.files import write_file
from rcod_data.io.output_directory import lock_directory, require_output_directory
from rcod_data.io.reading import parse_json, read_json
from rcod_data.train_config import Settings, get_option_name

MODEL_DIRECTORY = "model"
OUTCOME_FILE = "outcome.json"  # marks a seed's training as finished
SCORES_FILE = "scores.json"


class RunRecord(RunHeader, frozen=True, kw_only=True):
    """The content of `run.json`. None of its settings is "auto"."""

    settings: Settings
    classes: tuple[str, ...]
    dataset: str
    data_fingerprint: str
    device: str
    processes: int
    versions: dict[str, str]
    memory_limit: float | None = None  # in GB, if one was requested


@dataclass(frozen=True, slots=True, kw_only=True)
class SeedResult:
    """The content of `outcome.json`."""

    seed: int
    kept_epoch: int  # the best on the val split, or else the last
    loss: float  # of the last epoch
    skipped: tuple[SkippedFile, ...]
    peak_memory_bytes: int | None = None


def write_json(path: Path, value: object) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    write_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def read_record(run: Path) -> RunRecord:
    """Return the `run.json` of `run`, or raise `RcodError` if it is missing or invalid."""
    return parse_json(read_run_file(run), RunRecord, run / RUN_FILE, "a run's settings")


def run_settings(run: str | Path) -> Settings | None:
    """Return the settings that `run` was started with, or None if it is not a run."""
    return read_record(Path(run)).settings if Path(run, RUN_FILE).is_file() else None


def read_outcome(run: Path) -> SeedResult | None:
    """Return the result of one seed's run, or None if its training has not finished."""
    path = run / OUTCOME_FILE
    return read_json(path, SeedResult, "a run's outcome") if path.is_file() else None


def get_model_directory(run: Path) -> Path:
    """Return the checkpoint of one seed's run, or raise `RcodError` if it has not finished."""
    if read_outcome(run) is None:
        raise RcodError(f"{run}: has not finished. Continue it with `rcod train --resume`.")
    return run / MODEL_DIRECTORY


def require_run_directory(run: Path, *, resume: bool) -> None:
    """Raise `RcodError` unless `run` is missing, empty, or a run that may be resumed."""
    if not (run / RUN_FILE).is_file():
        require_output_directory(run, "a run", is_managed=False)
    elif not resume:
        raise RcodError(
            f"{run}: already contains a run, which is never overwritten. Pass a new directory "
            "to -o, or add --resume to continue this run."
        )


@contextmanager
def acquire_run_directory(run: Path, record: RunRecord, *, resume: bool) -> Iterator[None]:
    """Lock `run`, and write `record` to it unless it contains a run.

    Raises:
        RcodError: If `require_run_directory` or `require_same_run` does.
    """
    with lock_directory(run):
        require_run_directory(run, resume=resume)
        if (run / RUN_FILE).is_file():
            require_same_run(run, record)
        else:
            write_json(run / RUN_FILE, record)
        yield


def require_same_run(run: Path, record: RunRecord) -> None:
    """Raise `RcodError` unless `run` has the settings, data and process count of `record`."""
    stored = read_record(run)
    for field in fields(Settings):
        expected, actual = (getattr(item.settings, field.name) for item in (stored, record))
        if expected != actual:
            raise RcodError(
                f"{run}: was started with {get_option_name(field.name)} {expected}, not {actual}. "
                "Omit that option to resume it, or pass a new directory to -o."
            )
    if stored.data_fingerprint != record.data_fingerprint:
        raise RcodError(
            f"{run}: was started on other data than {record.dataset} now contains. Resume it with "
            f"the original dataset ({stored.dataset}), or pass a new directory to -o."
        )
    if stored.processes != record.processes:
        raise RcodError(
            f"{run}: was started with {stored.processes} processes, not {record.processes}, and "
            "that number determines the batch size. Resume it with the same number."
        )
