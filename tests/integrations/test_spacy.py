import pickle
import subprocess
import sys

import pytest
import spacy
import toy
from spacy.tokens import Doc, DocBin, Span
from spacy.tokens.underscore import Underscore
from spacy.training import Example

from polyspan import OptionError

TEXT = "Carl Dahl works for Acme, far from Lima."


@pytest.fixture(autouse=True)
def reset_extensions(monkeypatch):
    """Extensions are global, so one test's registration would hide its absence in the next."""
    monkeypatch.setattr(Underscore, "doc_extensions", {})


def build_pipeline(model, **config):
    nlp = spacy.blank("en")
    nlp.add_pipe("polyspan", config={"model": str(model), **config})
    return nlp


def get_triples(doc):
    return {(head.text, label, tail.text) for head, label, tail, _ in doc._.relations}


@pytest.mark.parametrize("n_process", [1, 2])
def test_component_predicts_the_gold_annotations(model, n_process):
    gold, nlp = toy.make_corpus(30, seed=1), build_pipeline(model)
    docs = nlp.pipe(
        [*(document.text for document in gold), "", " \n"], n_process=n_process, batch_size=1
    )
    for document, doc in zip(gold, list(docs)[:-2], strict=True):
        assert [
            (span.start_char, span.end_char, span.label_) for span in doc.ents
        ] == toy.get_entity_spans(document)
        assert get_triples(doc) == toy.get_triples(document)


@pytest.mark.parametrize(("start", "relation_count"), [(0, 1), (1, 0)])
def test_existing_entity_is_kept(model, start, relation_count):
    nlp = build_pipeline(model)
    doc = nlp.make_doc(TEXT)
    doc.ents = [Span(doc, start, 2, "CUSTOM", kb_id="Q1")]
    doc = nlp(doc)
    assert [(span.label_, span.kb_id_) for span in doc.ents] == [
        ("CUSTOM", "Q1"),
        ("ORG", ""),
        ("LOC", ""),
    ]
    assert [relation.head.label_ for relation in doc._.relations] == ["CUSTOM"] * relation_count


def test_relations_between_given_entities_survive_serialization(model, tmp_path):
    nlp = build_pipeline(model, given_entities=True)
    names = [{"label": "PER", "pattern": "Carl Dahl"}, {"label": "ORG", "pattern": "Acme"}]
    nlp.add_pipe("entity_ruler", first=True).add_patterns(names)
    nlp.to_disk(tmp_path / "nlp")
    stored = DocBin(docs=[spacy.load(tmp_path / "nlp")(TEXT)], store_user_data=True).to_bytes()
    (doc,) = DocBin().from_bytes(stored).get_docs(nlp.vocab)
    assert len(doc.ents) == 2 and get_triples(doc) == {("Carl Dahl", "works_for", "Acme")}


PIPE_CODE = f"(doc,) = nlp.pipe([{TEXT!r}], n_process=2)"
LOADING_CODE = {
    "new": "nlp = spacy.blank('en'); nlp.add_pipe('polyspan', config={'model': sys.argv[1]}); "
    + PIPE_CODE,
    "saved": "nlp = spacy.load('nlp'); " + PIPE_CODE,
    "pickled": "nlp = pickle.load(open('nlp.pickle', 'rb')); " + PIPE_CODE,
    "docbin": "from polyspan.integrations.spacy import register_extension; register_extension(); "
    "(doc,) = spacy.tokens.DocBin().from_disk('docs.spacy').get_docs(spacy.Vocab())",
}


@pytest.mark.parametrize("source", LOADING_CODE)
def test_relations_are_readable_in_a_fresh_process(model, tmp_path, source):
    nlp = build_pipeline(model)
    nlp.to_disk(tmp_path / "nlp")
    (tmp_path / "nlp.pickle").write_bytes(pickle.dumps(nlp))
    DocBin(docs=[nlp(TEXT)], store_user_data=True).to_disk(tmp_path / "docs.spacy")
    code = (
        "import sys; sys.modules['torch'] = None; "  # spaCy would import it, which is slow
        f"import pickle, spacy; {LOADING_CODE[source]}; print(*doc._.relations[0][:3])"
    )
    output = subprocess.check_output([sys.executable, "-c", code, model], cwd=tmp_path, text=True)
    assert output == "Carl Dahl works_for Acme\n"


def test_another_relations_extension_is_not_replaced(model):
    Doc.set_extension("relations", default="other")
    with pytest.raises(OptionError, match="already registered"):
        build_pipeline(model)
    assert spacy.blank("en")(TEXT)._.relations == "other"


def test_evaluate_reports_entity_scores(model):
    nlp = build_pipeline(model)
    gold = {"entities": [(0, 9, "PER"), (20, 24, "ORG")]}  # "Lima" is a false positive
    scores = nlp.evaluate([Example.from_dict(nlp.make_doc(TEXT), gold)])
    assert (scores["ents_p"], scores["ents_r"]) == pytest.approx((2 / 3, 1))
    assert nlp.config["training"]["score_weights"]["ents_f"] == 1


@pytest.mark.parametrize(("given_entities", "expected"), [(False, "BIOOBOOOBO"), (True, "")])
def test_other_tokens_are_outside_unless_entities_are_given(model, given_entities, expected):
    doc = build_pipeline(model, given_entities=given_entities)(TEXT)
    assert "".join(token.ent_iob_ for token in doc) == expected


def test_earlier_relations_stay_while_their_arguments_are_entities(model):
    nlp = build_pipeline(model, given_entities=True)
    doc = build_pipeline(model)(TEXT)
    ((head, _, tail, score),) = doc.user_data["polyspan_relations"]
    doc.user_data["polyspan_relations"].append((head, "founded", tail, score))
    assert [relation.label for relation in nlp(doc)._.relations] == ["works_for", "founded"]
    doc.ents = doc.ents[1:]
    assert "founded" not in [relation.label for relation in nlp(doc)._.relations]


def test_relation_has_evidence_that_survives_docbin(model):
    nlp = build_pipeline(model)
    stored = DocBin(docs=[nlp(f"Ada was born in Oslo. {TEXT}")], store_user_data=True).to_bytes()
    (doc,) = DocBin().from_bytes(stored).get_docs(nlp.vocab)
    evidence = [[span.text for span in relation.evidence] for relation in doc._.relations]
    assert evidence == [["Ada was born in Oslo."], [TEXT]]
    del doc.user_data["polyspan_evidence"]  # as in a doc that version 0.2 stored
    assert [relation.evidence for relation in doc._.relations] == [(), ()]


@pytest.mark.parametrize(
    ("config", "expected_labels", "relation_count"),
    [
        ({"labels": ["PER", "ORG"]}, ["PER", "ORG"], 1),
        ({"labels": ["LOC"]}, ["LOC"], 0),
        ({"relation_labels": []}, ["PER", "ORG", "LOC"], 0),
        ({"threshold": 1, "gazetteer": {"Acme": "FIRM", "St. Lima": "LOC"}}, ["FIRM"], 0),
        ({"gazetteer": "names.csv", "labels": ["FIRM"]}, ["FIRM"], 0),
    ],
)
def test_config_controls_the_results(
    model, tmp_path, monkeypatch, config, expected_labels, relation_count
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.csv").write_text("Acme,FIRM\n")
    build_pipeline(model, **config).to_disk("nlp")
    doc = pickle.loads(pickle.dumps(spacy.load("nlp")))(TEXT)
    assert [span.label_ for span in doc.ents] == expected_labels
    assert len(doc._.relations) == relation_count


def test_unreadable_words_are_counted(model):
    doc = build_pipeline(model)("Ada was born in ދިވެހި.")
    assert doc.user_data["polyspan_unreadable_words"] == 1


def test_blocked_tokens_stay_blocked(model):
    nlp = build_pipeline(model)
    doc = nlp.make_doc(TEXT)
    doc.set_ents([], blocked=[doc[4:5]], default="unmodified")
    doc = nlp(doc)
    assert (doc[4].ent_iob_, doc[4].ent_type_) == ("B", "")
    assert [span.text for span in doc.ents] == ["Carl Dahl", "Lima"]


def test_a_later_ner_component_can_label_outside_tokens(model):
    nlp = build_pipeline(model)
    doc = nlp(TEXT)
    ner = nlp.add_pipe("ner")
    ner.add_label("VERB")
    (state,) = ner.moves.init_batch([doc[2:].as_doc()])
    assert doc[2].ent_iob_ == "O" and ner.moves.is_valid(state, "U-VERB")
