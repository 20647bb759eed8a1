"""Relation training: symmetric labels, the relation-only defaults and type constraints."""

import json
import random
from dataclasses import replace

import pytest
import toy

import polyspan
from polyspan import DataError, Document, Entity, OptionError, Relation


def make_symmetric_corpus(size, seed):
    """Return `size` sentences in which the relation is annotated in a random direction."""
    rng = random.Random(seed)
    templates = [("PER lives far from PER .", [(*ends, "apart")]) for ends in ((0, 1), (1, 0))]
    return [
        toy.make_sentence(rng, rng.choice([*templates, ("PER never saw PER .", [])]))
        for _ in range(size)
    ]


def test_symmetric_relation_is_learned_and_scored_without_direction(backbone, tmp_path):
    options = toy.make_training_options(backbone, symmetric="apart", task="relations", epochs=5)
    polyspan.train(make_symmetric_corpus(100, 0), tmp_path / "m", options=options)
    extractor, gold = polyspan.load(tmp_path / "m"), make_symmetric_corpus(40, 1)
    assert polyspan.evaluate(extractor, gold).relations_given_entities.micro.f1 == 1
    predicted = list(extractor.pipe(gold))
    assert {
        (relation.head, relation.tail) for document in predicted for relation in document.relations
    } == {(0, 1)}
    assert polyspan.score(gold, predicted, symmetric=["apart"]).relations.micro.f1 == 1
    assert polyspan.score(gold, predicted).relations.micro.f1 < 0.8
    assert json.loads((tmp_path / "m/manifest.json").read_text())["config"]["entity_markers"]


@pytest.mark.parametrize(("task", "rate"), [("relations", 4e-4), ("auto", 1e-3)])
def test_relation_only_training_has_a_lower_default_learning_rate(
    backbone, tmp_path, monkeypatch, task, rate
):
    def assert_rate_and_interrupt(trainer):
        assert trainer.options.learning_rate == rate
        raise KeyboardInterrupt

    monkeypatch.setattr("polyspan.training.loop.Trainer.fit", assert_rate_and_interrupt)
    options = toy.make_training_options(backbone, task=task, learning_rate=None)
    with pytest.raises(KeyboardInterrupt):
        polyspan.train(toy.make_corpus(40), tmp_path / "m", options=options)


def test_inapplicable_relation_options_are_rejected(backbone, tmp_path):
    with pytest.raises(DataError, match="no relation 'spuose'"):
        polyspan.train(
            toy.make_corpus(40),
            tmp_path / "m",
            options=toy.make_training_options(backbone, symmetric=["spuose"]),
        )
    options = toy.make_training_options(backbone, model={"entity_markers": True})
    with pytest.raises(OptionError, match="entity_markers"):
        polyspan.train(toy.make_corpus(40), tmp_path / "m", options=options)


def test_relations_obey_the_type_constraints_of_the_training_data(extractor):
    text = "Ada was born in Oslo."
    pair = [Entity(0, 3, "PER"), Entity(16, 20, "LOC")]
    predicted = extractor(Document(text, pair), given_entities=True).relations
    assert [replace(relation, score=None) for relation in predicted] == [Relation(0, 1, "born_in")]
    mistyped = Document(text, [pair[0], Entity(16, 20, "PER")])
    assert extractor(mistyped, given_entities=True).relations == ()
