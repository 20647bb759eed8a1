"""Saved models: their files, older formats, the cache, and errors for damaged files."""

import json
import shutil
from pathlib import Path

import pytest
import toy

import polyspan
from polyspan import ModelError
from polyspan.core.filesystem import write_atomically
from polyspan.storage.saved_model import load_saved_model

SAMPLES_DIRECTORY = Path(__file__).parent


@pytest.fixture
def model_copy(model, tmp_path, monkeypatch):
    """A copy of the toy model, with an empty cache."""
    monkeypatch.setenv("POLYSPAN_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(model, tmp_path / "model")


def edit_manifest(directory, change):
    manifest = json.loads((directory / "manifest.json").read_text())
    change(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest))


def test_model_files_contain_no_code_local_paths_or_training_text(model, backbone):
    names = [
        "README.md",
        "backbone",
        "encoder.onnx",
        "manifest.json",
        "relations.onnx",
        "training.json",
        "weights.safetensors",
    ]
    assert sorted(path.name for path in model.iterdir()) == names
    assert all(b".py" not in (model / name).read_bytes() for name in names if "onnx" in name)
    texts = [(model / name).read_text() for name in names if name.endswith(("json", "md"))]
    assert not any(str(backbone.parent) in text or "Oslo" in text for text in texts)


@pytest.mark.parametrize("stored", ["format-1", "format-3", "format-4", "format-5"])
def test_older_model_formats_load(tmp_path, stored):
    directory = shutil.copytree(SAMPLES_DIRECTORY / stored / "model", tmp_path / "model")
    shutil.copytree(SAMPLES_DIRECTORY / "format-1/backbone", directory / "backbone")
    document = polyspan.load(directory)("Carl Dahl works for Acme, far from Lima.")
    assert toy.get_entity_spans(document) == [(0, 9, "PER"), (20, 24, "ORG"), (35, 39, "LOC")]
    assert toy.get_triples(document) == {("Carl Dahl", "works_for", "Acme")}


@pytest.mark.parametrize(
    ("stored", "encodes_spaces"), [("format-5/byte-level-model", False), ("format-6/model", True)]
)
def test_stored_byte_level_model_keeps_its_tokenization(tmp_path, stored, encodes_spaces):
    directory = shutil.copytree(SAMPLES_DIRECTORY / stored, tmp_path / "model")
    shutil.copytree(SAMPLES_DIRECTORY / "format-6/backbone", directory / "backbone")
    assert load_saved_model(directory).manifest.backbone.encodes_spaces == encodes_spaces
    assert polyspan.evaluate(directory, toy.make_corpus(40, seed=1)).entities.micro.f1 == 1


@pytest.mark.parametrize("stored", ["format-3/languages", "format-6/languages"])
def test_stored_language_embeddings_train_a_model(tmp_path, stored):
    directory = shutil.copytree(SAMPLES_DIRECTORY / stored, tmp_path / "languages")
    record, backbone = directory / "languages.json", SAMPLES_DIRECTORY / "format-1/backbone"
    record.write_text(record.read_text().replace(': "backbone"', f": {json.dumps(str(backbone))}"))
    options = toy.make_training_options(
        backbone, model={"languages": directory, "bottleneck_width": 4}, epochs=4
    )
    data = [toy.translate_to_dialect(document, "es") for document in toy.make_corpus(100)]
    assert polyspan.train(data, tmp_path / "m", options=options).entities.micro.f1 > 0.9


def test_each_deleted_cache_file_is_rebuilt(model_copy, tmp_path):
    expected = polyspan.load(model_copy)("Ada was born in Oslo.")
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert any(path.name.endswith("backbone.int8") for path in files)
    for path in files:
        path.unlink()
        assert polyspan.load(model_copy)("Ada was born in Oslo.") == expected


def test_warm_cache_needs_no_backbone(model_copy, tmp_path):
    polyspan.load(model_copy)
    shutil.rmtree(model_copy / "backbone")
    assert toy.get_triples(polyspan.load(model_copy)("Ada was born in Oslo.")) == {
        ("Ada", "born_in", "Oslo")
    }


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda directory: edit_manifest(directory, lambda record: record.update(format=9)),
            "format 9.*Upgrade",
        ),
        (
            lambda directory: edit_manifest(directory, lambda record: record.pop("schema")),
            "not the manifest",
        ),
        (lambda directory: (directory / "manifest.json").write_text("[1"), "not the manifest"),
        (lambda directory: (directory / "manifest.json").unlink(), "not a polyspan model"),
        (
            lambda directory: (directory / "weights.safetensors").write_text(""),
            "missing or damaged",
        ),
        (lambda directory: (directory / "relations.onnx").unlink(), "missing or damaged"),
        (lambda directory: (directory / "backbone/model.safetensors").write_text(""), "SHA-256"),
        (lambda directory: (directory / "backbone/tokenizer.json").write_text("{}"), "SHA-256"),
        (lambda directory: shutil.rmtree(directory / "backbone"), "does not exist"),
        (lambda directory: (directory.parent / "cache").touch(), "Set POLYSPAN_CACHE"),
    ],
)
def test_damaged_model_raises_a_specific_error(model_copy, damage, message):
    damage(model_copy)
    with pytest.raises(ModelError, match=message):
        polyspan.load(model_copy)


def test_interrupted_atomic_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "a") as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
