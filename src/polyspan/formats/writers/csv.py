"""Flat tables of entities and of relations, in which each row has its sentence."""

import csv
import io
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import ClassVar

from polyspan.core.document import Document, Entity, Span
from polyspan.formats.jsonl import format_json
from polyspan.formats.writers.base import UNUSABLE_ANNOTATIONS, DocumentWriter

# Context on each side of an entity in a run-on sentence. More would make a table quadratic.
_MARGIN_CHARS = 500
_MAX_EXTRA_CHARS = 32_000  # the capacity of a spreadsheet cell
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


class CsvWriter(DocumentWriter):
    """Writes a table with the header `columns`, delimited by tabs if the suffix is .tsv."""

    columns: ClassVar[Sequence[str]]

    @property
    def delimiter(self) -> str:
        """The character between cells."""
        return "\t" if self.suffix == ".tsv" else ","

    def format_header(self) -> str:
        """Return a byte order mark and the row of column names."""
        # Without the byte order mark, Excel assumes a legacy encoding.
        return "\ufeff" + self.delimiter.join(self.columns) + "\r\n"

    def format_rows(self, rows: Iterable[Sequence[object]]) -> str:
        """Return `rows` as CSV with quoted strings. A formula gets an apostrophe as a prefix."""
        buffer = io.StringIO()
        # A quoted cell is not split even by a spreadsheet that expects another delimiter.
        writer = csv.writer(buffer, delimiter=self.delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(escape_formula, row) for row in rows)
        return buffer.getvalue()


class EntityCsvWriter(CsvWriter):
    """Writes a row for each entity."""

    columns = (
        "id", "language", "text", "label", "start", "end", "score", "sentence", "extra", "page",
    )  # fmt: skip

    def format_document(self, document: Document, document_number: int) -> str:
        """Return a CSV row for each entity of `document`, with its offsets and its sentence.

        Relations and unusable annotations are counted in `dropped_counts`.
        """
        self.dropped_counts[UNUSABLE_ANNOTATIONS] += len(document.unusable)
        relation_count = len(document.relations or ())
        self.dropped_counts["relations (--to relations-csv has them)"] += relation_count
        cells = _DocumentCells(document, document_number)
        return self.format_rows(
            (
                *(cells.id, document.language, entity.text, entity.label, entity.start, entity.end),
                *(entity.score, cells.quote_sentences([entity]), cells.extra, _get_page(entity)),
            )
            for entity in document.entities or ()
        )


class RelationCsvWriter(CsvWriter):
    """Writes a row for each relation. Its page is that of its head."""

    columns = (
        "id", "language", "head", "label", "tail", "score", "sentence", "head_label", "head_start",
        "head_end", "tail_label", "tail_start", "tail_end", "extra", "page",
    )  # fmt: skip

    def format_document(self, document: Document, document_number: int) -> str:
        """Return a CSV row for each relation of `document`, with its arguments and its sentences.

        Unusable annotations are counted in `dropped_counts`.
        """
        self.dropped_counts[UNUSABLE_ANNOTATIONS] += len(document.unusable)
        cells = _DocumentCells(document, document_number)
        return self.format_rows(
            (
                *(cells.id, document.language, head.text, relation.label, tail.text),
                *(relation.score, cells.quote_sentences([head, tail], relation.evidence)),
                *(head.label, head.start, head.end, tail.label, tail.start, tail.end),
                *(cells.extra, _get_page(head)),
            )
            for head, relation, tail in document.triples()
        )


class _DocumentCells:
    """The cells that depend on all of `document`. `document_number` replaces a missing ID."""

    def __init__(self, document: Document, document_number: int) -> None:
        """Set the cells `id`, by default `document_number`, and `extra`, as truncated JSON."""
        self.id = document_number if document.id is None else document.id
        self.extra = format_json(dict(document.extra))[:_MAX_EXTRA_CHARS] if document.extra else ""
        self._document = document

    def quote_sentences(self, entities: Sequence[Entity], evidence: Sequence[Span] = ()) -> str:
        """Return the text of the `evidence` spans, or else of the sentences of `entities`.

        Long spans are clipped to 500 characters around the entities. An ellipsis marks omitted text
        between two spans.
        """
        if evidence:
            spans = [clipped for span in evidence for clipped in _clip_span(span, entities)]
        else:
            spans = list(map(self._find_context, entities))
        text, fragments = self._document.text, []
        (start, end), *later_spans = sorted(spans)
        for next_start, next_end in later_spans:
            if text[end : min(next_start, end + _MARGIN_CHARS)].strip():
                fragments.append(text[start:end])
                start = next_start
            end = max(end, next_end)
        return " … ".join([*fragments, text[start:end]])

    @cached_property
    def _sentence_spans(self) -> list[Span]:
        """The character span of each sentence of the document, in order."""
        from polyspan.text.segmentation import segment_document  # slow to import

        sentences = segment_document(self._document, self._document.entities or ())
        return [(sentence.words[0][0], sentence.words[-1][1]) for sentence in sentences]

    def _find_context(self, entity: Entity) -> Span:
        """Return the span of the sentences that overlap `entity`.

        It extends at most `_MARGIN_CHARS` beyond each end of `entity`.
        """
        spans = self._sentence_spans
        first_index = bisect_right(spans, entity.start, key=itemgetter(1))
        last_index = bisect_left(spans, entity.end, key=itemgetter(0)) - 1
        if first_index > last_index:
            return entity.start, entity.end
        return (
            min(entity.start, max(spans[first_index][0], entity.start - _MARGIN_CHARS)),
            max(entity.end, min(spans[last_index][1], entity.end + _MARGIN_CHARS)),
        )


def _clip_span(span: Span, entities: Sequence[Entity]) -> Iterator[Span]:
    """Yield `span` or, if it is longer than twice `_MARGIN_CHARS`, shorter parts of it.

    The parts are each of `entities` in it with that margin on both sides or, if it has none, its
    first characters.
    """
    start, end = span
    inside = [entity for entity in entities if start < entity.end and entity.start < end]
    if end - start <= 2 * _MARGIN_CHARS or not inside:
        yield start, min(end, start + 2 * _MARGIN_CHARS)
        return
    for entity in inside:
        yield max(start, entity.start - _MARGIN_CHARS), min(end, entity.end + _MARGIN_CHARS)


def _get_page(entity: Entity) -> int | str | None:
    """Return the extra field "page" of `entity`, if it is a page number or a page label."""
    page = entity.extra.get("page")
    return page if isinstance(page, int | str) else None


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell
