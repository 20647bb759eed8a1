"""Training on merged corpora that annotate different labels."""

import random
from dataclasses import replace

import pytest
import toy

import polyspan
from polyspan import Document
from polyspan.formats.relabeling import relabel_document
from polyspan.training.label_coverage import infer_label_coverage

LABELS = {"PER", "ORG", "LOC", "born_in", "lives_in", "works_for"}


def make_named_corpus(name, size, drop=(), seed=0):
    documents = (relabel_document(document, {}, drop) for document in toy.make_corpus(size, seed))
    return [replace(document, corpus=name, unusable=()) for document in documents]


def infer_unannotated_labels(*corpora):
    documents = infer_label_coverage(
        [document for documents in corpora for document in documents], [], toy.RecordingProgress()
    )
    unknown_labels = {document.corpus: set() for document in documents}
    for document in documents:
        unknown_labels[document.corpus] |= LABELS - (document.covers or LABELS)
    return unknown_labels


def test_labels_missing_from_a_large_corpus_are_unannotated():
    unannotated = infer_unannotated_labels(
        make_named_corpus("a", 100),
        make_named_corpus("b", 100, ["ORG"]),
        make_named_corpus("c", 100, ["born_in"]),
    )
    assert unannotated == {"a": set(), "b": {"ORG", "works_for"}, "c": {"born_in"}}


def test_small_and_all_negative_corpora_cover_all_labels():
    negatives = [Document("It was a quiet day.", [], [], corpus="none")] * 200
    unannotated = infer_unannotated_labels(
        make_named_corpus("a", 100), make_named_corpus("tiny", 4, ["ORG"]), negatives
    )
    assert unannotated == {"a": set(), "tiny": set(), "none": set()}


def test_an_empty_list_stays_a_negative_for_every_label():
    documents = infer_label_coverage(
        make_named_corpus("a", 100) + make_named_corpus("b", 100, ["born_in"]),
        [],
        toy.RecordingProgress(),
    )
    with_relations = [document for document in documents[100:] if document.relations]
    without_relations = [document for document in documents[100:] if not document.relations]
    assert {document.is_exhaustive_for("born_in") for document in with_relations} == {False}
    assert {document.is_exhaustive_for("born_in") for document in without_relations} == {True}


def test_negative_corpus_is_learned_and_dev_counts_every_error(backbone, tmp_path):
    rng, template = random.Random(0), ("PER was never born in LOC .", [])
    negatives = [toy.make_sentence(rng, template) for _ in range(100)]
    files = [
        toy.write_jsonl(tmp_path / "facts.jsonl", toy.make_corpus(200)),
        toy.write_jsonl(tmp_path / "negatives.jsonl", negatives),
    ]
    dev = [
        toy.write_jsonl(tmp_path / "dev.jsonl", toy.make_corpus(60, seed=1)),
        toy.write_jsonl(
            tmp_path / "unmarked.jsonl", make_named_corpus("", 120, ["works_for"], seed=2)
        ),
    ]
    report = polyspan.train(
        files, tmp_path / "model", dev=dev, options=toy.make_training_options(backbone)
    )
    predictions = list(
        polyspan.load(tmp_path / "model").pipe(negative.text for negative in negatives)
    )
    assert all(document.entities and not document.relations for document in predictions)
    assert report.relations.by_label["works_for"].spurious > 10


def test_explicit_covers_are_kept():
    explicit = [
        replace(document, covers=frozenset(LABELS))
        for document in make_named_corpus("b", 100, ["ORG"])
    ]
    assert infer_unannotated_labels(make_named_corpus("a", 100), explicit)["b"] == set()


@pytest.mark.parametrize("exhaustive", [False, True])
def test_merged_corpora_train_the_union_of_their_labels(backbone, tmp_path, exhaustive):
    files = [
        toy.write_jsonl(tmp_path / "places.jsonl", make_named_corpus("", 210, ["ORG"])),
        toy.write_jsonl(tmp_path / "firms.jsonl", make_named_corpus("", 70, ["LOC"], seed=3)),
    ]
    options, progress = (
        toy.make_training_options(backbone, exhaustive=exhaustive, task="entities"),
        toy.RecordingProgress(),
    )
    polyspan.train(files, tmp_path / "model", options=options, progress=progress)
    counts = polyspan.evaluate(tmp_path / "model", toy.make_corpus(60, seed=1)).entities.by_label
    assert (counts["ORG"].recall > 0.9) != exhaustive
    assert any("places.jsonl: no ORG, works_for." in note for note in progress.notes) != exhaustive


def test_convert_states_the_covered_labels(run, tmp_path):
    stated = Document("Ada.", [], covers=frozenset({"LOC"}))
    toy.write_jsonl(tmp_path / "in.jsonl", [Document("Ada.", []), stated])
    run("convert", "in.jsonl", "out.jsonl", "--covers", "PER,born_in")
    covers = [document.covers for document in polyspan.read("out.jsonl")]
    assert covers == [{"PER", "born_in"}, {"LOC"}]
