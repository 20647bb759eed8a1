"""SpERT (Eberts and Ulges, 2020), and CoNLL04's variant with a tag for each token."""

from collections.abc import Mapping
from typing import Any

from polyspan.core.document import Document
from polyspan.formats.document_builder import RawRelation
from polyspan.formats.readers.huggingface import decode_tag_field
from polyspan.formats.record_fields import RecordFields
from polyspan.formats.tokenized_text import TokenizedText


def is_spert(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has a list of tokens, and no text."""
    return "text" not in record and isinstance(record.get("tokens"), list)


def parse_spert(record: Mapping[str, Any]) -> Document:
    """Return the document of the SpERT `record`: tokens, entities or tags, and relations.

    Token ends are exclusive.
    """
    fields = RecordFields(record)
    tokens = fields.pop_required_list("tokens", str)
    tokenized = TokenizedText([tokens])
    spans = _pop_spans(fields, len(tokens))
    relation_objects = fields.pop_objects("relations", "a relation")
    relations = [
        RawRelation(
            relation.pop_required("head", int),
            relation.pop_required("tail", int),
            relation.pop_required("type", str),
        )
        for relation in relation_objects or ()
    ]
    return tokenized.build_document(
        None
        if spans is None
        else [tokenized.build_entity(key, *span) for key, span in enumerate(spans)],
        None if relation_objects is None else relations,
        id=fields.pop_optional("orig_id" if "orig_id" in record else "id", str | int),
        extra=fields.get_extra_fields(),
    )


def _pop_spans(fields: RecordFields, token_count: int) -> list[tuple[int, int, str]] | None:
    """Pop the entities of `fields` as (start token, exclusive end token, label), or return None.

    They come from "entities", or else from the `token_count` tags in "tags" or "ner_tags".
    """
    if (entities := fields.pop_objects("entities", "an entity")) is not None:
        return [
            (
                entity.pop_required("start", int),
                entity.pop_required("end", int),
                entity.pop_required("type", str),
            )
            for entity in entities
        ]
    name = "tags" if "tags" in fields.remaining else "ner_tags"
    tags = fields.pop_optional(name, list)
    return None if tags is None else decode_tag_field(tags, name, token_count)
