"""`rcod build-sfr` beside the one-core OpenCV script, on real COD10K boxes."""

import json
import shutil
import sys

from common import RCOD, compare_commands, get_cache_directory, get_shared_path
from inputs import REAL_COD10K_COUNT, build_cod10k_source
from rcod_data.dataset import masks_to_boxes

PYTHON_CALL = "import sys; from rcod_data.sfr import build_sfr; build_sfr(sys.argv[1])"


def compare_on_images(image_count: int) -> None:
    """Print the timings on a dataset of `image_count` real images."""
    dataset = get_cache_directory("build-sfr") / f"dataset-{image_count}"
    output = dataset.with_name("baseline-output")
    masks_to_boxes(build_cod10k_source(image_count), dataset, link=True)
    box_count = len(json.loads((dataset / "train.json").read_bytes())["annotations"])

    def remove_outputs() -> None:
        for directory in (output, dataset / "train_sfr"):
            shutil.rmtree(directory, ignore_errors=True)
        (dataset / "train_sfr.json").unlink(missing_ok=True)

    baseline = [sys.executable, get_shared_path("baselines/sfr_canvases.py"), "opencv"]
    print(f"\n{image_count:,} images, {box_count:,} boxes")
    compare_commands(
        {
            "sfr_canvases.py opencv": [
                *baseline,
                dataset / "train.json",
                dataset / "train",
                output,
            ],
            "rcod build-sfr": [RCOD, "build-sfr", dataset],
            "build_sfr()": [sys.executable, "-c", PYTHON_CALL, dataset],
        },
        reset=remove_outputs,
    )
    shutil.rmtree(dataset.parent)


if __name__ == "__main__":
    for count in (REAL_COD10K_COUNT, 100):
        compare_on_images(count)
