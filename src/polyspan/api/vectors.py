"""Public functions for training, mapping and evaluating cross-lingual word embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from polyspan.api.inputs import (
    DEFAULT_READ_OPTIONS,
    NULL_PROGRESS,
    DataSource,
    StrPath,
    iter_sources,
    read_annotated_documents,
)
from polyspan.config import CbowOptions, MappingOptions
from polyspan.core.errors import OptionError
from polyspan.core.progress import Progress
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader

if TYPE_CHECKING:
    from polyspan.jobs.dictionary_sweep import SweepPoint
    from polyspan.storage.manifest import SourceVectorsSpec
    from polyspan.vectors.intrinsic_evaluation import IntrinsicScore
    from polyspan.vectors.mapping.dictionary import BilingualDictionary
    from polyspan.vectors.mapping.pipeline import MappingResult
    from polyspan.vectors.table import Vectors

WordPairs = StrPath | Iterable[tuple[str, str]]
"""The path of a dictionary file, or its word pairs. Either language may come first."""

DEFAULT_MAX_WORDS = 200_000
DEFAULT_SWEEP_SIZES = (100, 200, 500, 1000, 2000, 5000)

_DEFAULT_CBOW_OPTIONS, _DEFAULT_MAPPING_OPTIONS = CbowOptions(), MappingOptions()


def read_vectors(
    path: StrPath, *, limit: int | None = None, progress: Progress = NULL_PROGRESS
) -> Vectors:
    """Read the vector file `path` in word2vec, fastText, GloVe or polyspan format.

    `limit` is the maximum number of words. Counts of skipped rows are logged to `progress`.
    """
    from polyspan.vectors.file_formats import read_vectors

    return read_vectors(Path(path), limit, progress)


def write_vectors(vectors: Vectors, path: StrPath) -> None:
    """Write `vectors` to `path`, in the format that its suffix selects.

    .vec, .txt and .emb select word2vec text, .bin word2vec binary, and other suffixes polyspan's
    memory-mapped format.
    """
    from polyspan.vectors.file_formats import write_vectors

    write_vectors(vectors, _validate_output(path, []))


def train_vectors(
    data: DataSource,
    output: StrPath | None = None,
    *,
    options: CbowOptions = _DEFAULT_CBOW_OPTIONS,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Vectors:
    """Train CBOW word embeddings on the raw text in `data`, and save them to `output` if given.

    `options` configures training and `reading` the parsing of `data`. Invalid records are skipped
    and logged to `progress`.
    """
    from polyspan.vectors.cbow.trainer import train_cbow

    reader = DocumentReader(reading, lambda error: progress.note(f"Skipped {error}"))
    inputs = list(reader.expand_sources(iter_sources(data)))
    output_path = None if output is None else _validate_output(output, inputs)
    if output_path:
        output_path.parent.mkdir(parents=True, exist_ok=True)
    vectors = train_cbow(
        reader.read_texts(inputs), options, progress, output_path and output_path.parent
    )
    if output_path:
        vectors = replace(vectors, name=output_path.name)
        write_vectors(vectors, output_path)
    return vectors


def map_vectors(
    source: Vectors | StrPath,
    target: Vectors | StrPath,
    dictionary: WordPairs | None = None,
    *,
    output: StrPath | None = None,
    language: str | None = None,
    replace_language: bool = False,
    test: WordPairs | None = None,
    options: MappingOptions = _DEFAULT_MAPPING_OPTIONS,
    encoding: str | None = None,
    limit: int | None = DEFAULT_MAX_WORDS,
    progress: Progress = NULL_PROGRESS,
) -> MappingResult:
    """Map the `target` vectors into the space of `source`, using `dictionary` and `options`.

    `source` is a table, a vector file or a model directory. The result is written to `output` if
    given, and added to the model under the code `language` if given. `replace_language` permits
    overwriting that language's table.

    The mapping is validated on the `test` pairs, or else on held-out words of `dictionary`, and
    MappingError is raised if it fails. `encoding` is the codec of the dictionary files, `limit` is
    the number of words read from each vector file, and `progress` receives status messages.
    """
    from polyspan.vectors import embedding_store
    from polyspan.vectors.mapping.pipeline import map_vectors

    model_directory = _get_model_directory(source)
    if language:
        if not model_directory:
            raise OptionError(f"language={language!r} requires `source` to be a model directory.")
        embedding_store.validate_language_available(
            model_directory, language, _load_source_spec(model_directory), replace=replace_language
        )
    if output is not None:
        _validate_output(output, [source, target, dictionary, test])
    source_vectors, target_vectors = (
        _resolve_source_vectors(source, options, limit, progress),
        _resolve_vectors(target, limit, progress),
    )
    training_dictionary, test_dictionary = (
        _resolve_dictionary(word_pairs, source_vectors, target_vectors, encoding, progress)
        for word_pairs in (dictionary, test)
    )
    mapping = map_vectors(
        source_vectors, target_vectors, training_dictionary, test_dictionary, options, progress
    )
    if output is not None:
        write_vectors(mapping.vectors, output)
    if model_directory and language:
        add_language(model_directory, language, mapping.vectors, replace_language=replace_language)
    return mapping


def add_language(
    model: StrPath,
    language: str,
    vectors: Vectors | StrPath,
    *,
    replace_language: bool = False,
    progress: Progress = NULL_PROGRESS,
) -> None:
    """Add mapped `vectors` to the model directory `model` under the code `language`.

    The vectors must be in the space that the model was trained on. `replace_language` permits
    overwriting an existing table. Counts of skipped rows are logged to `progress`.
    """
    from polyspan.vectors import embedding_store

    source_spec = _load_source_spec(Path(model))
    embedding_store.validate_language_available(
        Path(model), language, source_spec, replace=replace_language
    )
    table = _resolve_vectors(vectors, None, progress)
    embedding_store.validate_embedding_space(table, source_spec)
    embedding_store.store_table(Path(model), language, table)


def evaluate_vectors(
    vectors: Vectors | StrPath,
    *,
    similarity: Iterable[StrPath] = (),
    analogies: Iterable[StrPath] = (),
    source: Vectors | StrPath | None = None,
    dictionary: WordPairs | None = None,
    encoding: str | None = None,
    limit: int | None = DEFAULT_MAX_WORDS,
    progress: Progress = NULL_PROGRESS,
) -> dict[str, IntrinsicScore]:
    """Score `vectors` on the `similarity` and `analogies` files, and return the scores by path.

    With `source` and `dictionary`, the key "translation" has the precision at 1 of mapped vectors.
    `encoding` is the codec of the test files, `limit` is the number of words read from each vector
    file, and `progress` receives status messages.
    """
    import numpy as np

    from polyspan.vectors import intrinsic_evaluation

    if (source is None) != (dictionary is None):
        raise OptionError("Evaluating word translation requires both `source` and `dictionary`.")
    ratings = {
        str(path): intrinsic_evaluation.read_similarities(Path(path), encoding)
        for path in similarity
    }
    questions = {
        str(path): intrinsic_evaluation.read_analogies(Path(path), encoding) for path in analogies
    }
    table = _resolve_vectors(vectors, limit, progress)
    scores = {
        name: intrinsic_evaluation.evaluate_similarity(table, file_ratings)
        for name, file_ratings in ratings.items()
    }
    scores |= {
        name: intrinsic_evaluation.evaluate_analogies(table, file_questions)
        for name, file_questions in questions.items()
    }
    if source is not None:
        source_vectors = _resolve_source_vectors(source, _DEFAULT_MAPPING_OPTIONS, limit, progress)
        if source_vectors.width != table.width:
            raise OptionError(
                f"{table.name} and {source_vectors.name} differ in width. Map them first."
            )
        if test_dictionary := _resolve_dictionary(
            dictionary, source_vectors, table, encoding, progress
        ):
            mapped = table.matrix[np.unique(test_dictionary.pairs[:, 0])]
            scores["translation"] = intrinsic_evaluation.evaluate_translation(
                mapped, test_dictionary.pairs, source_vectors, test_dictionary.target_word_count
            )
    return scores


def sweep_dictionary(
    model: StrPath,
    target: Vectors | StrPath,
    dictionary: WordPairs,
    dev: DataSource,
    *,
    sizes: Sequence[int] = DEFAULT_SWEEP_SIZES,
    plot: StrPath | None = None,
    options: MappingOptions = _DEFAULT_MAPPING_OPTIONS,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    limit: int | None = DEFAULT_MAX_WORDS,
    progress: Progress = NULL_PROGRESS,
) -> list[SweepPoint]:
    """Return the F1 of `model` on the target-language `dev` data for each dictionary size.

    For each of `sizes`, `target` is mapped with `options` and that many words of `dictionary`. The
    curve is drawn to the file `plot` if given. `reading` configures the parsing of `dev` and the
    dictionary's encoding, `limit` is the number of words read from each vector file, and `progress`
    receives status messages.
    """
    from polyspan.jobs.dictionary_sweep import run_dictionary_sweep
    from polyspan.rendering.plots import plot_sweep, validate_plot_path

    if options.method == "unsupervised":
        raise OptionError(
            "The unsupervised mapping uses no dictionary. Set method to a supervised one."
        )
    if plot is not None:
        validate_plot_path(_validate_output(plot, [target, dictionary]))
    _load_source_spec(Path(model))
    documents = list(read_annotated_documents(dev, DocumentReader(reading)))
    source_vectors, target_vectors = (
        _resolve_source_vectors(model, options, limit, progress),
        _resolve_vectors(target, limit, progress),
    )
    training_dictionary = _resolve_dictionary(
        dictionary, source_vectors, target_vectors, reading.encoding, progress
    )
    assert training_dictionary is not None
    points = list(
        run_dictionary_sweep(
            Path(model),
            source_vectors,
            target_vectors,
            training_dictionary,
            documents,
            sizes,
            options,
            progress,
        )
    )
    if plot is not None:
        plot_sweep(
            {target_vectors.name: [(point.words, point.f1 or 0) for point in points]}, Path(plot)
        )
    return points


def _validate_output(output: StrPath, inputs: Iterable[object]) -> Path:
    """Return `output` as a path. Raise OptionError for a bad suffix or if it is among `inputs`."""
    from polyspan.core.filesystem import validate_output_path
    from polyspan.vectors.file_formats import validate_vectors_path

    validate_vectors_path(Path(output))
    paths = (Path(item) for item in inputs if isinstance(item, str | PathLike))
    validate_output_path(Path(output), (path for path in paths if path.exists()))
    return Path(output)


def _get_model_directory(source: Vectors | StrPath) -> Path | None:
    """Return `source` as a path if it names a directory, and otherwise None."""
    return Path(source) if isinstance(source, str | PathLike) and Path(source).is_dir() else None


def _load_source_spec(model_directory: Path) -> SourceVectorsSpec:
    """Return the spec of the vectors that the model in `model_directory` was trained on."""
    from polyspan.storage.saved_model import load_saved_model
    from polyspan.vectors.embedding_store import get_source_vectors_spec

    return get_source_vectors_spec(load_saved_model(model_directory).manifest)


def _resolve_vectors(vectors: Vectors | StrPath, limit: int | None, progress: Progress) -> Vectors:
    """Return `vectors`, first reading up to `limit` words if it is a path."""
    if isinstance(vectors, str | PathLike):
        return read_vectors(vectors, limit=limit, progress=progress)
    return vectors


def _resolve_source_vectors(
    source: Vectors | StrPath, options: MappingOptions, limit: int | None, progress: Progress
) -> Vectors:
    """Return the vectors of `source`, which for a model directory are its training vectors.

    Raise ModelError if the normalization in `options` conflicts with the model's.
    """
    from polyspan.vectors import embedding_store

    if not (model_directory := _get_model_directory(source)):
        return _resolve_vectors(source, limit, progress)
    source_spec = _load_source_spec(model_directory)
    table = embedding_store.open_tables(model_directory, source_spec)[source_spec.language]
    if (is_normalized := options.requires_unit_length) is not None:
        embedding_store.validate_embedding_space(
            replace(table, belongs_to=replace(table.space, is_normalized=is_normalized)),
            source_spec,
        )
    return table


def _resolve_dictionary(
    word_pairs: WordPairs | None,
    source: Vectors,
    target: Vectors,
    encoding: str | None,
    progress: Progress,
) -> BilingualDictionary | None:
    """Return the dictionary of the `word_pairs` that are in `source` and `target`, or None.

    `word_pairs` is a file in `encoding`, the pairs themselves, or None. A summary is logged to
    `progress`.
    """
    from polyspan.vectors.mapping.dictionary import build_dictionary, read_word_pairs

    if word_pairs is None:
        return None
    if isinstance(word_pairs, str | PathLike):
        name, pairs = str(word_pairs), read_word_pairs(Path(word_pairs), encoding)
    else:
        name, pairs = "The dictionary", list(word_pairs)
    dictionary = build_dictionary(pairs, source, target)
    progress.note(f"{name}: {dictionary.format_summary()}")
    return dictionary
