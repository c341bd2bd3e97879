"""The sampling step of multi-scale deformable attention, with an implementation per device.

Shapes use B for images, N for feature positions, Q for queries, H for heads, D for a head's
channels, L for levels and P for sampling points. Both `sample_*` functions take:

    values: (B, N, H, D), the flattened levels.
    anchors: (B, Q, L, 4), without a gradient: x and y in cells, and the scales of the offsets.
    offsets: (B, Q, H, L, P, 2). A point is located at `anchor_xy + offset * anchor_scale`.
    weights: (B, Q, H, L, P).
    layout: The sizes of the levels.

They return the weighted sums (B, Q, H, D) of bilinear samples, which are zero outside a level.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor
from torch.nn import functional


class FeaturePyramidLayout:
    """The layout of feature levels that are flattened into one sequence."""

    def __init__(self, masks: Sequence[Tensor]) -> None:
        """Derive the layout from each level's mask (B, height, width) of unpadded cells."""
        self.shapes = [(mask.shape[1], mask.shape[2]) for mask in masks]
        self.padding = ~torch.cat([mask.flatten(1) for mask in masks], 1)  # (B, N)
        # Filled on the device, because a copy from the host would synchronize with the GPU.
        sizes = [
            masks[0].new_full((), size, dtype=torch.int32)
            for height, width in self.shapes
            for size in (width, height)
        ]
        self.sizes = torch.stack(sizes).view(-1, 2)  # (L, 2): width, height
        valid_sizes = [torch.stack([mask[:, 0].sum(1), mask[:, :, 0].sum(1)], -1) for mask in masks]
        self.valid_ratios = torch.stack(valid_sizes, 1) / self.sizes  # (B, L, 2)

    def split_levels(self, sequence: Tensor, dim: int) -> list[Tensor]:
        """Return each level of `sequence`, with dimension `dim` unflattened to (height, width)."""
        levels = sequence.split([height * width for height, width in self.shapes], dim)
        return [level.unflatten(dim, size) for level, size in zip(levels, self.shapes, strict=True)]


def sample_with_grid_sample(
    values: Tensor, anchors: Tensor, offsets: Tensor, weights: Tensor, layout: FeaturePyramidLayout
) -> Tensor:
    """Sample on any device, as transformers does. It stores every sample for the backward pass."""
    anchors = anchors[:, :, None, :, None]
    grids = (2 * (anchors[..., :2] + offsets * anchors[..., 2:]) + 1) / layout.sizes[:, None] - 1
    levels = layout.split_levels(values.float().permute(0, 2, 3, 1).flatten(0, 1), 2)
    grids, weights = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (grids, weights))
    sums = [
        (functional.grid_sample(level, grid, align_corners=False) * level_weights[:, None]).sum(-1)
        for level, grid, level_weights in zip(
            levels, grids.unbind(2), weights.unbind(2), strict=True
        )
    ]
    return torch.unflatten(sum(sums[1:], sums[0]), 0, (len(values), -1)).permute(0, 3, 1, 2)


def sample_with_embedding_bag(
    values: Tensor, anchors: Tensor, offsets: Tensor, weights: Tensor, layout: FeaturePyramidLayout
) -> Tensor:
    """Sample on the CPU, adding the samples as they are read.

    On CUDA the backward pass of `embedding_bag` overflows a 32-bit index above 2**26 samples.
    """
    # With two cells of zeros around each level, a clamped point outside it samples only zeros.
    levels = layout.split_levels(values.transpose(1, 2), 2)
    levels = [functional.pad(level, (0, 0, 2, 2, 2, 2)).flatten(2, 3) for level in levels]
    table = torch.cat(levels, 2).float()
    batch_size, _, head_count, _, point_count = weights.shape

    def expand_to_samples(tensor: Tensor) -> Tensor:
        """Map (..., L) to (..., H L P). Operations on a long last dimension are vectorized."""
        return tensor.repeat_interleave(point_count, -1).tile(head_count)

    cells, fractions = [], []
    for axis in range(2):
        origins, scales = (expand_to_samples(anchors[..., index]) for index in (axis, axis + 2))
        points = origins.addcmul(offsets[..., axis].flatten(2), scales)
        floors = points.detach().floor()
        fractions.append(points - floors)
        cells.append(floors.int().clamp_(min=-2).minimum(expand_to_samples(layout.sizes[:, axis])))
    strides, lengths = layout.sizes[:, 0] + 4, (layout.sizes + 4).prod(-1)
    level_starts = lengths.cumsum(0) - lengths + 2 * strides + 2
    starts = torch.arange(batch_size * head_count)[:, None] * table.shape[2] + level_starts
    starts = starts.repeat_interleave(point_count).view(batch_size, 1, -1).int()
    top = cells[1] * expand_to_samples(strides) + cells[0] + starts
    bottom = top + expand_to_samples(strides)
    lower = weights.flatten(2) * fractions[1]
    upper = weights.flatten(2) - lower
    upper_right, lower_right = upper * fractions[0], lower * fractions[0]
    corner_weights = [upper - upper_right, upper_right, lower - lower_right, lower_right]
    indices, sample_weights = (
        torch.cat([corner.reshape(-1, weights[0, 0, 0].numel()) for corner in corners], 1)
        for corners in ([top, top + 1, bottom, bottom + 1], corner_weights)
    )
    table = table.flatten(0, 2)
    sums = functional.embedding_bag(
        indices, table.detach(), per_sample_weights=sample_weights, mode="sum"
    )
    output: Tensor = _TableGradient.apply(sums, table, indices, sample_weights.detach())
    return output.view(*offsets.shape[:3], -1)


class _TableGradient(torch.autograd.Function):
    """Computes the table's gradient by a sparse product. PyTorch would sort every index first."""

    @staticmethod
    def forward(
        context: Any, sums: Tensor, table: Tensor, indices: Tensor, weights: Tensor
    ) -> Tensor:
        context.save_for_backward(indices, weights)
        context.row_count = len(table)
        return sums

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        indices, weights = (tensor.numpy() for tensor in context.saved_tensors)
        starts = np.arange(0, indices.size + 1, indices.shape[1], dtype=indices.dtype)
        shape = context.row_count, len(indices)
        matrix = csc_array((weights.ravel(), indices.ravel(), starts), shape)
        return gradient, torch.from_numpy(matrix @ gradient.numpy()), None, None
