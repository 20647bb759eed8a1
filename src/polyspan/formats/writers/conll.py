"""CoNLL columns: a token on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from polyspan.core.document import Document, Span
from polyspan.core.errors import DataError
from polyspan.formats.readers.conll_layout import DOCUMENT_START
from polyspan.formats.tokenized_text import align_tokens
from polyspan.formats.writers.base import (
    EXTRA_FIELDS,
    PARTIAL_ANNOTATION_MARKS,
    UNUSABLE_ANNOTATIONS,
    DocumentWriter,
)

if TYPE_CHECKING:
    from polyspan.text.examples import Example

_UNTAGGED_HEADER = "# global.columns = ID FORM"  # CoNLL-U Plus
_SOFT_HYPHEN = "\u00ad"


class ConllWriter(DocumentWriter):
    """Writes each token with its IOB2 tag.

    Unannotated documents are written as numbered tokens without tags, because an O tag asserts
    that a token is in no entity. A file cannot hold both kinds of document.
    """

    _is_tagged: bool | None = None  # decided by the first document that has a word

    def format_document(self, document: Document, document_number: int) -> str:
        """Return `document` as CoNLL: a document marker, then a token and its IOB2 tag per line.

        An unannotated document has numbered tokens without tags, and one with no word gives "".
        Losses are counted in `dropped_counts`. Raise DataError if annotated and unannotated
        documents are mixed.
        """
        from polyspan.text.examples import build_document_examples  # slow to import

        entities = document.entities or ()
        examples, _ = build_document_examples(
            Document(document.text, entities, words=document.words, sentences=document.sentences)
        )
        self._count_dropped(document, examples)
        if not examples:
            return ""
        is_tagged = document.entities is not None
        if self._is_tagged not in (None, is_tagged):
            raise DataError(
                f"{document.place or f'document {document_number}'}: this document is "
                f"{'' if is_tagged else 'not '}annotated, unlike those before it. A CoNLL file "
                "cannot mark the difference. Convert the two kinds separately, or write JSON Lines."
            )
        lines = [_UNTAGGED_HEADER] if self._is_tagged is None and not is_tagged else []
        self._is_tagged = is_tagged
        if document_id := "" if document.id is None else _collapse_whitespace(str(document.id)):
            lines.append(f"# newdoc id = {document_id}")
        else:
            lines.append(f"{DOCUMENT_START}\tO\n" if is_tagged else "# newdoc")
        for example in examples:
            lines += _format_sentence(example, document)
        return "\n".join(lines) + "\n"

    def _count_dropped(self, document: Document, examples: list[Example]) -> None:
        """Add to `dropped_counts` what CoNLL cannot store of `document`, such as relations.

        `examples` are its sentences, with the entities that get tags.
        """
        counts = self.dropped_counts
        tagged_count = sum(len(example.flat_mentions or ()) for example in examples)
        counts[UNUSABLE_ANNOTATIONS] += len(document.unusable)
        counts[EXTRA_FIELDS] += len(document.extra)
        counts[PARTIAL_ANNOTATION_MARKS] += document.covers is not None or document.arguments_only
        counts["nested, repeated or blank entities"] += len(document.entities or ()) - tagged_count
        counts["relations"] += len(document.relations or ())
        counts["documents with no word"] += not examples


def _format_sentence(example: Example, document: Document) -> Iterator[str]:
    """Yield the lines of `example`, a sentence of `document`, and a blank line.

    A `# text` comment comes first if the tokens alone do not determine the spacing.
    """
    text = example.sentence.text
    spans, tags = zip(*_iter_tagged_tokens(example, document), strict=True)
    tokens = [_normalize_text(text[start:end]) for start, end in spans]
    raw_text = _normalize_text(text[spans[0][0] : spans[-1][1]])
    if not raw_text == " ".join(tokens) == align_tokens(tokens)[0]:
        yield f"# text = {raw_text}"
    for token_number, (token, tag) in enumerate(zip(tokens, tags, strict=True), start=1):
        yield f"{token_number}\t{token}" if document.entities is None else f"{token}\t{tag}"
    yield ""


def _iter_tagged_tokens(example: Example, document: Document) -> Iterator[tuple[Span, str]]:
    """Yield the span and the tag of each token in `example`.

    Each of `document.words` is a single token, unless an entity starts or ends inside it.
    """
    from polyspan.text.segmentation import find_joined_words

    words = example.sentence.words
    tags = ["O"] * len(words)
    entity_boundaries = set()
    for start, end, label in example.flat_mentions or ():
        name = _collapse_whitespace(label)
        tags[start:end] = [f"B-{name}", *[f"I-{name}"] * (end - start - 1)]
        entity_boundaries |= {start, end}
    joined = set(find_joined_words(example.sentence, document.words or ())) - entity_boundaries
    starts = [word_index for word_index in range(len(words)) if word_index not in joined]
    for start, end in pairwise([*starts, len(words)]):
        yield (words[start][0], words[end - 1][1]), tags[start]


def _normalize_text(text: str) -> str:
    """Return `text` on one line and without soft hyphens, unless it has nothing else.

    NUL is replaced, because readers take a file that contains it for binary.
    """
    text = text.replace("\0", "\ufffd")
    return _collapse_whitespace(text.replace(_SOFT_HYPHEN, "")) or _collapse_whitespace(text)


def _collapse_whitespace(text: str) -> str:
    """Return `text` stripped, with each run of whitespace replaced by one space."""
    return re.sub(r"\s+", " ", text).strip()
