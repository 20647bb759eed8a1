import gc
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import polyspan
from polyspan.core.filesystem import write_atomically
from polyspan.engines.onnx.cache_directory import CacheDirectory
from polyspan.engines.onnx.embedding_table import (
    EmbeddingTableFile,
    LazyEmbeddingTable,
    write_embedding_table,
)

STORED_DIRECTORY = Path(__file__).parents[1] / "storage"
TEXT = "Carl Dahl works for Acme, far from Lima."
DAY_SECONDS = 24 * 3600


def zero_range(content, start, end):
    return content[:start] + bytes(end - start) + content[end:]


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "extended": lambda content: content + b"\0",
    "zeroed": lambda content: bytes(len(content)),
    "zeroed after the header": lambda content: zero_range(content, 256, len(content)),
    "flipped bit": lambda content: flip_bit(content, 70),
}


def corrupt_file(path, corrupt):
    """Rewrite `path` with `corrupt(content)`, and restore its modification time."""
    status = path.stat()
    path.write_bytes(corrupt(path.read_bytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def set_age(path, age_seconds):
    os.utime(path, (time.time() - age_seconds,) * 2)


def add_graph(source, directory=None):
    """Add a 1,000-byte file, which stays locked only if `directory` is given."""
    directory = directory or CacheDirectory()
    return directory.add_file("probe.onnx", [source], lambda path: path.write_bytes(bytes(1000)))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYSPAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("POLYSPAN_CACHE_GB", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def model_directory(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "format-5/model", tmp_path / "model")
    shutil.copytree(STORED_DIRECTORY / "format-1/backbone", directory / "backbone")
    return directory


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_each_damaged_file_is_rebuilt(model_directory, cache_root, corruption):
    expected = polyspan.load(model_directory)(TEXT)
    expected_files = read_files(cache_root)
    assert len(expected.entities) == 3
    assert {path.suffix for path in expected_files} == {".json", ".npy", ".onnx", ".int8"}
    for path in expected_files:
        gc.collect()  # so that no table or tokenizer is reused from memory
        corrupt_file(path, CORRUPTIONS[corruption])
        assert polyspan.load(model_directory)(TEXT) == expected, path.name
        assert read_files(cache_root) == expected_files, path.name


@pytest.mark.parametrize("corruption", ["deleted", "truncated", "zeroed"])
def test_damage_between_load_and_first_call_is_repaired(model_directory, cache_root, corruption):
    expected = polyspan.load(model_directory)(TEXT)
    gc.collect()
    extractor = polyspan.load(model_directory)
    if corruption == "deleted":
        shutil.rmtree(cache_root)
    for path in read_files(cache_root):
        corrupt_file(path, CORRUPTIONS[corruption])
    assert extractor(TEXT) == expected


def test_table_never_returns_a_damaged_row(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(50, 7)).astype(np.float16)
    path, generator = tmp_path / "table.npy", random.Random(0)
    write_embedding_table(path, vectors)
    content, header_bytes = path.read_bytes(), np.load(path, mmap_mode="r").offset
    for _ in range(100):
        path.write_bytes(flip_bit(content, generator.randrange(header_bytes, len(content))))
        table = LazyEmbeddingTable(EmbeddingTableFile(path, lambda: path.write_bytes(content)))
        piece_ids = np.array(generator.sample(range(50), 50))
        assert np.array_equal(table[piece_ids], vectors[piece_ids])
        assert path.read_bytes() == content


def test_table_that_stays_damaged_raises_model_error(tmp_path):
    write_embedding_table(path := tmp_path / "table.npy", np.ones((3, 4)))
    corrupt_file(path, lambda content: flip_bit(content, len(content) - 1))
    with pytest.raises(polyspan.ModelError, match="fails its checksum"):
        LazyEmbeddingTable(EmbeddingTableFile(path, lambda: None))[np.array([2])]


def test_least_recently_used_unlocked_file_is_evicted(monkeypatch):
    monkeypatch.setenv("POLYSPAN_CACHE_GB", "4.5e-6")
    locking_directory = CacheDirectory()
    paths = [add_graph("locked", locking_directory), *map(add_graph, ["reused", "idle", "recent"])]
    for index, path in enumerate(paths):
        set_age(path, 100 - index)
    assert CacheDirectory().acquire_file(paths[1])
    paths.append(add_graph("new"))
    assert [path.exists() for path in paths] == [True, True, False, True, True]


def test_loaded_model_is_not_evicted(model_directory, cache_root, monkeypatch):
    monkeypatch.setenv("POLYSPAN_CACHE_GB", "0")
    extractor = polyspan.load(model_directory)
    shutil.rmtree(model_directory / "backbone")  # so that nothing can be rebuilt
    add_graph("first")
    assert len(extractor(TEXT).entities) == 3
    del extractor
    gc.collect()
    path = add_graph("second")
    assert list(read_files(cache_root)) == [path]


def test_only_obsolete_files_of_polyspan_are_removed(cache_root, monkeypatch):
    monkeypatch.setenv("POLYSPAN_CACHE_GB", "0")
    name = f"{'a' * 24}-table.npy"
    cases = [  # relative path, age in days, whether it is kept
        (f"v1/{name}", 8, False),
        (f"v2/{name}", 8, False),
        ("v2/table.npy", 8, True),
        (f"v3/{name}", 1, True),
        (f"v4/.{name}.0123abcd.tmp", 1, False),
        (f"v4/.{name}.4567abcd.tmp", 0, True),
        ("v4/.notes.txt.0123abcd.tmp", 8, True),
        (f"v4/{'a' * 24}-notes.txt", 8, True),
        (f"v5/{name}", 8, True),
        (name, 8, True),
    ]
    for relative_path, age_days, _ in cases:
        (path := cache_root / relative_path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
        set_age(path, age_days * DAY_SECONDS)
    add_graph("new")
    assert [(path, age, (cache_root / path).exists()) for path, age, _ in cases] == cases
    assert not (cache_root / "v1").exists()


@pytest.mark.parametrize("value", ["5 GB", "-1", "nan"])
def test_invalid_size_limit_is_rejected(value, monkeypatch):
    monkeypatch.setenv("POLYSPAN_CACHE_GB", value)
    with pytest.raises(polyspan.OptionError, match=f"POLYSPAN_CACHE_GB='{value}'"):
        CacheDirectory()


def test_concurrent_first_loads_agree(model_directory, cache_root):
    code = "import sys, polyspan; print(polyspan.load(sys.argv[1])(sys.argv[2]).entities)"
    command = [sys.executable, "-c", code, model_directory, TEXT]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = {process.communicate()[0] for process in processes}
    assert outputs == {f"{polyspan.load(model_directory)(TEXT).entities}\n"}
    assert not list(cache_root.rglob("*.tmp"))


def test_atomic_write_syncs_content_before_the_rename_and_the_parent_after(tmp_path, monkeypatch):
    target, syncs = tmp_path / "model", []

    def record_sync(descriptor):
        syncs.append((os.fstat(descriptor).st_ino, target.exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with write_atomically(target) as temporary_path:
        (temporary_path / "vectors").mkdir(parents=True)
        (temporary_path / "vectors/en").write_text("content")
    expected = {(path.stat().st_ino, False) for path in (target, *target.rglob("*"))}
    assert set(syncs) == {*expected, (tmp_path.stat().st_ino, True)}
