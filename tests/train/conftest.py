"""Small random checkpoints, saved to directories, and a generated dataset."""

import json
import shutil

import pytest
import torch

from model_factory import save_detr, save_grounding_dino
from rcod_data.dataset import masks_to_boxes
from rcod_data.demo.synthetic import write_demo_source


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Checkpoint directories by model family."""
    root = tmp_path_factory.mktemp("models")
    return {
        "detr": save_detr(root / "detr"),
        "dino": save_grounding_dino(root / "dino"),
        "mm-dino": save_grounding_dino(root / "mm-dino", "MMGroundingDinoConfig"),
    }


@pytest.fixture(scope="session")
def demo_source(tmp_path_factory):
    return write_demo_source(tmp_path_factory.mktemp("source") / "source", count=12)


@pytest.fixture(scope="session")
def demo(demo_source, tmp_path_factory):
    """A plain COCO dataset of three classes, with 9 training and 3 test images. It is read-only."""
    managed, dataset = (tmp_path_factory.mktemp(name) for name in ("managed", "demo"))
    masks_to_boxes(demo_source, managed)
    for split in ("train", "test"):
        coco = json.loads((managed / f"{split}.json").read_bytes())
        used_ids = {annotation["category_id"] for annotation in coco["annotations"]}
        coco["categories"] = [item for item in coco["categories"] if item["id"] in used_ids]
        (dataset / f"{split}.json").write_text(json.dumps(coco))
        (managed / split).rename(dataset / split)
    return dataset


@pytest.fixture
def dataset(demo, tmp_path):
    """A copy of `demo` that a test may change."""
    return shutil.copytree(demo, tmp_path / "rcod-dataset")


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


@pytest.fixture(autouse=True)
def disable_tf32():
    """cuDNN's convolutions otherwise use TF32, whose error would hide wrong results."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
