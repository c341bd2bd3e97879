"""The options and the summaries that `train`, `eval`, `predict` and `compare` share."""

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rcod_data.evaluation_config import ClassIds

from .output import format_command, format_count, format_table

if TYPE_CHECKING:
    from rcod_data.evaluation import CocoMetrics, EvaluationResult, ResultsOptions
    from rcod_data.evaluation.analysis import DetectionAnalysis
    from rcod_data.evaluation.metrics import ClassOverlap

_LINE_WIDTH = 100
_MAX_PRINTED_CONFUSIONS = 5

Device = Annotated[
    str, Option(metavar="auto|cpu|cuda[:N]", help="The device. auto selects a GPU if there is one.")
]
ImageSize = Annotated[
    int | None,
    Option(help="The short edge that images are scaled to.  [default: as in training]"),
]
ClassMapFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Class synonyms, one pair a line: detector's name,dataset's name."),
]
DetectorClasses = Annotated[
    str | None,
    Option(
        metavar="cod10k|nc4k|camo|FILE",
        help="The class list that a results file's category_id indexes, such as a data.yaml.",
    ),
]
ClassNumbering = Annotated[
    ClassIds, Option(help="Whether a results file's category_id is an id or a class index.")
]
AllowLeaks = Annotated[
    bool, Option("--allow-leaks", help="Score a run on a split that has its training images.")
]


def load_results_options(
    class_ids: ClassIds, classes: str | None, class_map: Path | None
) -> ResultsOptions:
    """Return the values of `--class-ids`, `--classes` and `--class-map`, with their files read."""
    from rcod_data.class_matching import read_class_map
    from rcod_data.evaluation.options import ResultsOptions, load_detector_classes

    return ResultsOptions(
        class_ids=class_ids,
        classes=None if classes is None else load_detector_classes(classes),
        class_map=None if class_map is None else read_class_map(class_map),
    )


def exit_unless_main_process() -> None:
    """Exit silently in every process of `torchrun` but the first, which reports for all."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK") != "0":
        raise Exit


def format_metrics(result: EvaluationResult, split: str, *, per_class: bool = False) -> list[str]:
    """Return the metrics of `result` on `split` as a table, with a row per class if `per_class`."""
    from rcod_data.evaluation import METRICS, MultiSeedEvaluationResult

    def format_row(name: str, metrics: CocoMetrics) -> list[str]:
        return [name, *(_format_percent(getattr(metrics, metric)) for metric in METRICS)]

    title = f"Metrics in percent on {format_count(result.images, f'{split} image')}"
    rows = [format_row("all classes", result)]
    if isinstance(result, MultiSeedEvaluationResult) and result.std:
        title += f", as the mean of {len(result.per_seed)} seeds"
        rows.append(format_row("  standard deviation", result.std))
    overlap = result.class_overlap
    if overlap and overlap.unmatched_dataset_classes and overlap.shared_classes:
        rows.append(format_row("shared classes", overlap.shared_classes))
    rows.append(format_row("class-agnostic", agnostic := result.class_agnostic))
    class_rows = [format_row(item.name, item) for item in result.per_class] if per_class else []
    header, *lines = format_table([["", *METRICS], *class_rows, *rows])
    if class_rows:
        lines.insert(len(class_rows), "")
    recalls = ", ".join(
        f"{name} {_format_percent(getattr(agnostic, name))}" for name in ("AR1", "AR10", "AR100")
    )
    lines.append(f"Class-agnostic recall: {recalls}")
    if result.analysis:
        lines += ["", *_format_analysis(result.analysis)]
    notes = _format_class_overlap(overlap) if overlap else []
    if result.unknown_class_detections and not overlap:
        notes.append(
            f"Detections of classes that the {split} split does not list count only in the "
            f"class-agnostic metrics: {result.unknown_class_detections:,}."
        )
    notes += format_warnings(result.warnings)
    return [f"{title}:", header, *lines, *([""] if notes else []), *notes]


def format_warnings(warnings: Sequence[str]) -> list[str]:
    """Return a line for each of `warnings`."""
    return [f"Warning: {warning}" for warning in warnings]


def get_review_status(dataset: Path) -> tuple[dict[str, int], list[str]]:
    """Return the number of images that await review, as --json fields and as summary lines."""
    from rcod_data.dataset import dataset_status

    status = dataset_status(dataset)
    flagged_count, unlabelled_count = (status.flagged, status.held_out) if status else (0, 0)
    line = (
        f"Still flagged: {format_count(flagged_count, 'image')}, of which {unlabelled_count:,} "
        "unlabelled and not exported. "
        f"To review them: {format_command('review', '--labelme', dataset=dataset)}"
    )
    fields = {"flagged": flagged_count, "held_out": unlabelled_count}
    return fields, [line] if flagged_count else []


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:z.1f}"


def _format_analysis(analysis: DetectionAnalysis) -> list[str]:
    errors = analysis.tide.values()
    lines = format_table(
        [
            ["TIDE errors", *analysis.tide],
            ["count", *(error.count for error in errors)],
            ["AP50 lost", *(_format_percent(error.delta_AP50) for error in errors)],
        ]
    )
    confusions = [
        f"{item.true_class} as {item.predicted_class} ({item.count:,})"
        for item in analysis.confused_classes[:_MAX_PRINTED_CONFUSIONS]
    ]
    return [*lines, f"Most confused: {', '.join(confusions)}"] if confusions else lines


def _format_class_overlap(overlap: ClassOverlap) -> list[str]:
    names_by_description = {
        "Dataset classes that the detector lacks, with AP 0": overlap.unmatched_dataset_classes,
        "Detector classes that the dataset lacks": overlap.unmatched_detector_classes,
    }
    lines = [
        textwrap.fill(
            f"{description}: {', '.join(names)}",
            _LINE_WIDTH,
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
        for description, names in names_by_description.items()
        if names
    ]
    if overlap.shared_classes is None:
        lines.append(
            "Warning: no class matches, so only the class-agnostic metrics are meaningful."
        )
    if len(lines) > 1:
        lines.append("To match synonyms, pass --class-map FILE, with lines such as: Human,person")
    return lines
