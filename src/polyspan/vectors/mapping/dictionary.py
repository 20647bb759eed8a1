"""Reading of bilingual dictionaries, and lookup of their word pairs in embedding tables."""

import csv
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polyspan.core.errors import DataError
from polyspan.formats.input_stream import open_input_stream, split_lines
from polyspan.vectors.table import Vectors

IndexPairs = NDArray[np.int64]
"""An array [pairs, 2] of a target word's row index and its translation's source row index."""

_SENSE_SEPARATOR_PATTERN = re.compile(r"\s*[;,|/]\s*")
_SAMPLE_LINE_COUNT = 200
_COLUMN_NAME_PATTERN = re.compile(r"source|target|src|tgt|trg|word|translation|english|en")


@dataclass(frozen=True)
class BilingualDictionary:
    """The distinct `pairs` [pairs, 2] of a dictionary in which both words have a vector.

    `given_pair_count` and `target_word_count` describe the input, including dropped entries.
    `dropped_counts` counts these by reason. `was_swapped` means that the source language was in the
    first column.
    """

    pairs: IndexPairs
    given_pair_count: int
    target_word_count: int
    dropped_counts: Counter[str]
    was_swapped: bool

    def format_summary(self) -> str:
        """Return a message with the number of usable pairs and the reasons for dropped ones."""
        reasons = "".join(f"; {count:,} {reason}" for reason, count in self.dropped_counts.items())
        order_note = " Its first column is the source language." if self.was_swapped else ""
        return (
            f"{len(self.pairs):,} of {self.given_pair_count:,} pairs are usable, for "
            f"{len(np.unique(self.pairs[:, 0])):,} target words{reasons}.{order_note}"
        )


def read_word_pairs(path: Path, encoding: str | None = None) -> list[tuple[str, str]]:
    """Read the (word, translation) pairs in the dictionary file `path`, decoded with `encoding`.

    The delimiter is detected, and comments, a header and tag columns are skipped. An entry that
    lists alternatives gives a pair for each. A line that cannot be split into two entries yields a
    pair whose second word is empty.
    """
    with open_input_stream(path, encoding) as source:
        lines = [line.strip() for line in split_lines(source.read_text())]
    lines = [line for line in lines if line and not line.startswith(("# ", "sep="))]
    sample = lines[:_SAMPLE_LINE_COUNT]
    delimiter = next(
        (
            candidate
            for candidate in "\t;,=|"
            if 2 * sum(candidate in line for line in sample) > len(sample)
        ),
        None,
    )
    rows = [_split_cells(line, delimiter) for line in lines]
    header = next((row for row in rows if len(row) > 1), [])
    if delimiter and any(_COLUMN_NAME_PATTERN.fullmatch(cell.lower()) for cell in header):
        rows = rows[rows.index(header) + 1 :]
    tag_columns = _find_tag_columns(rows)
    rows = [
        [cell for column_index, cell in enumerate(row) if cell and column_index not in tag_columns]
        for row in rows
    ]
    return [pair for row in rows for pair in _iter_sense_pairs(row, delimiter)]


def build_dictionary(
    word_pairs: Sequence[tuple[str, str]], source: Vectors, target: Vectors
) -> BilingualDictionary:
    """Return the distinct (target row, source row) of `word_pairs`, with counts of dropped pairs.

    Either language may come first: the order in which the words rank higher in `source` and
    `target` is chosen. Raise DataError if no pair has both vectors.
    """
    complete_pairs = [pair for pair in word_pairs if all(pair)]
    first_words, second_words = (
        [first for first, _ in complete_pairs],
        [second for _, second in complete_pairs],
    )
    unswapped_cost = _sum_log_ranks(first_words, target) + _sum_log_ranks(second_words, source)
    was_swapped = (
        _sum_log_ranks(first_words, source) + _sum_log_ranks(second_words, target) < unswapped_cost
    )
    dropped_counts = Counter(
        {"lines are not two words or phrases": len(word_pairs) - len(complete_pairs)}
    )
    index_pairs: dict[tuple[int, int], None] = {}
    for pair in complete_pairs:
        word, translation = pair[::-1] if was_swapped else pair
        target_index, source_index = (
            _find_word_index(word, target),
            _find_word_index(translation, source),
        )
        if target_index is None or source_index is None:
            missing_word = word if target_index is None else translation
            dropped_counts[
                f"have a {'phrase' if ' ' in missing_word else 'word'} with no vector"
            ] += 1
        elif (target_index, source_index) in index_pairs:
            dropped_counts["are repeated"] += 1
        else:
            index_pairs[target_index, source_index] = None
    if not index_pairs:
        raise DataError(
            f"None of the dictionary's {len(word_pairs):,} pairs has a vector for both words. "
            "Expected a word and its translation on each line, in the languages of the vectors."
        )
    target_word_count = len(
        {word.casefold() for word in (second_words if was_swapped else first_words)}
    )
    return BilingualDictionary(
        np.array(list(index_pairs)),
        len(word_pairs),
        target_word_count,
        +dropped_counts,
        was_swapped,
    )


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    """Split `line` at `delimiter`, respecting CSV quotes, or at whitespace if it is None.

    Whitespace in a cell is stripped and collapsed.
    """
    if delimiter is None:
        return line.split()
    is_quoted = line.count('"') > 1 and line.count('"') % 2 == 0
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    is_quoted &= len(line) < csv.field_size_limit()
    cells = next(reader) if is_quoted else line.split(delimiter)
    return [" ".join(cell.split()) for cell in cells]


def _find_tag_columns(rows: list[list[str]]) -> set[int]:
    """Return the indices, from 2, of columns of `rows` in which under half the values are distinct.

    Such a column holds tags, such as parts of speech, and not translations.
    """
    columns: defaultdict[int, list[str]] = defaultdict(list)
    for row in rows:
        for column_index, cell in enumerate(row[2:], start=2):
            columns[column_index] += [cell] * bool(cell)
    return {
        column_index for column_index, cells in columns.items() if len(cells) > 2 * len(set(cells))
    }


def _iter_sense_pairs(cells: list[str], delimiter: str | None) -> Iterator[tuple[str, str]]:
    """Yield each pair of an alternative in the first of `cells` and one in a later cell.

    Alternatives are separated by any of ";,|/". Of three or more cells, numeric ones are dropped. A
    single cell, or more than two with no `delimiter`, yields the joined cells and "".
    """
    # Drop numeric columns, such as frequencies, confidence scores and row numbers.
    if len(cells) > 2:
        cells = [cell for cell in cells if not re.fullmatch(r"[\d.,]+", cell)]
    if len(cells) < 2 or (delimiter is None and len(cells) > 2):
        if cells:
            yield " ".join(cells), ""
        return
    first_senses, *other_cells = (
        [sense for sense in _SENSE_SEPARATOR_PATTERN.split(cell) if sense] or [cell]
        for cell in cells
    )
    yield from (
        (first, other) for first in first_senses for senses in other_cells for other in senses
    )


def _find_word_index(word: str, vectors: Vectors) -> int | None:
    """Return the row index of `word` in `vectors`, ignoring case, or None if it is missing.

    A phrase matches if the table has it as a single token, or if it is "to" and a known verb.
    """
    casefolded = unicodedata.normalize("NFC", word).casefold()
    forms = (
        casefolded,
        *(casefolded.replace(" ", separator) for separator in "_\xa0-"),
        casefolded.removeprefix("to "),
    )
    return next(
        (
            vectors.casefolded_word_to_index[form]
            for form in forms
            if form in vectors.casefolded_word_to_index
        ),
        None,
    )


def _sum_log_ranks(words: Iterable[str], vectors: Vectors) -> float:
    """Return the sum of the log frequency ranks of `words` in `vectors`. Unknown is rank 10**7."""
    indices = (_find_word_index(word, vectors) for word in words)
    return sum(math.log(10_000_000 if index is None else index + 1) for index in indices)
