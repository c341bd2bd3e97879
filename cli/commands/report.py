"""`rcod report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..metrics import ClassMapFile, ClassNumbering, DetectorClasses, load_results_options
from ..options import DEFAULT_DATASET, AsJson, Dataset, Jobs
from ..output import format_command, format_count, print_result


def run(
    dataset: Dataset = DEFAULT_DATASET,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="The page.  [default: DATASET/report.html]"),
    ] = None,
    run_directory: Annotated[
        Path | None,
        Option("--run", metavar="RUN", help="Add the metrics and error analysis of this run."),
    ] = None,
    results: Annotated[
        Path | None, Option(metavar="FILE", help="Analyse this results file instead of a run.")
    ] = None,
    split: Annotated[str, Option(help="The split that the detections were made on.")] = "test",
    class_map: ClassMapFile = None,
    classes: DetectorClasses = None,
    class_ids: ClassNumbering = "auto",
    thumbnails: Annotated[
        int, Option(min=0, help="Maximum number of images to embed in the page.")
    ] = 1000,
    quick: Annotated[
        bool, Option("--quick", help="Read only image headers, and skip the leak search.")
    ] = False,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Write an HTML page with statistics, findings and a gallery."""
    from rcod_data.audit import write_report

    report = write_report(
        dataset,
        output,
        run=run_directory,
        results=results,
        split=split,
        thumbnails=thumbnails,
        quick=quick,
        jobs=jobs,
        results_options=load_results_options(class_ids, classes, class_map),
    )
    leaks = "no leak search" if report.leaks is None else format_count(report.leaks, "leak")
    lines = [
        f"Wrote {report.file} ({report.megabytes:.1f} MB): {format_count(report.images, 'image')}, "
        f"{report.thumbnails:,} with a thumbnail.",
        f"Findings: {format_count(report.faults, 'fault')}, {leaks}, "
        f"{format_count(report.notes, 'note')}.",
        *(f"Warning: {warning}" for warning in report.warnings),
        f"Open it in a browser: {report.file.resolve().as_uri()}",
    ]
    if report.faults or report.leaks:
        next_command = format_command("check", dataset=dataset)
    elif run_directory or results:
        next_command = format_command("review", "--all", "--labelme", dataset=dataset)
    else:
        next_command = format_command("train", dataset=dataset)
    print_result(report, lines, next_command, as_json=as_json, skipped=report.skipped)
