"""Parsing of request bodies into documents, and serialization of documents for responses."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from fastapi import HTTPException

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.jsonl import format_json, from_record, to_record
from polyspan.formats.utf16 import convert_offsets_from_utf16, convert_offsets_to_utf16
from polyspan.rendering.html import render_article

OffsetUnit = Literal["code-points", "utf-16"]

# Each entity holds a copy of its text, so overlapping entities could take quadratic memory.
_MAX_ENTITY_COVERAGE = 10  # total entity length, as a multiple of the text's length
_EXEMPT_ENTITY_CHARS = 100_000
_REMEDY = 'Send a JSON string, a record such as {"text": "..."}, or a list of them.'


class ParsedBody(NamedTuple):
    """A request's `documents`, whether they came as a list, and its `gazetteer`, if it has one."""

    documents: list[Document]
    is_list: bool
    gazetteer: dict[str, str] | None


def parse_body(
    body: bytes, offsets: OffsetUnit, language: str | None, on_step: Callable[[], None]
) -> ParsedBody:
    """Parse the JSON `body` into documents and a gazetteer, or raise HTTPException or DataError.

    `offsets` is the unit of the records' offsets, and `language` is the default for records that
    have none. `on_step` is called before each record.
    """
    try:
        value = json.loads(body, parse_float=_parse_finite, parse_constant=_parse_finite)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8 ({error}). {_REMEDY}") from None
    gazetteer = None
    if isinstance(value, dict) and "documents" in value and "text" not in value:
        value, gazetteer = _parse_envelope(value)
    is_list = isinstance(value, list)
    documents = []
    for record_number, record in enumerate(value if is_list else [value], start=1):
        on_step()
        documents.append(_parse_record(record, f"Record {record_number}", offsets, language))
    return ParsedBody(documents, is_list, gazetteer)


def serialize_document(
    document: Document, offsets: OffsetUnit, *, with_html: bool, added_fields: Mapping[str, object]
) -> bytes:
    """Return `document` as a JSON record with `added_fields`, and offsets in the unit `offsets`.

    `with_html` adds its rendering as "html". An input field that has the name of an added field is
    kept with the prefix "input_".
    """
    record = to_record(document)
    if with_html:
        added_fields = {**added_fields, "html": render_article(document)}
    for name, value in added_fields.items():
        unused_name = name
        while unused_name in record:
            unused_name = f"input_{unused_name}"
        record[unused_name], record[name] = record.get(name), value
    return format_json(convert_offsets_to_utf16(record) if offsets == "utf-16" else record).encode()


def _parse_envelope(envelope: dict[str, Any]) -> tuple[list[Any], dict[str, str] | None]:
    """Return the fields "documents" and "gazetteer" of `envelope`."""
    if unknown_names := envelope.keys() - {"documents", "gazetteer"}:
        raise DataError(
            f"The body has the unknown field {min(unknown_names)!r:.60}. Expected: documents, "
            "gazetteer. Other options are query parameters."
        )
    documents, gazetteer = envelope["documents"], envelope.get("gazetteer")
    if not isinstance(documents, list):
        raise DataError("'documents' is not a list. Expected a list of strings or records.")
    # The library would take a string for a path on this machine.
    if not isinstance(gazetteer, dict | None):
        raise DataError(
            "'gazetteer' is not a JSON object. Expected a mapping from name to label, such as "
            '{"Oslo": "LOC"}.'
        )
    return documents, gazetteer


def _parse_record(
    record: object, location: str, offsets: OffsetUnit, language: str | None
) -> Document:
    """Return the string or JSON object `record` as a document. Errors start with `location`."""
    if isinstance(record, str):
        record = {"text": record}
    if not isinstance(record, dict):
        raise DataError(f"{location}: this is not a JSON object or a string. {_REMEDY}")
    try:
        _validate_entity_coverage(record)
        document = from_record(
            convert_offsets_from_utf16(record) if offsets == "utf-16" else record
        )
    except DataError as error:
        message = str(error).replace(", or name its field with --text-field", "")
        raise DataError(f"{location}: {message}") from None
    return replace(document, place=location, language=document.language or language)


def _validate_entity_coverage(record: dict[str, Any]) -> None:
    """Raise DataError if the total length of `record`'s entities is many times its text's.

    Malformed fields are ignored.
    """
    text, entities = record.get("text"), record.get("entities")
    if not isinstance(text, str) or not isinstance(entities, list):
        return
    char_count = 0.0
    for entity in entities:
        match entity:
            case {"start": int(start) | float(start), "end": int(end) | float(end)}:
                if 0 <= start < end <= 4 * len(text):  # the unit may be UTF-8 or UTF-16
                    char_count += end - start
    if char_count > (limit := max(_MAX_ENTITY_COVERAGE * len(text), _EXEMPT_ENTITY_CHARS)):
        raise DataError(
            f"its entities total {char_count:,.0f} characters, over the limit of {limit:,}. "
            "Remove overlapping entities."
        )


def _parse_finite(literal: str) -> float:
    """Return the JSON number `literal`. Raise ValueError if it is NaN or infinite."""
    if not math.isfinite(value := float(literal)):
        raise ValueError(f"{literal:.20} is not a finite number")
    return value
