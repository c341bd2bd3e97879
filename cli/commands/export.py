"""`rcod export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ..options import DEFAULT_DATASET, AsJson, Dataset, Jobs, KeepDuplicates, Seed
from ..output import (
    format_command,
    format_count,
    format_shell_command,
    format_skipped_duplicates,
    format_stale_canvas_warning,
    format_table,
    print_result,
)

if TYPE_CHECKING:
    from rcod_data.export import ExportSummary


def run(
    format: Annotated[
        Literal["coco", "yolo", "voc", "mmdet"],
        Option(help="Output format. mmdet is coco plus configs for GLIP and Grounding DINO."),
    ],
    output: Annotated[
        Path, Option("-o", "--output", help="A new or empty directory, or a previous export.")
    ],
    dataset: Dataset = DEFAULT_DATASET,
    sfr: Annotated[
        bool | None,
        Option("--sfr/--no-sfr", help="Include the SFR canvases.  [default: if current]"),
    ] = None,
    val_fraction: Annotated[
        float | None,
        Option(help="Fraction of train to split off if there is no val.  [default: 0.1 for yolo]"),
    ] = None,
    link: Annotated[
        bool, Option("--link", help="Hard-link images instead of copying them.")
    ] = False,
    keep_duplicates: KeepDuplicates = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Write a copy of the dataset for another trainer."""
    from rcod_data.dataset import dataset_status
    from rcod_data.export import export_dataset

    result = export_dataset(
        dataset,
        output,
        format=format,
        sfr=sfr,
        val_fraction=val_fraction,
        seed=seed,
        link=link,
        keep_duplicates=keep_duplicates,
        jobs=jobs,
    )
    canvas_rows = [("SFR canvases", result.canvases)] if result.canvases else []
    lines = [
        f"Wrote {output} as {format}, with {format_count(result.classes, 'class', 'classes')}.",
        *format_table([("split", "images"), *result.images.items(), *canvas_rows]),
        *_format_notes(result),
        *format_skipped_duplicates(result.skipped_duplicates),
        *(format_stale_canvas_warning(dataset) if result.stale_canvases_left_out else []),
    ]
    if (status := dataset_status(dataset)) and status.flagged:
        unlabelled = f" ({status.held_out:,} unlabelled, not exported)" if status.held_out else ""
        lines.append(f"Still flagged: {format_count(status.flagged, 'image')}{unlabelled}.")
    next_command = _get_next_command(result, dataset)
    print_result(result, lines, next_command, as_json=as_json, skipped=result.skipped)


def _format_notes(result: ExportSummary) -> list[str]:
    notes = []
    if result.val_cut_from_train:
        notes.append("The dataset has no val split, so one was split off from train, by scene.")
    if result.canvases_cut_again:
        notes.append("The canvases were regenerated from the remaining training images.")
    if result.canvases and result.format in ("coco", "mmdet"):
        notes.append("train_sfr.json has the original images and the canvases.")
    if result.unboxed_images_left_out:
        images = format_count(result.unboxed_images_left_out, "training image")
        notes.append(f"Omitted {images} with an unannotated object.")
    if result.annotations_left_out:
        annotations = format_count(result.annotations_left_out, "annotation")
        crowd = "crowd regions, " if result.format == "yolo" else ""
        notes.append(f"Omitted {annotations}: {crowd}invalid boxes or unknown classes.")
    if result.stale_canvases_left_out:
        notes.append("The canvases were omitted.")
    return notes


def _get_next_command(result: ExportSummary, dataset: Path) -> str:
    directory = result.output.resolve()
    if result.format == "mmdet":
        return format_shell_command("python", "tools/train.py", directory / "glip_t.py")
    if result.format == "yolo":
        task = ["train"] if "train" in result.images else ["val", f"split={min(result.images)}"]
        return format_shell_command("yolo", "detect", *task, f"data={directory / 'data.yaml'}")
    return format_command("check", dataset=result.output if result.format == "coco" else dataset)
