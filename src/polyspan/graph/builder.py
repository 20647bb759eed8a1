"""Merging of documents' relations into the edges of a knowledge graph."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from polyspan.core.document import Document
from polyspan.core.progress import Progress
from polyspan.graph.aliases import AliasTable
from polyspan.graph.evidence import EvidenceQuoter
from polyspan.graph.linking import EntityLinker
from polyspan.graph.model import Edge, Evidence, Graph
from polyspan.graph.referent import Referent

# The undirected labels of the built-in model, NEREL, TACRED and DocRED, in lower case.
_SYMMETRIC_LABELS = frozenset(
    {"spouse_of", "sibling_of", "spouse", "sibling", "per:spouse", "per:siblings", "p26", "p3373"}
)
_PROGRESS_INTERVAL = 200  # documents


def merge_documents(
    documents: Iterable[Document],
    aliases: AliasTable,
    symmetric_labels: Collection[str],
    threshold: float,
    progress: Progress,
) -> Graph:
    """Return the graph of the entities and relations in `documents`, which are read once.

    `symmetric_labels` are undirected in addition to the usual labels for spouses and siblings.
    Relations that score below `threshold`, or whose arguments merge into one node, are dropped.
    """
    linker = EntityLinker(aliases)
    statements: dict[str, list[tuple[Referent, Referent, Evidence]]] = {}  # by relation label
    document_count = 0
    for document_count, document in enumerate(documents, start=1):
        if threshold and document.relations:
            relations = [
                relation
                for relation in document.relations
                if relation.score is None or relation.score >= threshold
            ]
            document = replace(document, relations=relations)
        quoter = EvidenceQuoter(document)
        referents = linker.link_document(document, quoter.document_id)
        for head, relation, tail in document.triples():
            evidence = quoter.quote_relation(head, relation, tail)
            statements.setdefault(relation.label, []).append(
                (referents[relation.head], referents[relation.tail], evidence)
            )
        if document_count % _PROGRESS_INTERVAL == 0:
            progress.advance(None, f"{document_count:,} documents read")

    progress.advance(None, "Merging entities")
    nodes = linker.build_nodes()
    edges: list[Edge] = []
    loop_count = 0
    for label in sorted(statements):
        is_symmetric = label in symmetric_labels or label.casefold() in _SYMMETRIC_LABELS
        keyed_evidence = []
        for head_referent, tail_referent, evidence in statements.pop(label):
            assert head_referent.node and tail_referent.node
            head_id, tail_id = head_referent.node.id, tail_referent.node.id
            if is_symmetric and head_id > tail_id:
                head_id, tail_id = tail_id, head_id
                evidence = replace(
                    evidence, head_span=evidence.tail_span, tail_span=evidence.head_span
                )
            if head_id == tail_id:
                loop_count += 1
            else:
                keyed_evidence.append((head_id * len(nodes) + tail_id, evidence))
        keyed_evidence.sort(key=itemgetter(0))
        for key, group in groupby(keyed_evidence, itemgetter(0)):
            head_id, tail_id = divmod(key, len(nodes))
            distinct = _sort_distinct_evidence([evidence for _, evidence in group])
            edges.append(Edge(nodes[head_id], label, nodes[tail_id], distinct, is_symmetric))
    edges.sort(key=lambda edge: edge.head.id)  # stable, so that label and tail stay in order
    if loop_count:
        progress.note(f"Relations dropped because both arguments are one entity: {loop_count:,}.")
    return Graph(nodes, edges, document_count)


def _sort_distinct_evidence(items: list[Evidence]) -> tuple[Evidence, ...]:
    """Return `items` by descending score, with only the best of those that quote the same text."""
    if len(items) == 1:
        return tuple(items)
    items.sort(
        key=lambda item: (
            -math.inf if item.score is None else -item.score,
            *(item.document_id, item.start, item.end, item.text),
            *(item.head_span or (), item.tail_span or ()),
        )
    )
    distinct: dict[tuple[str, int, str], Evidence] = {}
    for item in items:
        distinct.setdefault((item.document_id, item.start, item.text), item)
    return tuple(distinct.values())
