import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from polyspan import ModelConfig
from polyspan.core.schema import DirectedLabel, Mention, Schema
from polyspan.decoding.pairs import concatenate_pair_groups, iter_pair_groups
from polyspan.nn.heads.entity_marker import EntityMarkerRelationHead

SCHEMA = Schema(
    argument_labels=("A", "B"),
    pair_classes=((), (DirectedLabel("r", False),), (DirectedLabel("r", True),)),
)
WORD_COUNT = 12
MENTIONS = st.lists(
    st.builds(
        lambda start, length, label: Mention(start, start + length, label),
        st.integers(0, 9),
        st.integers(1, 3),
        st.sampled_from("ABC"),
    ),
    min_size=2,
    max_size=5,
).map(sorted)


def make_head():
    torch.manual_seed(0)
    head = EntityMarkerRelationHead(10, SCHEMA, ModelConfig(pair_width=16, type_width=4)).eval()
    for weight in head.parameters():  # the residual branches start at zero, and would hide a leak
        torch.nn.init.normal_(weight, std=0.3)
    return head


def compute_logits(head, states, group):
    return head.compute_pair_logits(states, group, bfloat16=False).detach()


@settings(max_examples=25)
@given(st.lists(MENTIONS, min_size=2, max_size=4))
def test_concatenated_groups_give_the_logits_of_separate_groups(sentences):
    head = make_head()
    groups = [next(iter_pair_groups(mentions, WORD_COUNT, SCHEMA)) for mentions in sentences]
    states = torch.randn(len(groups), WORD_COUNT, 10)
    separate = [compute_logits(head, *inputs) for inputs in zip(states, groups, strict=True)]
    concatenated = compute_logits(head, states.flatten(0, 1), concatenate_pair_groups(groups))
    np.testing.assert_allclose(concatenated, torch.cat(separate), atol=1e-4)


def test_pair_logits_depend_on_the_types_of_other_mentions():
    head, states = make_head(), torch.randn(WORD_COUNT, 10)
    pair = [Mention(0, 1, "A"), Mention(3, 4, "B")]
    first, second = (
        compute_logits(
            head, states, next(iter_pair_groups([*pair, Mention(8, 9, label)], WORD_COUNT, SCHEMA))
        )[0]
        for label in "AB"
    )
    assert (first - second).abs().max() > 1e-3
