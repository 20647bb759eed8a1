import itertools
import json
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import polyspan
from polyspan import Document, Entity, OptionError, Relation, Report
from polyspan.rendering.evaluation_report import write_evaluation_report
from polyspan.scoring.significance import (
    bootstrap_f1_interval,
    build_count_matrix,
    compute_f1_differences,
    compute_paired_p_value,
)


def compute_f1(counts):
    hits, errors = np.sum(counts, axis=0)
    return 2 * hits / max(1, 2 * hits + errors)


def build_report(gold, predicted):
    report = Report(find_sentences=lambda document: document.sentences or [(0, len(document.text))])
    for pair in zip(gold, predicted, strict=True):
        report.add(*pair)
    return report


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=1, max_size=7))
def test_p_value_matches_exact_permutation_test(rows):
    first, second = np.hsplit(np.array(rows), 2)
    gaps = [
        abs(compute_f1(np.where(kept, first, second)) - compute_f1(np.where(kept, second, first)))
        for kept in itertools.product([[True], [False]], repeat=len(rows))
    ]
    exact = np.mean(np.array(gaps) >= gaps[0] - 1e-12)
    assert compute_paired_p_value(first, second) == pytest.approx(exact, abs=0.02)


def test_interval_matches_naive_bootstrap():
    rng = np.random.default_rng(1)
    counts = rng.poisson([3, 1], size=(60, 2))
    samples = [compute_f1(counts[rng.integers(60, size=60)]) for _ in range(4000)]
    assert bootstrap_f1_interval(counts) == pytest.approx(
        np.percentile(samples, [2.5, 97.5]), abs=0.005
    )


@pytest.mark.parametrize(("document_count", "unit_count"), [(3, 6), (30, 30)])
def test_sampling_unit_is_the_document_from_30_documents(document_count, unit_count):
    gold = Document("Ada. Bo.", [Entity(0, 3, "A"), Entity(5, 7, "B")], sentences=[(0, 4), (5, 8)])
    report = build_report(
        [gold] * document_count, [replace(gold, entities=gold.entities[1:])] * document_count
    )
    counts = build_count_matrix(report.outcomes["entities"])
    assert len(counts) == unit_count and compute_f1(counts) == report.entities.micro.f1
    assert build_count_matrix(report.outcomes["entities"], "A").sum(axis=0).tolist() == [
        0,
        document_count,
    ]


def test_errors_are_classified_by_kind():
    gold = [Entity(0, 1, "A"), Entity(2, 5, "A"), Entity(6, 7, "A"), Entity(10, 11, "A")]
    predicted = [Entity(0, 1, "B"), Entity(2, 3, "A"), Entity(8, 9, "A"), gold[3]]
    report = build_report(
        [Document("a b c d e f", gold, [Relation(0, 3, "r")])],
        [Document("a b c d e f", predicted, [Relation(3, 0, "r")])],
    )
    kinds = {
        task: [error.kind for error in outcomes[0].iter_errors()]
        for task, outcomes in report.outcomes.items()
    }
    assert kinds == {
        "entities": ["label", "boundary", "missed", "spurious"],
        "relations": ["direction"],
    }


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_report_escapes_texts_labels_and_names(tmp_path):
    text = "<img src=x> & <i>\ud83d <u>"
    gold = [Document(text, [Entity(0, 11, "<s>")], language=code) for code in ("<q>", "de")]
    predicted = [replace(document, entities=[Entity(14, 17, "<a>")]) for document in gold]
    correct, wrong = build_report(gold, gold), build_report(gold, predicted)
    write_evaluation_report(
        tmp_path / "a.html",
        [("<p1>", correct), ("<p2>", wrong)],
        list(compute_f1_differences(correct, wrong)),
    )
    page = ParsedPage(tmp_path / "a.html")
    assert page.tags.isdisjoint(["img", "i", "u", "s", "q", "a", "p1", "p2", "script"])
    assert {"<img src=x>", "<s>", "<q>", "Only <p2>", "missed", "spurious"} <= set(page.texts)


def test_two_models_are_compared_on_the_command_line(run, model, word_layer_model, tmp_path):
    data = [
        toy.translate_to_dialect(document, code)
        for code in ("en", "nl")
        for document in toy.make_corpus(40, 3)
    ]
    toy.write_jsonl(tmp_path / "a.jsonl", data)
    command = ["evaluate", "a.jsonl", "-m", model, "--against"]
    result = json.loads(run(*command, word_layer_model, "--json", "--report", "a.html"))
    assert result["first"] == polyspan.evaluate(model, data).to_json()
    for difference in result["differences"]:
        for side in ("first", "second"):
            scores = result[side][difference["task"]]
            assert (
                difference[side]
                == scores["languages"].get(difference["language"], scores)["micro"]["f1"]
            )
    assert "nl: sentences where they differ" in "".join(ParsedPage(tmp_path / "a.html").texts)
    assert run(*command, model).count("0.0     1.0000") == 9


def test_report_path_cannot_be_an_input_file(extractor, tmp_path):
    data = toy.write_jsonl(tmp_path / "a.html", toy.make_corpus(5))
    for report in (data, tmp_path / "b.jsonl"):
        with pytest.raises(OptionError):
            polyspan.evaluate(extractor, data, report=report)
    polyspan.evaluate(extractor, iter(toy.make_corpus(5)), report=tmp_path / "new" / "b.html")
    assert "Relations, gold entities" in ParsedPage(tmp_path / "new" / "b.html").texts


def test_report_lists_errors_by_label_and_unannotated_labels_separately(page, tmp_path):
    text = f"Ada left Oslo in 1867 for {'x' * 100}."
    gold = Document(text, [Entity(0, 3, "PER"), Entity(9, 13, "LOC"), Entity(26, 126, "LOC")])
    predicted = Document(text, [Entity(0, 3, "PER"), Entity(9, 13, "PER"), Entity(17, 21, "DATE")])
    report = build_report([gold], [predicted])
    report.exclude_unannotated_labels()
    assert compute_f1(build_count_matrix(report.outcomes["entities"])) == report.entities.micro.f1
    write_evaluation_report(tmp_path / "a.html", [("model", report)])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "a.html").as_uri())
    assert page.locator(".numbers td:first-child").all_inner_texts() == ["LOC", "PER", "all"]
    assert "DATE (1 predicted)" in page.locator(".unannotated").inner_text()
    assert page.locator("summary").all_inner_texts() == ["LOC (2)", "PER (1)"]
    page.get_by_text("LOC (2)").click()
    assert page.locator("mark:visible").all_inner_texts() == ["Oslo", "x" * 100]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
