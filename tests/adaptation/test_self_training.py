import json
from dataclasses import replace

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import AdaptOptions, DataError, Document, ModelError
from polyspan.adaptation.label_consistency import compute_label_consistency_bias
from polyspan.adaptation.sampling import count_words, sample_documents, sample_passages
from polyspan.adaptation.teacher import sharpen_relation_logits
from polyspan.storage.saved_model import load_saved_model
from polyspan.training import loop

TWO_ROUNDS = AdaptOptions(size="full", rounds=2)


def make_dutch_corpus(sentence_count, seed):
    return [
        toy.translate_to_dialect(document, "nl")
        for document in toy.make_corpus(sentence_count, seed)
    ]


def remove_annotations(documents):
    return [replace(document, entities=None, relations=None) for document in documents]


def compute_mean_scores(model, documents):
    predictions = list(polyspan.load(model).pipe(remove_annotations(documents)))
    entities = [entity.score for document in predictions for entity in document.entities]
    relations = [relation.score for document in predictions for relation in document.relations]
    return np.mean(entities), np.mean(relations)


@pytest.fixture(scope="module")
def adapted_model(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "adapted"
    polyspan.adapt(
        model, remove_annotations(make_dutch_corpus(300, seed=2)), directory, options=TWO_ROUNDS
    )
    return directory


def test_self_training_raises_confidence_in_the_new_language_and_keeps_source_f1(
    model, adapted_model
):
    test = make_dutch_corpus(60, seed=3)
    assert (
        np.array(compute_mean_scores(adapted_model, test)) > compute_mean_scores(model, test)
    ).all()
    report = polyspan.evaluate(adapted_model, toy.make_corpus(40, seed=1))
    assert min(scores.micro.f1 for scores in report.tasks.values()) > 0.95


def test_resumed_run_on_annotated_text_equals_uninterrupted_run_on_unlabeled_text(
    model, adapted_model, tmp_path, monkeypatch
):
    annotated = make_dutch_corpus(300, seed=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", -1)
        polyspan.adapt(
            model,
            annotated,
            tmp_path / "m",
            options=TWO_ROUNDS,
            progress=toy.RecordingProgress(0.5, "round 2"),
        )
    polyspan.adapt(
        model,
        annotated,
        tmp_path / "m",
        options=TWO_ROUNDS,
        progress=(log := toy.RecordingProgress()),
    )
    assert any("Resuming" in note for note in log.notes)
    assert load_saved_model(tmp_path / "m").sha256 == load_saved_model(adapted_model).sha256
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize("name", ["generated_model", "fully_tuned_model"])
def test_command_adapts_other_tuning_modes_and_stores_no_text(run, request, tmp_path, name):
    model = request.getfixturevalue(name)
    lines = [toy.translate_to_dialect(document, "de").text for document in toy.make_corpus(300)]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    run("adapt", model, "a.txt", "-o", "m", "--language", "de", "--words", 1200)
    assert 1200 <= json.loads((tmp_path / "m/training.json").read_text())["words"]["de"] < 1250
    assert not any(b"Oslo" in path.read_bytes() for path in (tmp_path / "m").glob("*.*"))
    before, after = load_saved_model(model), load_saved_model(tmp_path / "m")
    assert before.manifest.config == after.manifest.config and before.sha256 != after.sha256
    english = [toy.translate_to_dialect(document, "en") for document in toy.make_corpus(40, seed=1)]
    assert polyspan.evaluate("m", english).entities.micro.f1 > 0.9


def test_relation_only_model_adapts_on_given_entities(backbone, tmp_path):
    options = toy.make_training_options(backbone, task="relations", epochs=3)
    polyspan.train(toy.make_corpus(100), model := tmp_path / "m", options=options)
    with pytest.raises(DataError, match="0 words in sentences with two marked entities"):
        polyspan.adapt(model, remove_annotations(make_dutch_corpus(300, seed=2)), tmp_path / "a")
    polyspan.adapt(
        model, [replace(d, relations=None) for d in make_dutch_corpus(300, seed=2)], tmp_path / "a"
    )
    before, after = (
        load_saved_model(directory).load_tensor("relations.output.weight")
        for directory in (model, tmp_path / "a")
    )
    assert not np.array_equal(before, after)


def test_invalid_inputs_are_rejected_without_output(model, request, tmp_path):
    with pytest.raises(DataError, match="too few"):
        polyspan.adapt(model, [Document("Ada left.")], tmp_path / "m")
    with pytest.raises(ModelError, match="already exists"):
        polyspan.adapt(model, [], model)
    with pytest.raises(ModelError, match="is a word-vector model"):
        polyspan.adapt(request.path.parents[1] / "storage/format-2", [], tmp_path / "m")
    with pytest.raises(polyspan.OptionError, match="temperature"):
        AdaptOptions(temperature=0)
    assert not any(tmp_path.iterdir())


@given(st.lists(st.sampled_from(["Bonn", "BONN", "Ulm", "bonn", "."]), min_size=1, max_size=9))
def test_consistency_bias_uses_other_occurrences_of_a_capitalized_word(words):
    marginals = np.random.default_rng(0).dirichlet([1] * 5, len(words)).astype(np.float32)
    forms = [word.replace("BONN", "Bonn") for word in words]
    for index, scores in enumerate(compute_label_consistency_bias(words, marginals)):
        others = [
            other for other, form in enumerate(forms) if form == forms[index] and other != index
        ]
        probabilities = (marginals[others].sum(axis=0) + 1 / 5) / (len(others) + 1)
        expected = np.log(probabilities + 0.02) - [1, 0, 0, 0, 0] if forms[index].istitle() else 0
        np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_sharpening_keeps_each_pair_on_its_side_of_the_threshold():
    before = np.array([0.25, 0.3, 0.35])
    weights = np.exp(
        sharpen_relation_logits(np.log(np.stack([1 - before, before], axis=1)), 0.5, 0.3)
    )
    low, fixed, high = weights[:, 1] / weights.sum(axis=1)
    assert low < 0.25 and fixed == pytest.approx(0.3) and high > 0.35


def test_consistency_bias_applies_only_to_rare_words_in_caseless_scripts():
    words = ["北京"] * 2 + ["的"] * 3000
    scores = compute_label_consistency_bias(
        words, np.eye(5, dtype=np.float32)[[4] * 2 + [0] * 3000]
    )
    assert scores[0].argmax() == 4 and not scores[2:].any()


def test_large_language_is_sampled_across_the_corpus_and_small_language_is_kept():
    rng = np.random.default_rng(0)
    large = (Document("It was a quiet day.", id=index, language="en") for index in range(5000))
    sample = sample_documents([Document("Ruhig.", language="deu"), *large], 100, rng)
    ids = [document.id for document in sample["en"]]
    assert len(sample["de"]) == 1 and len(ids) < 60 and np.ptp(ids) > 4000
    passages = sample_passages(sample["en"], 100, 0, lambda text: (), rng, needs_entities=False)
    assert sum(map(count_words, passages)) == 102


def test_minority_language_is_kept():
    german = [Document("Die Kinder spielen heute wieder im Garten hinter dem Haus.")] * 500
    spanish = [Document("Los niños juegan hoy otra vez en el jardín detrás de la casa.")] * 10
    by_language = sample_documents([*german, *spanish], 10**6, np.random.default_rng(0))
    assert {code: len(documents) for code, documents in by_language.items()} == {
        "de": 500,
        "es": 10,
    }


def test_equivalent_language_codes_are_sampled_together():
    documents = [Document("Hei.", language=code) for code in ("nb", "no", "nob", "nn")]
    by_language = sample_documents(documents, 100, np.random.default_rng(0))
    assert {code: len(documents) for code, documents in by_language.items()} == {"nn": 1, "no": 3}


def test_unconfirmed_language_joins_the_largest_language_of_its_corpus():
    german = [Document("Die Kinder spielen heute wieder im Garten.", corpus="a")] * 30
    french = Document("Les enfants jouent dans le jardin.", corpus="a")
    rng = np.random.default_rng(0)
    assert french in sample_documents([*german, french], 100, rng)["de"]
    assert list(sample_documents([*german, replace(french, corpus="b")], 100, rng)) == ["de", "fr"]
