"""CPU time of grouping one mask, beside the pixel labelling that a plain script does."""

import time
from collections.abc import Callable

import cv2
import numpy as np

from common import get_shared_path
from rcod_data.masks.foreground import Foreground, MaskArray
from rcod_data.masks.grouping import group_pieces, one_box_per_piece

METHODS: dict[str, Callable[[Foreground], object]] = {
    "OpenCV labelling": lambda foreground: cv2.connectedComponentsWithStats(foreground.pixels),
    "one_box_per_piece": one_box_per_piece,
    "group_pieces": group_pieces,
}


def measure_milliseconds(method: Callable[[Foreground], object], masks: list[Foreground]) -> float:
    """Return the mean CPU time of `method` per mask, in the fastest of three rounds."""
    durations = []
    for _ in range(3):
        start = time.process_time()
        for mask in masks:
            method(mask)
        durations.append(time.process_time() - start)
    return min(durations) / len(masks) * 1000


def draw_diagonals(count: int) -> MaskArray:
    """Return a 4000×3000 mask with `count` separate diagonal lines of equal length."""
    mask = np.zeros((3000, 4000), np.uint8)
    for x in np.linspace(0, 1960, count).astype(int).tolist():
        cv2.line(mask, (x, 500), (x + 2000, 2500), 255)
    return mask


def main() -> None:
    cv2.setNumThreads(1)
    paths = sorted(get_shared_path("data/cod10k_train/GT_Object").glob("*.png"))
    real_masks = (np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) > 127 for path in paths)
    inputs = {
        f"{len(paths):,} COD10K masks": [Foreground.of(m.view(np.uint8)) for m in real_masks],
        "49 diagonals": [Foreground.of(draw_diagonals(49))],
        "490 diagonals": [Foreground.of(draw_diagonals(490))],
    }
    print(f"{'ms per mask':20}", *(f"{name:>18}" for name in METHODS))
    for name, masks in inputs.items():
        print(f"{name:20}", *(f"{measure_milliseconds(m, masks):18.2f}" for m in METHODS.values()))


if __name__ == "__main__":
    main()
