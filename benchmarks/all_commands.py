"""The time and peak memory of each command and its Python call.

Usage: all_commands.py [small|usual|large]...
"""

import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

from common import RCOD, Timing, get_cache_directory, time_command
from inputs import build_blended_source, build_cod10k_source

SOURCE_BUILDERS = {
    "small": lambda: build_cod10k_source(50),
    "usual": build_cod10k_source,
    "large": lambda: build_blended_source(60_000, (320, 240)),
}
DETR = "facebook/detr-resnet-50"
DETECTIONS_PER_BOX = 10

Job = tuple[list[object], str]
"""The command-line arguments of a command, and the equivalent call below `rcod_data`."""


def list_jobs(source_directory: Path, output_directory: Path, *, is_small: bool) -> dict[str, Job]:
    """Return the job of each command, in the order of execution. Only a small input is trained."""
    source = str(source_directory)
    dataset, results, yolo, run, predictions = (
        str(output_directory / name)
        for name in ("dataset", "results.json", "yolo", "run", "predictions")
    )
    jobs: dict[str, Job] = {
        "masks2boxes": (
            [source, "-o", dataset, "--test-fraction", 0.4],
            f"dataset.masks_to_boxes({source!r}, {dataset!r}, test_fraction=0.4)",
        ),
        "review": ([dataset, "--all"], f"review.review({dataset!r}, all_images=True)"),
        "build-sfr": ([dataset], f"sfr.build_sfr({dataset!r})"),
        "check": ([dataset], f"audit.check_dataset({dataset!r})"),
        "report": ([dataset], f"audit.write_report({dataset!r})"),
        "export": (
            [dataset, "--format", "yolo", "-o", yolo],
            f"export.export_dataset({dataset!r}, {yolo!r}, format='yolo')",
        ),
        "eval": (
            [dataset, "--results", results],
            f"evaluation.evaluate_results({dataset!r}, {results!r})",
        ),
        "compare": (
            [results, "--dataset", dataset],
            f"evaluation.compare_methods([{results!r}], [{dataset!r}])",
        ),
    }
    if is_small:
        options = ["--model", DETR, "--epochs", 1, "--image-size", 256, "--sfr", "off"]
        settings = f"Settings(model={DETR!r}, epochs=1, image_size=256, sfr='off')"
        jobs["train"] = (
            [dataset, "-o", run, *options],
            f"train.train({dataset!r}, {run!r}, rcod_data.train.{settings})",
        )
        jobs["predict"] = (
            [run, f"{dataset}/test", "-o", predictions],
            f"train.predict({run!r}, {dataset + '/test'!r}, {predictions!r})",
        )
    return jobs


def write_results(output_directory: Path) -> None:
    """Write detections for the test boxes, each shifted further than the previous one."""
    annotations = json.loads((output_directory / "dataset/test.json").read_bytes())["annotations"]
    results = [
        {
            "image_id": annotation["image_id"],
            "category_id": annotation["category_id"],
            "bbox": [annotation["bbox"][0] + 3 * index, *annotation["bbox"][1:]],
            "score": 1 / (1 + index + annotation["id"] % 7),
        }
        for annotation in annotations
        for index in range(DETECTIONS_PER_BOX)
    ]
    (output_directory / "results.json").write_text(json.dumps(results))


def measure_commands(input_name: str) -> None:
    """Print the timings on the source `input_name`."""
    output_directory = get_cache_directory("all-commands") / input_name
    jobs = list_jobs(
        SOURCE_BUILDERS[input_name](), output_directory, is_small=input_name == "small"
    )
    timings: dict[str, list[Timing]] = defaultdict(list)
    for use_python in (False, True):
        shutil.rmtree(output_directory, ignore_errors=True)
        for name, (arguments, call) in jobs.items():
            if name == "eval":
                write_results(output_directory)
            script = f"import rcod_data.{call.partition('.')[0]}; rcod_data.{call}"
            command = [sys.executable, "-c", script] if use_python else [RCOD, name, *arguments]
            timings[name].append(time_command(command, codes=(0, 1) if name == "check" else (0,)))
    shutil.rmtree(output_directory)
    print(f"\n{input_name}")
    for name, (command_timing, call_timing) in timings.items():
        print(
            f"  {name:12} command {command_timing.seconds:7.2f} s {command_timing.peak_mb:5.0f} MB"
            f"   Python {call_timing.seconds:7.2f} s {call_timing.peak_mb:5.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    for argument in sys.argv[1:] or SOURCE_BUILDERS:
        measure_commands(argument)
