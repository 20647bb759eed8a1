"""The command `polyspan graph`."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.extract import EXIT_BAD_RECORDS
from polyspan.cli.progress import StderrProgress
from polyspan.formats.file_discovery import list_files
from polyspan.formats.input_stream import validate_path_exists

# The graph's millions of objects have no cycles, and by default the collector keeps scanning them.
_GC_THRESHOLD = 1_000_000


def graph(
    results: Annotated[
        list[Path],
        typer.Argument(help="The output of `extract`, or annotated files. - is stdin."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .graphml, .gexf, .csv, .parquet or .html file, or a new directory for Neo4j.",
        ),
    ],
    aliases: Annotated[
        Path | None,
        typer.Option(help="A CSV file of aliases and their canonical names.", metavar="FILE"),
    ] = None,
    symmetric: options.Symmetric = None,
    threshold: Annotated[
        float | None, typer.Option(help="The minimum score of a relation, from 0 to 1.")
    ] = None,
    source_format: options.SourceFormat = None,
    encoding: options.Encoding = None,
    language: options.Language = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
) -> None:
    """Merge the entities and relations of many documents into a knowledge graph."""
    from polyspan.graph.output import list_output_paths, validate_graph_output

    input_paths = [*results, aliases] if aliases else results
    for path in input_paths:
        validate_path_exists(path)
    validate_graph_output(output, (file for path in input_paths for file in list_files(path)))
    gc.set_threshold(_GC_THRESHOLD)
    with StderrProgress() as progress:
        merged = polyspan.build_graph(
            results,
            aliases=aliases,
            symmetric=options.split_comma_separated(symmetric),
            threshold=threshold,
            reading=options.build_read_options(
                source_format, None, language, rename, drop, encoding, None
            ),
            progress=progress,
        )
        progress.advance(None, f"Writing {output}")
        polyspan.write_graph(merged, output)
    print(
        f"Written to {', '.join(map(str, list_output_paths(output)))}: {len(merged.nodes):,} nodes "
        f"and {len(merged.edges):,} edges from {merged.document_count:,} documents.",
        file=sys.stderr,
    )
    if merged.bad_record_count:
        print(f"Bad records skipped: {merged.bad_record_count:,}.", file=sys.stderr)
        raise typer.Exit(EXIT_BAD_RECORDS)
