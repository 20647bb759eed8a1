"""Encoding of raw text as a file of word IDs, so that it is tokenized once and stays on disk."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from polyspan.core.progress import Progress
from polyspan.text.words import replace_lone_surrogates, split_words

LINE_END_ID = 0  # the ID of "\n", which no context window crosses

_BLOCK_CHARS = 2_000_000
_MAX_CACHED_CHARS = 30_000_000
_MAX_DISTINCT_WORDS = 10_000_000  # above this the rarest words are pruned, as in word2vec


@dataclass(frozen=True)
class EncodedCorpus:
    """A corpus as int32 IDs in `word_id_file`. `words` maps words to IDs, which index `counts`."""

    word_id_file: BinaryIO
    words: dict[str, int]
    counts: NDArray[np.int64]


def encode_corpus(
    texts: Iterable[str], file: BinaryIO, progress: Progress, *, lower_case: bool
) -> EncodedCorpus:
    """Tokenize `texts`, write their word IDs to `file`, and return the vocabulary with counts.

    `lower_case` lowercases the words. The running word count is reported to `progress`.
    """
    encoder = _WordEncoder(lower_case)
    counts = np.zeros(1, np.int64)
    for block in _iter_text_blocks(texts):
        word_ids = encoder(block)
        file.write(word_ids.data)
        updated_counts = np.bincount(word_ids, minlength=len(counts))
        updated_counts[: len(counts)] += counts
        counts = updated_counts
        if len(encoder.words) > _MAX_DISTINCT_WORDS:
            encoder.prune_rare_words(counts)
        progress.advance(None, f"{counts[1:].sum():,} words read")
    file.flush()
    del encoder.words["\n"]
    return EncodedCorpus(file, encoder.words, counts)


def _iter_text_blocks(texts: Iterable[str]) -> Iterator[str]:
    """Yield `texts` joined by line feeds, in blocks of about `_BLOCK_CHARS` characters."""
    parts: list[str] = []
    char_count = 0
    for text in texts:
        start = 0
        while len(text) - start > _BLOCK_CHARS:
            limit = start + _BLOCK_CHARS
            end = text.rfind(" ", start, limit) + 1 or limit
            yield "\n".join([*parts, text[start:end]])
            parts, char_count, start = [], 0, end
        parts.append(text[start:])
        char_count += len(text) - start
        if char_count > _BLOCK_CHARS:
            yield "\n".join([*parts, ""])
            parts, char_count = [], 0
    yield "\n".join([*parts, ""])


class _WordEncoder:
    """Assigns word IDs. No word contains a space, so each space-delimited run is tokenized once."""

    def __init__(self, lower_case: bool) -> None:
        self.words = defaultdict(count(LINE_END_ID + 1).__next__, {"\n": LINE_END_ID})
        self._lower_case = lower_case
        self._clear_cache()

    def __call__(self, text: str) -> NDArray[np.int32]:
        """Tokenize `text`, and return its word IDs [words], adding new words to the vocabulary."""
        if self._cached_chars > _MAX_CACHED_CHARS:
            self._clear_cache()
        cached_run_count = len(self._run_to_index)
        runs = text.replace("\n", " \n ").split(" ")
        run_indices = np.fromiter(map(self._run_to_index.__getitem__, runs), np.int64, len(runs))
        self._cache_runs(
            list(islice(reversed(self._run_to_index), len(self._run_to_index) - cached_run_count))[
                ::-1
            ]
        )
        starts = self._run_offsets[run_indices]
        lengths = self._run_offsets[run_indices + 1] - starts
        offsets = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        word_ids: NDArray[np.int32] = self._word_ids[offsets + np.arange(len(offsets))]
        return word_ids

    def prune_rare_words(self, counts: NDArray[np.int64]) -> None:
        """Remove words whose `counts` [word IDs] are at most the median, and clear the cache."""
        word_ids = np.fromiter(self.words.values(), np.int64)
        median_count = np.median(counts[word_ids])
        for word, is_rare in zip(list(self.words), counts[word_ids] <= median_count, strict=True):
            if is_rare and word != "\n":
                del self.words[word]
        self._clear_cache()

    def _clear_cache(self) -> None:
        """Reset the cache of tokenized space-delimited strings. The vocabulary is kept."""
        self._run_to_index = defaultdict(count(1).__next__, {"\n": 0})
        self._run_offsets = np.array([0, 1])  # where each run's words start in `_word_ids`
        self._word_ids = np.array([LINE_END_ID], np.int32)
        self._cached_chars = 0

    def _cache_runs(self, runs: list[str]) -> None:
        """Tokenize `runs`, new space-delimited strings, and append their word IDs to the cache.

        Words are NFC-normalized, lowercased if so configured, and added to the vocabulary.
        """
        # The line feed keeps a run's leading combining mark from attaching to the previous run.
        text = replace_lone_surrogates("\n".join(runs))
        spans = list(split_words(text))
        words: Iterable[str] = (text[start:end] for start, end in spans)
        words = (
            unicodedata.normalize("NFC", word.lower() if self._lower_case else word)
            for word in words
        )
        word_ids = np.fromiter(map(self.words.__getitem__, words), np.int32, len(spans))
        run_ends = np.cumsum([len(run) + 1 for run in runs], dtype=np.int64)
        ends = np.searchsorted([start for start, _ in spans], run_ends) + len(self._word_ids)
        self._run_offsets = np.concatenate([self._run_offsets, ends])
        self._word_ids = np.concatenate([self._word_ids, word_ids])
        self._cached_chars += len(text)
