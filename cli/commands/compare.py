"""`rcod compare`."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rcod_data.evaluation_config import DEFAULT_COLUMNS, TableFormat

from ..metrics import (
    AllowLeaks,
    ClassMapFile,
    ClassNumbering,
    DetectorClasses,
    format_warnings,
    load_results_options,
)
from ..options import AsJson
from ..output import format_command, print_result

if TYPE_CHECKING:
    from rcod_data.evaluation import ComparisonInput


def run(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="RUN_OR_RESULTS...",
            help="Runs and results files, as [NAME=]PATH[@DATASET]. The first is the baseline.",
        ),
    ],
    dataset: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="A dataset to score on; repeatable.  [default: the runs' own]"),
    ] = None,
    split: Annotated[str, Option(help="The split to score.")] = "test",
    table_format: Annotated[
        TableFormat | None,
        Option("--format", help="Print only the table, in this format.  [default: markdown]"),
    ] = None,
    columns: Annotated[
        str,
        Option(help="Metrics, class-agnostic ones such as loc-AR100, parameters, flops, memory."),
    ] = ",".join(DEFAULT_COLUMNS),
    output: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="FILE", help="Write the table to a .md, .tex or .csv file."
        ),
    ] = None,
    class_map: ClassMapFile = None,
    classes: DetectorClasses = None,
    class_ids: ClassNumbering = "auto",
    allow_leaks: AllowLeaks = False,
    as_json: AsJson = False,
) -> None:
    """Tabulate methods by datasets, as Markdown, LaTeX or CSV."""
    from rcod_data.evaluation import compare_methods, tables

    selected_columns = tables.select_columns(columns.replace(",", " ").split())
    sources = list(map(_parse_input, inputs))
    comparison = compare_methods(
        sources,
        dataset or (),
        split=split,
        options=load_results_options(class_ids, classes, class_map),
        allow_leaks=allow_leaks,
    )
    if output:
        tables.write_comparison(output, comparison, table_format, selected_columns)
    printed_format = "markdown" if output else table_format or "markdown"
    table = tables.format_comparison(comparison, printed_format, selected_columns)
    warnings = [*comparison.warnings, *tables.list_missing_costs(comparison, selected_columns)]
    lines = [*([f"Wrote {output}."] if output else []), *format_warnings(warnings)]
    result = {
        **{name: getattr(comparison, name) for name in comparison.__slots__},
        "warnings": warnings,
        "values": tables.compute_table_values(comparison, selected_columns),
        "table": table,
    }
    last_cell = comparison.cells[-1]
    next_command = format_command(
        "report",
        *("--results", last_cell.results[0], *([] if split == "test" else ["--split", split])),
        dataset=comparison.datasets[last_cell.dataset],
    )
    if not as_json:
        print(table)
    # With --format, stdout can be redirected to a file.
    with redirect_stdout(sys.stderr if table_format and not (output or as_json) else sys.stdout):
        lines = ["", *lines] if lines else []
        print_result(result, lines, next_command, as_json=as_json, skipped=comparison.skipped)


def _parse_input(text: str) -> ComparisonInput:
    """Parse `[NAME=]PATH[@DATASET]`. Each part may contain the separators, so PATH must exist."""
    from rcod_data.evaluation import ComparisonInput

    starts = [0, *(index + 1 for index, character in enumerate(text) if character == "=")]
    ends = [len(text), *(index for index, character in enumerate(text) if character == "@")]
    for start in starts:
        for end in ends:
            if os.path.exists(path := os.path.expanduser(text[start:end])):
                name, dataset = text[:start][:-1], os.path.expanduser(text[end + 1 :])
                return ComparisonInput(Path(path), name or None, Path(dataset) if dataset else None)
    return ComparisonInput(Path(text[starts[-1] :]))
