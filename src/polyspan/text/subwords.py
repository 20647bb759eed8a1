"""Subword tokenization of a sentence's words, with the pieces of each word."""

import heapq
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Protocol

import numpy as np
import tokenizers
from numpy.typing import NDArray

from polyspan.core.document import Span
from polyspan.core.limits import MAX_WORD_CHARS, VOCABULARY_END_PIECE
from polyspan.text.affixes import find_affix_boundaries
from polyspan.text.segmentation import Sentence
from polyspan.text.word_runs import MAX_RUN_CHARS, find_letter_runs, find_spaced_runs

_CACHED_RUNS = 2**15
_MAX_CACHED_RUN_WORDS = 2  # longer runs, as in Chinese, rarely repeat
_HAN_RUN = re.compile(f"[\u4e00-\u9fff]{{2,{MAX_RUN_CHARS}}}")

_EncodedRun = tuple[tuple[int, ...], tuple[int, ...]]
"""A run's piece ids, and each of its words' start and end among them, flattened."""


@dataclass(frozen=True, slots=True)
class Pieces:
    """The subword pieces of a sentence."""

    ids: NDArray[np.int64]  # [pieces], without the special pieces around them
    word_bounds: NDArray[np.int64]  # [words, 2]; never empty, and neighbors may share a piece
    unreadable_words: Sequence[int] = ()  # indices of the words that the backbone cannot spell

    def count_by_word(self, piece_id: int | None) -> NDArray[np.int64]:
        """Return how often each word has the piece `piece_id`, as [words]."""
        counts_before = np.append(0, np.cumsum(self.ids == piece_id))
        return np.diff(counts_before[self.word_bounds])[:, 0]


class Tokenizer(Protocol):
    """Maps words to input ids: a backbone's subword pieces, or rows of word vectors."""

    bos_id: int
    eos_id: int

    def find_word_boundaries(self, text: str) -> Iterable[int]:
        """Return, in order, further offsets in `text` at which its words are split."""

    def __call__(self, sentence: Sentence) -> Pieces:
        """Return the pieces of `sentence`."""


class SubwordTokenizer:
    """Wraps `tokenizer` so that raw and pre-tokenized text give the same pieces.

    `encodes_spaces` passes leading spaces to a byte-level tokenizer, such as RoBERTa's.
    """

    def __init__(self, tokenizer: Path | tokenizers.Tokenizer, encodes_spaces: bool = True) -> None:
        """Wrap `tokenizer` or load it from its file, and disable its truncation and padding."""
        if isinstance(tokenizer, Path):
            tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer))
        self._tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "<s>" in a user's text stays text
        self.bos_id, self.eos_id = tokenizer.encode("").ids
        unknown_ids = map(tokenizer.token_to_id, ("<unk>", "[UNK]"))
        self.unknown_id: int = next((id_ for id_ in unknown_ids if id_ is not None), self.eos_id)
        self._bare_space_id = tokenizer.token_to_id("▁")
        self._table_size = tokenizer.token_to_id(VOCABULARY_END_PIECE) or sys.maxsize
        needs_spaces = encodes_spaces and self._encode_text(" a").ids != self._encode_text("a").ids
        self._find_runs = find_spaced_runs if needs_spaces else find_letter_runs
        self._encode_cached_run = lru_cache(_CACHED_RUNS)(self._encode_uncached_run)

    def find_word_boundaries(self, text: str) -> Iterator[int]:
        """Yield, in order, the offsets inside the words of `text` where a name may start or end."""
        return heapq.merge(self._find_han_boundaries(text), find_affix_boundaries(text))

    def __call__(self, sentence: Sentence) -> Pieces:
        """Return the pieces of `sentence`, with its item separators and entity markers."""
        ids: list[int] = []
        bounds: list[int] = []
        for run in self._find_runs(sentence):
            run_ids, run_bounds = self._encode_run(*run)
            offset = len(ids)
            for bound in run_bounds:
                bounds.append(offset + bound)
            ids += run_ids
        pieces = Pieces(np.array(ids, np.int64), np.array(bounds, np.int64).reshape(-1, 2))
        unreadable_words = self._find_unreadable_words(sentence, pieces)
        if item_starts := [index for index in sentence.item_starts if index]:
            pieces = self._insert_commas(pieces, item_starts)
        if sentence.marked_spans:
            pieces = self._insert_markers(pieces, sentence.marked_spans)
        return replace(pieces, unreadable_words=unreadable_words) if unreadable_words else pieces

    def _find_han_boundaries(self, text: str) -> Iterator[int]:
        """Yield the offsets in `text` between the subword pieces of each run of Han characters.

        ICU's dictionary often joins a Chinese name to its neighbor, so pieces split it too.
        """
        for run in _HAN_RUN.finditer(text):
            offsets = self._tokenizer.encode(run[0], add_special_tokens=False).offsets
            yield from (run.start() + start for start, _ in offsets if start)

    def _find_unreadable_words(self, sentence: Sentence, pieces: Pieces) -> list[int]:
        """Return the indices of the over-long words, and of those with half their pieces unknown.

        A rare Han character is exempt, since it is common in names, which the context identifies.
        """
        words = sentence.words
        indices = set()
        if words[-1][1] - words[0][0] > MAX_WORD_CHARS:
            indices = {i for i, (start, end) in enumerate(words) if end - start > MAX_WORD_CHARS}
        if self.unknown_id in pieces.ids:
            unknown_counts = pieces.count_by_word(self.unknown_id)
            sizes = np.diff(pieces.word_bounds)[:, 0] - pieces.count_by_word(self._bare_space_id)
            for index in np.flatnonzero(2 * unknown_counts >= np.maximum(sizes, 1)).tolist():
                first_char = sentence.text[words[index][0]]
                if not unicodedata.name(first_char, "").startswith("CJK"):
                    indices.add(index)
        return sorted(indices)

    def _insert_commas(self, pieces: Pieces, word_indices: Sequence[int]) -> Pieces:
        """Insert a comma, which belongs to no word, before each of the words at `word_indices`."""
        positions = pieces.word_bounds[word_indices, 0]
        shifts = np.searchsorted(word_indices, np.arange(len(pieces.word_bounds)), "right")
        ids = np.insert(pieces.ids, positions, self._encode_run(",")[0][-1])
        return Pieces(ids, pieces.word_bounds + shifts[:, None])

    def _insert_markers(self, pieces: Pieces, word_spans: Sequence[Span]) -> Pieces:
        """Put "<" and ">" around each of `word_spans`. A marker belongs to the word it touches."""
        bounds, (start_words, end_words) = pieces.word_bounds, np.array(word_spans).T
        openings, closings = np.sort(bounds[start_words, 0]), np.sort(bounds[end_words - 1, 1])
        markers = np.repeat([self._encode_run(char)[0][-1] for char in "><"], len(word_spans))
        ids = np.insert(pieces.ids, np.append(closings, openings), markers)
        shifts = openings.searchsorted(bounds) + closings.searchsorted(bounds, "right")
        return Pieces(ids, bounds + shifts)

    def _encode_text(self, text: str) -> tokenizers.Encoding:
        """Encode `text` as one pre-tokenized word, without special pieces."""
        return self._tokenizer.encode([text], is_pretokenized=True, add_special_tokens=False)

    def _encode_run(self, *words: str) -> _EncodedRun:
        """Return `_encode_uncached_run(*words)`, from an LRU cache if `words` are few and short."""
        if len(words) <= _MAX_CACHED_RUN_WORDS and len(words[0]) <= MAX_RUN_CHARS:
            return self._encode_cached_run(*words)
        return self._encode_uncached_run(*words)

    def _encode_uncached_run(self, *words: str) -> _EncodedRun:
        """Tokenize the concatenated `words`, and return the piece ids and the words' bounds.

        The bounds are each word's start and exclusive end among the ids, flattened. A piece that
        has no embedding becomes the unknown piece.
        """
        text = "".join(words)
        encoding = self._encode_text(text)
        pieces = [
            (piece_id if piece_id < self._table_size else self.unknown_id, *span)
            for piece_id, span in zip(encoding.ids, encoding.offsets, strict=True)
            if piece_id != self._bare_space_id or _is_space_natural(text)
        ] or [(self.unknown_id, 0, len(text))]
        bounds: list[int] = []
        first = word_start = 0
        for word_end in accumulate(map(len, words)):
            while first < len(pieces) - 1 and pieces[first][2] <= word_start:
                first += 1
            last = first + 1
            while last < len(pieces) and pieces[last][1] < word_end:
                last += 1
            bounds += first, last
            word_start = word_end
        return tuple(piece_id for piece_id, _, _ in pieces), tuple(bounds)


def _is_space_natural(run: str) -> bool:
    """Return whether the string `run` starts with a letter or digit that is not Han or kana.

    Natural text has a space only before such a string, while SentencePiece adds one before any.
    """
    return run[0].isalnum() and not "\u3000" <= run[0] <= "\u9fff"
