"""Hugging Face datasets, GLiNER, spaCy's JSON, Argilla and tag-first BIO."""

import json

import pytest
import toy
from annotation_files import (
    format_lines,
    generate_corruptions,
    get_causes,
    get_mentions,
    read_content,
)
from typer.testing import CliRunner

import polyspan
from polyspan import DataError, OptionError, ReadOptions
from polyspan.cli.main import app

TEXT = "Bo Li joined Acme."
TOKENS = ["Bo", "Li", "joined", "Acme", "."]
TAGS = ["B-PER", "I-PER", "O", "B-ORG", "O"]
TAG_NAMES = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG"]
TAG_IDS = [1, 2, 0, 3, 0]
MENTIONS = [("Bo Li", "PER"), ("Acme", "ORG")]
SPANS = [{"start": 0, "end": 5, "label": "PER"}, {"start": 13, "end": 17, "label": "ORG"}]
ROWS = [[0, 5, "PER"], [13, 17, "ORG"]]
V2_TOKENS = [
    {"orth": token, "ner": tag}
    for token, tag in zip(TOKENS, ["B-PER", "L-PER", "O", "U-ORG", "O"], strict=True)
]
RECORDS = {
    "huggingface": {"tokens": TOKENS, "ner_tags": TAGS},
    "huggingface labels": {"words": TOKENS, "labels": TAGS},
    "huggingface text": {"text": TEXT, "tokens": TOKENS, "tags": TAGS},
    "huggingface io": {"tokens": TOKENS, "ner_tags": ["PER", "PER", "O", "ORG", "O"]},
    "huggingface suffix": {"tokens": TOKENS, "ner": ["PER-B", "PER-I", "O", "ORG_B", "O"]},
    "gliner": {"tokenized_text": TOKENS, "ner": [[0, 1, "PER"], [3, 3, "ORG"]]},
    "spacy-json": {"text": TEXT, "ents": SPANS, "sents": [{"start": 0, "end": 18}]},
    "spacy-json groups": {"text": TEXT, "ents": SPANS[:1], "spans": {"sc": SPANS}},
    "spacy-json pair": [TEXT, {"entities": ROWS}],
    "spacy-json v2": {"paragraphs": [{"raw": TEXT, "sentences": [{"tokens": V2_TOKENS}]}]},
    "argilla": {"fields": {"body": TEXT}, "responses": {"ner": [{"value": SPANS, "user_id": "u"}]}},
    "argilla flattened": {
        "text": TEXT,
        "ner.responses": [SPANS],
        "ner.responses.status": ["submitted"],
    },
    "argilla feedback": {
        "fields": {"text": TEXT},
        "responses": [{"values": {"ner": {"value": SPANS}}, "status": "submitted"}],
    },
    "argilla hub": {
        "text": TEXT,
        "ner": [
            {
                "user_id": "u",
                "value": {"start": [0, 13], "end": [5, 17], "label": ["PER", "ORG"]},
                "status": "submitted",
            }
        ],
    },
    "argilla v1": {
        "text": TEXT,
        "tokens": TOKENS,
        "annotation": [["PER", 0, 5], ["ORG", 13, 17]],
        "annotation_agent": "u",
    },
}


@pytest.mark.parametrize("format_records", [format_lines, json.dumps])
@pytest.mark.parametrize("variant", RECORDS)
def test_format_is_detected_and_states_no_relations(tmp_path, variant, format_records):
    content = format_records([RECORDS[variant]] * 2)
    first, second = read_content(tmp_path, content, "export")
    assert (get_mentions(first), first.relations, first.unusable) == (MENTIONS, None, ())
    assert first.text in (TEXT, " ".join(TOKENS))
    assert [first, second] == read_content(tmp_path, content, format=variant.split()[0])


@pytest.mark.parametrize("variant", RECORDS)
def test_corrupt_record_is_read_or_reported_and_others_are_kept(tmp_path, variant):
    records = [RECORDS["huggingface"], *generate_corruptions(RECORDS[variant])]
    errors = []
    documents = read_content(tmp_path, format_lines(records), "a.jsonl", errors.append)
    assert len(documents) + len(errors) == len(records)
    assert errors and all("a.jsonl:" in str(error) for error in errors)


@pytest.mark.parametrize(
    "extra",
    [
        {"tokens": TOKENS},
        {"tokens": 5, "labels": TAGS},
        {"tokens": TOKENS, "labels": ["E-commerce"]},
        {"tokens": TOKENS, "tags": ["NNP", "NNP", "VBD", "NNP", "."]},
        {"tokens": TOKENS, "labels": TAG_IDS},
        {"tokens": TOKENS, "ner": ["Bo Li"]},
        {"tokenized_text": TOKENS},
        {"ents": ["Bo Li"], "spans": {"note": "none"}},
        {"fields": {"a": "b"}, "responses": {}, "poll.responses": ["yes"]},
        {"passages": [{"offset": 0}], "paragraphs": [{"sentences": []}]},
        {"documents": [{"passages": [{"offset": 0}]}]},
    ],
)
def test_fields_that_are_not_annotations_pass_through(tmp_path, extra):
    (document,) = read_content(tmp_path, {"text": TEXT, **extra})
    assert (document.text, document.entities, document.extra) == (TEXT, None, extra)


@pytest.mark.parametrize("variant", ["huggingface text", "spacy-json", "argilla flattened"])
def test_polyspan_entities_take_precedence(tmp_path, variant):
    record = RECORDS[variant] | {"entities": SPANS[1:]}
    (document,) = read_content(tmp_path, record)
    assert get_mentions(document) == MENTIONS[1:]
    assert document.extra.keys() == record.keys() - {"text", "entities"}


def test_text_that_the_tokens_do_not_spell_is_kept_as_a_field(tmp_path):
    (document,) = read_content(tmp_path, {"text": "bo li!", "tokens": TOKENS, "ner_tags": TAGS})
    assert (get_mentions(document), document.extra) == (MENTIONS, {"input_text": "bo li!"})


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": TOKENS, "ner_tags": TAG_IDS},
        {"tokens": TOKENS, "labels": TAG_IDS},
        {"tokens": TOKENS, "ner_tags": list(map(str, TAG_IDS))},
        {"text": TEXT, "tokens": TOKENS, "ner_tags": list(map(float, TAG_IDS))},
        {"tokens": TOKENS, "tags": TAG_IDS, "relations": []},
    ],
)
def test_integer_tags_need_tag_names(tmp_path, record):
    with pytest.raises(DataError, match=r"a\.json:1: .* integers.*--tag-names O,B-PER"):
        read_content(tmp_path, record)
    with pytest.raises(DataError, match=r"a\.json:1: .*the tag 3, .*0 to 2"):
        read_content(tmp_path, record, tag_names=TAG_NAMES[:3])
    assert get_mentions(*read_content(tmp_path, record, tag_names=TAG_NAMES)) == MENTIONS


def test_tag_names_option(tmp_path):
    (tmp_path / "a.jsonl").write_text(format_lines([{"tokens": TOKENS, "ner_tags": TAG_IDS}]))
    arguments = ["convert", str(tmp_path / "a.jsonl"), str(tmp_path / "b.jsonl")]
    result = CliRunner().invoke(app, [*arguments, "--tag-names", ",".join(TAG_NAMES)])
    assert result.exit_code == 0
    assert get_mentions(*polyspan.read(tmp_path / "b.jsonl")) == MENTIONS
    with pytest.raises(OptionError, match="tag_names"):
        ReadOptions(tag_names="O,B-PER")


def test_tag_names_come_from_parquet_metadata_unless_given(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        tokens=datasets.List(datasets.Value("string")),
        pos_tags=datasets.List(datasets.ClassLabel(names=["N", "V", "X", "Y"])),
        ner_tags=datasets.List(datasets.ClassLabel(names=TAG_NAMES)),
    )
    columns = {"tokens": [TOKENS], "pos_tags": [TAG_IDS], "ner_tags": [TAG_IDS]}
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "a.parquet")
    (document,) = polyspan.read(tmp_path / "a.parquet")
    assert (get_mentions(document), document.extra) == (MENTIONS, {"pos_tags": TAG_IDS})
    reading = ReadOptions(tag_names=["O", "B-A", "I-A", "B-B"])
    (document,) = polyspan.read(tmp_path / "a.parquet", reading=reading)
    assert get_mentions(document) == [("Bo Li", "A"), ("Acme", "B")]


@pytest.mark.parametrize(
    ("ner", "relation"),
    [
        ([[0, 1, "PER"], [3, 3, "ORG"]], [0, 1, "works_for"]),
        (
            [[0, 2, "PER", "Bo Li"], [3, 4, "ORG", "Acme"]],
            {
                "head": {"position": [0, 2]},
                "tail": {"position": [3, 4]},
                "relation_text": "works_for",
            },
        ),
    ],
)
def test_gliner_and_glirel_relations(tmp_path, ner, relation):
    record = {"tokenized_text": TOKENS, "ner": ner, "relations": [relation]}
    assert toy.get_triples(*read_content(tmp_path, record)) == {("Bo Li", "works_for", "Acme")}


def test_json_that_spacy_writes(tmp_path):
    spacy = pytest.importorskip("spacy")
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    annotated, unannotated = nlp(f"😀 Hi.  {TEXT}"), nlp(TEXT)
    annotated.ents = [annotated.char_span(start + 7, end + 7, label) for start, end, label in ROWS]
    records = [annotated.to_json(), spacy.training.docs_to_json([annotated] * 2)]
    records += [unannotated.to_json(), spacy.training.docs_to_json(unannotated)]
    single, paragraphs, *others = read_content(tmp_path, records)
    assert (single.text, get_mentions(single)) == (annotated.text, MENTIONS)
    assert get_mentions(paragraphs) == MENTIONS * 2
    assert (len(single.sentences), len(paragraphs.sentences)) == (2, 4)
    assert [(document.text, document.entities) for document in others] == [(TEXT, None)] * 2


def test_spacy_missing_tags_are_not_negative_examples(tmp_path):
    tokens = [*V2_TOKENS[:3], {"orth": "Acme", "ner": "-"}]
    (document,) = read_content(tmp_path, {"paragraphs": [{"sentences": [{"tokens": tokens}]}]})
    assert (get_mentions(document), document.covers) == (MENTIONS[:1], frozenset())


def test_ner_annotator_export(tmp_path):
    export = {"classes": ["PER"], "annotations": [None, RECORDS["spacy-json pair"], None]}
    assert get_mentions(*read_content(tmp_path, export)) == MENTIONS


def test_argilla_uses_the_majority_of_submitted_responses(tmp_path):
    record = {
        "text": TEXT,
        "ner.responses": [SPANS[:1], SPANS[:1], SPANS, SPANS, []],
        "ner.responses.users": list("abcde"),
        "ner.responses.status": ["draft", "discarded", "submitted", "submitted", "submitted"],
        "topic.responses": ["business"],
    }
    (document,) = read_content(tmp_path, record)
    assert get_mentions(document) == MENTIONS
    assert [cause for _, cause in get_causes(document)] == [
        "conflicting versions of a text",
        *["responses that were not submitted"] * 2,
        "responses that are not spans",
    ]


def test_argilla_suggestions_are_not_annotations(tmp_path):
    record = {"fields": {"text": TEXT}, "responses": {}, "suggestions": {"ner": {"value": SPANS}}}
    (document,) = read_content(tmp_path, record)
    assert (document.entities, get_causes(document)) == (None, [("other", "suggestions")])


@pytest.mark.parametrize("file_name", ["a.bio", "a.txt"])
@pytest.mark.parametrize("separator", ["\t", " "])
def test_tag_first_columns(tmp_path, separator, file_name):
    rows = [*zip(TAGS, TOKENS, strict=True), ("O", "O"), ("O", "#"), ("B-LOC", "New York")]
    sentence = "".join(f"{tag}{separator}{token}\n" for tag, token in rows)
    first, second = read_content(tmp_path, f"{sentence}\n{sentence}", file_name)
    assert first.text == second.text == "Bo Li joined Acme . O # New York"
    assert get_mentions(first) == [*MENTIONS, ("New York", "LOC")]


@pytest.mark.parametrize(
    "text", ["O gato\nO cão\nO rato\n", "O gato dorme\nE-mail do gato\nO fim\n"]
)
def test_prose_whose_lines_start_with_o_is_text(tmp_path, text):
    (document,) = read_content(tmp_path, text, "a.txt")
    assert (document.text, document.entities) == (text, None)
