"""CSV and TSV with a column of texts, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_LINE_CHARS
from polyspan.formats.document_builder import DocumentOrError, try_build_document
from polyspan.formats.input_stream import STDIN_PATH, InputStream
from polyspan.formats.options import ReadOptions
from polyspan.formats.readers.delimited import RowParser, get_line_text, read_sample
from polyspan.formats.record_fields import RecordFields

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\uffff"  # a lone column is saved with its commas or semicolons unquoted
MAX_HEADER_ROW = 20
_SAMPLE_ROW_COUNT = 20
_COLUMN_NAME = re.compile(r"[^\W\d][\w.:#()/ -]{0,39}")


class _Header(NamedTuple):
    width: int
    delimiter: str
    last_line_number: int
    names: list[str]
    is_spaced: bool  # typed as "id, text", so that the space after a comma is no part of a cell


def normalize_column_names(names: Sequence[str], text_field: str | None) -> list[str]:
    """Return `names` made distinct and non-empty.

    "id", "language" and `text_field` are matched in any case, and get their expected spelling.
    """
    expected_names = {name.casefold(): name for name in ("id", "language", text_field or "text")}
    normalized_names: list[str] = []
    for column_number, raw_name in enumerate(names, start=1):
        name = raw_name.strip() or f"column_{column_number}"
        name = expected_names.get(name.casefold(), name)
        while name in normalized_names:
            name += f"_{column_number}"
        normalized_names.append(name)
    return normalized_names


def is_csv(source: InputStream, options: ReadOptions) -> bool:
    """Return whether `source` has the suffix .csv, or starts with a header followed by rows.

    The header must name the text column, unless standard input or `options.text_field` makes a
    table likely. `read_csv` then reports that the column is missing.
    """
    if source.suffix == ".csv":
        return True
    head_text, text_field = source.head_text, options.text_field
    is_stdin = source.path == STDIN_PATH
    lines = io.StringIO(head_text, newline="").readlines()
    header = _find_header(head_text, text_field)
    if header is None and (is_stdin or text_field):
        header = _find_textless_header(lines)
    if header is None:
        return False
    body = lines[header.last_line_number :]
    if header.width == 1:
        is_heading = header.names != [text_field or "text"] and not all(map(str.strip, body))
        return header.last_line_number == 1 and bool(body) and not is_heading
    parser = RowParser(header.delimiter, header.width, is_spaced=header.is_spaced)
    rows = (row for _, row in parser.parse_rows(enumerate(body)) if isinstance(row, list) and row)
    matches = [len(row) == header.width for row in islice(rows, _SAMPLE_ROW_COUNT)]
    if header.is_spaced:  # prose, too, has a space after each comma, and a Markdown table after "|"
        names = [name.strip().casefold() for name in header.names]
        if not all(names) or any(map(str.strip, lines[: header.last_line_number - 1])):
            return False
        if "id" not in names and not (all(matches) and all(map(str.isidentifier, names))):
            return False
    return bool(matches) and 2 * sum(matches) >= len(matches)


def _find_textless_header(lines: list[str]) -> _Header | None:
    """Return the first of `lines` as a header, if a delimiter splits it into column names.

    It needs no text column, but two or more names, none of which starts with a space. Otherwise
    return None.
    """
    for delimiter in _DELIMITERS:
        names = [name.strip('"') for name in "".join(lines[:1]).rstrip("\r\n").split(delimiter)]
        # pandas leaves its index column unnamed.
        if len(names) > 1 and all(map(_COLUMN_NAME.fullmatch, names[not names[0] :])):
            return _Header(len(names), delimiter, 1, names, is_spaced=False)
    return None


def read_csv(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield a document, or an error, for each row of the CSV or TSV file `source`.

    The delimiter and the header row are detected. `options.text_field` names the text column, and
    DataError is raised if it is missing.
    """
    text_field = options.text_field
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    lines = source.iter_lines()
    first_lines = read_sample(islice(lines, 3 * MAX_HEADER_ROW))
    head_text = "".join(get_line_text(line) for _, line in first_lines)
    header = _find_header(head_text, text_field)
    for _, line in (
        first_lines[header.last_line_number - 1 : header.last_line_number]
        if header
        else first_lines[:1]
    ):
        if isinstance(line, DataError):
            raise line
    if not head_text.strip():
        return
    if header is None:
        raise DataError(
            f"{source.path}: no column is named {text_field or 'text'!r}; the file starts "
            f"{head_text.strip().splitlines()[0]!r:.100}. Name the column with --text-field, or "
            "add a header row."
        )
    parser = RowParser(header.delimiter, header.width, is_spaced=header.is_spaced)
    rows = parser.parse_rows(chain(first_lines[header.last_line_number :], lines))
    yield from read_rows(str(source.path), header.names, rows, text_field, header.delimiter)


def read_rows(
    location: str,
    header_names: list[str],
    rows: Iterable[tuple[int, list[str] | DataError]],
    text_field: str | None,
    delimiter: str = ",",
) -> Iterator[DocumentOrError]:
    """Yield a document, or an error, for each of the numbered `rows` of the table at `location`.

    Blank rows and repeated headers are skipped. `header_names` must include `text_field`.
    `delimiter` is quoted in error messages.
    """
    names = normalize_column_names(header_names, text_field)
    text_name = text_field or "text"
    if sum(name.strip().casefold() == text_name.casefold() for name in header_names) > 1:
        raise DataError(f"{location}: two columns are named {text_name!r}. Rename one of them.")
    for row_number, row in rows:
        if isinstance(row, DataError):
            yield row
        elif any(map(str.strip, row)) and row != header_names:  # joined files repeat the header
            yield try_build_document(
                f"{location}:{row_number}",
                _parse_row,
                row,
                names,
                header_names,
                text_name,
                delimiter,
            )


def _parse_row(
    row: list[str], names: list[str], header_names: list[str], text_name: str, delimiter: str
) -> Document:
    """Return the document whose text is in the column `text_name` of `row`.

    Other columns give its ID, language and extra fields. `names` are the normalized `header_names`.
    Raise DataError, which quotes `delimiter`, if `row` has surplus cells or no text cell.
    """
    if any(map(str.strip, row[len(names) :])) or len(row) <= names.index(text_name):
        raise DataError(
            f"the row has {len(row)} cells, and the header {len(names)}. Put quotes around a text "
            f"that holds {delimiter!r} or a line break, and double the quotes inside it."
        )
    cells = zip_longest(names, header_names, row[: len(names)], fillvalue="")
    fields = RecordFields(
        {name: cell for name, raw_name, cell in cells if raw_name.strip() or cell.strip()}
    )
    return Document(
        fields.pop_text(text_name),
        id=(fields.pop_optional("id", str) or "").strip() or None,
        language=(fields.pop_optional("language", str) or "").strip() or None,
        extra=fields.get_extra_fields(),
    )


def _find_header(head_text: str, text_field: str | None) -> _Header | None:
    """Return the header row in `head_text`, the start of a CSV file, or None.

    It is the first row with a cell `text_field`, by default "text", in any case, split at the
    delimiter that gives the most columns.
    """
    text_name = (text_field or "text").casefold()
    lines = io.StringIO(head_text, newline="").readlines()
    headers = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for row in islice(reader, MAX_HEADER_ROW):
                if text_name in (cell.strip().casefold() for cell in row):
                    actual_delimiter = delimiter if len(row) > 1 else _NO_DELIMITER
                    is_spaced = f"{actual_delimiter} " in lines[reader.line_num - 1]
                    headers.append(
                        _Header(len(row), actual_delimiter, reader.line_num, row, is_spaced)
                    )
                    break
    return min(headers, key=lambda header: (header.last_line_number, -header.width), default=None)
