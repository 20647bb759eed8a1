"""Prodigy's span and relation tasks."""

from collections.abc import Mapping
from typing import Any

from polyspan.core.document import Document, Span
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.record_fields import RecordFields, get_first_item

BINARY_VIEWS = ("ner", "spans")
"""The interfaces in which an answer judges the highlighted spans, and no other text."""

_NON_SPAN_VIEWS = ("classification", "choice", "text", "text_input", "html", "compare", "diff")
_BARE_TOKEN_LABEL = "TOKEN"  # for a relation's argument that is not a labeled span


def is_prodigy(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is a Prodigy task, and not a polyspan record."""
    span, relation = get_first_item(record, "spans"), get_first_item(record, "relations")
    return "entities" not in record and (
        "_input_hash" in record
        or (isinstance(span, dict) and {"start", "end", "label"} <= span.keys())
        or (isinstance(relation, dict) and "head_span" in relation)
        or (record.get("spans") == [] and record.get("answer") in ("accept", "reject", "ignore"))
    )


def parse_prodigy(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of the Prodigy task `record`, whose text is in `text_field`.

    A rejected or ignored task is not annotated. A binary task is marked as partially annotated.
    """
    fields = RecordFields(record)
    text = fields.pop_text(text_field)
    fields.pop_optional("tokens", list)  # the tokenizer's output, and not an annotation
    builder = DocumentBuilder(text, None, None, unit="probably code points")
    answer = record.get("answer")
    # A rejected or ignored task is not annotated, and its spans pass through as extra fields.
    is_accepted = answer == "accept" and record.get("_view_id") not in _NON_SPAN_VIEWS
    is_binary = is_accepted and record.get("_view_id") in BINARY_VIEWS
    if is_accepted or (answer is None and "spans" in record):
        builder.entities = [
            _parse_entity(span) for span in fields.pop_objects("spans", "a span") or ()
        ]
        if (relations := fields.pop_objects("relations", "a relation")) is not None:
            entity_keys = {entity.key for entity in builder.entities}
            builder.relations = []
            for relation in relations:
                head, tail = (
                    _parse_argument(relation, role) for role in ("head_span", "child_span")
                )
                for argument in (head, tail):
                    if argument.key not in entity_keys:
                        entity_keys.add(argument.key)
                        builder.entities.append(argument)
                builder.relations.append(
                    RawRelation(head.key, tail.key, relation.pop_required("label", str))
                )
    return builder.build_document(
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        covers=frozenset() if is_binary else None,
        extra=fields.get_extra_fields(),
    )


def _parse_entity(span: RecordFields, default_label: str = "") -> RawEntity:
    """Return `span` as an entity keyed by its offsets, with `default_label` if it has none."""
    key: Span = span.pop_required("start", int), span.pop_required("end", int)
    return RawEntity(
        key, *key, span.pop_optional("label", str) or default_label, span.pop_optional("text", str)
    )


def _parse_argument(relation: RecordFields, role: str) -> RawEntity:
    """Pop the span `role` of `relation` as an entity, with the label TOKEN if it has none."""
    return _parse_entity(
        RecordFields(relation.pop_required(role, dict), "a relation's span"), _BARE_TOKEN_LABEL
    )
