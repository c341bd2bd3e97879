"""Recall and false matches of the scene search on CAMO: python benchmarks/scene_search.py

All images are searched together: CAMO, transformed copies of some of its images, and other CAMO
images that share an overlay.
"""

import sys
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from common import get_cache_directory, get_shared_path
from rcod_data.duplicates.features import load_features
from rcod_data.duplicates.scenes import match_scenes
from rcod_data.parallel import map_processes
from sift_baseline import label_scenes_with_sift

sys.path.append(str(Path(__file__).parents[1]))
from tests.image_transforms import OVERLAYS, SCENE_TRANSFORMS, add_overlay

COPIES_PER_TRANSFORM = 100
IMAGES_PER_OVERLAY = 25


def save_image(image: Image.Image, name: str) -> str:
    """Save `image` as a JPEG among the generated inputs, and return its path."""
    path = get_cache_directory("scene-search") / f"{name}.jpg"
    image.save(path, quality=80)
    return str(path)


def label_scenes_by_method(paths: Mapping[str, str]) -> dict[str, dict[str, int]]:
    """Return each method's scene label for each key of `paths`."""
    load = partial(load_features, cache_directory=None)
    features = dict(zip(paths, map_processes(load, list(paths.values()), None), strict=True))
    graph = match_scenes(features.values())
    return {
        "near-duplicates": {k: graph.near_duplicate_groups[f.digest] for k, f in features.items()},
        "SIFT": dict(zip(paths, label_scenes_with_sift(list(paths.values())), strict=True)),
        "rcod": {key: graph.scenes[item.digest] for key, item in features.items()},
    }


def main() -> None:
    camo = get_shared_path("data/camo")
    scenes = [line.split() for line in (camo / "scenes.txt").read_text().splitlines()]
    paths = {path.stem: str(path) for path in sorted(camo.glob("Images/*/*.jpg"))}
    true_scenes = {key: key for key in paths} | {key: keys[0] for keys in scenes for key in keys}
    scene_keys = {key for keys in scenes for key in keys}
    remaining_keys = (key for key in sorted(paths, reverse=True) if key not in scene_keys)
    expected_groups = {"scenes in scenes.txt": scenes}
    for name, transform in SCENE_TRANSFORMS.items():
        expected_groups[name] = []
        for seed, key in zip(range(COPIES_PER_TRANSFORM), remaining_keys, strict=False):
            image, copy_key = Image.open(paths[key]).convert("RGB"), f"{key}-copy"
            paths[copy_key] = save_image(transform(image, seed), copy_key)
            true_scenes[copy_key] = key
            expected_groups[name].append([key, copy_key])
    for kind, key in zip(OVERLAYS * IMAGES_PER_OVERLAY, remaining_keys, strict=False):
        image = ImageOps.fit(Image.open(paths[key]), (400, 300))
        paths[key] = save_image(add_overlay(image, kind), key)

    methods = label_scenes_by_method(paths)
    print(f"{f'{len(paths):,} images':46}", *(f"{name:>16}" for name in methods))
    for name, groups in expected_groups.items():
        counts = (
            sum(len({labels[key] for key in keys}) == 1 for keys in groups)
            for labels in methods.values()
        )
        print(f"{name:46}", *(f"{f'{count} of {len(groups)}':>16}" for count in counts))
    false_counts = []
    for labels in methods.values():
        scene_counts = Counter(label for label, _ in {(labels[k], true_scenes[k]) for k in paths})
        false_counts.append(sum(scene_counts[labels[key]] > 1 for key in paths))
    print(f"{'images grouped with an unrelated one':46}", *(f"{n:16}" for n in false_counts))


if __name__ == "__main__":
    main()
