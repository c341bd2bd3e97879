"""Locking a dataset while a command derives an output from it."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from rcod_data.dataset.state import is_managed_dataset
from rcod_data.io.output_directory import lock_directory


def lock_dataset_for_reading(dataset: Path, output: Path) -> AbstractContextManager[None]:
    """Return a context in which no other command changes `dataset` while `output` is written.

    A plain COCO or read-only directory needs no lock, since no command changes its split files.
    """
    is_mutable = is_managed_dataset(dataset) and os.access(dataset, os.W_OK)
    needs_lock = is_mutable and dataset.resolve() != output.resolve()
    return lock_directory(dataset) if needs_lock else nullcontext()
