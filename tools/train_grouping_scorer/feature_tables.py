"""Labelled feature rows for the two networks."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rcod_data.masks.components import Component, ImageSize, find_components
from rcod_data.masks.foreground import Foreground, MaskArray
from rcod_data.masks.merge_features import ComponentGroup, MergeCandidate
from rcod_data.masks.merging import merge_components
from rcod_data.masks.small_components import partition_small_components
from rcod_data.masks.touching_features import compute_touching_features
from tools.train_grouping_scorer.training_maps import SourcedMap

_MAX_COMPONENTS = 70
_FALSE_MERGE_RATE = 0.08

Example = tuple[list[float], bool]


@dataclass(frozen=True)
class FeatureTable:
    """Training examples, as columns of equal length."""

    features: NDArray[np.float32]  # (examples, features)
    labels: NDArray[np.bool_]
    weights: NDArray[np.float64]
    sources: NDArray[np.str_]


def build_merge_table(label_maps: Iterable[SourcedMap]) -> FeatureTable:
    """Return each pair that merging visits, labelled with whether it is one object."""
    rng, rows = np.random.default_rng(0), []
    for source, labels in label_maps:
        examples = _collect_merge_examples(labels, rng)
        # Thirty strips of one object must not outweigh thirty masks.
        rows += [(*example, len(examples) ** -0.7, source) for example in examples]
    return _build_table(rows)


def build_touching_table(label_maps: Iterable[SourcedMap]) -> FeatureTable:
    """Return the largest components, labelled with whether each is several objects."""
    rows = []
    for source, labels in label_maps:
        components, image_size = _find_regular_components(labels)
        components.sort(key=lambda component: -component.area)
        for component in components[: 4 if source == "real" else 1]:
            features, _ = compute_touching_features(component, image_size)
            rows.append((features, len(_find_instances(component, labels)) > 1, 1.0, source))
    return _build_table(rows)


def _build_table(rows: list[tuple[list[float], bool, float, str]]) -> FeatureTable:
    features, labels, weights, sources = map(np.array, zip(*rows, strict=True))
    return FeatureTable(features.astype(np.float32), labels, weights, sources)


def _find_regular_components(labels: MaskArray) -> tuple[list[Component], ImageSize]:
    foreground = Foreground.of(labels)
    components, image_size = find_components(foreground), ImageSize.from_foreground(foreground)
    return (partition_small_components(components, image_size)[0] if components else []), image_size


def _find_instances(component: Component, labels: MaskArray) -> set[int]:
    """Return the values of `labels` that cover more than 4% of the component's contour."""
    x, y = component.contour[:, 0].T
    return set(np.flatnonzero(np.bincount(labels[y, x]) > 0.04 * len(x)).tolist())


def _collect_merge_examples(labels: MaskArray, rng: Generator) -> list[Example]:
    """Run merging with the ground truth as its scorer, and return the pairs that it scores."""
    components, image_size = _find_regular_components(labels)
    if not 1 < len(components) < _MAX_COMPONENTS:
        return []
    instances = {component: _find_instances(component, labels) for component in components}
    # Without false merges to learn from, one false merge in a crowd gives a group that looks like
    # an occluded object, and that group absorbs the others.
    false_merge_rate = _FALSE_MERGE_RATE if labels.max() > 3 else 0
    examples = []

    def get_instances(group: ComponentGroup) -> set[int]:
        return {value for member in group.members for value in instances[member]}

    def score_candidate(candidate: MergeCandidate) -> float:
        is_one_object = bool(get_instances(candidate.larger) & get_instances(candidate.smaller))
        examples.append((candidate.features, is_one_object))
        return 1 if is_one_object or rng.random() < false_merge_rate else -1

    merge_components(components, image_size, score_candidate)
    return examples
