"""A gazetteer: known names with their labels, and exact matching of them in text."""

import hashlib
import json
import os
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import regex

from polyspan.core.document import Entity, Span
from polyspan.core.errors import DataError, OptionError
from polyspan.formats.input_stream import open_input_stream
from polyspan.formats.name_tables import detect_delimiter, iter_table_rows
from polyspan.text.layout import mask_layout
from polyspan.text.words import replace_lone_surrogates

if TYPE_CHECKING:
    from ahocorasick_rs import AhoCorasick

_NAME_COLUMNS, _LABEL_COLUMNS = {"name", "text", "entity", "pattern"}, {"label", "type"}
_EQUIVALENT_CHARS = str.maketrans("‘’‐‑–\u00a0\u202f", "''---  ")
_SPACING = regex.compile(r"\u00ad+|\s{2,}|[^\S ]")
_BLOCK_BREAK = regex.compile(r"\t|\n\s*\n|\r[^\S\n]*\r")
_WORD_CHAR = (
    r"[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
)
_INSIDE_WORD = regex.compile(rf"(?<={_WORD_CHAR}){_WORD_CHAR}|\p{{M}}", regex.VERSION1)
_HANGUL = regex.compile(r"\p{Hangul}")
_BLOCK_CHARS = 100_000


class Gazetteer:
    """The names in `labels_by_name`, which are found in text as whole words.

    A name matches as written, in upper case or with a capital first letter, in either Unicode
    normal form, and across a line wrap.
    """

    def __init__(self, labels_by_name: Mapping[str, str]) -> None:
        for name, label in labels_by_name.items():
            if not all(isinstance(value, str) and value.strip() for value in (name, label)):
                raise OptionError(
                    f"The gazetteer maps {name!r:.60} to {label!r:.60}. Expected a name and a "
                    "label, both non-empty strings."
                )
        self._labels_by_name = dict(labels_by_name)
        self.labels = frozenset(self._labels_by_name.values())

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the names and labels, without the cached automaton."""
        return Gazetteer, (self._labels_by_name,)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read the CSV or TSV file at `path`: a name and a label in each row, with any header."""
        with open_input_stream(Path(path)) as stream:
            text = stream.read_text()
        labels_by_name: dict[str, str] = {}
        for line_number, name, label in _parse_rows(text, path):
            if labels_by_name.setdefault(name, label) != label:
                raise DataError(
                    f"{path}:{line_number}: {name!r:.60} has the labels {labels_by_name[name]!r} "
                    f"and {label!r}. Keep one row for each name."
                )
        if not labels_by_name:
            raise DataError(f"{path}: the gazetteer has no names. Add rows such as Oslo,LOC.")
        return cls(labels_by_name)

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for gazetteers with the same names and labels."""
        return hashlib.sha256(json.dumps(sorted(self._labels_by_name.items())).encode()).hexdigest()

    def find_entities(self, text: str) -> list[Entity]:
        """Return the names in `text`, in order and with score 1. The leftmost longest wins."""
        automaton, labels, max_length = self._matcher
        folded, folded_offsets, shifts = _fold_text(mask_layout(replace_lone_surrogates(text)))
        entities, previous_end = [], 0
        for offset in range(0, len(folded), _BLOCK_CHARS):  # bounds the list of overlapping matches
            block = folded[offset : offset + _BLOCK_CHARS + max_length]
            matches = automaton.find_matches_as_indexes(block, overlapping=True)
            for index, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
                start, end = start + offset, end + offset
                if previous_end <= start < offset + _BLOCK_CHARS and _is_at_word_boundaries(
                    folded, (start, end)
                ):
                    previous_end = end
                    first, last = (
                        position + shifts[bisect_right(folded_offsets, position) - 1]
                        for position in (start, end - 1)
                    )
                    entities.append(Entity(first, last + 1, labels[index], score=1.0))
        return entities

    @cached_property
    def _matcher(self) -> tuple[AhoCorasick, list[str], int]:
        """The automaton, the label of each of its patterns, and the longest pattern's length."""
        from ahocorasick_rs import AhoCorasick

        labels_by_pattern: dict[str, str] = {}
        for change_case in (str, lambda name: name[0].upper() + name[1:], str.upper):
            for name, label in self._labels_by_name.items():
                folded = _fold_text(" ".join(replace_lone_surrogates(name).split()))[0] or name
                for form in ("NFC", "NFD"):
                    labels_by_pattern.setdefault(
                        unicodedata.normalize(form, change_case(folded)), label
                    )
        max_length = max(map(len, labels_by_pattern), default=0)
        return AhoCorasick(list(labels_by_pattern)), list(labels_by_pattern.values()), max_length


def _parse_rows(text: str, path: object) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, name and label of each data row of the CSV or TSV `text`.

    An optional header selects the columns. A malformed row raises a DataError that names `path`.
    """
    delimiter = detect_delimiter(text)
    name_column, label_column, column_count = 0, 1, 0
    for line_number, row in iter_table_rows(text, delimiter, path):
        cells = [cell.strip() for cell in row]
        if not column_count:
            column_count, titles = 2, [cell.casefold() for cell in cells]
            name_columns = [index for index, title in enumerate(titles) if title in _NAME_COLUMNS]
            label_columns = [index for index, title in enumerate(titles) if title in _LABEL_COLUMNS]
            if name_columns and label_columns:
                name_column, label_column, column_count = (
                    name_columns[0],
                    label_columns[0],
                    len(cells),
                )
                continue
        cells += [""] * column_count
        name, label = cells[name_column], cells[label_column]
        if not name or not label or any(cells[column_count:]) or "\n" in name:
            raise DataError(
                f"{path}:{line_number}: expected a name and a label, got {row!r:.100}. Write "
                f"rows as in Oslo{delimiter}LOC, and quote a name that contains {delimiter!r}."
            )
        yield line_number, name, label


def _fold_text(text: str) -> tuple[str, list[int], list[int]]:
    """Return `text` with normalized spaces, apostrophes and hyphens, and two lists to map back.

    From the offset `folded_offsets[i]` of the result on, adding `shifts[i]` gives the offset in
    `text`. The tuple is (normalized text, `folded_offsets`, `shifts`).
    """
    folded_offsets, shifts = [0], [0]

    def fold_spacing(match: regex.Match[str]) -> str:
        """Return "", a newline or a space for the spacing `match`, and record the offset shift."""
        replacement = (
            "" if match[0][0] == "\u00ad" else "\n" if _BLOCK_BREAK.search(match[0]) else " "
        )
        shifts.append(shifts[-1] + len(match[0]) - len(replacement))
        folded_offsets.append(match.end() - shifts[-1])
        return replacement

    return _SPACING.sub(fold_spacing, text.translate(_EQUIVALENT_CHARS)), folded_offsets, shifts


def _is_at_word_boundaries(text: str, span: Span) -> bool:
    """Return whether `span` splits no word of `text`. Korean endings may follow a name."""
    start, end = span
    if _INSIDE_WORD.match(text, start):
        return False
    return not _INSIDE_WORD.match(text, end) or bool(_HANGUL.match(text, end))
