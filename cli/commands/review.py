"""`rcod review`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Context, Option

from ..options import DEFAULT_DATASET, AsJson, Classes, Dataset
from ..output import format_command, format_count, format_shell_command, print_result
from ..summaries import format_dataset_summary, get_next_command

if TYPE_CHECKING:
    from rcod_data.review import ImageHistory, ReviewResult


def run(
    context: Context,
    dataset: Dataset = DEFAULT_DATASET,
    labelme: Annotated[bool, Option("--labelme", help="Open LabelMe on the queue.")] = False,
    browser: Annotated[
        bool, Option("--browser", help="Confirm boxes and assign classes in a local web page.")
    ] = False,
    port: Annotated[
        int, Option(metavar="N", show_default="a free one", help="The port of --browser.")
    ] = 0,
    all_images: Annotated[
        bool, Option("--all", help="Add the images without a flag to the queue.")
    ] = False,
    flags: Annotated[
        list[str] | None,
        Option("--flag", metavar="KIND", help="Only images with this flag kind. Repeatable."),
    ] = None,
    splits: Annotated[
        list[str] | None,
        Option("--split", metavar="train|val|test", help="Only this split. Repeatable."),
    ] = None,
    class_names: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="Only images with this class. Repeatable."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option(
            "--name",
            metavar="PATTERN",
            help="Only this image name or glob pattern, flagged or not. Repeatable.",
        ),
    ] = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="Only the N images with the highest risk.")
    ] = None,
    classes: Classes = None,
    suggest: Annotated[
        bool, Option("--suggest", help="Fill in classes from the labelled boxes.")
    ] = False,
    suggest_from: Annotated[
        Path | None, Option(metavar="DATASET", help="Also suggest from this dataset's boxes.")
    ] = None,
    class_map: Annotated[
        Path | None,
        Option(metavar="FILE", help="Synonyms, one pair a line: name in --suggest-from,name here."),
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Write part I of N of the queue to -o.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Stage in DIR, for another annotator."),
    ] = None,
    import_from: Annotated[
        list[Path] | None,
        Option("--import", metavar="DIR", help="Merge a returned review directory. Repeatable."),
    ] = None,
    history: Annotated[
        str | None, Option(metavar="IMAGE", help="List the revisions of IMAGE.")
    ] = None,
    revert: Annotated[
        str | None, Option(metavar="IMAGE", help="Return IMAGE to its previous revision.")
    ] = None,
    revert_to: Annotated[
        int | None,
        Option(
            "--to", min=0, metavar="N", help="Revert to revision N instead; 0 is the proposals."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Review flagged images, and import the saved edits."""
    from rcod_data.class_matching import read_class_map
    from rcod_data.review import QueueFilter, get_image_history, review

    if history is not None:
        if sum(map(bool, context.params.values())) > 2 + as_json:
            raise BadParameter("it cannot be combined with other options.", param_hint="--history")
        return _print_history(get_image_history(dataset, history), dataset, as_json=as_json)
    if labelme and sys.stderr.isatty():
        print("In LabelMe: check 'reviewed' to confirm, press D for the next.", file=sys.stderr)
    result = review(
        dataset,
        labelme=labelme,
        browser=browser,
        port=port,
        on_ready=partial(_announce_url, as_json=as_json),
        all_images=all_images,
        classes=classes,
        suggest=suggest,
        suggest_from=suggest_from,
        class_map=read_class_map(class_map) if class_map else None,
        queue_filter=QueueFilter(
            flags=flags or (),
            splits=splits or (),
            classes=class_names or (),
            names=names or (),
            limit=limit,
        ),
        import_from=import_from or (),
        shard=shard,
        output=output,
        revert=revert,
        revert_to=revert_to,
    )
    lines, next_command = _format_summary(result, dataset), get_next_command(result.counts, dataset)
    if browser and result.counts.held_out:
        next_command = format_command("review", "--browser", dataset=dataset)
    if output:
        lines.append(f"The annotator runs: {_format_labelme_command(output.resolve().name)}")
        next_command = format_command("review", "--import", output, dataset=dataset)
    if result.window_problem:
        next_command = format_command("review", "--import", "DIR", dataset=dataset)
        print(
            f"Error: {result.window_problem}\n"
            f"To review on another machine, copy {result.folder} there and run:\n"
            f"  {_format_labelme_command('review')}\n"
            f"Then copy it back to any directory DIR and run: {next_command}\n",
            file=sys.stderr,
        )
    failed = result.window_problem is not None
    return print_result(
        result, lines, next_command, as_json=as_json, skipped=result.skipped, failed=failed
    )


def _announce_url(url: str, *, as_json: bool) -> None:
    """Print `url`, and open it if the user is at this machine's display."""
    import webbrowser
    from threading import Thread
    from urllib.parse import urlsplit

    port = urlsplit(url).port
    print(f"Review page: {url}", file=sys.stderr if as_json else sys.stdout, flush=True)
    print(
        f"From another machine, first run: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST\n"
        "Each action is saved at once. Press Ctrl-C to finish.",
        file=sys.stderr,
    )
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if sys.stdout.isatty() and has_display and "SSH_CONNECTION" not in os.environ:
        Thread(target=webbrowser.open, args=[url], daemon=True).start()


def _format_labelme_command(directory: str) -> str:
    return format_shell_command("labelme", directory, "--labels", f"{directory}/labels.txt")


def _format_summary(result: ReviewResult, dataset: Path) -> list[str]:
    changes = result.changes
    counts = {
        "confirmed": changes.accepted,
        "labelled": changes.labelled,
        "with edited boxes": changes.corrected,
        "excluded": changes.excluded,
    }
    details = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    total = format_count(sum(counts.values()), "review")
    lines = [f"Imported {total}: {details}" if details else "Imported: no new edits"]
    if changes.taken_back:
        lines.append(f"Reverted: {format_count(changes.taken_back, 'image')}")
    if agreement := result.agreement:
        iou = "" if agreement.mean_iou is None else f" (mean IoU {agreement.mean_iou:.2f})"
        lines.append(
            f"Agreement on {format_count(agreement.images, 'image')} with several reviews: "
            f"boxes {agreement.same_boxes / agreement.images:.0%}{iou}, "
            f"classes {agreement.same_classes / agreement.images:.0%}"
        )
    if result.conflicts:
        lines.append(
            f"Conflicts, back in the queue: {format_count(len(result.conflicts), 'image')}"
        )
        lines += (
            f"  {conflict.image}: kept {conflict.current}, not {' or '.join(conflict.others)}"
            for conflict in result.conflicts
        )
    lines += format_dataset_summary(result.counts, dataset)
    lines.append(f"Staged: {format_count(result.staged, 'image')} in {result.folder}")
    if result.suggested:
        boxes = format_count(result.suggested, "box", "boxes")
        lines.append(f"Model-labelled, and not exported until you confirm them: {boxes}")
    return lines + [f"Note: {note}" for note in result.notes]


def _print_history(history: ImageHistory, dataset: Path, *, as_json: bool) -> None:
    lines = [f"{history.image}: {format_count(len(history.revisions), 'revision')}"]
    for revision in history.revisions:
        origin = f", from {revision.file}" if revision.file else ""
        if revision.restores is not None:
            origin = f", reverts to {revision.restores or 'the proposals'}"
        time = f" at {revision.time}" if revision.time else ""
        lines.append(f"{revision.number} ({revision.status}): {revision.author}{time}{origin}")
        state = "confirmed" if revision.boxes_confirmed else "not confirmed"
        boxes = format_count(len(revision.boxes), "box", "boxes")
        lines.append(f"    {boxes}, {state}{'; image excluded' if revision.excluded else ''}")
        lines += (
            f"    {box} {class_name or ''}".rstrip()
            for box, class_name in zip(revision.boxes, revision.chosen_classes, strict=True)
        )
    arguments = (
        ("--revert", history.image) if history.revisions else ("--labelme", "--name", history.image)
    )
    next_command = format_command("review", *arguments, dataset=dataset)
    print_result(history, lines, next_command, as_json=as_json, skipped=history.skipped)
