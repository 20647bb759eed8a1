"""Nearest-neighbor interpolation of mapped vectors towards the source vectors seen in training.

A linear map places each word between its likely translations. It is least accurate for punctuation
and function words, which are the most informative for relations.
"""

import numpy as np

from polyspan.text.word_runs import ASCII_PUNCTUATION
from polyspan.vectors.mapping.dictionary import IndexPairs
from polyspan.vectors.mapping.linear import FREQUENT_WORD_COUNT, match_scale
from polyspan.vectors.neighbors import compute_csls_penalties, find_nearest_neighbors
from polyspan.vectors.table import Matrix, Vectors, normalize_rows

_CANDIDATE_WORD_COUNT = 30_000
_FUNCTION_WORD_COUNT = 200
_NEIGHBOR_COUNT = 8  # among the function words, and again among the other words
# These are added to a candidate's CSLS score.
_DICTIONARY_BONUS, _SPELLING_BONUS = 0.4, 0.1
_RANK_PENALTY, _RANK_OFFSET, _RANK_DECAY_SCALE = 0.12, 10, 1000
_INVERSE_TEMPERATURE = 20.0
_LINEAR_WEIGHT = 0.15
_BLOCK_WORD_COUNT = 4096


def find_identical_words(source: Vectors, target: Vectors) -> IndexPairs:
    """Return [pairs, 2]: the `target` and `source` rows of frequent words spelled identically.

    Only alphabetic words of at least four letters count. These are mostly names and loanwords.
    """
    pairs = [
        (target_index, source.casefolded_word_to_index[word.casefold()])
        for target_index, word in enumerate(target.words[:FREQUENT_WORD_COUNT])
        if len(word) > 3
        and word.isalpha()
        and source.word_to_index.get(word, np.inf) < 2 * FREQUENT_WORD_COUNT
    ]
    return np.array(pairs, np.int64).reshape(-1, 2)


def interpolate_neighbors(
    mapped: Matrix, keys: Matrix, source: Vectors, target: Vectors, pairs: IndexPairs
) -> Matrix:
    """Return each `target` word as a weighted mean of its likely translations in `source`.

    `mapped` [target words, width] and `keys` [source words, width] are in one standardized space.
    The dictionary `pairs` [pairs, 2] get a score bonus. The result has the shape of `mapped`. It
    includes `_LINEAR_WEIGHT` of `mapped` itself. A shared symbol or number takes its source vector,
    and a capitalized function word takes that of its lowercase form.
    """
    words = [word.translate(ASCII_PUNCTUATION) for word in target.words[: len(mapped)]]
    identical_indices = np.array([source.word_to_index.get(word, -1) for word in words])
    queries = normalize_rows(mapped)
    candidates = _TranslationCandidates(queries, keys)
    candidates.boost_pairs(
        np.column_stack(
            [np.flatnonzero(identical_indices >= 0), identical_indices[identical_indices >= 0]]
        ),
        _SPELLING_BONUS,
    )
    candidates.boost_pairs(pairs[pairs[:, 0] < len(mapped)], _DICTIONARY_BONUS)
    weights = (1 - _LINEAR_WEIGHT) * candidates.compute_probabilities()

    result = match_scale(queries, source.matrix)
    result *= _LINEAR_WEIGHT
    for start in range(0, len(result), _BLOCK_WORD_COUNT):
        block = slice(start, start + _BLOCK_WORD_COUNT)
        translations = source.matrix[candidates.indices[block]].astype(np.float32, copy=False)
        result[block] += (weights[block, None] @ translations)[:, 0]
    # A capitalized function word has the same meaning but a noisier vector.
    for target_index, word in enumerate(words[:_FUNCTION_WORD_COUNT]):
        if (
            target_index
            < (capitalized_index := target.word_to_index.get(word.capitalize(), 0))
            < len(result)
        ):
            result[capitalized_index] = result[target_index]
    is_symbol = (identical_indices >= 0) & np.array(
        [not any(map(str.isalpha, word)) for word in words]
    )
    result[is_symbol] = source.matrix[identical_indices[is_symbol]]
    return normalize_rows(result) if source.space.is_normalized else result


class _TranslationCandidates:
    """The best-scoring rows of `keys` [source words, width] for `queries` [target words, width]."""

    def __init__(self, queries: Matrix, keys: Matrix) -> None:
        """Find each query's best `keys` by CSLS, among the function words and among the others."""
        self._queries, self._keys = queries, keys
        penalties = compute_csls_penalties(
            keys[:_CANDIDATE_WORD_COUNT], queries[:FREQUENT_WORD_COUNT]
        )
        self._penalties = np.full(len(keys), np.median(penalties))
        self._penalties[: len(penalties)] = penalties
        searches = [
            (
                start,
                find_nearest_neighbors(
                    queries, keys[start:end], _NEIGHBOR_COUNT, penalties[start:end]
                ),
            )
            for start, end in (
                (0, _FUNCTION_WORD_COUNT),
                (_FUNCTION_WORD_COUNT, _CANDIDATE_WORD_COUNT),
            )
            if start < len(keys)
        ]
        self.indices = np.hstack([start + neighbors.indices for start, neighbors in searches])
        self._scores = np.hstack([neighbors.scores for _, neighbors in searches])

    def boost_pairs(self, pairs: IndexPairs, bonus: float) -> None:
        """Set the score of each (target, source) in `pairs` [pairs, 2] to its CSLS plus `bonus`.

        A source word that is not yet a candidate replaces the target word's worst one.
        """
        for target_index, source_index in pairs.tolist():
            is_candidate = self.indices[target_index] == source_index
            slot = (
                is_candidate.argmax() if is_candidate.any() else self._scores[target_index].argmin()
            )
            similarity = self._queries[target_index] @ self._keys[source_index]
            self.indices[target_index, slot] = source_index
            self._scores[target_index, slot] = similarity - self._penalties[source_index] + bonus

    def compute_probabilities(self) -> Matrix:
        """Return the softmax [target words, candidates] of the scores, with a rank penalty.

        Translations have similar frequency ranks. The penalty decays for rare words, for which this
        is less reliable.
        """
        ranks = np.arange(len(self.indices))[:, None]
        log_rank_gaps = np.abs(np.log((self.indices + _RANK_OFFSET) / (ranks + _RANK_OFFSET)))
        scores = (
            self._scores
            - _RANK_PENALTY * _RANK_DECAY_SCALE / (_RANK_DECAY_SCALE + ranks) * log_rank_gaps
        )
        weights: Matrix = np.exp(
            _INVERSE_TEMPERATURE * (scores - scores.max(axis=1, keepdims=True))
        )
        weights /= weights.sum(axis=1, keepdims=True)
        return weights.astype(np.float32)
