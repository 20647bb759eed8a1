import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import toy
from filelock import FileLock

import polyspan
from polyspan.jobs.corpus_job import CorpusJob

SMALL_CHUNKS = """
import os, resource, signal
from polyspan.jobs import resumable_output as output
from polyspan.inference import chunking
from polyspan.cli.main import main
chunking._CHUNK_DOCUMENTS, output._CHECKPOINT_INTERVAL_SECONDS = 20, 0
"""
KILL = """
write = output.ResumableOutput.write_document
def write_and_die(self, document):
    write(self, document)
    if self.document_count == 70:
        self._data_file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
output.ResumableOutput.write_document = write_and_die
"""
FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"


@pytest.fixture
def corpus(tmp_path, extractor):
    documents = [replace(d, id=index) for index, d in enumerate(toy.make_corpus(150))]
    path = toy.write_jsonl(tmp_path / "in.jsonl", documents)
    path.write_text("oops\n" + path.read_text())
    return path


def run_with_fault(fault, *arguments):
    command = [sys.executable, "-c", f"{SMALL_CHUNKS}{fault}\nmain()", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def read_content(path):
    return {p.name: p.read_bytes() for p in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.mark.parametrize(
    ("fault", "to"),
    [
        (KILL, "label-studio"),
        (KILL, "brat"),
        (KILL, "conll"),
        (KILL, "parquet"),
        (FULL_DISK, "jsonl"),
    ],
    ids=["kill label-studio", "kill brat", "kill conll", "kill parquet", "full disk"],
)
def test_the_same_command_resumes_to_the_output_of_an_uninterrupted_run(
    run, model, corpus, tmp_path, fault, to
):
    command = ["extract", "-m", model, "-i", corpus, "--to", to, "-o"]
    run(*command, "expected", status=3)
    dropped_lines = [line for line in run.err.splitlines() if line.startswith("Left out")]
    assert bool(dropped_lines) == (to == "conll")  # CoNLL cannot represent relations
    process = run_with_fault(fault, *command, "out")
    if fault == KILL:
        assert process.returncode == -signal.SIGKILL
    else:
        assert process.returncode == 1 and "the same command to resume" in process.stderr
    assert not (tmp_path / "out").exists()
    run(*command, "out", status=3)
    assert "Resuming after" in run.err and "in.jsonl:1: this is not JSON" in run.err
    assert [line for line in run.err.splitlines() if line.startswith("Left out")] == dropped_lines
    assert read_content(tmp_path / "out") == read_content(tmp_path / "expected")
    assert not (tmp_path / "out.partial").exists()


def test_a_changed_input_restarts_the_run(run, model, corpus, tmp_path):
    command = ["extract", "-m", model, "-i", corpus, "-o", "out.jsonl"]
    assert run_with_fault(KILL, *command).returncode == -signal.SIGKILL
    toy.write_jsonl(corpus, toy.make_corpus(90, seed=5))
    run(*command)
    actual = polyspan.read(tmp_path / "out.jsonl")
    assert [d.text for d in actual] == [d.text for d in toy.make_corpus(90, seed=5)]
    assert "Restarting" in run.err


def test_an_unfinished_output_of_release_0_1_is_completed(run, model, tmp_path):
    shutil.copytree(Path(__file__).with_name("unfinished-output-1"), tmp_path / "out.jsonl.partial")
    shutil.move(tmp_path / "out.jsonl.partial/input.jsonl", tmp_path)
    run("extract", "-m", model, "-i", "input.jsonl", "-o", "out.jsonl")
    assert "Restarting" in run.err  # the fingerprint has always included the version
    assert (tmp_path / "out.jsonl").read_text() == run("extract", "-m", model, "-i", "input.jsonl")
    assert not (tmp_path / "out.jsonl.partial").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"covers": ["PER"]},
        {"covers": []},
        {"drop": {"PER"}},
        {"rename": {"PER": "X"}},
        {"language": "de"},
        {"encoding": "cp1252"},
        {"text_field": "body"},
        {"format": "lines"},
    ],
    ids=str,
)
def test_each_read_option_changes_the_resume_fingerprint(tmp_path, options):
    def compute_fingerprint(**options):
        read_options, progress = polyspan.ReadOptions(**options), polyspan.Progress()
        job = CorpusJob([tmp_path / "a.txt"], tmp_path / "out", None, read_options, progress)
        return job.compute_fingerprint("settings")

    (tmp_path / "a.txt").write_text("Ada")
    assert compute_fingerprint(**options) == compute_fingerprint(**options) != compute_fingerprint()


def test_two_runs_cannot_write_one_output(run, corpus, tmp_path):
    (tmp_path / "out.partial").mkdir()
    with FileLock(tmp_path / "out.partial/lock"):
        assert "Another run" in run("convert", corpus, "out", fails=True)


def test_a_users_directory_is_not_mistaken_for_an_unfinished_output(run, corpus, tmp_path):
    (tmp_path / "out.partial").mkdir()
    (tmp_path / "out.partial/notes.txt").write_text("mine")
    assert "in the way" in run("convert", corpus, "out", fails=True)
    assert (tmp_path / "out.partial/notes.txt").read_text() == "mine"


def test_a_record_without_entities_is_skipped_where_they_are_needed(run, model, tmp_path):
    toy.write_jsonl(tmp_path / "a.jsonl", [polyspan.Document("Ada"), *toy.make_corpus(2)])
    assert (
        len(run("extract", "-m", model, "-i", "a.jsonl", "--given-entities", status=3).splitlines())
        == 2
    )
    assert "a.jsonl:1: it has no entities" in run.err


def test_progress_is_reported_within_a_long_document(extractor, tmp_path, monkeypatch):
    class FractionRecorder(polyspan.Progress, list):
        def advance(self, done, status):
            self.append(done)

    monkeypatch.setattr("polyspan.inference.chunking._CHUNK_WORDS", 50)
    (tmp_path / "a.txt").write_text("Ada was born in Oslo. " * 50)
    polyspan.extract(
        tmp_path / "a.txt",
        tmp_path / "out",
        model=extractor,
        progress=(fractions := FractionRecorder()),
    )
    assert len(fractions) > 4 and fractions == sorted(fractions) and fractions[-1] == 1


def test_inspect_counts_and_locates_unusable_annotations(run, backbone, tmp_path):
    spans = [(0, 8, "LOC"), (4, 8, "LOC"), (16, 19, "PER"), (3, 3, "PER")]
    record = {
        "text": "New York slept. Ada left. ދިވެހި",
        "entities": [{"start": a, "end": b, "label": label} for a, b, label in spans],
        "relations": [{"head": 2, "tail": 0, "label": "in"}],
    }
    (tmp_path / "a.jsonl").write_text(f"\n{json.dumps(record)}\n")
    actual = json.loads(
        run("inspect", "a.jsonl", "--backbone", backbone, "--json", "--drop", "Per")
    )
    assert "No annotation has the label 'Per'" in run.err
    assert (actual["entities"], actual["relations"]) == ({"LOC": 2, "PER": 2}, {"in": 1})
    assert {
        group["cause"]: group["places"][0].split(": ")[0] for group in actual["unusable"]
    } == dict.fromkeys(["empty", "nested or overlapping", "across sentences"], "a.jsonl:2")
    assert "Thaana poorly. Use cross-lingual word embeddings" in run(
        "inspect", "a.jsonl", "--backbone", backbone
    )
