"""Decoding augmented samples and collating them into padded tensors."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from rcod_data.errors import RcodError, SkippedFile
from rcod_data.io.images import load_image
from rcod_data.train.models.noise import TrainingNoise
from rcod_data.train.transforms import AugmentedSample


class Batch(NamedTuple):
    """B images padded to one size, with their targets padded to one count, M."""

    pixels: Tensor  # (B, H, W, 3) of uint8
    sizes: Tensor  # (B, 2): width and height without padding
    labels: Tensor  # (B, M)
    boxes: Tensor  # (B, M, 4): normalized cxcywh
    box_counts: list[int]  # of each image, without padding
    weight: float = 1.0  # of each box in the loss
    noise: TrainingNoise | None = None

    def select(self, rows: slice, device: torch.device | None = None) -> Batch:
        """Return the images in `rows` with unchanged padding, moved to `device` if it is given."""

        def move(tensor: Tensor) -> Tensor:
            return tensor[rows].to(device, non_blocking=True)

        pixels, sizes, labels, boxes = map(move, self[:4])
        noise = self.noise and TrainingNoise(*map(move, self.noise))
        return Batch(pixels, sizes, labels, boxes, self.box_counts[rows], self.weight, noise)

    def to(self, device: torch.device) -> Batch:
        """Return the batch on `device`."""
        return self.select(slice(None), device)


class LoadedSample(NamedTuple):
    """An augmented sample and its whole image, which may be decoded at a reduced scale."""

    item: AugmentedSample
    image: Image.Image

    @property
    def decode_scale(self) -> tuple[float, float]:
        """The decoded width and height as fractions of the annotated ones."""
        sample = self.item.sample
        return self.image.width / sample.width, self.image.height / sample.height


def load_samples(
    items: Sequence[AugmentedSample], tile_size: int = 0
) -> tuple[list[LoadedSample], list[SkippedFile]]:
    """Return the decoded and the unreadable images of `items`.

    Each is decoded at the lowest resolution that its crop, and tiles of `tile_size` pixels, need.
    """
    loaded, skipped = [], []
    for item in items:
        sample = item.sample
        tile_scales = [tile_size / min(box.width, box.height) for box in sample.boxes]
        scale = min(1, max([item.size[0] / item.crop_box.width, *tile_scales]))
        min_size = ceil(sample.width * scale), ceil(sample.height * scale)
        try:
            size = sample.width, sample.height
            image = load_image(sample.path, min_size=min_size, annotated_size=size)
            loaded.append(LoadedSample(item, image))
        except RcodError as error:
            skipped.append(SkippedFile(str(sample.path), str(error)))
    return loaded, skipped


def collate_batch(samples: Sequence[LoadedSample], min_size: int) -> Batch:
    """Return `samples` padded to their largest width and height, and at least to `min_size`."""
    sizes = np.array([item.size for item, _ in samples])
    width, height = sizes.max(0).clip(min_size)
    targets = [item.compute_targets() for item, _ in samples]
    box_counts = list(map(len, targets))
    pixels = np.zeros((len(samples), height, width, 3), np.uint8)
    labels = np.zeros((len(samples), max(box_counts)), np.int64)
    boxes = np.ones((*labels.shape, 4), np.float32)
    for row, (sample, count) in enumerate(zip(samples, box_counts, strict=True)):
        pixels[row, : sizes[row, 1], : sizes[row, 0]] = np.asarray(_transform_image(sample))
        if count:
            labels[row, :count], boxes[row, :count] = zip(*targets[row], strict=True)
    tensor = torch.from_numpy
    return Batch(tensor(pixels), tensor(sizes), tensor(labels), tensor(boxes), box_counts)


def _transform_image(sample: LoadedSample) -> Image.Image:
    item, image = sample
    x0, y0, x1, y1 = item.crop_box.scale(*sample.decode_scale).corners
    region = x0, y0, min(x1, image.width), min(y1, image.height)
    resized = image.resize(item.size, Image.Resampling.BILINEAR, region)
    return ImageOps.mirror(resized) if item.is_flipped else resized
