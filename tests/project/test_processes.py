"""Worker processes: determinism, start-up and termination."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

import pytest

from helpers import (
    make_mask,
    read_directory_tree,
    read_exported_boxes,
    run_cli,
    save_image,
    save_plain_image,
)
from rcod_data.dataset import masks_to_boxes

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

START_THREAD = "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()\n"
"""Source code after which forking is unsafe, so that the workers are new interpreters."""


def write_source(root, count):
    """Write `count` pairs as hard links to a few files, which is fast."""
    image_path = save_plain_image(root / "image.jpg")
    masks = [
        save_image(root / f"{n}.png", make_mask([5, 5, 80, 40], [n * 9, 50, 30, 30]))
        for n in range(7)
    ]
    for directory in ("images", "masks"):
        (root / directory).mkdir()
    for index in range(count):
        os.link(image_path, root / f"images/{index}.jpg")
        os.link(masks[index % len(masks)], root / f"masks/{index}.png")
    return root


def test_same_bytes_for_any_workers_and_from_an_unguarded_script(tmp_path):
    source = write_source(tmp_path / "source", 520)
    masks_to_boxes(source, tmp_path / "serial", jobs=1)
    run_cli("masks2boxes", source, "-o", tmp_path / "forked", "--jobs", 2)
    (tmp_path / "script.py").write_text(
        f"{START_THREAD}import multiprocessing\n"
        "from rcod_data.dataset import masks_to_boxes\n"
        "multiprocessing.set_start_method('spawn')\n"
        f"masks_to_boxes({str(source)!r}, 'spawned', jobs=2)\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    expected = read_directory_tree(tmp_path / "serial")
    assert read_directory_tree(tmp_path / "forked") == expected
    assert read_directory_tree(tmp_path / "spawned") == expected


def list_group_processes(group):
    """Return the command line of each live process in the process `group`, by pid."""
    command_lines = {}
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            state, _, process_group = (
                (directory / "stat").read_text().rpartition(")")[2].split()[:3]
            )
            if int(process_group) == group and state != "Z":
                command_lines[int(directory.name)] = (directory / "cmdline").read_text()
        except OSError:  # the process has exited
            continue
    return command_lines


def list_workers(command_pid):
    """Return the command line of each worker of the command, by pid."""
    return {
        pid: line
        for pid, line in list_group_processes(command_pid).items()
        if pid != command_pid and "resource_tracker" not in line
    }


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def open_pipe_for_writing(path):
    """Return a descriptor for the named pipe `path`, or None if no process is reading it."""
    with suppress(OSError):
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK)


@linux_only
@pytest.mark.parametrize(
    ("start_method", "event", "phase"),
    [
        *product(["fork", "loky"], ["ctrl-c", "worker killed", "command killed"], ["reading"]),
        *product(["fork", "loky"], ["ctrl-c"], ["starting"]),
    ],
)
def test_interruption_leaves_the_previous_result_and_no_process(
    tmp_path, start_method, event, phase
):
    dataset = tmp_path / "dataset"
    masks_to_boxes(write_source(tmp_path / "small", 3), dataset)
    initial_files = read_directory_tree(dataset)
    source = write_source(tmp_path / "large", 520)
    # A worker blocks on this mask, so the command cannot finish before the event.
    pipe_path = source / "masks/0.png"
    pipe_path.unlink()
    os.mkfifo(pipe_path)
    arguments = ["masks2boxes", source, "-o", dataset, "--jobs", "2"]
    script = (
        f"{START_THREAD if start_method == 'loky' else ''}from rcod_cli.app import main; main()"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with ExitStack() as stack:
        stack.callback(process.kill)
        wait_until(lambda: list_workers(process.pid))
        if phase == "reading":
            stack.callback(os.close, wait_until(lambda: open_pipe_for_writing(pipe_path)))
            assert all(
                ("LokyProcess" in line) == (start_method == "loky")
                for line in list_workers(process.pid).values()
            )
        if event == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(
                min(list_workers(process.pid)) if event == "worker killed" else process.pid,
                signal.SIGKILL,
            )
        _, errors = process.communicate(timeout=60)
    assert process.returncode != 0
    assert event == "command killed" or "Traceback" not in errors
    assert event != "worker killed" or "worker process was killed" in errors
    wait_until(lambda: not list_group_processes(process.pid))
    assert read_directory_tree(dataset) == initial_files


def test_read_only_source_on_another_device_is_copied(tmp_path, monkeypatch):
    def raise_cross_device_error(*_):
        raise OSError(18, "Invalid cross-device link")

    source = write_source(tmp_path / "source", 2)
    # Permissions do not stop root, so timestamps show whether anything in the source was written.
    paths = [source, *source.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    initial_files, change_times = (
        read_directory_tree(source),
        [path.stat().st_ctime_ns for path in paths],
    )
    monkeypatch.setattr(os, "link", raise_cross_device_error)
    masks_to_boxes(source, tmp_path / "out", link=True)
    copy = tmp_path / "out/train/0.jpg"
    assert copy.read_bytes() == initial_files["images/0.jpg"] and copy.stat().st_nlink == 1
    assert len(read_exported_boxes(tmp_path / "out")) == 2
    assert [path.stat().st_ctime_ns for path in paths] == change_times
