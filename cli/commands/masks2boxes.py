"""`rcod masks2boxes`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ..options import DEFAULT_DATASET, AsJson, Classes, Jobs
from ..output import format_count, format_shell_command, print_result
from ..summaries import format_dataset_summary, get_next_command

if TYPE_CHECKING:
    from rcod_data.dataset import ConversionResult

_MAX_LISTED_MASKS = 10


def run(
    source: Annotated[
        Path | None,
        Argument(
            metavar="[SOURCE]",
            help="An extracted download.  [default: the previous source, or the current directory]",
        ),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The dataset directory.")
    ] = DEFAULT_DATASET,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="The image directory, instead of SOURCE.")
    ] = None,
    masks: Annotated[Path | None, Option(metavar="DIR", help="Binary masks for --images.")] = None,
    instances: Annotated[
        Path | None,
        Option(metavar="DIR", help="Instance masks for --images: one value or file per object."),
    ] = None,
    semantic: Annotated[
        Path | None,
        Option(metavar="DIR", help="Label maps for --images whose values --classes names."),
    ] = None,
    set_name: Annotated[
        str | None, Option("--set", metavar="NAME", help="The dataset, if SOURCE has several.")
    ] = None,
    group: Annotated[
        Literal["auto", "none"] | None,
        Option(
            help="auto groups components into objects; none is the paper's rule, one box per "
            "component.  [default: auto]"
        ),
    ] = None,
    flag_risk: Annotated[
        float | None,
        Option(help="Flag an image from this probability of an error. Lower values flag more."),
    ] = None,
    invert: Annotated[
        bool | None, Option(help="Treat black as foreground, or accept masks that look inverted.")
    ] = None,
    classes: Classes = None,
    labels: Annotated[
        str | None,
        Option(
            metavar="FILE|DIR|directories",
            help="The class of each image: from a CSV file, COCO files or its subdirectory's name.",
        ),
    ] = None,
    split_from: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the splits of this COCO dataset.")
    ] = None,
    test_fraction: Annotated[
        float | None, Option(help="The fraction of the images to sample as the test split.")
    ] = None,
    val_fraction: Annotated[
        float | None, Option(help="The fraction of the training images to sample as the val split.")
    ] = None,
    split_by: Annotated[
        Literal["scene", "directory", "image"] | None,
        Option(
            help="What a random split keeps together. directory adds each subdirectory to the "
            "scenes; image skips the same-scene search.  [default: scene]"
        ),
    ] = None,
    resplit: Annotated[bool, Option("--resplit", help="Assign all splits again.")] = False,
    seed: Annotated[int | None, Option(help="The seed of random splits.  [default: 0]")] = None,
    link: Annotated[
        bool | None, Option(help="Hard-link images instead of copying them.  [default: no-link]")
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Remove the images that the source no longer has.")
    ] = False,
    reset: Annotated[
        list[str] | None,
        Option(metavar="OPTION", help="Unset a stored option, such as instances, or all of them."),
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Convert segmentation masks into a COCO detection dataset.

    A rerun repeats the options of the previous run, and keeps splits, classes and reviews.
    """
    # Without the idle threads of OpenBLAS, workers can fork instead of importing NumPy again.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from rcod_data.dataset import masks_to_boxes

    result = masks_to_boxes(
        source,
        output,
        images=images,
        masks=masks,
        instances=instances,
        semantic=semantic,
        set_name=set_name,
        group=group,
        flag_risk=flag_risk,
        invert=invert,
        classes=classes,
        labels=labels,
        split_from=split_from,
        test_fraction=test_fraction,
        val_fraction=val_fraction,
        split_by=split_by,
        resplit=resplit,
        seed=seed,
        link=link,
        prune=prune,
        reset=reset or (),
        jobs=jobs,
    )
    print_result(
        result,
        _format_summary(result),
        get_next_command(result.counts, output),
        as_json=as_json,
        skipped=result.skipped,
    )


def _format_summary(result: ConversionResult) -> list[str]:
    lines = format_dataset_summary(result.counts, result.dataset)
    if paths := result.spare_masks:
        lines.append(
            f"Not used, because no image matches: {format_count(len(paths), 'spare mask')}"
        )
        lines += [f"  {path}" for path in paths[:_MAX_LISTED_MASKS]]
        lines += ["  ... (--json lists them all)"] if paths[_MAX_LISTED_MASKS:] else []
    if arguments := result.options.list_arguments():
        lines.append(f"Stored for reruns: {format_shell_command(*arguments)}")
    return lines + [f"Note: {note}" for note in result.notes]
