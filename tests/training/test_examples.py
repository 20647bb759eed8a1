"""Training examples: the schema, partial annotation, the dev split, batching and casing."""

from dataclasses import replace

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from polyspan import DataError, Document, Entity, Relation, Unusable
from polyspan.core.schema import DirectedLabel
from polyspan.nn.heads.crf import build_allowed_tag_mask
from polyspan.nn.heads.protocol import build_allowed_class_mask
from polyspan.text.segmentation import segment_document
from polyspan.training.dataset import compute_fingerprint, split_train_dev
from polyspan.training.example_building import (
    build_examples,
    describe_data,
    infer_schema,
    select_examples,
)
from polyspan.training.planning import add_random_capitals, plan_batches, sample_training_passages
from polyspan.training.preparation import prepare_training

PAIR = Document(
    "Oslo made Ada", [Entity(10, 13, "PER"), Entity(0, 4, "LOC")], [Relation(0, 1, "in")]
)


def test_schema_has_both_directions_of_the_observed_pair_classes():
    examples, _ = build_examples([PAIR], "auto")
    assert examples[0].pair_labels == {(0, 1): (DirectedLabel("in", forward=False),)}
    assert infer_schema(examples).pair_classes == ((), (("in", False),), (("in", True),))


@pytest.mark.parametrize(
    ("task", "entities", "relations"),
    [
        ("auto", ("LOC", "PER"), ("in",)),
        ("entities", ("LOC", "PER"), ()),
        ("relations", (), ("in",)),
    ],
)
def test_task_selects_the_heads(task, entities, relations):
    schema = infer_schema(build_examples([PAIR], task)[0])
    assert (schema.entity_labels, schema.relation_labels) == (entities, relations)


def test_skipped_annotations_are_counted():
    entities = [Entity(0, 8, "LOC"), Entity(4, 8, "LOC"), Entity(8, 9, "X"), Entity(16, 19, "PER")]
    document = Document(
        "New York slept. Ada left.", entities, [Relation(3, 0, "in"), Relation(1, 0, "in")]
    )
    examples, skipped = build_examples([document], "auto")
    assert skipped.counts == {
        ("entity", "empty"): 1,
        ("entity", "nested or overlapping"): 1,
        ("relation", "across sentences"): 1,
    }
    assert (
        len(examples[0].flat_mentions),
        len(examples[0].mentions),
        len(examples[0].pair_labels),
    ) == (1, 2, 1)


def test_an_entity_that_ends_inside_a_word_is_learned():
    (example,), skipped = build_examples(
        [Document("Hamburger Hafen", [Entity(0, 7, "LOC")])], "auto"
    )
    assert (example.sentence.words[0], example.flat_mentions, skipped.counts) == (
        (0, 7),
        [(0, 1, "LOC")],
        {},
    )


def test_words_of_a_skipped_entity_allow_every_tag():
    discontinuous = Unusable("entity", "discontinuous", "LOC", span=(5, 9))
    examples, _ = build_examples([replace(PAIR, unusable=[discontinuous])], "auto")
    assert build_allowed_tag_mask(examples[0], infer_schema(examples)).sum(axis=1).tolist() == [
        1,
        9,
        1,
    ]


def test_arguments_only_document_adds_no_entity_supervision():
    marked = replace(PAIR, arguments_only=True)
    assert infer_schema(build_examples([marked], "auto")[0]).entity_labels == ()
    examples, _ = build_examples([PAIR, marked], "auto")
    assert build_allowed_tag_mask(examples[1], infer_schema(examples)).all()


def test_labels_that_are_not_covered_are_unknown_and_not_negative():
    schema = infer_schema(build_examples([PAIR], "auto")[0])
    partial = replace(PAIR, relations=[], covers=frozenset({"PER"}))
    (exhaustive, partial), _ = build_examples([replace(PAIR, relations=[]), partial], "auto")
    assert [row.nonzero()[0].tolist() for row in build_allowed_tag_mask(exhaustive, schema)] == [
        [4],
        [0],
        [8],
    ]
    assert build_allowed_tag_mask(partial, schema)[1].nonzero()[0].tolist() == [0, 1, 2, 3, 4]
    assert build_allowed_class_mask(exhaustive, np.array([[0, 1]]), schema).tolist() == [
        [True, False, False]
    ]
    assert build_allowed_class_mask(partial, np.array([[0, 1]]), schema).tolist() == [
        [True, True, True]
    ]


def test_dev_is_a_tenth_and_both_sides_get_a_rare_annotation():
    documents = [Document(f"day {index}", []) for index in range(98)] + [
        PAIR,
        replace(PAIR, id=1),
    ]
    train, dev = split_train_dev(documents, seed=3, progress=toy.RecordingProgress())
    assert (len(train), len(dev), set(train + dev)) == (90, 10, set(documents))
    assert all(any(document.relations for document in split) for split in (train, dev))


def test_one_long_document_is_split_by_sentence():
    train, dev = split_train_dev(
        [Document(" ".join(["It was quiet."] * 20), [])], seed=0, progress=toy.RecordingProgress()
    )
    assert (len(train), len(dev)) == (18, 2)
    with pytest.raises(DataError, match="too little"):
        split_train_dev(toy.make_corpus(1), seed=0, progress=toy.RecordingProgress())


@given(st.lists(st.integers(3, 900), min_size=1, max_size=200))
def test_batches_partition_the_passages_within_max_pieces(lengths):
    batches = plan_batches(lengths, 640, np.random.default_rng(0))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(b) == 1 or len(b) * max(lengths[i] for i in b) <= 640 for b in batches)


@given(toy.edge_case_texts(), st.integers(0, 99))
def test_random_capitals_change_only_first_letters(text, seed):
    for before in segment_document(Document(f"{text} ßeta")):
        after = add_random_capitals(before, np.random.default_rng(seed))
        for (a, b), (c, d) in zip(before.words, after.words, strict=True):
            word = before.text[a:b]
            assert after.text[c:d] in (word, word[0].upper() + word[1:])


def test_random_capitals_skip_short_words():
    sentence = next(segment_document(Document("the home of Carl")))
    texts = {add_random_capitals(sentence, np.random.default_rng(seed)).text for seed in range(30)}
    assert texts == {"the home of Carl", "the Home of Carl"}


def test_passages_keep_order_and_stay_within_their_document():
    examples, _ = build_examples([Document("It was quiet. " * 40, [])] * 3, "auto")
    passages = sample_training_passages(examples, 20, np.random.default_rng(0))
    assert [example for passage in passages for example in passage] == examples
    assert all(len({example.document_index for example in passage}) == 1 for passage in passages)
    assert {1, 5} <= set(map(len, passages)) <= {1, 2, 3, 4, 5}


def describe_documents(documents, task="auto"):
    examples, _ = build_examples(documents, task)
    return describe_data(examples, infer_schema(examples))


def test_data_description_detects_multi_sentence_documents():
    assert describe_documents([Document("It was quiet. " * 40, [])]).has_multi_sentence_documents
    assert not describe_documents(toy.make_corpus(9)).has_multi_sentence_documents


def test_data_description_detects_mostly_capitalized_entities():
    cased = [Document("Ada left", [Entity(0, 3, "PER")])]
    lowercase = [Document("ada left", [Entity(0, 3, "PER")])] * 2
    assert describe_documents(cased).has_capitalized_entities
    assert not describe_documents(cased + lowercase).has_capitalized_entities


def test_selected_examples_equal_those_built_from_the_selected_documents():
    documents, indices = list(toy.make_paragraphs(5)), [3, 0, 4]
    selected = [replace(documents[index], covers=frozenset({"PER"})) for index in indices]
    examples = select_examples(build_examples(documents, "auto")[0], indices, selected, None)
    assert examples == build_examples(selected, "auto")[0]


@pytest.mark.parametrize("document_count", [3, 40])
def test_schema_and_skip_counts_include_the_held_out_documents(backbone, document_count):
    entities = [Entity(0, 3, "PER"), Entity(10, 14, "LOC")]
    documents = [
        Document(
            "Ada left. Oslo slept.",
            [entities[0], replace(entities[1], label=f"LOC{index}")],
            [Relation(0, 1, "in")],
        )
        for index in range(document_count)
    ]
    progress = toy.RecordingProgress()
    setup = prepare_training(documents, None, toy.make_training_options(backbone), progress)
    assert len(setup.schema.entity_labels) == 1 + document_count
    assert any(f"across sentences: {document_count}\n" in note for note in progress.notes)
    dev_sentence_count = sum(len(list(segment_document(document))) for document in setup.dev)
    assert len(setup.examples) == 2 * document_count - dev_sentence_count


def test_fingerprint_depends_on_the_settings_and_the_annotations_only():
    fingerprint = compute_fingerprint({"seed": 0}, [PAIR])
    assert compute_fingerprint({"seed": 0}, [replace(PAIR, place="a.jsonl:1")]) == fingerprint
    others = {
        compute_fingerprint({"seed": 1}, [PAIR]),
        compute_fingerprint({"seed": 0}, [], [PAIR]),
        compute_fingerprint({"seed": 0}, [replace(PAIR, relations=[])]),
        compute_fingerprint({"seed": 0}, [replace(PAIR, relations=None)]),
        compute_fingerprint({"seed": 0}, [replace(PAIR, covers=frozenset())]),
    }
    assert len(others - {fingerprint}) == 5
    with pytest.raises(TypeError):
        compute_fingerprint(toy.make_training_options("backbone"))
