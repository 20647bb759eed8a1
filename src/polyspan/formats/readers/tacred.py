"""TACRED (Zhang et al., 2017): one marked pair in each record, with inclusive token ends."""

from collections.abc import Mapping
from typing import Any

from polyspan.core.document import Document
from polyspan.formats.document_builder import RawRelation
from polyspan.formats.record_fields import RecordFields
from polyspan.formats.tokenized_text import TokenizedText

_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def is_tacred(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has TACRED's tokens and subject offsets."""
    return "subj_start" in record and "token" in record


def parse_tacred(record: Mapping[str, Any]) -> Document:
    """Return the document of `record`, whose only entities are the subject and the object."""
    fields = RecordFields(record)
    tokenized = TokenizedText(
        [[_BRACKETS.get(token, token) for token in fields.pop_required_list("token", str)]]
    )
    entities = [
        tokenized.build_entity(
            role,
            fields.pop_required(f"{role}_start", int),
            fields.pop_required(f"{role}_end", int) + 1,
            fields.pop_required(f"{role}_type", str),
        )
        for role in ("subj", "obj")
    ]
    label = fields.pop_optional("relation", str)
    relations = [] if label == "no_relation" else [RawRelation("subj", "obj", label)]
    return tokenized.build_document(
        entities,
        None if label is None else relations,
        id=fields.pop_optional("id", str | int),
        arguments_only=True,
        extra=fields.get_extra_fields(),
    )
