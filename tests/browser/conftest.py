import pytest

from helpers import make_mask, save_pairs
from rcod_data.dataset import masks_to_boxes
from review_helpers import LEFT, RIGHT
from suggestion_helpers import COLORS, use_color_embeddings, write_color_source


@pytest.fixture
def flagged_dataset(tmp_path):
    """Images `00` to `29`, each with two merged components, and `plain`, which has no flag."""
    source = tmp_path / "source"
    stems = [f"{index:02d}" for index in range(30)]
    save_pairs(source / "images", source / "masks", stems, make_mask(LEFT, RIGHT))
    save_pairs(source / "images", source / "masks", ["plain"])
    return masks_to_boxes(source, tmp_path / "dataset", flag_risk=1).dataset


@pytest.fixture
def color_dataset(tmp_path, monkeypatch):
    """Eight unlabelled images of each color, with the colors as the class list."""
    use_color_embeddings(monkeypatch)
    (tmp_path / "classes.txt").write_text("\n".join(COLORS))
    source = write_color_source(tmp_path / "source", 8)
    options = {"classes": tmp_path / "classes.txt", "flag_risk": 1}
    return masks_to_boxes(source, tmp_path / "dataset", **options).dataset
