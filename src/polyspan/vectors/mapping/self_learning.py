"""Dictionary induction by self-learning (Artetxe, Labaka and Agirre, 2017 and 2018).

All matrices are standardized, with their rows in order of descending word frequency.
"""

import numpy as np

from polyspan.core.progress import Progress
from polyspan.vectors.mapping.dictionary import IndexPairs
from polyspan.vectors.mapping.linear import FREQUENT_WORD_COUNT, fit_procrustes, standardize_rows
from polyspan.vectors.neighbors import (
    CSLS_NEIGHBOR_COUNT,
    compute_csls_penalties,
    find_nearest_neighbors,
)
from polyspan.vectors.table import Matrix

_INITIAL_WORD_COUNT = 4000

_CANDIDATE_COUNT = 32  # dropout only affects the choice among the top candidates
# Each stage has a keep probability and an early-stopping patience in iterations. The search escapes
# the initial local optimum in the first stage or not at all.
_STAGES = ((0.1, 50), (0.2, 5), (0.4, 5), (0.8, 5))
_MIN_IMPROVEMENT = 1e-4  # of the mean best similarity
_MAX_ITERATIONS = 600


def induce_dictionary(
    target: Matrix, source: Matrix, pairs: IndexPairs, progress: Progress
) -> IndexPairs:
    """Return index pairs induced from the seed `pairs` [pairs, 2], as in Artetxe et al. (2017).

    Each iteration fits a rotation from `target` to `source`, both [words, width], pairs each target
    word with its nearest neighbor, and reports to `progress`.
    """
    for word_count in _get_vocabulary_schedule(target, source):
        best_similarity = -np.inf
        for _ in range(_MAX_ITERATIONS):
            neighbors = find_nearest_neighbors(
                target[:word_count] @ _fit_rotation(target, source, pairs), source[:word_count], 1
            )
            pairs = np.column_stack([np.arange(len(neighbors.indices)), neighbors.indices[:, 0]])
            progress.advance(
                None, f"{word_count:,} words, similarity {neighbors.scores.mean():.4f}"
            )
            if neighbors.scores.mean() < best_similarity + _MIN_IMPROVEMENT:
                break
            best_similarity = neighbors.scores.mean()
    return pairs


class RobustSelfLearner:
    """Self-learning with bidirectional CSLS retrieval and score dropout (Artetxe et al., 2018).

    `target` and `source` are [words, width]. `seed` seeds the dropout, and iterations are reported
    to `progress`.
    """

    def __init__(self, target: Matrix, source: Matrix, seed: int, progress: Progress) -> None:
        self._target, self._source, self._progress = target, source, progress
        self._rng = np.random.default_rng(seed)

    def run_stochastic_phase(self, pairs: IndexPairs) -> IndexPairs:
        """Refine the noisy seed `pairs` [pairs, 2] with score dropout, to escape local optima."""
        for keep_probability, patience in _STAGES:
            pairs = self._iterate_until_convergence(
                pairs, _INITIAL_WORD_COUNT, keep_probability, patience
            )
        return pairs

    def run_deterministic_phase(self, pairs: IndexPairs) -> IndexPairs:
        """Refine `pairs` [pairs, 2] without dropout, on increasingly large vocabularies."""
        for word_count in _get_vocabulary_schedule(self._target, self._source):
            pairs = self._iterate_until_convergence(
                pairs, word_count, keep_probability=1, patience=1
            )
        return pairs

    def _iterate_until_convergence(
        self, pairs: IndexPairs, word_count: int, keep_probability: float, patience: int
    ) -> IndexPairs:
        """Alternately fit a rotation on `pairs` [pairs, 2] and induce new pairs; return the last.

        Only the first `word_count` words are paired, and each candidate survives dropout with
        `keep_probability`. It stops once the mean similarity stalls for `patience` iterations.
        """
        best_similarity, stalled_count = -np.inf, 0
        penalties: list[Matrix | None] = [None, None]
        for _ in range(_MAX_ITERATIONS):
            mapped = self._target[:word_count] @ _fit_rotation(self._target, self._source, pairs)
            pairs, similarity = self._induce_pairs(
                [mapped, self._source[:word_count]], penalties, keep_probability
            )
            self._progress.advance(None, f"{word_count:,} words, similarity {similarity:.4f}")
            stalled_count = (
                0 if similarity >= best_similarity + _MIN_IMPROVEMENT else stalled_count + 1
            )
            if stalled_count == 0:
                best_similarity = similarity
            elif stalled_count >= patience:
                break
        return pairs

    def _induce_pairs(
        self, matrices: list[Matrix], penalties: list[Matrix | None], keep_probability: float
    ) -> tuple[IndexPairs, float]:
        """Pair each word with its best CSLS match in the other language, in both directions.

        Returns the (target, source) pairs [pairs, 2] and the mean best similarity. `matrices` are
        the mapped target and the source, [words, width]. Each candidate survives dropout with
        `keep_probability`. The same neighbor search updates the CSLS `penalties` in place.
        """
        k = _CANDIDATE_COUNT if keep_probability < 1 else CSLS_NEIGHBOR_COUNT
        neighbor_lists = []
        for side, key_penalties in enumerate(reversed(penalties)):
            indices, scores = find_nearest_neighbors(
                matrices[side], matrices[1 - side], k, key_penalties
            )
            neighbor_lists.append(
                (indices, scores if key_penalties is None else scores + key_penalties[indices])
            )
        hubness = [
            np.sort(scores)[:, -CSLS_NEIGHBOR_COUNT:].mean(axis=1) / 2
            for _, scores in neighbor_lists
        ]
        penalties[:] = hubness
        similarity = float(np.mean([scores.max(axis=1).mean() for _, scores in neighbor_lists]))
        directed_pairs = []
        for side, (indices, scores) in enumerate(neighbor_lists):
            is_dropped = self._rng.random(indices.shape, np.float32) >= keep_probability
            best_columns = (scores - hubness[1 - side][indices] - 4 * is_dropped).argmax(axis=1)
            query_indices = np.arange(len(indices))
            directed_pairs.append(
                np.column_stack([query_indices, indices[query_indices, best_columns]])[
                    :, :: 1 - 2 * side
                ]
            )
        return np.concatenate(directed_pairs), similarity


def induce_seed_dictionary(target: Matrix, source: Matrix) -> IndexPairs:
    """Return seed index pairs for `target` and `source` [words, width] without supervision.

    Words are paired if their distributions of monolingual similarities are alike.
    """
    word_count = min(_INITIAL_WORD_COUNT, len(target), len(source))
    return _match_bidirectionally(
        _compute_similarity_profiles(target[:word_count]),
        _compute_similarity_profiles(source[:word_count]),
    )


def _match_bidirectionally(mapped: Matrix, source: Matrix) -> IndexPairs:
    """Pair each row of `mapped` and of `source` [words, width] with its best match by CSLS.

    Returns (`mapped` row, `source` row) pairs [pairs, 2], for both directions.
    """
    forward = find_nearest_neighbors(
        mapped, source, 1, compute_csls_penalties(source, mapped)
    ).indices[:, 0]
    backward = find_nearest_neighbors(
        source, mapped, 1, compute_csls_penalties(mapped, source)
    ).indices[:, 0]
    return np.concatenate(
        [
            np.column_stack([np.arange(len(forward)), forward]),
            np.column_stack([backward, np.arange(len(backward))]),
        ]
    )


def _compute_similarity_profiles(rows: Matrix) -> Matrix:
    """Return [words, words]: the square root of `rows @ rows.T`, each row sorted and standardized.

    `rows` is [words, width]. A sorted row describes a word independently of its language.
    """
    left, singular_values, _ = np.linalg.svd(rows, full_matrices=False)
    return standardize_rows(np.sort((left * singular_values) @ left.T))


def _fit_rotation(target: Matrix, source: Matrix, pairs: IndexPairs) -> Matrix:
    """Return the rotation from `target` to `source` [words, width] fitted on `pairs` [pairs, 2]."""
    return fit_procrustes(target[pairs[:, 0]], source[pairs[:, 1]])


def _get_vocabulary_schedule(target: Matrix, source: Matrix) -> list[int]:
    """Return increasing vocabulary sizes for self-learning on `target` and `source`.

    An iteration's cost is quadratic in the size, so most iterations use a small vocabulary.
    """
    max_size = min(FREQUENT_WORD_COUNT, max(len(target), len(source)))
    return sorted(
        {min(size, max_size) for size in (_INITIAL_WORD_COUNT, 10_000, FREQUENT_WORD_COUNT)}
    )
