import json
import shutil

import pytest
from selenium.webdriver.support.select import Select

from browser_helpers import start_chromium
from coco_factory import edit_json, make_textured_image, make_valid_dataset
from helpers import make_mask, run_cli, run_cli_json, save_image, save_plain_image
from rcod_data.audit import write_report
from rcod_data.coco_dataset import open_split
from rcod_data.dataset import masks_to_boxes
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.errors import RcodError
from rcod_data.evaluation import Detection
from rcod_data.evaluation.run_directory import (
    RUN_FILE,
    RUN_FORMAT,
    write_results,
    write_training_digests,
)


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def dataset(tmp_path):
    return make_valid_dataset(tmp_path / "set")


def find_element(browser, selector):
    return browser.find_element("css selector", selector)


def get_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def count_loaded_images(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('#cards img')]"
        ".filter(image => image.naturalWidth).length"
    )


def test_page_without_its_dataset_filters_by_split_class_flag_and_name(dataset, tmp_path, browser):
    with edit_json(dataset / "train.json") as coco:
        coco["images"][3]["review"] = "flagged"
    run_cli("report", dataset, "-o", tmp_path / "sent.html")
    shutil.rmtree(dataset)
    browser.get_log("browser")
    browser.get((tmp_path / "sent.html").as_uri())
    assert count_loaded_images(browser) == 6
    find_element(browser, "#split-filter [value=train]").click()
    assert get_texts(browser, "#cards .name") == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    Select(find_element(browser, "#class-filter")).select_by_value("fish")
    assert get_texts(browser, "#cards .name") == ["b.jpg", "d.jpg"]
    find_element(browser, "#flag-filter [value=flagged]").click()
    assert get_texts(browser, "#cards .name") == ["d.jpg"]
    find_element(browser, "input[type=search]").send_keys("zebra")
    assert find_element(browser, "#match-count").text == "0 of 6 images"
    assert browser.get_log("browser") == []


def test_box_is_drawn_on_its_pixels_in_the_viewer(dataset, browser):
    browser.get(write_report(dataset).file.as_uri())
    find_element(browser, "#cards .card").click()
    image, box = find_element(browser, "dialog img").rect, find_element(browser, "dialog .box").rect
    drawn = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    assert [value * 320 / image["width"] for value in drawn] == pytest.approx(
        [8, 6, 40, 30], abs=0.6
    )
    assert get_texts(browser, "#fill .hint b") == ["25%"]


def test_names_stay_text(dataset, browser):
    markup = "</script><img src=x onerror=\"document.title='run'\"><!--{{ 7*7 }}"
    file_name = "<b>'&amp;#%41.jpg"
    (dataset / "train/a.jpg").rename(dataset / "train" / file_name)
    with edit_json(dataset / "train.json") as coco:
        coco["images"][0]["file_name"] = file_name
        coco["images"][1]["file_name"] = markup
        coco["categories"][0]["name"] = markup
    browser.get(write_report(dataset, thumbnails=0).file.as_uri())
    assert browser.title == "set · rcod report"
    assert not browser.find_elements("css selector", "img[src=x]")
    assert get_texts(browser, "#cards .name")[:2] == [file_name, markup]
    assert markup in get_texts(browser, "#findings li")[0]
    assert count_loaded_images(browser) == 5  # by their URLs, without thumbnails
    browser.find_element("link text", markup).click()
    assert get_texts(browser, "#cards .name") == [file_name, "c.jpg"]


def test_leaks_are_shown_side_by_side_unless_quick(dataset, browser):
    shutil.copy(dataset / "test/y.jpg", dataset / "train/c.jpg")
    save_image(
        dataset / "train/d.jpg", make_textured_image(10).crop((40, 30, 300, 220)).resize((320, 240))
    )
    result = run_cli_json("report", dataset)
    browser.get((dataset / "report.html").as_uri())
    assert result["leaks"] == 2
    assert get_texts(browser, "[data-kind=identical] .name") == ["c.jpg", "y.jpg"]
    assert get_texts(browser, "[data-kind='same scene'] .name") == ["d.jpg", "x.jpg"]
    find_element(browser, "#flag-filter [value='same scene']").click()
    assert get_texts(browser, "#cards .message") == [
        "Same scene: test/x.jpg",
        "Same scene: train/d.jpg",
    ]
    assert write_report(dataset, quick=True).leaks is None
    browser.refresh()
    assert "leaks were not searched for" in find_element(browser, "#findings").text


def test_results_add_ap_and_explain_the_misses(dataset, tmp_path, browser):
    detections = [
        {"image_id": image_id, "category_id": 1, "bbox": [8, 6, 40, 30], "score": score}
        for image_id, score in ((1, 0.9), (2, 0.8))
    ]
    (tmp_path / "found.json").write_text(json.dumps(detections))
    assert run_cli_json("report", dataset, "--results", tmp_path / "found.json")["mAP"] == (
        pytest.approx(0.5)
    )
    browser.get((dataset / "report.html").as_uri())
    assert get_texts(browser, "#ap tr:not(.strong) td:nth-child(4)") == ["100.0", "0.0"]
    assert get_texts(browser, "#worst .name") == ["y.jpg"]
    assert get_texts(browser, "#worst .message") == ["fish: taken for crab, with score 0.80"]
    assert get_texts(browser, "#average-recall td:last-child") == ["100.0"] * 3
    assert get_texts(browser, "#tide td:last-child") == ["1", "0", "0", "0", "0", "0"]
    assert get_texts(browser, "#confusions td") == ["fish", "crab", "1", "100%"]
    curves = browser.find_elements("css selector", "#precision-recall polyline")
    final_points = [curve.get_dom_attribute("points").split()[-1] for curve in curves]
    assert final_points == ["400.0,0.0"] * 2 + ["400.0,110.0"] * 2  # precision 1 and 0.5
    find_element(browser, "#confusions a").click()
    assert get_texts(browser, "#cards .name") == ["y.jpg"]


def test_class_options_are_those_of_eval(dataset, tmp_path):
    detections = [{"image_id": 1, "category_id": 1, "bbox": [8, 6, 40, 30], "score": 0.9}]
    (tmp_path / "results.json").write_text(json.dumps(detections))
    (tmp_path / "classes.txt").write_text("<i>owl\nlobster\n")
    (tmp_path / "map.csv").write_text("lobster,crab\n")
    options = "--results results.json --classes classes.txt --class-ids 0-based --class-map map.csv"
    result = run_cli_json("report", dataset, *options.split(), cwd=tmp_path)
    assert result["mAP"] == pytest.approx(0.5)
    page = (dataset / "report.html").read_text(encoding="utf-8")
    assert "so their AP is 0: fish." in page
    assert "classes of the detector: &lt;i&gt;owl." in page


@pytest.mark.parametrize("has_boxes", [True, False])
def test_empty_results_give_a_page(dataset, tmp_path, has_boxes):
    with edit_json(dataset / "test.json") as coco:
        coco["annotations"] *= has_boxes
    (tmp_path / "results.json").write_text("[]")
    assert write_report(dataset, results=tmp_path / "results.json").mAP == (
        0 if has_boxes else None
    )


def test_run_gives_its_stored_detections(dataset, tmp_path):
    run = tmp_path / "run"
    detections = Detection(image_id=2, category_id=2, bbox=(8, 6, 40, 30), score=0.1)
    write_results(run, open_split(dataset, "test"), [detections])
    (run / RUN_FILE).write_text(json.dumps({"rcod_run_format": RUN_FORMAT}))
    write_training_digests(run, [compute_file_digest(dataset / "test/x.jpg")])
    report = write_report(dataset, run=run)
    assert report.mAP == pytest.approx(0.5)
    page = report.file.read_text(encoding="utf-8")
    assert "was trained on 1 of the 2 images" in report.warnings[0]
    assert "was trained on 1 of the 2 images" in page
    assert "crab: nothing was detected there" in page
    assert "fish: found, but with a score of only 0.10" in page


def test_managed_dataset_shows_its_benchmark_and_review_progress(tmp_path, browser):
    for index, split in enumerate(("Train", "Train", "Test")):
        stem = f"COD10K-CAM-1-Aquatic-3-Crab-{index}"
        save_plain_image(tmp_path / split / "Image" / f"{stem}.jpg")
        save_image(tmp_path / split / "GT_Object" / f"{stem}.png", make_mask((20, 20, 50, 40)))
    browser.get(write_report(masks_to_boxes(tmp_path, tmp_path / "dataset").dataset).file.as_uri())
    rows = find_element(browser, "#table-one").text.splitlines()
    assert (rows[1], rows[-1]) == ("This dataset: images 68 2 1", "Paper: COD10K-D 68 6,000 4,000")
    assert "need no review 3" in find_element(browser, "#review").text
    assert get_texts(browser, "#fill .hint b") == ["100%"]


def test_few_thumbnails_are_spread_over_splits_and_classes(dataset, browser):
    assert write_report(dataset, thumbnails=4).thumbnails == 4
    browser.get((dataset / "report.html").as_uri())
    assert get_texts(browser, "#cards .name")[:4] == ["a.jpg", "b.jpg", "x.jpg", "y.jpg"]


def test_page_is_the_same_for_any_jobs_and_replaces_only_a_report(dataset):
    first = write_report(dataset, jobs=1).file.read_bytes()
    assert write_report(dataset, jobs=2).file.read_bytes() == first
    coco_data = (dataset / "train.json").read_bytes()
    with pytest.raises(RcodError, match="is not a report"):
        write_report(dataset, dataset / "train.json")
    assert (dataset / "train.json").read_bytes() == coco_data
