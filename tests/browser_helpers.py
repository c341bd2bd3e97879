"""Headless Chromium, from PATH."""

import os
import shutil

import pytest
from selenium import webdriver

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1320,1000"
)


def start_chromium():
    """Return a Selenium driver. Without Chromium, skip the test, or fail it in CI."""
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        # A skip in CI would hide that the browser tests never run.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in _FLAGS.split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
