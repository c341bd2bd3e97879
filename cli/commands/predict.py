"""`rcod predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rcod_data.evaluation_config import DEFAULT_THRESHOLD

from ..metrics import Device, ImageSize
from ..options import AsJson
from ..output import format_command, format_count, print_result

_MAX_SUGGESTED_IMAGES = 5


def run(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A finished run, or an untuned checkpoint's name or path."),
    ],
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Images or directories.")],
    output: Annotated[Path, Option("-o", "--output", help="The output directory.")] = Path(
        "rcod-predictions"
    ),
    threshold: Annotated[float, Option(help="The minimum score of a box.")] = DEFAULT_THRESHOLD,
    pictures: Annotated[bool, Option(help="Also draw the boxes on a copy of each image.")] = True,
    classes: Annotated[
        str | None,
        Option(
            metavar="cod10k|nc4k|camo|FILE|DATASET",
            help="The prompt of an untuned Grounding DINO.  [default: cod10k]",
        ),
    ] = None,
    image_size: ImageSize = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Detect objects with a run or an untuned checkpoint."""
    from rcod_data.evaluation.options import load_detector_classes
    from rcod_data.evaluation.run_directory import is_run_directory
    from rcod_data.train import predict

    result = predict(
        model,
        images,
        output,
        threshold=threshold,
        pictures=pictures,
        classes=None if classes is None else load_detector_classes(classes),
        image_size=image_size,
        device=device,
    )
    box_count = sum(len(prediction.boxes) for prediction in result.photos)
    lines = [
        f"Detected {format_count(box_count, 'box', 'boxes')} with a score of at least "
        f"{threshold:g} in {format_count(len(result.photos), 'image')}: {result.file}",
        *([f"Visualizations: {output / 'pictures'}"] if pictures else []),
    ]
    if box_count:
        source_option = "--run" if is_run_directory(Path(model)) else "--model"
        next_command = format_command("eval", source_option, model)
    else:
        options = ["-o", output, "--threshold", f"{threshold / 2:g}"]
        options += ["--classes", classes] if classes else []
        options += ["--image-size", str(image_size)] if image_size else []
        next_command = format_command("predict", model, *images[:_MAX_SUGGESTED_IMAGES], *options)
    print_result(result, lines, next_command, as_json=as_json, skipped=result.skipped)
