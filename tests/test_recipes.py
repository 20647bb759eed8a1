"""Tests of the patterns, annotations and label projection that the built-in model is trained on."""

import random
import re

import pytest

from polyspan import Document, Entity
from recipes import news, wikipedia
from recipes.labels import RELATIONS
from recipes.statements import PATTERN_FILES, generate_statements

NTREX_LINE_COUNT = 1997


def collect_type_constraints(documents):
    """Return the distinct (relation label, (head label, tail label)) pairs of `documents`."""
    return {
        (relation.label, (head.label, tail.label))
        for document in documents
        for head, relation, tail in document.triples()
    }


def make_document(text, **label_by_name):
    """Return `text` with an entity at the first occurrence of each name in `label_by_name`."""
    spans = ((text.index(name), name, label) for name, label in label_by_name.items())
    return Document(text, [Entity(start, start + len(name), label) for start, name, label in spans])


@pytest.mark.parametrize("language", PATTERN_FILES)
def test_patterns_generate_every_relation_with_its_argument_types(language):
    names = {label: [label.title()] for label in ("PER", "ORG", "LOC")}
    documents = list(generate_statements(language, names, 1, random.Random(0)))
    relations = [relation for document in documents for relation in document.relations]
    assert collect_type_constraints(documents) == set(RELATIONS.items())
    assert all(relation.head != relation.tail for relation in relations)
    assert not any(re.search(r"[][{|]| \?[a-z]", document.text) for document in documents)
    assert any(not document.relations for document in documents)


def test_news_facts_have_known_labels_and_exclude_held_out_lines():
    facts_by_line = news.read_facts()
    assert max(facts_by_line) <= NTREX_LINE_COUNT - news.HELD_OUT_LINE_COUNT
    assert {label for facts in facts_by_line.values() for label, _, _ in facts} <= RELATIONS.keys()


def test_wikipedia_annotations_have_every_relation_with_its_argument_types():
    rows = wikipedia.read_annotation_rows()
    sentences = [
        wikipedia.build_document("x" * (int(row["end"]) - int(row["start"])), row) for row in rows
    ]
    assert len(rows) == 1085
    assert collect_type_constraints(sentences) == set(RELATIONS.items())
    assert any(row["in doubt"] for row in rows)
    for row, sentence in zip(rows, sentences, strict=True):
        assert set(row["in doubt"].split()) <= RELATIONS.keys() - sentence.covers


def test_relations_are_projected_only_if_both_arguments_align():
    english = make_document(
        "Ada of Acme met Bo in Oslo.", Ada="PER", Acme="ORG", Bo="PER", Oslo="LOC"
    )
    english = news.attach_facts(english, [("works_for", "Ada", "Acme"), ("lives_in", "", "")])
    assert not english.is_exhaustive_for("lives_in")

    german = make_document(
        "Bo traf in Oslo Ada von Acme.", Bo="PER", Oslo="LOC", Ada="PER", Acme="ORG"
    )
    german = news.project_relations(english, german)
    assert [(head.text, tail.text) for head, _, tail in german.triples()] == [("Ada", "Acme")]
    assert not german.arguments_only

    russian = make_document("Ада из Акме и Бо", Ада="PER", Акме="ORG", Бо="PER")
    russian = news.project_relations(english, russian)
    assert (russian.relations, russian.arguments_only) == ((), True)
    assert not russian.is_exhaustive_for("works_for")
    assert russian.is_exhaustive_for("born_in")
