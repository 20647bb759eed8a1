import json
import shutil
import socket
import subprocess
import sys

import pytest
import toy

from polyspan import Document, Entity, Relation
from polyspan.rendering.terminal import highlight_document

TEXT = "Ada was born in Oslo."


def run_failing_process(*arguments, prelude=""):
    """Run the command in a subprocess after the code `prelude`, and return its one-line error."""
    code = f"import sys; {prelude}\nfrom polyspan.cli.main import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (1, "")
    (line,) = process.stderr.splitlines()
    return line


@pytest.fixture
def scoring_files(tmp_path):
    for name, label in (("gold", "DRUG"), ("predicted", "PILL")):
        entities = [Entity(0, 3, "PER"), Entity(10, 17, label)]
        document = Document("Ada takes aspirin", entities, [Relation(0, 1, "takes")])
        toy.write_jsonl(tmp_path / f"{name}.jsonl", [document])


def test_extract_prints_records_or_text(run, model):
    record = json.loads(run("extract", TEXT, "-m", model, "--language", "en"))
    assert (record["language"], record["entities"][1]["text"]) == ("en", "Oslo")
    assert run("extract", TEXT, "-m", model, "--to", "text").startswith(
        "[Ada | PER] was born in [Oslo | LOC].\n    Ada --born_in--> Oslo  ("
    )


@pytest.mark.parametrize(
    ("flags", "expected_labels", "relation_count"),
    [
        (["--labels", "PER, LOC", "--relation-labels", "born_in"], ["PER", "LOC"], 1),
        (["--labels", "ORG", "--labels", "LOC"], ["LOC"], 0),
        (["--relation-labels", ""], ["PER", "LOC"], 0),
        (["--gazetteer", "names.csv", "--threshold", 1], ["CITY"], 0),
        (["--gazetteer", "names.csv", "--labels", "CITY"], ["CITY"], 0),
    ],
)
def test_extract_options_control_the_results(
    run, model, tmp_path, flags, expected_labels, relation_count
):
    (tmp_path / "names.csv").write_text("name,label\nOslo,CITY\n")
    record = json.loads(run("extract", TEXT, "-m", model, *flags))
    assert [entity["label"] for entity in record["entities"]] == expected_labels
    evidence = [relation["evidence"] for relation in record["relations"]]
    assert evidence == [[[0, len(TEXT)]]] * relation_count


def test_output_cannot_overwrite_the_gazetteer(run, model, tmp_path):
    (tmp_path / "names.csv").write_text("Oslo,CITY\n")
    (tmp_path / "link.csv").symlink_to("names.csv")
    for output in ("./names.csv", "link.csv"):
        flags = ["--gazetteer", "names.csv", "-o", output, "--to", "entities-csv"]
        assert "would be overwritten" in run("extract", TEXT, "-m", model, *flags, fails=True)
    assert (tmp_path / "names.csv").read_text() == "Oslo,CITY\n"


def test_extract_reads_several_files_in_order(run, model, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "b.jsonl").write_text(json.dumps({"id": 5, "text": TEXT, "url": "u"}))
    assert run("extract", "-i", "a.txt", "b.jsonl", "-m", model, "-o", "out.jsonl") == ""
    records = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [(record["id"], record.get("url"), len(record["relations"])) for record in records] == [
        ("a.txt", None, 1),
        (5, "u", 1),
    ]


def test_extract_reads_stdin_until_eof(model):
    lines = "".join(json.dumps({"id": index, "text": TEXT}) + "\n" for index in range(500))
    command = [sys.executable, "-m", "polyspan", "extract", "-m", model]
    output = subprocess.check_output(command, input=lines, text=True)
    assert [json.loads(line)["id"] for line in output.splitlines()] == list(range(500))


def test_train_then_evaluate_agrees_with_extract_then_score(run, backbone, tmp_path):
    toy.write_jsonl(tmp_path / "a.jsonl", toy.make_corpus(60))
    (tmp_path / "b.conll").write_text("Ada B-PER\nnever O\nsaw O\nRome B-LOC\n. O\n\n" * 5)
    flags = ["--backbone", backbone, "--epochs", 6, "--learning-rate", 0.005, "--depth", 1]
    assert "Relations, gold entities" in run("train", "a.jsonl", "b.conll", "-o", "m", *flags)
    evaluated = json.loads(run("evaluate", "-m", "m", "a.jsonl", "--json"))
    run("extract", "-m", "m", "-i", "a.jsonl", "-o", "out.jsonl")
    scored = json.loads(run("score", "a.jsonl", "out.jsonl", "--json"))
    assert scored == {task: evaluated[task] for task in ("entities", "relations")}
    assert scored["entities"]["micro"]["f1"] > 0.9
    assert "\nb.conll " in run("evaluate", "-m", "m", "a.jsonl", "b.conll")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("extract -i missing.txt", "missing.txt: there is no such file. Check"),
        ("train missing.conll -o m", "missing.conll: there is no such file. Check"),
        ("train bad.jsonl -o m", "bad.jsonl:2: the record has no 'text'"),
        ("train plain.txt -o m", "plain.txt: found no annotations"),
        ("train plain.txt -o m --epochs 0", "epochs=0"),
        ("extract -m . text", ". is not a polyspan model"),
        ("convert plain.txt plain.txt", "would be overwritten"),
        ("convert . bad.jsonl", "would be overwritten"),
        ("convert plain.txt plain.txt bad.jsonl", "may be meant as an input"),
        ("convert plain.txt MODEL/weights.safetensors --to jsonl", "part of a model"),
        ("convert plain.txt MODEL --to brat", "already exists"),
        ("convert plain.txt - --to brat", "Name the output"),
        ("convert plain.txt out.xlsx", "writes no .xlsx"),
        ("convert plain.txt out --from csv", "No record could be read"),
        ("convert plain.txt out --rename PER", "old and the new name"),
        ("extract -m MODEL -i plain.txt -o ./plain.txt", "would be overwritten"),
        ("extract -m MODEL text -o MODEL/manifest.json", "would be overwritten"),
        ("extract -m MODEL text -o plain.txt/out", "plain.txt"),
        ("extract -m MODEL text -o out.jsonl --labels PERSON", "LOC, ORG, PER"),
        ("extract -m MODEL text -o out.jsonl --relation-labels PER", "born_in"),
        ("extract -m MODEL text -o out.jsonl --threshold 80", "from 0 to 1"),
        ("extract -m MODEL text -o out.jsonl --gazetteer missing.csv", "missing.csv"),
        ("serve -m MODEL --port 0 --gazetteer plain.txt", "plain.txt:1"),
        ("evaluate -m MODEL plain.txt", "found no annotations"),
    ],
)
def test_error_is_one_line_and_writes_nothing(run, model, tmp_path, arguments, message):
    (tmp_path / "bad.jsonl").write_text('{"text": "a", "entities": []}\n{"txt": "a"}\n')
    (tmp_path / "plain.txt").write_text(TEXT)
    (line,) = run(
        *(argument.replace("MODEL", str(model)) for argument in arguments.split()), fails=True
    ).splitlines()
    assert message in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.jsonl", "plain.txt"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("evaluate -m MODEL gold.jsonl --labels PER,PERSON", "'PERSON', which is in neither"),
        ("evaluate -m MODEL --against MODEL gold.jsonl --labels per", "DRUG, LOC, ORG, PER, born"),
        ("score gold.jsonl predicted.jsonl --labels PER,LOC", "labels: DRUG, PER, PILL, takes."),
        ("score gold.jsonl predicted.jsonl --symmetric take", "symmetric has 'take'"),
        ("score gold.jsonl predicted.jsonl --symmetric PER", "Known labels: takes."),
    ],
)
def test_scoring_rejects_an_unknown_label(run, model, scoring_files, arguments, expected):
    assert expected in run(*arguments.replace("MODEL", str(model)).split(), fails=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("evaluate -m MODEL gold.jsonl --labels DRUG,ORG", "DRUG"),
        ("score gold.jsonl predicted.jsonl --labels PILL --symmetric takes", "PILL"),
    ],
)
def test_scoring_accepts_a_label_of_either_side(run, model, scoring_files, arguments, expected):
    assert expected in run(*arguments.replace("MODEL", str(model)).split())


def test_error_names_the_missing_extra(tmp_path):
    data = toy.write_jsonl(tmp_path / "a.jsonl", toy.make_corpus(3))
    line = run_failing_process(
        "train", data, "-o", tmp_path / "m", prelude="sys.modules['torch'] = None"
    )
    assert 'pip install ".[train]"' in line


def test_unreachable_hub_gives_a_one_line_error(model, tmp_path, monkeypatch):
    model_directory = shutil.copytree(
        model, tmp_path / "model", ignore=shutil.ignore_patterns("backbone")
    )
    manifest = json.loads((model_directory / "manifest.json").read_text())
    manifest["backbone"] |= {"name": "some/backbone", "revision": "0" * 40}
    (model_directory / "manifest.json").write_text(json.dumps(manifest))
    with socket.socket() as unreachable_socket:  # bound, and never listening
        unreachable_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unreachable_socket.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("POLYSPAN_CACHE", str(tmp_path / "cache"))
        line = run_failing_process("extract", TEXT, "-m", model_directory)
    assert "of some/backbone from the Hugging Face Hub" in line
    assert "Check the connection" in line


def test_terminal_output_replaces_control_characters():
    document = Document("\x1b[2JAda\r", [Entity(0, 7, "PER\x07")])
    assert highlight_document(document, color=False) == "[\ufffd[2JAda | PER\ufffd]\ufffd\n"
