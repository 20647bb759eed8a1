"""polyspan's record as a Parquet row. The schema is the same for every corpus.

Values that have no fixed type are JSON text: the extra fields, and the unusable annotations.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.jsonl import (
    format_json,
    get_document_fields,
    get_entity_fields,
    get_relation_fields,
    merge_extra_fields,
)
from polyspan.text.words import replace_lone_surrogates


def build_schema() -> Any:
    """Return the `pyarrow.Schema` of the rows that `build_row` returns."""
    import pyarrow as pa

    text, integer, spans = pa.string(), pa.int64(), pa.list_(pa.list_(pa.int64()))
    entity = {"start": integer, "end": integer, "label": text, "text": text, "score": pa.float64()}
    relation = {"head": integer, "tail": integer, "label": text, "score": pa.float64()}
    return pa.schema(
        {
            "id": text,
            "language": text,
            "text": text,
            "entities": pa.list_(pa.struct(entity | {"extra": text})),
            "relations": pa.list_(pa.struct(relation | {"evidence": spans, "extra": text})),
            "words": spans,
            "sentences": spans,
            "page_spans": spans,
            "covers": pa.list_(text),
            "arguments_only": pa.bool_(),
            "unusable": text,
            "extra": text,
            "id_is_integer": pa.bool_(),
        }
    )


def build_row(document: Document) -> dict[str, Any]:
    """Return `document` as a Parquet row, in JSON types.

    A missing key is a null cell. The ID is a string, and extra fields and unusable annotations are
    JSON text.
    """
    row = get_document_fields(document)
    if document.id is not None:
        row["id"] = str(document.id)
    if document.entities is not None:
        row["entities"] = [
            _build_struct(get_entity_fields(entity), entity.extra) for entity in document.entities
        ]
    if document.relations is not None:
        row["relations"] = [
            _build_struct(get_relation_fields(relation), relation.extra)
            for relation in document.relations
        ]
    if "covers" in row:
        row["covers"] = list(map(replace_lone_surrogates, row["covers"]))
    if "unusable" in row:
        row["unusable"] = format_json(row["unusable"])
    return _build_struct(row | {"id_is_integer": isinstance(document.id, int)}, document.extra)


def has_record_schema(column_names: Collection[str]) -> bool:
    """Return whether `column_names` include "id_is_integer" and "extra", as polyspan's files do.

    Schema metadata is not used, because it is lost when another tool rewrites the file.
    """
    return "id_is_integer" in column_names and "extra" in column_names


def parse_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return polyspan's JSON record for the Parquet `row`, the inverse of `build_row`.

    Raise DataError if a cell was edited to be invalid.
    """
    fields = dict(row)
    try:
        if fields.pop("id_is_integer") and fields.get("id") is not None:
            fields["id"] = int(fields["id"])
        if fields.get("unusable"):
            fields["unusable"] = json.loads(fields["unusable"])
        for name in ("entities", "relations"):
            if fields.get(name):
                fields[name] = list(map(_parse_struct, fields[name]))
        return _parse_struct(fields)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"the row does not have polyspan's Parquet schema ({error!s:.80}). Expected JSON in "
            "'extra' and 'unusable', and an integer in 'id' if 'id_is_integer' is true."
        ) from None


def _build_struct(fields: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` with valid Unicode strings and a float score, and with `extra` as JSON."""
    struct = {
        name: replace_lone_surrogates(value) if isinstance(value, str) else value
        for name, value in fields.items()
    }
    if "score" in struct:
        struct["score"] = float(struct["score"])
    return struct | {"extra": format_json(dict(extra))} if extra else struct


def _parse_struct(struct: Mapping[str, Any]) -> dict[str, Any]:
    """Return the non-null fields of `struct`, with the JSON object in its "extra" merged in."""
    fields = {name: value for name, value in struct.items() if value is not None}
    extra = json.loads(fields.pop("extra", "{}"))
    return merge_extra_fields(fields, extra)
