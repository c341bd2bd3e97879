"""The entry point."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from rcod_data import __version__
from rcod_data.errors import RcodError

from .commands import (
    build_sfr,
    check,
    compare,
    demo,
    eval,
    export,
    masks2boxes,
    predict,
    report,
    review,
    train,
)

_GC_ALLOCATION_THRESHOLD = 50_000

# Plain help: rendering it with rich would double the start-up time.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
# In the order of use, which is the order of the help.
for _module in (
    masks2boxes,
    review,
    build_sfr,
    train,
    eval,
    compare,
    predict,
    check,
    report,
    export,
    demo,
):
    app.command(_module.__name__.rpartition(".")[2].replace("_", "-"))(_module.run)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"rcod {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Camouflaged object detection: masks to COCO boxes, review, SFR canvases and training."""


def _skip_final_collection() -> None:
    if "torch" not in sys.modules:  # its extensions report uncollected objects as leaks
        gc.freeze()


def main() -> None:
    """Run the command line, and report an expected error without a traceback."""
    warnings.filterwarnings("ignore", module="PIL")  # rcod has its own size limit and messages
    # Collections during the imports and at exit free almost nothing, and cost about 0.2 s.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(_skip_final_collection)
    try:
        app(prog_name="rcod")
    except RcodError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'rcod'}: {error.strerror or error}.")
