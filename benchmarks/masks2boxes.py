"""`rcod masks2boxes` beside a multi-process Pillow and OpenCV script, on real masks."""

import shutil
import sys
from pathlib import Path

from common import RCOD, compare_commands, get_cache_directory, get_shared_path, time_command
from inputs import build_camo_source, build_cod10k_source, build_reencoded_masks

_OUTPUT = get_cache_directory("masks2boxes") / "dataset"
_CONVERT = [RCOD, "masks2boxes", "-o", _OUTPUT]


def _remove_output() -> None:
    shutil.rmtree(_OUTPUT, ignore_errors=True)


def _compare(title: str, images: Path, masks: Path, source: Path | None = None) -> None:
    """Time the script on `images` and `masks`, and `masks2boxes` on them or on their `source`."""
    print(f"\n{title}")
    script = get_shared_path("baselines/masks_to_coco.py")
    baseline = [sys.executable, script, "parallel", images, masks, _OUTPUT.with_suffix(".json")]
    arguments = [source] if source else ["--images", images, "--masks", masks]
    commands = {
        "parallel script": baseline,
        "masks2boxes --link": [*_CONVERT, *arguments, "--link"],
    }
    compare_commands(commands, reset=_remove_output, rounds=2)


def _time_conversion(title: str, *arguments: object) -> None:
    print(f"{title:44} {time_command([*_CONVERT, *arguments]).seconds:7.2f} s")


def main() -> None:
    source = build_cod10k_source(3040, 2960)
    title = "COD10K training split: 6,000 images, with instance masks"
    _compare(title, source / "Image", source / "GT_Object", source)
    _time_conversion("rerun, nothing changed")
    _remove_output()
    _time_conversion("masks2boxes, copying the images", source)

    for writer in ("opencv", "pillow"):
        title = f"2,071 camouflaged COD10K masks written by {writer}, without instance masks"
        _compare(title, build_cod10k_source() / "Image", build_reencoded_masks(writer))

    camo = build_camo_source()
    _compare("661 CAMO masks", camo / "Images/Train", camo / "GT")
    _time_conversion(
        "random split, with the same-scene search", "--resplit", "--test-fraction", 0.4
    )
    _time_conversion("another random split, search cached", "--resplit", "--seed", 1)
    _remove_output()


if __name__ == "__main__":
    main()
