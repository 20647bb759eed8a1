"""polyspan's JSON record. Its keys are a stored format, so each is spelled out here."""

import json
import re
from collections.abc import Mapping
from typing import Any, get_args

from polyspan.core.document import Document, Entity, Relation, Span, validate_relation_arguments
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import AnnotationKind, Unusable
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.record_fields import RecordFields

FORMAT_VERSION = 1
"""A record with no "polyspan_format" field has format 1. Later formats must write the field."""

# Unescaped, these cannot be encoded as UTF-8, or end the line for some parsers.
_NEEDS_ESCAPE = re.compile("[\x85\u2028\u2029\ud800-\udfff]")
# Format 1 gained these fields later, so stored records may use the names for other content.
_ADDED_FIELDS = ("evidence", "page_spans")


def from_record(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document that the JSON object `record` describes, or raise DataError.

    `text_field` names the field with the text, by default "text". Unknown fields go to `extra`.
    """
    fields = RecordFields(record)
    if (version := fields.pop_optional("polyspan_format", int)) not in (None, FORMAT_VERSION):
        raise DataError(
            f"the record has polyspan_format={version!r}, expected {FORMAT_VERSION}. "
            "Upgrade polyspan."
        )
    text = fields.pop_text(text_field)
    entities = fields.pop_objects("entities", "an entity")
    relations = fields.pop_objects("relations", "a relation")
    covers = fields.pop_optional_list("covers", str)
    if page_spans := parse_page_spans(fields.remaining.get("page_spans"), len(text)):
        del fields.remaining["page_spans"]
    entity_count = len(entities or ())
    builder = DocumentBuilder(
        text,
        None if entities is None else [_parse_entity(*pair) for pair in enumerate(entities)],
        None
        if relations is None
        else [_parse_relation(item, entity_count, len(text)) for item in relations],
        list(map(_parse_unusable, fields.pop_objects("unusable", "an unusable annotation") or ())),
        strict_offsets=True,
    )
    return builder.build_document(
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        words=fields.pop_spans("words"),
        sentences=fields.pop_spans("sentences"),
        covers=None if covers is None else frozenset(covers),
        arguments_only=bool(fields.pop_optional("arguments_only", bool)),
        page_spans=page_spans or None,
        extra=fields.get_extra_fields(),
    )


def to_record(document: Document) -> dict[str, Any]:
    """Return `document` as a JSON object. Fields that are None are omitted."""
    record = get_document_fields(document)
    if document.entities is not None:
        record["entities"] = [
            merge_extra_fields(get_entity_fields(entity), entity.extra)
            for entity in document.entities
        ]
    if document.relations is not None:
        record["relations"] = [
            merge_extra_fields(get_relation_fields(relation), relation.extra)
            for relation in document.relations
        ]
    return merge_extra_fields(record, document.extra)


def get_document_fields(document: Document) -> dict[str, Any]:
    """Return the JSON fields of `document`, without its extra fields and those that are unset.

    "entities" and "relations" still hold `Entity` and `Relation` objects.
    """
    return _omit_none(
        id=document.id,
        language=document.language,
        text=document.text,
        words=document.words,
        sentences=document.sentences,
        page_spans=document.page_spans or None,
        entities=document.entities,
        relations=document.relations,
        covers=None if document.covers is None else sorted(document.covers),
        arguments_only=True if document.arguments_only else None,
        unusable=list(map(_get_unusable_fields, document.unusable)) or None,
    )


def get_entity_fields(entity: Entity) -> dict[str, Any]:
    """Return the record of `entity` without its extra fields."""
    return _omit_none(
        start=entity.start, end=entity.end, label=entity.label, text=entity.text, score=entity.score
    )


def get_relation_fields(relation: Relation) -> dict[str, Any]:
    """Return the record of `relation` without its extra fields."""
    return _omit_none(
        head=relation.head,
        tail=relation.tail,
        label=relation.label,
        score=relation.score,
        evidence=[list(span) for span in relation.evidence] or None,
    )


def merge_extra_fields(fields: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` followed by `extra`. If both have a name, the value in `fields` keeps it.

    An extra "evidence" or "page_spans" is then kept with the prefix "input_".
    """
    merged = dict(fields)
    for name, value in extra.items():
        if name in fields and name in _ADDED_FIELDS:
            while name in fields or name in extra:
                name = f"input_{name}"
        merged.setdefault(name, value)
    return merged


def parse_evidence(value: object, text_length: int) -> tuple[Span, ...]:
    """Return the `[start, end]` pairs in `value`, or () unless all are valid spans.

    A valid span is non-empty and within `text_length`.
    """
    spans = _parse_spans(value)
    return spans if all(0 <= start < end <= text_length for start, end in spans) else ()


def parse_page_spans(value: object, text_length: int) -> tuple[Span, ...]:
    """Return the spans in `value`, or () unless they are in order and within `text_length`."""
    spans = _parse_spans(value)
    offsets = [0, *(offset for span in spans for offset in span), text_length]
    return spans if offsets == sorted(offsets) else ()


def format_json(value: object) -> str:
    """Return `value` as JSON on one line. NaN and infinities, which JSON lacks, become null."""
    try:
        line = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        finite_value = json.loads(json.dumps(value), parse_constant=lambda name: None)
        line = json.dumps(finite_value, ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def format_json_line(document: Document) -> str:
    """Return the record of `document` as a line of JSON Lines, with its line end."""
    return format_json(to_record(document)) + "\n"


def _omit_none(**fields: object) -> dict[str, Any]:
    """Return the `fields` whose value is not None."""
    return {name: value for name, value in fields.items() if value is not None}


def _get_unusable_fields(annotation: Unusable) -> dict[str, Any]:
    """Return `annotation` as a JSON object, without its empty fields."""
    fields = {
        "kind": annotation.kind,
        "cause": annotation.cause,
        "label": annotation.label,
        "place": annotation.place,
        "detail": annotation.detail,
        "span": annotation.span,
    }
    return {name: value for name, value in fields.items() if value}


def _parse_spans(value: object) -> tuple[Span, ...]:
    """Return `value` as spans, or () unless it is a list of pairs of integers."""
    if isinstance(value, list | tuple) and all(
        isinstance(item, list | tuple) and list(map(type, item)) == [int, int] for item in value
    ):
        return tuple((start, end) for start, end in value)
    return ()


def _parse_entity(entity_index: int, fields: RecordFields) -> RawEntity:
    """Pop an entity from its JSON `fields`, keyed by `entity_index`. Other fields go to `extra`."""
    return RawEntity(
        entity_index,
        fields.pop_required("start", int),
        fields.pop_required("end", int),
        fields.pop_required("label", str),
        fields.pop_optional("text", str),
        fields.pop_optional("score", int | float),
        fields.remaining,
    )


def _parse_relation(fields: RecordFields, entity_count: int, text_length: int) -> RawRelation:
    """Pop a relation from its JSON `fields`.

    Other fields go to `extra`, as does an "evidence" that is not spans within `text_length`. Raise
    DataError unless its head and tail are indices below `entity_count`.
    """
    head, tail, label = (
        fields.pop_required("head", int),
        fields.pop_required("tail", int),
        fields.pop_required("label", str),
    )
    validate_relation_arguments(head, tail, label, entity_count)
    score = fields.pop_optional("score", int | float)
    if evidence := parse_evidence(fields.remaining.get("evidence"), text_length):
        del fields.remaining["evidence"]
    return RawRelation(head, tail, label, score, fields.remaining, evidence=evidence)


def _parse_unusable(fields: RecordFields) -> Unusable:
    """Pop an `Unusable` from its JSON `fields`. Raise DataError for an unknown kind."""
    if (kind := fields.pop_required("kind", str)) not in get_args(AnnotationKind):
        raise DataError(f"'unusable' has kind={kind!r:.60}. Expected entity, relation or other.")
    label, source_location, detail = (
        fields.pop_optional(name, str) or "" for name in ("label", "place", "detail")
    )
    span = fields.pop_span("span") if fields.remaining.get("span") else None
    return Unusable(kind, fields.pop_required("cause", str), label, source_location, detail, span)
