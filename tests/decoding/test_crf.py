import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyspan.decoding.bioes import decode_spans
from polyspan.decoding.crf import CrfDecoder
from polyspan.decoding.protocol import WordConstraints


@given(st.integers(0, 999), st.integers(1, 4), st.sets(st.integers(1, 3)))
def test_the_best_path_and_its_probabilities_match_enumeration(seed, word_count, joined):
    emissions, transitions = oracles.make_random_scores(seed, word_count)
    joined = [word for word in joined if word < word_count]
    paths = {
        tuple(spans): probability
        for path, probability in oracles.compute_path_probabilities(emissions, transitions).items()
        for spans in [decode_spans(list(path))]
        if not any(start in joined or end in joined for start, end, _ in spans)
    }
    constraints = [
        WordConstraints(),
        WordConstraints(joined_words=joined),
        *[WordConstraints()] * 2,
    ]
    others = [oracles.make_random_scores(seed + length, length)[0] for length in (2, 5, 1)]
    actual = CrfDecoder([0, 1], transitions).decode_mentions(
        [others[0], emissions, *others[1:]], constraints
    )[1]
    assert tuple(mention for mention, _ in actual) == max(paths, key=paths.get)
    for mention, score in actual:
        mention_probability = sum(
            probability for spans, probability in paths.items() if mention in spans
        )
        assert score == pytest.approx(mention_probability / sum(paths.values()))


@pytest.mark.parametrize("scale", [1, 30, 1000])
def test_long_and_extreme_scores_still_give_probabilities(scale):
    emissions, transitions = oracles.make_random_scores(0, 3000)
    (actual,) = CrfDecoder("xy", transitions).decode_mentions([scale * emissions])
    scores = np.array([score for _, score in actual])
    assert len(scores) > 100
    assert ((scores >= 0) & (scores <= 1)).all()


@given(st.integers(0, 999), st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_marginals_match_enumeration(seed, lengths):
    _, transitions = oracles.make_random_scores(seed, 1)
    sentences = [
        oracles.make_random_scores(seed + index, length)[0] for index, length in enumerate(lengths)
    ]
    expected = [np.zeros(scores.shape) for scores in sentences]
    for scores, marginals in zip(sentences, expected, strict=True):
        for path, probability in oracles.compute_path_probabilities(scores, transitions).items():
            marginals[range(len(path)), path] += probability
    actual = CrfDecoder([0, 1], transitions).compute_marginals(sentences)
    np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-6)
