"""`rcod demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..options import AsJson, Seed
from ..output import format_count, print_result
from ..summaries import format_dataset_summary, get_next_command


def run(
    output: Annotated[Path, Option("-o", "--output", help="Output directory.")] = Path("rcod-demo"),
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline offline on a small synthetic dataset."""
    from rcod_data.demo import run_demo

    result = run_demo(output, seed=seed)
    lines = [
        f"Generated images and masks in COD10K's layout, in {result.download}",
        *format_dataset_summary(result.counts, result.dataset),
        "",
        f"Built {format_count(result.canvases, 'SFR canvas', 'SFR canvases')}.",
        f"The check found {format_count(result.faults, 'error or leak', 'errors or leaks')}.",
        f"Exported to YOLO format in {result.export}",
        f"See {result.picture} and {result.report}",
    ]
    print_result(result, lines, get_next_command(result.counts, result.dataset), as_json=as_json)
