"""Every value that format version 2 stores survives opening."""

import json
import shutil

import msgspec
import pytest

from helpers import PROJECT, read_exported_boxes
from rcod_data.dataset import dataset_status, get_omitted_images, masks_to_boxes
from rcod_data.dataset.storage import read_state
from rcod_data.review import get_image_history, review
from review_helpers import DRAWN, MERGED, REDRAWN

FIXTURE = PROJECT / "fixtures/complete-v2"


@pytest.fixture
def dataset(tmp_path):
    """A copy of the fixture's dataset whose stored paths point into the copy."""
    root = shutil.copytree(FIXTURE, tmp_path / "complete-v2")
    for path in (root / "dataset/rcod.json", root / "dataset/history.jsonl"):
        path.write_text(path.read_text().replace('"/data', f'"{root.as_posix()}'))
    return root / "dataset"


def read_expected_boxes():
    """Return the fixture's training boxes, with the review file that it has not imported."""
    return read_exported_boxes(FIXTURE / "dataset") | {
        "unimported.jpg": ("reviewed", [("Owl", REDRAWN)])
    }


def test_every_stored_field_is_read():
    state = read_state(FIXTURE / "dataset")
    events = list(map(json.loads, (FIXTURE / "dataset/history.jsonl").read_text().splitlines()))
    records = {record["uid"]: record for event in events for record in event.get("images", ())}
    revisions = {
        event["revision"]["id"]: event["revision"] for event in events if "revision" in event
    }
    actual_revisions = {
        revision.id: revision for items in state.history.revisions.values() for revision in items
    }
    stored_images = json.loads((FIXTURE / "dataset/rcod.json").read_bytes())["images"]
    for actual, stored in (
        (state.history.records, records),
        (actual_revisions, revisions),
        (state.settings, [event["settings"] for event in events if "settings" in event][-1]),
        (list(state.images.values()), stored_images),
    ):
        assert json.loads(msgspec.json.encode(actual)) == stored


def test_status_and_revisions_are_as_stored(dataset):
    status = dataset_status(dataset)
    assert (status.reviewed, status.excluded, status.missing, status.duplicates) == (6, 2, 1, 1)
    for kind in ("conflicting reviews", "left for LabelMe", "a shape is no box"):
        assert status.flagged_for[kind] == 1
    omitted_names = set(get_omitted_images(dataset, "train").values())
    assert omitted_names == {"excluded.jpg", "leak.jpg", "pruned.jpg"}
    revisions = get_image_history(dataset, "resolved").revisions
    assert [(revision.status, revision.boxes) for revision in revisions] == [
        ("earlier", [DRAWN]),
        ("resolved conflict", [REDRAWN]),
        ("current", [REDRAWN]),
    ]


def test_only_the_unimported_review_file_adds_a_revision(dataset):
    line_count = len((dataset / "history.jsonl").read_text().splitlines())
    (dataset / "train.json").unlink()
    review(dataset)
    assert len((dataset / "history.jsonl").read_text().splitlines()) == line_count + 1
    assert read_exported_boxes(dataset) == read_expected_boxes()
    assert read_exported_boxes(dataset)["labelled.jpg"] == ("flagged", [("Crab", MERGED)])


def test_history_and_source_rebuild_the_split_files(dataset):
    for name in ("rcod.json", "train.json", "test.json"):
        (dataset / name).unlink()
    masks_to_boxes(dataset.parent / "source", dataset)
    assert read_exported_boxes(dataset) == read_expected_boxes()
    assert (dataset / "test.json").read_bytes() == (FIXTURE / "dataset/test.json").read_bytes()
