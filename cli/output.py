"""Formatting and printing of command results."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import typer

from rcod_data.errors import SkippedFile

from .options import DEFAULT_DATASET


def print_result(
    result: object,
    lines: Iterable[str],
    next_command: str,
    *,
    as_json: bool,
    skipped: Sequence[SkippedFile] = (),
    failed: bool = False,
) -> None:
    """Print a command's summary to stdout.

    Args:
        result: The dataclass or dict to print if `as_json` is set.
        lines: The text to print otherwise.
        next_command: The command to suggest.
        as_json: Whether to print one JSON object.
        skipped: The invalid files to list.
        failed: Whether the command failed although it has a result.

    Raises:
        typer.Exit: With code 1, if `failed` is set or `skipped` is not empty.
    """
    if as_json:
        import msgspec

        fields = msgspec.to_builtins(result, enc_hook=os.fspath, str_keys=True)
        print(json.dumps({**fields, "next": next_command}))
    else:
        error_lines = [f"\nSkipped {format_count(len(skipped), 'file')}:"] if skipped else []
        error_lines += [f"  {skipped_file.message}" for skipped_file in skipped]
        print(*lines, *error_lines, f"\nNext: {next_command}", sep="\n")
    if skipped or failed:
        raise typer.Exit(1)


def format_shell_command(*arguments: object) -> str:
    """Return `arguments` as a command line, quoted for this platform's shell."""
    strings = list(map(str, arguments))
    return subprocess.list2cmdline(strings) if os.name == "nt" else shlex.join(strings)


def format_command(name: str, *arguments: object, dataset: Path | None = None) -> str:
    """Return the command line of `rcod NAME`, with `dataset` unless that is the default."""
    dataset_arguments = [] if dataset is None or dataset == DEFAULT_DATASET else [dataset]
    return format_shell_command("rcod", name, *dataset_arguments, *arguments)


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun` or its `plural`, which defaults to `noun` plus "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Return `rows` as lines, with the first column left-aligned and the others right-aligned."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first_width), *map(str.rjust, values, widths, strict=True)])
        for name, *values in cells
    ]


def format_skipped_duplicates(count: int) -> list[str]:
    """Return a line about `count` omitted training copies of val or test images, if any."""
    images = format_count(count, "training image")
    line = f"Skipped {images} identical to a val or test image (--keep-duplicates keeps them)."
    return [line] if count else []


def format_stale_canvas_warning(dataset: Path) -> list[str]:
    """Return a warning line if the SFR canvases of `dataset` are stale."""
    from rcod_data.coco_dataset import get_sfr_status

    if get_sfr_status(dataset) != "stale":
        return []
    command = format_command("build-sfr", dataset=dataset)
    return [f"The SFR canvases are stale: the train split has changed. To rebuild them: {command}"]
