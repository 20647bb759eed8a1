"""Quotation of the sentences that state a document's relations."""

from bisect import bisect_left, bisect_right
from functools import cached_property, lru_cache

from polyspan.core.document import Document, Entity, Relation, Span
from polyspan.graph.model import Evidence
from polyspan.text.layout import mask_layout
from polyspan.text.sentences import find_sentence_boundaries
from polyspan.text.words import replace_lone_surrogates

_MAX_SPAN_CHARS = 1000  # a longer sentence is clipped, or memory would be quadratic in its length
_MARGIN_CHARS = 250  # the context on each side of an argument in a clipped sentence
_ELLIPSIS = " … "


class EvidenceQuoter:
    """Builds the evidence of the relations of `document`."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.document_id = document.place if document.id is None else str(document.id)
        self._text_by_spans: dict[tuple[Span, ...], str] = {}  # shared by a sentence's relations

    def quote_relation(self, head: Entity, relation: Relation, tail: Entity) -> Evidence:
        """Return the text of `relation.evidence`, or else of the sentences of `head` and `tail`."""
        spans = tuple(relation.evidence) or (self._find_sentence(head), self._find_sentence(tail))
        if len(spans) > 1 or spans[0][1] - spans[0][0] > _MAX_SPAN_CHARS:
            spans = self._merge_spans(
                [clipped for span in spans for clipped in _clip_span(span, (head, tail))]
            )
        if (text := self._text_by_spans.get(spans)) is None:
            text = _ELLIPSIS.join([self._document.text[start:end] for start, end in spans])
            self._text_by_spans[spans] = text
        return Evidence(
            self.document_id,
            spans[0][0],
            spans[-1][1],
            text,
            relation.score,
            _locate_entity(head, spans),
            _locate_entity(tail, spans),
        )

    @cached_property
    def _sentence_boundaries(self) -> list[int]:
        text = self._document.text
        if self._document.sentences is not None:
            offsets = [offset for span in self._document.sentences for offset in span]
        else:
            offsets = list(find_sentence_boundaries(mask_layout(replace_lone_surrogates(text))))
        return [0, *offsets, len(text)]

    def _find_sentence(self, entity: Entity) -> Span:
        """Return the span of the sentences that overlap `entity`, without outer whitespace."""
        boundaries, text = self._sentence_boundaries, self._document.text
        start = boundaries[bisect_right(boundaries, entity.start) - 1]
        end = boundaries[bisect_left(boundaries, entity.end)]
        if end - start <= _MAX_SPAN_CHARS:
            start = min(entity.start, end - len(text[start:end].lstrip()))
            end = max(entity.end, start + len(text[start:end].rstrip()))
        return start, end

    def _merge_spans(self, spans: list[Span]) -> tuple[Span, ...]:
        """Return `spans` in order, joined where they overlap or the gap is shorter than " … "."""
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start - merged[-1][1] < len(_ELLIPSIS):
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        return tuple(merged)


def _clip_span(span: Span, arguments: tuple[Entity, Entity]) -> list[Span]:
    """Return `span` or, if it is too long, its parts around `arguments`, or else its start."""
    start, end = span
    if end - start <= _MAX_SPAN_CHARS:
        return [span]
    return [
        (max(start, entity.start - _MARGIN_CHARS), min(end, entity.end + _MARGIN_CHARS))
        for entity in arguments
        if start < entity.end and entity.start < end
    ] or [(start, start + _MAX_SPAN_CHARS)]


def _locate_entity(entity: Entity, spans: tuple[Span, ...]) -> Span | None:
    """Return the span of `entity` in the quotation of `spans`, or None if none contains it."""
    offset = 0
    for start, end in spans:
        if start <= entity.start and entity.end <= end:
            return _intern_span(entity.start - start + offset, entity.end - start + offset)
        offset += end - start + len(_ELLIPSIS)
    return None


@lru_cache(maxsize=1 << 15)
def _intern_span(start: int, end: int) -> Span:
    """Return a shared tuple, as offsets within sentences repeat."""
    return start, end
