"""The OpenAPI description of `/extract`'s bodies, and the HTML page that `/docs` serves."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2

type JsonSchema = Mapping[str, Any]


def _describe_field(json_type: str | list[str], description: str, **keywords: Any) -> JsonSchema:
    """Return the JSON Schema of a field of `json_type`, with `description` and `keywords`."""
    return {"type": json_type, "description": description, **keywords}


def _describe_object(required: list[str], **properties: JsonSchema) -> JsonSchema:
    """Return the JSON Schema of an object with `properties`, of which `required` must be set."""
    return {"type": "object", "required": required, "properties": properties}


_SPAN = {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}
_SCORE = _describe_field("number", "The model's confidence, from 0 to 1.")
_ENTITY = _describe_object(
    ["start", "end", "label"],
    start=_describe_field("integer", "The offset of the first character."),
    end=_describe_field("integer", "The exclusive end offset."),
    label=_describe_field("string", "The entity type."),
    text=_describe_field("string", "The text of the span."),
    score=_SCORE,
)
_RELATION = _describe_object(
    ["head", "tail", "label"],
    head=_describe_field("integer", "The index in entities of the first argument."),
    tail=_describe_field("integer", "The index in entities of the second argument."),
    label=_describe_field("string", "The relation type."),
    score=_SCORE,
    evidence=_describe_field("array", "The [start, end] of each supporting sentence.", items=_SPAN),
)
# Only for documentation: `from_record` validates the records, as it does those in files.
_RECORD = _describe_object(
    ["text"],
    text=_describe_field("string", "The text, which all offsets index."),
    id=_describe_field(["string", "integer"], "An identifier, which is copied to the response."),
    language=_describe_field("string", "A language code."),
    words=_describe_field("array", "A given tokenization, as [start, end] pairs.", items=_SPAN),
    sentences=_describe_field("array", "Given sentences, as [start, end] pairs.", items=_SPAN),
    page_spans=_describe_field("array", "The [start, end] of each page of a PDF.", items=_SPAN),
    entities=_describe_field(
        "array", "The entities, or with given_entities the input.", items=_ENTITY
    ),
    relations=_describe_field("array", "The relations between the entities.", items=_RELATION),
    html=_describe_field("string", "With html=true, the rendering that the web page shows."),
    skipped_input=_describe_field(
        "array",
        "On the first record of a file: its unreadable parts, such as scanned pages.",
        items={"type": "string"},
    ),
)
_DOCUMENT = {"oneOf": [{"type": "string"}, _RECORD]}
_DOCUMENT_LIST = {"type": "array", "items": _DOCUMENT}
_ENVELOPE = _describe_object(
    ["documents"],
    documents=_DOCUMENT_LIST,
    gazetteer={"type": "object", "additionalProperties": {"type": "string"}},
)
_TEXT = "Marie Curie was born in Warsaw."

EXTRACT_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"anyOf": [_DOCUMENT, _DOCUMENT_LIST, _ENVELOPE]},
            "examples": {
                "string": {"summary": "One string", "value": _TEXT},
                "strings": {"summary": "A list of strings", "value": [_TEXT, "Ada lebt in Wien."]},
                "record": {
                    "summary": "A record, or a list of records. Other fields pass through",
                    "value": {"id": 7, "text": _TEXT},
                },
                "gazetteer": {
                    "summary": "With known names, which replace the server's gazetteer",
                    "value": {
                        "documents": ["Ada takes aspirin."],
                        "gazetteer": {"aspirin": "DRUG"},
                    },
                },
            },
        },
        "application/octet-stream": {},
    },
}
EXTRACT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "One record for one string or record, and otherwise a list of records.",
        "content": {
            "application/json": {
                "schema": {"oneOf": [_RECORD, {"type": "array", "items": _RECORD}]}
            }
        },
    },
    400: {"description": "The body is not JSON."},
    401: {"description": "The token is missing or wrong."},
    403: {"description": "The server has no token, and the request is not local."},
    404: {"description": "The model is unknown."},
    408: {"description": "The body did not arrive in time."},
    413: {"description": "The body is too large, or reading the file exceeds a limit."},
    422: {"description": "A record, file or query parameter is invalid."},
    503: {"description": "The queue is full. Retry after Retry-After seconds."},
}


def render_documentation(openapi: Mapping[str, Any]) -> str:
    """Return the OpenAPI description `openapi` as an HTML page with no script or remote asset."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"format_type": _format_type, "format_json": json.dumps}
    template = environment.get_template("docs.html")
    return template.render(openapi=openapi, record_fields=_iter_fields(_RECORD))


def _iter_fields(schema: JsonSchema, prefix: str = "") -> Iterator[tuple[str, JsonSchema]]:
    """Yield the path and schema of each property of `schema`, including those of list items."""
    for name, field_schema in schema.get("properties", {}).items():
        yield prefix + name, field_schema
        yield from _iter_fields(field_schema.get("items", {}), f"{prefix}{name}[].")


def _format_type(schema: JsonSchema) -> str:
    """Return the non-null types or the enumerated values that `schema` allows."""
    if "anyOf" in schema:
        names = list(map(_format_type, schema["anyOf"]))
    else:
        names = schema.get("enum") or schema["type"]
    return (
        names if isinstance(names, str) else " or ".join(name for name in names if name != "null")
    )
