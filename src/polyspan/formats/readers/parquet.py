"""Parquet files, read in batches. Each row is parsed as a JSON record is."""

import base64
import math
from collections.abc import Iterator
from typing import Any

from polyspan.core.errors import DataError, require_extra, summarize_error
from polyspan.formats.input_stream import InputStream
from polyspan.formats.options import ReadOptions
from polyspan.formats.parquet_schema import has_record_schema, parse_row
from polyspan.formats.readers.csv import normalize_column_names
from polyspan.formats.readers.huggingface import name_integer_tags, parse_tag_names
from polyspan.formats.readers.json import LocatedRecord

_BATCH_ROWS = 256


def is_parquet(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, is Parquet's magic number and metadata."""
    return head.startswith(b"PAR1\x15")


def read_parquet_records(
    source: InputStream, options: ReadOptions
) -> Iterator[LocatedRecord | DataError]:
    """Yield (location, JSON record) or an error for each row of the Parquet file `source`.

    Only `source.row_range` is read, if it is set. Integer entity tags get the names in the file's
    metadata, unless `options` gives `tag_names`.
    """
    text_field = options.text_field
    require_extra("parquet", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    # The metadata is at the end, to which a pipe or a compressed file cannot seek.
    is_seekable = source.path.is_file() and source.suffix == source.path.suffix.lower()
    try:
        file = pyarrow.parquet.ParquetFile(
            source.path if is_seekable else pyarrow.BufferReader(source.read_bytes()),
            buffer_size=1 << 20,
            pre_buffer=False,
        )
        names = normalize_column_names(file.schema_arrow.names, text_field)
        is_named_here = not options.tag_names and options.format != "jsonl"
        tag_names = parse_tag_names(file.schema_arrow.metadata) if is_named_here else None
        row_range = source.row_range or range(file.metadata.num_rows)
        batches = _iter_batches(file, row_range)
        is_record_table = has_record_schema(names)
        text_names = {"language", text_field or "text"} & set(names)
        rows = (row for batch in batches for row in _convert_batch(batch.rename_columns(names)))
        for row_number, row in enumerate(rows, start=row_range.start + 1):
            location = f"{source.path} (row {row_number})"
            try:
                _decode_binary_cells(row, text_names, source.encoding or "utf-8")
                record = _convert_to_json(row)
                record = parse_row(record) if is_record_table else record
                yield location, name_integer_tags(record, tag_names) if tag_names else record
            except DataError as error:
                yield DataError(f"{location}: {error}")
    except pyarrow.ArrowException as error:
        raise DataError(
            f"{source.path}: this is not valid Parquet ({summarize_error(error):.80}). Copy "
            "it again."
        ) from None


def _iter_batches(file: Any, row_range: range) -> Iterator[Any]:
    """Yield RecordBatches with the rows in `row_range` of the ParquetFile `file`."""
    group_end = 0
    for group_index in range(file.num_row_groups):
        offset = group_end
        group_end += file.metadata.row_group(group_index).num_rows
        if group_end <= row_range.start:
            continue
        for batch in file.iter_batches(_BATCH_ROWS, [group_index], use_threads=False):
            if offset >= row_range.stop:
                return
            if offset + batch.num_rows > row_range.start:
                yield batch[max(0, row_range.start - offset) : row_range.stop - offset]
            offset += batch.num_rows


def _convert_batch(batch: Any) -> list[dict[str, Any]]:
    """Return the rows of the RecordBatch `batch`, with a DataError for an unconvertible cell."""
    try:
        rows: list[dict[str, Any]] = batch.to_pylist()
    except ValueError, OverflowError:
        return [
            {name: _convert_cell(name, batch[name][index]) for name in batch.schema.names}
            for index in range(batch.num_rows)
        ]
    return rows


def _convert_cell(column_name: str, scalar: Any) -> Any:
    """Return the Arrow `scalar` as a Python value.

    A date or time that Python cannot represent becomes an ISO string. For any other failure, return
    a DataError that names `column_name`.
    """
    from pyarrow import types

    try:
        return scalar.as_py()
    except (ValueError, OverflowError) as error:
        # Python's datetime has neither nanoseconds nor years after 9999, but Arrow formats both.
        if any(
            is_type(scalar.type) for is_type in (types.is_timestamp, types.is_date, types.is_time)
        ):
            return scalar.cast("string").as_py().replace(" ", "T", 1)
        return DataError(
            f"column {column_name!r} has a {scalar.type} that cannot be read "
            f"({summarize_error(error):.80}). Correct the value, or drop the column."
        )


def _decode_binary_cells(row: dict[str, Any], column_names: set[str], encoding: str) -> None:
    """Decode the bytes in the cells `column_names` of `row` in place, or raise DataError.

    Impala and older Spark store strings as binary.
    """
    for name in column_names:
        if isinstance(row[name], bytes):
            try:
                row[name] = row[name].decode(encoding)
            except UnicodeDecodeError:
                raise DataError(
                    f"column {name!r} is not {encoding.upper()}. Name its codec with --encoding."
                ) from None


def _convert_to_json(value: Any) -> Any:
    """Return the cell `value` in JSON types, recursively.

    Raise it if it is a DataError. Bytes become Base64, dates ISO strings, and NaN and infinities
    None.
    """
    match value:
        case DataError():
            raise value
        case dict():
            return {name: _convert_to_json(item) for name, item in value.items()}
        case list() | tuple():
            return list(map(_convert_to_json, value))
        case float():
            return value if math.isfinite(value) else None
        case bytes():
            return base64.b64encode(value).decode()
        case str() | int() | None:
            return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
