"""SemEval-2010 Task 8's layout, which KBP-37 and RELX share: one marked pair in each sentence."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.document_builder import (
    UNTYPED_LABEL,
    DocumentBuilder,
    DocumentOrError,
    RawEntity,
    RawRelation,
    try_build_document,
)

_RECORD = re.compile(r'\s*(?P<id>\d+)\s+"(?P<sentence>.*)"\s*')
_ENTITY_MARKER = re.compile(r"<(e[12])> *(.*?) *</\1>")
_LABEL = re.compile(r"(?P<label>.+?)\s*\(\s*(?P<head>e[12])\s*,\s*(?P<tail>e[12])\s*\)")
_NO_RELATION = ("other", "no_relation")


def is_semeval(head_text: str) -> bool:
    """Return whether `head_text` starts with a number and a quoted sentence that has `<e1>`."""
    first_line = re.split(r"[\r\n]", head_text.lstrip(), maxsplit=1)[0]
    return bool(_RECORD.fullmatch(first_line)) and "<e1>" in first_line


def parse_semeval(
    lines: Iterable[tuple[int, str | DataError]], path: Path
) -> Iterator[DocumentOrError]:
    """Yield a document, or its error, for each sentence in the numbered `lines` of `path`."""
    location = ""
    record_lines: list[str] = []
    for line_number, line in lines:
        if isinstance(line, DataError):
            # The line may be this record's label, or the sentence that the next label belongs to.
            if len(record_lines) > 1:
                yield try_build_document(location, _parse_record, record_lines)
            yield line
            location, record_lines = f"{path}:{line_number}", []
        elif (line := line.strip()) and not line.startswith("Comment"):
            if not location or "<e1>" in line or _RECORD.fullmatch(line):
                if record_lines:
                    yield try_build_document(location, _parse_record, record_lines)
                location, record_lines = f"{path}:{line_number}", [line]
            elif 0 < len(record_lines) < 3:  # a third line already makes the record invalid
                record_lines.append(line)
    if record_lines:
        yield try_build_document(location, _parse_record, record_lines)


def _parse_record(lines: list[str]) -> Document:
    """Return the document of `lines`: a numbered SemEval sentence and, optionally, its label.

    The `<e1>` and `<e2>` markers become its two entities. Raise DataError if it is malformed.
    """
    record = _RECORD.fullmatch(lines[0])
    if not record or len(lines) > 2:
        raise DataError(
            f"expected a number and a sentence in quotes, then a label, and found {lines!r:.80}. "
            "Put each on a separate line."
        )
    sentence = record["sentence"].strip()
    text, entities, offset = "", [], 0
    for marker in _ENTITY_MARKER.finditer(sentence):
        text += sentence[offset : marker.start()]
        entities.append(RawEntity(marker[1], len(text), len(text) + len(marker[2]), UNTYPED_LABEL))
        text, offset = text + marker[2], marker.end()
    text += sentence[offset:]
    if sorted(str(entity.key) for entity in entities) != ["e1", "e2"]:
        raise DataError("the sentence does not mark one pair. Mark <e1>…</e1> and <e2>…</e2>.")
    return DocumentBuilder(
        text, entities, _parse_relations(lines[1]) if lines[1:] else None
    ).build_document(
        id=record["id"], sentences=[(0, len(text))] if text else [], arguments_only=True
    )


def _parse_relations(line: str) -> list[RawRelation]:
    """Return a list with the relation that `line`, such as "Cause-Effect(e2,e1)", states.

    The default direction is e1 to e2. "Other" and "no_relation" give an empty list.
    """
    if line.lower() in _NO_RELATION:
        return []
    if match := _LABEL.fullmatch(line):
        return [RawRelation(match["head"], match["tail"], match["label"])]
    return [RawRelation("e1", "e2", line)]
