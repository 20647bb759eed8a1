"""Parquet, with a row for each document."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from polyspan.core.document import Document
from polyspan.core.errors import require_extra
from polyspan.formats.jsonl import format_json
from polyspan.formats.parquet_schema import build_row, build_schema
from polyspan.formats.writers.base import DocumentWriter

_ROW_GROUP_CHARS = 1 << 22  # of JSON; this bounds the memory


class ParquetWriter(DocumentWriter):
    """Spools the rows as JSON Lines, and converts them when all are written.

    A Parquet file is unreadable until its footer is written, so it could not be resumed.
    """

    requires_path = True

    def __init__(self, suffix: str = "", *, color: bool = False) -> None:
        """Initialize the writer, or raise an error if pyarrow is not installed."""
        require_extra("parquet", "pyarrow")
        super().__init__(suffix, color=color)

    def format_document(self, document: Document, document_number: int) -> str:
        """Return the Parquet row of `document` as a line of JSON, which `finalize` converts."""
        return _format_json_row(document)

    def finalize(self, data_path: Path, staging_path: Path) -> Path:
        """Convert the JSON lines in `data_path` to Parquet at `staging_path`, and return that."""
        with data_path.open(encoding="utf-8", newline="\n") as lines:
            _write_rows(lines, staging_path)
        return staging_path


def write_parquet(documents: Iterable[Document], path: Path) -> None:
    """Write `documents` to the Parquet file `path`, holding a single row group in memory."""
    _write_rows(map(_format_json_row, documents), path)


def _format_json_row(document: Document) -> str:
    """Return the Parquet row of `document` as a line of JSON."""
    return format_json(build_row(document)) + "\n"


def _write_rows(json_lines: Iterable[str], path: Path) -> None:
    """Write `json_lines`, a row each, to the Parquet file `path`, and sync it to disk."""
    import pyarrow
    import pyarrow.parquet

    schema = build_schema()
    with path.open("wb") as file:
        with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            rows, char_count = [], 0
            for line in json_lines:
                rows.append(json.loads(line))
                if (char_count := char_count + len(line)) >= _ROW_GROUP_CHARS:
                    writer.write_table(pyarrow.Table.from_pylist(rows, schema))
                    rows, char_count = [], 0
            if rows:
                writer.write_table(pyarrow.Table.from_pylist(rows, schema))
        file.flush()
        os.fsync(file.fileno())
