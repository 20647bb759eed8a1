"""Splits a passage into overlapping windows that fit the backbone's maximum length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polyspan.text.segmentation import Sentence
from polyspan.text.subwords import Pieces, Tokenizer


@dataclass(frozen=True, slots=True)
class Window:
    """One encoder input. Its two special pieces count as its first and last word."""

    ids: NDArray[np.int64]  # [pieces]
    word_bounds: NDArray[np.int64]  # [words, 2], into `ids`
    output_words: slice  # the words whose states come from this window; the others are context
    unreadable_words: Sequence[int] = ()  # of the whole passage, and counted from its start


@dataclass(frozen=True)
class WindowSplitter:
    """Tokenizes text with `tokenizer` into windows of at most `window_pieces` pieces."""

    tokenizer: Tokenizer
    window_pieces: int

    def __call__(self, sentence: Sentence) -> list[Window]:
        """Return windows whose `output_words`, in order, are all the words of `sentence`."""
        pieces = self.tokenizer(sentence)
        size, piece_count = self.window_pieces - 2, len(pieces.ids)
        if piece_count <= size:
            return [self._build_window(pieces, 0, piece_count, slice(0, len(pieces.word_bounds)))]

        stride = max(1, size * 3 // 4)
        starts = np.append(np.arange(0, piece_count - size, stride), piece_count - size)
        # The output switches windows in the middle of each overlap, so every word has context.
        midpoints = (starts[:-1] + size + starts[1:]) // 2
        first_words = np.searchsorted(pieces.word_bounds[:, 0], [0, *midpoints, piece_count])
        return [
            self._build_window(pieces, start, start + size, slice(first, last))
            for start, first, last in zip(starts, first_words[:-1], first_words[1:], strict=True)
            if first < last
        ]

    def _build_window(self, pieces: Pieces, start: int, end: int, output_words: slice) -> Window:
        """Return the window of `pieces.ids[start:end]`, between the BOS and EOS pieces.

        `output_words` indexes the words of `pieces`, and is shifted to index those of the window.
        """
        first_word = int(np.searchsorted(pieces.word_bounds[:, 1], start, side="right"))
        end_word = int(np.searchsorted(pieces.word_bounds[:, 0], end))
        bounds = pieces.word_bounds[first_word:end_word].clip(start, end) - start + 1
        eos_index, shift = end - start + 1, 1 - first_word
        tokenizer = self.tokenizer
        return Window(
            ids=np.concatenate(([tokenizer.bos_id], pieces.ids[start:end], [tokenizer.eos_id])),
            word_bounds=np.concatenate(([[0, 1]], bounds, [[eos_index, eos_index + 1]])),
            output_words=slice(output_words.start + shift, output_words.stop + shift),
            unreadable_words=pieces.unreadable_words,
        )
