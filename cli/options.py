"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

DEFAULT_DATASET = Path("rcod-dataset")

Dataset = Annotated[Path, Argument(metavar="[DATASET]", help="The dataset directory.")]
Jobs = Annotated[int | None, Option(min=1, help="Number of cores to use.  [default: all]")]
Seed = Annotated[int, Option(help="Random seed. The same input and seed give the same bytes.")]
AsJson = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]
Classes = Annotated[
    str | None,
    Option(
        metavar="cod10k|nc4k|camo|FILE",
        help="A fixed class list: a benchmark's, or a file with one name per line.",
    ),
]
KeepDuplicates = Annotated[
    bool,
    Option("--keep-duplicates", help="Keep training images identical to a val or test image."),
]


def parse_grids(text: str) -> tuple[int, ...]:
    """Return the distinct integers in the `--grids` value `text`, in ascending order."""
    try:
        return tuple(sorted({int(value) for value in text.replace(",", " ").split()}))
    except ValueError:
        raise BadParameter(
            f"expected a list of integers such as 2,3,4, got {text!r}.", param_hint="--grids"
        ) from None
