"""The installed command and both views, in headless Chromium with real key presses."""

import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait

from browser_helpers import start_chromium
from helpers import RCOD, read_exported_boxes, run_cli, save_pairs
from rcod_data.dataset import masks_to_boxes, sync_dataset
from rcod_data.dataset.annotations import resolve_annotations
from rcod_data.dataset.storage import read_state
from rcod_data.review.embeddings import Embedder
from rcod_data.review.suggestions import create_crop, get_box_classes
from review_helpers import LEFT, MERGED, RIGHT
from suggestion_helpers import COLORS

TIMEOUT_SECONDS = 120


class ReviewPage:
    def __init__(self, driver, process):
        self.driver, self.process = driver, process
        self.url = process.stdout.readline().split()[-1]
        driver.get_log("browser")
        driver.get(self.url)
        self.wait_until_idle()

    def wait_until(self, expression):
        wait = WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.02)
        wait.until(lambda driver: driver.execute_script(f"return {expression}"))

    def wait_until_idle(self):
        self.wait_until("document.body.ariaBusy === 'false'")

    def reload_after_refit(self):
        self.driver.execute_script("return fetch('api/classes').then(r => r.ok)")
        script = "return fetch('api/status').then(r => r.json()).then(s => !s.suggestions.is_busy)"
        WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.02).until(lambda d: d.execute_script(script))
        self.driver.refresh()
        self.wait_until_idle()

    def press_keys(self, *keys):
        for key in keys:
            ActionChains(self.driver).send_keys(key).perform()
            self.wait_until_idle()

    def press_control_key(self, key):
        actions = ActionChains(self.driver).key_down(Keys.CONTROL).send_keys(key)
        actions.key_up(Keys.CONTROL).perform()
        self.wait_until_idle()

    def click_element(self, selector, index):
        self.driver.find_elements("css selector", selector)[index].click()
        self.wait_until_idle()

    def read_texts(self, selector, attribute="textContent"):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])"
        return self.driver.execute_script(script, selector, attribute)

    def read_names(self):
        return self.read_texts("#grid .image", "title")

    def stop_server(self, signal_number):
        self.process.send_signal(signal_number)
        output, errors = self.process.communicate(timeout=TIMEOUT_SECONDS)
        assert self.process.returncode == 0 and "Traceback" not in errors, errors
        return output


@pytest.fixture(scope="module")
def driver():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def open_page(driver):
    with ExitStack() as stack:

        def start_server(dataset, *options):
            command = [RCOD, "review", dataset, "--browser", *options]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(process.kill)
            return ReviewPage(driver, process)

        yield start_server
        driver.get("about:blank")


def fill_embedding_cache(dataset):
    """With a complete cache, the server needs no model."""
    state = read_state(dataset)
    resolved = resolve_annotations(state)
    box_ids = [item for key in resolved for item in get_box_classes(state, key, resolved[key])]
    list(Embedder(dataset).embed_crops([create_crop(state, box_id) for box_id in box_ids]))


def test_boxes_view_saves_each_key_and_only_what_is_on_screen(flagged_dataset, open_page):
    page = open_page(flagged_dataset)
    assert page.read_names() == [f"{index:02d}" for index in range(24)]
    page.press_keys("s", "s", Keys.LEFT, "m", "x", "l", " ", "x")
    page.press_control_key("z")
    expected = ["✓ split", "✓ merged", "✓ excluded", "✓ left for LabelMe", "deselected", ""]
    assert page.read_texts("#grid .badge")[:6] == expected
    assert len(page.read_texts("#grid figure:first-child .box")) == 2

    page.press_keys("z", Keys.ENTER, Keys.ESCAPE)  # confirms the zoomed image alone
    assert page.read_texts("#progress-text") == ["5 of 30 images, 1 left for LabelMe"]
    page.press_keys(Keys.ENTER)
    assert page.read_names() == ["24", "25", "26", "27", "28", "29", "04"]
    held_key = {"type": "keyDown", "key": "Enter", "autoRepeat": True}
    page.driver.execute_cdp_cmd("Input.dispatchKeyEvent", held_key)
    page.wait_until_idle()
    assert page.driver.get_log("browser") == []

    output = page.stop_server(signal.SIGINT)
    assert "Imported 22 reviews: 20 confirmed, 1 with edited boxes, 1 excluded" in output
    boxes = read_exported_boxes(flagged_dataset)
    assert boxes["00.jpg"] == ("reviewed", [("object", LEFT), ("object", RIGHT)])
    assert boxes["01.jpg"] == boxes["23.jpg"] == ("reviewed", [("object", MERGED)])
    assert "02.jpg" not in boxes
    flagged_names = {name[:2] for name, (status, _) in boxes.items() if status == "flagged"}
    assert flagged_names == {"03", "04", "24", "25", "26", "27", "28", "29"}


def test_killed_server_loses_nothing_and_the_page_claims_nothing(flagged_dataset, open_page):
    page = open_page(flagged_dataset)
    page.press_keys("s")
    page.process.kill()
    page.process.wait()
    page.press_keys("x", Keys.ENTER)
    assert page.read_texts("#grid .badge") == ["✓ split", *[""] * 23]
    assert "does not respond" in page.driver.find_element("id", "error").text

    sync_dataset(flagged_dataset)
    boxes = read_exported_boxes(flagged_dataset)
    assert (len(boxes["00.jpg"][1]), boxes["01.jpg"][0]) == (2, "flagged")
    restarted_page = open_page(flagged_dataset)
    assert restarted_page.read_names()[0] == "01"
    assert restarted_page.read_texts("#progress-text") == ["1 of 30 images"]


def test_classes_view_labels_groups_and_outliers(color_dataset, open_page):
    fill_embedding_cache(color_dataset)
    page = open_page(color_dataset)
    colors = []
    for _ in COLORS:  # label one box of each cluster, so that the others get suggestions
        page.reload_after_refit()
        assert "Similar boxes" in page.read_texts("h1")[0]
        colors.append(page.read_names()[0][:-2])
        page.press_control_key("a")
        page.press_keys(Keys.RIGHT, colors[-1][:2], Keys.ENTER)
    assert sorted(colors) == sorted(COLORS)

    page.reload_after_refit()
    names = page.read_names()
    color = names[0][:-2]
    assert page.read_texts("h1") == [f"{color}?"] and len(names) == 7
    other_color = max({*COLORS} - {color})
    second_class = page.read_texts("#grid .suggestions button", "title")[2].partition(":")[0]
    page.press_keys(Keys.RIGHT, "2", other_color[0], Keys.ENTER)
    page.click_element("#grid .image", 2)
    page.press_keys(Keys.ENTER)
    page.press_control_key("z")
    expected = [f"✓ {second_class}", f"✓ {other_color}", "deselected", "", "", "", ""]
    assert (page.read_names(), page.read_texts("#grid .badge")) == (names, expected)
    page.press_keys(Keys.ENTER)
    assert page.driver.get_log("browser") == []

    assert "9 labelled" in page.stop_server(signal.SIGTERM)
    labels = {
        name[:-4]: boxes[0][0] for name, (_, boxes) in read_exported_boxes(color_dataset).items()
    }
    assert [labels.get(name) for name in names] == [second_class, other_color, None, *[color] * 4]


def test_without_torch_names_stay_text_and_unreadable_images_stay_open(
    tmp_path, open_page, monkeypatch
):
    markup = "<img src=x onerror=alert(1)> & #%"
    save_pairs(tmp_path / "s/images", tmp_path / "s/masks", [markup, "b", "c", "d"])
    dataset = masks_to_boxes(tmp_path / "s", tmp_path / "d", flag_risk=1).dataset
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    page = open_page(dataset, "--all")
    (dataset / "train/d.jpg").unlink()
    page.driver.execute_cdp_cmd("Network.clearBrowserCache", {})
    page.press_keys(Keys.TAB, "/", "<b>é</b>", Keys.ENTER)
    page.press_control_key("a")
    page.click_element("#grid .image", 2)
    page.press_keys("crab", Keys.ENTER)
    assert page.read_texts("#grid .name") == [markup, "b", "c", "d"]
    assert page.read_texts("#grid .badge") == ["✓ <b>é</b>", "✓ crab", "", "image cannot be read"]
    page.wait_until("document.getElementById('suggestion-status').textContent.includes('train')")
    page.press_keys(Keys.TAB, Keys.ENTER)
    assert page.read_names() == ["d"]


def test_port_in_use_is_reported(flagged_dataset):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        errors = run_cli("review", flagged_dataset, "--browser", "--port", port, code=1).stderr
    assert f"--port {port}: cannot be used" in errors
