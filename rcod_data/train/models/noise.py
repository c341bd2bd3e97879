"""Grounding DINO's random training inputs: contrastive denoising queries and drop-path masks.

They are sampled per image before the forward pass, so micro-batches do not change the gradient.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

POSITIVE_QUERY_COUNT = 100
"""P, the positive denoising queries per image. As many negative ones follow them."""
_LABEL_FLIP_PROBABILITY = 0.25


class TrainingNoise(NamedTuple):
    """The random inputs of B images, and the targets of their 2P denoising queries."""

    drop_path_scales: Tensor  # (B, Swin blocks, 2): factors of the attention and MLP branches
    labels: Tensor  # (B, 2P)
    boxes: Tensor  # (B, 2P, 4): normalized cxcywh
    groups: Tensor  # (B, 2P): a query attends only to its group; -1 marks an unused query
    target_labels: Tensor  # (B, 2P): background for the negative queries
    target_boxes: Tensor  # (B, P, 4)
    loss_weights: Tensor  # (B, 2P): 1 / the image's group count, and 0 for an unused query


@dataclass(frozen=True, slots=True)
class NoiseSampler:
    """Samples noise as MMDetection's `CdnQueryGenerator` and `DropPath` do."""

    class_count: int
    drop_path_rates: tuple[float, ...]  # of each Swin block

    def sample_noise(
        self, labels: Tensor, boxes: Tensor, box_counts: list[int], seed: int
    ) -> TrainingNoise:
        """Return the noise of a batch.

        An image with n boxes has P // n groups. Each has a positive and a negative query per box.

        Args:
            labels: The padded class indices (B, M).
            boxes: The padded normalized cxcywh boxes (B, M, 4).
            box_counts: The number of boxes of each image. Only the first P are used.
            seed: Determines the sample.
        """
        generator = torch.Generator().manual_seed(seed)

        def sample_uniform(*shape: int) -> Tensor:
            return torch.rand(len(box_counts), *shape, generator=generator)

        counts = torch.tensor(box_counts).clamp(max=POSITIVE_QUERY_COUNT)[:, None]
        group_sizes = counts.clamp(min=1)
        group_counts = POSITIVE_QUERY_COUNT // group_sizes
        slots = torch.arange(POSITIVE_QUERY_COUNT).repeat(2)
        is_used = slots < group_counts * counts
        is_negative = torch.arange(len(slots)) >= POSITIVE_QUERY_COUNT
        # The extra column keeps the indices valid in a batch without boxes.
        indices = torch.arange(len(counts))[:, None], slots % group_sizes
        target_labels = torch.nn.functional.pad(labels, (0, 1))[indices]
        target_boxes = torch.nn.functional.pad(boxes, (0, 0, 0, 1), value=1)[indices]

        random_labels = (sample_uniform(len(slots)) * self.class_count).long()
        is_flipped = sample_uniform(len(slots)) < _LABEL_FLIP_PROBABILITY
        # Each edge moves by up to half the box size for a positive, and by half to all of it for
        # a negative.
        magnitudes = sample_uniform(len(slots), 4) + is_negative[:, None]
        shifts = torch.where(sample_uniform(len(slots), 4) < 0.5, -magnitudes, magnitudes)
        centers, half_sizes = target_boxes[..., :2], target_boxes[..., 2:] / 2
        top_left = (centers + (shifts[..., :2] - 1) * half_sizes).clamp(0, 1)
        bottom_right = (centers + (shifts[..., 2:] + 1) * half_sizes).clamp(0, 1)
        noisy_boxes = torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], -1)

        keep_rates = 1 - torch.tensor(self.drop_path_rates)[:, None]
        return TrainingNoise(
            drop_path_scales=(sample_uniform(len(keep_rates), 2) < keep_rates) / keep_rates,
            labels=torch.where(is_flipped, random_labels, target_labels),
            boxes=noisy_boxes.clamp(1e-3, 1 - 1e-3),
            groups=torch.where(is_used, slots // group_sizes, -1),
            target_labels=target_labels.masked_fill(is_negative, self.class_count),
            target_boxes=target_boxes[:, :POSITIVE_QUERY_COUNT].contiguous(),
            loss_weights=is_used / group_counts,
        )
