"""Train an export in real MMDetection and Ultralytics, and score their results with `rcod eval`.

Each trainer needs an environment of its own (see docs/export.md). Pass their interpreters:

    python benchmarks/round_trips.py --mmdet mmdet-env/bin/python --ultralytics yolo-env/bin/python

The models start from random weights and run on a CPU. The dataset is generated, with the traits
that break a round trip: numeric stems that collide with ids, sub-directories, and category ids
that are sparse and differ between the splits.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from common import RCOD

CLASS_COLORS = {"Crab": "red", "StickInsect": "lime", "sea horse": "blue"}
CATEGORY_IDS = {"train": (7, 3, 90), "test": (2, 40, 1)}
IMAGE_COUNTS = {"train": 48, "test": 12}
IMAGE_SIZE = (128, 96)

# The overrides shorten the run and remove the weight downloads. The network is the exported one.
MMDET_SCRIPT = """
import json, sys
from mmengine import Config
from mmengine.runner import Runner
from transformers import BertConfig, BertModel

path, mode = sys.argv[1:]
BertModel.from_pretrained = classmethod(lambda cls, name, config, **options: cls(config, **options))
config = Config.fromfile(path)
config.load_from = None if mode == "train" else config.work_dir + "/epoch_1.pth"
config.model.test_cfg.score_thr = 0
if "num_queries" in config.model:
    config.model.num_queries = 100  # a small image has fewer than 900 positions
config.train_cfg.max_epochs = 1
config.default_hooks.logger.interval = 1
config.default_hooks.checkpoint.save_optimizer = False
train_set = config.train_dataloader.dataset.get("dataset", config.train_dataloader.dataset)
train_set.indices = [0, 1, -2, -1]  # two images and two SFR canvases
train_set.pipeline = [
    dict(type="FixScaleResize", scale=(128, 160), keep_ratio=True)
    if step["type"].startswith("RandomChoice") else step
    for step in train_set.pipeline
]
config.test_dataloader.dataset.pipeline[1].scale = (128, 160)
for loader in (config.train_dataloader, config.test_dataloader):
    loader.update(num_workers=0, persistent_workers=False)
runner = Runner.from_cfg(config)
if mode == "train":
    runner.train()
metrics = runner.test()
print(json.dumps({"mAP": metrics["coco/bbox_mAP"], "AP50": metrics["coco/bbox_mAP_50"]}))
"""

# Ultralytics logs the metrics of faster-coco-eval on its own labels, but does not return them.
ULTRALYTICS_SCRIPT = """
import json, sys
from faster_coco_eval import COCOeval_faster
from ultralytics import YOLO

summaries, summarize = [], COCOeval_faster.summarize
COCOeval_faster.summarize = lambda self: (summarize(self), summaries.append(self.stats))
data, project = sys.argv[1:]
options = dict(data=data, project=project, imgsz=64, device="cpu", plots=False, workers=0)
model = YOLO("yolo11n.yaml")
model.train(epochs=30, batch=8, nbs=8, mosaic=0, hsv_h=0, amp=False, val=False, **options)
metrics = {}
for split in ("val", "test"):
    model.val(split=split, name=split, save_json=True, **options)
    metrics[split] = {"mAP": summaries[-1][0], "AP50": summaries[-1][1]}
print(json.dumps(metrics))
"""


def write_dataset(dataset: Path) -> None:
    """Write a COCO directory of coloured rectangles."""
    generator = random.Random(0)
    for split, image_count in IMAGE_COUNTS.items():
        ids = dict(zip(CLASS_COLORS, CATEGORY_IDS[split], strict=True))
        images, annotations = [], []
        for image_id in range(1, image_count + 1):
            name = generator.choice(list(CLASS_COLORS))
            x, y, width, height = (
                generator.randint(*r) for r in ((0, 60), (0, 40), (30, 65), (30, 55))
            )
            image = Image.frombytes("L", IMAGE_SIZE, generator.randbytes(128 * 96)).convert("RGB")
            ImageDraw.Draw(image).rectangle(
                (x, y, x + width - 1, y + height - 1), CLASS_COLORS[name]
            )
            file_name = f"{'reef/' if image_id % 4 == 0 else ''}{image_count + 1 - image_id}.png"
            (dataset / split / file_name).parent.mkdir(parents=True, exist_ok=True)
            image.save(dataset / split / file_name)
            images.append({"id": image_id, "file_name": file_name, "width": 128, "height": 96})
            annotations.append(
                {
                    "id": image_id,
                    "image_id": image_id,
                    "category_id": ids[name],
                    "bbox": [x, y, width, height],
                }
            )
        categories = [{"id": category_id, "name": name} for name, category_id in ids.items()]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (dataset / f"{split}.json").write_text(json.dumps(coco))


def replace_test_boxes(dataset: Path, results: Path) -> None:
    """Make some detections, with noise, the ground truth, so that random weights score above 0."""
    generator, coco = random.Random(0), json.loads((dataset / "test.json").read_bytes())
    detections = [item for item in json.loads(results.read_bytes()) if min(item["bbox"][2:]) > 4]
    coco["annotations"] = [
        {
            "id": index,
            "image_id": detection["image_id"],
            "category_id": detection["category_id"],
            "bbox": [value * generator.uniform(0.93, 1) for value in detection["bbox"]],
        }
        for index, detection in enumerate(generator.sample(detections, len(detections) // 3), 1)
    ]
    (dataset / "test.json").write_text(json.dumps(coco))


def run_json(command: Sequence[object], directory: Path) -> Any:
    """Run `command` in `directory`, and return the JSON value on the last line of its output."""
    environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(directory)}
    process = subprocess.run(
        list(map(str, command)), cwd=directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        raise SystemExit(process.stdout[-3000:] + process.stderr[-3000:])
    return json.loads(process.stdout.splitlines()[-1])


def report_metrics(name: str, expected: dict[str, float], actual: dict[str, float]) -> None:
    """Print both, and exit unless they agree to the three decimals that MMDetection reports."""
    print(
        f"{name:34}", *(f"{expected[key]:12.4f} {actual[key]:9.4f}" for key in expected), flush=True
    )
    if not all(value > 0 and abs(value - actual[key]) <= 5e-4 for key, value in expected.items()):
        raise SystemExit(f"{name}: the metrics differ, or are 0.")


def run_mmdet(python: Path, config_name: str, directory: Path) -> None:
    """Train and test `config_name` of the mmdet export with the interpreter `python`."""
    results = directory / "work_dirs" / config_name / "test.bbox.json"
    run_json([RCOD, "build-sfr", "dataset", "--json"], directory)
    for mode in ("train", "test"):
        run_json(
            [RCOD, "export", "dataset", "--format", "mmdet", "-o", "export", "--json"], directory
        )
        expected = run_json(
            [python, "-c", MMDET_SCRIPT, f"export/{config_name}.py", mode], directory
        )
        if mode == "train":
            replace_test_boxes(directory / "dataset", results)
    actual = run_json([RCOD, "eval", "dataset", "--results", results, "--json"], directory)
    report_metrics(f"MMDetection {config_name}, test", expected, actual)


def run_ultralytics(python: Path, directory: Path) -> None:
    """Train and validate YOLO11n on the YOLO export with the interpreter `python`."""
    export = [RCOD, "export", "dataset", "--val-fraction", 0.1, "--json", "--format"]
    run_json([*export, "yolo", "-o", "export"], directory)
    run_json([*export, "coco", "-o", "with-val"], directory)
    arguments = directory / "export/data.yaml", directory / "runs"
    expected = run_json([python, "-c", ULTRALYTICS_SCRIPT, *arguments], directory)
    for dataset, split in (("dataset", "test"), ("with-val", "val")):
        options = ["--results", f"runs/{split}/predictions.json", "--split", split, "--json"]
        actual = run_json([RCOD, "eval", dataset, *options], directory)
        report_metrics(f"Ultralytics YOLO11n, {split}", expected[split], actual)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--mmdet", type=Path, metavar="PYTHON")
    parser.add_argument("--mmdet-config", default="glip_t")
    parser.add_argument("--ultralytics", type=Path, metavar="PYTHON")
    arguments = parser.parse_args()
    if not (arguments.mmdet or arguments.ultralytics):
        parser.error("pass --mmdet, --ultralytics or both")
    print(f"{'':34} {'trainer mAP':>12} {'rcod mAP':>9} {'trainer AP50':>12} {'rcod AP50':>9}")
    with tempfile.TemporaryDirectory() as root:
        if arguments.mmdet:
            write_dataset(Path(root, "mmdet/dataset"))
            run_mmdet(arguments.mmdet.absolute(), arguments.mmdet_config, Path(root, "mmdet"))
        if arguments.ultralytics:
            write_dataset(Path(root, "ultralytics/dataset"))
            run_ultralytics(arguments.ultralytics.absolute(), Path(root, "ultralytics"))


if __name__ == "__main__":
    main()
