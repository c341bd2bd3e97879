"""Rendering of the report's HTML page."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from rcod_data import __version__
from rcod_data.audit.check import run_checks
from rcod_data.audit.issues import Issue, Leak
from rcod_data.audit.report.gallery import GalleryItem, build_gallery_items, make_thumbnails
from rcod_data.audit.report.statistics import PAPER_TABLE, compute_statistics
from rcod_data.coco_dataset import open_split
from rcod_data.dataset import sync_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.evaluation import ResultsOptions, find_results
from rcod_data.evaluation.error_analysis import SCORE_THRESHOLD, ErrorAnalysis, analyze_errors
from rcod_data.evaluation.training_overlap import TrainingOverlapChecker
from rcod_data.io.files import write_file

_GENERATOR_TAG = b'<meta name="generator" content="rcod'
_MAX_WORST_IMAGES = 20
_MAX_PAIRS_PER_KIND = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class ReportSummary:
    """The path of a report, and the counts in it."""

    file: Path
    megabytes: float
    images: int
    thumbnails: int
    faults: int
    leaks: int | None  # None if the search was skipped
    notes: int
    mAP: float | None
    warnings: tuple[str, ...] = ()  # about the detections
    skipped: tuple[SkippedFile, ...] = ()  # review files that could not be imported


def write_report(
    dataset: str | Path,
    output: str | Path | None = None,
    *,
    run: str | Path | None = None,
    results: str | Path | None = None,
    split: str = "test",
    thumbnails: int = 1000,
    quick: bool = False,
    jobs: int | None = None,
    results_options: ResultsOptions | None = None,
) -> ReportSummary:
    """Write a self-contained HTML page about a dataset, after importing its saved reviews.

    Args:
        dataset: An rcod dataset or a plain COCO directory.
        output: The page, by default `report.html` in `dataset`.
        run: A run directory whose stored detections to analyse.
        results: A results file to analyse instead.
        split: The split that the detections were made on.
        thumbnails: The maximum number of images to embed.
        quick: Whether to read only image headers, and skip the leak search.
        jobs: The number of worker processes, by default one per core.
        results_options: How to interpret the classes in `results`.

    Raises:
        RcodError: If an input is invalid, or `output` exists and is not a report.
    """
    dataset = Path(dataset)
    page_path = dataset / "report.html" if output is None else Path(output)
    if thumbnails < 0:
        raise RcodError(f"thumbnails must be >= 0, got {thumbnails}.")
    if run is not None and results is not None:
        raise RcodError("--run and --results are mutually exclusive.")
    _require_report_path(page_path)
    skipped = sync_dataset(dataset)
    analysis = _analyze_detections(dataset, split, run, results, results_options)
    context = run_checks(dataset, decode=not quick, jobs=jobs)
    check, items = context.result, build_gallery_items(context, analysis)
    leaks = _group_by_kind(check.leaks)
    worst_indices, pairs = _find_worst_items(items, analysis), _find_leak_pairs(items, leaks)
    paired_indices = [index for group in pairs.values() for pair in group for index in pair]
    encoded_images = make_thumbnails(items, worst_indices + paired_indices, thumbnails, jobs)
    item_data = [item.to_json(encoded_images.get(i), page_path) for i, item in enumerate(items)]
    html = _render_page(
        name=context.status.name if context.status else dataset.resolve().name,
        statistics=compute_statistics(context.splits),
        status=context.status,
        check=check,
        errors=_group_by_kind(check.faults),
        leaks=leaks,
        warnings=_group_by_kind(check.notes),
        quick=quick,
        analysis=analysis,
        thumbnail_count=len(encoded_images),
        data={"items": item_data, "worstIndices": worst_indices, "leakPairs": pairs},
    )
    write_file(page_path, html)
    return ReportSummary(
        file=page_path,
        megabytes=round(len(html) / 1e6, 2),
        images=len(items),
        thumbnails=len(encoded_images),
        faults=len(check.faults),
        leaks=None if quick else len(check.leaks),
        notes=len(check.notes),
        mAP=analysis.evaluation.mAP if analysis else None,
        warnings=analysis.evaluation.warnings if analysis else (),
        skipped=tuple(skipped),
    )


def _require_report_path(path: Path) -> None:
    """Raise `RcodError` unless `path` is missing, empty or a previous report."""
    if path.is_dir():
        raise RcodError(f"{path}: is a directory. Pass a file, as in -o {path / 'report.html'}")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(300)
        if not header or _GENERATOR_TAG in header:
            return
    raise RcodError(f"{path}: exists and is not a report that rcod wrote. Pass another file to -o.")


def _analyze_detections(
    dataset: Path,
    split_name: str,
    run: str | Path | None,
    results: str | Path | None,
    options: ResultsOptions | None,
) -> ErrorAnalysis | None:
    if run is None:
        return (
            analyze_errors(open_split(dataset, split_name), Path(results), options)
            if results
            else None
        )
    split = open_split(dataset, split_name)
    analysis = analyze_errors(split, find_results(run, split), options)
    warnings = TrainingOverlapChecker(split, allow_leaks=True).check_run(Path(run))
    evaluation = replace(analysis.evaluation, warnings=(*warnings, *analysis.evaluation.warnings))
    return replace(analysis, evaluation=evaluation)


def _find_worst_items(items: Sequence[GalleryItem], analysis: ErrorAnalysis | None) -> list[int]:
    """Return the indices of the items with the worst false negatives."""
    if not analysis:
        return []
    indices = {
        item.image_info.id: index
        for index, item in enumerate(items)
        if item.split == analysis.split and "missed" in item.flags
    }
    worst_indices = (indices[miss.image_id] for miss in analysis.misses if miss.image_id in indices)
    return list(dict.fromkeys(worst_indices))[:_MAX_WORST_IMAGES]


def _find_leak_pairs(
    items: Sequence[GalleryItem], leaks_by_kind: dict[str, list[Leak]]
) -> dict[str, list[tuple[int, int]]]:
    """Return the item indices of the first leaks of each kind."""
    indices = {(item.split, item.image_info.file_name): index for index, item in enumerate(items)}
    return {
        kind: [
            (indices[leak.split, leak.file_name], indices[leak.other_split, leak.other_file_name])
            for leak in leaks[:_MAX_PAIRS_PER_KIND]
        ]
        for kind, leaks in leaks_by_kind.items()
    }


def _group_by_kind[Item: (Issue, Leak)](items: Iterable[Item]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        groups[item.kind].append(item)
    return dict(groups)


def _render_page(**variables: object) -> bytes:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["number"] = "{:,}".format
    environment.filters["percent"] = lambda value: "–" if value is None else f"{value:.0%}"
    environment.filters["points"] = lambda value: "–" if value is None else f"{100 * value:.1f}"
    html = environment.get_template("report.html").render(
        version=__version__, paper_table=PAPER_TABLE, score_threshold=SCORE_THRESHOLD, **variables
    )
    return html.encode(errors="xmlcharrefreplace")  # JSON allows lone surrogates in a name
