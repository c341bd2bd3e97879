"""Datasets with distinct boxes, results in trainers' formats, and runs without models."""

import json
import random
from pathlib import Path

import numpy as np

from helpers import make_mask, save_image
from rcod_data.coco_dataset import open_split
from rcod_data.dataset import masks_to_boxes
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.evaluation import Detection
from rcod_data.evaluation.run_directory import write_results, write_training_digests

CLASSES = {7: "Crab", 3: "SeaHorse", 90: "Moth"}  # in the order of ids: SeaHorse, Crab, Moth


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def save_noise_image(path, seed):
    generator = random.Random(seed)
    return save_image(path, np.frombuffer(generator.randbytes(160 * 120), "u1").reshape(120, 160))


def write_split(dataset, split="test", names=None, *, classes=CLASSES, ids=None, seed=0):
    """Write a plain COCO split with one box an image. Boxes differ by image, split and `seed`."""
    names = names or [f"{split}-{index}.jpg" for index in range(6)]
    cells = random.Random(f"{split}{seed}").sample(range(48), len(names))
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": key, "name": name} for key, name in classes.items()]
    for index, (name, cell) in enumerate(zip(names, cells, strict=True)):
        image_id = ids[index] if ids else index + 1
        save_noise_image(dataset / split / name, f"{split}{seed}{name}")
        coco["images"].append({"id": image_id, "file_name": name, "width": 160, "height": 120})
        bbox = [cell % 8 * 20 + 1, cell // 8 * 20 + 1, 18, 18]
        category_id = list(classes)[index % len(classes)]
        coco["annotations"].append(
            {"id": index + 1, "image_id": image_id, "category_id": category_id, "bbox": bbox}
        )
    write_json(dataset / f"{split}.json", coco)
    return dataset


def convert_source(root, **options):
    """Convert ten noise images in `root` to `root/dataset`, with half of them in the test split."""
    for index in range(10):
        save_noise_image(root / f"images/p{index}.png", index)
        save_image(root / f"masks/p{index}.png", make_mask([15 * index, 40, 14, 40]))
    directories = {"images": root / "images", "masks": root / "masks"}
    masks_to_boxes(None, root / "dataset", test_fraction=0.5, jobs=1, **directories, **options)
    return root / "dataset"


def make_perfect_results(dataset, split="test"):
    annotations = json.loads((dataset / f"{split}.json").read_bytes())["annotations"]
    fields = ("image_id", "category_id", "bbox")
    return [{key: annotation[key] for key in fields} | {"score": 0.9} for annotation in annotations]


def make_ultralytics_results(export, split="test", *, first_index=1, file_name=True):
    """Return the labels of a YOLO export as Ultralytics writes detections of them."""
    results = []
    for image_path in sorted(Path(export, "images", split).iterdir()):
        stem = image_path.stem
        for line in Path(export, "labels", split, f"{stem}.txt").read_text().splitlines():
            index, x, y, width, height = map(float, line.split())
            bbox = [160 * (x - width / 2), 120 * (y - height / 2), 160 * width, 120 * height]
            results.append(
                {"image_id": int(stem) if stem.isdecimal() else stem}
                | ({"file_name": image_path.name} if file_name else {})
                | {"category_id": int(index) + first_index, "bbox": bbox, "score": 0.9}
            )
    return results


def write_run(run, dataset, hit_counts=(None,), **outcome):
    """Write a run whose seeds detect exactly the first `hit_counts` test boxes of `dataset`."""
    names = [f"seed-{seed}" for seed in range(len(hit_counts))] if len(hit_counts) > 1 else []
    record = {"rcod_run_format": 1, "dataset": str(dataset.resolve())}
    write_json(run / "run.json", record | {"seed_folders": names})
    for directory, count in zip([run / name for name in names] or [run], hit_counts, strict=True):
        write_json(directory / "run.json", record)
        write_json(directory / "outcome.json", outcome)
        write_training_digests(directory, ["0", *map(compute_file_digest, dataset.glob("train/*"))])
        store_detections(directory, dataset, count)
    return run


def store_detections(seed_directory, dataset, hit_count=None):
    detections = [Detection(**record) for record in make_perfect_results(dataset)[:hit_count]]
    return write_results(seed_directory, open_split(dataset, "test"), detections)
