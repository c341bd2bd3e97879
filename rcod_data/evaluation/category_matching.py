"""Translation of a detector's classes, by name or by index, to a split's category ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rcod_data.class_matching import ClassMap, match_classes
from rcod_data.coco_dataset import Split, merge_class_names
from rcod_data.errors import RcodError
from rcod_data.evaluation.aggregation import combine_metrics
from rcod_data.evaluation.detections import translate_values
from rcod_data.evaluation.evidence import is_decisively_better, open_all_splits
from rcod_data.evaluation.ground_truth import GroundTruth
from rcod_data.evaluation.image_matching import ImageMatch
from rcod_data.evaluation.metrics import METRICS, ClassOverlap, CocoMetrics, EvaluationResult
from rcod_data.evaluation.options import ResultsOptions
from rcod_data.evaluation.results_file import ResultsFile
from rcod_data.formats.coco import CocoFile

_FIRST_INDICES = {"1-based": 1, "0-based": 0}
_MIN_ACCURACY = 0.1


@dataclass(frozen=True, slots=True)
class CategoryMatch:
    """The split's category id for each `category_id` of a results file."""

    category_ids: dict[int, int]
    warnings: tuple[str, ...] = ()


def assign_category_ids(
    classes: Sequence[str], coco: CocoFile, class_map: ClassMap | None = None
) -> list[int]:
    """Return the category id in `coco` for each of a detector's `classes`.

    An unmatched class gets an id that `coco` does not use. Errors are as in `match_classes`.
    """
    names = coco.get_class_names()
    if list(names.values()) == list(classes) and not class_map:
        return list(names)
    matches = match_classes(classes, names.values(), class_map)
    ids = {name: category_id for category_id, name in names.items()}
    first_unused_id = max(names, default=0) + 1
    return [
        ids[matches[name]] if name in matches else first_unused_id + index
        for index, name in enumerate(classes)
    ]


def add_class_overlap[Result: EvaluationResult](
    result: Result, classes: Sequence[str], coco: CocoFile, class_map: ClassMap | None = None
) -> Result:
    """Return `result` with its `class_overlap` for a detector that has `classes`."""
    matches = match_classes(classes, coco.get_class_names().values(), class_map)
    matched_names = set(matches.values())
    shared = [item for item in result.per_class if item.name in matched_names]
    if len(shared) == len(result.per_class) and matches.keys() == set(classes):
        return result
    mean = combine_metrics(shared) if shared else None
    overlap = ClassOverlap(
        unmatched_detector_classes=tuple(dict.fromkeys(n for n in classes if n not in matches)),
        unmatched_dataset_classes=tuple(
            item.name for item in result.per_class if item.name not in matched_names
        ),
        shared_classes=mean and CocoMetrics(**{name: getattr(mean, name) for name in METRICS}),
    )
    return replace(result, class_overlap=overlap)


def match_categories(
    results: ResultsFile,
    split: Split,
    ground_truth: GroundTruth,
    image_match: ImageMatch,
    options: ResultsOptions,
) -> CategoryMatch:
    """Decide whether the `category_id`s of `results` are the split's ids or class indices.

    The file's format sets the default. Another numbering replaces it only if it is in range and
    gives decisively more of the localized detections their ground-truth class.

    Raises:
        RcodError: If no numbering is in range, or the evidence does not select one.
    """
    values = np.unique(results.detections.category_ids).tolist()
    true_ids, hits = ground_truth.pair_top_detections(image_match.top_detections)
    identity = {value: value for value in values}
    has_valid_ids = identity.keys() <= ground_truth.class_names.keys()
    default = _get_default_numbering(results, image_match, options)
    is_plausible = has_valid_ids and 2 * (true_ids == hits.category_ids).sum() >= len(hits)
    if not values or options.class_ids == "dataset" or (default == "dataset" and is_plausible):
        return CategoryMatch(identity)

    classes = options.classes or merge_class_names(open_all_splits(split))
    class_map = options.class_map if options.classes else None
    class_ids = assign_category_ids(classes, split.coco, class_map)
    mappings = {
        name: {value: class_ids[value - first] for value in values}
        for name, first in _FIRST_INDICES.items()
        if options.class_ids in ("auto", name)
        if first <= values[0] and values[-1] < first + len(classes)
    }
    if default == "dataset" or (
        has_valid_ids and options.class_ids == "auto" and not options.classes
    ):
        mappings["dataset"] = identity
    if not mappings:
        raise RcodError(
            f"{results.path}: its category_id ranges from {values[0]} to {values[-1]}, which are "
            f"not {options.class_ids.replace('auto', 'valid')} indices for {len(classes):,} "
            "classes. Pass the detector's own class list, such as its data.yaml, to --classes."
        )
    correct_ids = {
        name: true_ids[true_ids == translate_values(hits.category_ids, mapping, -1)].tolist()
        for name, mapping in mappings.items()
    }
    best = max(mappings, key=lambda name: (len(correct_ids[name]), name == default))
    rivals = [name for name in mappings if mappings[name] != mappings[best]]
    is_decisive = all(
        is_decisively_better(len(correct_ids[best]), len(correct_ids[name]), len(hits))
        for name in rivals
    )
    if default in rivals and (has_valid_ids or default != "dataset"):
        # One class that is always taken for its neighbour is a plausible error of the detector.
        is_decisive = is_decisive and len(set(correct_ids[best])) > 1
    if not is_decisive and default in mappings:
        best = default
    elif not is_decisive or (default == "dataset" and default in rivals and has_valid_ids):
        raise RcodError(
            f"{results.path}: its category_id could be numbered in two ways. Of {len(hits):,} "
            f"localized detections, {len(correct_ids[best]):,} have the correct class with "
            f"--class-ids {best}, and {len(correct_ids[rivals[-1]]):,} with --class-ids "
            f"{rivals[-1]}. Pass the one that the detector uses."
        )
    warnings = []
    if default in rivals and best != default:
        warnings.append(
            f"The category_id values of {results.path} were read as --class-ids {best}."
        )
    if len(hits) >= 3 and len(correct_ids[best]) < _MIN_ACCURACY * len(hits):
        warnings.append(
            f"Only {len(correct_ids[best]):,} of {len(hits):,} localized detections have the "
            "correct class. If the detector numbers classes differently, pass --class-ids or "
            "--classes."
        )
    return CategoryMatch(mappings[best], tuple(warnings))


def _get_default_numbering(
    results: ResultsFile, image_match: ImageMatch, options: ResultsOptions
) -> str | None:
    if options.class_ids != "auto":
        return options.class_ids
    if image_match.has_stem_ids:
        # Releases of Ultralytics that write `file_name` count from 1; earlier ones from 0 or 1.
        return "1-based" if results.images and results.images[0].file_name else None
    return None if options.classes else "dataset"
