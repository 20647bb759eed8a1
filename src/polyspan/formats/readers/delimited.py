"""Rows of delimited text, in which a quotation mark is either CSV syntax or part of a cell."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_LINE_CHARS
from polyspan.formats.input_stream import UndecodableLineError

NumberedLine = tuple[int, str | DataError]

_SAMPLE_CHARS = 1 << 20
_MAX_ROW_LINES = 5_000_000  # bounds the memory that an unclosed quote takes
_DIGIT = re.compile(r"\d")


def get_line_text(line: str | DataError) -> str:
    """Return `line` if it is a string, or else the text that stands in for the error.

    That is the surrogate-escaped text of an undecodable line, and a newline for any other error.
    """
    if isinstance(line, UndecodableLineError):
        return line.text
    return line if isinstance(line, str) else "\n"


def read_sample(lines: Iterator[NumberedLine]) -> list[NumberedLine]:
    """Consume and return about a million characters of `lines`."""
    sample, char_count = [], 0
    while char_count < _SAMPLE_CHARS and (line := next(lines, None)):
        sample.append(line)
        char_count += len(get_line_text(line[1]))
    return sample


class _Row(NamedTuple):
    lines: list[NumberedLine]
    cells: list[str]
    is_literal: bool  # its quotation marks are not valid CSV syntax


class RowParser:
    """Splits lines at `delimiter` into rows, which should have `column_count` cells.

    With `is_spaced`, the spaces after a delimiter are no part of a cell.
    """

    def __init__(self, delimiter: str, column_count: int, *, is_spaced: bool) -> None:
        """Store `delimiter` and the expected `column_count`.

        With `is_spaced`, the spaces after a delimiter are skipped.
        """
        self._delimiter = delimiter
        self._column_count = column_count
        self._is_spaced = is_spaced
        self._is_unquoted = False

    def parse_rows(
        self, lines: Iterable[NumberedLine]
    ) -> Iterator[tuple[int, list[str] | DataError]]:
        """Yield the first line number of each row in `lines`, with its cells or a line's error."""
        lines = iter(lines)
        if self._delimiter == "\t":
            # Spreadsheets quote TSV cells as in CSV. Databases and scripts never quote them.
            sample = read_sample(lines)
            self._is_unquoted = sum(map(self._score_quoting, self._split_rows(iter(sample)))) < 0
            lines = chain(sample, lines)
        for row in self._split_rows(lines):
            errors = (line for _, line in row.lines if isinstance(line, DataError))
            yield row.lines[0][0], next(errors, None) or row.cells

    def _score_quoting(self, row: _Row) -> int:
        """Return 1 if `row` shows CSV quoting, -1 if its quotes are literal text, or else 0."""
        if row.is_literal:
            return -1
        raw_cells = self._split_literally(row.lines[0])
        if len(row.lines) > 1 or len(raw_cells) != len(row.cells):
            return 1
        pairs = [pair for pair in zip(raw_cells, row.cells, strict=True) if '"' in pair[1]]
        return 0 if not pairs else -1 if any(raw == cell for raw, cell in pairs) else 1

    def _split_rows(self, lines: Iterator[NumberedLine]) -> Iterator[_Row]:
        """Yield the rows of `lines`, parsed as CSV, in which a quoted cell may span lines.

        A line whose quotes are invalid CSV or literal text is one row, split at every delimiter.
        """
        pending: deque[NumberedLine] = deque()
        # A quote that opens before this line number would reach the state in which an earlier one
        # failed. Skipping that lookahead keeps the time linear.
        failure_line_number = -1

        def feed_lines(row_lines: list[NumberedLine]) -> Iterator[str]:
            """Yield the text of each pending, then unread, line, and append it to `row_lines`.

            Stop at the size limit of a row, or at a line before `failure_line_number`.
            """
            char_count = 0
            while line := (pending.popleft() if pending else next(lines, None)):
                row_lines.append(line)
                yield (text := get_line_text(line[1]))
                char_count += len(text)
                is_too_long = char_count > MAX_LINE_CHARS or len(row_lines) >= _MAX_ROW_LINES
                if is_too_long or line[0] < failure_line_number:
                    return

        while True:
            row_lines: list[NumberedLine] = []
            reader = csv.reader(
                feed_lines(row_lines),
                delimiter=self._delimiter,
                skipinitialspace=self._is_spaced,
                strict=True,
            )
            try:
                cells = next(reader, None)
            except csv.Error:
                cells = None
            if not row_lines:
                return
            if cells is not None and not self._has_literal_quotes(row_lines):
                yield _Row(row_lines, cells, is_literal=False)
                continue
            failure_line_number = max(failure_line_number, row_lines[-1][0])
            pending.extendleft(reversed(row_lines[1:]))
            yield _Row(row_lines[:1], self._split_literally(row_lines[0]), is_literal=True)

    def _has_literal_quotes(self, lines: list[NumberedLine]) -> bool:
        """Return whether the quotes in `lines`, which parse as one CSV row, are ordinary text.

        The evidence is that the lines look like complete rows when split at every delimiter.
        """
        if self._column_count == 1 or (len(lines) == 1 and not self._is_unquoted):
            return False
        first_row = self._split_literally(lines[0])
        if len(first_row) != self._column_count or len(lines) == 1:
            return len(first_row) == self._column_count
        # The key column is the first one that does not open the quote.
        key_index = int(first_row[0].startswith('"'))
        rows = (self._split_literally(line) for line in lines)
        keys = [
            row[key_index] if len(row) == self._column_count else None for row in rows if any(row)
        ]
        if self._delimiter != "\t":  # common inside cells, so only a running number is evidence
            numbers = [int(key) for key in keys if key and key.isdecimal() and len(key) < 20]
            return len(keys) == len(numbers) > 2 and all(b == a + 1 for a, b in pairwise(numbers))
        has_digit = bool(_DIGIT.search(first_row[key_index]))
        row_count = sum(
            self._is_unquoted or bool(_DIGIT.search(key)) == has_digit for key in keys[1:] if key
        )
        return 2 * row_count > len(keys) - 1

    def _split_literally(self, line: NumberedLine) -> list[str]:
        """Return the cells of `line`, split at every delimiter, with quotes as ordinary text."""
        cells = get_line_text(line[1]).rstrip("\r\n").split(self._delimiter)
        return [cell.lstrip(" ") for cell in cells] if self._is_spaced else cells
