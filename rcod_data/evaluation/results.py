"""Loading of a results file as detections on a split's images and categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rcod_data.coco_dataset import Split
from rcod_data.evaluation.category_matching import assign_category_ids, match_categories
from rcod_data.evaluation.detections import Detection, DetectionTable, translate_values
from rcod_data.evaluation.ground_truth import GroundTruth
from rcod_data.evaluation.image_matching import list_image_warnings, match_images
from rcod_data.evaluation.options import ResultsOptions
from rcod_data.evaluation.results_file import locate_results_file, read_results_file
from rcod_data.evaluation.stored_results import match_stored_images, read_manifest

_MAX_HARMLESS_THRESHOLD = 0.05  # MMDetection's default for COCO evaluation


@dataclass(frozen=True, slots=True)
class LoadedResults:
    """Detections with the image indices and category ids of `ground_truth`."""

    ground_truth: GroundTruth
    detections: DetectionTable
    classes: Sequence[str] | None = None  # the detector's class names, where they are known
    warnings: tuple[str, ...] = ()
    hit_count: int | None = None  # as in `ImageMatch`; None if a manifest identified the images


def load_results(path: Path, split: Split, options: ResultsOptions | None = None) -> LoadedResults:
    """Read the results file `path`, which must have been made on `split`.

    Detections on images that were since excluded from the split are dropped.

    Raises:
        RcodError: If the file is invalid, is for other images, or its classes are ambiguous.
    """
    options = options or ResultsOptions()
    path = locate_results_file(path)
    results, ground_truth = read_results_file(path), GroundTruth.from_coco(split.coco)
    if manifest := read_manifest(path):
        indices = match_stored_images(results, manifest, split, ground_truth)
        return LoadedResults(ground_truth, results.detections.remap_images(indices))
    image_match = match_images(results, split, ground_truth)
    warnings = list_image_warnings(results, split, ground_truth, image_match)
    classes = options.classes if results.class_names is None else results.class_names
    if results.class_names is None:
        category_match = match_categories(results, split, ground_truth, image_match, options)
        category_ids = category_match.category_ids
        warnings += category_match.warnings
    else:
        class_ids = assign_category_ids(results.class_names, split.coco, options.class_map)
        category_ids = dict(enumerate(class_ids))
        if not results.lists_all_classes and set(class_ids) <= ground_truth.class_names.keys():
            classes = None
    if results.score_threshold > _MAX_HARMLESS_THRESHOLD:
        warnings.append(
            f"{path} has no detection below the score {results.score_threshold:g}, which lowers "
            "AP. For comparable metrics use `rcod eval --run` or `rcod eval --model`."
        )
    if options.class_map and results.class_names is None and not options.classes:
        warnings.append(f"--class-map needs --classes, since {path} has no class names.")
    detections = results.detections.remap_images(image_match.indices)
    detections = replace(
        detections, category_ids=translate_values(detections.category_ids, category_ids, -1)
    )
    if len(set(category_ids.values())) < len(category_ids):
        detections = detections.remove_repeated_boxes(per_class=True)
    return LoadedResults(ground_truth, detections, classes, tuple(warnings), image_match.hit_count)


def read_results(path: str | Path, split: Split) -> list[Detection]:
    """Return the detections in the results file `path`, with the ids of `split`.

    See `load_results` for the errors.
    """
    loaded = load_results(Path(path), split)
    return loaded.detections.to_records(loaded.ground_truth.image_ids)
