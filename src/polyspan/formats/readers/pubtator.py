"""PubTator: a title, an abstract, mentions with offsets, and relations between concepts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import (
    DocumentBuilder,
    DocumentOrError,
    RawEntity,
    RawRelation,
    try_build_document,
)
from polyspan.formats.mention_pairs import link_concept_mentions

_START = re.compile(r"\s*([^\s|]+)\|t\|[^\r\n]*(?:[\r\n]+\1(?:\|a\||\t)|\s*\Z|[\r\n]+\S+\|t\|)")
_PASSAGE = re.compile(r"([^\s|]+)\|(\w+)\|(.*)", re.DOTALL)
_OFFSET = re.compile(r"\d{1,10}")


def is_pubtator(head_text: str) -> bool:
    """Return whether `head_text`, the start of a file, is in PubTator's format."""
    return bool(_START.match(head_text))


def parse_pubtator(
    lines: Iterable[tuple[int, str | DataError]], path: Path
) -> Iterator[DocumentOrError]:
    """Yield a document, or its error, for each article in the numbered `lines` of `path`."""
    article: list[tuple[str, str]] = []  # the location and the text of each line
    error: DataError | None = None
    for line_number, line in lines:
        text = getattr(line, "text", "") if isinstance(line, DataError) else line
        text = text.lstrip("\ufeff \t").rstrip("\r\n")
        if (passage := _PASSAGE.match(text)) and passage[2] == "t" and (article or error):
            yield error or try_build_document(article[0][0], _parse_article, article)
            article, error = [], None
        if isinstance(line, DataError):
            error = error or line
        elif text.strip():
            article.append((f"{path}:{line_number}", text))
    if article or error:
        yield error or try_build_document(article[0][0], _parse_article, article)


def _parse_article(lines: list[tuple[str, str]]) -> Document:
    """Return the document of one PubTator article, from its (location, text) `lines`.

    Its passages are joined by newlines. A relation between concepts links their nearest entities.
    """
    title = _PASSAGE.match(lines[0][1])
    if not title:
        raise DataError(
            f"expected a title line, and found {lines[0][1]!r:.60}. Start each article with "
            "ID|t|TITLE."
        )
    passages, entities, relations, unusable = [], [], [], []
    for location, line in lines:
        cells = [cell.strip() for cell in line.split("\t")]
        if (passage := _PASSAGE.match(line)) and passage[1] == title[1]:
            passages.append(passage[3])
        elif passage:
            raise DataError(
                f"the passage {line!r:.40} has no title line. Add ID|t|TITLE before it."
            )
        elif cells[0] != title[1] or len(cells) < 4:
            unusable.append(Unusable("other", "stray lines", place=location, detail=line))
        elif _OFFSET.fullmatch(cells[1]) and _OFFSET.fullmatch(cells[2]):
            label, identifier, *_ = *cells[4:], "", ""
            extra = {"identifier": identifier} if identifier else {}
            span = int(cells[1]), int(cells[2])
            entities.append(RawEntity(location, *span, label, cells[3], None, extra, location))
        else:
            relations.append(RawRelation(cells[2], cells[3], cells[1], source_location=location))
    # Trailing spaces count in the offsets, unless they were added after the annotation.
    text = max(
        ("\n".join(parts).removesuffix("\n") for parts in (passages, map(str.rstrip, passages))),
        key=lambda text: sum(text[e.start : e.end] == e.stored_text for e in entities),
    )
    relations = link_concept_mentions(text, entities, relations)
    builder = DocumentBuilder(text, entities, relations, unusable, unit="probably code points")
    return builder.build_document(id=title[1])
