"""The graph as tables: CSV and Parquet files, and the CSV files that Neo4j imports."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from polyspan.formats.writers.csv import escape_formula
from polyspan.graph.attributes import (
    EDGE_ATTRIBUTES,
    NODE_ATTRIBUTES,
    Attribute,
    ValueType,
    format_json_value,
    replace_invalid_chars,
)
from polyspan.graph.model import Edge, Graph

_ROW_GROUP_SIZE = 20_000
_NEO4J_ARRAY_DELIMITER = ";"

# `head_id` and `tail_id` refer to the node table, and `edge_id` to the edge table.
_EDGE_COLUMNS: tuple[Attribute[Edge], ...] = (
    Attribute("head", "string", lambda edge: edge.head.name),
    Attribute("label", "string", lambda edge: edge.label),
    Attribute("tail", "string", lambda edge: edge.tail.name),
    Attribute("score", "double", lambda edge: edge.score),
    Attribute("count", "long", lambda edge: edge.count),
    Attribute("document", "string", lambda edge: edge.evidence[0].document_id),
    Attribute("evidence", "string", lambda edge: edge.evidence[0].text),
    Attribute("symmetric", "boolean", lambda edge: edge.is_symmetric),
    Attribute("head_id", "long", lambda edge: edge.head.id),
    Attribute("head_label", "string", lambda edge: edge.head.label),
    Attribute("tail_id", "long", lambda edge: edge.tail.id),
    Attribute("tail_label", "string", lambda edge: edge.tail.label),
)
_EVIDENCE_COLUMNS: dict[str, ValueType] = {
    "edge_id": "long",
    "document": "string",
    "start": "long",
    "end": "long",
    "text": "string",
    "score": "double",
}


class _Table(NamedTuple):
    columns: dict[str, ValueType]
    rows: Iterable[Sequence[Any]]


def list_table_paths(path: Path) -> list[Path]:
    """Return `path`, which is the edge table's, and those of the node and evidence tables."""
    return [path, *(path.with_suffix(f".{name}{path.suffix}") for name in ("nodes", "evidence"))]


def write_csv_tables(graph: Graph, *paths: Path) -> None:
    """Write the tables of `graph` to `paths`, as in `list_table_paths`. No cell is a formula."""
    for table, path in zip(_build_tables(graph), paths, strict=True):
        # Without the byte order mark, Excel assumes a legacy encoding.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerow(table.columns)
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
                [
                    format_json_value(cell) if isinstance(cell, list) else escape_formula(cell)
                    for cell in map(_clean_cell, row)
                ]
                for row in table.rows
            )


def write_parquet_tables(graph: Graph, *paths: Path) -> None:
    """Write the tables of `graph` to `paths`, as in `list_table_paths`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow_types = {
        "string": pa.string(),
        "long": pa.int64(),
        "double": pa.float64(),
        "boolean": pa.bool_(),
        "string[]": pa.list_(pa.string()),
    }
    for table, path in zip(_build_tables(graph), paths, strict=True):
        schema = pa.schema({name: arrow_types[kind] for name, kind in table.columns.items()})
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for rows in batched(table.rows, _ROW_GROUP_SIZE, strict=False):
                columns = [
                    list(map(_clean_cell, column)) if kind.startswith("string") else column
                    for kind, column in zip(
                        table.columns.values(), zip(*rows, strict=True), strict=True
                    )
                ]
                writer.write_table(pa.table(columns, schema=schema))


def write_neo4j_directory(graph: Graph, directory: Path) -> None:
    """Create `directory` with the two files that `neo4j-admin database import` reads.

    They need only its default options, so no field contains a line break, and no array item the
    array delimiter, which cannot be escaped.
    """
    directory.mkdir()
    node_rows = (
        [node.id, *_get_values(node, NODE_ATTRIBUTES), [node.label]] for node in graph.nodes
    )
    edge_rows = (
        [edge.head.id, edge.tail.id, edge.label, *_get_values(edge, EDGE_ATTRIBUTES)]
        for edge in graph.edges
    )
    node_header = ["id:ID", *(f"{name}:{kind}" for name, kind, _ in NODE_ATTRIBUTES), ":LABEL"]
    edge_header = [":START_ID", ":END_ID", ":TYPE"]
    edge_header += (f"{name}:{kind}" for name, kind, _ in EDGE_ATTRIBUTES)
    for name, header, rows in (
        ("nodes.csv", node_header, node_rows),
        ("relationships.csv", edge_header, edge_rows),
    ):
        with (directory / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(header)
            writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_STRINGS)
            writer.writerows(map(_format_neo4j_field, row) for row in rows)


def _build_tables(graph: Graph) -> Iterator[_Table]:
    """Yield the edge table, the node table and the evidence table of `graph`."""
    for elements, attributes in ((graph.edges, _EDGE_COLUMNS), (graph.nodes, NODE_ATTRIBUTES)):
        yield _build_element_table(elements, attributes)
    yield _Table(
        _EVIDENCE_COLUMNS,
        (
            (edge_id, item.document_id, item.start, item.end, item.text, item.score)
            for edge_id, edge in enumerate(graph.edges)
            for item in edge.evidence
        ),
    )


def _build_element_table(elements: Sequence[Any], attributes: Sequence[Attribute[Any]]) -> _Table:
    return _Table(
        {"id": "long", **{name: value_type for name, value_type, _ in attributes}},
        ([index, *_get_values(element, attributes)] for index, element in enumerate(elements)),
    )


def _get_values[Element](element: Element, attributes: Sequence[Attribute[Element]]) -> list[Any]:
    return [attribute.get_value(element) for attribute in attributes]


def _clean_cell(cell: object) -> object:
    """Return `cell` with invalid characters replaced, and as a list if it is a tuple."""
    if isinstance(cell, str):
        return replace_invalid_chars(cell)
    return list(map(replace_invalid_chars, cell)) if isinstance(cell, tuple) else cell


def _format_neo4j_field(value: object) -> object:
    """Return `value` as a field on one line. None gives an empty field, which sets no property."""
    if isinstance(value, list | tuple):
        items = (item.replace(_NEO4J_ARRAY_DELIMITER, "；") for item in value)
        value = _NEO4J_ARRAY_DELIMITER.join(items) or None
    if isinstance(value, str):
        return replace_invalid_chars(value).replace("\r", " ").replace("\n", " ")
    return str(value).lower() if isinstance(value, bool) else value
