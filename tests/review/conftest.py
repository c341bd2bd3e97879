import pytest

from rcod_data.dataset import masks_to_boxes
from rcod_data.review import review
from review_helpers import DRAWN, edit_review_file, find_review_file, write_source


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source")


@pytest.fixture
def convert(tmp_path, source):
    """A function that converts `source`. Only merges are flagged, so the queue is known."""
    return lambda **options: masks_to_boxes(source, tmp_path / "dataset", flag_risk=1, **options)


@pytest.fixture
def dataset(convert):
    """A dataset with "a" and "b" staged."""
    directory = convert().dataset
    review(directory)
    return directory


@pytest.fixture
def saved_file(dataset):
    """The review file of "a" with the box `DRAWN`, not yet imported."""
    return edit_review_file(find_review_file(dataset, "a"), bbox=DRAWN)
