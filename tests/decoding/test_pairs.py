import numpy as np
import pytest

from polyspan.core.schema import Mention, Schema
from polyspan.decoding.pairs import build_candidate_pairs, iter_pair_groups


@pytest.mark.parametrize(
    ("word_count", "step", "length"),
    [(30, 7, 2), (512, 9, 1), (4096, 4000, 90), (900, 3, 2), (4096, 95, 9)],
)
def test_groups_contain_every_pair_once_and_have_bounded_size(word_count, step, length):
    mentions = [
        Mention(start, start + length, "X") for start in range(0, word_count - length, step)
    ]
    groups = list(iter_pair_groups(mentions, word_count, Schema()))
    pair_indices = np.concatenate([group.mention_indices[group.pair_indices] for group in groups])
    assert (
        pair_indices.tolist() == build_candidate_pairs(mentions, word_count).pair_indices.tolist()
    )
    for group in groups:
        assert len(group.pair_indices) <= 1024
        assert (
            len(group.word_indices) == word_count
            if word_count <= 512
            else len(group.word_indices) <= 1024
        )
        edges = np.stack(
            [group.word_indices[group.spans[:, 0]], group.word_indices[group.spans[:, 1] - 1] + 1]
        )
        assert edges.T.tolist() == [list(mentions[index][:2]) for index in group.mention_indices]
        assert (group.segments[:, 1::2] == group.spans[group.pair_indices]).all()
        assert (group.segments[:, 4, 1] == len(group.word_indices)).all()


def test_a_single_entity_has_no_group():
    assert list(iter_pair_groups([Mention(0, 1, "X")], 3, Schema())) == []
