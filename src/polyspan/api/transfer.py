"""The public functions for cross-lingual transfer: adaptation and language embeddings."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from polyspan.api.inputs import (
    DEFAULT_READ_OPTIONS,
    NULL_PROGRESS,
    DataSource,
    StrPath,
    read_documents_with_corpus,
)
from polyspan.config import AdaptOptions, LanguageOptions
from polyspan.core.progress import Progress
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader

if TYPE_CHECKING:
    from polyspan.storage.language_embeddings import LanguageEmbeddings
    from polyspan.text.word_alignment import WordAlignment


def adapt(
    model: StrPath | None,
    text: DataSource,
    output: StrPath,
    *,
    options: AdaptOptions | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> dict[str, int]:
    """Self-train a model on unlabeled text, and distill it into a faster student.

    The same call resumes an interrupted run.

    Args:
        model: The teacher: a model directory, a Hub name, or None for the built-in model.
        text: The unlabeled text: a file or directory, or an iterable of paths and documents.
        output: The model directory to create.
        options: The self-training and distillation hyperparameters.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        The number of words used, by language.

    Raises:
        DataError: `text` cannot be read, or is too short.
        OptionError: `options` is incompatible with `model`.
        ModelError: `model` cannot be loaded, or `output` already exists.
        TrainingError: Training diverged.
        MissingExtraError: The train extra is not installed.
    """
    from polyspan.adaptation.self_training import adapt_model
    from polyspan.storage.model_lookup import resolve_model_directory

    reader = DocumentReader(reading)
    model_directory = resolve_model_directory(model)
    texts = read_documents_with_corpus(text, reader)
    word_counts = adapt_model(
        model_directory, texts, Path(output), options or AdaptOptions(), progress
    )
    reader.log_summary(progress)
    return word_counts


def train_languages(
    files: Iterable[StrPath],
    output: StrPath,
    *,
    options: LanguageOptions | None = None,
    encoding: str | None = None,
    progress: Progress = NULL_PROGRESS,
) -> LanguageEmbeddings:
    """Pretrain language embeddings and their adapter generator on parallel text.

    The same call resumes an interrupted run.

    Args:
        files: Line-aligned text files that are named by language, such as en.txt and de.txt.
        output: The directory to create. Pass it to training as `ModelConfig.languages`.
        options: The backbone, embedding width and hyperparameters.
        encoding: The codec of `files`. The default is UTF-8.
        progress: Receives log messages and progress updates.

    Returns:
        The embeddings, and the F1 of translation pair classification on held-out pairs.

    Raises:
        DataError: `files` cannot be read or are not parallel.
        ModelError: `output` already exists, or the backbone cannot be loaded.
        MissingExtraError: The train extra is not installed.
    """
    from polyspan.formats.readers.parallel_text import read_parallel_corpora

    paths = map(Path, [files] if isinstance(files, str | PathLike) else files)
    corpora = read_parallel_corpora(paths, encoding)
    from polyspan.language_embeddings.pretraining import train_language_embeddings

    return train_language_embeddings(corpora, Path(output), options or LanguageOptions(), progress)


def read_languages(folder: StrPath) -> LanguageEmbeddings:
    """Return the language embeddings that `train_languages` saved in the directory `folder`.

    Raises:
        ModelError: `folder` does not contain valid language embeddings.
    """
    from polyspan.storage import language_embeddings

    return language_embeddings.load_language_embeddings(Path(folder))


def plot_languages(folder: StrPath, output: StrPath) -> None:
    """Plot the pairwise cosine similarities of language embeddings as a heat map.

    Args:
        folder: The directory that `train_languages` created.
        output: The path of the PNG, SVG or PDF file to write.

    Raises:
        ModelError: `folder` does not contain valid language embeddings.
        OptionError: `output` has an unsupported suffix.
        MissingExtraError: The plot extra is not installed.
    """
    from polyspan.rendering.plots import plot_similarity_matrix, validate_plot_path

    validate_plot_path(Path(output))
    languages = read_languages(folder)
    codes = list(languages.embeddings)
    plot_similarity_matrix(languages.similarities(), codes, codes, Path(output))


def align(
    first: str,
    second: str,
    *,
    backbone: str | None = None,
    depth: int | None = None,
    plot: StrPath | None = None,
) -> WordAlignment:
    """Align each word of a sentence with the most similar word of its translation.

    Similarity is the cosine of the words' contextual embeddings.

    Args:
        first: The sentence.
        second: Its translation.
        backbone: The encoder's Hub name or directory. The default is the default backbone.
        depth: The number of encoder layers to run. The default is two thirds of them.
        plot: The path of a PNG, SVG or PDF file to write a heat map to.

    Returns:
        The words of both sentences, their cosine matrix and the aligned pairs.

    Raises:
        DataError: A sentence is empty or too long.
        OptionError: `depth` or the suffix of `plot` is invalid.
        ModelError: The backbone cannot be loaded.
        MissingExtraError: The train extra, or for `plot` the plot extra, is not installed.
    """
    from polyspan.rendering.plots import plot_similarity_matrix, validate_plot_path

    if plot is not None:
        validate_plot_path(Path(plot))
    from polyspan.language_embeddings.alignment import align_words

    alignment = align_words(first, second, backbone, depth)
    if plot is not None:
        plot_similarity_matrix(
            alignment.cosines, alignment.first, alignment.second, Path(plot), marked=True
        )
    return alignment
