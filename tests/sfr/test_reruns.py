import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from coco_factory import CocoSplitBuilder
from helpers import RCOD, read_directory_tree, run_cli
from rcod_data.errors import RcodError
from rcod_data.io.output_directory import STAGING_DIRECTORY, replace_directory
from rcod_data.sfr import Recipe, build_sfr


@pytest.fixture
def root(tmp_path):
    return CocoSplitBuilder(tmp_path / "dataset").add_many(6, boxes_each=3).write()


def test_rerun_equals_a_first_run_and_keeps_unmanaged_files(root, tmp_path):
    build_sfr(root, tmp_path / "again")
    (tmp_path / "again/train_sfr/notes.txt").write_text("mine")
    for name in ("again", "fresh"):
        build_sfr(root, tmp_path / name, recipe=Recipe(grids=(2,)))
    expected = read_directory_tree(tmp_path / "fresh") | {"train_sfr/notes.txt": b"mine"}
    assert read_directory_tree(tmp_path / "again") == expected


@pytest.mark.parametrize("name", ["train_sfr.json", "train_sfr/thesis.txt"])
def test_unmanaged_files_of_the_same_name_are_not_overwritten(root, name):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text('{"info": {}, "images": []}')
    before = read_directory_tree(root)
    with pytest.raises(RcodError, match="not overwritten"):
        build_sfr(root)
    assert read_directory_tree(root) == before


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_interrupted_run_keeps_the_previous_output(root, signal_name):
    build_sfr(root)
    before = read_directory_tree(root)
    slow = ["--grids", "2,3,4,5,6", "--canvas-size", "4000", "--boxes-per-batch", "1"]
    with subprocess.Popen([RCOD, "build-sfr", root, *slow], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(root.glob(f"{STAGING_DIRECTORY}/new/*/sfr-*")):
            time.sleep(0.01)
        process.send_signal(getattr(signal, signal_name))
        assert b"Traceback" not in process.communicate()[1] and process.returncode != 0
    assert {
        grid: data for grid, data in read_directory_tree(root).items() if grid[0] != "."
    } == before
    build_sfr(root)
    assert read_directory_tree(root) == before


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX limits")
def test_full_disk_keeps_the_previous_output(root):
    import resource

    build_sfr(root)
    before = read_directory_tree(root)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    process = run_cli("build-sfr", root, "--seed", 1, preexec_fn=limit_file_size, code=1)
    assert str(root) in process.stderr and "free space" in process.stderr
    assert read_directory_tree(root) == before


@pytest.mark.parametrize("rename_count", range(5))
def test_interrupted_replacement_is_completed_by_the_next_call(tmp_path, monkeypatch, rename_count):
    def write(text):
        with replace_directory(tmp_path, lambda: {"list.json", "images/a"}) as new:
            (new / "images").mkdir()
            (new / "images/a").write_bytes(text)
            (new / "list.json").write_bytes(text)

    def rename(path, target, calls=itertools.count(), original_rename=Path.rename):  # noqa: B008
        if next(calls) >= rename_count:
            raise KeyboardInterrupt
        return original_rename(path, target)

    write(b"old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename)
        write(b"new")
    if (tmp_path / "list.json").exists():
        assert (tmp_path / "list.json").read_bytes() == (tmp_path / "images/a").read_bytes()
    with pytest.raises(ZeroDivisionError), replace_directory(tmp_path, set):
        raise ZeroDivisionError
    assert read_directory_tree(tmp_path) == {"list.json": b"new", "images/a": b"new"}
