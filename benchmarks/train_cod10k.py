"""The paper's recipes on real images: pretrained DETR on COD10K, with a fifth held out by scene.

    python benchmarks/train_cod10k.py [--classes Bird,Cat] [--recipes agp both:2] [--epochs 12]

A recipe may be followed by its own number of epochs, to compare at equal steps. Runs are cached,
so an interrupted benchmark continues. It takes minutes on a GPU, and hours on a few CPU cores.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from common import RCOD, get_cache_directory, get_shared_path
from rcod_data.dataset import masks_to_boxes
from rcod_data.io.files import copy_file
from rcod_data.sfr import build_sfr

RECIPES = {
    "reference": "--tune reference --sfr off",
    "agp": "--tune agp --sfr off",
    "sfr": "--tune reference --sfr offline",
    "both": "--tune agp --sfr offline",
}
METRICS = ("mAP", "AP50", "AP75")


def build_full_dataset() -> Path:
    """Return the dataset of all 2,071 images, with the masks resized to the images' 480 pixels."""
    root, data = get_cache_directory("train-cod10k"), get_shared_path("data/cod10k_train")
    if not (root / "dataset/test.json").exists():
        for image_path in (data / "Image").iterdir():
            copy_file(image_path, root / "source/Image" / image_path.name)
            size = Image.open(image_path).size
            for kind in ("GT_Object", "GT_Instance"):
                mask = Image.open(data / kind / f"{image_path.stem}.png")
                (root / "source" / kind).mkdir(exist_ok=True)
                mask_path = root / "source" / kind / f"{image_path.stem}.png"
                mask.resize(size, Image.Resampling.NEAREST).save(mask_path, compress_level=1)
        masks_to_boxes(root / "source", root / "dataset", test_fraction=0.2)
    return root / "dataset"


def build_subset(class_names: list[str]) -> Path:
    """Return a plain COCO dataset of `class_names`, or of all classes, with offline canvases."""
    full = build_full_dataset()
    subset = full.with_name("-".join(class_names) or "all")
    if (subset / "train_sfr.json").exists():
        return subset
    for split in ("train", "test"):
        coco = json.loads((full / f"{split}.json").read_bytes())
        if unknown := set(class_names) - {category["name"] for category in coco["categories"]}:
            raise SystemExit(f"--classes must be COD10K's class names, got {sorted(unknown)}.")
        categories = [c for c in coco["categories"] if c["name"] in class_names or not class_names]
        category_ids = {category["id"] for category in categories}
        annotations = [box for box in coco["annotations"] if box["category_id"] in category_ids]
        image_ids = {box["image_id"] for box in annotations}
        images = [image for image in coco["images"] if image["id"] in image_ids]
        for image in images:
            name = Path(split, image["file_name"])
            copy_file(full / name, subset / name, link=True)
        content = {"images": images, "annotations": annotations, "categories": categories}
        (subset / f"{split}.json").write_text(json.dumps(content))
    build_sfr(subset)
    return subset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", default="", help="comma-separated names (default: all 68)")
    parser.add_argument("--recipes", nargs="+", default=list(RECIPES), metavar="NAME[:EPOCHS]")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--image-size", type=int, default=384)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent runs")
    options = parser.parse_args()
    dataset = build_subset(options.classes.split(",") if options.classes else [])

    def run_recipe(recipe: str) -> str:
        name, _, epochs = recipe.partition(":")
        values = {"epochs": int(epochs or options.epochs)} | {
            key: getattr(options, key) for key in ("seeds", "image_size", "batch_size", "device")
        }
        run = dataset.with_name("-".join(map(str, (dataset.name, name, *values.values()))))
        arguments = [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]
        arguments += ["--model", "facebook/detr-resnet-50", *RECIPES[name].split()]
        command = [RCOD, "train", str(dataset), "-o", str(run), *arguments, "--resume", "--json"]
        summary = json.loads(subprocess.check_output(command))
        scores, sample_count = summary["scores"], summary["images"] + summary["offline_canvases"]
        cells = [name, values["epochs"], -(-sample_count // options.batch_size) * values["epochs"]]
        for metric in METRICS:
            spread = f" ± {100 * scores['std'][metric]:.1f}" if scores["std"] else ""
            cells.append(f"{100 * scores[metric]:.1f}{spread}")
        cells.append(f"{100 * scores['class_agnostic']['mAP']:.1f}")
        return f"| {' | '.join(map(str, cells))} |"

    print(f"| recipe | epochs | steps | {' | '.join(METRICS)} | class-agnostic mAP |")
    with ThreadPoolExecutor(options.jobs) as executor:
        for row in executor.map(run_recipe, options.recipes):
            print(row, flush=True)


if __name__ == "__main__":
    main()
