"""Time `rcod eval --results` beside a bare hotcoco script, on generated detections.

The script computes the 12 summary metrics. rcod adds per-class and class-agnostic metrics, TIDE's
error types, the confused classes and the precision-recall curves.
"""

import json
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np

from common import RCOD, compare_commands, get_cache_directory

CLASS_COUNT = 68
SIZES = ((4_000, 100), (100_000, 10))  # images, and detections for each
BASELINE = """
import sys
from hotcoco import COCO, COCOeval
ground_truth = COCO(sys.argv[1])
evaluator = COCOeval(ground_truth, ground_truth.load_res(sys.argv[2]), "bbox")
evaluator.run()
print(evaluator.stats[0])
"""


def build_input(image_count: int, detections_per_image: int) -> Path:
    """Return a dataset directory with one box an image, and its `results.json`.

    An image's first detection is its box with noise, and has the correct class 60% of the time.
    """
    directory = get_cache_directory(f"eval-{image_count}x{detections_per_image}")
    if (directory / "results.json").is_file():
        return directory
    generator, shape = np.random.default_rng(0), (image_count, detections_per_image)
    boxes = generator.uniform((0, 0, 20, 20), (500, 500, 260, 260), (*shape, 4))
    category_ids = generator.integers(1, CLASS_COUNT + 1, shape)
    true_boxes, true_ids = boxes[:, 0].round().tolist(), category_ids[:, 0].tolist()
    boxes[:, 0] = abs(boxes[:, 0] + generator.normal(0, 6, (image_count, 4)))
    is_misclassified = generator.random(image_count) > 0.6
    category_ids[is_misclassified, 0] = category_ids[is_misclassified, 1]
    scores = generator.uniform(0, 0.6, shape)
    scores[:, 0] += 0.4
    coco = {
        "images": [
            {"id": key, "file_name": f"image-{key}.jpg", "width": 1024, "height": 768}
            for key in range(1, image_count + 1)
        ],
        "annotations": [
            {"id": key, "image_id": key, "category_id": category_id, "bbox": box, "iscrowd": 0}
            | {"area": box[2] * box[3]}
            for key, (category_id, box) in enumerate(zip(true_ids, true_boxes, strict=True), 1)
        ],
        "categories": [{"id": key, "name": f"class {key}"} for key in range(1, CLASS_COUNT + 1)],
    }
    rows = zip(
        np.repeat(np.arange(1, image_count + 1), detections_per_image).tolist(),
        category_ids.ravel().tolist(),
        boxes.reshape(-1, 4).round(2).tolist(),
        scores.ravel().round(6).tolist(),
        strict=True,
    )
    fields = ("image_id", "category_id", "bbox", "score")
    (directory / "test.json").write_bytes(msgspec.json.encode(coco))
    results = [dict(zip(fields, row, strict=True)) for row in rows]
    (directory / "results.json").write_bytes(msgspec.json.encode(results))
    return directory


def main() -> None:
    for image_count, detections_per_image in SIZES:
        directory = build_input(image_count, detections_per_image)
        results = directory / "results.json"
        baseline: list[str | Path] = [
            sys.executable,
            "-c",
            BASELINE,
            directory / "test.json",
            results,
        ]
        command: list[str | Path] = [RCOD, "eval", directory, "--results", results, "--json"]
        expected = float(subprocess.check_output(baseline).split()[-1])
        actual = json.loads(subprocess.check_output(command))["mAP"]
        if abs(actual - expected) > 1e-9:
            raise SystemExit(f"rcod's mAP is {actual}, and hotcoco's {expected}.")
        print(f"{image_count:,} images, {detections_per_image} detections each, mAP {actual:.4f}")
        commands = {"hotcoco script": baseline, "rcod eval": command}
        compare_commands(commands, reset=lambda: None, rounds=5 if image_count < 10_000 else 1)


if __name__ == "__main__":
    main()
