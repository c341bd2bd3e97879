"""A comparison as a Markdown, LaTeX or CSV table."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rcod_data.errors import RcodError
from rcod_data.evaluation.comparison import Comparison
from rcod_data.evaluation.metrics import METRICS
from rcod_data.evaluation_config import DEFAULT_COLUMNS, TableFormat
from rcod_data.io.files import write_file
from rcod_data.io.reading import read_bytes

_LOCALIZATION_COLUMNS = tuple(f"loc-{name}" for name in (*METRICS, "AR1", "AR10", "AR100"))
_COST_COLUMNS = {
    "parameters": ("Parameters (M)", 1e-6),
    "flops": ("GFLOPs", 1e-9),
    "memory": ("Peak memory (GB)", 1e-9),
}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after a line break these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "λ": r"$\lambda$"}
)
_FORMATS_BY_SUFFIX: dict[str, TableFormat] = {".tex": "latex", ".csv": "csv"}
_TABLE_PATTERN = re.compile(
    rb'|\| Method [^\n]*(\n\|[^\n]*)*|\\begin\{tabular\}.*\\end\{tabular\}|"method","dataset".*',
    re.DOTALL,
)
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$]")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


@dataclass(frozen=True, slots=True, kw_only=True)
class TableValue:
    """One column of one cell, in percent or in the unit of the column's heading."""

    mean: float
    std: float | None  # the sample standard deviation over the seeds; None for one seed
    delta: float | None  # the difference from the first row


def select_columns(names: Sequence[str]) -> list[str]:
    """Return the columns that `names` denote, after the default metrics if it has only costs.

    Raises:
        RcodError: If a name is unknown.
    """
    known = {name.casefold(): name for name in (*METRICS, *_LOCALIZATION_COLUMNS, *_COST_COLUMNS)}
    if unknown := [name for name in names if name.casefold() not in known]:
        raise RcodError(f"--columns takes {', '.join(known.values())}, got {unknown[0]!r}.")
    columns = list(dict.fromkeys(known[name.casefold()] for name in names))
    return [*DEFAULT_COLUMNS, *columns] if set(columns) <= _COST_COLUMNS.keys() else columns


def compute_table_values(
    comparison: Comparison, columns: Sequence[str]
) -> dict[str, dict[str, dict[str, TableValue]]]:
    """Return the values by method, dataset and column. Those that were not measured are absent."""
    table: dict[str, dict[str, dict[str, TableValue]]] = {
        method: {dataset: {} for dataset in comparison.datasets} for method in comparison.methods
    }
    baseline = comparison.methods[0]
    for cell in sorted(comparison.cells, key=lambda cell: cell.method != baseline):
        for column in columns:
            scale = _COST_COLUMNS[column][1] if column in _COST_COLUMNS else 100
            samples = [scale * x for seed in cell.per_seed if (x := seed.get(column)) is not None]
            if not samples:
                continue
            mean, is_metric = statistics.fmean(samples), column not in _COST_COLUMNS
            reference = table[baseline][cell.dataset].get(column)
            table[cell.method][cell.dataset][column] = TableValue(
                mean=mean,
                std=statistics.stdev(samples) if is_metric and len(samples) > 1 else None,
                delta=mean - reference.mean if is_metric and reference else None,
            )
    return table


def format_comparison(
    comparison: Comparison, format: TableFormat = "markdown", columns: Sequence[str] = ()
) -> str:
    """Return `comparison` as a table in which names are escaped.

    Args:
        comparison: The result of `compare_methods`.
        format: "markdown", "latex" (which uses the booktabs package) or "csv".
        columns: The columns of each dataset, as in `select_columns`.

    Raises:
        RcodError: If `format` or a column is unknown.
    """
    formatters = {"markdown": _format_markdown, "latex": _format_latex, "csv": _format_csv}
    if format not in formatters:
        raise RcodError(f"format must be one of {', '.join(formatters)}, got {format!r}.")
    return formatters[format](comparison, select_columns(columns))


def write_comparison(
    path: Path, comparison: Comparison, format: TableFormat | None, columns: Sequence[str] = ()
) -> None:
    """Write `format_comparison` to `path`. Without `format`, the suffix of `path` selects one.

    Raises:
        RcodError: If `path` cannot be written, or exists and is not such a table.
    """
    if path.exists() and not _TABLE_PATTERN.fullmatch(read_bytes(path).strip()):
        raise RcodError(f"{path}: exists and is not a table of `rcod compare`. Pass another to -o.")
    format = format or _FORMATS_BY_SUFFIX.get(path.suffix.lower(), "markdown")
    write_file(path, f"{format_comparison(comparison, format, columns)}\n".encode())


def list_missing_costs(comparison: Comparison, columns: Sequence[str]) -> list[str]:
    """Return a warning for each cost among `columns` that some method lacks."""
    missing = {
        column: dict.fromkeys(c.method for c in comparison.cells if not c.per_seed[0].get(column))
        for column in columns
        if column in _COST_COLUMNS
    }
    return [
        f"No {column} recorded for {', '.join(methods)}."
        for column, methods in missing.items()
        if methods
    ]


def _format_markdown(comparison: Comparison, columns: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _remove_control_characters(text))

    headings = [
        f"{escape(dataset)} {_get_heading(column)}"
        for dataset in comparison.datasets
        for column in columns
    ]
    rows = [["Method", *headings]] + [
        [escape(method), *(_format_value(value, " ± ", "{}") for value in values)]
        for method, values in _list_rows(comparison, columns)
    ]
    name_width, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, [":".ljust(name_width, "-"), *(":".rjust(width, "-") for width in widths)])
    lines = (
        [name.ljust(name_width), *map(str.rjust, rest, widths, strict=True)] for name, *rest in rows
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _format_latex(comparison: Comparison, columns: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _remove_control_characters(text).translate(_LATEX_ESCAPES)

    def format_row(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    width, datasets = len(columns), comparison.datasets
    starts = range(2, 2 + width * len(datasets), width)
    lines = [
        rf"\begin{{tabular}}{{l{'r' * width * len(datasets)}}}",
        r"\toprule",
        format_row("", *(rf"\multicolumn{{{width}}}{{c}}{{{escape(name)}}}" for name in datasets)),
        " ".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts),
        format_row("Method", *(_get_heading(column) for _ in datasets for column in columns)),
        r"\midrule",
        *(
            format_row(escape(method), *(_format_value(v, r" $\pm$ ", "${}$") for v in values))
            for method, values in _list_rows(comparison, columns)
        ),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _format_csv(comparison: Comparison, columns: Sequence[str]) -> str:
    """Return one line for each cell, with every number in a field of its own."""

    def escape(text: str) -> str:
        text = _remove_control_characters(text)
        return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text

    statistic_suffixes = {"mean": "", "std": " std", "delta": " delta"}
    fields = [
        (column, statistic)
        for column in columns
        for statistic in (["mean"] if column in _COST_COLUMNS else statistic_suffixes)
    ]
    headings = [_get_heading(column) + statistic_suffixes[name] for column, name in fields]
    table, buffer = compute_table_values(comparison, columns), io.StringIO()
    seed_counts = {(cell.method, cell.dataset): len(cell.per_seed) for cell in comparison.cells}
    # A spreadsheet may split at semicolons, which would start a formula in an unquoted name.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_STRINGS)
    writer.writerow(["method", "dataset", "seeds", *headings])
    for method, values_by_dataset in table.items():
        for dataset, values in values_by_dataset.items():
            if seed_count := seed_counts.get((method, dataset)):
                numbers = (getattr(values.get(column), name, None) for column, name in fields)
                rounded = (None if number is None else round(number, 2) + 0 for number in numbers)
                writer.writerow([escape(method), escape(dataset), seed_count, *rounded])
    return buffer.getvalue().rstrip("\n")


def _list_rows(
    comparison: Comparison, columns: Sequence[str]
) -> list[tuple[str, list[TableValue | None]]]:
    return [
        (method, [values.get(column) for values in by_dataset.values() for column in columns])
        for method, by_dataset in compute_table_values(comparison, columns).items()
    ]


def _format_value(value: TableValue | None, plus_minus: str, delta_template: str) -> str:
    if value is None:
        return "-"
    std = "" if value.std is None else f"{plus_minus}{value.std:.1f}"
    delta = "" if value.delta is None else f" ({delta_template.format(f'{value.delta:+z.1f}')})"
    return f"{value.mean:.1f}{std}{delta}"


def _get_heading(column: str) -> str:
    return _COST_COLUMNS[column][0] if column in _COST_COLUMNS else column


def _remove_control_characters(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
