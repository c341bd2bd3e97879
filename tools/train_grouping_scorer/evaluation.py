"""Scoring the grouping against instance labels, and calibrating its risk."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment, minimize

from rcod_data.boxes import Box
from rcod_data.masks.components import ImageSize, find_components
from rcod_data.masks.foreground import Foreground, MaskArray
from rcod_data.masks.grouping import find_objects
from rcod_data.masks.risk import DROPPED, Ambiguity, Calibration, build_flags, combine_probabilities
from rcod_data.masks.scorer import GroupingScorer

_HELD_OUT_FRACTION = 0.3
_MIN_IOU = 0.9
_WEIGHT_DECAY = 0.02
_PRIOR_CALIBRATION = {DROPPED: [-1.0]}  # for a kind that no development mask has


@dataclass(frozen=True)
class Outcome:
    """The result for one mask. Boxes are correct if they match the objects one to one."""

    is_correct: bool
    is_union_correct: bool  # with one box around everything
    is_per_component_correct: bool  # with one box per component
    ambiguities: list[Ambiguity]

    def compute_risk(self, calibration: Calibration) -> float:
        """Return the stated probability that the boxes are incorrect."""
        return combine_probabilities([a.compute_probability(calibration) for a in self.ambiguities])

    def is_flagged(self, calibration: Calibration, flag_risk: float) -> bool:
        """Return whether the mask goes to review."""
        return bool(build_flags(self.ambiguities, calibration, flag_risk))


def split_paths(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the PNG files of `directory` as a seeded development part and held-out part."""
    paths = sorted(directory.glob("*.png"))
    indices = np.random.default_rng(0).permutation(len(paths))
    held_out = {paths[index] for index in indices[: round(_HELD_OUT_FRACTION * len(paths))]}
    return [path for path in paths if path not in held_out], sorted(held_out)


def read_label_map(path: Path) -> MaskArray:
    """Return the label map in `path`, in which 0 is background and each other value one object."""
    with Image.open(path) as image:
        return np.array(image)


def evaluate_map(labels: MaskArray, scorer: GroupingScorer) -> Outcome:
    """Group the foreground of `labels`, which must not be empty, and compare with its objects."""
    foreground = Foreground.of(labels)
    components = find_components(foreground)
    objects, ambiguities = find_objects(components, ImageSize.from_foreground(foreground), scorer)
    slices = filter(None, ndimage.find_objects(labels))
    expected = [Box(x0=x.start, y0=y.start, x1=x.stop, y1=y.stop) for y, x in slices]
    return Outcome(
        _are_boxes_correct([proposal.box for proposal in objects], expected),
        _are_boxes_correct([Box.from_coco(cv2.boundingRect(labels))], expected),
        _are_boxes_correct([component.box for component in components], expected),
        ambiguities,
    )


def fit_calibration(outcomes: list[Outcome]) -> Calibration:
    """Return the coefficients of maximum likelihood. The networks must not have seen the masks."""
    sizes = {a.kind: len(a.evidence) + 1 for outcome in outcomes for a in outcome.ambiguities}
    inputs = {kind: np.zeros((len(outcomes), size)) for kind, size in sorted(sizes.items())}
    for index, outcome in enumerate(outcomes):
        for ambiguity in outcome.ambiguities:
            inputs[ambiguity.kind][index] = 1, *ambiguity.evidence
    is_correct = np.array([outcome.is_correct for outcome in outcomes])
    *boundaries, count = np.cumsum([rows.shape[1] for rows in inputs.values()])

    def compute_loss(coefficients: NDArray[np.float64]) -> float:
        parts = zip(inputs.values(), np.split(coefficients, boundaries), strict=True)
        log_correct = -np.sum([rows[:, 0] * np.logaddexp(0, rows @ c) for rows, c in parts], axis=0)
        log_likelihood = np.where(is_correct, log_correct, np.log(1e-9 - np.expm1(log_correct)))
        return float(_WEIGHT_DECAY * coefficients @ coefficients - log_likelihood.sum())

    parts = np.split(minimize(compute_loss, np.zeros(count)).x.round(3), boundaries)
    return _PRIOR_CALIBRATION | {k: part.tolist() for k, part in zip(inputs, parts, strict=True)}


def _are_boxes_correct(actual: list[Box], expected: list[Box]) -> bool:
    if len(actual) != len(expected):
        return False
    ious = np.array([[first.iou(second) for first in actual] for second in expected])
    return bool(ious[linear_sum_assignment(-ious)].min() >= _MIN_IOU)
