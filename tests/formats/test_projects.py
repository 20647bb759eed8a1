"""Reading that depends on a whole annotation project, and project types that are refused."""

import zlib

import pytest
from annotation_files import format_lines

import polyspan
from polyspan import DataError
from polyspan.api.inputs import read_annotated_documents
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader

TEXT = "Bo Li joined Acme."
PERSON, COMPANY, MISLABELED = (0, 5, "PER"), (13, 17, "ORG"), (13, 17, "LOC")


def write_records(path, records):
    path.write_text(format_lines(records))
    return path


def get_spans(document):
    if document.entities is None:
        return None
    return [(entity.start, entity.end, entity.label) for entity in document.entities]


def write_member(path, *examples):
    records = [{"id": i, "text": TEXT, "label": spans} for i, spans in enumerate(examples)]
    return write_records(path, records)


def test_doccano_members_are_merged(tmp_path):
    paths = [
        write_member(tmp_path / "admin.jsonl", [], [], []),
        write_member(tmp_path / "bo.jsonl", [PERSON], [MISLABELED], []),
        write_member(tmp_path / "cy.jsonl", [], [COMPANY], []),
        write_member(tmp_path / "di.jsonl", [], [COMPANY], []),
    ]
    for data in (tmp_path, paths):
        for documents in (
            list(polyspan.read(data)),
            list(read_annotated_documents(data, DocumentReader(ReadOptions()))),
        ):
            assert list(map(get_spans, documents)) == [[PERSON], [COMPANY], []]
            assert [u.place for d in documents for u in d.unusable] == [f"{paths[1]}:2"]


def test_doccano_repetition_inside_one_file_is_kept(tmp_path):
    write_records(tmp_path / "a.jsonl", [{"id": 1, "text": TEXT, "label": [PERSON]}] * 2)
    assert len(list(polyspan.read(tmp_path))) == 2


def build_prodigy_task(view, answer, *spans):
    spans = [dict(zip(("start", "end", "label"), span, strict=True)) for span in spans]
    return {"text": TEXT, "_input_hash": 7, "_view_id": view, "answer": answer, "spans": spans}


@pytest.mark.parametrize(
    ("tasks", "expected_spans", "is_exhaustive"),
    [
        ([("ner", "accept", PERSON)], [PERSON], False),
        ([("ner", "accept", PERSON), ("ner", "accept", COMPANY)], [PERSON, COMPANY], False),
        (
            [("ner", "accept", PERSON), ("ner", "reject", MISLABELED), ("ner", "ignore")],
            [PERSON],
            False,
        ),
        ([("ner", "accept", MISLABELED), ("ner", "reject", MISLABELED)], [], False),
        ([("ner", "reject", MISLABELED), ("ner", "ignore", PERSON)], None, True),
        ([("ner_manual", "accept", COMPANY), ("ner", "accept", MISLABELED)], [COMPANY], True),
        (
            [("ner_manual", "accept", MISLABELED), ("ner_manual", "accept", COMPANY)],
            [COMPANY],
            True,
        ),
        (
            [("ner_manual", "accept", PERSON), ("ner_manual", "accept", COMPANY)],
            [PERSON, COMPANY],
            True,
        ),
        ([("classification", "accept")], None, True),
    ],
)
def test_prodigy_tasks_are_merged_by_input_hash(tmp_path, tasks, expected_spans, is_exhaustive):
    records = [build_prodigy_task(*task) for task in tasks]
    records.insert(1, build_prodigy_task("ner", "accept") | {"_input_hash": 8, "text": "Other."})
    merged, other = polyspan.read(write_records(tmp_path / "a.jsonl", records))
    assert (get_spans(merged), merged.is_exhaustive_for("PER")) == (expected_spans, is_exhaustive)
    assert other.text == "Other."


def build_label_studio_task(*results, text=TEXT):
    return {"data": {"text": text}, "annotations": [{"result": list(results)}]}


def build_region(key, kind, labels, start=0, end=5, **value):
    return {"id": key, "type": kind, "value": {"start": start, "end": end, kind: labels, **value}}


def write_project(directory, tool, has_relation):
    """Write two documents with two entities each. Only the second can have a relation."""
    if tool == "brat":
        for name, line in (("a", ""), ("b", "R1\tat Arg1:T1 Arg2:T2\n" * has_relation)):
            (directory / f"{name}.txt").write_text(TEXT)
            entities = "T1\tPER 0 5\tBo Li\nT2\tORG 13 17\tAcme\n"
            (directory / f"{name}.ann").write_text(entities + line)
        return
    if tool == "spacy":
        from spacy.tokens import Doc, DocBin
        from spacy.vocab import Vocab

        docs = [Doc(Vocab(), ["Bo", "Acme"], ents=["B-PER", "B-ORG"]) for _ in range(2)]
        docs[1].user_data["._.", "rel", None, None] = {(0, 1): {"at": float(has_relation)}}
        DocBin(store_user_data=True, docs=docs).to_disk(directory / "a.spacy")
        return
    records = []
    for count in (0, has_relation):
        if tool == "label-studio":
            regions = [
                build_region(1, "labels", ["PER"]),
                build_region(2, "labels", ["ORG"], 13, 17),
            ]
            relations = [{"type": "relation", "from_id": 1, "to_id": 2}] * count
            records.append(build_label_studio_task(*regions, *relations))
        elif tool == "doccano":
            spans = [{"id": i, "start_offset": i, "end_offset": 9, "label": "X"} for i in (0, 3)]
            relations = [{"from_id": 0, "to_id": 3, "type": "at"}] * count
            records.append(
                {"id": len(records), "text": TEXT, "entities": spans, "relations": relations}
            )
        else:
            task = build_prodigy_task("blocks", "accept", PERSON, COMPANY) | {
                "_input_hash": len(records)
            }
            relation = {
                "head_span": task["spans"][0],
                "child_span": task["spans"][1],
                "label": "at",
            }
            records.append(task | {"relations": [relation] * count})
    write_records(directory / "a.jsonl", records)


@pytest.mark.parametrize("has_relation", [False, True])
@pytest.mark.parametrize("tool", ["brat", "label-studio", "doccano", "prodigy", "spacy"])
def test_relations_are_annotated_only_in_a_project_that_has_some(tmp_path, tool, has_relation):
    (project := tmp_path / "project").mkdir()
    write_project(project, tool, has_relation)
    polyspan.convert(project, tmp_path / "out.jsonl")
    for data in (project, sorted(project.iterdir()), tmp_path / "out.jsonl"):
        counts = [None if d.relations is None else len(d.relations) for d in polyspan.read(data)]
        assert counts == ([0, 1] if has_relation else [None, None])


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [("at\tArg1:PER, Arg2:ORG", ()), ("<OVERLAP>\tArg1:<ANY>, Arg2:<ANY>\n# at Arg1:PER", None)],
)
def test_brat_configuration_declares_relations(tmp_path, declaration, expected):
    (tmp_path / "annotation.conf").write_text(f"[relations]\n{declaration}\n[events]\nE\tA:PER\n")
    (project := tmp_path / "dev").mkdir()
    write_project(project, "brat", False)
    assert [document.relations for document in polyspan.read(project)] == [expected] * 2


def test_brat_event_trigger_is_not_an_entity(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "a.ann").write_text("E1\tHire:T2 Who:T1\nT1\tPER 0 5\tBo Li\nT2\tHire 6 12\tjoined")
    (document,) = polyspan.read(tmp_path)
    assert get_spans(document) == [PERSON]
    assert [unusable.cause for unusable in document.unusable] == ["events", "event triggers"]


def test_brat_fields_may_be_separated_by_no_break_spaces(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "a.ann").write_bytes("T1\tPER 0 5\tBo Li".replace(" ", "\xa0").encode())
    assert get_spans(*polyspan.read(tmp_path)) == [PERSON]


def test_label_studio_taxonomy_labels_only_a_region_without_a_label(tmp_path):
    task = build_label_studio_task(
        build_region("a", "labels", []),
        build_region("a", "taxonomy", [["Person", "Pilot"]]),
        build_region("b", "taxonomy", [["Large"]], 13, 17),
        build_region("b", "labels", ["ORG"], 13, 17),
    )
    (document,) = polyspan.read(write_records(tmp_path / "a.jsonl", [task]))
    assert sorted(get_spans(document)) == [(0, 5, "Person/Pilot"), COMPANY]
    assert [unusable.cause for unusable in document.unusable] == ["taxonomy results"]


def test_label_studio_classification_project_is_not_annotated(tmp_path):
    task = build_label_studio_task({"type": "choices", "value": {"choices": ["news"]}})
    (document,) = polyspan.read(write_records(tmp_path / "a.jsonl", [task]))
    assert (document.entities, document.relations) == (None, None)


@pytest.mark.parametrize(
    ("text", "region", "message"),
    [
        ("/data/upload/3/a.txt", build_region(1, "labels", ["PER"]), "valueType"),
        ("s3://bucket/a", build_region(1, "labels", ["PER"], text="Bo Li"), "valueType"),
        ("https://example.org/a", build_region(1, "labels", ["PER"]), "valueType"),
        ("<p>Bo Li</p>", build_region(1, "hypertextlabels", ["PER"], "/p[1]"), "HyperText"),
        (TEXT, build_region(1, "paragraphlabels", ["PER"], "0", startOffset=0), "Paragraphs"),
        (TEXT, build_region(1, "labels", ["PER"], channel=0), "audio"),
    ],
)
def test_label_studio_project_type_is_named(tmp_path, text, region, message):
    path = write_records(tmp_path / "a.jsonl", [build_label_studio_task(region, text=text)])
    with pytest.raises(DataError, match=message):
        list(polyspan.read(path))


@pytest.mark.parametrize(
    ("tool", "limit_name", "limit"),
    [("brat", "brat.MAX_ANNOTATION_BYTES", 10), ("spacy", "docbin.MAX_DECOMPRESSED_BYTES", 20_000)],
)
def test_file_past_its_size_limit_is_refused(tmp_path, monkeypatch, tool, limit_name, limit):
    write_project(tmp_path, tool, False)
    if tool == "spacy":
        (tmp_path / "a.spacy").write_bytes(zlib.compress(bytes(limit + 1)))
    monkeypatch.setattr(f"polyspan.formats.readers.{limit_name}", limit)
    with pytest.raises(DataError, match=f"more than {limit:,} bytes"):
        list(polyspan.read(tmp_path))
