"""Groups a sentence's words into runs: the strings that a subword tokenizer encodes separately."""

import re
import unicodedata

from polyspan.core.limits import MAX_WORD_CHARS
from polyspan.text.segmentation import Sentence

MAX_RUN_CHARS = 80  # WordPiece gives one unknown piece for anything over 100 characters
_TRUNCATED_WORD_CHARS = 8  # what the encoder sees of an over-long word

# Annotated corpora mostly have the ASCII forms, and mBERT has no pieces for the others.
ASCII_PUNCTUATION = str.maketrans("‘’‚“”„«»–—‐‑", '\'\'\'"""""----', "\u00ad\u2060\ufeff")

# Between letters these belong to the name: "Baden-Baden" is one town, and "Köln - Bonn" is two.
_CONNECTORS = frozenset("-‐‑./&")

# Where tokenized corpora have a space that natural text lacks.
_OPENING_BRACKETS = frozenset("([{")
_ATTACHED_PREFIX = re.compile(r"[.,;:!?)\]}%](?!\w)|['’](s|d|m|ll|re|ve)\b")


def find_letter_runs(sentence: Sentence) -> list[list[str]]:
    """Return the normalized words of `sentence`, grouping those with no space between them.

    Chinese words or the parts of "Jean-Luc" form one group, up to `MAX_RUN_CHARS`. Other
    punctuation is a group of its own, so the spacing around it has no effect.
    """
    runs: list[list[str]] = []
    run_end, char_count = -1, 0
    for start, end in sentence.words:
        word = sentence.text[start:end]
        is_connector = (
            word in _CONNECTORS and start == run_end and sentence.text[end : end + 1].isalnum()
        )
        word = _normalize_word(word)
        can_join = is_connector or word[:1].isalnum()
        if can_join and start == run_end and char_count + len(word) <= MAX_RUN_CHARS:
            runs[-1].append(word)
            char_count += len(word)
        else:
            runs.append([word])
            char_count = len(word)
        run_end = end if can_join else -1
    return runs


def find_spaced_runs(sentence: Sentence) -> list[list[str]]:
    """Return the normalized words of `sentence`, in groups that are split at spaces.

    A group after a space starts with that space. A space that only tokenized corpora have, such as
    before a comma, is ignored. A group is also split at `MAX_RUN_CHARS`.
    """
    runs: list[list[str]] = []
    previous_word, previous_end, char_count = "", sentence.words[0][0], 0
    for start, end in sentence.words:
        word = _normalize_word(sentence.text[start:end])
        has_space = (
            start > previous_end
            and previous_word not in _OPENING_BRACKETS
            and not _ATTACHED_PREFIX.match(sentence.text, start)
        )
        if has_space or not runs or char_count + len(word) > MAX_RUN_CHARS:
            runs.append([f" {word}" if has_space else word])
            char_count = len(word)
        else:
            runs[-1].append(word)
            char_count += len(word)
        previous_word, previous_end = word, end
    return runs


def _normalize_word(word: str) -> str:
    """Return `word` in NFC, with ASCII quotes and dashes and without soft hyphens.

    A word of more than `MAX_WORD_CHARS` characters is truncated to its first few.
    """
    if len(word) > MAX_WORD_CHARS:
        word = word[:_TRUNCATED_WORD_CHARS]
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", word.translate(ASCII_PUNCTUATION))
