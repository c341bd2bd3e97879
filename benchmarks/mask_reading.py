"""CPU time per mask of `propose_boxes` on one core, beside the tuned script's per-mask work."""

import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
from PIL import Image

from common import get_shared_path
from inputs import build_cod10k_source, build_reencoded_masks
from rcod_data.masks.proposals import MaskOptions, MaskPaths, propose_boxes

SAMPLE_COUNT = 100


def measure_milliseconds(function: Callable[[MaskPaths], object], items: list[MaskPaths]) -> float:
    """Return the CPU time of `function` per item, as the best of 3 rounds."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        for item in items:
            function(item)
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds) / len(items)


def list_paths(images: list[Path], masks: Path, instances: Path | None = None) -> list[MaskPaths]:
    """Return an even sample of `images`, each with its masks from the given directories."""
    return [
        MaskPaths(
            str(image),
            str(masks / f"{image.stem}.png"),
            (str(instances / f"{image.stem}.png"),) if instances else (),
        )
        for image in images[:: len(images) // SAMPLE_COUNT]
    ]


def main() -> None:
    cv2.setNumThreads(1)
    find_boxes = runpy.run_path(str(get_shared_path("baselines/masks_to_coco.py")))[
        "parallel_boxes"
    ]

    def run_script(paths: MaskPaths) -> None:
        Image.open(paths.image).close()
        find_boxes(paths.mask)

    download, source = build_cod10k_source(3040, 2960), build_cod10k_source()
    images = sorted(source.rglob("*.jpg"))
    empty_images = sorted(download.rglob("*NonCAM*.jpg"))
    root, empty_root = images[0].parent.parent, empty_images[0].parent.parent
    inputs = {
        "COD10K, with instance masks": list_paths(images, root / "GT_Object", root / "GT_Instance"),
        "COD10K, binary only": list_paths(images, root / "GT_Object"),
        "written by Pillow": list_paths(images, build_reencoded_masks("pillow")),
        "written by OpenCV": list_paths(images, build_reencoded_masks("opencv")),
        "empty, with instance masks": list_paths(
            empty_images, empty_root / "GT_Object", empty_root / "GT_Instance"
        ),
    }
    print(f"{'ms per image':30} {'script':>8} {'--group none':>13} {'default':>8}")
    for name, items in inputs.items():
        script, ungrouped, default = (
            measure_milliseconds(function, items)
            for function in (
                run_script,
                partial(propose_boxes, options=MaskOptions(group="none")),
                partial(propose_boxes, options=MaskOptions()),
            )
        )
        print(f"{name:30} {script:8.2f} {ungrouped:13.2f} {default:8.2f}")


if __name__ == "__main__":
    main()
