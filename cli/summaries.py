"""The summary of a dataset, for the commands that change one."""

from pathlib import Path
from typing import TYPE_CHECKING

from .output import format_command, format_count, format_stale_canvas_warning, format_table

if TYPE_CHECKING:
    from rcod_data.dataset import DatasetCounts

_NO_BOX_DESCRIPTIONS = {
    "NonCAM": "NonCAM, which have no camouflaged object",
    "Other": "of COD10K's class Other, which the benchmark omits",
    "empty mask": "with an empty mask",
    "reviewed": "confirmed as empty in review",
}


def format_dataset_summary(counts: DatasetCounts, dataset: Path) -> list[str]:
    """Return the lines of the paper's Table I, then of what is flagged or not exported, and why."""
    rows = [
        [name, split.classes, split.images, split.boxes] for name, split in counts.splits.items()
    ]
    lines = [
        f"{counts.name}, with {format_count(counts.classes, 'class', 'classes')}, is in {dataset}",
        "",
        *format_table([["split", "classes", "images", "boxes"], *rows]),
        "",
        f"Flagged for review: {format_count(counts.flagged, 'image')}",
        *(
            f"  {format_count(count, 'image')}: {kind}"
            for kind, count in counts.flagged_for.items()
        ),
    ]
    if counts.without_box:
        lines.append(f"Without a box: {format_count(sum(counts.without_box.values()), 'image')}")
        lines += (
            f"  {count:,} {_NO_BOX_DESCRIPTIONS[cause]}"
            for cause, count in counts.without_box.items()
        )
    image_counts = {
        "Reviewed": counts.reviewed,
        "Unlabelled, not exported": counts.held_out,
        "Excluded": counts.excluded,
        "Not listed by --split-from, not exported": counts.unlisted,
        "Missing from the source, kept until masks2boxes --prune": counts.missing,
        "In train but identical to a val or test image, not trained on": counts.duplicates,
    }
    lines += (
        f"{title}: {format_count(count, 'image')}" for title, count in image_counts.items() if count
    )
    if counts.held_out:
        lines.append(f"To label in bulk: {format_command('review', '--browser', dataset=dataset)}")
    return lines + format_stale_canvas_warning(dataset)


def get_next_command(counts: DatasetCounts, dataset: Path) -> str:
    """Return the command to suggest for a `dataset` with these `counts`."""
    if counts.flagged:
        return format_command("review", "--labelme", dataset=dataset)
    if not counts.splits["train"].boxes:
        return format_command("report", dataset=dataset)
    return format_command("build-sfr", "--grids", "2,3,4", dataset=dataset)
