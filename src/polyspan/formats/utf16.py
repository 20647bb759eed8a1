"""A record's offsets in UTF-16 code units, as JavaScript, Java and C# count them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any

from polyspan.core.errors import DataError
from polyspan.formats.jsonl import parse_evidence, parse_page_spans
from polyspan.formats.offsets import ASTRAL_PATTERN

Record = Mapping[str, Any]


def convert_offsets_to_utf16(record: Record) -> dict[str, Any]:
    """Return a copy of `record` with its offsets converted from code points to UTF-16 units."""
    text = _get_text(record)
    astral_offsets = _find_astral_offsets(text)
    return _map_offsets(
        record, lambda offset: offset + bisect_left(astral_offsets, offset), len(text)
    )


def convert_offsets_from_utf16(record: Record) -> dict[str, Any]:
    """Return a copy of `record` with its offsets converted from UTF-16 units to code points.

    Raise DataError for an offset inside a surrogate pair. A value that is not a number is left
    for `from_record` to reject.
    """
    text = _get_text(record)
    pair_starts = [offset + index for index, offset in enumerate(_find_astral_offsets(text))]

    def convert_offset(offset: int) -> int:
        """Return the UTF-16 `offset` in code points. Raise DataError inside a surrogate pair."""
        pair_count = bisect_left(pair_starts, offset)
        if pair_count and pair_starts[pair_count - 1] == offset - 1:
            raise DataError(f"the offset {offset} divides a character. Count UTF-16 units from 0.")
        return offset - pair_count

    return _map_offsets(record, convert_offset, len(text) + len(pair_starts))


def _get_text(record: Record) -> str:
    """Return the field "text" of `record`, or "" if it is not a string."""
    return text if isinstance(text := record.get("text"), str) else ""


def _find_astral_offsets(text: str) -> list[int]:
    """Return the offsets in `text` of the characters that take two UTF-16 units."""
    return [match.start() for match in re.finditer(ASTRAL_PATTERN, text)]


def _map_offsets(
    record: Record, convert_offset: Callable[[int], int], text_length: int
) -> dict[str, Any]:
    """Return a copy of `record` with `convert_offset` applied to each character offset.

    These are in entities, words, sentences, page spans and relations' evidence. The last two are
    converted only if they are valid for `text_length`, which is in the source unit.
    """

    def convert_value(value: Any) -> Any:
        """Return `value` converted as an offset if it is a number, and otherwise unchanged."""
        return convert_offset(value) if type(value) in (int, float) else value

    def convert_span(span: Any) -> Any:
        """Return `span`, a pair or an object with "start" and "end", with converted offsets."""
        if isinstance(span, dict):
            return span | {key: convert_value(span[key]) for key in ("start", "end") if key in span}
        return list(map(convert_value, span)) if isinstance(span, list | tuple) else span

    def convert_relation(relation: Any) -> Any:
        """Return `relation` with the offsets of its "evidence" converted, if that is valid."""
        if isinstance(relation, dict) and parse_evidence(relation.get("evidence"), text_length):
            return relation | {"evidence": list(map(convert_span, relation["evidence"]))}
        return relation

    converters = dict.fromkeys(("entities", "words", "sentences"), convert_span)
    if parse_page_spans(record.get("page_spans"), text_length):
        converters["page_spans"] = convert_span
    return dict(record) | {
        name: list(map(convert_item, record[name]))
        for name, convert_item in (converters | {"relations": convert_relation}).items()
        if isinstance(record.get(name), list | tuple)
    }
