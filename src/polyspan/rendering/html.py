"""Documents as HTML, for files, notebooks and the server's page.

The highlighted text and each document's relation table need no script. `view.js` adds the filters
and the connectors, and merges the tables.
"""

import base64
import hashlib
import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple

from polyspan.core.document import Document, Entity, Relation, Span
from polyspan.rendering.direction import Direction, detect_direction, has_rtl_characters
from polyspan.rendering.templating import render_template

PAGE_FOOTER = "</polyspan-view>\n"
_HUE_COUNT = 12  # the number of `.hueN` classes in view.css
_LINE_BREAK = re.compile(r"\r\n?|\n")


@cache
def read_asset(name: str) -> str:
    """Return the text of the asset `name`, which is "view.css" or "view.js"."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def compute_hue_class(label: str) -> str:
    """Return the class in view.css that gives the entity label `label` its color."""
    return f"hue{zlib.crc32(ascii(label).encode()) % _HUE_COUNT}"


def render_page_header() -> str:
    """Return the start of a standalone page, to be followed by articles and `PAGE_FOOTER`.

    Its content security policy allows no request, and no script other than `view.js`.
    """
    digest = hashlib.sha256(read_asset("view.js").encode()).digest()
    script_hash = base64.b64encode(digest).decode()
    return render_template("page_header.html", script_hash=script_hash, read_asset=read_asset)


def render_fragment(document: Document) -> str:
    """Return `document` as a self-contained HTML fragment for a notebook cell."""
    header = render_template("view_header.html", read_asset=read_asset)
    return header + render_article(document) + PAGE_FOOTER


def render_article(document: Document) -> str:
    """Return `document` as an `<article>` with its highlighted text and its relation table."""
    layout = _TextLayout(document)
    return render_template(
        "article.html",
        document=document,
        nodes=layout.iter_nodes(),
        rows=[(*triple, *layout.locate_evidence(*triple)) for triple in document.triples()],
    )


class _Element(NamedTuple):
    """An HTML element around the code points from `start` to `end` of a document's text."""

    start: int
    end: int
    tag: str
    attributes: dict[str, object]  # None omits the attribute


class _TextLayout:
    """The nested elements of a document's text: blocks, isolated sentences and entities."""

    def __init__(self, document: Document) -> None:
        self._document, self._text = document, document.text
        self._entities = document.entities or ()
        self._has_rtl = has_rtl_characters(self._text)
        self._page_starts = [start for start, _ in document.page_spans or ()]
        self._crlf_offsets = [match.start() for match in re.finditer("\r\n", self._text)]
        self._entity_spans = _merge_spans((entity.start, entity.end) for entity in self._entities)

    def iter_nodes(self) -> Iterator[tuple[str, str | _Element]]:
        """Yield ("open", element), ("text", string) and ("close", element) in document order.

        Entities may nest. An entity that crosses the end of another is truncated there.
        """
        elements = [*self._iter_blocks(), *self._iter_marks()]
        elements.sort(key=lambda element: (element.start, -element.end))  # stable: blocks first
        open_elements: list[_Element] = []
        offset = 0
        for element in (*elements, None):
            start = element.start if element else len(self._text)
            while open_elements and open_elements[-1].end <= start:
                yield "text", self._get_display_text(offset, open_elements[-1].end)
                offset = open_elements[-1].end
                yield "close", open_elements.pop()
            yield "text", self._get_display_text(offset, start)
            offset = start
            if element:
                end = min(element.end, open_elements[-1].end) if open_elements else element.end
                open_elements.append(element._replace(end=end))
                yield "open", element

    def locate_evidence(
        self, head: Entity, relation: Relation, tail: Entity
    ) -> tuple[list[Span], int | None]:
        """Return the evidence of `relation` as spans of the displayed text, and its page number.

        If `relation.evidence` is empty, the sentences of `head` and `tail` are the evidence.
        """
        spans = relation.evidence or _merge_spans(
            span
            for entity in (head, tail)
            for span in _find_overlapping(self._sentence_spans, entity.start, entity.end)
            or [(entity.start, entity.end)]
        )
        display_spans = [
            (self._to_display_offset(start), self._to_display_offset(end)) for start, end in spans
        ]
        return display_spans, self._get_page_number(spans[0][0])

    @cached_property
    def _sentence_spans(self) -> list[Span]:
        """The character span of each sentence of the document."""
        from polyspan.text.segmentation import segment_document  # slow to import

        sentences = segment_document(self._document, self._entities)
        return [(sentence.words[0][0], sentence.words[-1][1]) for sentence in sentences]

    def _iter_blocks(self) -> Iterator[_Element]:
        """Yield a `<div>` per page and per run of lines that have the same direction."""
        line_starts = (match.end() for match in _LINE_BREAK.finditer(self._text))
        # A boundary inside an entity moves to the entity's end, if it is a page's.
        boundaries = {0, len(self._text), *map(self._skip_entity, self._page_starts)}
        if self._has_rtl:
            boundaries.update(start for start in line_starts if self._skip_entity(start) == start)
        blocks: list[_Element] = []
        previous_page = None
        for start, end in pairwise(sorted(boundaries)):
            previous_direction = blocks[-1].attributes["dir"] if blocks else None
            direction = self._detect_direction(start, end) or previous_direction or "ltr"
            page = self._get_page_number(start)
            if direction == previous_direction and page == previous_page:
                blocks[-1] = blocks[-1]._replace(end=end)
            else:
                attributes = {
                    "dir": direction,
                    "data-page": page if page != previous_page else None,
                }
                blocks.append(_Element(start, end, "div", attributes))
            previous_page = page
        yield from blocks
        if self._has_rtl:
            for block in blocks:
                yield from self._iter_isolated_sentences(block)

    def _iter_isolated_sentences(self, block: _Element) -> Iterator[_Element]:
        """Yield a `<bdi>` for each sentence in `block` that has the opposite direction."""
        for start, end in _find_overlapping(self._sentence_spans, block.start, block.end):
            if block.start <= start and end <= block.end and self._skip_entity(end) == end:
                direction = self._detect_direction(start, end)
                if direction not in (None, block.attributes["dir"]):
                    yield _Element(start, end, "bdi", {"dir": direction})

    def _iter_marks(self) -> Iterator[_Element]:
        """Yield a `<mark>` per entity. An inner `<bdi>` gives the name its own direction."""
        for index, entity in enumerate(self._entities):
            attributes: dict[str, object] = {
                "class": compute_hue_class(entity.label),
                "data-index": index,
                "data-label": entity.label,
                "data-score": entity.score,
                "title": entity.label + ("" if entity.score is None else f" {entity.score:.2f}"),
            }
            yield _Element(entity.start, entity.end, "mark", attributes)
            if self._has_rtl and (direction := detect_direction(entity.text)):
                yield _Element(entity.start, entity.end, "bdi", {"dir": direction})

    def _detect_direction(self, start: int, end: int) -> Direction | None:
        """Return the writing direction of the text from `start` to `end`, ignoring entities.

        If it has no letter outside entities, they count too.
        """
        if not self._has_rtl:
            return "ltr"
        spans = _find_overlapping(self._entity_spans, start, end)
        offsets = [start, *(offset for span in spans for offset in span), end]
        gaps = (
            self._text[left:right] for left, right in zip(offsets[::2], offsets[1::2], strict=True)
        )
        return detect_direction(" ".join(gaps)) or detect_direction(self._text[start:end])

    def _skip_entity(self, offset: int) -> int:
        """Return the end of the entity that `offset` is strictly inside, or else `offset`."""
        spans = _find_overlapping(self._entity_spans, offset, offset)
        return spans[0][1] if spans else offset

    def _get_page_number(self, offset: int) -> int | None:
        """Return the one-based number of the page that contains `offset`, or None if none does."""
        return bisect_right(self._page_starts, offset) or None

    def _to_display_offset(self, offset: int) -> int:
        """Convert `offset` to the displayed text, which lacks the CR of each CRLF."""
        return offset - bisect_left(self._crlf_offsets, offset)

    def _get_display_text(self, start: int, end: int) -> str:
        """Return the text from `start` to `end`, with each line break as one LF."""
        if start < end and self._text[end - 1 : end + 1] == "\r\n":
            end -= 1
        return _LINE_BREAK.sub("\n", self._text[start:end])


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return `spans` in order, with overlapping spans replaced by their union."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _find_overlapping(spans: list[Span], start: int, end: int) -> list[Span]:
    """Return the sorted, disjoint `spans` that end after `start` and start before `end`."""
    first_index = bisect_right(spans, start, key=lambda span: span[1])
    return spans[first_index : bisect_left(spans, end, key=lambda span: span[0])]
