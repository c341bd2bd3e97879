"""The training `DataLoader`, whose items are the batches of one optimizer step.

A step's data depends only on the seed, the step's index and the rank.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from math import ceil
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from loky.backend import get_context
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Sampler

from rcod_data.errors import SkippedFile
from rcod_data.parallel import get_worker_count
from rcod_data.sfr.render import render_canvases
from rcod_data.sfr_config import Recipe
from rcod_data.train.batch import Batch, LoadedSample, collate_batch, load_samples
from rcod_data.train.distributed import DistributedContext
from rcod_data.train.models.noise import NoiseSampler
from rcod_data.train.samples import Sample
from rcod_data.train.transforms import AugmentedSample, plan_epoch, sample_train_size
from rcod_data.train_config import Settings

_MAX_TILES_PER_IMAGE = 8  # so that two images give at most the paper's 16 boxes
_MAX_WORKER_COUNT = 8


class StepPlan(NamedTuple):
    """The random seed and the augmented samples of one step on one rank."""

    seed: int
    items: list[AugmentedSample]


class StepData(NamedTuple):
    """The input of one step: the images as one batch, then any online SFR canvases."""

    seed: int
    batches: list[Batch]
    skipped: list[SkippedFile]


class StepSampler(Sampler[StepPlan]):
    """Yields this rank's steps from `start_step` to the end of that step's epoch."""

    def __init__(
        self, samples: Sequence[Sample], settings: Settings, context: DistributedContext
    ) -> None:
        self._samples, self._settings, self._context = samples, settings, context
        self.steps_per_epoch = ceil(ceil(len(samples) / settings.batch_size) / context.world_size)
        self.start_step = 0

    def __len__(self) -> int:
        return self.steps_per_epoch - self.start_step % self.steps_per_epoch

    def __iter__(self) -> Iterator[StepPlan]:
        epoch, offset = divmod(self.start_step, self.steps_per_epoch)
        rank, world_size = self._context.rank, self._context.world_size
        batches = plan_epoch(self._samples, self._settings, epoch)[rank::world_size]
        batches += [[]] * (self.steps_per_epoch - len(batches))
        for step, items in enumerate(batches[offset:], self.start_step):
            seed = random.Random(f"{self._settings.seed} {step} {rank}").getrandbits(32)
            yield StepPlan(seed, items)


@dataclass(frozen=True)
class StepDataset(Dataset[StepData]):
    """Loads the step that a `StepPlan` describes."""

    settings: Settings
    min_size: int
    noise_sampler: NoiseSampler | None = None

    def __getitem__(self, plan: StepPlan) -> StepData:
        recipe, is_online = Recipe(grids=self.settings.grids), self.settings.sfr == "online"
        images, skipped = load_samples(plan.items, recipe.cell_size if is_online else 0)
        if not images:  # every rank must take part in the gradient's all-reduce
            blank = self.build_blank_batch(self.min_size)._replace(weight=0.0)
            return StepData(plan.seed, [blank], skipped)
        batches = [collate_batch(images, self.min_size)]
        canvases = _make_canvases(images, recipe, self.settings, plan.seed) if is_online else []
        # An offline canvas replaces one image of a batch, so its tiles share one image's weight.
        # At full weight, online tiles would make up three quarters of the loss.
        weight = fmean(1 / grid**2 for grid in recipe.grids)
        for group in batched(canvases, self.settings.batch_size * 3 // 2, strict=False):
            batch = collate_batch(group, self.min_size)
            batches.append(batch._replace(weight=weight))
        batches = [self._add_noise(batch, seed) for seed, batch in enumerate(batches, plan.seed)]
        return StepData(plan.seed, batches, skipped)

    def build_blank_batch(self, size: int) -> Batch:
        """Return one black image without boxes, `size` pixels square or `min_size`."""
        size = max(size, self.min_size)
        pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8)
        labels, boxes = torch.zeros(1, 0, dtype=torch.long), torch.zeros(1, 0, 4)
        return self._add_noise(Batch(pixels, torch.tensor([[size, size]]), labels, boxes, [0]), 0)

    def _add_noise(self, batch: Batch, seed: int) -> Batch:
        if self.noise_sampler is None:
            return batch
        noise = self.noise_sampler.sample_noise(batch.labels, batch.boxes, batch.box_counts, seed)
        return batch._replace(noise=noise)


def build_loader(
    dataset: StepDataset, sampler: StepSampler, device: torch.device
) -> DataLoader[StepData]:
    """Return the loader. Training on the CPU uses every core, so only a GPU gets workers."""
    options: dict[str, Any] = {}
    if device.type == "cuda":
        options = {
            "num_workers": min(_MAX_WORKER_COUNT, max(1, get_worker_count(None) // 2)),
            "persistent_workers": True,
            "pin_memory": True,
            # Unlike Python's start methods, loky's needs no `__main__` guard in a user's script.
            "multiprocessing_context": get_context("loky"),
        }
    return DataLoader(dataset, batch_size=None, sampler=sampler, **options)


def _make_canvases(
    images: Sequence[LoadedSample], recipe: Recipe, settings: Settings, seed: int
) -> list[LoadedSample]:
    """Return the online SFR canvases of the boxes in `images`."""
    rng, boxes, labels = random.Random(seed), [], []
    for loaded in images:
        targets = list(zip(loaded.item.sample.boxes, loaded.item.sample.labels, strict=True))
        targets = rng.sample(targets, min(len(targets), _MAX_TILES_PER_IMAGE))
        boxes.append([box.scale(*loaded.decode_scale) for box, _ in targets])
        labels.append([label for _, label in targets])
    pixels = [np.asarray(image) for _, image in images]
    size, canvases = sample_train_size(1, 1, settings, rng), []
    for canvas in render_canvases(pixels, boxes, recipe, rng.getrandbits(32)):
        image = Image.fromarray(canvas.pixels)
        sample = Sample(
            id=0,
            path=images[0].item.sample.path,
            width=image.width,
            height=image.height,
            boxes=tuple(tile.box for tile in canvas.labels),
            labels=tuple(labels[tile.photo][tile.index] for tile in canvas.labels),
            is_canvas=True,
        )
        is_flipped = settings.augment and rng.random() < 0.5
        item = AugmentedSample(sample, sample.bounds, size, is_flipped)
        canvases.append(LoadedSample(item, image))
    return canvases
