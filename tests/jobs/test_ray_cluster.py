import json
import shutil
from contextlib import suppress

import psutil
import pyarrow
import pyarrow.parquet
import pytest
import toy

import polyspan
from benchmarks.loopback_cluster import start_two_nodes
from polyspan.formats.jsonl import format_json_line
from polyspan.jobs import ray_cluster, ray_parquet


@pytest.fixture(scope="module")
def address():
    with start_two_nodes() as address:
        yield address


def make_records(count):
    return [{"id": i, "text": document.text} for i, document in enumerate(toy.make_corpus(count))]


def write_records(records, path, **options):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, **options)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_cluster, "_SHARD_CHARS", 5000)
    records = make_records(9000)
    (directory := tmp_path / "corpus").mkdir()
    lines = [*map(json.dumps, records[:5000]), '{"text": 3}']
    (directory / "a.jsonl").write_text("\n".join(lines))
    write_records(records[5000:], directory / "b.parquet")
    return directory


@pytest.fixture
def parquet_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_parquet, "_MIN_SHARD_BYTES", 3000)
    records = make_records(3000)
    records[10]["text"] = records[2500]["text"] = None
    (directory := tmp_path / "corpus").mkdir()
    write_records(records[:2000], directory / "a.parquet")
    (directory / "b.parquet").write_bytes(b"PAR1 truncated")
    write_records(records[2000:], directory / "c.parquet", row_group_size=70)
    return directory


class RecordingProgress(polyspan.Progress):
    def __init__(self):
        self.messages = []

    def note(self, message):
        self.messages.append(message)


class WorkerKiller(RecordingProgress):
    """Kills a worker of this process's cluster in the middle of a shard."""

    fraction_at_kill = None

    def advance(self, done, status):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if not self.fraction_at_kill and "_extract" in "".join(process.cmdline()):
                    process.kill()
                    self.fraction_at_kill = done


class Interrupter(polyspan.Progress):
    def advance(self, done, status):
        if done > 0.2:
            raise KeyboardInterrupt


def test_a_run_that_loses_a_worker_equals_a_local_run(address, corpus, model, tmp_path):
    local_path, ray_path, killer = tmp_path / "local.jsonl", tmp_path / "ray.jsonl", WorkerKiller()
    expected = polyspan.extract(corpus, local_path, model=model)
    assert polyspan.extract(corpus, ray_path, model=model, ray=address, progress=killer) == expected
    assert 0 < killer.fraction_at_kill < 1 and expected.bad_records == 1
    assert [document.id for document in polyspan.read(ray_path)] == list(range(9000))
    assert ray_path.read_bytes() == local_path.read_bytes()


def test_workers_write_parquet_parts_despite_an_interruption_and_a_lost_worker(
    address, parquet_corpus, model, tmp_path
):
    local_path, ray_path = tmp_path / "local.jsonl", tmp_path / "ray.parquet"
    local_progress, killer = RecordingProgress(), WorkerKiller()
    options = {"model": model, "reading": polyspan.ReadOptions(drop=["Per"])}
    expected = polyspan.extract(parquet_corpus, local_path, progress=local_progress, **options)
    assert (expected.documents, expected.bad_records) == (2998, 3)
    with pytest.raises(KeyboardInterrupt):
        polyspan.extract(parquet_corpus, ray_path, ray=address, progress=Interrupter(), **options)
    assert not ray_path.exists()
    actual = polyspan.extract(parquet_corpus, ray_path, ray=address, progress=killer, **options)
    assert actual == expected and 0 < killer.fraction_at_kill < 1
    assert killer.messages[-5].startswith("Resuming after")
    assert killer.messages[-4:] == local_progress.messages[-4:]
    assert len(list(ray_path.iterdir())) == len(list(ray_path.glob("part-*.parquet"))) > 10
    assert "".join(map(format_json_line, polyspan.read(ray_path))) == local_path.read_text()
    assert pyarrow.parquet.read_table(ray_path).num_rows == 2998
    assert not (tmp_path / "ray.parquet.partial").exists()


def test_a_worker_without_the_shared_storage_fails_instead_of_skipping_rows(tmp_path):
    shard = ray_parquet._Shard(tmp_path / "a.parquet", range(5), tmp_path / "p", tmp_path / "r")
    error = ray_parquet._extract_to_part_file(shard, b"", polyspan.ReadOptions())
    assert isinstance(error, polyspan.OptionError) and "shared storage" in str(error)
    assert not list(tmp_path.iterdir())


def test_a_model_that_the_workers_lack_is_named(address, corpus, model, tmp_path):
    extractor = polyspan.load(shutil.copytree(model, tmp_path / "m"))
    shutil.rmtree(tmp_path / "m")
    with pytest.raises(polyspan.ModelError, match=r"On a worker: .* no such directory"):
        polyspan.extract(corpus / "b.parquet", tmp_path / "out.jsonl", model=extractor, ray=address)
