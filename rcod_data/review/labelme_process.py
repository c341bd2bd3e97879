"""Running LabelMe as a separate process. It is GPL-licensed and has no API to import."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from rcod_data.dataset.review_file import EXCLUDE, REVIEWED
from rcod_data.dataset.review_file_builder import get_overlay_colors
from rcod_data.review.staging import LABELS_FILE

_BOX_COLOR = (0, 255, 0)
_MAX_ERROR_LINES = 5


def get_labelme_command() -> list[str] | None:
    """Return the command that starts the LabelMe on PATH, or else that of the `review` extra."""
    installed = shutil.which("labelme", path=sysconfig.get_path("scripts"))
    executable = shutil.which("labelme") or installed
    if executable and installed and os.path.samefile(executable, installed):
        return [sys.executable, "-P", str(Path(__file__).with_name("labelme_launcher.py"))]
    return [executable] if executable else None


def check_labelme_available() -> str | None:
    """Return the reason why LabelMe cannot open, or None if it can."""
    if get_labelme_command() is None:
        return 'LabelMe is not installed. In your clone of rcod, run: pip install ".[review]"'
    variables = "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"
    if sys.platform not in ("darwin", "win32") and not any(map(os.environ.get, variables)):
        return "There is no display for LabelMe's window (DISPLAY is not set)."
    return None


def run_labelme(directory: Path) -> str | None:
    """Open LabelMe on the review `directory` and wait. Return an error message if it fails."""
    directory = directory.resolve()
    arguments = directory, "--labels", directory / LABELS_FILE, "--flags", f"{REVIEWED},{EXCLUDE}"
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONUTF8": "1"}
    # The full build of OpenCV sets this to its own Qt plugins, which abort LabelMe.
    if "cv2" in environment.get("QT_QPA_PLATFORM_PLUGIN_PATH", ""):
        del environment["QT_QPA_PLATFORM_PLUGIN_PATH"]
    process = subprocess.run(
        [*(get_labelme_command() or ["labelme"]), *map(str, arguments), *_get_config_arguments()],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if process.returncode == 0:
        return None
    lines = process.stdout.decode(errors="replace").strip().splitlines()[-_MAX_ERROR_LINES:]
    output = "".join(f"\n  {line}" for line in lines)
    return f"LabelMe exited with code {process.returncode}. Its saved edits are kept.{output}"


def _get_config_arguments() -> list[str]:
    """Set bright colours, since LabelMe's dark defaults are invisible in camouflage images.

    `--config` replaces the user's settings file, so it is omitted if that has any setting.
    """
    settings_path = Path.home() / ".labelmerc"
    if settings_path.is_file() and re.search(rb"(?m)^\w", settings_path.read_bytes()):
        return []
    config = {
        "shape_color": "manual",
        "default_shape_color": _BOX_COLOR,
        "label_colors": get_overlay_colors(),
        "shape": {"point_size": 5, "select_fill_color": (*_BOX_COLOR, 16)},
    }
    return ["--config", json.dumps(config)]
