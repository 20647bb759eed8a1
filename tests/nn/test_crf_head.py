import numpy as np
import oracles
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from polyspan import ModelConfig
from polyspan.core.schema import Schema
from polyspan.nn.heads.crf import CrfHead

SEEDS = st.integers(0, 999)
WORD_COUNTS = st.lists(st.integers(1, 4), min_size=1, max_size=3)


def make_head(transitions):
    schema = Schema(entity_labels=tuple(map(str, range(oracles.LABEL_COUNT))))
    head = CrfHead(1, schema, ModelConfig())
    head.transitions.data = torch.tensor(transitions).float()
    return head


@settings(max_examples=20)
@given(SEEDS, WORD_COUNTS, st.floats(0, 0.8))
def test_masked_loss_matches_path_enumeration(seed, word_counts, allowed_fraction):
    rng = np.random.default_rng(seed)
    _, transitions = oracles.make_random_scores(seed, 1)
    emissions, masks, expected = [], [], []
    for word_count in word_counts:
        scores, words = 3 * rng.normal(size=(word_count, 9)), range(word_count)
        paths = oracles.compute_path_probabilities(scores, transitions)
        mask = rng.random(scores.shape) < allowed_fraction
        mask[words, list(paths)[rng.integers(len(paths))]] = True
        expected.append(-np.log(sum(paths[path] for path in paths if mask[words, path].all())))
        emissions.append(torch.tensor(scores).float())
        masks.append(mask)

    head = make_head(transitions)
    loss = head.compute_masked_loss(emissions, masks)
    assert loss.tolist() == pytest.approx(expected, abs=1e-3)
    loss.sum().backward()
    assert head.transitions.grad.isfinite().all()


@settings(max_examples=10)
@given(SEEDS, WORD_COUNTS)
def test_distillation_loss_and_its_gradient_match_path_enumeration(seed, word_counts):
    rng = np.random.default_rng(seed)
    _, transitions = oracles.make_random_scores(seed, 1)
    student_scores, teacher_scores = (
        [2 * rng.normal(size=(word_count, 9)).astype(np.float32) for word_count in word_counts]
        for _ in range(2)
    )
    emissions = [torch.tensor(scores, requires_grad=True) for scores in student_scores]
    loss = make_head(transitions).compute_distillation_loss(emissions, teacher_scores)
    loss.sum().backward()
    for index, word_count in enumerate(word_counts):
        student = oracles.compute_path_probabilities(student_scores[index], transitions)
        teacher = oracles.compute_path_probabilities(teacher_scores[index], transitions)
        expected = sum(teacher[path] * np.log(teacher[path] / student[path]) for path in teacher)
        assert loss[index].item() == pytest.approx(expected, abs=1e-3)
        expected_gradient = np.zeros((word_count, 9))
        for path in teacher:
            expected_gradient[range(word_count), path] += student[path] - teacher[path]
        np.testing.assert_allclose(emissions[index].grad, expected_gradient, atol=1e-3)
