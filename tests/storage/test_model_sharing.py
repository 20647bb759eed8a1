"""Models from the Hub, offline exports, and the restrictions on untrusted models."""

import json
import shutil
from dataclasses import replace

import huggingface_hub
import onnx
import pytest
import toy

import polyspan
from polyspan import ModelError
from polyspan.storage.backbone import compute_file_sha256
from polyspan.storage.model_card import write_model_card
from polyspan.storage.saved_model import load_saved_model

COMMIT = "c0" * 20
TEXT = "Ada was born in Oslo."


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Return a function that puts a directory into an offline Hub cache, as a download would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POLYSPAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish_directory(directory, name):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        blobs = shutil.copytree(directory, repository / "blobs")
        (snapshot := repository / "snapshots" / COMMIT).mkdir(parents=True)
        for blob in blobs.glob("*.*"):
            (snapshot / blob.name).symlink_to(blob)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(COMMIT)

    return publish_directory


@pytest.fixture
def unbundled_model(model, backbone, publish, tmp_path):
    """A copy of the toy model whose backbone is on the Hub."""
    publish(backbone, "acme/encoder")
    directory = shutil.copytree(
        model, tmp_path / "unbundled", ignore=shutil.ignore_patterns("backbone")
    )
    edit_manifest(directory, "backbone", name="acme/encoder", revision=COMMIT)
    return directory


def edit_manifest(directory, section, **changes):
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest[section].update(changes)
    (directory / "manifest.json").write_text(json.dumps(manifest))


def test_hub_model_loads_and_its_export_needs_no_cache(
    run, unbundled_model, publish, extractor, tmp_path
):
    publish(unbundled_model, "acme/news")
    expected = extractor(TEXT)
    assert polyspan.load("acme/news")(TEXT) == expected
    assert polyspan.load("acme/news@main").opener.args == (f"acme/news@{COMMIT}",)
    run("export", "acme/news", "-o", "exported")
    for cache in ("hub", "cache"):
        shutil.rmtree(tmp_path / cache)
    assert polyspan.load((tmp_path / "exported").rename(tmp_path / "moved"))(TEXT) == expected


def test_mistyped_path_is_not_looked_up_on_the_hub(unbundled_model, publish, tmp_path):
    publish(unbundled_model, "models/news")
    (tmp_path / "models").mkdir()
    with pytest.raises(ModelError, match="no such directory"):
        polyspan.load("models/news")
    with pytest.raises(ModelError, match="cannot be downloaded from the Hugging Face Hub"):
        polyspan.load("acme/absent")


def test_word_vectors_are_exported_with_their_model(request, tmp_path):
    stored = request.path.parent / "format-2"
    polyspan.export(stored, tmp_path / "m")
    document = polyspan.Document(TEXT, language="en")
    assert polyspan.load(tmp_path / "m")(document) == polyspan.load(stored)(document)


def test_manifest_cannot_reference_an_outside_backbone(unbundled_model, backbone):
    for changes in (
        {"name": str(backbone)},
        {"name": "../backbone"},
        {"name": "acme/encoder", "revision": "../../x"},
    ):
        edit_manifest(unbundled_model, "backbone", **changes)
        with pytest.raises(ModelError, match="neither on the Hub nor in the model directory"):
            polyspan.load(unbundled_model)


@pytest.mark.parametrize("name", ["backbone", "manifest.json"])
def test_symlink_out_of_the_model_is_rejected(unbundled_model, model, name):
    (unbundled_model / name).unlink(missing_ok=True)
    (unbundled_model / name).symlink_to(model / name)
    with pytest.raises(ModelError, match="is a symbolic link"):
        polyspan.load(unbundled_model)


@pytest.mark.parametrize("violation", ["file", "nested file", "operator"])
def test_graph_with_external_data_or_custom_operators_is_rejected(unbundled_model, violation):
    graph = onnx.load(unbundled_model / "relations.onnx")
    tensor = onnx.TensorProto(name="t", data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="secret")
    if violation == "file":
        graph.graph.initializer.append(tensor)
    elif violation == "nested file":
        graph.graph.node[0].attribute.add(name="g").g.initializer.append(tensor)
    else:
        graph.graph.node[0].domain = "com.microsoft"
    (unbundled_model / "relations.onnx").write_bytes(graph.SerializeToString())
    edit_manifest(
        unbundled_model,
        "sha256",
        **{"relations.onnx": compute_file_sha256(unbundled_model / "relations.onnx")},
    )
    with pytest.raises(ModelError, match="external data or a custom operator"):
        polyspan.load(unbundled_model)


def test_model_card_parses_and_escapes_labels(unbundled_model, fast_model):
    card = huggingface_hub.ModelCard.load(fast_model / "README.md")
    assert card.data.library_name == "polyspan" and "words:** `en` " in card.text
    assert "> - **F1 on dev:**" in card.text and "`born_in`" in card.text
    manifest = load_saved_model(unbundled_model).manifest
    schema = replace(manifest.schema, entity_labels=("`<b>\n# x",))
    write_model_card(unbundled_model, replace(manifest, schema=schema), {})
    card = huggingface_hub.ModelCard.load(unbundled_model / "README.md")
    assert card.data.base_model == "acme/encoder" and "`'<b> # x`" in card.text
    assert toy.WORDS[0] not in card.text
