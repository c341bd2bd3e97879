"""Training and inference speed in images per second, beside stock transformers.

    python benchmarks/train_speed.py dino|detr [--inference] [--batch-size 2] [--steps N]

Each contender runs in its own process, with the same random weights of the real shape and the same
generated 1024×768 JPEGs, crops, scales and boxes, without SFR. Loading is included. A warm-up pass
precedes the timed pass over the same batches. The baseline needs the `benchmark` extra.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import batched, islice
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageOps

from common import get_cache_directory
from rcod_data.dataset import masks_to_boxes
from rcod_data.demo.synthetic import write_demo_source
from rcod_data.train import Settings
from rcod_data.train.allocator import enable_huge_pages
from rcod_data.train.data import build_loader
from rcod_data.train.distributed import init_distributed, use_deterministic_mode
from rcod_data.train.engine import build_trainer, train_one_epoch
from rcod_data.train.inference import detect_images
from rcod_data.train.memory import get_peak_memory
from rcod_data.train.models.checkpoint import load_detector
from rcod_data.train.models.prompt import class_name_to_phrase
from rcod_data.train.optimizer import build_scheduler
from rcod_data.train.samples import Sample
from rcod_data.train.training_set import read_training_set
from rcod_data.train.transforms import AugmentedSample, build_test_transform, plan_epoch

CONTENDERS = ("stock fp32", "stock bf16", "rcod")
HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
IMAGE_COUNT = 24
STOCK_CLASS_PREFIXES = {"dino": "GroundingDino", "detr": "Detr"}


def build_dataset() -> Path:
    """Return a dataset of generated images, with COD10K's 68 classes."""
    root = get_cache_directory("train-images")
    if not (root / "dataset/train.json").exists():
        source = write_demo_source(root / "source", count=IMAGE_COUNT)
        for path in source.rglob("*.*"):
            resample = Image.Resampling["BICUBIC" if path.suffix == ".jpg" else "NEAREST"]
            Image.open(path).resize((1024, 768), resample).save(path, quality=95)
        masks_to_boxes(source, root / "dataset")
    return root / "dataset"


def build_model(family: str, classes: Sequence[str]) -> Path:
    """Return a randomly initialized Grounding DINO-T or DETR-ResNet-50 checkpoint."""
    directory = get_cache_directory(f"train-{family}")
    if (directory / "model.safetensors").exists():
        return directory
    torch.manual_seed(0)
    network: Any
    if family == "dino":
        # rcod trains it without dropout, as the authors do, so the stock model has none either.
        config = transformers.GroundingDinoConfig(dropout=0.0)
        network = transformers.GroundingDinoForObjectDetection(config)
        tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
        tokenizer.save_pretrained(directory)
    else:
        resnet = transformers.ResNetConfig(out_features=["stage4"])
        detr_config = transformers.DetrConfig(
            backbone_config=resnet, id2label=dict(enumerate(classes))
        )
        network = transformers.DetrForObjectDetection(detr_config)
    for name, parameter in network.requires_grad_(False).named_parameters():
        if name.endswith("bias"):  # zero biases give a padded image a non-finite gradient
            parameter += 0.02 * torch.randn_like(parameter)
    network.save_pretrained(directory)
    return directory


def read_clock() -> float:
    if HAS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class StockCollator:
    """Converts a planned batch to model inputs with transformers' processors."""

    def __init__(self, family: str, model: str, classes: Sequence[str]) -> None:
        self.processor = getattr(transformers, f"{STOCK_CLASS_PREFIXES[family]}ImageProcessor")()
        self.tokenizer = family == "dino" and transformers.AutoTokenizer.from_pretrained(model)
        self.prompt = " ".join(f"{class_name_to_phrase(name)}." for name in classes)

    def __call__(self, items: Sequence[AugmentedSample]) -> dict[str, Any]:
        images, labels = [], []
        for item in items:
            image = Image.open(item.sample.path).convert("RGB").crop(item.crop_box.corners)
            image = image.resize(item.size, Image.Resampling.BILINEAR)
            images.append(ImageOps.mirror(image) if item.is_flipped else image)
            targets = item.compute_targets()
            class_labels = torch.tensor([label for label, _ in targets], dtype=torch.long)
            boxes = torch.tensor([box for _, box in targets]).view(-1, 4)
            labels.append({"class_labels": class_labels, "boxes": boxes})
        inputs = self.processor(images, do_resize=False, return_tensors="pt")
        if self.tokenizer:
            inputs.update(self.tokenizer([self.prompt] * len(items), return_tensors="pt"))
        return {**inputs, "labels": labels}


class Workload:
    """The model and batches of one measurement.

    Each `time_*` method returns the clock at the start, after the warm-up and at the end.
    """

    def __init__(self, options: argparse.Namespace, precision: Any) -> None:
        training_set = read_training_set(build_dataset(), Settings(sfr="off"))
        self.family, self.classes = options.family, training_set.classes
        self.warm_up_steps: int = options.steps if HAS_GPU else 1
        count = options.steps * options.batch_size
        self.samples: list[Sample] = random.Random(0).choices(training_set.samples, k=count)
        self.settings = Settings(
            model=str(build_model(self.family, self.classes)),
            sfr="off",
            batch_size=options.batch_size,
            image_size=options.image_size,
            precision=precision,
        )

    def load_stock_model(self) -> tuple[Any, StockCollator]:
        loader = getattr(transformers, f"{STOCK_CLASS_PREFIXES[self.family]}ForObjectDetection")
        model = self.settings.model
        return loader.from_pretrained(model), StockCollator(self.family, model, self.classes)

    def time_rcod_training(self) -> list[float]:
        with init_distributed("auto") as context, use_deterministic_mode(context.device):
            detector = load_detector(self.settings.model, self.classes)
            trainer = build_trainer(detector, self.samples, self.settings, context)
            loader = build_loader(trainer.dataset, trainer.sampler, context.device)
            scheduler = build_scheduler(trainer.optimizer, 2 * len(loader), 0)
            arguments = loader, trainer.optimizer, scheduler, trainer.planner, context
            times = [read_clock()]
            for step_count in (self.warm_up_steps, None):
                results = list(islice(train_one_epoch(trainer.model, *arguments), step_count))
                times.append(read_clock())
                assert all(result.totals.isfinite().all() for result in results)
        return times

    def time_stock_training(self) -> list[float]:
        batches = plan_epoch(self.samples, self.settings, 0)
        recorded_steps, times = (self.warm_up_steps, self.warm_up_steps + len(batches)), []

        class Timer(transformers.TrainerCallback):  # type: ignore[misc]
            def on_train_begin(self, *_: Any, **__: Any) -> None:
                times.append(read_clock())

            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                if state.global_step in recorded_steps:
                    times.append(read_clock())

        arguments = transformers.TrainingArguments(
            output_dir=str(get_cache_directory("train-stock")),
            per_device_train_batch_size=self.settings.batch_size,
            num_train_epochs=1,
            learning_rate=self.settings.learning_rate,
            weight_decay=1e-4,
            max_grad_norm=0.1,
            bf16=self.settings.precision == "bf16",
            use_cpu=not HAS_GPU,
            dataloader_num_workers=8 if HAS_GPU else 0,
            train_sampling_strategy="sequential",
            remove_unused_columns=False,
            save_strategy="no",
            disable_tqdm=True,
        )
        network, collator = self.load_stock_model()
        items: Any = [item for batch in batches[: self.warm_up_steps] + batches for item in batch]
        transformers.Trainer(network, arguments, collator, items, callbacks=[Timer()]).train()
        return times

    def time_rcod_inference(self) -> list[float]:
        with init_distributed("auto") as context:
            detector = load_detector(self.settings.model, self.classes).to(context.device)
            times = [read_clock()]
            for count in (self.warm_up_steps * self.settings.batch_size, None):
                list(detect_images(detector, self.samples[:count], self.settings.image_size))
                times.append(read_clock())
        return times

    @torch.no_grad()
    def time_stock_inference(self) -> list[float]:
        network, collator = self.load_stock_model()
        items = [build_test_transform(sample, self.settings.image_size) for sample in self.samples]
        batches = list(batched(items, self.settings.batch_size, strict=True))
        loader: Any = torch.utils.data.DataLoader(
            batches,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=collator,
            num_workers=8 if HAS_GPU else 0,
            persistent_workers=HAS_GPU,
        )
        network.to(DEVICE)
        times = [read_clock()]
        for step_count in (self.warm_up_steps, None):
            for inputs in islice(loader, step_count):
                tensors = {
                    key: value.to(DEVICE) for key, value in inputs.items() if key != "labels"
                }
                with torch.autocast(DEVICE.type, torch.bfloat16, self.settings.precision == "bf16"):
                    output = network(**tensors)
                output.logits.flatten(1).topk(300).values.cpu()
            times.append(read_clock())
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=STOCK_CLASS_PREFIXES)
    parser.add_argument("--inference", action="store_true", help="time inference, not training")
    parser.add_argument("--image-size", type=int, default=800 if HAS_GPU else 400)
    parser.add_argument("--batch-size", type=int, default=2 if HAS_GPU else 1)
    parser.add_argument("--steps", type=int, default=40 if HAS_GPU else 8)
    parser.add_argument("--only", choices=CONTENDERS, help="measure one contender, as JSON")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with init_distributed("auto") as context:
        native_precision = context.resolve_precision("auto")
    if options.only:
        library, _, precision = options.only.partition(" ")
        workload = Workload(options, precision or native_precision)
        task = "inference" if options.inference else "training"
        start, middle, end = getattr(workload, f"time_{library}_{task}")()
        warm_up_speed = workload.warm_up_steps * options.batch_size / (middle - start)
        speed = len(workload.samples) / (end - middle)
        print(json.dumps([warm_up_speed, speed, (get_peak_memory(DEVICE) or 0) / 1e9]))
        return
    print(f"{context.device_name}\n{'':12} {'warm-up':>9} {'images/s':>9} {'peak GB':>8}")
    speeds: dict[str, float] = {}
    for name in CONTENDERS:
        if "bf16" in name and native_precision != "bf16":  # emulation is slower than fp32
            continue
        if name == "rcod":  # `train` calls this before it imports torch; the child inherits it
            enable_huge_pages()
        output = subprocess.check_output([sys.executable, *sys.argv, "--only", name])
        warm_up_speed, speed, peak_gb = json.loads(output.splitlines()[-1])
        ratios = "".join(f"  {speed / value:.2f}x {other}" for other, value in speeds.items())
        print(f"{name:12} {warm_up_speed:9.3f} {speed:9.3f} {peak_gb:8.1f}{ratios}", flush=True)
        speeds[name] = speed


if __name__ == "__main__":
    main()
