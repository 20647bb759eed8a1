"""Training of CBOW word embeddings, standard or with an input matrix per context position."""

import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polyspan.config import CbowOptions
from polyspan.core.errors import DataError, TrainingError
from polyspan.core.progress import Progress
from polyspan.core.threads import count_cores
from polyspan.vectors.cbow.encoded_corpus import LINE_END_ID, EncodedCorpus, encode_corpus
from polyspan.vectors.cbow.kernel import (
    NEGATIVE_SHARING,
    SENTENCE_BREAK,
    FloatArray,
    IntArray,
    train_chunk,
)
from polyspan.vectors.mapping.linear import partially_whiten
from polyspan.vectors.neighbors import limit_blas_threads
from polyspan.vectors.simd import LANE_COUNT
from polyspan.vectors.table import Vectors

_MAX_CHUNK_WORDS = 100_000
_MIN_CHUNK_COUNT = 32  # keeps the learning rate decay smooth on a small corpus


def train_cbow(
    texts: Iterable[str],
    options: CbowOptions,
    progress: Progress,
    scratch_directory: Path | None = None,
) -> Vectors:
    """Train word embeddings on `texts` with `options`, reporting to `progress`.

    A temporary file of four bytes per corpus word is created in `scratch_directory`. The result is
    centered and partially whitened.
    """
    with tempfile.TemporaryFile(dir=scratch_directory) as file:
        corpus = encode_corpus(texts, file, progress, lower_case=options.lower_case)
        trainer = _CbowTrainer(corpus, options)
        progress.note(
            f"Training {len(trainer.words):,} vectors on {corpus.counts[1:].sum():,} words."
        )
        pool = ThreadPoolExecutor(options.threads or count_cores())
        try:
            for epoch in range(options.epochs):
                chunk_order = np.random.default_rng([options.seed, epoch]).permutation(
                    trainer.chunk_count
                )
                first_step = epoch * len(chunk_order)
                steps = range(first_step, first_step + len(chunk_order))
                for completed_fraction in pool.map(trainer.run_step, steps, chunk_order):
                    progress.advance(completed_fraction, f"epoch {epoch + 1}")
        finally:
            pool.shutdown(cancel_futures=True)
    return trainer.build_vectors()


class _CbowTrainer:
    """The vocabulary, sampling tables and weights for training on `corpus` with `options`."""

    def __init__(self, corpus: EncodedCorpus, options: CbowOptions) -> None:
        """Select the frequent words of `corpus`, and initialize the sampling tables and weights.

        Raise DataError if fewer than two words reach `options.min_count`.
        """
        self._file, self._file_lock, self._options = corpus.word_id_file, threading.Lock(), options
        self._is_positional = options.architecture == "positional"
        spellings = list(corpus.words)
        word_ids = np.fromiter(corpus.words.values(), np.int64, len(spellings))
        frequency_order = np.argsort(-corpus.counts[word_ids], kind="stable")[: options.max_words]
        frequency_order = frequency_order[
            corpus.counts[word_ids[frequency_order]] >= options.min_count
        ]
        if len(frequency_order) < 2:
            raise DataError(
                f"Fewer than two words occur at least min_count={options.min_count} times. "
                "Provide more text (useful vectors require millions of words), or lower "
                "min_count."
            )
        self.words = [spellings[index] for index in frequency_order.tolist()]
        counts = corpus.counts[word_ids[frequency_order]]
        self._id_to_row = np.full(len(corpus.counts), SENTENCE_BREAK, np.int32)
        self._id_to_row[word_ids[frequency_order]] = np.arange(len(frequency_order))
        self._keep_probabilities = np.zeros(len(corpus.counts), np.float32)  # by word ID
        self._keep_probabilities[LINE_END_ID] = 1
        self._keep_probabilities[word_ids[frequency_order]] = _compute_keep_probabilities(
            counts, options.subsampling
        )
        self._accept_probabilities, self._aliases = build_alias_table(counts**0.75)

        corpus_length = int(corpus.counts.sum())
        self._chunk_size = min(_MAX_CHUNK_WORDS, max(1000, corpus_length // _MIN_CHUNK_COUNT))
        self.chunk_count = -(-corpus_length // self._chunk_size)
        self._width = -(-options.width // LANE_COUNT) * LANE_COUNT  # the padding stays zero
        matrix_count = 1 + 2 * options.window * self._is_positional
        self._inputs = _allocate_aligned_zeros(len(frequency_order) * matrix_count * self._width)
        self._outputs = _allocate_aligned_zeros(len(frequency_order) * self._width)
        # One matrix needs random initialization: the returned one, or rare words stay zero.
        random_values = np.random.default_rng(options.seed).random(
            (len(frequency_order), options.width), np.float32
        )
        self._get_embeddings()[:] = (2 * random_values - 1) / options.width

    def run_step(self, step_index: int, chunk_index: int) -> float:
        """Subsample the corpus chunk `chunk_index`, and update the weights by one SGD pass over it.

        `step_index` sets the random seed and the decayed learning rate. Returns the completed
        fraction of all steps.
        """
        options = self._options
        with self._file_lock:
            self._file.seek(4 * self._chunk_size * int(chunk_index))
            word_ids = np.frombuffer(self._file.read(4 * self._chunk_size), np.int32)
        rng = np.random.default_rng([options.seed, step_index, 1])
        kept_ids = word_ids[
            rng.random(len(word_ids), np.float32) < self._keep_probabilities[word_ids]
        ]
        word_indices = np.pad(
            self._id_to_row[kept_ids],
            (1, options.window + 3 * NEGATIVE_SHARING),
            constant_values=SENTENCE_BREAK,
        )
        min_window_size = options.window if self._is_positional else 1
        window_sizes = rng.integers(
            min_window_size, options.window + 1, len(word_indices), np.int32
        )
        negatives = self._sample_negatives(
            rng, (len(word_indices) // NEGATIVE_SHARING + 1, options.negatives)
        )
        step_count = options.epochs * self.chunk_count
        learning_rate = options.initial_learning_rate * (1 - (step_index + 0.5) / step_count)
        weights = self._inputs, self._outputs, self._width
        train_chunk(
            word_indices,
            window_sizes,
            negatives,
            *weights,
            options.window,
            self._is_positional,
            learning_rate,
        )
        return (step_index + 1) / step_count

    def build_vectors(self) -> Vectors:
        """Return the partially whitened embeddings. Raise TrainingError if training diverged."""
        matrix = self._get_embeddings()
        if not np.isfinite(matrix).all() or np.abs(matrix).max() > 1e4:
            raise TrainingError(
                "Training diverged: the vectors are not finite or exceed 10,000. Set "
                f"learning_rate below {self._options.initial_learning_rate:g}."
            )
        with limit_blas_threads():
            return Vectors(self.words, partially_whiten(matrix))

    def _get_embeddings(self) -> FloatArray:
        """Return a view [vocabulary, width]: the output weights if positional, else the inputs."""
        weights = self._outputs if self._is_positional else self._inputs
        return weights.reshape(-1, self._width)[:, : self._options.width]

    def _sample_negatives(self, rng: np.random.Generator, shape: tuple[int, int]) -> IntArray:
        """Sample vocabulary rows of `shape` from the unigram distribution raised to 0.75."""
        indices = rng.integers(0, len(self.words), shape, np.int32)
        return np.where(
            rng.random(shape, np.float32) < self._accept_probabilities[indices],
            indices,
            self._aliases[indices],
        )


def _compute_keep_probabilities(
    counts: NDArray[np.int64], subsampling: float
) -> NDArray[np.float64]:
    """Return word2vec's probability of keeping each word with `counts` under `subsampling`."""
    if not subsampling:
        return np.ones(len(counts))
    ratios: NDArray[np.float64] = subsampling * counts.sum() / counts
    return np.minimum(np.sqrt(ratios) + ratios, 1)


def build_alias_table(weights: NDArray[np.floating]) -> tuple[FloatArray, IntArray]:
    """Return the acceptance probabilities and aliases for sampling by `weights` [items].

    This is Walker's alias method: draw an index uniformly, accept it with its probability, and
    otherwise use its alias.
    """
    probabilities = (weights * len(weights) / weights.sum()).tolist()
    aliases = list(range(len(probabilities)))
    small = [index for index, probability in enumerate(probabilities) if probability < 1]
    large = [index for index, probability in enumerate(probabilities) if probability >= 1]
    while small and large:
        index, donor = small.pop(), large[-1]
        aliases[index] = donor
        probabilities[donor] -= 1 - probabilities[index]
        if probabilities[donor] < 1:
            small.append(large.pop())
    return np.array(probabilities, np.float32), np.array(aliases, np.int32)


def _allocate_aligned_zeros(size: int) -> FloatArray:
    """Return `size` zeros that start on a cache line, so that no SIMD load spans two lines."""
    array = np.zeros(size + LANE_COUNT, np.float32)
    start = (-array.ctypes.data // 4) % LANE_COUNT
    return array[start : start + size]
