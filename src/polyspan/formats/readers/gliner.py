"""The training data of GLiNER (Zaratiana et al., 2024) and GLiREL. Token ends are inclusive."""

from collections.abc import Mapping, Sequence
from typing import Any

from polyspan.core.document import Document, Span
from polyspan.formats.document_builder import RawRelation
from polyspan.formats.record_fields import RecordFields, parse_labeled_row
from polyspan.formats.tokenized_text import pop_tokenized_text


def is_gliner(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has GLiNER's `tokenized_text`, and is not a polyspan record."""
    if not isinstance(record.get("tokenized_text"), list) or "entities" in record:
        return False
    rows = record.get("ner")
    has_spans = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    return has_spans or not {"text", "tokens", "sentence"} & record.keys()


def parse_gliner(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of `record`. Its text is `text_field` if the tokens spell that."""
    fields = RecordFields(record)
    tokens = fields.pop_required_list("tokenized_text", str)
    tokenized = pop_tokenized_text(fields, tokens, text_field)
    entity_rows = fields.pop_optional("ner", list)
    relation_rows = fields.pop_optional("relations", list)
    entities, indices_by_position = [], dict[Span, int]()
    for index, row in enumerate(entity_rows or ()):
        first, last, label = parse_labeled_row(row, "ner", 2, "token indices")
        indices_by_position.setdefault((first, last), index)
        end = last if _has_exclusive_end(row, tokens) else last + 1
        entities.append(tokenized.build_entity(index, first, end, label))
    relations = [_parse_relation(row, indices_by_position) for row in relation_rows or ()]
    return tokenized.build_document(
        None if entity_rows is None else entities,
        None if relation_rows is None else relations,
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        extra=fields.get_extra_fields(),
    )


def _has_exclusive_end(row: list[Any], tokens: Sequence[str]) -> bool:
    """Return whether `row`, [start, end, label, text], has the text of `tokens[start:end]`.

    GLiREL appends that text. Without it, the end is taken as inclusive.
    """
    mention = "".join(row[3].split()) if len(row) > 3 and isinstance(row[3], str) else ""
    return bool(mention) and mention == "".join(tokens[row[0] : row[1]])


def _parse_relation(row: object, indices_by_position: Mapping[Span, int]) -> RawRelation:
    """Parse `row`, GLiNER's `[head, tail, label]` or GLiREL's object, as a relation.

    `indices_by_position` maps the token positions of GLiREL's arguments to entity indices.
    """
    if not isinstance(row, dict):
        return RawRelation(*parse_labeled_row(row, "relations", 2, "entity indices"))
    fields = RecordFields(row, "a relation")
    head, tail = (
        RecordFields(fields.pop_required(role, dict), f"a relation's {role}").pop_span("position")
        for role in ("head", "tail")
    )
    return RawRelation(
        indices_by_position.get(head, head),
        indices_by_position.get(tail, tail),
        fields.pop_required("relation_text", str),
    )
