import random
from typing import get_args

import numpy as np
import pytest
import toy_vectors
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes
from threadpoolctl import ThreadpoolController

import polyspan
from polyspan import MappingError, MappingOptions, OptionError
from polyspan.config import MappingMethod
from polyspan.vectors import neighbors
from polyspan.vectors.mapping import pipeline
from polyspan.vectors.table import normalize_rows

SOURCE, TARGET, PAIRS = toy_vectors.make_bilingual_vectors()


def run_mapping(dictionary=PAIRS, target=TARGET, **options):
    return polyspan.map_vectors(SOURCE, target, dictionary, options=MappingOptions(**options))


@settings(max_examples=30)
@given(st.integers(1, 700), st.integers(1, 2200), st.integers(1, 40), st.integers(0, 9))
def test_nearest_neighbors_match_full_sort(query_count, key_count, k, seed):
    rng = np.random.default_rng(seed)
    queries, keys = (
        rng.normal(size=(count, 5)).astype(np.float32) for count in (query_count, key_count)
    )
    penalties = rng.random(key_count, np.float32)
    indices, scores = neighbors.find_nearest_neighbors(queries, keys, k, penalties)
    all_scores = queries @ keys.T - penalties
    np.testing.assert_allclose(scores, -np.sort(-all_scores)[:, :k], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(all_scores, indices, 1), scores, atol=1e-5)


def test_plain_mappings_match_closed_form_solutions_on_the_most_frequent_words():
    rows = [TARGET.word_to_index[word] for word, _ in PAIRS[:100]]
    shuffled = random.Random(0).sample(PAIRS, len(PAIRS))
    regular = np.linalg.lstsq(TARGET.matrix[rows], SOURCE.matrix[rows])[0]
    result = run_mapping(shuffled, pairs=100, plain=True)
    np.testing.assert_allclose(result.vectors.matrix, TARGET.matrix @ regular, atol=1e-3)
    assert (result.word_count, result.precision.n_scored) == (100, len(PAIRS) - 100)
    source, target = normalize_rows(SOURCE.matrix), normalize_rows(TARGET.matrix)
    result = run_mapping(shuffled, method="orthogonal", pairs=100, plain=True).vectors
    np.testing.assert_allclose(
        result.matrix, target @ orthogonal_procrustes(target[rows], source[rows])[0], atol=1e-4
    )
    assert result.space.is_normalized


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize("method", get_args(MappingMethod))
def test_each_method_restores_the_source_mean_and_scale(method, normalise, plain):
    result = run_mapping(method=method, plain=plain, normalise=normalise)
    expected = (SOURCE.normalize_rows() if normalise else SOURCE).matrix
    assert result.precision.value > 0.95
    assert np.linalg.norm(result.vectors.matrix - expected) < 0.25 * np.linalg.norm(expected)
    assert result.vectors.space.is_normalized == normalise


def test_self_learning_recovers_from_a_small_noisy_dictionary():
    seed_pairs = PAIRS[:20] + [(PAIRS[index][0], PAIRS[index + 7][1]) for index in range(20, 40)]

    def compute_precision(method):
        options = MappingOptions(method=method, plain=True)
        result = polyspan.map_vectors(SOURCE, TARGET, seed_pairs, test=PAIRS[100:], options=options)
        return result.precision.value

    assert compute_precision("semi-supervised") > 0.95 > 0.7 > compute_precision("orthogonal")


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("method", get_args(MappingMethod)[:3])
def test_shuffled_dictionary_raises_mapping_error(method, plain):
    words, translations = zip(*PAIRS, strict=True)
    shuffled = list(zip(words, random.Random(0).sample(translations, len(words)), strict=True))
    with pytest.raises(MappingError, match="The mapping failed"):
        run_mapping(shuffled, method=method, plain=plain)


def test_unsupervised_mapping_fails_on_random_vectors_and_has_no_precision_without_pairs():
    matrix = np.random.default_rng(1).normal(size=TARGET.matrix.shape).astype(np.float32)
    with pytest.raises(MappingError, match="The mapping failed"):
        run_mapping(PAIRS, type(TARGET)(TARGET.words, matrix), method="unsupervised")
    assert run_mapping(None, method="unsupervised").precision is None


@pytest.mark.parametrize(("blas_limit", "core_count", "expected"), [(4, 2, 2), (1, 4, 1)])
def test_mapping_limits_blas_threads_to_the_core_count(
    monkeypatch, blas_limit, core_count, expected
):
    blas, thread_counts = ThreadpoolController().select(user_api="blas"), []
    if not blas.info():
        pytest.skip("threadpoolctl does not control this BLAS")
    fit_least_squares = pipeline.fit_least_squares

    def record_thread_count(target, source):
        thread_counts.append(min(library["num_threads"] for library in blas.info()))
        return fit_least_squares(target, source)

    monkeypatch.setattr(neighbors, "count_cores", lambda: core_count)
    monkeypatch.setattr(pipeline, "fit_least_squares", record_thread_count)
    with blas.limit(limits=blas_limit):
        run_mapping(plain=True)
        assert {library["num_threads"] for library in blas.info()} == {blas_limit}
    assert set(thread_counts) == {expected}


def test_punctuation_keeps_the_source_vector():
    np.testing.assert_array_equal(run_mapping().vectors[","], SOURCE[","])


def test_supervised_method_requires_a_dictionary():
    with pytest.raises(OptionError, match="needs a dictionary"):
        run_mapping(None)


def test_identical_words_validate_a_mapping_without_dictionary():
    loanword_vectors = type(TARGET)([*TARGET.words[:400], *SOURCE.words[400:]], TARGET.matrix)
    result = run_mapping(None, loanword_vectors, method="unsupervised")
    assert (result.checked_on, result.precision.value > 0.95) == ("words spelled alike", True)
    with pytest.raises(MappingError, match="words spelled alike"):
        run_mapping(
            None, type(TARGET)(loanword_vectors.words[::-1], TARGET.matrix), method="unsupervised"
        )
