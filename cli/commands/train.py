"""`rcod train`."""

import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from rcod_data.train_config import (
    DEFAULT_CPU_MEMORY_LIMIT_GB,
    AgpScales,
    Precision,
    Settings,
    Sfr,
    Tune,
)

from ..metrics import Device, exit_unless_main_process, format_metrics, get_review_status
from ..options import DEFAULT_DATASET, AsJson, Dataset, KeepDuplicates, parse_grids
from ..output import (
    format_command,
    format_count,
    format_skipped_duplicates,
    format_stale_canvas_warning,
    print_result,
)

if TYPE_CHECKING:
    from rcod_data.train import TrainingResult

_DEFAULTS = Settings()
_DEFAULT_GRIDS = ",".join(map(str, _DEFAULTS.grids))


def run(
    context: Context,
    dataset: Dataset = DEFAULT_DATASET,
    output: Annotated[Path, Option("-o", "--output", help="The run directory.")] = Path("rcod-run"),
    model: Annotated[
        str, Option(help="A Grounding DINO or DETR checkpoint: a hub name, a directory or a run.")
    ] = _DEFAULTS.model,
    tune: Annotated[
        Tune, Option(help="AGP, or a baseline. 'reference' is the authors' baseline recipe.")
    ] = _DEFAULTS.tune,
    agp_lambda: Annotated[
        float, Option(help="AGP's factor on the backbone and neck.")
    ] = _DEFAULTS.agp_lambda,
    agp_scales: Annotated[
        AgpScales, Option(help="What that factor scales. AdamW normalizes 'gradient' away.")
    ] = _DEFAULTS.agp_scales,
    train_text: Annotated[
        bool, Option("--train-text", help="Train Grounding DINO's text encoder too.")
    ] = _DEFAULTS.train_text,
    sfr: Annotated[
        Sfr,
        Option(
            help="SFR canvases. 'auto' is offline if those of build-sfr are current and otherwise "
            "online, or off with --tune reference."
        ),
    ] = _DEFAULTS.sfr,
    grids: Annotated[str, Option(help="Grid sizes of online SFR canvases.")] = _DEFAULT_GRIDS,
    epochs: Annotated[int, Option(help="Passes over the training images.")] = _DEFAULTS.epochs,
    batch_size: Annotated[
        int, Option(help="Images per optimizer step and process.")
    ] = _DEFAULTS.batch_size,
    learning_rate: Annotated[
        float, Option("--learning-rate", "--lr", help="Learning rate of the detection head.")
    ] = _DEFAULTS.learning_rate,
    image_size: Annotated[
        int, Option(help="Short edge at test time, in pixels. The training scales follow it.")
    ] = _DEFAULTS.image_size,
    augment: Annotated[
        bool, Option(help="Apply random scales, crops and flips.")
    ] = _DEFAULTS.augment,
    keep_duplicates: KeepDuplicates = _DEFAULTS.keep_duplicates,
    precision: Annotated[
        Precision, Option(help="'auto' is bf16 where the hardware supports it natively.")
    ] = _DEFAULTS.precision,
    seed: Annotated[int, Option(help="The first random seed.")] = _DEFAULTS.seed,
    seeds: Annotated[
        int, Option(help="Number of seeds to train, for a mean and standard deviation.")
    ] = _DEFAULTS.seeds,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run with its stored settings.")
    ] = False,
    device: Device = "auto",
    memory_limit: Annotated[
        float | None,
        Option(
            metavar="GB",
            help="Use micro-batches and activation checkpointing to stay within this memory.  "
            f"[default: a GPU's free memory, or {DEFAULT_CPU_MEMORY_LIMIT_GB} on a CPU]",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fine-tune a detector with AGP and SFR, and evaluate it."""
    from rcod_data.train import run_settings, train

    overrides = _get_explicit_options(context, [field.name for field in fields(Settings)])
    if "grids" in overrides:
        overrides["grids"] = parse_grids(grids)
    settings = replace((resume and run_settings(output)) or _DEFAULTS, **overrides)
    if sys.stderr.isatty():  # the summary repeats these, but only after hours of training
        for line in _list_dataset_warnings(dataset, settings):
            print(line, file=sys.stderr)
    result = train(
        dataset, output, settings, resume=resume, device=device, memory_limit=memory_limit
    )
    exit_unless_main_process()
    if result.split:
        split_option = [] if result.split == "test" else ["--split", result.split]
        next_command = format_command("eval", "--run", output, *split_option, dataset=dataset)
    else:
        from rcod_data.coco_dataset import open_split

        images = open_split(dataset, "train").image_directory
        next_command = format_command("predict", output, images, "-o", "rcod-predictions")
    lines = [*_format_result(result), *_list_dataset_warnings(dataset, settings)]
    summary = {**vars(result), **get_review_status(dataset)[0]}
    print_result(summary, lines, next_command, as_json=as_json, skipped=result.skipped)


def _list_dataset_warnings(dataset: Path, settings: Settings) -> list[str]:
    may_use_canvases = settings.sfr == "auto" and settings.tune != "reference"
    canvas_lines = format_stale_canvas_warning(dataset) if may_use_canvases else []
    return [*get_review_status(dataset)[1], *canvas_lines]


def _get_explicit_options(context: Context, names: list[str]) -> dict[str, Any]:
    """Return the options on the command line, so that --resume takes the others from the run."""
    sources = {name: context.get_parameter_source(name) for name in names}
    return {
        name: context.params[name]
        for name, source in sources.items()
        if source and source.name == "COMMANDLINE"
    }


def _format_result(result: TrainingResult) -> list[str]:
    settings, data = result.settings, format_count(result.images, "image")
    if result.offline_canvases:
        data += f" and {format_count(result.offline_canvases, 'canvas', 'canvases')}"
    peak_bytes = result.peak_memory_bytes
    lines = [
        f"Trained {settings.model} on {data} for {format_count(settings.epochs, 'epoch')}. "
        f"The run is in {result.run}",
        f"Tuning: {settings.tune}. SFR: {settings.sfr}. "
        f"Device: {result.device}, in {settings.precision}."
        + (f" Peak memory: {peak_bytes / 1e9:.1f} GB." if peak_bytes else ""),
        *format_skipped_duplicates(result.skipped_duplicates),
    ]
    if set(result.kept_epochs) != {settings.epochs}:
        lines.append(f"Kept the best epoch on val: {', '.join(map(str, result.kept_epochs))}.")
    if not (result.scores and result.split):
        return [*lines, "Nothing was scored, because the dataset has no test or val boxes."]
    lines += ["", *format_metrics(result.scores, result.split)]
    if result.split == "val":
        lines.append("The epoch was selected on val, so these metrics are optimistically biased.")
    return lines
