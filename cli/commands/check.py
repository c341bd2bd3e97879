"""`rcod check`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rcod_data.errors import RcodError

from ..options import DEFAULT_DATASET, AsJson, Dataset, Jobs
from ..output import (
    format_command,
    format_count,
    format_stale_canvas_warning,
    format_table,
    print_result,
)

if TYPE_CHECKING:
    from rcod_data.audit import CheckResult

_MAX_NOTES_PER_KIND = 20


def run(
    dataset: Dataset = DEFAULT_DATASET,
    against: Annotated[
        Path | None, Option(metavar="OTHER", help="Also search for leaks into this dataset.")
    ] = None,
    drop: Annotated[
        bool, Option("--drop-leaks", help="Exclude the training copy of each leak.")
    ] = False,
    restore: Annotated[
        bool, Option("--restore-leaks", help="Restore the images that --drop-leaks excluded.")
    ] = False,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="With --drop-leaks, write a copy here."),
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Find invalid data and train/test leaks. Exit 1 if there are any."""
    from rcod_data.audit import check_dataset, drop_leaks

    if restore and (drop or against or output):
        raise RcodError("--restore-leaks cannot be combined with --drop-leaks, --against or -o.")
    if output and not drop:
        raise RcodError("-o requires --drop-leaks, which writes the copy.")
    if restore:
        return _restore_leaks(dataset, as_json)
    if drop:
        result = drop_leaks(dataset, output, against=against, jobs=jobs)
    else:
        result = check_dataset(dataset, against=against, jobs=jobs)
    lines = [*_format_issues(result), *_format_summary(result, dataset)]
    if output:
        lines.append(f"The copy is in {output}. {dataset} is unchanged.")
    return print_result(
        result,
        [line if line.isprintable() else ascii(line)[1:-1] for line in lines],
        _get_next_command(result, against),
        as_json=as_json,
        skipped=result.skipped,
        failed=not result.ok,
    )


def _restore_leaks(dataset: Path, as_json: bool) -> None:
    from rcod_data.audit import restore_leaks

    image_count = restore_leaks(dataset)
    lines = [f"Restored {format_count(image_count, 'image')}."]
    lines += format_stale_canvas_warning(dataset)
    next_command = format_command("check", dataset=dataset)
    print_result({"restored": image_count}, lines, next_command, as_json=as_json)


def _format_issues(result: CheckResult) -> Iterator[str]:
    """Yield the messages with the most severe last, where a long list leaves them visible."""
    counts: Counter[str] = Counter()
    notes = []
    for note in result.notes:
        counts[note.kind] += 1
        if counts[note.kind] <= _MAX_NOTES_PER_KIND:
            notes.append(note.message)
    if omitted_count := len(result.notes) - len(notes):
        notes.append(f"... and {omitted_count:,} more, which --json lists.")
    sections = {
        "Notes": notes,
        "Dropped": [leak.message for leak in result.dropped],
        "Leaks": [leak.message for leak in result.leaks],
        "Faults": [fault.message for fault in result.faults],
    }
    for title, messages in sections.items():
        if messages:
            yield from (f"{title}:", *(f"  {message}" for message in messages), "")


def _format_summary(result: CheckResult, dataset: Path) -> Iterator[str]:
    groups = {"fault": result.faults, "leak": result.leaks, "note": result.notes}
    totals = ", ".join(format_count(len(items), noun) for noun, items in groups.items())
    yield f"Checked {format_count(sum(result.images.values()), 'image')}: {totals}."
    rows = Counter(fault.kind for fault in result.faults).most_common()
    rows += Counter(f"leak: {leak.kind}" for leak in result.leaks).most_common()
    if rows:
        yield from (f"  {line}" for line in format_table(rows))
    if dropped_images := {(leak.split, leak.file_name) for leak in result.dropped}:
        yield f"Dropped {format_count(len(dropped_images), 'training copy', 'training copies')}."
        if result.dataset == dataset:
            yield f"To undo that: {format_command('check', '--restore-leaks', dataset=dataset)}"


def _get_next_command(result: CheckResult, against: Path | None) -> str:
    if any(leak.droppable for leak in result.leaks):
        return _format_drop_command(result.dataset, against)
    if result.leaks and against:  # the training copies are in the other dataset
        return _format_drop_command(against, result.dataset)
    if any(fault.kind == "stale canvases" for fault in result.faults):
        return format_command("build-sfr", dataset=result.dataset)
    return format_command("report", dataset=result.dataset)


def _format_drop_command(dataset: Path, against: Path | None) -> str:
    from rcod_data.dataset.state import is_managed_dataset

    arguments: list[object] = ["--against", against] if against else []
    arguments.append("--drop-leaks")
    if not is_managed_dataset(dataset):
        arguments += ["-o", f"{dataset.resolve().name}-without-leaks"]
    return format_command("check", *arguments, dataset=dataset)
