"""The order of the queue, and its filters."""

import pytest

from helpers import make_mask, run_cli_json, save_image
from rcod_data.dataset import masks_to_boxes
from rcod_data.errors import RcodError
from rcod_data.review import QueueFilter, review
from review_helpers import (
    DRAWN,
    LEFT,
    RIGHT,
    SINGLE,
    edit_review_file,
    find_review_file,
    list_staged_stems,
    read_review,
    save_pair,
    write_source,
)


@pytest.fixture
def mixed_dataset(tmp_path):
    """In train, "b" looks inverted, "a" is merged and "c" is clean. In test, "d" is merged."""
    source = tmp_path / "source"
    save_image(write_source(source / "Train") / "masks/b.png", 255 - make_mask(SINGLE))
    save_pair(source / "Test", "d", LEFT, RIGHT)
    (tmp_path / "labels.csv").write_text("image,class\na,Owl\nb,Crab\nc,Owl\nd,Owl\n")
    options = {"labels": tmp_path / "labels.csv", "flag_risk": 1}
    return masks_to_boxes(source, tmp_path / "dataset", **options).dataset


def test_all_adds_unflagged_images_last_and_keeps_them_staged(mixed_dataset):
    review(mixed_dataset, all_images=True)
    review(mixed_dataset)
    assert list_staged_stems(mixed_dataset / "review") == ["b", "a", "d", "c"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"flags": ["merged"]}, "ad"),
        ({"flags": ["Looks-Inverted", "conflict"]}, "b"),
        ({"splits": ["test"]}, "d"),
        ({"classes": "owl", "splits": "train"}, "a"),
        ({"names": ["C.JPG", "test/*"]}, "dc"),
        ({"limit": 1}, "b"),
    ],
)
def test_filter_restricts_the_staged_images_for_one_run(mixed_dataset, values, expected):
    review(mixed_dataset)
    assert review(mixed_dataset, queue_filter=QueueFilter(**values)).staged == len(expected)
    assert list_staged_stems(mixed_dataset / "review") == list(expected)
    assert review(mixed_dataset).staged == 3


def test_limit_continues_with_the_next_image_and_keeps_saved_edits(mixed_dataset):
    review(mixed_dataset, queue_filter=QueueFilter(limit=1))
    path = edit_review_file(find_review_file(mixed_dataset, "b"), bbox=DRAWN)
    options = "--limit", 1, "--split", "train", "--class", "Owl", "--flag", "merged", "--name", "?"
    assert run_cli_json("review", mixed_dataset, *options)["changes"]["corrected"] == 1
    assert list_staged_stems(mixed_dataset / "review") == ["a"]
    assert path.exists() and read_review(mixed_dataset, "b") == ("reviewed", [DRAWN])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"flags": ["mreged"]}, "'mreged'.*pieces merged"),
        ({"splits": ["testing"]}, "--split.*'testing'"),
        ({"classes": ["Owk"]}, "--class.*'Owk'"),
        ({"names": ["z*"]}, "--name 'z"),
        ({"limit": 0}, "--limit"),
    ],
)
def test_filter_value_that_matches_nothing_is_an_error(mixed_dataset, values, message):
    with pytest.raises(RcodError, match=message):
        review(mixed_dataset, queue_filter=QueueFilter(**values))
