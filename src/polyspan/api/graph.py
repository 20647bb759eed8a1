"""The public functions for knowledge graphs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from polyspan.api.inputs import (
    DEFAULT_READ_OPTIONS,
    NULL_PROGRESS,
    DataSource,
    StrPath,
    read_documents,
)
from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError
from polyspan.core.progress import Progress
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader

if TYPE_CHECKING:
    from polyspan.graph.model import Graph


def build_graph(
    documents: DataSource,
    *,
    aliases: StrPath | Mapping[str, str] | None = None,
    symmetric: Collection[str] = (),
    threshold: float | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Graph:
    """Merge the entities and relations of documents into a knowledge graph.

    Invalid records are logged to `progress` and skipped.

    Args:
        documents: Extraction results or annotations: a file or directory, or an iterable of paths
            and documents, which is read once.
        aliases: Canonical names, which take precedence over name matching: the path of a CSV file
            of aliases and canonical names, or a mapping from alias to canonical name.
        symmetric: The undirected relation labels, in addition to `spouse_of` and `sibling_of`.
        threshold: The minimum score of a relation, from 0 to 1. The default keeps all.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        A graph with `nodes` and `edges`. Its `to_networkx` method returns a `MultiDiGraph`.

    Raises:
        DataError: An input is missing, no record can be read, the documents are raw text, or the
            alias file is invalid.
        OptionError: `threshold` or an entry of `aliases` is invalid.
    """
    from polyspan.graph.aliases import AliasTable
    from polyspan.graph.builder import merge_documents

    if threshold is not None and not 0 <= threshold <= 1:
        raise OptionError(f"Invalid threshold={threshold!r}. Expected a score from 0 to 1.")
    if isinstance(aliases, str | PathLike):
        alias_table = AliasTable.from_file(Path(aliases))
    else:
        alias_table = AliasTable.from_mapping(aliases or {})
    bad_record_count, has_entities = 0, False

    def report_bad_record(error: DataError) -> None:
        nonlocal bad_record_count
        bad_record_count += 1
        progress.note(f"Skipped {error}")

    def iter_documents() -> Iterator[Document]:
        nonlocal has_entities
        for document in read_documents(documents, reader):
            has_entities = has_entities or document.entities is not None
            yield document

    reader = DocumentReader(reading, report_bad_record)
    symmetric_labels = {symmetric} if isinstance(symmetric, str) else set(symmetric)
    graph = merge_documents(
        iter_documents(), alias_table, symmetric_labels, threshold or 0, progress
    )
    if bad_record_count and not graph.document_count:
        raise DataError("No record could be read. Pass the output of `polyspan extract`.")
    if graph.document_count and not has_entities:
        raise DataError(
            "The documents are raw text without entities. Run `polyspan extract -i FILES -o "
            "results.jsonl` first, and pass results.jsonl."
        )
    reader.log_summary(progress)
    return replace(graph, bad_record_count=bad_record_count)


def write_graph(graph: Graph, output: StrPath) -> None:
    """Write a graph atomically, in the format that the suffix of `output` selects.

    Args:
        graph: A result of `build_graph`.
        output: A .graphml, .gexf, .csv, .parquet or .html file, which is replaced if it exists, or
            a new directory for Neo4j's importer. For `graph.csv` and `graph.parquet`, the tables
            `graph.nodes` and `graph.evidence` are written beside it, with the same suffix.

    Raises:
        DataError: `graph` was built from no document.
        OptionError: The suffix is unknown, or the directory is not empty.
        OutputError: `output` cannot be written, or `graph` is too large for a page.
        MissingExtraError: Parquet needs the parquet extra, which is not installed.
    """
    from polyspan.graph.output import validate_graph_output, write_graph_files

    validate_graph_output(Path(output), ())
    if not graph.document_count:
        raise DataError(
            f"The input has no documents, so {output} was not written. Check the input."
        )
    write_graph_files(graph, Path(output))
