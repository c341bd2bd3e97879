"""Staging and importing 2,000 reviews of real images, and opening 100,000 revisions."""

import json
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from common import RCOD, get_cache_directory, time_command
from inputs import build_cod10k_source
from rcod_data.boxes import Box
from rcod_data.dataset import sync_dataset
from rcod_data.dataset.editor import DatasetEditor, ReviewEdit
from rcod_data.dataset.history import HISTORY_FILE
from rcod_data.dataset.storage import read_state

IMAGE_COUNT, REVISION_COUNT = 2000, 100_000


def edit_all_files(directory: Path) -> None:
    """Save every review file as LabelMe does, with its first box moved and `reviewed` checked."""
    for path in directory.rglob("*.json"):
        content = json.loads(path.read_bytes())
        content["flags"]["reviewed"] = True
        for shape in content["shapes"]:
            shape["points"] = [[float(x), float(y)] for x, y in shape["points"]]
        content["shapes"][0]["points"][0][0] += 0.5
        path.write_text(json.dumps(content, indent=2))


def append_revisions(dataset: Path) -> None:
    """Edit every image repeatedly, until the history has `REVISION_COUNT` revisions."""
    editor = DatasetEditor(dataset)
    for index in range(1, REVISION_COUNT // IMAGE_COUNT):
        boxes, keys = [Box(x0=index, y0=0.5, x1=100, y1=100)], editor.state.images
        editor.apply([ReviewEdit(key, editor.resolve(key).revision_id, boxes) for key in keys])
    assert sum(map(len, editor.state.history.revisions.values())) == REVISION_COUNT


def time_call(function: Callable[[], object]) -> float:
    """Return the median duration of three calls of `function`, in seconds."""
    durations = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def print_row(name: str, seconds: float, baseline_seconds: float | None = None) -> None:
    baseline = "" if baseline_seconds is None else f"{baseline_seconds:9.2f} s"
    print(f"{name:52}{seconds:6.2f} s{baseline}")


def main() -> None:
    root = get_cache_directory("review")
    shutil.rmtree(root)
    dataset, shard = root / "dataset", root / "shard"
    review_command = [RCOD, "review", dataset]
    time_command([RCOD, "masks2boxes", build_cod10k_source(IMAGE_COUNT), "-o", dataset, "--link"])
    print(f"{'':52}{'rcod':>8}{'json.loads':>11}")
    print_row("review --all: stage 2,000 images", time_command([*review_command, "--all"]).seconds)
    copy = shutil.copytree(dataset, root / "copy")
    time_command([*review_command, "--all", "-o", shard])
    for directory in (dataset / "review", shard):
        edit_all_files(directory)
    baseline = time_call(lambda: [json.loads(path.read_bytes()) for path in shard.rglob("*.json")])
    print_row("review: import 2,000 reviews", time_command(review_command).seconds, baseline)
    seconds = time_command([RCOD, "review", copy, "--import", shard]).seconds
    print_row("review --import: import and restage 2,000 reviews", seconds, baseline)
    print_row("sync_dataset: nothing changed", time_call(lambda: sync_dataset(dataset)))

    append_revisions(dataset)
    sync_dataset(dataset)
    lines = (dataset / HISTORY_FILE).read_bytes().splitlines()
    baseline = time_call(lambda: list(map(json.loads, lines)))
    print_row("read_state: 100,000 revisions", time_call(lambda: read_state(dataset)), baseline)
    key = next(iter(read_state(dataset).images))
    seconds = time_command([*review_command, "--history", key]).seconds
    print_row("review --history: 100,000 revisions", seconds, baseline)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
