"""Tuning modes, the paper's preset, and runs with several seeds."""

import json

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import Document, ModelConfig, OptionError
from polyspan.storage.backbone import BackboneWeights
from polyspan.storage.saved_model import (
    EMBEDDING_DELTAS_TENSOR,
    TUNED_PIECE_IDS_TENSOR,
    load_saved_model,
)
from polyspan.text.segmentation import segment_document
from polyspan.training import multi_seed
from polyspan.training.planning import lowercase_sentence, plan_fixed_size_batches


def test_full_tuning_stores_every_changed_weight(fully_tuned_model, backbone):
    stored, before = (
        load_saved_model(fully_tuned_model).load_weights(),
        BackboneWeights(backbone / "model.safetensors"),
    )
    for name in before:
        if name.startswith(("encoder.", "embeddings.")) and name != before.table_name:
            assert not np.array_equal(stored[f"encoder.backbone.{name}"], before[name])
    assert stored[EMBEDDING_DELTAS_TENSOR].any(axis=1).all()
    assert 0 < len(stored[TUNED_PIECE_IDS_TENSOR]) < len(before[before.table_name])
    report = polyspan.evaluate(fully_tuned_model, toy.make_corpus(40, seed=1))
    assert min(scores.micro.f1 for scores in report.tasks.values()) > 0.9


def test_yan_preset_matches_the_paper():
    options = polyspan.preset("yan")
    assert (options.learning_rate, options.batch_sentences, options.schedule) == (
        5e-4,
        32,
        "constant",
    )
    model = options.model
    assert (model.bottleneck_width, model.first_adapted_layer, model.lstm_width) == (256, 0, 200)
    assert not (options.case_noise or options.lower_case or model.passage_words or model.shortcut)


@given(st.lists(st.integers(1, 40), max_size=50))
def test_fixed_size_batches_partition_the_passages(sizes):
    batches = plan_fixed_size_batches(sizes, 32, np.random.default_rng(0))
    assert sorted(index for batch in batches for index in batch) == list(range(len(sizes)))
    assert all(len(batch) == 1 or sum(sizes[i] for i in batch) <= 32 for batch in batches)


@given(toy.edge_case_texts())
def test_lowercasing_keeps_the_word_boundaries(text):
    for before in segment_document(Document(f"İSTANBUL {text}")):
        after = lowercase_sentence(before)
        for (a, b), (c, d) in zip(before.words, after.words, strict=True):
            assert after.text[c:d] == "".join(char.lower()[0] for char in before.text[a:b])


@pytest.mark.parametrize(
    "settings",
    [
        {"tuning": "generated"},
        {"tuning": "full", "languages": "x"},
        {"tuning": "frozen", "vectors": "x"},
        {"tuning": "lora"},
    ],
)
def test_invalid_tuning_options_are_rejected(settings):
    with pytest.raises(OptionError):
        ModelConfig(**settings)


def test_multi_seed_run_resumes_and_reports_mean_and_deviation(
    run, backbone, tmp_path, monkeypatch
):
    toy.write_jsonl(tmp_path / "a.jsonl", toy.make_corpus(80))
    flags = ["--backbone", backbone, "--epochs", 2, "--tuning", "frozen", "--task", "entities"]
    command = ["train", "a.jsonl", "-o", "m", "--seeds", 2, "--seed", 7, "--json", *flags]
    command += ["--preset", "yan", "--batch-sentences", 4, "--learning-rate", 0.005]
    trained, train_model = [], multi_seed.train_model

    def train_and_fail_once(documents, dev, directory, *arguments):
        trained.append(directory.name)
        if len(trained) == 2:
            raise OSError("the disk is full")
        return train_model(documents, dev, directory, *arguments)

    monkeypatch.setattr(multi_seed, "train_model", train_and_fail_once)
    assert "disk is full" in run(*command, fails=True)
    assert list(json.loads(run(*command))["seeds"]) == ["seed-7", "seed-8"]
    assert trained == ["seed-7", "seed-8", "seed-8"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "m"]
    first, second = (load_saved_model(tmp_path / "m" / name) for name in ("seed-7", "seed-8"))
    assert first.sha256 != second.sha256
    assert not any(name.startswith("encoder.") for name in first.load_weights())

    (statistics,) = json.loads(run("evaluate", "-m", "m", "a.jsonl", "--json"))["spreads"]
    f1 = [
        polyspan.evaluate(saved_model.directory, "a.jsonl").entities.micro.f1
        for saved_model in (first, second)
    ]
    assert statistics["f1"] == f1
    assert [statistics["mean"], statistics["deviation"]] == pytest.approx(
        [np.mean(f1), np.std(f1, ddof=1)]
    )
    assert "deviation" in run("evaluate", "-m", "m", "a.jsonl")
    assert "m/seed-7" in run("extract", "-m", "m", "Ada", fails=True)
