"""The real COD10K images as a dataset without labels, and their true classes."""

import random
import shutil
from pathlib import Path

from common import get_cache_directory, get_shared_path
from rcod_data.dataset import masks_to_boxes


def get_original_stems() -> dict[str, str]:
    """Return the COD10K file stem for each image key. Neither keys nor their order show a class."""
    stems = sorted(path.stem for path in get_shared_path("data/cod10k_train/Image").iterdir())
    random.Random(0).shuffle(stems)
    return {f"{index:04d}": stem for index, stem in enumerate(stems)}


def get_true_classes() -> dict[str, str]:
    """Return the class of each image key."""
    return {key: stem.split("-")[-2] for key, stem in get_original_stems().items()}


def build_unlabelled_dataset() -> Path:
    """Return the converted dataset, with a box for each instance. Its embedding cache persists."""
    root = get_cache_directory("unlabelled-cod10k")
    if not (root / "dataset/train.json").exists():
        for name, suffix in (("Image", ".jpg"), ("GT_Object", ".png"), ("GT_Instance", ".png")):
            (root / "source" / name).mkdir(parents=True, exist_ok=True)
            directory = get_shared_path(f"data/cod10k_train/{name}")
            for key, stem in get_original_stems().items():
                shutil.copyfile(
                    directory / f"{stem}{suffix}", root / f"source/{name}/{key}{suffix}"
                )
        (root / "classes.txt").write_text("\n".join(sorted({*get_true_classes().values()})))
        masks_to_boxes(root / "source", root / "dataset", classes=root / "classes.txt")
    return root / "dataset"
