"""The JSON API, through Flask's test client."""

import io
import random
import sys
import time
from contextlib import ExitStack

import pytest
from PIL import Image

from helpers import make_mask, read_exported_boxes, save_image, save_pairs
from rcod_data.dataset import masks_to_boxes, sync_dataset
from rcod_data.dataset.editor import DatasetEditor
from rcod_data.review import review
from rcod_data.review.browser.app import create_app
from rcod_data.review.browser.session import BrowserSession
from review_helpers import LEFT, MERGED, RIGHT, edit_review_file, find_review_file
from suggestion_helpers import COLORS


class ApiClient:
    def __init__(self, session):
        self.http = create_app(session, "secret").test_client()

    def get(self, path):
        return self.http.get(f"/secret/api/{path}").json

    def post(self, path, items=(), status=200, **body):
        response = self.http.post(f"/secret/api/{path}", json={"items": items, **body})
        assert response.status_code == status, response.json
        return response.json

    def get_items(self, view):
        return {item["key"]: item for item in self.get(view)["items"]}

    def get_refitted_page(self):
        self.get("classes")
        while self.get("status")["suggestions"]["is_busy"]:
            time.sleep(0.01)
        return self.get("classes")


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def create_client(dataset, **options):
            session = BrowserSession(DatasetEditor(dataset), **options)
            stack.callback(session.close)
            return ApiClient(session)

        yield create_client


def read_synced_boxes(dataset):
    sync_dataset(dataset)
    return read_exported_boxes(dataset)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/secret/", {"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ("/secret/api/status", {"Host": "[::1]:9"}, 200),
        ("/secret/api/status", {"Host": "example.invalid"}, 403),
        ("/secret/api/status", {"Host": "localhost.example.invalid:9"}, 403),
        ("/secret/api/status", {"Host": "localhost:9", "Origin": "http://localhost:8"}, 403),
        ("/secret/api/status", {"Origin": "null"}, 403),
        ("/secret/api/status", {"Origin": "http://["}, 403),
        ("/", {}, 403),
        ("/sécret/static/app.js", {}, 403),
        ("/secret/static/../app.py", {}, 404),
        ("/secret/api/image?key=../history.jsonl&region=0,0,9,9", {}, 404),
        ("/secret/api/image?key=00&region=0,0,nan,9", {}, 400),
        ("/secret/api/boxes?limit=49", {}, 400),
    ],
)
def test_only_valid_local_requests_with_the_token_are_served(
    color_dataset, connect, path, headers, status
):
    response = connect(color_dataset).http.get(path.replace("=00", "=red-0"), headers=headers)
    assert response.status_code == status
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    response.close()


def test_thumbnail_shows_the_requested_region(color_dataset, connect):
    path = "/secret/api/image?key=red-0&region=44,28,100,56&size=28"
    image = Image.open(io.BytesIO(connect(color_dataset).http.get(path).data))
    assert image.size == (28, 14)
    assert image.getpixel((2, 2)) == pytest.approx(COLORS["red"], abs=12)


def test_all_images_adds_unflagged_ones_and_resumes(flagged_dataset, connect):
    assert "plain" not in connect(flagged_dataset).get_items("boxes")
    client = connect(flagged_dataset, all_images=True)
    items = client.get_items("boxes")
    assert list(items)[-1] == "plain"
    status = client.post("boxes", [items["00"]], action="confirm")["status"]
    assert status["boxes"] == {"done": 1, "remaining": 30}
    assert list(connect(flagged_dataset, all_images=True).get_items("boxes"))[-2:] == [
        "plain",
        "00",
    ]
    assert connect(flagged_dataset).get("status")["boxes"] == {"done": 1, "remaining": 29}
    assert list(connect(flagged_dataset, keys={"07"}).get_items("boxes")) == ["07"]


def test_single_component_cannot_be_split_and_is_left_for_labelme(flagged_dataset, connect):
    client = connect(flagged_dataset, all_images=True)
    item = client.get_items("boxes")["plain"]
    assert "Press L" in client.post("boxes", [item], 422, action="split")["error"]
    assert client.post("boxes", [item], action="defer")["status"]["deferred"] == 1
    assert review(flagged_dataset).counts.flagged_for["left for LabelMe"] == 1
    assert find_review_file(flagged_dataset, "plain").parent.name == "000-risk-100"


def test_page_of_an_outdated_mask_confirms_nothing(flagged_dataset, connect, tmp_path):
    client = connect(flagged_dataset)
    items = client.get_items("boxes")
    save_image(tmp_path / "source/masks/01.png", make_mask(LEFT, [81, 30, 40, 60]))
    masks_to_boxes(tmp_path / "source", flagged_dataset, flag_risk=1)
    assert "01" in client.post("boxes", list(items.values()), 409, action="confirm")["error"]
    assert client.get("status")["boxes"]["done"] == 0
    assert client.get_items("boxes")["01"]["boxes"] == [[30, 30, 121, 90]]


def test_undo_keeps_a_later_edit_from_labelme(flagged_dataset, connect):
    client = connect(flagged_dataset)
    items = client.get_items("boxes")
    client.post("boxes", [items["00"], items["01"]], action="confirm")
    review(flagged_dataset)
    edit_review_file(find_review_file(flagged_dataset, "01"), label="crab")
    sync_dataset(flagged_dataset)
    client.post("undo")
    boxes = read_synced_boxes(flagged_dataset)
    assert boxes["00.jpg"] == ("flagged", [("object", MERGED)])
    assert boxes["01.jpg"] == ("reviewed", [("crab", MERGED)])


@pytest.mark.parametrize("seed", range(3))
def test_undoing_random_actions_restores_every_state(flagged_dataset, connect, monkeypatch, seed):
    monkeypatch.setitem(sys.modules, "torch", None)
    rng, keys = random.Random(seed), {"00", "01", "02"}
    client, states = connect(flagged_dataset, all_images=True, keys=keys), []

    def read_queues():
        status = client.get("status")
        boxes = read_synced_boxes(flagged_dataset)
        return status["boxes"], status["classes"], status["deferred"], boxes

    for _ in range(10):
        view = rng.choice(["boxes", "classes"])
        if items := client.get(view)["items"]:
            states.append(read_queues())
            action = rng.choice(["confirm", "merge", "split", "exclude", "defer"])
            client.post(view, [rng.choice(items)], action=action, label=rng.choice("ab"))
    for state in reversed(states):
        assert client.post("undo")["action"]
        assert read_queues() == state
    assert client.post("undo")["action"] is None


def test_classes_and_boxes_are_confirmed_separately(tmp_path, connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    save_pairs(tmp_path / "s/images", tmp_path / "s/masks", ["a", "b"], make_mask(LEFT, RIGHT))
    dataset = masks_to_boxes(tmp_path / "s", tmp_path / "d", classes="camo", flag_risk=1).dataset
    client = connect(dataset)
    client.post("boxes", [client.get_items("boxes")["a"]], action="split")
    page = client.get_refitted_page()
    assert ".[train]" in page["status"]["suggestions"]["message"]
    assert (page["is_grouped"], page["label"]) == (False, None)
    items = {(item["key"], item["box"]): item for item in page["items"]}
    assert "'frog'" in client.post("classes", [items["a", 0]], 422, label="frogg")["error"]
    client.post("classes", [items["a", 0]], 422, label=" ")
    client.post("classes", [items["a", 0] | {"box": 2}], 422, label="frog")
    client.post("classes", [items["a", 0], items["b", 0]], label="FROG")
    assert read_synced_boxes(dataset) == {"b.jpg": ("flagged", [("frog", MERGED)])}
    client.post("classes", [items["a", 1]], label="fox")
    assert read_synced_boxes(dataset)["a.jpg"] == ("reviewed", [("fox", RIGHT), ("frog", LEFT)])


def test_similar_boxes_are_grouped_and_suggestions_refit(color_dataset, connect):
    client = connect(color_dataset)
    for _ in COLORS:
        page = client.get_refitted_page()
        (color,) = {item["key"][:-2] for item in page["items"]}
        assert (page["label"], len(page["items"])) == (None, 8)
        client.post("classes", page["items"][:1], label=color)

    page = client.get_refitted_page()
    (color,) = {item["key"][:-2] for item in page["items"]}
    confidences = [item["suggestions"][0]["confidence"] for item in page["items"]]
    assert (page["label"], len(confidences)) == (color, 7)
    assert confidences == sorted(confidences, reverse=True)
    assert len(read_synced_boxes(color_dataset)) == 3

    client.post("classes/skip", page["items"][:1], rejected_label=color)
    rejected_key, items = page["items"][0]["key"], {}
    while rejected_key not in items:
        page = client.get_refitted_page()
        items = {item["key"]: item for item in page["items"]}
        client.post("classes/skip", page["items"])
    assert color not in [item["label"] for item in items[rejected_key]["suggestions"]]


def test_skipped_boxes_return_last(color_dataset, connect):
    client = connect(color_dataset)
    skipped = client.get_refitted_page()["items"]
    client.post("classes/skip", skipped)
    keys = []
    while items := client.get_refitted_page()["items"]:
        client.post("classes", items, label="red")
        keys += [item["key"] for item in items]
    assert len(keys) == 24 and set(keys[-8:]) == {item["key"] for item in skipped}


def test_all_images_shows_labelled_boxes_by_class(color_dataset, connect):
    client = connect(color_dataset)
    while items := client.get_refitted_page()["items"]:
        client.post("classes", items, label="blue")
    client = connect(color_dataset, all_images=True)
    assert client.get("classes")["label"] == "blue"
    status = client.post("classes", [client.get_items("classes")["red-0"]], label="red")["status"]
    assert status["classes"] == {"done": 1, "remaining": 23}
    assert read_synced_boxes(color_dataset)["red-0.jpg"][1][0][0] == "red"
