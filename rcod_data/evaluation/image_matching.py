"""Matching of a results file's images to a split, and rejection of results for other images."""

from dataclasses import dataclass, replace

import numpy as np

from rcod_data.coco_dataset import Split
from rcod_data.dataset import get_omitted_images
from rcod_data.errors import RcodError
from rcod_data.evaluation.detections import DetectionTable, IntArray
from rcod_data.evaluation.evidence import is_decisively_better, open_all_splits
from rcod_data.evaluation.ground_truth import GroundTruth, get_image_id_sort_key
from rcod_data.evaluation.image_lookup import (
    ImageNames,
    has_stem_as_id,
    look_up_ids,
    look_up_names,
    look_up_predictions,
)
from rcod_data.evaluation.results_file import ResultsFile
from rcod_data.formats.coco import ImageId

EXPORT_VAL_HINT = (
    "An export splits its val images off the train split. Run the trainer on the test split "
    "(Ultralytics: split=test). To score that val split, write it with `rcod export --format coco "
    "--val-fraction 0.1` (with the first export's fraction and --seed), and pass that directory "
    "with --split val."
)
_MIN_TRAIN_COVERAGE = 0.95  # an export's train split has 0.9 of the dataset's by default
_MAX_OUTSIDE_FRACTION = 0.2
_MIN_HIT_FRACTION = 0.1


@dataclass(frozen=True, slots=True)
class ImageMatch:
    """One way to map the images of a results file to those of a split."""

    indices: IntArray  # for each image of the file, its index in the ground truth, or -1
    has_stem_ids: bool  # the `image_id`s are file stems, as in Ultralytics' results
    top_detections: DetectionTable  # the best of each image, with the ground truth's indices
    positive_count: int  # of `top_detections`, those on an image that has a ground-truth box
    hit_count: int  # and those that overlap one


def match_images(results: ResultsFile, split: Split, ground_truth: GroundTruth) -> ImageMatch:
    """Return the images of `split` that `results` refers to. Omitted images get the index -1.

    Raises:
        RcodError: If `results` was made on other images, or its boxes are in another format.
    """
    match = find_image_match(results, split, ground_truth)
    # The other splits are parsed only where the fit is poor.
    is_poor_fit = match is None or 2 * match.hit_count <= match.positive_count
    for other_split in open_all_splits(split) if is_poor_fit else ():
        if other_split is not split:
            _reject_other_split(results, split, match, other_split)
    if match is None:
        raise RcodError(_describe_unknown_images(results, split))
    _require_coco_boxes(results, ground_truth, match)
    absent_count = _count_absent_images(ground_truth, match)
    if (
        results.class_names is None
        and (match.indices < 0).any()
        and 2 * absent_count > len(ground_truth.image_ids)
    ):
        raise RcodError(
            f"{results.path}: was made on images that have left {split.file}, and lacks "
            f"{absent_count:,} of its current images. Run the detector again."
        )
    coverage = len(match.top_detections) / max(1, len(np.unique(ground_truth.image_indices)))
    if split.name == "train" and match.has_stem_ids and coverage < _MIN_TRAIN_COVERAGE:
        raise RcodError(
            f"{results.path}: covers only {len(match.top_detections):,} of the "
            f"{len(ground_truth.image_ids):,} images of {split.file}. {EXPORT_VAL_HINT}"
        )
    return match


def find_image_match(
    results: ResultsFile, split: Split, ground_truth: GroundTruth
) -> ImageMatch | None:
    """Return the best mapping under which `split` has the images of `results`, if there is one."""
    top_detections = results.detections.select_top_per_image()

    def build_match(image_ids: list[ImageId | None], has_stem_ids: bool) -> ImageMatch:
        known = ground_truth.indices_by_image_id
        indices = np.array([-1 if key is None else known.get(key, -1) for key in image_ids], int)
        top = top_detections.remap_images(indices).select_top_per_image()
        positive_count = int(np.isin(top.image_indices, ground_truth.image_indices).sum())
        hit_count = _count_hits(ground_truth, top)
        return ImageMatch(indices, has_stem_ids, top, positive_count, hit_count)

    if results.class_names is not None:
        match = build_match(look_up_predictions(results, split), False)
        return match if 2 * (match.indices >= 0).sum() >= len(ground_truth.image_ids) else None
    names = {image.id: image.file_name for image in split.coco.images}
    by_id, by_name = _look_up_images(results, names)
    if by_id is None and by_name is None:
        by_id, by_name = _look_up_images(results, _list_current_and_omitted_images(split))
    id_match = None if by_id is None else build_match(by_id, False)
    if by_name is None or by_name == by_id:
        return id_match
    has_stem_ids = all(has_stem_as_id(item) or not item.file_name for item in results.images)
    name_match = build_match(by_name, has_stem_ids)
    if not all(isinstance(item.image_id, str) or item.file_name for item in results.images):
        # These integers may be ids, of this split or of a former one, and only resemble stems.
        baseline, total = id_match.hit_count if id_match else 0, len(name_match.top_detections)
        is_exact = name_match.hit_count == total > baseline
        if not (is_exact or is_decisively_better(name_match.hit_count, baseline, total)):
            return id_match
    return name_match


def list_image_warnings(
    results: ResultsFile, split: Split, ground_truth: GroundTruth, match: ImageMatch
) -> list[str]:
    """Return what lowers the metrics, or is left out of them, under `match`."""
    warnings = []
    if ignored_count := int((match.indices < 0).sum()):
        warnings.append(
            f"Images in {results.path} that are not in {split.file} now are ignored: "
            f"{ignored_count:,}."
        )
    if absent_count := _count_absent_images(ground_truth, match):
        warnings.append(
            f"Images with boxes that {results.path} does not mention count as missed: "
            f"{absent_count:,} of {len(ground_truth.image_ids):,}."
        )
    if results.class_names is not None:  # `rcod predict` identifies its images reliably
        return warnings
    sizes_by_id = {image.id: image.size for image in split.coco.images}
    sizes = np.array([sizes_by_id[key] for key in ground_truth.image_ids]).reshape(-1, 2)
    boxes, image_indices = match.top_detections.boxes, match.top_detections.image_indices
    is_outside = (boxes[:, :2] + boxes[:, 2:] > 1.1 * sizes[image_indices]).any(1)
    if is_outside.sum() > _MAX_OUTSIDE_FRACTION * len(boxes):
        warnings.append(
            f"In {is_outside.sum():,} images the best detection extends beyond the image. Check "
            f"that {results.path} was made on these images, at their original size."
        )
    elif match.hit_count < _MIN_HIT_FRACTION * match.positive_count:
        warnings.append(
            f"In only {match.hit_count:,} of {match.positive_count:,} images the best detection "
            f"overlaps a box. Check that {results.path} was made on these images."
        )
    return warnings


def _list_current_and_omitted_images(split: Split) -> ImageNames:
    names = {image.id: image.file_name for image in split.coco.images}
    if omitted := get_omitted_images(split.dataset, split.name):
        items = [*omitted.items(), *names.items()]
        return dict(sorted(items, key=lambda item: get_image_id_sort_key(item[0])))
    return names


def _look_up_images(
    results: ResultsFile, names: ImageNames
) -> tuple[list[ImageId | None] | None, list[ImageId | None] | None]:
    """Return the lookups by id and by name. Each is None unless it finds every image."""
    references = results.images
    has_file_names = bool(references) and all(item.file_name for item in references)
    not_found: list[ImageId | None] = [None]
    by_id = not_found if has_file_names else look_up_ids(references, names)
    may_be_stems = None in by_id or any(
        name.rpartition("/")[2][:1].isdecimal() for name in names.values()
    )
    by_name = look_up_names(references, names) if may_be_stems else not_found
    return None if None in by_id else by_id, None if None in by_name else by_name


def _count_absent_images(ground_truth: GroundTruth, match: ImageMatch) -> int:
    """Return the number of images with boxes that the results file does not mention."""
    return len(np.setdiff1d(ground_truth.image_indices, match.indices))


def _count_hits(ground_truth: GroundTruth, top_detections: DetectionTable) -> int:
    return len(ground_truth.pair_top_detections(top_detections)[0])


def _reject_other_split(
    results: ResultsFile, split: Split, match: ImageMatch | None, other_split: Split
) -> None:
    """Raise `RcodError` if `results` fits `other_split` decisively better than `match`."""
    other_match = find_image_match(results, other_split, GroundTruth.from_coco(other_split.coco))
    if other_match is None:
        return
    hit_count, total = other_match.hit_count, len(other_match.top_detections)
    has_names = all(item.file_name or isinstance(item.image_id, str) for item in results.images)
    if (match is None and has_names) or is_decisively_better(
        hit_count, match.hit_count if match else 0, total
    ):
        is_subset = other_split.name == "train" and 2 * total < len(other_split.coco.images)
        raise RcodError(
            f"{results.path}: was made on images of {other_split.file}, not of {split.file}. "
            + (EXPORT_VAL_HINT if is_subset else f"Pass --split {other_split.name}.")
        )


def _describe_unknown_images(results: ResultsFile, split: Split) -> str:
    if results.class_names is not None:
        return (
            f"{results.path}: has predictions for fewer than half of the images of {split.file}, "
            f"by name, size and content. Run `rcod predict` on {split.image_directory}."
        )
    names = _list_current_and_omitted_images(split)
    lookups = [look_up_names(results.images, names)]
    if not all(item.file_name for item in results.images):
        lookups.insert(0, look_up_ids(results.images, names))
    image_ids = min((ids for ids in lookups if None in ids), key=lambda ids: ids.count(None))
    image_id, file_name, _ = results.images[image_ids.index(None)]
    example = f"file_name {file_name!r}" if file_name else f"image_id {image_id!r}"
    return (
        f"{results.path}: has detections on images that {split.file} does not list "
        f"({image_ids.count(None):,} in all, such as {example}). Pass the dataset and the --split "
        "that they were made on. After --resplit, run the detector again."
    )


def _require_coco_boxes(results: ResultsFile, ground_truth: GroundTruth, match: ImageMatch) -> None:
    boxes = match.top_detections.boxes
    starts, sizes = boxes[:, :2], boxes[:, 2:]
    alternatives = {
        "corners [x1, y1, x2, y2]": np.hstack([starts, sizes - starts]),
        "[centre x, centre y, width, height]": np.hstack([starts - sizes / 2, sizes]),
    }
    formats = [
        description
        for description, converted in alternatives.items()
        if is_decisively_better(
            _count_hits(ground_truth, replace(match.top_detections, boxes=converted)),
            match.hit_count,
            len(boxes),
        )
    ]
    if not match.hit_count and (boxes % 1).any() and results.detections.boxes.max() <= 1.01:
        formats.append("fractions of the image size")
    if formats:
        raise RcodError(
            f"{results.path}: its boxes are {formats[0]}. "
            "Convert each bbox to COCO's [x, y, width, height], in pixels."
        )
