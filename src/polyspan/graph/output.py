"""The choice of an output format by suffix, and atomic writing of its files."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from polyspan.core.errors import OptionError, OutputError, require_extra
from polyspan.core.filesystem import validate_output_path, write_atomically
from polyspan.graph.model import Graph
from polyspan.graph.page import write_page
from polyspan.graph.tables import (
    list_table_paths,
    write_csv_tables,
    write_neo4j_directory,
    write_parquet_tables,
)
from polyspan.graph.xml_formats import write_gexf, write_graphml

_WRITERS_BY_SUFFIX: dict[str, Callable[..., None]] = {
    ".graphml": write_graphml,
    ".gexf": write_gexf,
    ".csv": write_csv_tables,
    ".parquet": write_parquet_tables,
    ".html": write_page,
    ".htm": write_page,
    ".neo4j": write_neo4j_directory,
    "": write_neo4j_directory,
}


def list_output_paths(output_path: Path) -> list[Path]:
    """Return the paths that are written for `output_path`. Raise OptionError for a bad suffix."""
    suffix = output_path.suffix.lower()
    if suffix not in _WRITERS_BY_SUFFIX or output_path.name in ("-", "", ".."):
        raise OptionError(
            f"Invalid output path {output_path}. Expected the suffix .graphml, .gexf, .csv, "
            ".parquet or .html, or a new directory without a suffix for Neo4j."
        )
    if suffix == ".parquet":
        require_extra("parquet", "pyarrow")
    return list_table_paths(output_path) if suffix in (".csv", ".parquet") else [output_path]


def validate_graph_output(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Raise OptionError if `output_path` has no format, or would replace one of `input_paths`."""
    input_paths = list(input_paths)
    for path in list_output_paths(output_path):
        is_directory = _WRITERS_BY_SUFFIX[path.suffix.lower()] is write_neo4j_directory
        validate_output_path(path, input_paths, is_directory=is_directory)


def write_graph_files(graph: Graph, output_path: Path) -> None:
    """Write `graph` in the format of `output_path`. No file is replaced until all are complete."""
    write = _WRITERS_BY_SUFFIX[output_path.suffix.lower()]
    try:
        with ExitStack() as stack:
            paths = [path.resolve() for path in list_output_paths(output_path)]
            write(graph, *(stack.enter_context(write_atomically(path)) for path in paths))
    except OSError as error:
        raise OutputError(
            f"Cannot write {output_path} ({error.strerror or error}). Check the path and the free "
            "space."
        ) from None
