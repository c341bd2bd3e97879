"""The real LabelMe on a virtual display. RCOD_TEST_LABELME selects another install's `bin`."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import ImageGrab

from helpers import RCOD, make_mask, read_exported_boxes, run_cli, save_image, save_plain_image
from review_helpers import find_review_file

pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")) and not os.environ.get("CI"),
    reason="needs Xvfb and xdotool",
)
RETAINED_BOX, DELETED_BOX = [220, 150, 150, 120], [30, 30, 120, 90]


@pytest.fixture
def display_environment(tmp_path):
    """The environment of a program on a virtual display, with an empty home."""
    read_descriptor, write_descriptor = os.pipe()
    command = f"Xvfb -displayfd {write_descriptor} -screen 0 1280x900x24 -nolisten tcp -noreset"
    server = subprocess.Popen(
        command.split(), pass_fds=[write_descriptor], stderr=subprocess.DEVNULL
    )
    os.close(write_descriptor)
    with open(read_descriptor) as pipe:
        display = pipe.readline().strip()
    bin_directory = os.environ.get("RCOD_TEST_LABELME", os.path.dirname(sys.executable))
    (tmp_path / "home").mkdir()
    path = bin_directory + os.pathsep + os.environ["PATH"]
    yield {"DISPLAY": f":{display}", "HOME": str(tmp_path / "home"), "PATH": path}
    server.terminate()
    server.wait()


class Window:
    def __init__(self, environment):
        self.environment = environment
        self.id = self.run_xdotool(r"search --sync --onlyvisible --name \.jpg").split()[0]
        self.run_xdotool(f"windowmove {self.id} 0 0 windowsize {self.id} 1200 800 sleep 2")

    def run_xdotool(self, line):
        command = ["xdotool", *line.split()]
        return subprocess.check_output(command, env=self.environment, text=True, timeout=120)

    def click(self, x, y):
        self.run_xdotool(f"windowfocus {self.id} mousemove {x} {y} sleep .5 click 1 sleep 1")

    def read_pixel(self, x, y):
        return np.array(ImageGrab.grab(xdisplay=self.environment["DISPLAY"]).getpixel((x, y)))

    def get_title(self):
        return self.run_xdotool(f"getwindowname {self.id}")


@contextmanager
def open_labelme(dataset, environment):
    command = [RCOD, "review", dataset, "--labelme"]
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, start_new_session=True
    )
    try:
        window = Window(environment)
        yield window
        window.run_xdotool(f"windowfocus {window.id} sleep .5 key ctrl+q")
        process.communicate(timeout=60)
        assert process.returncode == 0
    finally:
        if process.poll() is None:
            os.killpg(process.pid, 9)


def wait_until_saved(path, condition):
    for _ in range(100):
        try:
            if condition(json.loads(path.read_text())):
                return
        except ValueError, FileNotFoundError:  # LabelMe is writing the file
            pass
        time.sleep(0.2)
    pytest.fail(f"LabelMe did not save the edit: {path.read_text()}")


def test_edits_are_imported_and_the_next_session_resumes(tmp_path, display_environment):
    for stem in "ab":
        save_plain_image(tmp_path / "images" / f"{stem}.jpg", (400, 300))
        save_image(
            tmp_path / "masks" / f"{stem}.png",
            make_mask(RETAINED_BOX, DELETED_BOX, size=(400, 300)),
        )
    run_cli("masks2boxes", "--group", "none", "--classes", "nc4k", cwd=tmp_path)
    dataset = tmp_path / "rcod-dataset"

    with open_labelme(dataset, display_environment) as window:
        path = find_review_file(dataset, "a")
        assert (
            "already open"
            in run_cli("review", dataset, "--labelme", code=1, env=display_environment).stderr
        )
        window.click(300, 290)
        window.run_xdotool("key Delete sleep 2 key alt+y sleep 1")  # LabelMe 6 asks first
        wait_until_saved(path, lambda saved: saved["shapes"][0]["points"][0] == RETAINED_BOX[:2])
        window.click(700, 570)
        if "RCOD_TEST_LABELME" not in os.environ:  # the selected box leaves the olive visible
            assert np.abs(window.read_pixel(650, 520) - (128, 128, 0)).max() < 16
        window.run_xdotool("key ctrl+e sleep 2 key ctrl+a type crab")
        window.run_xdotool("sleep 1 key Return sleep 1 key Return")
        wait_until_saved(path, lambda saved: saved["shapes"][0]["label"] == "crab")
        window.click(955, 124)
        wait_until_saved(path, lambda saved: saved["flags"]["reviewed"])
    assert read_exported_boxes(dataset) == {"a.jpg": ("reviewed", [("crab", RETAINED_BOX)])}

    with open_labelme(dataset, display_environment) as window:
        assert "b.jpg" in window.get_title()
    assert read_exported_boxes(dataset) == {"a.jpg": ("reviewed", [("crab", RETAINED_BOX)])}
