"""The commands `polyspan extract` and `polyspan convert`."""

import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.core.document import Document
from polyspan.core.errors import OptionError
from polyspan.formats.input_stream import STDIN_PATH, validate_path_exists

EXIT_BAD_RECORDS = 3

_FILE_NAME_PATTERN = re.compile(
    r"-|(?!\w+://)\S+\.(csv|tsv|txt|text|md|jsonl?|ndjson|parquet|conll\w*|iob2?|bio|ann|spacy|xml"
    r"|html?|pdf|docx?|xlsx?|zip|gz|xz|bz2|zst)|(\.{1,2}|~)?/\S+|[\w.-]+/",
    re.IGNORECASE,
)


def extract(
    texts: Annotated[
        list[str] | None,
        typer.Argument(help="The texts to process or, after -i, more input paths.", metavar="TEXT"),
    ] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option("--input", "-i", help="Input files or directories.")
    ] = None,
    model: options.Model = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The output path. Default: stdout.")
    ] = None,
    to: options.TargetFormat = None,
    language: options.Language = None,
    given_entities: Annotated[
        bool,
        typer.Option(
            "--given-entities", help="Keep the input's entities, and predict only relations."
        ),
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option(help="Return only these entity labels, as in PER,ORG.", metavar="LABEL"),
    ] = None,
    relation_labels: Annotated[
        list[str] | None,
        typer.Option(help="Return only these relation labels. '' returns none.", metavar="LABEL"),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The minimum score of an entity or relation, from 0 to 1.")
    ] = None,
    gazetteer: options.Gazetteer = None,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
    precision: options.PrecisionOption = "int8",
    threads: options.Threads = None,
    device: options.InferenceDevice = "cpu",
    ray: Annotated[
        str | None, typer.Option(help="Run on the Ray cluster at this address.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Run NER and relation extraction on texts, files or stdin.

    With -o, run the same command again to resume after an interruption.
    """
    files = [*inputs, *map(Path, texts or ())] if inputs else []
    if not inputs:
        _reject_file_names(texts or [])
    if not texts and not files:
        if sys.stdin.isatty():
            raise OptionError("No input. Pass a text in quotes, or files after -i.")
        files = [STDIN_PATH]
    for file in [*files, gazetteer] if gazetteer else files:
        validate_path_exists(file)  # before the slow work starts
    if ray and (threads or device != "cpu"):
        raise OptionError("--ray runs one model replica per CPU core. Omit --threads and --device.")
    threads = 1 if ray else threads
    target = options.resolve_output(output)
    is_terminal = not isinstance(target, Path) and target.isatty()
    with StderrProgress(show_status=not is_terminal) as progress:
        summary = polyspan.extract(
            files or [Document(text) for text in texts or ()],
            target,
            model=polyspan.load(
                model, precision=precision, threads=threads, device=device, progress=progress
            ),
            to=to or ("text" if is_terminal else None),
            given_entities=given_entities,
            labels=labels and options.split_comma_separated(labels),
            relation_labels=relation_labels and options.split_comma_separated(relation_labels),
            threshold=threshold,
            gazetteer=gazetteer,
            ray=ray,
            reading=options.build_read_options(
                source_format, text_field, language, rename, drop, encoding, tag_names
            ),
            progress=progress,
        )
    _report_counts(summary.documents, summary.bad_records, output)


def convert(
    files: options.Files,
    output: Annotated[
        Path, typer.Argument(help="The output file, a new directory for brat, or - for stdout.")
    ],
    to: options.TargetFormat = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the output file if it exists.")
    ] = False,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
    language: options.Language = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
    covers: Annotated[
        list[str] | None,
        typer.Option(help="The labels that the input annotates, after --rename.", metavar="LABEL"),
    ] = None,
) -> None:
    """Convert texts and annotations to another format."""
    target = options.resolve_output(output)
    with StderrProgress(show_status=target is not sys.stdout) as progress:
        reading = options.build_read_options(
            source_format, text_field, language, rename, drop, encoding, tag_names
        )
        reading = replace(reading, covers=options.split_comma_separated(covers) or None)
        summary = polyspan.convert(
            files, target, to=to, overwrite=overwrite, reading=reading, progress=progress
        )
    _report_counts(summary.documents, summary.bad_records, output)


def _reject_file_names(texts: list[str]) -> None:
    """Raise OptionError if one of `texts` is an existing path, or has the form of a file name."""
    for text in texts:
        # Unlike Path.exists, this is false for "".
        if os.path.exists(text) or _FILE_NAME_PATTERN.fullmatch(text):  # noqa: PTH110
            raise OptionError(
                f"{text!r} looks like a path, but an argument without -i is the text itself. Read "
                f"the file with `polyspan extract -i {shlex.quote(text)}`, or pipe the text in."
            )


def _report_counts(document_count: int, bad_record_count: int, output: Path | None) -> None:
    """Print the counts to stderr, and exit with EXIT_BAD_RECORDS if records were skipped."""
    if output and output != STDIN_PATH:
        print(f"Documents written to {output}: {document_count:,}.", file=sys.stderr)
    if bad_record_count:
        print(f"Bad records skipped: {bad_record_count:,}.", file=sys.stderr)
        raise typer.Exit(EXIT_BAD_RECORDS)
