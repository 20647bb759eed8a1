"""One self-contained HTML page for browsing a graph's entities and their facts."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path

from polyspan.core.document import Span
from polyspan.core.errors import OutputError
from polyspan.graph.attributes import format_json_value
from polyspan.graph.model import Evidence, Graph
from polyspan.rendering.direction import detect_direction, has_rtl_characters
from polyspan.rendering.html import compute_hue_class, read_asset
from polyspan.rendering.templating import render_template
from polyspan.text.name_parsing import get_name_kind

MAX_PAGE_ELEMENTS = 300_000  # nodes, and likewise statements; a browser parses all on load
_MAX_PAGE_EVIDENCE = 20  # statements per edge


def write_page(graph: Graph, path: Path) -> None:
    """Write the page for `graph` to `path`. Raise OutputError if a browser could not load it."""
    statement_count = sum(min(edge.count, _MAX_PAGE_EVIDENCE) for edge in graph.edges)
    if max(statement_count, len(graph.nodes)) > MAX_PAGE_ELEMENTS:
        raise OutputError(
            f"The page would have {len(graph.nodes):,} entities and {statement_count:,} "
            f"statements, and the limit is {MAX_PAGE_ELEMENTS:,} of each. Pass fewer documents, "
            "or write another format."
        )
    labels = sorted({node.label for node in graph.nodes})
    label_indices = {label: index for index, label in enumerate(labels)}
    data = {
        "documentCount": graph.document_count,
        "labels": [[label, compute_hue_class(label), get_name_kind(label)] for label in labels],
        "nodes": [
            [
                *(node.name, label_indices[node.label], node.aliases),
                *(node.mention_count, node.document_count),
            ]
            for node in graph.nodes
        ],
        "edges": [
            [
                *(edge.head.id, edge.label, edge.tail.id, edge.is_symmetric, edge.count),
                list(map(_encode_evidence, edge.evidence[:_MAX_PAGE_EVIDENCE])),
            ]
            for edge in graph.edges
        ],
    }
    script = files(__package__).joinpath("page.js").read_text(encoding="utf-8")
    html = render_template(
        "graph.html",
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        styles=read_asset("view.css")
        + files(__package__).joinpath("page.css").read_text(encoding="utf-8"),
        # Only "<" can end a script element, and it occurs only inside JSON strings.
        data=format_json_value(data).replace("<", "\\u003c"),
    )
    path.write_text(html, encoding="utf-8", newline="")


def _encode_evidence(evidence: Evidence) -> list[object]:
    """Return the document ID, the score, the direction and the parts of the text.

    A part is a string, or a pair of 0 for the head or 1 for the tail, and that argument's text.
    """
    arguments: list[tuple[Span, int]] = sorted(
        (span, role) for role, span in enumerate((evidence.head_span, evidence.tail_span)) if span
    )
    text, offset = evidence.text, 0
    parts: list[str | tuple[int, str]] = []
    for (start, end), role in arguments:
        if end > offset:  # the arguments may overlap
            parts += text[offset:start], (role, text[max(offset, start) : end])
            offset = end
    parts.append(text[offset:])
    direction = None
    if has_rtl_characters(text):  # a name in another script does not decide the direction
        plain_text = " ".join(part for part in parts if isinstance(part, str))
        direction = detect_direction(plain_text) or detect_direction(text)
    return [evidence.document_id, evidence.score, direction or "ltr", parts]
