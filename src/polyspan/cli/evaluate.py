"""The commands `polyspan evaluate` and `polyspan score`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.cli.score_tables import print_scores
from polyspan.formats.input_stream import validate_path_exists

Labels = Annotated[
    list[str] | None,
    typer.Option(
        help="Score exactly these labels, as in PER,ORG,LOC. Default: those in the gold data."
    ),
]


def evaluate(
    files: options.Files,
    model: options.Model = None,
    against: Annotated[
        str | None, typer.Option(help="A second model, for a paired significance test.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            help="Also write an HTML report with confidence intervals and errors by label."
        ),
    ] = None,
    labels: Labels = None,
    language: options.Language = None,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
    precision: options.PrecisionOption = "int8",
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on the annotated FILES, or each model in a `train --seeds` directory."""
    # Imported late, so that --help does not import numpy.
    from polyspan.storage.saved_model import list_seed_directories

    for file in files:
        validate_path_exists(file)  # fail before the model is loaded
    progress = StderrProgress()
    load = partial(polyspan.load, precision=precision, threads=threads, progress=progress)
    keyword_arguments: dict[str, Any] = {
        "labels": options.split_comma_separated(labels) or None,
        "reading": options.build_read_options(
            source_format, text_field, language, rename, drop, encoding, tag_names
        ),
        "progress": progress,
    }
    if against:
        comparison = polyspan.compare(
            load(model), load(against), files, report=report, **keyword_arguments
        )
        print_scores(comparison, as_json)
    elif model and list_seed_directories(Path(model)) and not report:
        seeds = polyspan.evaluate_seeds(
            model, files, precision=precision, threads=threads, **keyword_arguments
        )
        print_scores(seeds, as_json)
    else:
        print_scores(
            polyspan.evaluate(load(model), files, report=report, **keyword_arguments), as_json
        )


def score(
    gold: Path,
    predicted: Path,
    labels: Labels = None,
    symmetric: options.Symmetric = None,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
    as_json: options.AsJson = False,
) -> None:
    """Score the annotations in the file PREDICTED against those in the file GOLD."""
    report = polyspan.score(
        gold,
        predicted,
        labels=options.split_comma_separated(labels) or None,
        symmetric=options.split_comma_separated(symmetric),
        reading=options.build_read_options(
            source_format, text_field, None, rename, drop, encoding, tag_names
        ),
        progress=StderrProgress(),
    )
    print_scores(report, as_json)
