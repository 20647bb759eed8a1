"""A saved model: a directory with a manifest, trained weights, and ONNX graphs without weights.

A model may come from an untrusted source, so nothing in it may refer to other local paths.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file

from polyspan.core.errors import ModelError, summarize_error
from polyspan.core.filesystem import (
    MANIFEST_FILE,
    WEIGHTS_FILE,
    validate_new_directory,
    write_atomically,
)
from polyspan.storage.backbone import Backbone, compute_file_sha256
from polyspan.storage.manifest import Manifest
from polyspan.storage.weights import cast_floats, unpack_weights

FORMAT_VERSION = 6

ENCODER_GRAPH_FILE = "encoder.onnx"
RELATION_GRAPH_FILE = "relations.onnx"
STUDENT_GRAPH_FILE = "student.onnx"
STUDENT_WEIGHTS_FILE = "student.safetensors"
TRAINING_RECORD_FILE = "training.json"
MODEL_CARD_FILE = "README.md"
MODEL_FILES = (
    MANIFEST_FILE,
    WEIGHTS_FILE,
    ENCODER_GRAPH_FILE,
    RELATION_GRAPH_FILE,
    STUDENT_GRAPH_FILE,
    STUDENT_WEIGHTS_FILE,
    TRAINING_RECORD_FILE,
    MODEL_CARD_FILE,
)
BACKBONE_DIRECTORY = "backbone"
VECTORS_DIRECTORY = "vectors"
SEED_DIRECTORY_PREFIX = "seed-"
BUILTIN_MODEL_DIRECTORY = Path(__file__).parents[1] / "builtin"
STUDENT_ENCODER_KEY = "student"

# A graph takes each weight as an input. The input's prefix says which file stores the weight.
TRAINED_PREFIX, BACKBONE_PREFIX = "trained/", "backbone/"
RELATION_NORM_TENSOR = "relations.norm.weight"
LANGUAGE_EMBEDDINGS_TENSOR = "encoder.generator.embeddings"
TUNED_PIECE_IDS_TENSOR = "encoder.changes.pieces"
EMBEDDING_DELTAS_TENSOR = "encoder.changes.vectors"
IN_DOMAIN_SCORES_TENSOR = "familiarity"
ACTIVATION_RANGE_SUFFIX = ".range"  # appended to a weight's name: each input channel's extremes
_ADAPTER_TENSOR_SUFFIXES = (".down.weight", ".down.bias", ".up.weight", ".up.bias")

HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_COMMIT_PATTERN = re.compile("[0-9a-f]{40}")
_BUNDLED_BACKBONE_NAME = f"./{BACKBONE_DIRECTORY}"


@dataclass(frozen=True)
class SavedModel:
    """A model directory whose manifest has been parsed and whose files have been verified."""

    directory: Path
    manifest: Manifest
    sha256: Mapping[str, str]  # of the weight and graph files, by file name

    @property
    def identity(self) -> str:
        """A digest that is equal for copies of a model, wherever it and its backbone are."""
        record = self.manifest.to_json()
        if backbone := self.manifest.backbone:
            record["backbone"] = [dict(backbone.sha256), backbone.encodes_spaces]
        content = json.dumps([record, dict(self.sha256)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def load_tensor(self, name: str, file: str = WEIGHTS_FILE) -> NDArray[Any]:
        """Load the tensor `name` from the safetensors `file`, with floats as float32."""
        with cast(Any, safe_open(self.directory / file, framework="numpy")) as tensors:
            return cast_floats(tensors.get_tensor(name), np.float32)

    def load_weights(self, file: str = WEIGHTS_FILE) -> dict[str, NDArray[Any]]:
        """Load all tensors of the safetensors `file`, dequantized and with floats as float32."""
        return unpack_weights(load_file(self.directory / file))

    def load_graph_weights(self, graph: str, language: str | None) -> dict[str, NDArray[Any]]:
        """Load the trained weights that the ONNX file `graph` takes as inputs.

        If the adapters are generated, they are generated for `language`.
        """
        if graph == STUDENT_GRAPH_FILE:
            return self.load_weights(STUDENT_WEIGHTS_FILE)
        weights = self.load_weights()
        if languages := self.manifest.languages:
            indices = languages.get_embedding_indices(language)
            embedding = weights[LANGUAGE_EMBEDDINGS_TENSOR][indices].mean(axis=0)
            return _generate_adapters(weights, embedding)
        return weights

    def read_teacher_files(self) -> dict[str, bytes]:
        """Return the content of the weight and graph files by name, except the student's."""
        return {
            name: (self.directory / name).read_bytes()
            for name in self.sha256
            if name not in (STUDENT_GRAPH_FILE, STUDENT_WEIGHTS_FILE)
        }


def fold_generator(
    manifest: Manifest, weights: Mapping[str, NDArray[Any]]
) -> tuple[Manifest, Mapping[str, NDArray[Any]]]:
    """Return an equivalent `manifest` and `weights` with a smaller adapter generator, if possible.

    With fewer languages than embedding dimensions, each language's adapters are precomputed, and
    the embeddings become one-hot.
    """
    languages = manifest.languages
    if not languages or len(languages.codes) >= languages.width:
        return manifest, weights
    language_count = len(languages.codes)
    folded_weights = _generate_adapters(weights, weights[LANGUAGE_EMBEDDINGS_TENSOR])
    folded_weights[LANGUAGE_EMBEDDINGS_TENSOR] = np.eye(language_count)
    return replace(manifest, languages=replace(languages, width=language_count)), folded_weights


def _generate_adapters(
    weights: Mapping[str, NDArray[Any]], embeddings: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Return `weights` with each adapter basis replaced by its sum weighted by `embeddings`.

    A basis [width, ...] is contracted with the language `embeddings` [..., width]. Other tensors
    are unchanged.
    """
    return {
        name: np.tensordot(embeddings, weight, 1)
        if name.endswith(_ADAPTER_TENSOR_SUFFIXES)
        else weight
        for name, weight in weights.items()
    }


def write_saved_model(directory: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Create `directory` with `manifest` and `files`, which maps file names to their content.

    A local backbone is copied into `directory`, because loading follows no path out of it.
    """
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content)
    sha256 = {name: compute_file_sha256(directory / name) for name in files}
    if (backbone := manifest.backbone) and backbone.is_local:
        backbone.copy_to(directory / BACKBONE_DIRECTORY)
        manifest = replace(
            manifest,
            backbone=replace(backbone, name=_BUNDLED_BACKBONE_NAME),
            config=manifest.config.strip_local_paths(),
        )
    record = {"format": FORMAT_VERSION, **manifest.to_json(), "sha256": sha256}
    write_json(directory / MANIFEST_FILE, record)


def write_training_record(directory: Path, record: Mapping[str, Any]) -> None:
    """Write `record` to training.json in `directory`. Loading a model does not read that file."""
    write_json(directory / TRAINING_RECORD_FILE, record)


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write `record` to `path` as indented JSON."""
    path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def export_offline_model(model_directory: Path, output_directory: Path) -> None:
    """Copy the model in `model_directory`, with its backbone or vectors, to `output_directory`.

    The copy loads without a network.
    """
    validate_new_directory(output_directory)
    backbone = load_saved_model(model_directory).manifest.backbone
    with write_atomically(output_directory) as temporary_path:
        temporary_path.mkdir()
        for name in MODEL_FILES:
            if (model_directory / name).is_file():
                shutil.copyfile(model_directory / name, temporary_path / name)
        if backbone:
            backbone.copy_to(temporary_path / BACKBONE_DIRECTORY)
        else:
            shutil.copytree(
                model_directory / VECTORS_DIRECTORY,
                temporary_path / VECTORS_DIRECTORY,
                copy_function=shutil.copyfile,
            )


def get_model_name(directory: Path) -> str:
    """Return the name that messages use for the model in `directory`: its path or "built-in"."""
    return "built-in" if directory == BUILTIN_MODEL_DIRECTORY else str(directory)


def list_seed_directories(directory: Path) -> list[Path]:
    """Return the `seed-N` model directories in `directory`, by N, or [] if it is itself a model."""
    if (directory / MANIFEST_FILE).exists():
        return []
    manifest_paths = directory.glob(f"{SEED_DIRECTORY_PREFIX}*/{MANIFEST_FILE}")
    return sorted((path.parent for path in manifest_paths), key=lambda path: (len(path.name), path))


def load_saved_model(directory: Path) -> SavedModel:
    """Parse the manifest in `directory` and verify the files' checksums, or raise ModelError.

    The backbone is neither downloaded nor verified yet.
    """
    if seed_directories := list_seed_directories(directory):
        raise ModelError(
            f"{directory} contains several models. Choose one, such as {seed_directories[0]}."
        )
    manifest_path = directory / MANIFEST_FILE
    if not manifest_path.is_file():
        cause = f"it has no {MANIFEST_FILE}" if directory.is_dir() else "there is no such directory"
        raise ModelError(
            f"{directory} is not a polyspan model: {cause}. Expected a directory that "
            "`polyspan train` wrote."
        )
    _validate_symlinks(directory)
    remedy = "Copy the model again, or retrain it."
    try:
        record = json.loads(manifest_path.read_bytes())
        if (version := record["format"]) not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{directory} has model format {version!r}, and this polyspan reads up to "
                f"{FORMAT_VERSION}. Upgrade polyspan."
            )
        manifest = Manifest.from_json(record)
        sha256 = {name: record["sha256"][name] for name in _list_required_files(manifest)}
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(
            f"{manifest_path} is not the manifest of a polyspan model "
            f"({type(error).__name__}: {summarize_error(error)}). {remedy}"
        ) from None
    if manifest.backbone:
        backbone = _resolve_trusted_backbone(manifest.backbone, directory)
        manifest = replace(manifest, backbone=backbone)
    for name, expected in sha256.items():
        if not (directory / name).is_file() or compute_file_sha256(directory / name) != expected:
            raise ModelError(f"{directory / name} is missing or damaged. {remedy}")
    return SavedModel(directory, manifest, sha256)


def _list_required_files(manifest: Manifest) -> list[str]:
    """Return the names of the weight and graph files that the model of `manifest` must have."""
    names = [WEIGHTS_FILE, ENCODER_GRAPH_FILE]
    if manifest.schema.pair_classes:
        names.append(RELATION_GRAPH_FILE)
    if manifest.student:
        names += [STUDENT_WEIGHTS_FILE, STUDENT_GRAPH_FILE]
    return names


def _validate_symlinks(directory: Path) -> None:
    """Raise ModelError if a symlink in `directory` targets a directory or a file outside it."""
    root = directory.resolve()
    if root.parent.name == "snapshots" and root.parents[1].name.startswith("models--"):
        root = root.parents[2]  # a Hub cache, whose snapshots consist of symlinks
    for path in directory.rglob("*"):
        if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(root)):
            raise ModelError(
                f"{path} is a symbolic link that may point outside the model directory. If you "
                "trust the model, replace the link with a copy of its target."
            )


def _resolve_trusted_backbone(backbone: Backbone, directory: Path) -> Backbone:
    """Return `backbone` redirected to its copy in the model's `directory`, if there is one.

    Otherwise return it unchanged if it is a Hub name pinned to a commit, or raise ModelError.
    """
    bundled_directory = directory.resolve() / BACKBONE_DIRECTORY
    if backbone.name == _BUNDLED_BACKBONE_NAME or bundled_directory.is_dir():
        return replace(backbone, name=str(bundled_directory), revision=None)
    is_pinned = _COMMIT_PATTERN.fullmatch(backbone.revision or "")
    if not (HUB_NAME_PATTERN.fullmatch(backbone.name) and is_pinned):
        raise ModelError(
            f"{directory} names the backbone {backbone.name!r:.200}, which is neither on the Hub "
            f"nor in the model directory. Copy the backbone to {directory / BACKBONE_DIRECTORY}."
        )
    return backbone
