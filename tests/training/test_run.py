"""Whole training runs: reports, resuming, early stopping and failures."""

import json
from dataclasses import replace

import pytest
import toy
from toy import RecordingProgress

import polyspan
from polyspan import DataError, Document, Entity, ModelError, OptionError, TrainingError
from polyspan.training import loop, run
from polyspan.training.validation import ValidationResult


def test_report_matches_the_saved_model_and_has_high_f1(trained):
    directory, report = trained
    assert report == polyspan.evaluate(directory, toy.make_corpus(40, seed=1))
    assert json.loads((directory / "training.json").read_text())["dev"] == report.to_json()
    assert [scores.micro.f1 > 0.95 for scores in report.tasks.values()] == [True] * 3


def test_resumed_run_equals_an_uninterrupted_run(model, backbone, tmp_path, monkeypatch):
    def train_model(progress):
        dev, options = toy.make_corpus(40, seed=1), toy.make_training_options(backbone)
        polyspan.train(
            toy.make_corpus(200), tmp_path / "m", dev=dev, options=options, progress=progress
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", -1)
        train_model(RecordingProgress(stop_at=0.3))
    assert [path.name for path in tmp_path.iterdir()] == ["m.partial"]
    train_model(progress := RecordingProgress())
    assert 0.3 < progress.fractions[0] < 0.32
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    weights = "weights.safetensors"
    assert (tmp_path / "m" / weights).read_bytes() == (model / weights).read_bytes()


def test_training_stops_early_and_keeps_the_best_epoch(backbone, tmp_path, monkeypatch):
    scores, transitions = iter([0.3, 0.4, 0.9, 0.5, 0.5, 1.0]), []

    def evaluate_network(network, *_):
        transitions.append(network.get_entity_head_weight("transitions").astype("float16"))
        return ValidationResult({"entities": next(scores)}, 0.5)

    monkeypatch.setattr(run, "evaluate_on_dev", evaluate_network)
    options = toy.make_training_options(backbone, patience=2, task="entities")
    polyspan.train(toy.make_corpus(60), tmp_path / "m", options=options)
    extractor = polyspan.load(tmp_path / "m")
    assert len(transitions) == 5
    assert (extractor.engine.get_entity_head_weight("transitions") == transitions[2]).all()
    assert extractor("Ada was born in Oslo.").relations is None
    with pytest.raises(OptionError, match="no relations"):
        extractor(toy.make_corpus(1)[0], given_entities=True)


@pytest.mark.parametrize(
    ("task", "dev_size", "epoch_count", "saved_epoch"),
    [("entities", 20, 6, 6), ("entities", 80, 3, 1), ("auto", 80, 6, 6), ("auto", 200, 3, 1)],
)
def test_epoch_selection_requires_enough_dev_annotations_per_task(
    backbone, tmp_path, monkeypatch, task, dev_size, epoch_count, saved_epoch
):
    evaluate_network, scores = run.evaluate_on_dev, iter([0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    monkeypatch.setattr(
        run,
        "evaluate_on_dev",
        lambda *arguments: replace(evaluate_network(*arguments), f1={"entities": next(scores)}),
    )
    options = toy.make_training_options(backbone, epochs=6, patience=2, task=task)
    polyspan.train(
        toy.make_corpus(30), tmp_path / "m", dev=toy.make_corpus(dev_size, seed=1), options=options
    )
    (record,) = json.loads((tmp_path / "m" / "training.json").read_text())["models"]
    assert (len(record["epochs"]), record["saved_epoch"]) == (epoch_count, saved_epoch)


def test_relation_only_model_uses_the_given_entities(backbone, tmp_path):
    options = toy.make_training_options(backbone, task="relations")
    report = polyspan.train(toy.make_corpus(200), tmp_path / "m", options=options)
    assert list(report.tasks) == ["relations_given_entities"]
    document = Document("Oslo is the home of Ada.", [Entity(20, 23, "PER"), Entity(0, 4, "LOC")])
    assert toy.get_triples(polyspan.load(tmp_path / "m")(document)) == {("Ada", "lives_in", "Oslo")}


@pytest.mark.parametrize(
    ("learning_rate", "message"), [(1e-9, "did not converge"), (1e9, "diverged")]
)
def test_failed_run_raises_and_leaves_no_files(backbone, tmp_path, learning_rate, message):
    options = toy.make_training_options(backbone, learning_rate=learning_rate, epochs=1)
    with pytest.raises(TrainingError, match=message):
        polyspan.train(toy.make_corpus(60), tmp_path / "m", options=options)
    assert list(tmp_path.iterdir()) == []


def test_existing_output_directory_is_rejected(model, backbone):
    with pytest.raises(ModelError, match="already exists"):
        polyspan.train(toy.make_corpus(9), model, options=toy.make_training_options(backbone))


def test_train_or_dev_data_without_labels_is_rejected(backbone, tmp_path):
    empty = [replace(document, entities=[], relations=[]) for document in toy.make_corpus(9)]
    with pytest.raises(DataError, match="no entities or relations"):
        polyspan.train(empty, tmp_path / "m", options=toy.make_training_options(backbone))
    with pytest.raises(DataError, match="dev data"):
        polyspan.train(
            toy.make_corpus(9),
            tmp_path / "m",
            dev=empty,
            options=toy.make_training_options(backbone),
        )
