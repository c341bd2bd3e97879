"""Inference, always in float32 and without padding, so a result depends only on its image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from rcod_data.class_matching import ClassMap
from rcod_data.coco_dataset import Split
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.evaluation.category_matching import assign_category_ids
from rcod_data.evaluation.detections import Detection
from rcod_data.evaluation.ground_truth import get_image_id_sort_key
from rcod_data.parallel import get_worker_count, map_threads
from rcod_data.train.batch import Batch, collate_batch, load_samples
from rcod_data.train.distributed import DistributedContext
from rcod_data.train.loss import box_cxcywh_to_corners
from rcod_data.train.models.detector import Detector
from rcod_data.train.samples import Sample, read_samples
from rcod_data.train.transforms import AugmentedSample, build_test_transform, compute_scaled_size

DETECTIONS_PER_IMAGE = 300
"""As in MMDetection. COCO's evaluation then keeps 100 per image and class."""
_GPU_BATCH_SIZE = 4
_MAX_LOADER_THREADS = 4


class RawDetection(NamedTuple):
    """A detection in terms of the detector's classes."""

    label: int  # an index into the detector's classes
    bbox: tuple[float, float, float, float]  # x, y, width, height, in the image's pixels
    score: float


def detect_images(
    detector: Detector, samples: Sequence[Sample], image_size: int, label: str = ""
) -> Iterator[tuple[Sample, list[RawDetection]] | SkippedFile]:
    """Yield each image's best box-class pairs by descending score. Images are grouped by size.

    Args:
        detector: The model, in evaluation mode.
        samples: The images. An unreadable one yields a `SkippedFile`.
        image_size: The short edge that images are resized to.
        label: The label of the progress report, or "" for none.

    Raises:
        RcodError: If the model's output is not finite.
    """
    device = detector.mean.device

    def load_batch(
        items: Sequence[AugmentedSample],
    ) -> tuple[list[Sample], Batch | None, list[SkippedFile]]:
        loaded, skipped = load_samples(items)
        batch = collate_batch(loaded, detector.min_size) if loaded else None
        return [item.sample for item, _ in loaded], batch, skipped

    items_by_size = defaultdict(list)
    for sample in samples:
        item = build_test_transform(sample, image_size)
        items_by_size[item.size].append(item)
    batch_size = _GPU_BATCH_SIZE if device.type == "cuda" else 1
    groups = [
        g for items in items_by_size.values() for g in batched(items, batch_size, strict=False)
    ]
    thread_count = min(_MAX_LOADER_THREADS, get_worker_count(None))
    for readable, batch, skipped in map_threads(load_batch, groups, thread_count, label):
        yield from skipped
        if batch:
            detections = _detect_batch(detector, batch.to(device), readable)
            yield from zip(readable, detections, strict=True)


@torch.no_grad()
def _detect_batch(
    detector: Detector, batch: Batch, samples: Sequence[Sample]
) -> list[list[RawDetection]]:
    logits, boxes = (stages[-1] for stages in detector(batch.pixels, batch.sizes))
    scores, class_count = detector.compute_class_scores(logits).flatten(1), len(detector.classes)
    if not (scores.isfinite().all() and boxes.isfinite().all()):
        raise RcodError("The model's output is not finite. Train with a lower --learning-rate.")
    scores, indices = (t.cpu() for t in scores.topk(min(DETECTIONS_PER_IMAGE, scores.shape[1])))
    boxes = boxes.cpu().double().take_along_dim(indices[..., None] // class_count, 1)
    image_sizes = torch.tensor([[(sample.width, sample.height)] for sample in samples])
    top_left, bottom_right = (
        (corner.clamp(0, 1) * image_sizes).round(decimals=2)
        for corner in box_cxcywh_to_corners(boxes)
    )
    bboxes = torch.cat([top_left, (bottom_right - top_left).round(decimals=2)], -1)
    columns = (indices % class_count).tolist(), bboxes.tolist(), scores.tolist()
    return [
        [
            RawDetection(label, tuple(bbox), float(f"{score:.6g}"))
            for label, bbox, score in zip(*image_columns, strict=True)
        ]
        for image_columns in zip(*columns, strict=True)
    ]


def detect_split(
    detector: Detector,
    split: Split,
    image_size: int,
    context: DistributedContext,
    label: str = "",
    class_map: ClassMap | None = None,
) -> tuple[list[Detection], list[SkippedFile]]:
    """Return the detections on `split` sorted by image id, and the unreadable images.

    The processes of `context` divide the images, and each returns the whole result. `class_map`
    translates the detector's class names. The rest is as in `detect_images`.
    """
    category_ids = assign_category_ids(detector.classes, split.coco, class_map)
    samples, skipped = read_samples(split, split.coco.images[context.rank :: context.world_size])
    detections = []
    for result in detect_images(detector, samples, image_size, label if context.is_main else ""):
        if isinstance(result, SkippedFile):
            skipped.append(result)
            continue
        sample, raw_detections = result
        detections += [
            Detection(image_id=sample.id, category_id=category_ids[index], bbox=bbox, score=score)
            for index, bbox, score in raw_detections
        ]
    detections = sorted(context.gather(detections), key=lambda d: get_image_id_sort_key(d.image_id))
    return detections, context.gather(skipped)


def count_parameters(detector: Detector) -> int:
    """Return the number of parameters of the network and of any adapter."""
    modules = detector.network, detector.adapter
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


@torch.no_grad()
def count_flops(detector: Detector, image_size: int) -> int:
    """Return the stock network's FLOPs on the largest test image, at two per multiply-add."""
    size = compute_scaled_size(1333, 800, image_size)
    width, height = (max(edge, detector.min_size) for edge in size)
    image = torch.zeros(1, 3, height, width, device=detector.mean.device)
    # The counter has no formula for the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        detector.network(pixel_values=image, **detector.get_stock_inputs())
    return int(counter.get_total_flops())
