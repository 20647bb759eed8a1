import json

import pytest
import toy

import polyspan
from polyspan import ModelConfig, OptionError, TrainingOptions
from polyspan.formats.relabeling import relabel_document

LABEL_MAPPING = {"PER": "a person", "LOC": "town", "born_in": "origin"}


def make_relabeled_corpus(size, seed):
    documents = toy.make_corpus(size, seed)
    return [relabel_document(document, LABEL_MAPPING, ["ORG"]) for document in documents]


def test_renamed_labels_are_initialized_from_matching_source_labels(model, tmp_path):
    data = [document for document in make_relabeled_corpus(40, 5) if not document.unusable]
    options = TrainingOptions(start=model, epochs=1, learning_rate=1e-9)
    log = toy.RecordingProgress()
    report = polyspan.train(data, tmp_path / "m", dev=data, options=options, progress=log)
    assert report.entities.micro.f1 > 0.95
    assert report.relations.micro.f1 > 0.9
    assert any("a person from PER, lives_in from lives_in" in note for note in log.notes)
    schema = polyspan.load(tmp_path / "m").schema
    assert (schema.entity_labels, schema.relation_labels) == (
        ("a person", "town"),
        ("lives_in", "origin"),
    )
    assert "The model that it started from" in (tmp_path / "m/README.md").read_text()
    assert str(model) not in (tmp_path / "m/training.json").read_text()


def test_from_option_accepts_one_model_and_one_format(model, run, tmp_path):
    toy.write_jsonl(tmp_path / "corpus.txt", toy.make_corpus(20))
    run("train", "corpus.txt", "--from", model, "--from", "jsonl", "--epochs", 1, "-o", "m")
    assert json.loads((tmp_path / "m/training.json").read_text())["started_from"]
    error = run("train", "corpus.txt", "--from", model, "--from", "builtin", "-o", "n", fails=True)
    assert "at most one model and one format" in error


def test_conflicting_config_and_unsupported_source_are_rejected(model, fully_tuned_model, tmp_path):
    options = TrainingOptions(start=model, model=ModelConfig(lstm_width=7))
    with pytest.raises(OptionError, match=r"lstm_width=7 conflicts .* has lstm_width=24"):
        polyspan.train(toy.make_corpus(40), tmp_path / "m", options=options)
    with pytest.raises(OptionError, match="plain adapters"):
        polyspan.train(
            toy.make_corpus(40), tmp_path / "m", options=TrainingOptions(start=fully_tuned_model)
        )
