import io
import random
import unicodedata
from collections import Counter

import numpy as np
import pytest
import toy
import toy_vectors
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import polyspan
from polyspan import CbowOptions, DataError, Document, Progress, TrainingError
from polyspan.text.words import replace_lone_surrogates, split_words
from polyspan.vectors.cbow import encoded_corpus
from polyspan.vectors.cbow.kernel import NEGATIVE_SHARING, SENTENCE_BREAK, train_chunk
from polyspan.vectors.cbow.trainer import build_alias_table


def round_trip_corpus(texts):
    """Encode `texts`; return the words decoded from the ID file, and the corpus."""
    corpus = encoded_corpus.encode_corpus(texts, file := io.BytesIO(), Progress(), lower_case=False)
    spellings = {word_id: word for word, word_id in corpus.words.items()}
    return [
        spellings.get(word_id)
        for word_id in np.frombuffer(file.getvalue(), np.int32).tolist()
        if word_id
    ], corpus


@given(st.lists(toy.edge_case_texts()))
@example([" 🏻", "a \u093f"])
def test_corpus_tokenization_matches_extraction(texts):
    expected = [
        unicodedata.normalize("NFC", text[start:end])
        for text in map(replace_lone_surrogates, texts)
        for start, end in split_words(text)
    ]
    words, corpus = round_trip_corpus(texts)
    assert words == expected
    assert {word: corpus.counts[word_id] for word, word_id in corpus.words.items()} == Counter(
        expected
    )


def test_corpus_encoding_survives_block_cache_and_vocabulary_limits(monkeypatch):
    for name, size in (
        ("_BLOCK_CHARS", 50),
        ("_MAX_CACHED_CHARS", 80),
        ("_MAX_DISTINCT_WORDS", 30),
    ):
        monkeypatch.setattr(encoded_corpus, name, size)
    words, corpus = round_trip_corpus([" ".join(f"often, rare{index}" for index in range(200))])
    assert words[::3] == ["often"] * 200 and len(corpus.words) <= 30


@pytest.mark.parametrize("positional", [False, True])
def test_kernel_matches_numpy_reference(positional):
    rng = np.random.default_rng(0)
    width, window, learning_rate = 32, 2, 0.1
    words = np.array(
        [
            SENTENCE_BREAK,
            *rng.integers(SENTENCE_BREAK, 9, 40),
            *[SENTENCE_BREAK] * (window + 3 * NEGATIVE_SHARING),
        ],
        np.int32,
    )
    window_sizes = rng.integers(1, window + 1, len(words), np.int32)
    negatives = np.array([rng.permutation(9)[:3] for _ in words], np.int32)
    inputs = rng.normal(0, 0.3, (9, 1 + 2 * window * positional, width)).astype(np.float32)
    outputs = rng.normal(0, 0.3, (9, width)).astype(np.float32)
    expected_inputs, expected_outputs = inputs.copy(), outputs.copy()
    for position, word in enumerate(words):
        context = [
            (words[position + j], matrix, 1 / abs(j) if positional else 1)
            for j in range(-window_sizes[position], window_sizes[position] + 1)
            if j
            and SENTENCE_BREAK not in words[max(0, position + min(j, 0)) : position + max(j, 0) + 1]
            for matrix in [0, [0, 2, 1, -1, -2].index(j)][: 1 + positional]
        ]
        if context:
            hidden = sum(weight * expected_inputs[row, j] for row, j, weight in context)
            hidden /= 1 if positional else len(context)
            targets = [
                word,
                *(
                    negative
                    for negative in negatives[position // NEGATIVE_SHARING]
                    if negative != word
                ),
            ]
            errors = np.eye(len(targets))[0] - 1 / (1 + np.exp(-expected_outputs[targets] @ hidden))
            hidden_gradient = learning_rate * errors @ expected_outputs[targets]
            expected_outputs[targets] += learning_rate * np.outer(errors, hidden)
            for row, j, weight in context:
                expected_inputs[row, j] += weight * hidden_gradient
    train_chunk(
        words,
        window_sizes,
        negatives,
        inputs.ravel(),
        outputs.ravel(),
        width,
        window,
        positional,
        learning_rate,
    )
    np.testing.assert_allclose(inputs, expected_inputs, atol=1e-4)
    np.testing.assert_allclose(outputs, expected_outputs, atol=1e-4)


@given(st.lists(st.floats(0.01, 100), min_size=1))
def test_alias_table_probabilities_match_weights(weights):
    accept_probabilities, aliases = build_alias_table(np.array(weights))
    masses = accept_probabilities.clip(0, 1) + np.bincount(
        aliases, 1 - accept_probabilities.clip(0, 1), len(weights)
    )
    np.testing.assert_allclose(masses / len(weights), np.divide(weights, sum(weights)), atol=1e-5)


def make_documents():
    rng = random.Random(0)
    return [Document(toy.make_sentence(rng).text) for _ in range(3000)]


@pytest.mark.parametrize("architecture", ["positional", "standard"])
def test_words_with_similar_contexts_get_similar_vectors(architecture):
    options = CbowOptions(architecture=architecture, width=20, subsampling=0, threads=1)
    vectors = polyspan.train_vectors(make_documents(), options=options)
    unit_vectors = vectors.normalize_rows()
    assert vectors.words[0] == "." and vectors.width == 20
    assert unit_vectors["Oslo"] @ unit_vectors["Lima"] > 0.3 + max(
        unit_vectors["Oslo"] @ unit_vectors[word] for word in ("Ada", "was")
    )
    np.testing.assert_array_equal(
        polyspan.train_vectors(make_documents(), options=options).matrix, vectors.matrix
    )


def test_tiny_corpus_and_divergence_raise_errors():
    with pytest.raises(DataError, match="Provide more text"):
        polyspan.train_vectors([Document("one two")])
    with pytest.raises(TrainingError, match="learning_rate"):
        polyspan.train_vectors(
            make_documents(), options=CbowOptions(learning_rate=10, subsampling=0)
        )


def test_cli_scores_match_brute_force_reference(run, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(document.text for document in make_documents()))
    words = ["oslo", "lima", "rome", "ada", "ivo", "acme", "born", "missing"]
    rng = random.Random(1)
    ratings = [(a, b, rng.randint(0, 3)) for a in words for b in words if a < b]
    rating_lines = "".join(f"{a}\t{b}\t{rating}\n" for a, b, rating in ratings)
    (tmp_path / "rated.tsv").write_text(f"# a comment\n{rating_lines}")
    questions = [rng.sample(words, 4) for _ in range(300)]
    question_lines = "".join(" ".join(question) + "\n" for question in questions)
    (tmp_path / "asked.txt").write_text(f": section\n{question_lines}")
    flags = ["--width", 8, "--subsampling", 0]
    flags += ["--similarity", "rated.tsv", "--analogies", "asked.txt"]
    printed = run("vectors", "train", "text.txt", "-o", "a.bin", *flags)
    spellings, matrix = toy_vectors.read_word2vec(tmp_path / "a.bin")
    rows = [
        (word.lower(), vector / np.linalg.norm(vector))
        for word, vector in zip(spellings, matrix, strict=True)
    ]
    unit_vectors = dict(reversed(rows))  # the most frequent spelling stands for a word

    def is_correct(a, b, c, d):
        others = (row for row in rows if row[0] not in (a, b, c))
        return (
            max(
                others,
                key=lambda row: row[1] @ (unit_vectors[b] - unit_vectors[a] + unit_vectors[c]),
            )[0]
            == d
        )

    pairs = [
        (unit_vectors[a] @ unit_vectors[b], rating)
        for a, b, rating in ratings
        if "missing" not in (a, b)
    ]
    accuracy = np.mean(
        [is_correct(*question) for question in questions if "missing" not in question]
    )
    assert f"rated.tsv: {spearmanr(pairs).statistic:.3f}, on 21 of 28" in printed
    assert f"asked.txt: {accuracy:.3f}," in printed and accuracy > 0
    assert "would be overwritten" in run(
        "vectors", "train", "text.txt", "-o", "text.txt", fails=True
    )
