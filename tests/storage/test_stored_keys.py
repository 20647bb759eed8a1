"""The keys of every stored JSON record. A failure here means that a stored format has changed."""

import json
import shutil
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from polyspan import AdaptOptions, ModelConfig, ModelError, TrainingOptions
from polyspan.storage.language_embeddings import load_language_embeddings, write_language_embeddings
from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import load_saved_model
from polyspan.training.checkpoint import TrainingProgress

SAMPLES_DIRECTORY = Path(__file__).parent
CONFIG = {
    "backbone": "acme/encoder",
    "tuning": "generated",
    "languages": "languages",
    "depth": 9,
    "first_adapted_layer": 2,
    "word_layer": 7,
    "window_pieces": 64,
    "passage_words": 30,
    "bottleneck_width": 8,
    "restore_capitals": True,
    "entity_markers": True,
    "vectors": None,
    "vector_words": 1000,
    "normalise": False,
    "word_features": False,
    "vector_noise": 0.5,
    "context": "cnn",
    "shortcut": False,
    "entity_head": "crf",
    "relation_head": "linear",
    "lstm_width": 11,
    "cnn_width": 12,
    "type_width": 13,
    "pair_width": 14,
    "dropout": 0.1,
}
MANIFEST = {
    "backbone": {
        "name": "acme/encoder",
        "revision": "c0" * 20,
        "sha256": {"tokenizer.json": "1", "model.safetensors": "2"},
        "encodes_spaces": True,
    },
    "vectors": None,
    "languages": {"codes": ["de", "en"], "trained_on": ["en"], "width": 4},
    "student": {"size": "small", "heads": [2, 0], "min_familiarity": 0.3, "min_score": 0.6},
    "config": CONFIG,
    "schema": {
        "entity_labels": ["1", "null", "\ud83d"],  # labels stay strings, whatever they look like
        "argument_labels": ["PER"],
        "pair_classes": [[], [["knows", False], ["knows", True]]],
        "symmetric_labels": ["knows"],
        "signatures": [["PER", "knows", "PER"]],
    },
    "relation_threshold": 0.4,
}
SPACE = {"name": "en.vec", "width": 2, "sketch": [0.5, -1.0], "normalised": True}
VECTOR_MANIFEST = MANIFEST | {"backbone": None, "vectors": {"language": "en", "space": SPACE}}
DEV_RESULT = {"f1": {"entities": 0.5}, "relation_threshold": 0.4, "is_noisy": True}


@pytest.mark.parametrize("record", [MANIFEST, VECTOR_MANIFEST])
def test_manifest_round_trips_every_key(record):
    assert json.dumps(Manifest.from_json(record).to_json()) == json.dumps(record)


def test_manifest_stores_every_model_option():
    assert list(asdict(ModelConfig())) == list(CONFIG)


def test_absent_keys_keep_their_meaning_in_older_formats():
    record = deepcopy(MANIFEST) | {"config": {"window_pieces": 40, "restore_capitals": None}}
    del record["vectors"], record["languages"], record["backbone"]["encodes_spaces"]
    del record["student"]["min_score"]
    del record["schema"]["symmetric_labels"], record["schema"]["signatures"]
    manifest = Manifest.from_json(record)
    config, schema = manifest.config, manifest.schema
    assert (config.entity_head, config.relation_head, config.tuning) == (
        "crf",
        "paired",
        "adapters",
    )
    assert (config.restore_capitals, config.entity_markers) == (False, False)
    assert (config.context, config.shortcut, config.passage_words) == ("bilstm", True, 0)
    assert (manifest.vectors, manifest.languages, manifest.student.min_score) == (None, None, 0)
    assert (manifest.backbone.encodes_spaces, schema.symmetric_labels) == (False, ())


def test_unknown_keys_outside_config_are_ignored():
    record = deepcopy(MANIFEST) | {"note": 1}
    for section in ("backbone", "languages", "student", "schema"):
        record[section]["note"] = 1
    assert Manifest.from_json(record) == Manifest.from_json(MANIFEST)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": CONFIG | {"note": 1}}, "unknown key 'note'"),
        ({"config": CONFIG | {"depth": "deep"}}, "depth"),
        ({"config": CONFIG | {"dropout": 2}}, "dropout=2"),
        ({"config": {}}, "window_pieces"),
        ({"student": {"size": "fast"}}, "heads"),
        ({"relation_threshold": []}, "relation_threshold"),
        ({"backbone": None}, "exactly one of backbone and vectors"),
        ({"backbone": MANIFEST["backbone"] | {"sha256": {}}}, "sha256 has no entry"),
    ],
)
def test_invalid_manifest_error_names_the_key(tmp_path, changes, message):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 6} | MANIFEST | changes))
    with pytest.raises(ModelError, match=f"not the manifest.*{message}"):
        load_saved_model(tmp_path)


def test_identity_depends_on_the_content_and_not_on_the_location(model, tmp_path):
    original = load_saved_model(model)
    assert load_saved_model(shutil.copytree(model, tmp_path / "copy")).identity == original.identity
    changed_manifest = replace(original.manifest, relation_threshold=0.99)
    assert replace(original, manifest=changed_manifest).identity != original.identity
    assert replace(original, sha256={}).identity != original.identity


def test_language_embeddings_round_trip_every_key(tmp_path):
    sample = SAMPLES_DIRECTORY / "format-6/languages"
    generator = load_file(sample / "generator.safetensors")
    write_language_embeddings(tmp_path / "copy", load_language_embeddings(sample), generator)
    assert (tmp_path / "copy/languages.json").read_text() == (sample / "languages.json").read_text()


def test_checkpoint_position_round_trips_every_key():
    record = {"epoch": 1, "batch": 2, "assessments": [DEV_RESULT]}
    assert TrainingProgress.from_json(record).to_json() == record


def test_training_record_keys(model):
    record = json.loads((model / "training.json").read_text())
    assert set(record) == {
        *("options", "started_from", "sentences", "words", "trained_weights", "models", "dev")
    }
    assert set(record["models"][0]) == {"epochs", "saved_epoch"}
    assert set(record["models"][0]["epochs"][0]) == set(DEV_RESULT)
    assert set(record["options"]) == set(asdict(TrainingOptions()))


def test_option_names_in_training_records():
    assert set(asdict(TrainingOptions())) >= {
        *("model", "start", "task", "symmetric", "exhaustive", "epochs", "learning_rate"),
        *("backbone_learning_rate", "schedule", "weight_decay", "batch_pieces", "batch_sentences"),
        *("patience", "case_noise", "lower_case", "seed", "ensemble", "device"),
    }
    assert set(asdict(AdaptOptions())) >= {
        *("size", "words", "epochs", "rounds", "temperature", "min_confidence", "learning_rate"),
        *("seed", "device"),
    }
