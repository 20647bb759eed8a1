"""Segments a document into sentences of words, for training and extraction alike."""

import heapq
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter

from polyspan.core.document import Document, Entity, Relation, Span
from polyspan.core.limits import MAX_SENTENCE_WORDS
from polyspan.core.schema import Mention
from polyspan.text.layout import mask_layout
from polyspan.text.sentences import find_long_sentence_split, find_sentence_boundaries
from polyspan.text.words import replace_lone_surrogates, split_at_offsets, split_words

WordBoundaryFinder = Callable[[str], Iterable[int]]
"""Returns a tokenizer's further word boundaries in a text, in order."""

_MAX_ITEM_WORDS = 8
_LINE_BREAK = re.compile(r"[\r\n]")
_CELL_END = re.compile(r"(?: *\t| {2,})[ \t]*\S")
_START, _END = itemgetter(0), itemgetter(1)


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sequence of words: one sentence, table cell or list item, or several that are joined."""

    text: str  # the whole document's, with its layout masked and every offset unchanged
    words: Sequence[Span]  # character offsets
    marked_spans: Sequence[Span] = ()  # word ranges that the encoder reads between entity markers
    # Indices of the words that start a table cell or list item which follows another. The encoder
    # reads such items together, with a comma before each.
    item_starts: Sequence[int] = ()

    def mark_mentions(self, mentions: Iterable[Mention]) -> Sentence:
        """Return a copy that has entity markers around `mentions`."""
        return replace(self, marked_spans=sorted({mention[:2] for mention in mentions}))

    def find_words(self, start: int, end: int) -> range:
        """Return the indices of the words that overlap the characters from `start` to `end`."""
        return range(
            bisect_right(self.words, start, key=_END), bisect_left(self.words, end, key=_START)
        )

    def find_mention(self, entity: Entity) -> Mention | None:
        """Return the words that `entity` overlaps as a mention, or None if there are none."""
        indices = self.find_words(entity.start, entity.end)
        return Mention(indices.start, indices.stop, entity.label) if indices else None


def segment_document(
    document: Document,
    atomic_entities: Sequence[Entity] = (),
    find_word_boundaries: WordBoundaryFinder | None = None,
) -> Iterator[Sentence]:
    """Yield the sentences of `document`, which together hold all of its words.

    The document's `sentences` replace the detected ones, and its `words` and the result of
    `find_word_boundaries` add word boundaries. Each of `atomic_entities` starts and ends at a word
    boundary, and lies within one sentence.
    """
    sentences = _split_sentences(document, atomic_entities, find_word_boundaries)
    return _link_items(sentences) if document.sentences is None else sentences


def assign_mentions(
    sentences: Iterable[Sentence], entities: Sequence[Entity]
) -> Iterator[tuple[Sentence, dict[int, Mention]]]:
    """Yield each of `sentences` with a dict of the `entities` that start in it.

    The dict maps an index in `entities` to a mention in word offsets, and is sorted by mention.
    """
    pending = sorted(range(len(entities)), key=lambda index: entities[index].start, reverse=True)
    for sentence in sentences:
        mentions = {}
        while pending and entities[pending[-1]].start < sentence.words[-1][1]:
            index = pending.pop()
            if mention := sentence.find_mention(entities[index]):
                mentions[index] = mention
        yield sentence, dict(sorted(mentions.items(), key=itemgetter(1, 0)))


def find_joined_words(sentence: Sentence, given_words: Sequence[Span]) -> list[int]:
    """Return the indices of the words of `sentence` that are non-initial parts of a given word.

    `given_words` are the character spans of the input's own, coarser tokenization.
    """
    indices = []
    for index in range(1, len(sentence.words)):
        given_index = bisect_left(given_words, sentence.words[index - 1][1], key=_START) - 1
        if given_index >= 0 and sentence.words[index][0] < given_words[given_index][1]:
            indices.append(index)
    return indices


def split_into_sentence_documents(document: Document) -> Iterator[Document]:
    """Yield each sentence of `document` as a document, without relations across sentences."""
    entities, words = document.entities or (), document.words or ()
    sentences = list(assign_mentions(segment_document(document, entities), entities))
    sentence_of = {key: index for index, (_, mentions) in enumerate(sentences) for key in mentions}
    relations_by_sentence: list[list[Relation]] = [[] for _ in sentences]
    for relation in document.relations or ():
        if (index := sentence_of.get(relation.head, -1)) == sentence_of.get(relation.tail):
            relations_by_sentence[index].append(relation)
    for (sentence, mentions), relations in zip(sentences, relations_by_sentence, strict=True):
        local_entities = [entities[index] for index in mentions]
        start = min([sentence.words[0][0], *(entity.start for entity in local_entities)])
        end = max([sentence.words[-1][1], *(entity.end for entity in local_entities)])
        new_indices = {old_index: new_index for new_index, old_index in enumerate(mentions)}
        local_words = words[bisect_left(words, (start, 0)) : bisect_left(words, (end, 0))]
        yield replace(
            document,
            text=document.text[start:end],
            entities=document.entities
            and [
                replace(entity, start=entity.start - start, end=entity.end - start)
                for entity in local_entities
            ],
            relations=document.relations
            and [
                replace(
                    relation,
                    head=new_indices[relation.head],
                    tail=new_indices[relation.tail],
                    evidence=(),
                )
                for relation in relations
            ],
            words=document.words
            and [(left - start, min(right, end) - start) for left, right in local_words],
            sentences=[(0, end - start)],
            page_spans=None,
            unusable=[
                replace(skipped, span=(max(0, skipped.span[0] - start), skipped.span[1] - start))
                for skipped in document.unusable
                if skipped.span and skipped.span[0] < end and start < skipped.span[1]
            ],
        )


def _split_sentences(
    document: Document,
    atomic_entities: Sequence[Entity],
    find_word_boundaries: WordBoundaryFinder | None,
) -> Iterator[Sentence]:
    """Yield the sentences of `document` as `segment_document` does, but without `item_starts`.

    A sentence of more than `MAX_SENTENCE_WORDS` words is split.
    """
    text = replace_lone_surrogates(document.text)
    if document.words is None:
        text = mask_layout(text)
    spans = sorted((entity.start, entity.end) for entity in atomic_entities)
    # All offsets are sorted and lazy: a list of them would take several times the text's memory.
    word_boundaries = heapq.merge(
        chain.from_iterable(document.sentences or ()),
        chain.from_iterable(document.words or ()),
        sorted(chain.from_iterable(spans)),
        find_word_boundaries(text) if find_word_boundaries else (),
    )
    if document.sentences is None:
        boundaries = find_sentence_boundaries(text)
    else:
        boundaries = chain.from_iterable(document.sentences)
    for atomic_spans in filter(None, (spans, document.words)):
        boundaries = _drop_offsets_inside(boundaries, atomic_spans)
    next_boundary = next(boundaries, sys.maxsize)

    words: list[Span] = []
    for word in split_at_offsets(split_words(text), word_boundaries):
        while next_boundary <= word[0]:
            next_boundary = next(boundaries, sys.maxsize)
            if words:
                yield Sentence(text, words)
                words = []
        if len(words) == MAX_SENTENCE_WORDS:
            split_index = find_long_sentence_split(text, words)
            yield Sentence(text, words[:split_index])
            words = words[split_index:]
        words.append(word)
    if words:
        yield Sentence(text, words)


def _link_items(sentences: Iterable[Sentence]) -> Iterator[Sentence]:
    """Yield `sentences`, with `item_starts=(0,)` on each that continues a table row or a list.

    Such a sentence follows a short, unpunctuated one, and is on the same line or is also short and
    unpunctuated.
    """
    previous: Sentence | None = None
    is_previous_cell = False
    for sentence in sentences:
        is_cell = is_item = False
        if previous and _is_fragment(previous):
            text, start = sentence.text, sentence.words[0][0]
            is_cell = not _LINE_BREAK.search(text, previous.words[-1][1], start)
            starts_row = _CELL_END.match(text, sentence.words[-1][1])
            is_item = _is_fragment(sentence) and not is_previous_cell and not starts_row
        yield replace(sentence, item_starts=(0,)) if is_cell or is_item else sentence
        previous, is_previous_cell = sentence, is_cell


def _is_fragment(sentence: Sentence) -> bool:
    """Return whether `sentence` has at most `_MAX_ITEM_WORDS` words and no final punctuation."""
    last_char = sentence.text[sentence.words[-1][1] - 1]
    return len(sentence.words) <= _MAX_ITEM_WORDS and (last_char.isalnum() or last_char == ")")


def _drop_offsets_inside(offsets: Iterable[int], spans: Sequence[Span]) -> Iterator[int]:
    """Yield the `offsets` that lie strictly inside none of `spans`. Both are sorted."""
    span_index = max_end = 0
    for offset in offsets:
        while span_index < len(spans) and spans[span_index][0] < offset:
            max_end = max(max_end, spans[span_index][1])
            span_index += 1
        if offset >= max_end:
            yield offset
