"""Candidate pairs of a sentence's mentions, and their five segments (Ni and Florian, 2019)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyspan.core.limits import MAX_PAIR_DISTANCE
from polyspan.core.schema import (
    POSITION_FEATURE_COUNT,
    POSITION_VALUE_COUNT,
    Mention,
    Schema,
    find_pair_limits,
)

_MAX_GROUP_PAIRS = 1024
_MAX_GROUP_WORDS = 512  # of a longer sentence, about this many words near the mentions are kept


class CandidatePairs(NamedTuple):
    """All pairs of mentions in one sentence that the relation head classifies."""

    pair_indices: NDArray[np.int64]  # [pairs, 2], indices of mentions
    segments: NDArray[np.int64]  # [pairs, 5, 2], start and end word
    position_features: NDArray[np.int64]  # [pairs, features], rows of the position embedding


class PairGroup(NamedTuple):
    """A bounded batch of candidate pairs: the input of one call of the relation head.

    The first two fields index the sentence. The others index the group's words and mentions.
    """

    word_indices: NDArray[np.int64]  # [words]
    mention_indices: NDArray[np.int64]  # [mentions]
    sentence_ids: NDArray[np.int64]  # [words], which differ only in concatenated groups
    spans: NDArray[np.int64]  # [mentions, 2]
    type_ids: NDArray[np.int64]  # [mentions]
    pair_indices: NDArray[np.int64]  # [pairs, 2]
    segments: NDArray[np.int64]  # [pairs, 5, 2]
    position_features: NDArray[np.int64]  # [pairs, features]

    def get_head_inputs(self) -> dict[str, NDArray[np.int64]]:
        """Return the entity-marker head's inputs after the states, by their stored ONNX names."""
        return {
            "sentences": self.sentence_ids,
            "spans": self.spans,
            "types": self.type_ids,
            "members": self.pair_indices,
            "segments": self.segments,
            "layout": self.position_features,
        }

    def get_pair_inputs(self) -> dict[str, NDArray[np.int64]]:
        """Return a pooling head's inputs after the pooled segments, by their stored ONNX names."""
        return {"types": self.type_ids[self.pair_indices], "layout": self.position_features}


def build_candidate_pairs(mentions: Sequence[Mention], word_count: int) -> CandidatePairs:
    """Return the pairs of nearby `mentions`, with their segments and position features.

    `mentions` are sorted by start and then end, in a sentence of `word_count` words. Pairs that are
    further apart than `find_pair_limits` allows are omitted. The five segments are the two mentions
    and the words before, between and after them.
    """
    limits = find_pair_limits(mentions)
    pair_indices = np.array(
        [
            (first, second)
            for first in range(len(mentions))
            for second in range(first + 1, min(len(mentions), first + 1 + MAX_PAIR_DISTANCE))
            if second - first <= max(limits[first], limits[second])
        ],
        np.int64,
    ).reshape(-1, 2)
    spans = np.array([mention[:2] for mention in mentions], np.int64).reshape(-1, 2)
    edges = np.pad(
        spans[pair_indices].reshape(-1, 4), ((0, 0), (1, 1)), constant_values=(0, word_count)
    )
    segments = np.stack([edges[:, :-1], edges[:, 1:]], axis=-1)
    # If the mentions overlap, the middle segment is empty, and the last follows the later end.
    segments[:, 2, 1] = segments[:, 2].max(axis=-1)
    segments[:, 4, 0] = np.maximum(edges[:, 2], edges[:, 4])
    gaps = segments[:, 2, 1] - segments[:, 2, 0]
    features = _compute_position_features(pair_indices, gaps, len(mentions))
    return CandidatePairs(pair_indices, segments, features)


def _compute_position_features(
    pair_indices: NDArray[np.int64], gaps: NDArray[np.int64], mention_count: int
) -> NDArray[np.int64]:
    """Return [pairs, 4]: rows of the position embedding for `pair_indices` [pairs, 2].

    The features count the mentions before, between and after a pair, out of `mention_count`, and
    take log2 of its `gaps` [pairs] in words. Each is capped, and offset into its own range of rows.
    """
    first, second = pair_indices.T
    log_gaps = np.ceil(np.log2(gaps + 1)).astype(np.int64)
    counts = np.stack([first, second - first - 1, mention_count - 1 - second, log_gaps], axis=1)
    offsets = POSITION_VALUE_COUNT * np.arange(POSITION_FEATURE_COUNT)
    return np.minimum(counts, POSITION_VALUE_COUNT - 1) + offsets


def iter_pair_groups(
    mentions: Sequence[Mention], word_count: int, schema: Schema
) -> Iterator[PairGroup]:
    """Yield the candidate pairs of the sorted `mentions` in groups of bounded size, in order.

    The sentence has `word_count` words, and `schema` gives the ids of the mentions' types. In a
    sentence of more than `_MAX_GROUP_WORDS` words, a group keeps only the words near its mentions.
    """
    if len(mentions) < 2:
        return
    pairs = build_candidate_pairs(mentions, word_count)
    all_spans = np.array([mention[:2] for mention in mentions], np.int64)
    type_ids = np.array([schema.get_argument_id(mention.label) for mention in mentions], np.int64)
    for start in range(0, len(pairs.pair_indices), _MAX_GROUP_PAIRS):
        pair_indices, segments, features = (
            array[start : start + _MAX_GROUP_PAIRS] for array in pairs
        )
        mention_indices = np.arange(pair_indices.min(), pair_indices.max() + 1)
        word_indices, spans = np.arange(word_count), all_spans[mention_indices]
        if word_count > _MAX_GROUP_WORDS:
            radius = max(1, _MAX_GROUP_WORDS // (2 * len(mention_indices)))
            nearby_words = spans[..., None] + np.arange(-radius, radius)
            word_indices = np.intersect1d(word_indices, nearby_words)
            spans, segments = word_indices.searchsorted(spans), word_indices.searchsorted(segments)
        yield PairGroup(
            word_indices=word_indices,
            mention_indices=mention_indices,
            sentence_ids=np.zeros_like(word_indices),
            spans=spans,
            type_ids=type_ids[mention_indices],
            pair_indices=pair_indices - mention_indices[0],
            segments=segments,
            position_features=features,
        )


def concatenate_pair_groups(groups: Sequence[PairGroup]) -> PairGroup:
    """Concatenate `groups` into one, shifting their word and mention indices to match.

    Each gets its own sentence id, so that no group attends to another's words.
    """
    shifted_groups, word_count, mention_count = [], 0, 0
    for index, group in enumerate(groups):
        shifted_groups.append(
            group._replace(
                sentence_ids=group.sentence_ids + index,
                spans=group.spans + word_count,
                pair_indices=group.pair_indices + mention_count,
                segments=group.segments + word_count,
            )
        )
        word_count += len(group.word_indices)
        mention_count += len(group.mention_indices)
    return PairGroup(*map(np.concatenate, zip(*shifted_groups, strict=True)))


class SegmentMaxPool:
    """Max-pools any range of `states` [words, width] in constant time, with a sparse table."""

    def __init__(self, states: NDArray[Any]) -> None:
        """Precompute the maxima of `states` [words, width] over all ranges of 2**k words."""
        levels = [states]  # row i of level k is the maximum of the 2**k states from i
        while 2 * (half := 2 ** (len(levels) - 1)) <= len(states):
            levels.append(np.maximum(levels[-1][:-half], levels[-1][half:]))
        self._level_starts = np.cumsum([1, *map(len, levels)])
        self._table = np.concatenate([np.zeros_like(states[:1]), *levels])

    def __call__(self, segments: NDArray[np.int64]) -> Any:
        """Max-pool the word ranges `segments` [..., 2] into [..., width]. Empty ones give zeros."""
        starts, ends = segments[..., 0], segments[..., 1]
        level = np.log2(np.maximum(ends - starts, 1)).astype(np.int64)
        left, right = (
            np.where(starts < ends, self._level_starts[level] + row, 0)
            for row in (starts, ends - 2**level)
        )
        return np.maximum(self._table[left], self._table[right])
