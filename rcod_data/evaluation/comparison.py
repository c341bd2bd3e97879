"""Scoring of several methods on several datasets, as the cells of one table."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rcod_data.coco_dataset import Split, list_splits, open_split
from rcod_data.dataset import sync_dataset
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.evaluation.evaluate import score_loaded_results
from rcod_data.evaluation.evidence import is_decisively_better
from rcod_data.evaluation.metrics import METRICS, EvaluationResult
from rcod_data.evaluation.options import ResultsOptions
from rcod_data.evaluation.results import LoadedResults, load_results
from rcod_data.evaluation.results_file import locate_results_file
from rcod_data.evaluation.run_directory import (
    find_results,
    get_results_dataset,
    get_training_dataset,
    is_run_directory,
    list_results,
    list_seed_directories,
    locate_results,
    read_model_cost,
)
from rcod_data.evaluation.stored_results import identify_images
from rcod_data.evaluation.training_overlap import TrainingOverlapChecker

DEFAULT_DATASET = Path("rcod-dataset")
_GENERIC_NAMES = frozenset({"rcod-dataset", "predictions", "results", "test.bbox", "val.bbox"})


@dataclass(frozen=True, slots=True)
class ComparisonInput:
    """A run, a directory of `rcod eval --model`, or a results file."""

    path: Path
    name: str | None = None  # its row; inputs of one name and one dataset are averaged as seeds
    dataset: Path | None = None  # by default it is inferred


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparisonCell:
    """One method on one dataset."""

    method: str
    dataset: str
    results: tuple[Path, ...]  # each seed's results file
    per_seed: tuple[dict[str, float | None], ...]  # each seed's metrics and costs, by column name


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """Methods by datasets. A method that was not run on a dataset has no cell for it."""

    split: str
    methods: tuple[str, ...]
    datasets: dict[str, Path]  # the directory of each column
    cells: tuple[ComparisonCell, ...]
    warnings: tuple[str, ...]
    skipped: tuple[SkippedFile, ...]


@dataclass(eq=False, slots=True)
class _Column:
    split: Split
    checker: TrainingOverlapChecker
    paths: set[Path] = field(default_factory=set)  # of all directories that have this split


@dataclass(frozen=True, slots=True)
class _Measurement:
    """One input on one column."""

    source: ComparisonInput
    column: _Column
    per_seed: dict[Path, dict[str, float | None]]  # by results file
    warnings: list[str]
    is_cross_dataset: bool = False


def compare_methods(
    inputs: Iterable[ComparisonInput | str | Path],
    datasets: Sequence[str | Path] = (),
    *,
    split: str = "test",
    options: ResultsOptions | None = None,
    allow_leaks: bool = False,
) -> Comparison:
    """Score stored detections against the current ground truth. No model is run.

    Args:
        inputs: The rows. The first is the baseline.
        datasets: The columns. By default every dataset that a run has detections for, or else
            `rcod-dataset`. Saved reviews are imported first.
        split: The split of each dataset to score.
        options: How to interpret the results files among `inputs`.
        allow_leaks: Whether to accept a run that was trained on images of a column's split.

    Raises:
        RcodError: If an input is invalid or has no detections for the current images of a column.
    """
    sources = [
        item if isinstance(item, ComparisonInput) else ComparisonInput(Path(item))
        for item in inputs
    ]
    if not sources:
        raise RcodError("inputs is empty. Pass at least one run or results file.")
    directories = [*(map(Path, datasets) if datasets else _infer_datasets(sources, split))]
    directories += [source.dataset for source in sources if source.dataset]
    directories = list({path.resolve(): path for path in directories}.values())
    skipped = [item for directory in directories for item in sync_dataset(directory)]
    columns = _open_columns(directories, split, allow_leaks)
    measurements = []
    for source in sources:
        candidates = [
            c for c in columns if not source.dataset or source.dataset.resolve() in c.paths
        ]
        if is_run_directory(source.path):
            measurements += _measure_run(source, candidates)
        else:
            measurements.append(_measure_results_file(source, candidates, options))
    used_columns = [c for c in columns if any(item.column is c for item in measurements)]
    labels = _make_unique_labels([column.split.dataset for column in used_columns])
    column_labels = dict(zip(used_columns, labels, strict=True))
    rows = _name_rows(measurements)
    cells = defaultdict(list)
    for measurement in measurements:
        cells[rows[measurement.source], column_labels[measurement.column]].append(measurement)
    return Comparison(
        split=columns[0].split.name,
        methods=tuple(dict.fromkeys(method for method, _ in cells)),
        datasets={label: column.split.dataset for column, label in column_labels.items()},
        cells=tuple(_build_cell(*key, members) for key, members in cells.items()),
        warnings=tuple(dict.fromkeys(text for item in measurements for text in item.warnings)),
        skipped=tuple(skipped),
    )


def _infer_datasets(sources: Sequence[ComparisonInput], split: str) -> list[Path]:
    """Return the datasets that the runs were trained on, then those they were also scored on."""
    runs = [source.path for source in sources if is_run_directory(source.path)]
    recorded = [get_training_dataset(run) for run in runs] + [
        get_results_dataset(path)
        for run in runs
        for path in list_results(list_seed_directories(run)[0], split)
    ]
    existing = [_shorten_path(path) for path in recorded if path and list_splits(path)]
    if existing or all(source.dataset for source in sources):
        return existing
    if not list_splits(DEFAULT_DATASET):
        missing = next(filter(None, recorded), DEFAULT_DATASET)
        raise RcodError(f"{missing}: is not a dataset. Pass the dataset's directory to --dataset.")
    return [DEFAULT_DATASET]


def _shorten_path(path: Path) -> Path:
    """Return `path` relative to the working directory, if it is inside."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _open_columns(directories: Sequence[Path], split_name: str, allow_leaks: bool) -> list[_Column]:
    """Return a column for each distinct split: copies of a dataset share one."""
    columns: dict[bytes, _Column] = {}
    for directory in directories:
        split = open_split(directory, split_name)
        key = hashlib.sha256(msgspec.json.encode([split.digest, identify_images(split)])).digest()
        checker = TrainingOverlapChecker(split, allow_leaks=allow_leaks)
        columns.setdefault(key, _Column(split, checker)).paths.add(directory.resolve())
    return list(columns.values())


def _measure_run(source: ComparisonInput, columns: Sequence[_Column]) -> list[_Measurement]:
    seed_directories = list_seed_directories(source.path)
    training_dataset = get_training_dataset(source.path)
    covered = [column for column in columns if locate_results(seed_directories[0], column.split)]
    # A missing cell is an error on the run's own dataset, and if the run would have no cell.
    required = [column for column in columns if training_dataset in column.paths]
    measurements = []
    for column in dict.fromkeys([*covered, *required] or columns):
        warnings, per_seed = column.checker.check_run(source.path), {}
        for directory in seed_directories:
            is_complete = locate_results(directory, column.split) or column in covered
            path = find_results(directory if is_complete else source.path, column.split)
            loaded = load_results(path, column.split, ResultsOptions(class_ids="dataset"))
            result = score_loaded_results(loaded, column.split)
            cost = read_model_cost(directory, path)
            per_seed[path.resolve()] = _list_metric_values(result) | {
                "parameters": cost.parameters,
                "flops": cost.flops,
                "memory": cost.peak_memory_bytes,
            }
        warnings += _list_class_warnings(source, column, result)
        is_cross_dataset = bool(required) and column not in required
        measurements.append(_Measurement(source, column, per_seed, warnings, is_cross_dataset))
    return measurements


def _measure_results_file(
    source: ComparisonInput, columns: Sequence[_Column], options: ResultsOptions | None
) -> _Measurement:
    path = locate_results_file(source.path)
    if not path.is_file():
        raise RcodError(f"{source.path}: is neither a run nor a results file. Check the path.")
    matches: list[tuple[_Column, LoadedResults]] = []
    errors = []
    for column in columns:
        try:
            matches.append((column, load_results(path, column.split, options)))
        except RcodError as error:
            errors.append(str(error))
    if not matches:
        raise RcodError("\n".join(dict.fromkeys(errors)))
    (column, loaded), *rivals = sorted(matches, key=lambda match: -(match[1].hit_count or 0))
    for rival_column, rival in rivals:
        counts = loaded.hit_count or 0, rival.hit_count or 0, len(loaded.ground_truth.image_ids)
        if not is_decisively_better(*counts):
            raise RcodError(
                f"{path}: could be for {column.split.dataset} or {rival_column.split.dataset}. "
                f"Append its dataset, as in {source.path}@{column.split.dataset}"
            )
    result = score_loaded_results(loaded, column.split, options.class_map if options else None)
    per_seed = {path.resolve(): _list_metric_values(result)}
    warnings = [*result.warnings, *_list_class_warnings(source, column, result)]
    return _Measurement(source, column, per_seed, warnings)


def _list_class_warnings(
    source: ComparisonInput, column: _Column, result: EvaluationResult
) -> list[str]:
    overlap = result.class_overlap
    if not (result.unknown_class_detections or (overlap and overlap.unmatched_dataset_classes)):
        return []
    return [
        f"The classes of {source.path} differ from those of {column.split.dataset}. "
        "`rcod eval` names the unmatched ones."
    ]


def _list_metric_values(result: EvaluationResult) -> dict[str, float | None]:
    localization = {f"loc-{name}": value for name, value in vars(result.class_agnostic).items()}
    return {name: getattr(result, name) for name in METRICS} | localization


def _name_rows(measurements: Sequence[_Measurement]) -> dict[ComparisonInput, str]:
    """Return each input's row. Unnamed inputs share one only if they fill different columns."""
    unnamed = [item for item in measurements if not item.source.name]
    names = {item.source: _get_default_label(item.source.path) for item in unnamed}
    cell_counts = Counter(
        (item.source.name or names[item.source], item.column)
        for item in measurements
        if not item.is_cross_dataset
    )
    ambiguous_names = {name for (name, _), count in cell_counts.items() if count > 1}
    return {
        item.source: item.source.name
        or (
            item.source.path.as_posix()
            if names[item.source] in ambiguous_names
            else names[item.source]
        )
        for item in measurements
    }


def _build_cell(method: str, dataset: str, members: Sequence[_Measurement]) -> ComparisonCell:
    """Return the cell of `members`. A run of the column's own dataset displaces other runs."""
    members = [item for item in members if not item.is_cross_dataset] or members
    if len({get_training_dataset(m.source.path) for m in members if m.is_cross_dataset}) > 1:
        raise RcodError(
            f"The runs of the row {method!r} were trained on different datasets, so they are not "
            f"seeds of one result on {dataset}. Give them different names, as in NAME=RUN."
        )
    per_seed = {path: values for item in members for path, values in item.per_seed.items()}
    return ComparisonCell(
        method=method,
        dataset=dataset,
        results=tuple(map(_shorten_path, per_seed)),
        per_seed=tuple(per_seed.values()),
    )


def _get_default_label(path: Path) -> str:
    """Return the name of `path`, or of its parent where that says more."""
    path = path.resolve()
    name = path.name if path.is_dir() else path.stem
    return path.parent.name or name if name in _GENERIC_NAMES else name


def _make_unique_labels(paths: Sequence[Path]) -> list[str]:
    labels = list(map(_get_default_label, paths))
    return [
        label if labels.count(label) == 1 else path.as_posix()
        for label, path in zip(labels, paths, strict=True)
    ]
