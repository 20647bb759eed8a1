"""Text and offsets for formats that give tokens."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

from polyspan.core.document import Document, Span
from polyspan.core.errors import DataError
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.record_fields import RecordFields

# Scripts that are written without spaces between words.
_UNSPACED_LETTERS = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana and iteration marks
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
)
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED_LETTERS}]")
_SPACED_WORD = re.compile(f"[^\\W\\d_{_UNSPACED_LETTERS}]{{2}}|[\uac00-\ud7a3]")
_SPACED_ALPHANUMERIC = re.compile(f"[^\\W_{_UNSPACED_LETTERS}]")


def align_tokens(tokens: Sequence[str], raw_text: str | None = None) -> tuple[str, list[Span]]:
    """Return the text of `tokens` and the span of each.

    The text is `raw_text` if the tokens spell it. Otherwise the tokens are joined with spaces, or
    without them in a sentence of Chinese, Japanese, Thai or another script that uses none.
    """
    if raw_text is not None and "".join(raw_text.split()) == "".join("".join(tokens).split()):
        spans = _locate_tokens(tokens, raw_text)
        if spans is not None:
            return raw_text, spans
    spans, start = [], 0
    if not _is_unspaced_sentence(tokens):
        for token in tokens:
            spans.append((start, end := start + len(token)))
            start = end + 1
        return " ".join(tokens), spans
    parts = []
    for previous, token in pairwise(["", *tokens]):
        separator = " " if _needs_space(previous, token) else ""
        start += len(separator)
        spans.append((start, start := start + len(token)))
        parts += [separator, token]
    return "".join(parts), spans


def has_unspaced_letter(text: str) -> bool:
    """Return whether `text` has a letter of a script that is written without spaces."""
    return bool(_UNSPACED_LETTER.search(text))


def is_split_into_characters(tokens: Sequence[str]) -> bool:
    """Return whether `tokens` are the characters of an unspaced script, and so are not words."""
    return _is_unspaced_sentence(tokens) and not any(
        len(token) > 1 and _UNSPACED_LETTER.search(token) for token in tokens
    )


def _is_unspaced_sentence(tokens: Sequence[str]) -> bool:
    """Return whether `tokens` are mostly in unspaced scripts, and do not merely quote one."""
    if not _UNSPACED_LETTER.search("".join(tokens)):
        return False
    unspaced_count = sum(bool(_UNSPACED_LETTER.search(token)) for token in tokens)
    spaced_count = sum(bool(_SPACED_WORD.search(token)) for token in tokens)
    return unspaced_count > spaced_count or unspaced_count == spaced_count > 1


def _needs_space(previous: str, token: str) -> bool:
    """Return whether a space separates `previous` and `token` in a Chinese or similar sentence.

    It does between letters or digits of a spaced script, as in "New York", unless both tokens are
    single characters, as in "1", "9", "9", "8".
    """
    return len(previous) + len(token) > 2 and all(
        map(_SPACED_ALPHANUMERIC.match, (previous[-1:], token[:1]))
    )


class TokenizedText:
    """The tokens of `sentences` as one text, with a sentence on each line.

    Token indices run through all sentences. A sentence's text is its item of `raw_texts` if the
    tokens spell that.
    """

    def __init__(
        self, sentences: Sequence[Sequence[str]], raw_texts: Sequence[str | None] | None = None
    ) -> None:
        """Join `sentences` with newlines, and record the span of each token, word and sentence.

        A sentence keeps the spacing of its text in `raw_texts` if its tokens spell that.
        """
        self._token_spans: list[Span] = []
        self._word_spans: list[Span] = []
        self._sentence_spans: list[Span] = []
        texts, offset = [], 0
        for tokens, raw_text in zip(sentences, raw_texts or [None] * len(sentences), strict=True):
            text, spans = align_tokens(tokens, raw_text)
            spans = [(offset + start, offset + end) for start, end in spans]
            self._token_spans += spans
            if not is_split_into_characters(tokens):
                self._word_spans += spans
            self._sentence_spans.append((offset, offset + len(text)))
            texts.append(text)
            offset += len(text) + 1
        self._text = "\n".join(texts)

    def build_entity(
        self, key: Hashable, start: int, end: int, label: str, **extra: Any
    ) -> RawEntity:
        """Return the entity on the tokens [`start`, `end`), with character offsets.

        `key`, `label` and `extra` are its fields. Raise DataError if the token indices are out of
        range.
        """
        if not 0 <= start <= end <= len(self._token_spans):
            raise DataError(
                f"the {label} entity spans tokens {start} to {end - 1} of "
                f"{len(self._token_spans)}. Count tokens from 0, and check whether this format's "
                "ends are inclusive."
            )
        span = (
            (self._token_spans[start][0], self._token_spans[end - 1][1]) if start < end else (0, 0)
        )
        return RawEntity(key, *span, label, extra=extra)

    def build_document(
        self,
        entities: list[RawEntity] | None,
        relations: list[RawRelation] | None,
        **fields: Any,
    ) -> Document:
        """Return the document of this text, with its word and sentence spans.

        `entities` and `relations` are its annotations, and `fields` its other fields.
        """
        return DocumentBuilder(self._text, entities, relations).build_document(
            words=[(start, end) for start, end in self._word_spans if start < end] or None,
            sentences=[(start, end) for start, end in self._sentence_spans if start < end],
            **fields,
        )


def pop_tokenized_text(
    fields: RecordFields, tokens: Sequence[str], text_field: str | None
) -> TokenizedText:
    """Return `tokens` aligned with the text in `text_field` of `fields`, which is then removed.

    A text that `tokens` do not spell stays in `fields`, and the tokens are joined instead.
    """
    name = text_field or "text"
    text = fields.remaining.get(name)
    if isinstance(text, str) and align_tokens(tokens, text)[0] == text:
        return TokenizedText([tokens], [fields.remaining.pop(name)])
    return TokenizedText([tokens])


def _locate_tokens(tokens: Sequence[str], text: str) -> list[Span] | None:
    """Return the spans of `tokens` in `text`, in order, or None if one is absent."""
    spans, end = [], 0
    for token in tokens:
        start = text.find(token, end)
        if start < 0:
            return None
        end = start + len(token)
        spans.append((start, end))
    return spans
