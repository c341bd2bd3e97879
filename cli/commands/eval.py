"""`rcod eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rcod_data.errors import RcodError

from ..metrics import (
    AllowLeaks,
    ClassMapFile,
    ClassNumbering,
    DetectorClasses,
    Device,
    ImageSize,
    exit_unless_main_process,
    format_metrics,
    get_review_status,
    load_results_options,
)
from ..options import DEFAULT_DATASET, AsJson, Dataset
from ..output import format_command, print_result


def run(
    dataset: Dataset = DEFAULT_DATASET,
    run: Annotated[Path | None, Option(help="A finished run.  [default: rcod-run]")] = None,
    results: Annotated[
        Path | None,
        Option(metavar="FILE", help="Results of COCO format, Ultralytics or `rcod predict`."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="An untuned checkpoint: a hub name or a directory.")
    ] = None,
    split: Annotated[str, Option(help="The split to score.")] = "test",
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            help="Where --model stores detections.  [default: rcod-zero-shot/NAME]",
        ),
    ] = None,
    image_size: ImageSize = None,
    class_map: ClassMapFile = None,
    classes: DetectorClasses = None,
    class_ids: ClassNumbering = "auto",
    allow_leaks: AllowLeaks = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a run, a results file or an untuned checkpoint."""
    from rcod_data.evaluation import evaluate_results

    if sum(source is not None for source in (run, results, model)) > 1:
        raise RcodError("Pass only one of --run, --results and --model.")
    if model is None and (output or image_size is not None):
        raise RcodError("-o and --image-size apply only to --model.")
    if results is None and (classes or class_ids != "auto"):
        raise RcodError("--classes and --class-ids apply only to --results.")
    options = load_results_options(class_ids, classes, class_map)
    if results is not None:
        result = evaluate_results(
            dataset,
            results,
            split=split,
            class_ids=class_ids,
            classes=options.classes,
            class_map=options.class_map,
        )
        model_lines, report_arguments = [], ["--results", results]
        report_arguments += ["--classes", classes] if classes else []
        report_arguments += ["--class-map", class_map] if class_map else []
        report_arguments += ["--class-ids", class_ids] if class_ids != "auto" else []
    else:
        from rcod_data.train.evaluate import evaluate_model, evaluate_run, get_zero_shot_directory

        if model is None:
            run = run or Path("rcod-run")
            result = evaluate_run(
                dataset,
                run,
                split=split,
                device=device,
                class_map=options.class_map,
                allow_leaks=allow_leaks,
            )
        else:
            run = output or get_zero_shot_directory(model)
            result = evaluate_model(
                dataset,
                model,
                run,
                split=split,
                image_size=image_size,
                device=device,
                class_map=options.class_map,
            )
        model_lines = [
            "",
            f"{result.parameters / 1e6:.1f} M parameters, {result.flops / 1e9:.1f} GFLOPs "
            f"(a multiply-add counts as two). Detections: {result.results[0]}",
        ]
        report_arguments = ["--run", run]
    exit_unless_main_process()
    review_fields, review_lines = get_review_status(dataset)
    report_arguments += [] if split == "test" else ["--split", split]
    print_result(
        {**vars(result), "split": split, **review_fields},
        [*format_metrics(result, split, per_class=True), *model_lines, *review_lines],
        format_command("report", *report_arguments, dataset=dataset),
        as_json=as_json,
        skipped=result.skipped,
    )
