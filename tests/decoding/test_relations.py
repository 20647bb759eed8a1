import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from polyspan.core.schema import DirectedLabel, Mention, Schema
from polyspan.decoding.pairs import SegmentMaxPool, build_candidate_pairs
from polyspan.decoding.relations import RelationDecoder
from polyspan.nn.heads.pooled_relation import pool_segments

SPANS = st.tuples(st.integers(0, 19), st.integers(1, 20)).filter(lambda span: span[0] < span[1])


@pytest.mark.parametrize(
    "pool", [lambda a, b: SegmentMaxPool(a)(b), lambda a, b: pool_segments(torch.tensor(a), b)]
)
@given(spans=st.lists(SPANS, min_size=2, max_size=5))
def test_five_segments_match_slicing(pool, spans):
    states = np.random.default_rng(0).normal(size=(20, 3))
    mentions = [Mention(*span, "X") for span in sorted(spans)]
    pairs = build_candidate_pairs(mentions, 20)
    assert list(map(tuple, pairs.pair_indices)) == list(
        itertools.combinations(range(len(spans)), 2)
    )
    pooled = pool(states, pairs.segments)
    for row, ((a, b), (c, d)) in zip(pooled, itertools.combinations(sorted(spans), 2), strict=True):
        parts = [states[:a], states[a:b], states[b:c], states[c:d], states[max(b, d) :]]
        expected = [part.max(axis=0) if len(part) else np.zeros(3) for part in parts]
        assert row.tolist() == np.array(expected).tolist()


def test_position_features_count_surrounding_mentions_and_gap_words():
    mentions = [Mention(start, start + 1, "X") for start in (0, 1, 5, 300)]
    pairs = build_candidate_pairs(mentions, 301)
    assert (pairs.position_features[:4] % 8).tolist() == [
        [0, 0, 2, 0],
        [0, 1, 1, 3],
        [0, 2, 0, 7],
        [1, 0, 1, 2],
    ]


@pytest.mark.parametrize("mention_count", [2, 101, 102, 250])
def test_mentions_in_prose_pair_with_the_next_100(mention_count):
    mentions = [Mention(4 * index, 4 * index + 1, "X") for index in range(mention_count)]
    pair_indices = build_candidate_pairs(mentions, 4 * mention_count).pair_indices.tolist()
    all_pairs = itertools.combinations(range(mention_count), 2)
    assert pair_indices == [[first, second] for first, second in all_pairs if second - first <= 100]


def test_list_items_pair_with_near_items_and_with_mentions_outside_the_list():
    def find_pairs(item_count):
        items = [Mention(5 + 3 * index, 7 + 3 * index, "PER") for index in range(item_count)]
        return build_candidate_pairs(
            [Mention(0, 1, "ORG"), *items], 8 + 3 * item_count
        ).pair_indices.tolist()

    pairs = find_pairs(100)
    assert all([0, item] in pairs for item in range(1, 101))
    assert [20, 30] in pairs and [20, 31] not in pairs
    assert len(find_pairs(1000)) < 10 * len(pairs)


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ([0.7, 0.1, 0.1, 0.1], []),
        ([0.1, 0.1, 0.7, 0.1], [(9, 4, "a", 0.7)]),
        ([0.1, 0.3, 0.1, 0.5], [(4, 9, "a", 0.8), (4, 9, "b", 0.5)]),
        ([0.05, 0.45, 0.42, 0.08], [(4, 9, "a", 0.53)]),
    ],
)
def test_labels_come_from_the_best_class_with_summed_scores(probabilities, expected):
    a, reverse_a, b = DirectedLabel("a", True), DirectedLabel("a", False), DirectedLabel("b", True)
    decode = RelationDecoder(Schema(pair_classes=((), (a,), (reverse_a,), (a, b))), threshold=0.4)
    relations = decode(np.log([probabilities]), np.array([[4, 9]]))
    assert [(r.head, r.tail, r.label, round(r.score, 6)) for r in relations] == expected


def test_a_symmetric_relation_is_output_once():
    both = (DirectedLabel("a", False), DirectedLabel("a", True))
    decode = RelationDecoder(Schema(pair_classes=((), both), symmetric_labels=("a",)), 0.5)
    relations = decode(np.log([[0.2, 0.8]]), np.array([[4, 9]]))
    assert [(r.head, r.tail, r.label, round(r.score, 6)) for r in relations] == [(4, 9, "a", 0.8)]


def test_type_constraints_mask_unseen_classes_except_for_unknown_types():
    schema = Schema(
        argument_labels=("LOC", "PER"),
        pair_classes=((), (DirectedLabel("in", False),), (DirectedLabel("in", True),)),
        signatures=(("PER", "in", "LOC"),),
    )
    is_allowed = RelationDecoder(schema, 0.5).get_allowed_classes(
        np.array([[2, 1], [1, 2], [1, 1], [0, 1]])
    )
    assert is_allowed.astype(int).tolist() == [[1, 0, 1], [1, 1, 0], [1, 0, 0], [1, 1, 1]]
