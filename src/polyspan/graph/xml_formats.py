"""GraphML and GEXF, written as streams: networkx would hold the graph and its XML in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from polyspan.graph.attributes import (
    EDGE_ATTRIBUTES,
    NODE_ATTRIBUTES,
    Attribute,
    format_json_value,
    replace_invalid_chars,
)
from polyspan.graph.model import Graph

_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
_ATTRIBUTES_BY_CLASS = {"node": NODE_ATTRIBUTES, "edge": EDGE_ATTRIBUTES}


def write_graphml(graph: Graph, path: Path) -> None:
    """Write `graph` to `path` as GraphML. A list is a JSON string, as GraphML has no list type."""

    def format_data[Element](
        element: Element, attributes: Sequence[Attribute[Element]], prefix: str
    ) -> str:
        return "".join(
            f'<data key="{prefix}_{name}">{escape(value).replace("\r", "&#13;")}</data>'
            for name, value in _format_values(element, attributes)
        )

    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_DECLARATION + '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for element_class, attributes in _ATTRIBUTES_BY_CLASS.items():
            file.writelines(
                f'<key id="{element_class}_{name}" for="{element_class}" attr.name="{name}" '
                f'attr.type="{value_type.removesuffix("[]")}"/>\n'
                for name, value_type, _ in attributes
            )
        file.write('<graph edgedefault="directed">\n')
        file.writelines(
            f'<node id="{node.id}">{format_data(node, NODE_ATTRIBUTES, "node")}</node>\n'
            for node in graph.nodes
        )
        file.writelines(
            f'<edge id="e{index}" source="{edge.head.id}" target="{edge.tail.id}">'
            f"{format_data(edge, EDGE_ATTRIBUTES, 'edge')}</edge>\n"
            for index, edge in enumerate(graph.edges)
        )
        file.write("</graph>\n</graphml>\n")


def write_gexf(graph: Graph, path: Path) -> None:
    """Write `graph` to `path` as GEXF 1.2, with `count` as the weight of each edge.

    GEXF's own `label` of a node and the attribute `label` are one value in networkx, so both are
    the entity type. An edge's `kind` keeps parallel edges apart in Gephi.
    """

    def format_attvalues[Element](
        element: Element, attributes: Sequence[Attribute[Element]], prefix: str
    ) -> str:
        values = "".join(
            f'<attvalue for="{prefix}_{name}" value={quoteattr(value)}/>'
            for name, value in _format_values(element, attributes)
        )
        return f"<attvalues>{values}</attvalues>"

    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_DECLARATION + '<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2">\n')
        file.write('<graph defaultedgetype="directed" mode="static">\n')
        for element_class, attributes in _ATTRIBUTES_BY_CLASS.items():
            file.write(f'<attributes class="{element_class}" mode="static">\n')
            file.writelines(
                f'<attribute id="{element_class}_{name}" title="{name}" '
                f'type="{value_type.removesuffix("[]")}"/>\n'
                for name, value_type, _ in attributes
            )
            file.write("</attributes>\n")
        file.write("<nodes>\n")
        file.writelines(
            f'<node id="{node.id}" label={quoteattr(replace_invalid_chars(node.label))}>'
            f"{format_attvalues(node, NODE_ATTRIBUTES, 'node')}</node>\n"
            for node in graph.nodes
        )
        file.write("</nodes>\n<edges>\n")
        for index, edge in enumerate(graph.edges):
            label = quoteattr(replace_invalid_chars(edge.label))
            file.write(
                f'<edge id="{index}" source="{edge.head.id}" target="{edge.tail.id}" '
                f'label={label} kind={label} weight="{edge.count}">'
                f"{format_attvalues(edge, EDGE_ATTRIBUTES, 'edge')}</edge>\n"
            )
        file.write("</edges>\n</graph>\n</gexf>\n")


def _format_values[Element](
    element: Element, attributes: Sequence[Attribute[Element]]
) -> Iterator[tuple[str, str]]:
    """Yield the name and unescaped text of each of `attributes` that `element` has a value for."""
    for name, value_type, get_value in attributes:
        if (value := get_value(element)) is None:
            continue
        if value_type == "string":
            yield name, replace_invalid_chars(value)
        else:
            yield name, format_json_value(value) if value_type == "string[]" else str(value).lower()
