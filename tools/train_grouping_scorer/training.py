"""Training an ensemble of multilayer perceptrons on a feature table."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from rcod_data.masks.scorer import Layer
from tools.train_grouping_scorer.feature_tables import FeatureTable

_MEMBER_COUNT = 4
_BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The hyperparameters of one ensemble."""

    source_weights: dict[str, float]  # the relative frequency of each source in a batch
    hidden_sizes: tuple[int, ...]
    step_count: int
    input_noise: float  # in standard deviations; it narrows the gap from synthetic to real masks
    logit_offset: float = 0.0  # added after training, to correct the prior


MERGE_CONFIG = TrainingConfig(
    source_weights={"real": 10, "pasted": 10, "animal": 72, "primitive": 8},
    hidden_sizes=(32, 16),
    step_count=5000,
    input_noise=0.25,
    logit_offset=0.75,
)
TOUCHING_CONFIG = TrainingConfig(
    source_weights={"real": 30, "pasted": 25, "animal": 40, "primitive": 5},
    hidden_sizes=(32, 16),
    step_count=3000,
    input_noise=0.25,
)


def train_ensemble(table: FeatureTable, config: TrainingConfig) -> list[Layer]:
    """Train on `table`, and return layers that take features which are not standardised."""
    torch.manual_seed(0)
    features, labels = torch.from_numpy(table.features), torch.from_numpy(table.labels).float()
    mean, deviation = features.mean(0), features.std(0) + 0.02
    features = (features - mean) / deviation
    shapes = list(pairwise((len(mean), *config.hidden_sizes, 1)))
    weights = [(torch.randn(_MEMBER_COUNT, *s) / s[0] ** 0.5).requires_grad_() for s in shapes]
    biases = [torch.zeros(_MEMBER_COUNT, 1, s[1], requires_grad=True) for s in shapes]
    optimizer = torch.optim.AdamW(weights + biases, weight_decay=0.1, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=config.step_count)
    for indices in _sample_batches(table, config):
        values = features[indices]
        values += config.input_noise * torch.randn_like(values)
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            values = torch.baddbmm(bias, values.relu() if index else values, weight)
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(values[..., 0], labels[indices]).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        weights[0] /= deviation[:, None]
        biases[0] -= mean[None] @ weights[0]
        biases[-1] += config.logit_offset
    return [
        Layer(*(tensor.double().round(decimals=4).tolist() for tensor in tensors))
        for tensors in zip(weights, biases, strict=True)
    ]


def _sample_batches(table: FeatureTable, config: TrainingConfig) -> torch.Tensor:
    """Return row indices of `table`, with shape (steps, members, batch size)."""
    weights = table.weights.copy()
    for source, source_weight in config.source_weights.items():
        is_source = table.sources == source
        weights[is_source] *= source_weight / weights[is_source].sum()
    shape = config.step_count, _MEMBER_COUNT, _BATCH_SIZE
    indices = np.random.default_rng(0).choice(len(weights), shape, p=weights / weights.sum())
    return torch.from_numpy(indices)
