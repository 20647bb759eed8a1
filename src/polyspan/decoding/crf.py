"""Viterbi decoding of a linear-chain CRF over BIOES tags, with each entity's probability.

Many sentences advance together, one word position at a time, since numpy's cost is per call.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from polyspan.core.schema import Mention
from polyspan.decoding import bioes
from polyspan.decoding.bioes import OUTSIDE
from polyspan.decoding.protocol import GetWeight, ScoredMention, Scores, WordConstraints

Matrix = NDArray[np.float64]

_MAX_STEP_CELLS = 2**17  # sentences times pairs of tags; more would not fit a core's cache


class _PackedBatch:
    """Sentences in time-major order: all first words, longest sentence first, and so on."""

    def __init__(self, sentences: Sequence[Scores]) -> None:
        """Interleave the emissions `sentences`, each [words, tags], by word position.

        `steps` slices `emissions` by position, and `rows` maps each word, in text order, to its
        row.
        """
        lengths = np.array([len(scores) for scores in sentences])
        ranks = np.argsort(np.argsort(-lengths, kind="stable"))
        self.sentence_starts = np.cumsum(lengths) - lengths
        positions = np.arange(lengths.sum()) - np.repeat(self.sentence_starts, lengths)
        step_starts = np.append(0, np.cumsum(np.bincount(positions)))
        self.rows = step_starts[positions] + np.repeat(ranks, lengths)  # by word, in text order
        self.steps = [slice(*pair) for pair in pairwise(step_starts.tolist())]
        self.emissions = np.empty((len(positions), sentences[0].shape[1]))
        self.emissions[self.rows] = np.concatenate(sentences)


class CrfDecoder:
    """Decodes tag scores into mentions of `labels`, with `transitions` [from tag, to tag]."""

    def __init__(self, labels: Sequence[str], transitions: Scores) -> None:
        """Store `transitions` [from tag, to tag], with those that BIOES forbids set to -inf."""
        self._labels = labels
        is_valid = bioes.build_transition_mask(len(labels))
        self._transitions: Matrix = np.where(is_valid, transitions.astype(np.float64), -np.inf)
        self._incoming = np.ascontiguousarray(self._transitions.T)
        self._exp_transitions = np.exp(self._transitions)

    @classmethod
    def from_weights(cls, labels: Sequence[str], get_weight: GetWeight) -> Self:
        """Create the decoder for `labels` from the head's weights, which `get_weight` returns."""
        return cls(labels, get_weight("transitions"))

    def decode_mentions(
        self, sentences: Sequence[Scores], constraints: Sequence[WordConstraints] = ()
    ) -> list[list[ScoredMention]]:
        """Return the mentions on the best path through each of `sentences` [words, tags].

        A mention's score is the marginal probability of its exact span and label. `constraints`
        has an entry for each sentence, or none, and is applied to `sentences` in place.
        """
        for emissions, sentence_constraints in zip(sentences, constraints, strict=False):
            bioes.apply_constraints(emissions, sentence_constraints, -np.inf)
        return [
            mentions
            for batch in self._iter_packed_batches(sentences)
            for mentions in self._decode_batch(batch)
        ]

    def compute_marginals(self, sentences: Sequence[Scores]) -> Matrix:
        """Return the tag marginals, [all words, tags], of `sentences` [words, tags]."""
        batches = self._iter_packed_batches(sentences)
        return np.concatenate([self._run_forward_backward(batch)[0] for batch in batches])

    def _iter_packed_batches(self, sentences: Sequence[Scores]) -> Iterator[_PackedBatch]:
        """Yield consecutive `sentences`, each [words, tags], in batches that fit the CPU cache."""
        size = max(1, _MAX_STEP_CELLS // self._exp_transitions.size)
        for start in range(0, len(sentences), size):
            yield _PackedBatch(sentences[start : start + size])

    def _decode_batch(self, batch: _PackedBatch) -> list[list[ScoredMention]]:
        """Return each sentence's mentions on its Viterbi path, with marginal probabilities."""
        mentions: list[list[ScoredMention]] = [[] for _ in batch.sentence_starts]
        path = self._run_viterbi(batch)
        if not (spans := bioes.decode_spans(path.tolist())):
            return mentions
        marginals, backward = self._run_forward_backward(batch)
        # A span's probability is its first tag's, times each later tag's given the previous tag.
        next_weights = self._exp_transitions[np.roll(path, 1)] * backward
        totals = np.maximum(next_weights.sum(axis=1), 1e-300)
        conditionals = (next_weights[np.arange(len(path)), path] / totals).tolist()
        offsets = batch.sentence_starts.tolist()
        starts = [start for start, _, _ in spans]
        sentence_indices = np.searchsorted(batch.sentence_starts, starts, side="right") - 1
        for (start, end, label_id), index in zip(spans, sentence_indices.tolist(), strict=True):
            probability = float(marginals[start, path[start]])
            for conditional in conditionals[start + 1 : end]:
                probability *= conditional
            mention = Mention(start - offsets[index], end - offsets[index], self._labels[label_id])
            mentions[index].append((mention, probability))
        return mentions

    def _run_viterbi(self, batch: _PackedBatch) -> NDArray[np.int64]:
        """Return [all words]: each sentence's best tag path, concatenated in text order."""
        # Backpointers are recomputed, not stored.
        best_scores = batch.emissions.copy()
        best_scores[batch.steps[0]] += self._transitions[OUTSIDE]
        outgoing = self._transitions[:, None]
        for previous_step, step in pairwise(batch.steps):
            previous_scores = best_scores[previous_step][: step.stop - step.start]
            best_scores[step] += np.maximum.reduce(previous_scores.T[..., None] + outgoing)
        path = np.empty(len(best_scores), np.int64)
        next_tags = np.full(len(batch.sentence_starts), OUTSIDE)
        for step in reversed(batch.steps):
            tags = next_tags[: step.stop - step.start]
            path[step] = tags[:] = (best_scores[step] + self._incoming[tags]).argmax(axis=1)
        ordered_path: NDArray[np.int64] = path[batch.rows]
        return ordered_path

    def _run_forward_backward(self, batch: _PackedBatch) -> tuple[Matrix, Matrix]:
        """Return the marginals and the scaled backward weights, [words, tags] in text order."""
        emissions, transitions = batch.emissions, self._exp_transitions
        # The floor keeps a word's only valid tag from underflowing to zero.
        shifted = np.maximum(emissions - emissions.max(axis=1, keepdims=True), -300)
        potentials = np.where(np.isfinite(emissions), np.exp(shifted), 0)
        forward, backward = np.empty_like(emissions), np.empty_like(emissions)
        messages = np.tile(transitions[OUTSIDE], (len(batch.sentence_starts), 1))
        for step in batch.steps:
            forward[step] = active = messages[: step.stop - step.start]
            messages = _divide_by_row_sums(active * potentials[step]) @ transitions
        messages = np.tile(transitions[:, OUTSIDE], (len(batch.sentence_starts), 1))
        for step in reversed(batch.steps):
            active = messages[: step.stop - step.start]
            backward[step] = _divide_by_row_sums(active * potentials[step])
            np.matmul(backward[step], transitions.T, out=active)
        return _divide_by_row_sums(forward * backward)[batch.rows], backward[batch.rows]


def _divide_by_row_sums(rows: Matrix) -> Matrix:
    """Return a copy of `rows` [rows, columns] in which each row is scaled to sum to 1."""
    normalized: Matrix = rows / np.add.reduce(rows, axis=1, keepdims=True)
    return normalized
