"""The knowledge graph's nodes, edges and evidence, and their attributes in the output formats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from polyspan.core.document import Span

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True, slots=True)
class Evidence:
    """One statement of a relation in a document.

    Attributes:
        document_id: The document's ID as a string, or else its source location, or else "".
        start: The offset in the document at which `text` starts.
        end: The offset in the document at which `text` ends.
        text: The sentences that state the relation. " … " marks omitted text.
        score: The relation's score, or None for an annotation.
        head_span: The span of the edge's head in `text`, or None if it is outside.
        tail_span: The same for the edge's tail.
    """

    document_id: str
    start: int
    end: int
    text: str
    score: float | None
    head_span: Span | None
    tail_span: Span | None

    def to_record(self) -> dict[str, Any]:
        """Return the evidence as a JSON object, without the arguments' spans."""
        return {
            "document": self.document_id,
            "start": self.start,
            "end": self.end,
            "text": self.text,
            "score": self.score,
        }


@dataclass(frozen=True, slots=True)
class Node:
    """An entity, merged from its mentions in all documents.

    Attributes:
        id: The node's index in `Graph.nodes`.
        name: The canonical name. For a date, its ISO 8601 value if it has one.
        label: The entity type.
        aliases: The other spellings that occur, sorted.
        mention_count: The number of mentions.
        document_count: The number of documents with a mention.
    """

    id: int
    name: str
    label: str
    aliases: tuple[str, ...]
    mention_count: int
    document_count: int


@dataclass(frozen=True, slots=True)
class Edge:
    """A relation between two nodes, merged from its statements in all documents.

    Attributes:
        head: The node of the first argument.
        label: The relation type.
        tail: The node of the second argument.
        evidence: The distinct statements, by descending score.
        is_symmetric: Whether the relation also holds from `tail` to `head`.
    """

    head: Node
    label: str
    tail: Node
    evidence: tuple[Evidence, ...]
    is_symmetric: bool

    @property
    def score(self) -> float | None:
        """The highest score of a statement, or None if one of them is an annotation."""
        return self.evidence[0].score

    @property
    def count(self) -> int:
        """The number of statements."""
        return len(self.evidence)


@dataclass(frozen=True, repr=False)
class Graph:
    """A knowledge graph, whose content and order do not depend on the order of the documents.

    Attributes:
        nodes: The entities, sorted by label and name.
        edges: The relations, sorted by head, label and tail.
        document_count: The number of documents that the graph was built from.
        bad_record_count: The number of invalid records that were skipped.
    """

    nodes: Sequence[Node]
    edges: Sequence[Edge]
    document_count: int
    bad_record_count: int = field(default=0, compare=False)

    def __repr__(self) -> str:
        return f"<Graph with {len(self.nodes):,} nodes and {len(self.edges):,} edges>"

    def to_networkx(self) -> networkx.MultiDiGraph[int]:
        """Return a networkx graph with `Node.id` as each node and `label` as each edge's key."""
        import networkx

        graph: networkx.MultiDiGraph[int] = networkx.MultiDiGraph()
        for node in self.nodes:
            graph.add_node(
                node.id,
                name=node.name,
                label=node.label,
                aliases=list(node.aliases),
                mention_count=node.mention_count,
                document_count=node.document_count,
            )
        for edge in self.edges:
            graph.add_edge(
                edge.head.id,
                edge.tail.id,
                edge.label,
                label=edge.label,
                score=edge.score,
                count=edge.count,
                symmetric=edge.is_symmetric,
                evidence=[evidence.to_record() for evidence in edge.evidence],
            )
        return graph
