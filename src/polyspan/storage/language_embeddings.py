"""A directory of pretrained language embeddings and the generator that maps them to adapters."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from polyspan.config import ModelConfig
from polyspan.core.errors import ModelError, OptionError, summarize_error
from polyspan.storage.backbone import Backbone, compute_file_sha256
from polyspan.storage.saved_model import write_json

FORMAT_VERSION = 2
LANGUAGES_FILE = "languages.json"
GENERATOR_FILE = "generator.safetensors"


class _StoredLanguages(msgspec.Struct, forbid_unknown_fields=True):
    """The content of languages.json. Its field names are the stored keys."""

    format: int
    embeddings: dict[str, list[float]]
    f1: float
    backbone: dict[str, Any]
    depth: int
    first_adapted_layer: int
    bottleneck_width: int
    sha256: str  # of the generator's file


@dataclass(frozen=True, kw_only=True)
class LanguageEmbeddings:
    """Pretrained language embeddings, with the backbone and the adapter shape that they require."""

    embeddings: Mapping[str, list[float]]  # by language code
    f1: float  # of classifying held-out sentence pairs as translations or not
    backbone: Backbone
    depth: int
    first_adapted_layer: int
    bottleneck_width: int

    def similarities(self) -> NDArray[np.float64]:
        """Return the cosine similarities [languages, languages], in the order of `embeddings`."""
        matrix = np.array(list(self.embeddings.values()))
        matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
        cosines: NDArray[np.float64] = matrix @ matrix.T
        return cosines

    def apply_to_config(self, config: ModelConfig) -> ModelConfig:
        """Return `config` with the backbone and the adapter shape of the generator.

        Raise OptionError if `config` sets one of them to a conflicting, non-default value.
        """
        required_values: dict[str, Any] = {
            "depth": self.depth,
            "first_adapted_layer": self.first_adapted_layer,
            "bottleneck_width": self.bottleneck_width,
            "backbone": self.backbone.name,
        }
        for name, required in required_values.items():
            requested = getattr(config, name)
            is_same_directory = name == "backbone" and str(Path(requested).resolve()) == required
            if requested not in (required, getattr(ModelConfig, name)) and not is_same_directory:
                raise OptionError(
                    f"Invalid {name}={requested!r}: the language embeddings in {config.languages} "
                    f"were trained with {required!r}. Omit {name}, or retrain the embeddings."
                )
        return replace(config, **required_values)


def write_language_embeddings(
    directory: Path, languages: LanguageEmbeddings, generator: Mapping[str, NDArray[np.float32]]
) -> None:
    """Create `directory` with `languages`, and with the tensors of `generator` in float16."""
    directory.mkdir()
    generator_path = directory / GENERATOR_FILE
    save_file({name: array.astype(np.float16) for name, array in generator.items()}, generator_path)
    stored = _StoredLanguages(
        format=FORMAT_VERSION,
        embeddings=dict(languages.embeddings),
        f1=languages.f1,
        backbone=languages.backbone.to_json(),
        depth=languages.depth,
        first_adapted_layer=languages.first_adapted_layer,
        bottleneck_width=languages.bottleneck_width,
        sha256=compute_file_sha256(generator_path),
    )
    write_json(directory / LANGUAGES_FILE, msgspec.structs.asdict(stored))


def load_language_embeddings(directory: Path) -> LanguageEmbeddings:
    """Load the embeddings in `directory` and verify the generator's file, or raise ModelError."""
    record_path, generator_path = directory / LANGUAGES_FILE, directory / GENERATOR_FILE
    if not record_path.is_file():
        raise ModelError(
            f"{directory} contains no language embeddings. Expected a directory that "
            "`polyspan languages train` wrote."
        )
    remedy = "Copy the directory again, or retrain the language embeddings."
    try:
        record = json.loads(record_path.read_bytes())
        if (version := record["format"]) not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{directory} has languages format {version!r}, and this polyspan reads up to "
                f"{FORMAT_VERSION}. Upgrade polyspan."
            )
        stored = msgspec.convert(record, _StoredLanguages, strict=False)
        backbone = Backbone.from_json(stored.backbone)
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{record_path} is damaged ({summarize_error(error)}). {remedy}") from None
    if not generator_path.is_file() or compute_file_sha256(generator_path) != stored.sha256:
        raise ModelError(f"{generator_path} is missing or damaged. {remedy}")
    return LanguageEmbeddings(
        embeddings=stored.embeddings,
        f1=stored.f1,
        backbone=backbone,
        depth=stored.depth,
        first_adapted_layer=stored.first_adapted_layer,
        bottleneck_width=stored.bottleneck_width,
    )


def load_generator_weights(directory: Path) -> dict[str, NDArray[Any]]:
    """Load the generator's tensors from `directory`, under their names in a model.

    Call `load_language_embeddings` first, which verifies the file.
    """
    return load_file(directory / GENERATOR_FILE)
