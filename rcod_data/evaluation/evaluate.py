"""Evaluation of a results file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rcod_data.class_matching import ClassMap
from rcod_data.coco_dataset import Split, list_splits, open_split
from rcod_data.dataset import sync_dataset
from rcod_data.errors import RcodError
from rcod_data.evaluation.category_matching import add_class_overlap
from rcod_data.evaluation.image_matching import EXPORT_VAL_HINT
from rcod_data.evaluation.metrics import EvaluationResult, score_table
from rcod_data.evaluation.options import ResultsOptions
from rcod_data.evaluation.results import LoadedResults, load_results
from rcod_data.evaluation_config import ClassIds


def evaluate_results(
    dataset: str | Path,
    results: str | Path,
    *,
    split: str = "test",
    class_ids: ClassIds = "auto",
    classes: Sequence[str] | None = None,
    class_map: ClassMap | None = None,
    analyze: bool = True,
) -> EvaluationResult:
    """Score a results file of any detector. The images are not needed.

    Args:
        dataset: The dataset directory. Saved reviews are imported first.
        results: A COCO results file, or the `predictions.json` of Ultralytics or `rcod predict`.
        split: The split that the detections were made on.
        class_ids: See `ResultsOptions`.
        classes: See `ResultsOptions`.
        class_map: See `ResultsOptions`.
        analyze: Whether to compute the result's `analysis`.

    Raises:
        RcodError: If a file is invalid, or `results` cannot be matched to the split.
    """
    dataset = Path(dataset)
    options = ResultsOptions(class_ids=class_ids, classes=classes, class_map=class_map)
    skipped = sync_dataset(dataset)
    split_names = list_splits(dataset)
    if split == "val" and "train" in split_names and "val" not in split_names:
        raise RcodError(f"{dataset}: has no val split. {EXPORT_VAL_HINT}")
    opened_split = open_split(dataset, split)
    loaded = load_results(Path(results), opened_split, options)
    result = score_loaded_results(loaded, opened_split, class_map, analyze=analyze)
    return replace(result, skipped=tuple(skipped))


def score_loaded_results(
    loaded: LoadedResults, split: Split, class_map: ClassMap | None = None, *, analyze: bool = False
) -> EvaluationResult:
    """Return the metrics of `loaded`, with its warnings and its unmatched classes."""
    result = score_table(loaded.ground_truth, loaded.detections, analyze=analyze)
    if loaded.classes is not None:
        result = add_class_overlap(result, loaded.classes, split.coco, class_map)
    return replace(result, warnings=loaded.warnings)
