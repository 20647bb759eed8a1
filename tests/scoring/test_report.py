import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import classification_report

import polyspan
from polyspan import DataError, Document, Entity, Relation, Report
from polyspan.formats.readers.conll import decode_tags
from polyspan.scoring.counts import MatchCounts

TAGS = st.sampled_from(["O", *(f"{part}-{label}" for part in "BI" for label in "XYZ")])
ENTITIES = [Entity(0, 1, "PER"), Entity(1, 2, "LOC"), Entity(2, 3, "DATE")]
GOLD = Document("abc", ENTITIES[:2], [Relation(0, 1, "in")], language="de")


def create_document(tags):
    return Document("w" * len(tags), [Entity(*span) for span in decode_tags(tags)])


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=8), max_size=5))
def test_entity_scores_agree_with_seqeval(sentences):
    gold, predicted = (
        [["B-X"], *([pair[side] for pair in pairs] for pairs in sentences)] for side in (0, 1)
    )
    expected = classification_report(gold, predicted, output_dict=True, zero_division=0)
    labels = {tag[2:] for tags in gold + predicted for tag in tags if tag != "O"}
    scores = polyspan.score(
        map(create_document, gold), map(create_document, predicted), labels=labels
    ).entities
    assert scores.macro_f1 == pytest.approx(expected.pop("macro avg")["f1-score"])
    del expected["weighted avg"]
    actual = scores.by_label | {"micro avg": scores.micro}
    assert actual.keys() == expected.keys()
    for name, counts in actual.items():
        metrics = [counts.precision, counts.recall, counts.f1, counts.gold]
        assert metrics == pytest.approx(list(expected[name].values()))


@pytest.mark.parametrize(
    ("entities", "relations", "expected"),
    [
        (ENTITIES[1::-1], [Relation(1, 0, "in"), Relation(1, 0, "in")], MatchCounts(hits=1)),
        (ENTITIES, [Relation(1, 0, "in")], MatchCounts(0, 1, 1)),
        (ENTITIES, [Relation(0, 1, "in"), Relation(0, 1, "of")], MatchCounts(1, 1, 0)),
        ([ENTITIES[0], Entity(1, 2, "ORG")], [Relation(0, 1, "in")], MatchCounts(0, 1, 1)),
    ],
)
def test_relation_match_requires_direction_label_and_both_entities(entities, relations, expected):
    report = polyspan.score([GOLD], [Document("abc", entities, relations)])
    assert report.relations.micro_all_labels == expected


def test_languages_are_counted_separately():
    gold = [GOLD, replace(GOLD, language="es")]
    by_language = polyspan.score(gold, [GOLD, Document("abc", [])]).entities.by_language
    assert {key: scores.micro.f1 for key, scores in by_language.items()} == {"de": 1, "es": 0}


def test_only_covered_and_selected_labels_are_counted():
    predicted = [Document("abc", ENTITIES)]
    assert polyspan.score([GOLD], predicted, labels=["PER"]).entities.micro == MatchCounts(hits=1)
    covered = replace(GOLD, covers=frozenset({"PER", "LOC"}))
    assert polyspan.score([covered], predicted).entities.micro == MatchCounts(hits=2)


@pytest.mark.parametrize("predicted", [[], [Document("abd", [])], [GOLD, GOLD]])
def test_different_texts_raise_data_error(predicted):
    with pytest.raises(DataError, match="same texts"):
        polyspan.score([GOLD], predicted)


PREDICTED = Document("abc", ENTITIES, [Relation(0, 1, "in"), Relation(0, 2, "on")])


def test_unannotated_label_is_excluded_from_the_totals():
    scores = polyspan.score([GOLD], [PREDICTED]).to_json()
    for task, label in (("entities", "DATE"), ("relations", "on")):
        for totals in (scores[task], scores[task]["languages"]["de"]):
            assert totals["micro"]["f1"] == totals["macro_f1"] == 1
            assert totals["unannotated_labels"] == [label]
            assert totals["labels"][label]["spurious"] == 1
            assert totals["micro_all_labels"]["spurious"] == 1


def test_requested_or_declared_label_counts_its_false_positives():
    labels = frozenset({"PER", "LOC", "DATE"})
    requested = polyspan.score([GOLD], [PREDICTED], labels=labels)
    declared = polyspan.score([replace(GOLD, covers=labels)], [PREDICTED])
    assert requested.entities.micro == declared.entities.micro == MatchCounts(2, 1, 0)


def test_label_annotated_in_one_language_counts_in_all():
    spanish = Document("abc", ENTITIES, language="es")
    scores = polyspan.score([GOLD, spanish], [PREDICTED, spanish]).entities
    assert scores.by_language["de"].micro == MatchCounts(2, 1, 0)


def test_gold_data_without_annotations_counts_every_false_positive():
    report = polyspan.score([Document("abc", [], [])], [PREDICTED])
    assert (report.entities.micro.spurious, report.relations.micro.spurious) == (3, 2)


def test_report_counts_all_labels_by_default_as_training_requires():
    report = Report()
    report.add(GOLD, PREDICTED)
    assert report.entities.micro == MatchCounts(2, 1, 0)


def test_terminal_lists_unannotated_labels_below_the_table(run, tmp_path):
    for name, document in (("gold", GOLD), ("predicted", PREDICTED)):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(polyspan.to_record(document)))
    table = run("score", "gold.jsonl", "predicted.jsonl").split("\n\n")[0].splitlines()
    assert [line.split()[0] for line in table[1:4]] == ["LOC", "PER", "all"]
    assert table[4:] == [
        "Not in the gold data, so not scored: DATE (1 predicted).",
        "Counted as false positives, they give F1 80.0.",
    ]
