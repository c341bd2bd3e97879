"""The trained scorer: two small ensembles, read from JSON and evaluated with NumPy."""

from functools import cache
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from rcod_data.masks.risk import Calibration

SCORER_FILE = Path(__file__).with_name("scorer.json")


class Layer(Struct):
    """One linear layer of every member of an ensemble."""

    weights: list[list[list[float]]]  # (members, inputs, outputs)
    biases: list[list[list[float]]]  # (members, 1, outputs)


class ScorerWeights(Struct):
    """The content of `scorer.json`, which `python -m tools.train_grouping_scorer` writes."""

    credit: str
    merging: list[Layer]
    touching: list[Layer]
    calibration: Calibration


class MlpEnsemble:
    """Multilayer perceptrons with ReLU activations and one output each.

    The members are joined into one wide network, because for a single input the number of NumPy
    calls determines the time.
    """

    def __init__(self, layers: list[Layer]) -> None:
        first, *hidden, last = (np.array(layer.weights, np.float32) for layer in layers)
        *biases, output_biases = (np.array(layer.biases, np.float32).ravel() for layer in layers)
        identity = np.eye(len(first), dtype=np.float32)
        blocks = (np.einsum("mio,mn->mino", weights, identity) for weights in hidden)
        matrices = [np.hstack(list(first))]
        matrices += [block.reshape(len(block) * block.shape[1], -1) for block in blocks]
        self._hidden_layers = list(zip(matrices, biases, strict=True))
        self._output_weights = last.ravel() / len(last)
        self._output_bias = float(output_biases.mean())

    def compute_logit(self, features: list[float]) -> float:
        """Return the mean output of the members for one input."""
        values = np.array(features, np.float32)
        for weights, biases in self._hidden_layers:
            values = np.maximum(values.dot(weights) + biases, 0)
        return float(values.dot(self._output_weights)) + self._output_bias


class GroupingScorer(Struct, frozen=True):
    """The networks and the risk calibration."""

    merging: MlpEnsemble  # from the features of two groups to the logit that they are one object
    touching: MlpEnsemble  # from those of a component to the logit that it is several objects
    calibration: Calibration

    @classmethod
    def from_weights(cls, weights: ScorerWeights) -> Self:
        """Return the scorer that `weights` describes."""
        return cls(MlpEnsemble(weights.merging), MlpEnsemble(weights.touching), weights.calibration)


@cache
def load_scorer() -> GroupingScorer:
    """Return the scorer that is shipped with the package."""
    weights = msgspec.json.decode(SCORER_FILE.read_bytes(), type=ScorerWeights)
    return GroupingScorer.from_weights(weights)
