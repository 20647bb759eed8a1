"""Choosing the two mentions for a relation that a file states between names or concepts."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from polyspan.formats.document_builder import RawEntity, RawRelation
from polyspan.text.words import replace_lone_surrogates

_IDENTIFIER_SEPARATOR = re.compile(r"[|,;+]")  # a composite mention has several concepts
_GET_START = attrgetter("start")


class MentionPairSelector:
    """Selects the nearest pair of mentions in `text`, within one sentence where there is one."""

    def __init__(self, text: str) -> None:
        """Store `text`, whose sentence boundaries are found on first use."""
        self._text = text

    def select_pair(
        self, heads: Sequence[RawEntity], tails: Sequence[RawEntity]
    ) -> tuple[RawEntity, RawEntity] | None:
        """Return the nearest pair of distinct entities from `heads` and `tails`, or None.

        A pair within one sentence is preferred. Both sequences must be sorted by start.
        """
        if len(heads) <= len(tails):
            pairs = [(head, tail) for head in heads for tail in _find_neighbors(head, tails)]
        else:
            pairs = [(head, tail) for tail in tails for head in _find_neighbors(tail, heads)]
        return min(pairs, key=self._rank_pair) if len(pairs) > 1 else next(iter(pairs), None)

    @cached_property
    def _sentence_ends(self) -> list[int]:
        """The ascending character offsets of the sentence boundaries in the text."""
        from polyspan.text.layout import mask_layout  # these are slow to import
        from polyspan.text.sentences import find_sentence_boundaries

        return list(find_sentence_boundaries(mask_layout(replace_lone_surrogates(self._text))))

    def _rank_pair(self, pair: tuple[RawEntity, RawEntity]) -> tuple[bool, int, int]:
        """Return the sort key of `pair`: same sentence first, then nearest, then earliest."""
        first, second = sorted(mention.start for mention in pair)
        ends = self._sentence_ends
        return bisect_right(ends, first) != bisect_right(ends, second), second - first, first


def link_concept_mentions(
    text: str, entities: Sequence[RawEntity], relations: Sequence[RawRelation]
) -> list[RawRelation]:
    """Return `relations` with their concept identifiers replaced by the keys of `entities`.

    Each entity has its concept in `extra["identifier"]`, and the nearest pair in `text` is chosen.
    A relation whose concept has no entity gets unknown keys, so `DocumentBuilder` reports it.
    """
    if not relations:
        return []
    mentions: defaultdict[Hashable, list[RawEntity]] = defaultdict(list)
    for entity in sorted(entities, key=_GET_START):
        identifier = entity.extra.get("identifier", "")
        parts = (identifier, *_IDENTIFIER_SEPARATOR.split(identifier))
        for concept in set(map(_normalize_identifier, parts)) - {""}:
            mentions[concept].append(entity)
    selector, linked_relations = MentionPairSelector(text), []
    for relation in relations:
        concepts = relation.head, relation.tail
        pair = selector.select_pair(*(mentions[_normalize_identifier(str(c))] for c in concepts))
        head, tail = (m.key for m in pair) if pair else (f"concept {c}" for c in concepts)
        linked_relations.append(replace(relation, head=head, tail=tail))
    return linked_relations


def _normalize_identifier(identifier: str) -> str:
    """Return the concept `identifier` without surrounding whitespace and a "MESH:" prefix."""
    return identifier.strip().removeprefix("MESH:")


def _find_neighbors(mention: RawEntity, others: Sequence[RawEntity]) -> Iterator[RawEntity]:
    """Yield up to three of `others` around the start of `mention`, except `mention` itself.

    They are the last that starts before it and the next two. `others` must be sorted by start.
    """
    index = bisect_left(others, mention.start, key=_GET_START)
    return (other for other in others[max(0, index - 1) : index + 2] if other is not mention)
