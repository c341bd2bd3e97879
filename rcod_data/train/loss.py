"""Hungarian matching, and the class, L1 and GIoU losses of all stages at once."""

import operator

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from rcod_data.train.batch import Batch
from rcod_data.train.models.detector import BlockRunner, Detector
from rcod_data.train.models.noise import TrainingNoise

LOSS_NAMES = ("class_loss", "l1_loss", "giou_loss")
_L1_WEIGHT, _GIOU_WEIGHT = 5, 2


class TrainingModel(nn.Module):
    """A detector followed by its loss."""

    def __init__(self, detector: Detector, *, bf16: bool) -> None:
        super().__init__()
        self.detector, self._bf16 = detector, bf16

    def forward(self, batch: Batch, run_block: BlockRunner = operator.call) -> Tensor:
        """Return the weighted sums that `LOSS_NAMES` lists, not yet divided by the box count."""
        device_type = batch.pixels.device.type
        with torch.autocast(device_type, torch.bfloat16, self._bf16, cache_enabled=False):
            outputs = self.detector(batch.pixels, batch.sizes, batch.noise, run_block)
        losses = compute_losses(self.detector, outputs[0], outputs[1], batch)
        if batch.noise is not None:
            losses += compute_denoising_losses(self.detector, outputs[2], outputs[3], batch.noise)
        return batch.weight * losses


def compute_losses(detector: Detector, logits: Tensor, boxes: Tensor, batch: Batch) -> Tensor:
    """Return the sums of `LOSS_NAMES` for the matching queries' `logits` and `boxes`."""
    stage, image, query, target = _match_queries(detector, logits, boxes, batch)
    labels = torch.full(logits.shape[:3], len(detector.classes), device=logits.device)
    labels[stage, image, query] = batch.labels[image, target]
    l1, giou = _compute_box_losses(boxes[stage, image, query], batch.boxes[image, target])
    return torch.stack([detector.compute_class_losses(logits, labels).sum(), l1.sum(), giou.sum()])


def compute_denoising_losses(
    detector: Detector, logits: Tensor, boxes: Tensor, noise: TrainingNoise
) -> Tensor:
    """Return the sums of `LOSS_NAMES` for the denoising queries. Negatives have no box loss."""
    positive_count = noise.target_boxes.shape[1]
    class_losses = detector.compute_class_losses(logits, noise.target_labels[None])
    box_losses = _compute_box_losses(boxes[:, :, :positive_count], noise.target_boxes)
    weighted = [losses * noise.loss_weights[:, :positive_count] for losses in box_losses]
    return torch.stack([losses.sum() for losses in (class_losses * noise.loss_weights, *weighted)])


@torch.no_grad()
def _match_queries(detector: Detector, logits: Tensor, boxes: Tensor, batch: Batch) -> Tensor:
    """Return the stage, image, query and target index of each match, as (4, matches)."""
    labels = batch.labels[None, :, None].expand(*logits.shape[:3], -1)
    l1, giou = _compute_box_losses(boxes[..., None, :], batch.boxes[:, None])
    costs = detector.compute_class_costs(logits).gather(-1, labels) + l1 + giou
    # The solver rejects NaN. It still reaches the loss, which the training loop checks.
    matches = [
        (stage, image, query, target)
        for stage, stage_costs in enumerate(costs.nan_to_num(0, 0, 0).cpu().numpy())
        for image, count in enumerate(batch.box_counts)
        for query, target in zip(*linear_sum_assignment(stage_costs[image, :, :count]), strict=True)
    ]
    return torch.from_numpy(np.array(matches, np.int64).reshape(-1, 4)).to(logits.device).T


def _compute_box_losses(boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted L1 and GIoU losses of cxcywh `boxes` (..., 4)."""
    (box_min, box_max), (target_min, target_max) = map(box_cxcywh_to_corners, (boxes, targets))
    overlap = (box_max.minimum(target_max) - box_min.maximum(target_min)).clamp(min=0)
    intersection = _compute_area(overlap)
    union = _compute_area(boxes[..., 2:]) + _compute_area(targets[..., 2:]) - intersection + 1e-12
    hull = _compute_area(box_max.maximum(target_max) - box_min.minimum(target_min)) + 1e-12
    giou = intersection / union - (hull - union) / hull
    return _L1_WEIGHT * (boxes - targets).abs().sum(-1), _GIOU_WEIGHT * (1 - giou)


def box_cxcywh_to_corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the top left and bottom right corners (..., 2) of cxcywh `boxes` (..., 4)."""
    centers, half_sizes = boxes[..., :2], boxes[..., 2:] / 2
    return centers - half_sizes, centers + half_sizes


def _compute_area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]
