"""The authors' augmentation and the batches of an epoch, sampled before any image is decoded.

An epoch's plan depends only on the seed and the epoch, so a resumed run sees the same batches.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from rcod_data.boxes import Box
from rcod_data.train.samples import Sample
from rcod_data.train_config import Settings

# In pixels at the authors' test size. The output sizes are scaled by `image_size` / 800.
_TEST_SHORT_EDGE, _MAX_LONG_EDGE = 800, 1333
_TRAIN_SHORT_EDGES = range(480, 801, 32)
_PRE_CROP_SHORT_EDGES, _CROP_SIZE_RANGE = (400, 500, 600), (384, 600)
_HEIGHT_BUCKET_SIZE = 64
_BATCHES_PER_SORT = 64


@dataclass(frozen=True, slots=True)
class AugmentedSample:
    """A crop of an image, resized to `size` (width, height) and optionally flipped."""

    sample: Sample
    crop_box: Box
    size: tuple[int, int]
    is_flipped: bool = False

    def compute_targets(self) -> list[tuple[int, tuple[float, float, float, float]]]:
        """Return the label and the normalized cxcywh box of each object in the crop."""
        crop_box, targets = self.crop_box, []
        for box, label in zip(self.sample.boxes, self.sample.labels, strict=True):
            if visible := box.intersection(crop_box):
                x = ((visible.x0 + visible.x1) / 2 - crop_box.x0) / crop_box.width
                y = ((visible.y0 + visible.y1) / 2 - crop_box.y0) / crop_box.height
                size = visible.width / crop_box.width, visible.height / crop_box.height
                targets.append((label, (1 - x if self.is_flipped else x, y, *size)))
        return targets


def compute_max_size(image_size: int) -> int:
    """Return the cap on the long edge of a resized image."""
    return round(_MAX_LONG_EDGE * image_size / _TEST_SHORT_EDGE)


def compute_scaled_size(
    width: float, height: float, image_size: int, short_edge: int = _TEST_SHORT_EDGE
) -> tuple[int, int]:
    """Return the width and height after resizing to `short_edge` × `image_size` / 800."""
    scale = min(short_edge / min(width, height), _MAX_LONG_EDGE / max(width, height))
    scale *= image_size / _TEST_SHORT_EDGE
    return max(1, round(width * scale)), max(1, round(height * scale))


def build_test_transform(sample: Sample, image_size: int) -> AugmentedSample:
    """Return the whole image of `sample`, with its short edge resized to `image_size`."""
    size = compute_scaled_size(sample.width, sample.height, image_size)
    return AugmentedSample(sample, sample.bounds, size)


def sample_train_size(
    width: float, height: float, settings: Settings, rng: random.Random
) -> tuple[int, int]:
    """Return the width and height at a random training scale, or at the test scale."""
    short_edge = rng.choice(_TRAIN_SHORT_EDGES) if settings.augment else _TEST_SHORT_EDGE
    return compute_scaled_size(width, height, settings.image_size, short_edge)


def sample_train_transform(
    sample: Sample, settings: Settings, rng: random.Random
) -> AugmentedSample:
    """Return `sample` with a random crop, scale and flip. An SFR canvas is never cropped."""
    if not settings.augment:
        return build_test_transform(sample, settings.image_size)
    is_cropped = not sample.is_canvas and rng.random() < 0.5
    crop_box = _sample_crop_box(sample, rng) if is_cropped else sample.bounds
    size = sample_train_size(crop_box.width, crop_box.height, settings, rng)
    return AugmentedSample(sample, crop_box, size, is_flipped=rng.random() < 0.5)


def _sample_crop_box(sample: Sample, rng: random.Random) -> Box:
    """Express the authors' resize and crop as one box, so the image is resampled only once."""
    scale = min(sample.width, sample.height) / rng.choice(_PRE_CROP_SHORT_EDGES)
    width = min(sample.width, rng.randint(*_CROP_SIZE_RANGE) * scale)
    height = min(sample.height, rng.randint(*_CROP_SIZE_RANGE) * scale)
    x, y = rng.uniform(0, sample.width - width), rng.uniform(0, sample.height - height)
    return Box(x0=x, y0=y, x1=min(x + width, sample.width), y1=min(y + height, sample.height))


def plan_epoch(
    samples: Sequence[Sample], settings: Settings, epoch: int
) -> list[list[AugmentedSample]]:
    """Return batches that contain each sample once, grouped by size to minimize padding."""
    rng, batch_size = random.Random(f"{settings.seed} {epoch}"), settings.batch_size
    shuffled = rng.sample(samples, len(samples))
    items = [sample_train_transform(sample, settings, rng) for sample in shuffled]
    chunk_size = batch_size * _BATCHES_PER_SORT
    bucket_size = _HEIGHT_BUCKET_SIZE * settings.image_size / _TEST_SHORT_EDGE
    for start in range(0, len(items), chunk_size):
        items[start : start + chunk_size] = sorted(
            items[start : start + chunk_size],
            key=lambda item: (ceil(item.size[1] / bucket_size), item.size[0]),
        )
    batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
    return rng.sample(batches, len(batches))
