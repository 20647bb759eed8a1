"""The readers of annotation tools' exports and of relation corpora, on one shared sentence."""

import json
import unicodedata

import pytest
import toy
from annotation_files import (
    format_lines,
    generate_corruptions,
    get_causes,
    get_mentions,
    read_content,
)

import polyspan
from polyspan import DataError

TEXT = "Bo Li joined Acme ."
TOKENS = TEXT.split()
ENTITIES = [("Bo Li", "PER"), ("Acme", "ORG")]
TRIPLES = {("Bo Li", "works_for", "Acme")}


def build_region(key, start, end, label, **fields):
    value = {"start": start, "end": end, "labels": [label], **fields}
    return {"id": key, "type": "labels", "value": value}


def build_relation(head, tail, **fields):
    return {"type": "relation", "from_id": head, "to_id": tail, **fields}


RESULT = [
    build_region("a", 0, 5, "PER", text="Bo Li"),
    build_region("b", 13, 17, "ORG"),
    build_relation("b", "a", direction="left", labels=["works_for"]),
]
SPANS = [{"start": 0, "end": 5, "label": "PER"}, {"start": 13, "end": 17, "label": "ORG"}]
RECORDS = {
    "label-studio": {
        "id": 1,
        "data": {"body": TEXT, "url": "u"},
        "annotations": [{"result": RESULT}],
    },
    "doccano": {
        "text": TEXT,
        "entities": [
            {"id": 9, "start_offset": 0, "end_offset": 5, "label": "PER"},
            {"id": 0, "start_offset": 13, "end_offset": 17, "label": "ORG"},
        ],
        "relations": [{"from_id": 9, "to_id": 0, "type": "works_for"}],
    },
    "prodigy": {
        "text": TEXT,
        "spans": SPANS,
        "relations": [
            {"head": 1, "head_span": SPANS[0], "child_span": SPANS[1], "label": "works_for"}
        ],
        "answer": "accept",
    },
    "spert": {
        "tokens": TOKENS,
        "entities": [{"type": "PER", "start": 0, "end": 2}, {"type": "ORG", "start": 3, "end": 4}],
        "relations": [{"type": "works_for", "head": 0, "tail": 1}],
    },
    "spert tags": {
        "tokens": TOKENS,
        "tags": ["B-PER", "L-PER", "O", "U-ORG", "O"],
        "relations": [{"type": "works_for", "head": 0, "tail": 1}],
    },
    "dygie": {
        "sentences": [TOKENS],
        "ner": [[[0, 1, "PER"], [3, 3, "ORG"]]],
        "relations": [[[0, 1, 3, 3, "works_for"]]],
    },
    "docred": {
        "sents": [TOKENS],
        "vertexSet": [
            [{"sent_id": 0, "pos": [0, 2], "type": "PER"}],
            [{"sent_id": 0, "pos": [3, 4], "type": "ORG"}],
        ],
        "labels": [{"h": 0, "t": 1, "r": "works_for", "evidence": []}],
    },
    "tacred": {
        "token": TOKENS,
        "relation": "works_for",
        **{"subj_start": 0, "subj_end": 1, "subj_type": "PER"},
        **{"obj_start": 3, "obj_end": 3, "obj_type": "ORG"},
    },
}
LAYOUTS = {
    "lines": format_lines,
    "array": json.dumps,
    "pretty array": lambda records: json.dumps(records, indent=2),
    "pretty objects": lambda records: "\n".join(json.dumps(r, indent=2) for r in records),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("tool", RECORDS)
def test_json_format_is_detected_in_every_layout(tmp_path, tool, layout):
    content = LAYOUTS[layout]([RECORDS[tool]] * 2)
    first, second = read_content(tmp_path, content, "export")
    assert (first.text, get_mentions(first), toy.get_triples(first)) == (TEXT, ENTITIES, TRIPLES)
    assert [first, second] == read_content(tmp_path, content, format=tool.split()[0])


@pytest.mark.parametrize("tool", RECORDS)
def test_corrupt_record_is_read_or_reported_and_others_are_kept(tmp_path, tool):
    records = [RECORDS[tool], *generate_corruptions(RECORDS[tool])]
    (tmp_path / "a.jsonl").write_text(format_lines(records))
    errors = []
    documents = list(polyspan.read(tmp_path / "a.jsonl", on_bad_record=errors.append))
    assert len(documents) + len(errors) == len(records)
    assert errors and all("a.jsonl:" in str(error) for error in errors)


@pytest.mark.parametrize("tool", RECORDS)
def test_integers_may_be_written_as_floats(tmp_path, tool):
    record = json.loads(json.dumps(RECORDS[tool]), parse_int=float)
    assert read_content(tmp_path, record) == read_content(tmp_path, RECORDS[tool])


def test_utf16_offsets_are_converted_to_code_points(tmp_path):
    text = "😀😀 Bo Li met Ada"
    spans = [(5, 10, "Bo Li"), (15, 18, "Ada")]
    result = [build_region(name, start, end, "PER", text=name) for start, end, name in spans]
    records = [
        {"text": text, "label": [[start, end, "PER"] for start, end, _ in spans]},
        {"text": text, "label": [[3, 8, "PER"], [13, 16, "PER"]]},  # as a program imported them
        {"data": {"text": text}, "annotations": [{"result": result}]},
        {
            "data": {"text": text},
            "annotations": [{"result": [build_region(1, 3, 8, "PER", text="Bo Li"), result[1]]}],
        },
        {
            "text": text,
            "entities": [
                {"start": start, "end": end, "text": name, "label": "PER"}
                for start, end, name in spans
            ],
        },
    ]
    expected = [("Bo Li", "PER"), ("Ada", "PER")]
    assert list(map(get_mentions, read_content(tmp_path, records))) == [expected] * 5


@pytest.mark.parametrize("is_annotated_in_nfd", [False, True])
def test_offsets_survive_conversion_of_the_text_to_nfd(tmp_path, is_annotated_in_nfd):
    text, *names = (unicodedata.normalize("NFD", s) for s in ("Zoë met 민수 there", "Zoë", "민수"))
    offsets = [(0, 4), (9, 14)] if is_annotated_in_nfd else [(0, 3), (8, 10)]
    regions = [
        build_region(name, *span, "PER", text=name)
        for span, name in zip(offsets, names, strict=True)
    ]
    records = [
        {"text": text, "label": [[*span, "PER"] for span in offsets]},
        {"data": {"text": text}, "annotations": [{"result": regions}]},
    ]
    expected = [(name, "PER") for name in names]
    assert list(map(get_mentions, read_content(tmp_path, records))) == [expected] * 2


def test_label_studio_reads_ground_truth_and_reports_skipped_annotations(tmp_path):
    result = [
        *RESULT[:2],
        build_region("c", 6, 9, "ORG", text="Zeta"),
        build_relation("a", "b", direction="bi"),
        build_relation("a", "c", labels=["owns"]),
        {"type": "choices", "value": {"choices": ["news"]}},
    ]
    versions = [{"result": result, "ground_truth": True}, {"result": []}, {"was_cancelled": True}]
    annotated, predicted_only = read_content(
        tmp_path,
        [
            {"data": {"text": TEXT}, "annotations": versions},
            {"data": {"text": TEXT}, "annotations": [], "predictions": [{"result": RESULT}]},
        ],
    )
    assert toy.get_triples(annotated) == {
        ("Bo Li", "related", "Acme"),
        ("Acme", "related", "Bo Li"),
    }
    assert sorted(kind for kind, _ in get_causes(annotated)) == [
        "entity",
        "other",
        "other",
        "relation",
    ]
    assert predicted_only.entities is None


def test_label_studio_json_min_is_refused(tmp_path):
    with pytest.raises(DataError, match="JSON-MIN"):
        read_content(
            tmp_path, [{"text": TEXT, "annotation_id": 1, "annotator": 1, "lead_time": 2.0}]
        )


def test_rejected_prodigy_task_is_not_annotated(tmp_path):
    (document,) = read_content(tmp_path, RECORDS["prodigy"] | {"answer": "reject"})
    assert (document.entities, document.extra["spans"]) == (None, SPANS)


def test_fields_that_are_not_annotations_pass_through(tmp_path):
    extra = {"answer": "accept", "tokens": ["a"], "spans": [3], "data": {}, "label": [1, 2]}
    assert read_content(tmp_path, {"text": TEXT} | extra)[0].extra == extra


def test_docred_relation_prefers_mentions_in_one_sentence(tmp_path):
    def build_mention(sentence, token):
        return {"sent_id": sentence, "pos": [token, token + 1], "type": "X"}

    record = {
        "sents": [["A", "left", "C"], ["B", "then", "met", "a"]],
        "vertexSet": [
            [build_mention(0, 2), build_mention(1, 3)],
            [build_mention(1, 0)],
            [build_mention(0, 0)],
        ],
        "labels": [{"h": 0, "t": 1, "r": "P1"}, {"h": 2, "t": 1, "r": "P2"}],
    }
    assert toy.get_triples(read_content(tmp_path, record)[0]) == {
        ("a", "P1", "B"),
        ("A", "P2", "B"),
    }


def test_semeval_and_kbp37_records_are_parsed(tmp_path):
    first, second, empty, unlabeled = read_content(
        tmp_path,
        '1\t"The <e1>cup</e1> of <e2>tea</e2>."\r\nContent-Container(e2,e1)\r\nComment:\r\n\r\n'
        '2\t" <e1> Ada </e1> and <e2> Bo Li </e2> . "\nno_relation\n\n\n'
        '3\t" <e1>  </e1> of <e2> Oslo </e2> "\nper:origin(e1,e2)\n\n'
        '4\t"<e1>a</e1> <e2>b</e2>"\n',
        "a.txt",
    )
    assert toy.get_triples(first) == {("tea", "Content-Container", "cup")} and first.arguments_only
    assert (second.text, second.relations, second.id) == ("Ada and Bo Li .", (), "2")
    assert [(annotation.kind, annotation.label) for annotation in empty.unusable] == [
        ("entity", "ENTITY"),
        ("relation", "per:origin"),
    ]
    assert empty.unusable[0].place.endswith("a.txt:9") and unlabeled.relations is None


STANDOFF = """\
R1\tworks_for Arg1:T1 Arg2:T7\t
T1\tPER 6 11\tBo Li
T7\tORG 19 23;24 28\tAcme Labs
T8\tORG 19 23;33 38\tAcme Works
R2\tworks_for Arg1:T1 Arg2:T8
*\talias T1 T7
A1\tIndividual T1
oops
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_brat_is_read_in_any_unicode_encoding_and_line_end(tmp_path, encoding, newline):
    for name, content in (
        ("a.txt", "Título\nBo Li joined Acme\nLabs and Works"[1:]),
        ("a.ann", STANDOFF),
    ):
        (tmp_path / name).write_bytes(content.replace("\n", newline).encode(encoding))
    (tmp_path / "annotation.conf").write_text("[entities]")
    for paths in (tmp_path, tmp_path / "a.txt", [tmp_path / "a.ann", tmp_path / "a.txt"]):
        (document,) = polyspan.read(paths)
        assert get_mentions(document) == [("Bo Li", "PER"), (f"Acme{newline}Labs", "ORG")]
        assert [relation.label for relation in document.relations] == [
            "works_for",
            "alias",
            "alias",
        ]
        assert [(annotation.kind, annotation.place[-1]) for annotation in document.unusable] == [
            ("other", "7"), ("other", "8"), ("entity", "4"), ("relation", "5"),
        ]  # fmt: skip


SGM = "<DOC>\n<DOCID> x.1 </DOCID>\n<TEXT\n>Dr. Novak of A&amp;B in Zürich</TEXT></DOC>"
APF = """<?xml version="1.0"?>
<!DOCTYPE source_file SYSTEM "apf.v5.1.1.dtd">
<source_file><document DOCID="x.1">
<entity ID="E1" TYPE="PER"><entity_mention ID="E1-1" TYPE="NAM">
 <extent><charseq START="7" END="15">Dr. Novak</charseq></extent>
 <head><charseq START="11" END="15">Novak</charseq></head></entity_mention>
 <entity_mention ID="E1-2" TYPE="NAM"><head><charseq START="11" END="15">Novak</charseq></head>
 </entity_mention></entity>
<entity ID="E2" TYPE="ORG"><entity_mention ID="E2-1" TYPE="NAM">
 <head><charseq START="20" END="26">A&amp;B</charseq></head></entity_mention></entity>
<entity ID="E3" TYPE="GPE"><entity_mention ID="E3-1" TYPE="NAM">
 <head><charseq START="31" END="36">Zürich</charseq></head></entity_mention></entity>
<timex2 ID="T1"/><relation ID="R0" TYPE="METONYMY"/>
<relation ID="R1" TYPE="ORG-AFF" SUBTYPE="Employment">
 <relation_mention ID="R1-1"><relation_mention_argument REFID="T1-1" ROLE="Time-Within"/>
  <relation_mention_argument REFID="E2-1" ROLE="Arg-2"/>
  <relation_mention_argument REFID="E1-1" ROLE="Arg-1"/></relation_mention>
 <relation_mention ID="R1-2"><relation_mention_argument REFID="E1-2" ROLE="Arg-1"/>
  <relation_mention_argument REFID="E2-1" ROLE="Arg-2"/></relation_mention></relation>
</document></source_file>"""


@pytest.mark.parametrize(("newline", "form"), [("\n", "NFC"), ("\r\n", "NFC"), ("\n", "NFD")])
def test_ace_reads_heads_and_only_the_last_stage(tmp_path, newline, form):
    sgm, city = (unicodedata.normalize(form, s) for s in (SGM.replace("\n", newline), "Zürich"))
    for stage in ("adj", "timex2norm"):
        (directory := tmp_path / "nw" / stage).mkdir(parents=True)
        for name, content in (("x.1.sgm", sgm), ("x.1.apf.xml", APF), ("x.1.ag.xml", "<a/>")):
            (directory / name).write_bytes(content.encode())
    (document,) = polyspan.read(tmp_path)
    assert get_mentions(document) == [("Novak", "PER"), ("A&B", "ORG"), (city, "GPE")]
    assert (document.id, len(document.relations)) == ("x.1", 1)
    assert toy.get_triples(document) == {("Novak", "ORG-AFF", "A&B")}
    assert get_causes(document) == [("other", "timex2 elements")]


def test_docbin_entities_and_relations_are_read(tmp_path):
    from spacy.tokens import Doc, DocBin
    from spacy.vocab import Vocab

    doc = Doc(Vocab(), TOKENS, ents=["B-PER", "I-PER", "O", "B-ORG", "O"])
    doc.user_data["._.", "rel", None, None] = {(0, 3): {"works_for": 1.0, "owns": 0.0}}
    DocBin(store_user_data=True, docs=[doc, Doc(Vocab(), ["plain"])]).to_disk(tmp_path / "a.spacy")
    document, unannotated = polyspan.read(tmp_path / "a.spacy")
    assert (get_mentions(document), toy.get_triples(document), unannotated.entities) == (
        ENTITIES,
        TRIPLES,
        None,
    )
    with pytest.raises(DataError, match="not a DocBin"):
        read_content(tmp_path, "text", "b.spacy")


def test_labels_are_renamed_and_dropped(tmp_path):
    (renamed,) = read_content(
        tmp_path, RECORDS["spert"], rename={"PER": "ORG", "ORG": "X", "works_for": "at"}
    )
    assert (get_mentions(renamed), renamed.relations[0].label) == (
        [("Bo Li", "ORG"), ("Acme", "X")],
        "at",
    )
    (dropped,) = read_content(tmp_path, RECORDS["spert"], drop=["PER"])
    assert (get_mentions(dropped), dropped.relations) == ([("Acme", "ORG")], ())
    assert get_causes(dropped) == [("other", "relations of dropped entities")]


def test_skipped_annotations_are_false_negatives_after_conversion(tmp_path):
    record = RECORDS["doccano"]
    empty = {"id": 5, "start_offset": 6, "end_offset": 6, "label": "ORG"}
    dangling_relation = {"from_id": 9, "to_id": 5, "type": "works_for"}
    gold = read_content(
        tmp_path,
        record
        | {
            "entities": [*record["entities"], empty],
            "relations": [*record["relations"], dangling_relation],
        },
    )
    polyspan.convert(gold, tmp_path / "gold.jsonl")
    report = polyspan.score(tmp_path / "gold.jsonl", read_content(tmp_path, record))
    assert (report.entities.micro.recall, report.relations.micro.recall) == (2 / 3, 1 / 2)
