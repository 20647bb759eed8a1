"""The attributes of nodes and edges in the output formats, and the cleaning of their text."""

import json
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from polyspan.graph.model import Edge, Node

MAX_EMBEDDED_EVIDENCE = 100
"""The statements that one edge attribute holds. XML parsers and Neo4j limit a value's size."""

# Invalid in XML 1.0 or UTF-8, or a terminal's escape sequence.
_INVALID_CHAR = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

type ValueType = Literal["string", "long", "double", "boolean", "string[]"]


class Attribute[Element](NamedTuple):
    """A named, typed value of each node or edge. `get_value` may return None for a score."""

    name: str
    value_type: ValueType
    get_value: Callable[[Element], Any]


def replace_invalid_chars(text: str) -> str:
    """Replace the control characters and lone surrogates in `text` by U+FFFD, keeping offsets."""
    return text if text.isprintable() else _INVALID_CHAR.sub("\ufffd", text)


def format_json_value(value: object) -> str:
    """Return `value` as compact JSON on one line, which is valid in XML and UTF-8."""
    return replace_invalid_chars(_encode_json(value))


def _list_document_ids(edge: Edge) -> list[str]:
    return list(dict.fromkeys(item.document_id for item in edge.evidence[:MAX_EMBEDDED_EVIDENCE]))


def _format_evidence(edge: Edge) -> str:
    return format_json_value([item.to_record() for item in edge.evidence[:MAX_EMBEDDED_EVIDENCE]])


NODE_ATTRIBUTES: tuple[Attribute[Node], ...] = (
    Attribute("name", "string", lambda node: node.name),
    Attribute("label", "string", lambda node: node.label),
    Attribute("aliases", "string[]", lambda node: node.aliases),
    Attribute("mention_count", "long", lambda node: node.mention_count),
    Attribute("document_count", "long", lambda node: node.document_count),
)
EDGE_ATTRIBUTES: tuple[Attribute[Edge], ...] = (
    Attribute("label", "string", lambda edge: edge.label),
    Attribute("score", "double", lambda edge: edge.score),
    Attribute("count", "long", lambda edge: edge.count),
    Attribute("symmetric", "boolean", lambda edge: edge.is_symmetric),
    Attribute("documents", "string[]", _list_document_ids),
    Attribute("evidence", "string", _format_evidence),
)
