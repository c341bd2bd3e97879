"""The losses and the matching cost, against transformers' and MMDetection's formulas."""

import pytest
import torch
from transformers.loss.loss_for_object_detection import (
    HungarianMatcher,
    ImageLoss,
    sigmoid_focal_loss,
)

from rcod_data.train.batch import Batch
from rcod_data.train.loss import compute_denoising_losses, compute_losses
from rcod_data.train.models.checkpoint import load_detector

CLASSES = ["Moth", "StarFish", "Fish"]  # [CLS] moth . star fish . fish . [SEP]
POSITIVE_MAPS = torch.tensor(
    [[0.0, 1, 0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 1, 0, 0]]
)


@pytest.fixture(scope="module")
def detectors(models):
    return {family: load_detector(models[family], CLASSES) for family in ("dino", "detr")}


def make_random_case(box_counts, logit_count):
    """Return the logits and boxes of one stage of 20 queries, and a batch of targets."""
    torch.manual_seed(0)
    shape, query_shape = (len(box_counts), max(box_counts)), (1, len(box_counts), 20)
    batch = Batch(
        None, None, torch.randint(3, shape), 0.1 + 0.4 * torch.rand(*shape, 4), box_counts
    )
    return torch.randn(*query_shape, logit_count), torch.rand(*query_shape, 4), batch


def sum_focal_loss(logits, targets):
    return sigmoid_focal_loss(logits.reshape(1, -1), targets.reshape(1, -1), 1) * logits.numel()


@pytest.mark.parametrize("count", [1, 5, 20])
def test_detr_losses_equal_those_of_transformers(detectors, count):
    logits, boxes, batch = make_random_case([count], 4)
    reference = ImageLoss(HungarianMatcher(1, 5, 2), 3, 0.1, ["labels", "boxes"])(
        {"logits": logits[0], "pred_boxes": boxes[0]},
        [{"class_labels": batch.labels[0], "boxes": batch.boxes[0]}],
    )
    expected = reference["loss_ce"], 5 * reference["loss_bbox"], 2 * reference["loss_giou"]
    actual = compute_losses(detectors["detr"], logits, boxes, batch)
    torch.testing.assert_close(actual / count, torch.stack(expected))


def test_class_cost_is_mmdetections_binary_focal_loss_cost(detectors):
    logits = 3 * torch.randn(50, 9, generator=torch.Generator().manual_seed(0))
    probabilities, targets = logits.double().sigmoid(), POSITIVE_MAPS.double()
    negative = -(1 - probabilities + 1e-12).log() * 0.75 * probabilities**2
    positive = -(probabilities + 1e-12).log() * 0.25 * (1 - probabilities) ** 2
    expected = 2 * (positive @ targets.T + negative @ (1 - targets).T)
    torch.testing.assert_close(detectors["dino"].compute_class_costs(logits), expected.float())


def test_focal_loss_targets_the_tokens_of_the_matched_class(detectors):
    logits, boxes, batch = make_random_case([1, 0], 9)
    targets = torch.zeros_like(logits[0])
    targets[0, 7] = POSITIVE_MAPS[1]
    batch.labels[0, 0], boxes[0, 0, 7], logits[0, 0, 7] = (
        1,
        batch.boxes[0, 0],
        6 * targets[0, 7] - 3,
    )
    expected = torch.tensor([sum_focal_loss(logits, targets), 0, 0])
    torch.testing.assert_close(compute_losses(detectors["dino"], logits, boxes, batch), expected)


def test_denoising_loss_is_the_mean_over_groups_and_negatives_have_no_box_loss(detectors):
    _, _, batch = make_random_case([3], 9)
    noise = detectors["dino"].noise_sampler.sample_noise(batch.labels, batch.boxes, [3], 0)
    logits, boxes = torch.randn(1, 1, 200, 9), torch.rand(1, 1, 200, 4)
    boxes[0, 0, :99] = batch.boxes[0].repeat(33, 1) + torch.tensor([0.01, 0, 0, 0])
    class_loss, l1_loss, _ = compute_denoising_losses(detectors["dino"], logits, boxes, noise)
    positive_loss = sum_focal_loss(logits[0, 0, :99], POSITIVE_MAPS[batch.labels[0]].repeat(33, 1))
    negative_loss = sum_focal_loss(logits[0, 0, 100:199], torch.zeros(99, 9))
    torch.testing.assert_close(class_loss, (positive_loss + negative_loss) / 33)
    assert l1_loss.item() == pytest.approx(5 * 0.01 * 3, rel=1e-3)


@pytest.mark.parametrize(("family", "logit_count"), [("dino", 9), ("detr", 4)])
def test_batch_loss_is_the_sum_over_its_images(detectors, family, logit_count):
    logits, boxes, batch = make_random_case([3, 0, 25], logit_count)
    image_losses = [
        compute_losses(
            detectors[family],
            logits[:, [row]],
            boxes[:, [row]],
            Batch(None, None, batch.labels[[row], :count], batch.boxes[[row], :count], [count]),
        )
        for row, count in enumerate(batch.box_counts)
    ]
    assert image_losses[1][0] > 0 and not image_losses[1][1:].any()  # a negative image
    actual = compute_losses(detectors[family], logits, boxes, batch)
    torch.testing.assert_close(actual, sum(image_losses))
