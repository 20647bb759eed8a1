"""The commands `polyspan serve` and `polyspan export`."""

import os
from pathlib import Path
from typing import Annotated

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.config import ServerOptions
from polyspan.core.errors import OptionError


def serve(
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "-m",
            metavar="[NAME=]MODEL",
            help="A model to serve. May be repeated; requests use the first by default. "
            "Default: the built-in model.",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to bind. Any but loopback requires POLYSPAN_TOKEN.")
    ] = ServerOptions.host,
    port: Annotated[
        int, typer.Option(help="The TCP port. 0 selects a free port.")
    ] = ServerOptions.port,
    max_body_bytes: Annotated[
        int, typer.Option(help="The maximum size of a JSON body. A file may be 20 times as large.")
    ] = ServerOptions.max_body_bytes,
    max_queue: Annotated[
        int, typer.Option(help="The maximum number of queued and running requests.")
    ] = ServerOptions.max_queue,
    gazetteer: options.Gazetteer = None,
    threads: options.Threads = None,
    device: options.InferenceDevice = "cpu",
) -> None:
    """Serve an HTTP API and a web page for extraction."""
    models_by_name: dict[str, str] = {}
    for argument in models or ():
        name, _, model = ("", "", argument) if Path(argument).exists() else argument.rpartition("=")
        if (name := name or Path(model).resolve().name) in models_by_name:
            raise OptionError(
                f"Two models have the name {name}. Rename one, as in -m other={model}."
            )
        models_by_name[name] = model
    server_options = ServerOptions(
        host=host,
        port=port,
        token=os.environ.get("POLYSPAN_TOKEN", "").strip() or None,
        max_body_bytes=max_body_bytes,
        max_queue=max_queue,
    )
    polyspan.serve(
        models_by_name or None,
        options=server_options,
        gazetteer=gazetteer,
        threads=threads,
        device=device,
        progress=StderrProgress(),
    )


def export(
    model: options.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to create.")],
) -> None:
    """Copy a model with its backbone, for offline use."""
    polyspan.export(model, output)
    StderrProgress().note(f"Saved {output}.")
