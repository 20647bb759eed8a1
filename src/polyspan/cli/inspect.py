"""The command `polyspan inspect`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.extract import EXIT_BAD_RECORDS
from polyspan.cli.progress import StderrProgress
from polyspan.rendering.terminal import escape_control_characters

if TYPE_CHECKING:
    from polyspan.jobs.corpus_statistics import CorpusStatistics

_MAX_SHOWN_BAD_RECORDS = 10
_MIN_SCRIPT_FRACTION = 0.01  # a script with a smaller fraction of the words is not reported


def inspect(
    files: options.Files,
    backbone: Annotated[
        str | None,
        typer.Option(help="The backbone whose tokenizer is checked. Default: as for train."),
    ] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every skipped annotation and bad record.")
    ] = False,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
    as_json: options.AsJson = False,
) -> None:
    """Show corpus statistics and tokenizer coverage by script."""
    statistics = polyspan.inspect(
        files,
        backbone=backbone,
        every_place=show_all or as_json,
        reading=options.build_read_options(
            source_format, text_field, None, rename, drop, encoding, tag_names
        ),
        progress=StderrProgress(),
    )
    if as_json:
        print(json.dumps(statistics.to_json(), indent=1, ensure_ascii=False))
    else:
        print(escape_control_characters("\n".join(_format_statistics(statistics, show_all))))
    if statistics.bad_records:
        raise typer.Exit(EXIT_BAD_RECORDS)


def _format_statistics(statistics: CorpusStatistics, show_all: bool) -> Iterator[str]:
    """Yield `statistics` as lines of text. `show_all` lists every bad record."""
    yield f"Format: {', '.join(statistics.formats) or 'none'}"
    yield f"Documents: {statistics.documents:,} ({statistics.annotated_documents:,} annotated)"
    yield f"Sentences: {statistics.sentences:,}"
    yield f"Words: {statistics.words:,}"
    for title, counts in (("Entities", statistics.entities), ("Relations", statistics.relations)):
        yield f"{title}: {counts.total():,}"
        yield from (f"  {label}: {count:,}" for label, count in counts.most_common())
    yield f"Cannot be used: {statistics.unusable.counts.total():,}"
    yield from statistics.unusable.format_lines()
    if statistics.bad_records:
        yield f"Bad records: {len(statistics.bad_records):,}"
        shown_errors = statistics.bad_records[: None if show_all else _MAX_SHOWN_BAD_RECORDS]
        yield from (f"  {error}" for error in shown_errors)
    reported_scripts = {
        name: coverage
        for name, coverage in statistics.scripts.items()
        if coverage.share_of_text >= _MIN_SCRIPT_FRACTION
    }
    if reported_scripts:
        yield f"Scripts, as tokenized by {statistics.backbone}:"
    for name, coverage in reported_scripts.items():
        yield (
            f"  {name}: {coverage.share_of_text:.0%} of the words, {coverage.unknown_share:.1%} "
            f"with an unknown piece, {coverage.pieces_per_word:.1f} pieces a word"
        )
    if poor_scripts := [name for name, coverage in reported_scripts.items() if coverage.is_poor]:
        yield (
            f"The backbone's vocabulary covers {' and '.join(poor_scripts)} poorly. Use "
            "cross-lingual word embeddings, which need only raw text and a small dictionary: "
            "see `polyspan vectors --help`."
        )
