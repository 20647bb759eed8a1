"""Stockmark's Japanese NER set, and others whose entities have a name, a span and a type."""

from collections.abc import Mapping
from typing import Any

from polyspan.core.document import Document
from polyspan.formats.document_builder import DocumentBuilder, RawEntity
from polyspan.formats.record_fields import RecordFields, get_first_item


def is_stockmark(record: Mapping[str, Any]) -> bool:
    """Return whether the entities of `record` give their offsets as a `span` or `pos` pair."""
    first_entity = get_first_item(record, "entities")
    return (
        isinstance(first_entity, dict)
        and ("span" in first_entity or isinstance(first_entity.get("pos"), list))
        and "start" not in first_entity
    )


def parse_stockmark(record: Mapping[str, Any], text_field: str | None = None) -> Document:
    """Return the document of `record`, whose text is in `text_field`."""
    fields = RecordFields(record)
    entities = [
        RawEntity(
            None,
            *entity.pop_span("span" if "span" in entity.remaining else "pos"),
            entity.pop_required("type", str),
            entity.pop_optional("name", str),
        )
        for entity in fields.pop_objects("entities", "an entity") or ()
    ]
    return DocumentBuilder(fields.pop_text(text_field), entities, None).build_document(
        id=fields.pop_optional("id", str | int), extra=fields.get_extra_fields()
    )
