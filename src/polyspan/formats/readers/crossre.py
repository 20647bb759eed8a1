"""CrossRE (Bassignana and Plank, 2022) and DyGIE++, whose layout it adapts. Ends are inclusive."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from polyspan.core.document import Document
from polyspan.formats.document_builder import RawRelation
from polyspan.formats.record_fields import (
    RecordFields,
    get_first_item,
    parse_labeled_row,
    validate_list,
)
from polyspan.formats.tokenized_text import TokenizedText


def is_crossre(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has CrossRE's list of tokens, and no text."""
    return "text" not in record and isinstance(record.get("sentence"), list)


def is_dygie(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has DyGIE++'s lists of tokens, and no text."""
    return "text" not in record and isinstance(get_first_item(record, "sentences"), list)


def parse_crossre(record: Mapping[str, Any]) -> Document:
    """Return the document of the CrossRE `record`. Notes on its relations are omitted."""
    fields = RecordFields(record)
    tokenized = TokenizedText(
        [fields.pop_required_list("sentence", str)],
        [fields.pop_optional("sentence-detokenized", str)],
    )
    return _build_document(
        fields, tokenized, fields.pop_optional("ner", list), fields.pop_optional("relations", list)
    )


def parse_dygie(record: Mapping[str, Any]) -> Document:
    """Return the document of the DyGIE++ `record`, whose indices run through all sentences."""
    fields = RecordFields(record)
    sentences = fields.pop_required_list("sentences", list)
    tokenized = TokenizedText([validate_list(sentence, "sentences", str) for sentence in sentences])
    entities, relations = (
        None
        if (rows := fields.pop_optional_list(name, list)) is None
        else list(chain.from_iterable(rows))
        for name in ("ner", "relations")
    )
    return _build_document(fields, tokenized, entities, relations)


def _build_document(
    fields: RecordFields,
    tokenized: TokenizedText,
    entity_rows: list[Any] | None,
    relation_rows: list[Any] | None,
) -> Document:
    """Return the document of `tokenized`, with the ID and extra fields left in `fields`.

    An entity row is [first, last, label] in inclusive token indices. A relation row has two such
    ranges and a label. None means not annotated.
    """
    entities = [
        tokenized.build_entity((first, last), first, last + 1, label)
        for first, last, label in (
            parse_labeled_row(row, "ner", 2, "token indices") for row in entity_rows or ()
        )
    ]
    relations = [
        RawRelation(tuple(row[:2]), tuple(row[2:4]), row[4])
        for row in (
            parse_labeled_row(row, "relations", 4, "token indices") for row in relation_rows or ()
        )
    ]
    return tokenized.build_document(
        None if entity_rows is None else entities,
        None if relation_rows is None else relations,
        id=fields.pop_optional("doc_key", str | int),
        extra=fields.get_extra_fields(),
    )
