"""The `polyspan` command, and the conversion of errors to a message and an exit status."""

import io
import os
import sys
from typing import Annotated

import typer

import polyspan
from polyspan.cli import languages, vectors
from polyspan.cli.adapt import adapt
from polyspan.cli.evaluate import evaluate, score
from polyspan.cli.extract import convert, extract
from polyspan.cli.graph import graph
from polyspan.cli.inspect import inspect
from polyspan.cli.serve import export, serve
from polyspan.cli.train import train
from polyspan.rendering.terminal import escape_control_characters

app = typer.Typer(
    help=polyspan.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (extract, graph, train, adapt, evaluate, score, convert, inspect, export, serve):
    app.command()(command)
app.add_typer(languages.app, name="languages")
app.add_typer(vectors.app, name="vectors")


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if `is_requested`."""
    if is_requested:
        print(f"polyspan {polyspan.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare the option --version for Typer. Its callback does the work."""
    pass


def main() -> None:
    """Run the command in `sys.argv`. On an expected error, print one line and exit with 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")  # in any locale
    # The Hub's client logs each retry of a download; polyspan reports the failure once.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        app(prog_name="polyspan")
    except polyspan.PolyspanError as error:
        sys.exit(escape_control_characters(f"Error: {error}"))
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {location}{error.strerror or error}. Check the path and the free space.")
