"""Turns an annotated document into training examples, and lists the annotations that it skips."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from polyspan.core.document import Document
from polyspan.core.schema import DirectedLabel, Mention, PairClass, find_pair_limits
from polyspan.core.skipped_annotations import AnnotationKind, Unusable
from polyspan.text.segmentation import (
    Sentence,
    WordBoundaryFinder,
    assign_mentions,
    find_joined_words,
    segment_document,
)

_MentionKey = tuple[int, int]  # the index of a sentence, and of a mention in it


@dataclass(frozen=True, slots=True)
class Example:
    """One sentence with its annotations in word offsets. None means not annotated."""

    sentence: Sentence
    mentions: Sequence[Mention]  # sorted by start and then end
    flat_mentions: Sequence[Mention] | None  # those that the entity head learns: none overlap
    pair_labels: dict[tuple[int, int], PairClass] | None  # by indices in `mentions`
    annotated_labels: frozenset[str] | None  # here None means all labels
    document_index: int = 0
    unconstrained_word_indices: Sequence[int] = ()  # in an entity that could not be aligned
    joined_words: Sequence[int] = ()  # that continue one of the document's given words
    language: str | None = None  # selects the generated adapters


def build_document_examples(
    document: Document,
    document_index: int = 0,
    find_word_boundaries: WordBoundaryFinder | None = None,
) -> tuple[list[Example], list[Unusable]]:
    """Return an example for each sentence of `document`, and the annotations that none can hold.

    `document_index` is its index in the corpus, and `find_word_boundaries` the tokenizer's.
    """
    entities = document.entities or ()
    skipped = list(document.unusable)
    name = document_index + 1 if document.id is None else document.id
    location = document.place or f"document {name}"

    def skip_annotation(kind: AnnotationKind, cause: str, label: str, *indices: int) -> None:
        """Append an `Unusable` to `skipped`, whose detail quotes the entities at `indices`."""
        arguments = (entities[index] for index in indices)
        detail = " -> ".join(f"{e.start}..{e.end} {e.text[:20]}" for e in arguments)
        skipped.append(Unusable(kind, cause, label, location, detail))

    sentences = list(
        assign_mentions(segment_document(document, entities, find_word_boundaries), entities)
    )
    # An entity that is listed twice is one mention.
    mentions = [sorted(set(by_entity.values())) for _, by_entity in sentences]
    flat_mentions = list(map(_drop_overlaps, mentions))
    keys: dict[int, _MentionKey] = {}  # by entity index
    for sentence_index, (_, by_entity) in enumerate(sentences):
        mention_indices = {mention: index for index, mention in enumerate(mentions[sentence_index])}
        for entity_index, mention in by_entity.items():
            keys[entity_index] = sentence_index, mention_indices[mention]
            if mention not in flat_mentions[sentence_index] and not document.arguments_only:
                skip_annotation("entity", "nested or overlapping", mention.label, entity_index)
    for entity_index, entity in enumerate(entities):
        if entity_index not in keys:
            skip_annotation("entity", "empty", entity.label, entity_index)

    pair_labels: list[defaultdict[tuple[int, int], set[DirectedLabel]]]
    pair_labels = [defaultdict(set) for _ in sentences]
    pair_limits = list(map(find_pair_limits, mentions))
    for relation in document.relations or ():
        head, tail = keys.get(relation.head), keys.get(relation.tail)
        if cause := _find_skip_cause(head, tail, pair_limits):
            skip_annotation("relation", cause, relation.label, relation.head, relation.tail)
        elif head and tail:
            first, second = sorted((head[1], tail[1]))
            pair_labels[head[0]][first, second].add(DirectedLabel(relation.label, head < tail))

    unaligned_spans = sorted(item.span for item in document.unusable if item.span)
    max_ends = list(accumulate((end for _, end in unaligned_spans), max, initial=0))
    has_entities = document.entities is not None and not document.arguments_only
    examples = []
    for index, (sentence, _) in enumerate(sentences):
        classes = {pair: make_pair_class(labels) for pair, labels in pair_labels[index].items()}
        unconstrained_words = [
            word_index
            for word_index, (start, end) in enumerate(sentence.words if unaligned_spans else ())
            if max_ends[bisect_left(unaligned_spans, (end, 0))] > start
        ]
        examples.append(
            Example(
                sentence=sentence,
                mentions=mentions[index],
                flat_mentions=sorted(flat_mentions[index]) if has_entities else None,
                pair_labels=None if document.relations is None else classes,
                annotated_labels=document.covers,
                document_index=document_index,
                unconstrained_word_indices=unconstrained_words,
                joined_words=find_joined_words(sentence, document.words) if document.words else (),
            )
        )
    return examples, skipped


def make_pair_class(labels: Iterable[DirectedLabel]) -> PairClass:
    """Return `labels` as a sorted tuple, the canonical form of an entity pair's relations."""
    return tuple(sorted(labels))


def _find_skip_cause(
    head: _MentionKey | None, tail: _MentionKey | None, pair_limits: Sequence[Sequence[int]]
) -> str | None:
    """Return why a relation from `head` to `tail` cannot be trained on, or None if it can.

    Each is a (sentence index, mention index), or None if it is missing. `pair_limits` has the
    maximum distance to a partner for each mention of each sentence.
    """
    if head is None or tail is None:
        return "with an unusable or missing argument"
    if head[0] != tail[0]:
        return "across sentences"
    if head == tail:
        return "from an entity to itself"
    limit = max(pair_limits[head[0]][head[1]], pair_limits[tail[0]][tail[1]])
    if abs(head[1] - tail[1]) > limit:
        return f"more than {limit} entities apart"
    return None


def _drop_overlaps(mentions: Sequence[Mention]) -> set[Mention]:
    """Return `mentions` without the shorter of any two that overlap."""
    covered_words: set[int] = set()
    kept = set()
    for mention in sorted(mentions, key=lambda mention: mention.start_word - mention.end_word):
        if covered_words.isdisjoint(words := range(mention.start_word, mention.end_word)):
            covered_words.update(words)
            kept.add(mention)
    return kept
