"""The label maps that the networks are trained on: COCO and LVIS maps, and synthetic ones."""

from collections.abc import Iterator

import cv2
import numpy as np

from rcod_data.masks.foreground import MaskArray
from tools.train_grouping_scorer import compositing
from tools.train_grouping_scorer.shapes import crop_shape, draw_animal, draw_primitive

_ANIMAL_COUNT = 2500

SourcedMap = tuple[str, MaskArray]
"""A label map after the name of its source: "real", "pasted", "animal" or "primitive"."""


def sample_shape_sets(real_maps: list[MaskArray]) -> list[tuple[str, list[MaskArray]]]:
    """Return (source, shapes) pairs. The shapes of one pair appear together in a label map."""
    rng = np.random.default_rng(0)
    animals = [draw_animal(rng) for _ in range(_ANIMAL_COUNT)]
    # Animals in one image are usually of one species, which copies of one shape stand for.
    shape_sets = [("animal", animals[i : i + rng.choice([1, 1, 2])]) for i in range(_ANIMAL_COUNT)]
    shape_sets += [("primitive", [draw_primitive(rng)]) for _ in range(_ANIMAL_COUNT // 6)]
    return shape_sets + [("pasted", s) for s in map(_extract_shapes, real_maps) if s]


def generate_merge_maps(
    real_maps: list[MaskArray], shape_sets: list[tuple[str, list[MaskArray]]]
) -> Iterator[SourcedMap]:
    """Yield label maps with occluded objects and with separate objects."""
    rng = np.random.default_rng(1)
    for labels in real_maps:
        yield from (("real", compositing.resample_map(labels, rng)) for _ in range(3))
    for source, shapes in shape_sets:
        for _ in range(3):
            yield source, compositing.compose_single(shapes, rng, occlusion_rate=1)
        yield source, compositing.compose_neighbours(shapes, rng, touching=False)
        yield source, compositing.compose_scattered(shapes, rng)
        if rng.random() < (0.6 if source == "primitive" else 0.06):
            yield source, compositing.compose_grid(shapes, rng)
            yield source, compositing.compose_aligned_pair(shapes, rng)


def generate_touching_maps(
    real_maps: list[MaskArray], shape_sets: list[tuple[str, list[MaskArray]]]
) -> Iterator[SourcedMap]:
    """Yield label maps with single objects and with touching objects."""
    rng = np.random.default_rng(2)
    for labels in real_maps:
        yield from (("real", compositing.resample_map(labels, rng)) for _ in range(3))
    for source, shapes in shape_sets:
        for _ in range(2):
            yield source, compositing.compose_single(shapes, rng, occlusion_rate=0.3)
            yield source, compositing.compose_neighbours(shapes, rng, touching=True)


def _extract_shapes(labels: MaskArray) -> list[MaskArray]:
    """Return the objects of `labels` that are connected and large enough to be resized."""
    values = range(1, int(labels.max()) + 1)
    shapes = (crop_shape((labels == value).view(np.uint8)) for value in values)
    return [s for s in shapes if np.count_nonzero(s) > 600 and cv2.connectedComponents(s)[0] == 2]
