"""doccano's exports, with and without relations. They store no text to check a span against."""

from collections.abc import Mapping
from typing import Any

from polyspan.core.document import Document
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.record_fields import (
    RECORD_FIELDS,
    RecordFields,
    get_first_item,
    parse_labeled_row,
)

_SPAN_FIELDS = ("entities", "label", "labels")


def is_doccano(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has doccano's spans, or is one of its examples without any."""
    field_name = next((field_name for field_name in _SPAN_FIELDS if field_name in record), "")
    first_span = get_first_item(record, field_name)
    return (
        (isinstance(first_span, dict) and "start_offset" in first_span)
        or (isinstance(first_span, list) and list(map(type, first_span)) == [int, int, str])
        or (field_name == "label" and record[field_name] == [])
        or ("Comments" in record and is_empty_example(record))
    )


def is_empty_example(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has `"entities": []`, and no field that only polyspan writes."""
    polyspan_fields = RECORD_FIELDS - {"id", "text", "entities", "relations", "language"}
    return record.get("entities") == [] and polyspan_fields.isdisjoint(record)


def parse_doccano(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of the example `record`, whose text is in `text_field`."""
    fields = RecordFields(record)
    text = fields.pop_text(text_field)
    field_name = next(
        (field_name for field_name in _SPAN_FIELDS if field_name in record), "entities"
    )
    spans = fields.pop_optional(field_name, list)
    relation_objects = fields.pop_objects("relations", "a relation")
    if spans == [] and field_name != "entities":
        fields.remaining[field_name] = []  # it may be a user's field that is not spans
    relations = [
        RawRelation(
            relation.pop_required("from_id", str | int),
            relation.pop_required("to_id", str | int),
            relation.pop_required("type", str),
        )
        for relation in relation_objects or ()
    ]
    return DocumentBuilder(
        text,
        None if spans is None else [_parse_entity(span, field_name) for span in spans],
        None if relation_objects is None else relations,
        unit="probably UTF-16",
    ).build_document(
        id=fields.pop_optional("id", str | int),
        language=fields.pop_optional("language", str),
        extra=fields.get_extra_fields(),
    )


def _parse_entity(span: object, field_name: str) -> RawEntity:
    """Return doccano's `span`, an object or `[start, end, label]`, as an entity.

    `field_name` names its list in errors.
    """
    if not isinstance(span, dict):
        return RawEntity(None, *parse_labeled_row(span, field_name, 2, "offsets"))
    fields = RecordFields(span, "an entity")
    return RawEntity(
        fields.pop_optional("id", str | int),
        fields.pop_required("start_offset", int),
        fields.pop_required("end_offset", int),
        fields.pop_required("label", str),
    )
