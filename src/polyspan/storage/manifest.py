"""The manifest of a saved model, and its JSON form.

The stored keys are the strings in `Manifest.from_json`, `Manifest.to_json` and `_CONFIG_DEFAULTS`,
so Python attributes can be renamed freely. The `_Stored*` types let msgspec validate the values.
An older format only lacks keys, and each such key has a default here that keeps its meaning.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, Self, TypedDict

import msgspec

from polyspan.config import ResolvedModelConfig, StudentSize
from polyspan.core.schema import DirectedLabel, Schema
from polyspan.storage.backbone import Backbone
from polyspan.storage.embedding_space import EmbeddingSpace

# The keys of "config", which are the public keywords of ModelConfig, and what an absent or null key
# means. These values belong to the stored format: they do not follow ModelConfig's defaults.
_CONFIG_DEFAULTS: Mapping[str, object] = {
    "backbone": "FacebookAI/xlm-roberta-base",
    "tuning": "adapters",
    "languages": None,
    "depth": 0,
    "first_adapted_layer": 0,
    "word_layer": 0,
    "window_pieces": None,  # required
    "passage_words": 0,
    "bottleneck_width": 128,
    "restore_capitals": False,
    "entity_markers": False,
    "vectors": None,
    "vector_words": 200_000,
    "normalise": False,
    "word_features": True,
    "vector_noise": 1.0,
    "context": "bilstm",
    "shortcut": True,
    "entity_head": "crf",
    "relation_head": "paired",
    "lstm_width": 200,
    "cnn_width": 400,
    "type_width": 50,
    "pair_width": 256,
    "dropout": 0.2,
}


class _StoredVectors(TypedDict):
    language: str
    space: dict[str, Any]


class _StoredLanguages(TypedDict):
    codes: tuple[str, ...]
    trained_on: tuple[str, ...]
    width: int


class _StoredStudent(TypedDict):
    size: StudentSize
    heads: tuple[int, ...]
    min_familiarity: float
    min_score: NotRequired[float]


class _StoredSchema(TypedDict):
    entity_labels: tuple[str, ...]
    argument_labels: tuple[str, ...]
    pair_classes: list[list[tuple[str, bool]]]
    symmetric_labels: NotRequired[tuple[str, ...]]
    signatures: NotRequired[tuple[tuple[str, str, str], ...]]


class _StoredManifest(TypedDict):
    backbone: dict[str, Any] | None
    vectors: NotRequired[_StoredVectors | None]
    languages: NotRequired[_StoredLanguages | None]
    student: NotRequired[_StoredStudent | None]
    config: dict[str, Any]
    schema: _StoredSchema
    relation_threshold: float | None


@dataclass(frozen=True, kw_only=True)
class SourceVectorsSpec:
    """The language and the embedding space of the word vectors that a model was trained on."""

    language: str
    space: EmbeddingSpace


@dataclass(frozen=True, kw_only=True)
class LanguageSpec:
    """The languages that have an embedding, from which their adapters are generated."""

    codes: tuple[str, ...]  # in the order of the embedding matrix's rows
    trained_on: tuple[str, ...]  # the languages of the annotated training data
    width: int  # of one embedding

    def get_embedding_indices(self, language: str | None) -> list[int]:
        """Return the rows of the embedding matrix to average for `language`, one of `codes`.

        None stands for a language without an embedding, which uses those of `trained_on`.
        """
        return [self.codes.index(code) for code in ([language] if language else self.trained_on)]


@dataclass(frozen=True, kw_only=True)
class StudentSpec:
    """The shape and the routing thresholds of a distilled student encoder."""

    size: StudentSize
    heads: tuple[int, ...]  # the attention heads of each block; 0 for a feed-forward block
    min_in_domain_score: float  # a passage with a lower score is routed to the teacher
    min_score: float = 0  # a passage with a lower entity score is rerun by the teacher


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Everything that defines a saved model, apart from its weights and ONNX graphs."""

    backbone: Backbone | None  # exactly one of `backbone` and `vectors` is set
    vectors: SourceVectorsSpec | None = None
    languages: LanguageSpec | None = None  # set if the adapters are generated
    student: StudentSpec | None = None
    config: ResolvedModelConfig
    schema: Schema
    relation_threshold: float | None  # with None, a pair gets its most probable class

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Parse the JSON object `record` of any model format, or raise ValueError if it is invalid.

        Unknown keys are ignored, except in "config", where they could change the architecture.
        """
        stored = msgspec.convert(record, _StoredManifest, strict=False)
        backbone, vectors = stored["backbone"], stored.get("vectors")
        languages, student = stored.get("languages"), stored.get("student")
        if bool(backbone) == bool(vectors):
            raise ValueError("expected exactly one of backbone and vectors")
        return cls(
            backbone=Backbone.from_json(backbone) if backbone else None,
            vectors=vectors and _parse_vectors(vectors),
            languages=languages and _parse_languages(languages),
            student=student and _parse_student(student),
            config=_parse_config(stored["config"]),
            schema=_parse_schema(stored["schema"]),
            relation_threshold=stored["relation_threshold"],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object of manifest.json, without its "format" and "sha256" keys."""
        vectors, languages, student = self.vectors, self.languages, self.student
        return {
            "backbone": self.backbone and self.backbone.to_json(),
            "vectors": vectors and {"language": vectors.language, "space": vectors.space.to_json()},
            "languages": languages and _serialize_languages(languages),
            "student": student and _serialize_student(student),
            "config": {key: getattr(self.config, key) for key in _CONFIG_DEFAULTS},
            "schema": _serialize_schema(self.schema),
            "relation_threshold": self.relation_threshold,
        }


def _parse_config(record: Mapping[str, Any]) -> ResolvedModelConfig:
    """Parse a manifest's "config" `record`, with `_CONFIG_DEFAULTS` for absent or null keys.

    Raise ValueError for an unknown key or an invalid value.
    """
    if unknown_keys := record.keys() - _CONFIG_DEFAULTS.keys():
        raise ValueError(f"unknown key {min(unknown_keys)!r} in config")
    values = {key: value for key, value in record.items() if value is not None}
    return msgspec.convert({**_CONFIG_DEFAULTS, **values}, ResolvedModelConfig, strict=False)


def _parse_vectors(stored: _StoredVectors) -> SourceVectorsSpec:
    """Convert a manifest's "vectors" object to the language and space of the word vectors."""
    space = EmbeddingSpace.from_json(stored["space"])
    return SourceVectorsSpec(language=stored["language"], space=space)


def _parse_languages(stored: _StoredLanguages) -> LanguageSpec:
    return LanguageSpec(
        codes=stored["codes"], trained_on=stored["trained_on"], width=stored["width"]
    )


def _serialize_languages(languages: LanguageSpec) -> _StoredLanguages:
    return {"codes": languages.codes, "trained_on": languages.trained_on, "width": languages.width}


def _parse_student(stored: _StoredStudent) -> StudentSpec:
    """Convert a manifest's "student" object, where "min_familiarity" is the in-domain threshold."""
    return StudentSpec(
        size=stored["size"],
        heads=stored["heads"],
        min_in_domain_score=stored["min_familiarity"],
        min_score=stored.get("min_score", 0.0),
    )


def _serialize_student(student: StudentSpec) -> _StoredStudent:
    """Return a manifest's "student" object, where "min_familiarity" is the in-domain threshold."""
    return {
        "size": student.size,
        "heads": student.heads,
        "min_familiarity": student.min_in_domain_score,
        "min_score": student.min_score,
    }


def _parse_schema(stored: _StoredSchema) -> Schema:
    """Convert a manifest's "schema" object to a Schema. Absent optional keys are empty."""
    return Schema(
        entity_labels=stored["entity_labels"],
        argument_labels=stored["argument_labels"],
        pair_classes=tuple(
            tuple(DirectedLabel(label, forward) for label, forward in pair_class)
            for pair_class in stored["pair_classes"]
        ),
        symmetric_labels=stored.get("symmetric_labels", ()),
        signatures=stored.get("signatures", ()),
    )


def _serialize_schema(schema: Schema) -> _StoredSchema:
    return {
        "entity_labels": schema.entity_labels,
        "argument_labels": schema.argument_labels,
        "pair_classes": [
            [(directed.label, directed.forward) for directed in pair_class]
            for pair_class in schema.pair_classes
        ],
        "symmetric_labels": schema.symmetric_labels,
        "signatures": schema.signatures,
    }
