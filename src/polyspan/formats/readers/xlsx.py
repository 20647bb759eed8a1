"""The visible sheets of an Excel workbook, as rows of strings."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import IO, NamedTuple

from polyspan.core.errors import DataError, summarize_error
from polyspan.formats.readers.archive import (
    convert_zip_errors,
    open_office_package,
)
from polyspan.formats.readers.blocks import Boundary, ExtractedText, TextBuilder, prefix_errors

MAX_SHEET_CELLS = 20_000_000

_BLOCK_BYTES = 1 << 20
# The start tag of a row or a cell: its name, its optional reference, and whether it is empty.
_POSITION_TAG = re.compile(
    rb"""<(?:\w+:)?(row|c)(?=[\s/>])
    (?:[^<>]*?\sr\s*=\s*["']([A-Za-z]{0,9})(\d{1,15})["'])?[^<>]*?(/?)>""",
    re.VERBOSE,
)


class Sheet(NamedTuple):
    """A worksheet's `name`, and its non-empty `rows`, each with its 1-based row number."""

    name: str
    rows: Iterator[tuple[int, list[str]]]


def read_sheets(data: bytes, location: str) -> Iterator[Sheet]:
    """Yield the visible sheets of the XLSX file `data`. Error messages start with `location`."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with _convert_errors(location):
        _validate_sheet_sizes(open_office_package(data, ".xlsx"))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet:
            with _convert_errors(location):
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            if sheet.start is not None:
                yield Sheet(metadata.name, _format_rows(sheet.iter_rows(), location))


def join_cells(rows: Iterable[list[str]]) -> ExtractedText:
    """Return `rows` as text, with a tab between cells and a blank line between rows."""
    builder = TextBuilder()
    for row in rows:
        for cell in filter(None, row):
            builder.add_preformatted(cell)
            builder.add_boundary(Boundary.CELL)
        builder.add_boundary(Boundary.ROW)
    return ExtractedText(builder.get_text())


@contextmanager
def _convert_errors(location: str) -> Iterator[None]:
    """Raise calamine's errors and OSError as DataError. Prefix `location` to every DataError."""
    from python_calamine import CalamineError

    try:
        with prefix_errors(location):
            yield
    except BaseException as error:
        # A Rust panic is a BaseException of a class that cannot be imported.
        if isinstance(error, CalamineError | OSError) or type(error).__name__ == "PanicException":
            raise DataError(
                f"{location}: the workbook is corrupt ({summarize_error(error)}). "
                "Open it and save it as .xlsx."
            ) from None
        raise


def _format_rows(
    rows: Iterable[Iterable[object]], location: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number and the cells as strings of each non-blank row in `rows`.

    Workbook errors are raised as DataError at `location`.
    """
    with _convert_errors(location):
        for row_number, row in enumerate(rows, start=1):
            cells = list(map(_format_cell, row))
            if any(map(str.strip, cells)):
                yield row_number, cells


def _format_cell(value: object) -> str:
    """Return the cell `value` as text.

    A boolean is TRUE or FALSE, a float has 15 significant digits, and a time of midnight is
    omitted.
    """
    match value:
        case str():
            return value
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"  # Excel's precision
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
    return str(value)


def _validate_sheet_sizes(archive: zipfile.ZipFile) -> None:
    """Raise DataError if the used range of a sheet in `archive` exceeds `MAX_SHEET_CELLS`.

    calamine allocates every cell of the range.
    """
    for member in archive.infolist():
        with convert_zip_errors(), archive.open(member) as stream:
            row_count, column_count = _measure_used_range(stream)
        if row_count * column_count > MAX_SHEET_CELLS:
            raise DataError(
                f"{member.filename} spans {row_count:,} rows and {column_count:,} columns, and the "
                f"limit is {MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
            )


def _measure_used_range(stream: IO[bytes]) -> tuple[int, int]:
    """Return the last row number and column number that have content in the sheet `stream`."""
    row = column = last_row = last_column = 0
    remainder = b""
    while block := stream.read(_BLOCK_BYTES):
        tags, _, remainder = (remainder[-_BLOCK_BYTES:] + block).rpartition(b">")
        for name, letters, digits, is_empty in _POSITION_TAG.findall(tags + b">"):
            if name == b"row":  # without a reference, an element follows the previous element
                row, column = int(digits or row + 1), 0
                continue
            column = _parse_column_name(letters) or column + 1
            if not is_empty:
                last_row, last_column = max(last_row, int(digits or row)), max(last_column, column)
    return last_row, last_column


def _parse_column_name(name: bytes) -> int:
    """Return the 1-based number of the column `name`, such as 27 for AA, or 0 if it is empty."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, name.upper(), 0)
