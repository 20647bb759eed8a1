"""Converting offsets in other units, such as UTF-16, to code points."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from polyspan.core.document import Span

OffsetUnit = Literal["code points", "probably code points", "probably UTF-16"]

ASTRAL_PATTERN = "[\U00010000-\U0010ffff]"  # two units in UTF-16, which browsers count
# No conversion; CRLF that was LF when annotated; LF that was CRLF when annotated.
_LINE_END_PATTERNS = ("", r"\r\n", r"(?<!\r)\n")
# What NFD splits off a character: accents, kana voicing marks, and Hangul vowels and finals.
_DECOMPOSED_MARK = re.compile("[\u0300-\u036f\u3099\u309a\u1161-\u11c2]")
_MAX_GAP_CHARS = 1000


class RawSpan(NamedTuple):
    """A span in the file's unit, with an exclusive `end`."""

    start: int
    end: int
    stored_text: str | None  # the file's copy of the span's text


class OffsetMapper:
    """Maps offsets to code points of `text`.

    In the source offsets, each match of `pattern` counts as two characters, except that CRLF counts
    as one and a decomposed mark as none. `prefix_length` characters, such as a BOM, precede `text`.
    """

    def __init__(self, text: str, pattern: str, prefix_length: int = 0) -> None:
        """Compute the cumulative offset shift after each match of `pattern` in `text`.

        `prefix_length`, such as 1 for a removed BOM, is the initial shift.
        """
        self._source_offsets: list[int] = []
        self._shifts = [prefix_length]
        for match in re.finditer(pattern, text) if pattern else ():
            is_uncounted = match[0] == "\r\n" or _DECOMPOSED_MARK.match(match[0])
            self._shifts.append(self._shifts[-1] + (-1 if is_uncounted else 1))
            self._source_offsets.append(match.end() + self._shifts[-1])

    def __call__(self, start: int, end: int) -> Span:
        """Return the span in code points of the source offsets `start` and `end`."""
        first, last = (
            offset - self._shifts[bisect_right(self._source_offsets, offset)]
            for offset in (start, end)
        )
        return first, last


def repair_offsets(text: str, spans: Sequence[RawSpan], unit: OffsetUnit) -> list[Span | None]:
    """Return each of `spans` in code points of `text`, or None if it cannot be located.

    Offsets may be shifted by UTF-16 units, converted line ends, a BOM or NFD. The conversion that
    matches the stored texts, or else word boundaries, applies. `unit` breaks ties.
    """
    given_spans = [(start, end) for start, end, _ in spans]
    is_verifiable = unit == "code points" or all(span.stored_text for span in spans)
    if is_verifiable and all(
        _matches_stored_text(text, span, raw_span)
        for span, raw_span in zip(given_spans, spans, strict=True)
    ):
        return list(given_spans)

    astral_patterns = (ASTRAL_PATTERN, "") if unit == "probably UTF-16" else ("", ASTRAL_PATTERN)
    # With no stored text to verify against, only the units that browsers use are considered.
    has_stored_text = any(span.stored_text for span in spans)
    # The text may have been converted to NFD after it was annotated.
    mark_patterns = ("", _DECOMPOSED_MARK.pattern) if _DECOMPOSED_MARK.search(text) else ("",)
    mappers = [
        OffsetMapper(text, "|".join(filter(None, patterns)), bom_length)
        for bom_length in (0, 1)[: 1 + has_stored_text]
        for patterns in product(
            mark_patterns, _LINE_END_PATTERNS[: 2 + has_stored_text], astral_patterns
        )
    ]

    def score_mapper(mapper: OffsetMapper) -> int:
        """Return a score for `mapper`: 3 for each span that it maps to its stored text.

        A span with no stored text scores 1 for each edge at a word boundary, unless `unit` is "code
        points".
        """
        return sum(
            _matches_stored_text(text, mapped_span := mapper(span.start, span.end), span)
            * (
                3
                if span.stored_text
                else (unit != "code points") * _count_word_boundaries(text, mapped_span)
            )
            for span in spans
        )

    mappers.sort(key=score_mapper, reverse=True)
    # One document can mix units: a model's pre-annotations, and an annotator's additions.
    return [
        next(
            (
                mapped_span
                for mapper in mappers[: None if span.stored_text else 1]
                if _matches_stored_text(text, mapped_span := mapper(span.start, span.end), span)
            ),
            None,
        )
        for span in spans
    ]


def get_gap_filler(char_count: int) -> str:
    """Return newlines for `char_count` characters that a file omits between two of its texts.

    They keep the file's offsets valid. A gap above `_MAX_GAP_CHARS`, as in an excerpt, becomes one
    blank line, so that a wrong offset cannot make the text huge.
    """
    return "\n" * (char_count if char_count <= _MAX_GAP_CHARS else 2)


def _matches_stored_text(text: str, mapped_span: Span, raw_span: RawSpan) -> bool:
    """Return whether `mapped_span` is a non-empty span of `text` with the text of `raw_span`.

    Whitespace and Unicode normal form are ignored. If `raw_span` stores no text, any text matches.
    """
    start, end = mapped_span
    if not 0 <= start < end <= len(text):
        return False
    stored_text, actual_text = raw_span.stored_text, text[start:end]
    if not stored_text or stored_text == actual_text:
        return True
    # Tools store a line break inside a span as a space or, in Label Studio, as "\n" spelled out.
    forms = (stored_text, re.sub(r"\\[rn]", " ", stored_text))
    return _normalize_span_text(actual_text) in map(_normalize_span_text, forms)


def _normalize_span_text(text: str) -> str:
    """Return `text` in NFC, with all whitespace removed."""
    return unicodedata.normalize("NFC", "".join(text.split()))


def _count_word_boundaries(text: str, span: Span) -> int:
    """Return how many of the two edges of `span` are at the edge of a word in `text`."""
    start, end = span
    edges = (
        (text[start : start + 1], text[start - 1 : start]),
        (text[end - 1 : end], text[end : end + 1]),
    )
    return sum(
        not (inner.isspace() or outer.isalnum() or _DECOMPOSED_MARK.match(outer))
        for inner, outer in edges
    )
