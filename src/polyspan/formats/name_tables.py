"""Rows of the CSV and TSV files in which users list names: gazetteers and alias tables."""

import csv
import io
from collections.abc import Iterator

from polyspan.core.errors import DataError


def detect_delimiter(text: str) -> str:
    """Return a tab or a semicolon if the first non-blank line of `text` has one, else a comma."""
    first_line = text.lstrip().partition("\n")[0]
    return next((char for char in "\t;" if char in first_line), ",")


def iter_table_rows(text: str, delimiter: str, path: object) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each non-blank row of `text`, split at `delimiter`.

    Invalid CSV syntax raises a DataError that names `path`.
    """
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield reader.line_num, row
    except csv.Error as error:
        raise DataError(f"{path}:{reader.line_num}: {error}. Close the quotation mark.") from None
