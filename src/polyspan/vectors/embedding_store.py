"""The embedding tables of a saved model, `vectors/LANGUAGE.vectors`, which share one space."""

import re
from pathlib import Path

import numpy as np

from polyspan.core.errors import DataError, ModelError, OptionError
from polyspan.core.filesystem import write_atomically
from polyspan.storage.manifest import Manifest, SourceVectorsSpec
from polyspan.vectors.lookup import normalize_language_tag
from polyspan.vectors.table import TABLE_SUFFIX, Vectors, open_table, write_table

_TABLE_DIRECTORY = "vectors"


def get_table_path(model_directory: Path, language: str) -> Path:
    """Return `model_directory`/vectors/`language`.vectors, with the language tag normalized.

    Raise OptionError unless `language` is a language code, so the path stays in the directory.
    """
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", tag := normalize_language_tag(language)):
        raise OptionError(
            f"Invalid language={language!r}. Expected a language code such as de or pt-BR."
        )
    return model_directory / _TABLE_DIRECTORY / f"{tag}{TABLE_SUFFIX}"


def get_source_vectors_spec(manifest: Manifest) -> SourceVectorsSpec:
    """Return the spec of the training vectors in `manifest`; raise OptionError if it has none."""
    if manifest.vectors is None:
        raise OptionError(
            "The model has a transformer encoder and accepts no word vectors. Expected a model "
            "trained with --vectors."
        )
    return manifest.vectors


def open_tables(model_directory: Path, source_spec: SourceVectorsSpec) -> dict[str, Vectors]:
    """Memory-map the tables in `model_directory` and return them by language, the source first.

    Raise ModelError if a table is missing, corrupt or outside the space of `source_spec`.
    """
    paths = [
        get_table_path(model_directory, source_spec.language),
        *sorted((model_directory / _TABLE_DIRECTORY).glob(f"*{TABLE_SUFFIX}")),
    ]
    try:
        tables = {path.stem: open_table(path) for path in dict.fromkeys(paths)}
    except (DataError, FileNotFoundError) as error:
        raise ModelError(
            f"{model_directory}: an embedding table is missing or damaged: {error}"
        ) from None
    for table in tables.values():
        validate_embedding_space(table, source_spec)
    return tables


def validate_embedding_space(vectors: Vectors, source_spec: SourceVectorsSpec) -> None:
    """Raise ModelError unless `vectors` have the space and normalization of `source_spec`."""
    expected_space, actual_space = source_spec.space, vectors.space
    if not expected_space.has_same_vectors(actual_space):
        cause = (
            f"were mapped to other vectors, {actual_space.name}"
            if vectors.belongs_to
            else "are not mapped"
        )
        raise ModelError(
            f"The model was trained on {expected_space.name}, and {vectors.name} {cause}. Map "
            "them with "
            "`polyspan vectors map MODEL VECTORS --language XX`."
        )
    if expected_space.is_normalized != actual_space.is_normalized:
        remedy = (
            "Map with --normalise"
            if expected_space.is_normalized
            else "Map with --no-normalise, or train with --normalise"
        )
        raise ModelError(
            "The model was trained on vectors "
            f"{'of' if expected_space.is_normalized else 'not of'} "
            f"unit length, and the mapped vectors have the opposite normalization. {remedy}."
        )


def validate_language_available(
    model_directory: Path, language: str, source_spec: SourceVectorsSpec, *, replace: bool
) -> None:
    """Raise OptionError unless a table for `language` may be written to `model_directory`.

    An existing table requires `replace`. The language of `source_spec` is never replaced.
    """
    path = get_table_path(model_directory, language)
    if path == get_table_path(model_directory, source_spec.language):
        raise OptionError(
            f"Invalid language={language!r}: the model was trained on it, so its table cannot be "
            "replaced. Expected another language code."
        )
    if path.exists() and not replace:
        raise OptionError(
            f"{model_directory}: the model already has {language}. Pass --replace to overwrite "
            "its table."
        )


def cast_to_storage_dtype(vectors: Vectors) -> Vectors:
    """Return `vectors` in float16, as a saved model stores them. Raise DataError on overflow."""
    with np.errstate(over="ignore"):
        matrix = vectors.matrix.astype(np.float16, copy=False)
    if not np.isfinite(matrix).all():
        raise DataError(
            f"{vectors.name} has values above 65,504, the float16 maximum. Scale the vectors down."
        )
    return Vectors(vectors.words, matrix, vectors.name, vectors.space)


def store_table(model_directory: Path, language: str, vectors: Vectors) -> None:
    """Atomically write `vectors` in float16 as the table for `language` in `model_directory`."""
    with write_atomically(get_table_path(model_directory, language)) as temporary_path:
        write_table(cast_to_storage_dtype(vectors), temporary_path, "<f2")
