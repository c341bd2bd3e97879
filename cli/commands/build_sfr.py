"""`rcod build-sfr`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rcod_data.errors import RcodError
from rcod_data.sfr_config import Recipe, SfrBuildConfig

from ..options import DEFAULT_DATASET, AsJson, Dataset, Jobs, KeepDuplicates, Seed, parse_grids
from ..output import (
    format_command,
    format_count,
    format_skipped_duplicates,
    format_table,
    print_result,
)

_DEFAULTS = SfrBuildConfig()
_DEFAULT_GRIDS = ",".join(map(str, _DEFAULTS.recipe.grids))


def run(
    dataset: Dataset = DEFAULT_DATASET,
    grids: Annotated[
        str, Option(help="Number of cells along a canvas's edge, for each grid.")
    ] = _DEFAULT_GRIDS,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Output directory.  [default: DATASET]")
    ] = None,
    cell_size: Annotated[
        int | None,
        Option(min=1, help=f"Cell size in pixels.  [default: {_DEFAULTS.recipe.cell_size}]"),
    ] = None,
    canvas_size: Annotated[
        int | None, Option(min=1, help="Size of every canvas in pixels, instead of --cell-size.")
    ] = None,
    boxes_per_batch: Annotated[
        int, Option(min=1, help="Number of boxes that share one set of canvases.")
    ] = _DEFAULTS.recipe.boxes_per_batch,
    margin: Annotated[
        float, Option(min=0, help="Context around each box, as a fraction of its size.")
    ] = _DEFAULTS.recipe.margin,
    keep_aspect: Annotated[
        bool, Option("--keep-aspect", help="Pad tiles with black instead of stretching them.")
    ] = False,
    quality: Annotated[
        int, Option(min=1, max=100, help="JPEG quality of the canvases.")
    ] = _DEFAULTS.quality,
    keep_duplicates: KeepDuplicates = False,
    seed: Seed = _DEFAULTS.seed,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Add SFR canvases of cropped boxes to the training split."""
    from rcod_data.dataset import dataset_status
    from rcod_data.sfr import build_sfr

    if cell_size and canvas_size:
        raise RcodError("--canvas-size determines the cell size. Pass it or --cell-size, not both.")
    recipe = Recipe(
        grids=parse_grids(grids),
        cell_size=cell_size or _DEFAULTS.recipe.cell_size,
        canvas_size=canvas_size,
        boxes_per_batch=boxes_per_batch,
        margin=margin,
        keep_aspect=keep_aspect,
    )
    result = build_sfr(
        dataset,
        output,
        recipe=recipe,
        seed=seed,
        quality=quality,
        keep_duplicates=keep_duplicates,
        jobs=jobs,
    )
    rows = [
        (f"{grid}×{grid}", count, recipe.get_canvas_size(grid), recipe.get_cell_size(grid))
        for grid, count in result.canvases.items()
    ]
    lines = [
        f"Wrote {result.file}: {format_count(result.originals, 'original image')} and "
        f"{format_count(sum(result.canvases.values()), 'canvas', 'canvases')} "
        f"from {format_count(result.boxes, 'box', 'boxes')}.",
        *format_table([("grid", "canvases", "canvas size", "cell size"), *rows]),
        f"Preview: {result.preview}",
        *format_skipped_duplicates(result.skipped_duplicates),
    ]
    if result.unused_boxes:
        unused = format_count(result.unused_boxes, "box", "boxes")
        lines.append(f"No tiles for {unused}: crowd regions, empty boxes or unknown classes.")
    if (cell_count := max(recipe.grids) ** 2) > boxes_per_batch:
        lines.append(f"The largest grid is never full. To fill it: --boxes-per-batch {cell_count}")
    if result.file.parent.resolve() != dataset.resolve():
        lines.append(f"`rcod train` reads canvases only from {dataset}, so omit -o for that.")
    if (status := dataset_status(dataset)) and status.flagged:
        flagged = format_count(status.flagged, "image")
        lines.append(f"Still flagged: {flagged}. Rebuild the canvases after reviewing them.")
    next_command = format_command("train", dataset=dataset)
    print_result(result, lines, next_command, as_json=as_json, skipped=result.skipped)
