"""Progress reporting on stderr."""

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

LOG_INTERVAL_SECONDS = 30


def track_progress[Item](items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Return `items`, reporting progress with a bar on a terminal and with log lines otherwise.

    Args:
        items: The iterable to report on.
        total: The expected number of items.
        label: The description of the work. An empty label disables reporting.
    """
    if not label:
        return items
    if not sys.stderr.isatty():
        return _log_progress(items, total, label)
    from rich import progress
    from rich.console import Console

    return progress.track(items, label, total, console=Console(stderr=True), transient=True)


def _log_progress[Item](items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    start_time = log_time = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - log_time >= LOG_INTERVAL_SECONDS:
            log_time = now
            remaining = timedelta(seconds=round((now - start_time) * max(total / count - 1, 0)))
            message = f"{label}: {count:,} of {total:,}, about {remaining} remaining"
            print(message, file=sys.stderr, flush=True)
