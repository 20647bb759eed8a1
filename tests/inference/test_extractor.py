import itertools
import random
import subprocess
import sys
from dataclasses import replace

import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import polyspan
from polyspan import DataError, Document, Entity, OptionError
from polyspan.inference import chunking
from polyspan.text.passages import truecase_passage
from polyspan.text.segmentation import segment_document


def test_raw_text_gives_entities_and_directed_relations(any_model):
    text = "Ada was born and lives in New York. Lima is the home of Bo Li. Ivo never saw Rome."
    document = polyspan.load(any_model)(text)
    assert [e.text for e in document.entities] == [
        "Ada",
        "New York",
        "Lima",
        "Bo Li",
        "Ivo",
        "Rome",
    ]
    assert toy.get_triples(document) == {
        ("Ada", "born_in", "New York"),
        ("Ada", "lives_in", "New York"),
        ("Bo Li", "lives_in", "Lima"),
    }
    assert all(0.5 < predicted.score <= 1 for predicted in document.entities + document.relations)


@settings(max_examples=30)
@given(texts=st.lists(toy.edge_case_texts(), max_size=6))
def test_any_text_gives_the_same_result_alone_and_in_a_batch(any_model, texts):
    extractor = polyspan.load(any_model)
    batched = list(extractor.pipe(texts * 2))
    assert [document.text for document in batched] == texts * 2
    assert batched == [extractor(text) for text in texts] * 2


def test_a_sentence_far_longer_than_the_window_is_read_to_its_end(extractor):
    sentences = [toy.make_sentence(random.Random(seed), toy.TEMPLATES[0]) for seed in range(60)]
    text = " ".join(sentence.text for sentence in sentences)
    predicted = extractor(Document(text, sentences=[(0, len(text))])).entities
    expected = [entity.text for sentence in sentences for entity in sentence.entities]
    assert predicted[-1].text == expected[-1]
    assert len({entity.start // 100 for entity in predicted}) == len(text) // 100 + 1


def test_results_do_not_depend_on_chunk_boundaries(extractor, monkeypatch):
    texts = [
        "",
        " ".join(d.text for d in toy.make_corpus(30)),
        *(d.text for d in toy.make_corpus(9)),
        "",
    ]
    expected = list(extractor.pipe(texts))
    monkeypatch.setattr(chunking, "_CHUNK_WORDS", 20)
    assert list(extractor.pipe(texts)) == expected


@pytest.mark.parametrize("text", ["", "Ada was born in Oslo."])
def test_an_endless_stream_yields(extractor, text, monkeypatch):
    monkeypatch.setattr(chunking, "_CHUNK_WORDS", 100)
    assert next(extractor.pipe(itertools.repeat(text))) == extractor(text)


def test_documents_before_an_invalid_input_are_yielded(extractor):
    results = extractor.pipe(["Ada was born in Oslo.", float("nan")])
    assert toy.get_triples(next(results)) == {("Ada", "born_in", "Oslo")}
    with pytest.raises(DataError, match="Text 2 is nan"):
        next(results)


def test_given_entities_are_unchanged(extractor):
    entities = [Entity(33, 37, "LOC", extra={"kb": 1}), Entity(17, 20, "PER"), Entity(0, 2, "NEW")]
    source = Document("It was a quiet x!Ada was born in Oslo.", entities, id=3, extra={"a": 1})
    document = extractor(source, given_entities=True)
    assert toy.get_triples(document) == {("Ada", "born_in", "Oslo")}
    assert polyspan.to_record(replace(document, relations=None)) == polyspan.to_record(source)
    with pytest.raises(DataError, match="Document 1: it has no entities"):
        extractor("Ada", given_entities=True)


def test_entities_align_with_given_words(extractor):
    text, words = "Adawas born inOslo.", [(0, 3), (3, 6), (7, 11), (12, 14), (14, 18), (18, 19)]
    assert toy.get_entity_spans(extractor(Document(text, words=words))) == [
        (0, 3, "PER"),
        (14, 18, "LOC"),
    ]


def test_pairs_past_the_limit_are_counted(extractor):
    entities = [Entity(13 * index, 13 * index + 3, "PER") for index in range(103)]
    document = extractor(Document("Ada in it of " * 103, entities), given_entities=True)
    assert document.extra == {"skipped_pairs": 3}


def test_pipe_rejects_a_single_string(extractor):
    with pytest.raises(OptionError, match="many texts"):
        extractor.pipe("Ada")


def test_extraction_works_where_torch_cannot_be_imported(model, tmp_path, monkeypatch):
    monkeypatch.setenv("POLYSPAN_CACHE", str(tmp_path))
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None, onnxscript=None); "
        "import polyspan; extractor = polyspan.load(sys.argv[1]); "
        "print(extractor('Ada was born in Oslo.').relations[0].label)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, model], text=True) == "born_in\n"


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        (
            "we saw new york.\n\nit was ßuper.",
            [(7, 15), (25, 30)],
            "We saw New York.\n\nIt was Super.",
        ),
        ("We saw new york.", [(7, 15)], None),
        ("we saw nothing.", [], None),
        ("在北京 ok", [(1, 3)], None),
    ],
)
def test_truecasing_applies_only_to_lower_case_text(text, names, expected):
    restored = truecase_passage(list(segment_document(Document(text))), names)
    assert (restored and restored.text) == expected


def test_lower_case_text_is_predicted_again_after_truecasing(extractor):
    texts = ["ada was born in oslo.", "It was a quiet day.", "Ada was born in Oslo."]
    lower, _, cased = extractor.pipe(texts)
    assert [entity.text for entity in lower.entities] == ["ada", "oslo"]
    assert [entity.score for entity in lower.entities] == [e.score for e in cased.entities]
    assert lower.relations == cased.relations and lower == extractor(texts[0])
