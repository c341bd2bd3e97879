import pytest

from helpers import save_pairs
from rcod_data.dataset import masks_to_boxes


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def convert_nc4k(tmp_path, dataset):
    """A function that converts the 20 images of `tmp_path / "nc4k"` into `dataset`."""
    save_pairs(tmp_path / "nc4k/Imgs", tmp_path / "nc4k/GT", range(1, 21))
    return lambda **options: masks_to_boxes(tmp_path / "nc4k", dataset, **options)
