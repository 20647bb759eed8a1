"""The public functions for loading models, reading documents, extraction and training."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from polyspan.api.inputs import (
    DEFAULT_READ_OPTIONS,
    NULL_PROGRESS,
    DataSource,
    StrPath,
    iter_sources,
    read_annotated_documents,
    read_documents,
)
from polyspan.config import Precision, TrainingOptions
from polyspan.core.document import Document
from polyspan.core.errors import ModelError, require_extra
from polyspan.core.filesystem import validate_output_path
from polyspan.core.progress import Progress
from polyspan.core.skipped_annotations import SkippedAnnotationCounter
from polyspan.formats.input_stream import validate_path_exists
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import BadRecordHandler, DocumentReader
from polyspan.formats.table import OutputFormat
from polyspan.scoring.report import Report
from polyspan.scoring.seed_reports import SeedReports

if TYPE_CHECKING:
    from polyspan.inference.extractor import Extractor
    from polyspan.inference.options import GazetteerSource
    from polyspan.jobs.corpus_job import CorpusJob, Summary
    from polyspan.jobs.corpus_statistics import CorpusStatistics


def load(
    model: StrPath | None = None,
    *,
    precision: Precision = "int8",
    threads: int | None = None,
    device: str = "cpu",
    progress: Progress = NULL_PROGRESS,
) -> Extractor:
    """Load a model for NER and relation extraction.

    Args:
        model: A model directory or a Hugging Face Hub name. None or "builtin" is the built-in
            model.
        precision: "int8" (quantized) or "float32". On a GPU, "int8" selects bfloat16.
        threads: The number of CPU threads. The default is all usable cores.
        device: "cpu", or a PyTorch device such as "cuda" or "mps", which needs the train extra.
        progress: Receives log messages, such as about a first download.

    Returns:
        An extractor. Call it on one text, or pass many texts to its `pipe` method.

    Raises:
        ModelError: The model or its backbone cannot be found or loaded.
        OptionError: `precision`, `threads` or `device` is invalid.
        MissingExtraError: `device` needs the train extra, which is not installed.
    """
    from polyspan.inference.loading import load_extractor
    from polyspan.storage.model_lookup import get_portable_model_name, resolve_model_directory

    model_directory = resolve_model_directory(model)
    if device == "cpu":
        extractor = load_extractor(model_directory, precision, threads, progress)
    else:
        require_extra("train", "torch", "transformers")
        from polyspan.engines.torch import select_device
        from polyspan.inference.torch_loading import load_torch_extractor

        extractor = load_torch_extractor(
            model_directory, select_device(device), progress, allow_bfloat16=precision != "float32"
        )
    name = get_portable_model_name(model, model_directory)
    extractor.opener = partial(load, name, precision=precision, threads=threads, device=device)
    return extractor


def read(
    data: DataSource,
    language: str | None = None,
    *,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    on_bad_record: BadRecordHandler | None = None,
) -> Iterator[Document]:
    """Return a lazy iterator over the documents in `data`, in any supported input format.

    Args:
        data: A file or directory, or an iterable of paths and documents. "-" is standard input.
        language: The language code for documents that have none.
        reading: The options for reading files.
        on_bad_record: Receives the DataError of each invalid record, which is then skipped.

    Raises:
        DataError: A file cannot be read, or a record is invalid and `on_bad_record` is None.
    """
    options = replace(reading, language=language or reading.language)
    return read_documents(data, DocumentReader(options, on_bad_record))


def extract(
    data: DataSource,
    output: StrPath | TextIO,
    *,
    model: Extractor | StrPath | None = None,
    to: OutputFormat | None = None,
    given_entities: bool = False,
    labels: Collection[str] | None = None,
    relation_labels: Collection[str] | None = None,
    threshold: float | None = None,
    gazetteer: GazetteerSource | None = None,
    ray: str | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Summary:
    """Run NER and relation extraction on a corpus, and write the results.

    Invalid records are logged to `progress` and skipped. If a run into a file is interrupted, the
    same call resumes it.

    Args:
        data: A file or directory, or an iterable of paths and documents.
        output: The output path, or a text stream. An existing file is replaced.
        model: An extractor, or a model as `load` takes it. The default is the built-in model.
        to: The output format. The default follows the suffix of `output`, or is "jsonl".
        given_entities: Keep the input's entities, and predict only the relations between them.
        labels: The entity labels to return. The default is all, and an empty collection is none.
            A relation is dropped with either of its entities.
        relation_labels: The relation labels to return, with the same default.
        threshold: The minimum score of a returned entity or relation, from 0 to 1. It replaces
            the model's relation threshold.
        gazetteer: Known names that join the predicted entities: the path of a CSV file of names
            and labels, or a mapping from name to label.
        ray: The address of a Ray cluster to run on, with one model replica per core.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        A summary with the counts of written documents, bad records and dropped annotations.

    Raises:
        DataError: An input is missing, or none of its records can be read.
        OptionError: An option is invalid, a label is unknown, or `output` would overwrite an
            input, the gazetteer or a model.
        ModelError: The model cannot be loaded.
        OutputError: `output` cannot be written.
    """
    from polyspan.jobs.tasks import extract_corpus

    job = _create_corpus_job(data, output, to, reading, progress)
    if isinstance(gazetteer, str | PathLike):
        validate_path_exists(Path(gazetteer))
        if isinstance(output, str | PathLike) and Path(output).is_file():
            validate_output_path(Path(output), [Path(gazetteer)])
    extractor = resolve_extractor(model, progress, threads=1 if ray else None).configure(
        labels=labels, relation_labels=relation_labels, threshold=threshold, gazetteer=gazetteer
    )
    return extract_corpus(job, extractor, progress, given_entities=given_entities, ray=ray)


def convert(
    data: DataSource,
    output: StrPath | TextIO,
    *,
    to: OutputFormat | None = None,
    overwrite: bool = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Summary:
    """Write texts and their annotations in another format. Invalid records are logged and skipped.

    Args:
        data: A file or directory, or an iterable of paths and documents.
        output: The output path, or a text stream.
        to: The output format. The default follows the suffix of `output`, or is "jsonl".
        overwrite: Replace `output` if it is an existing file.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        A summary with the counts of written documents, bad records and dropped annotations.

    Raises:
        DataError: An input is missing, or none of its records can be read.
        OptionError: `to` is invalid, `output` is an input, or it exists and `overwrite` is false.
        OutputError: `output` cannot be written.
    """
    from polyspan.jobs.tasks import convert_corpus

    job = _create_corpus_job(data, output, to, reading, progress, overwrite=overwrite)
    return convert_corpus(job, progress)


def inspect(
    data: DataSource,
    *,
    backbone: str | None = None,
    every_place: bool = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> CorpusStatistics:
    """Compute corpus statistics, and the tokenizer's coverage of each script in the corpus.

    Args:
        data: A file or directory, or an iterable of paths and documents.
        backbone: The Hub name or directory of the backbone whose tokenizer is checked. The default
            is the default backbone.
        every_place: List every skipped annotation, instead of the first few for each cause.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        The counts of documents, words, labels, skipped annotations and bad records, and the
        unknown-piece rate by script.

    Raises:
        DataError: An input is missing or cannot be read.
        ModelError: `backbone` is given and cannot be loaded.
    """
    from polyspan.inference.loading import load_subword_tokenizer
    from polyspan.jobs.corpus_statistics import CorpusStatistics

    statistics = CorpusStatistics(unusable=SkippedAnnotationCounter(keep_all=every_place))
    reader = DocumentReader(reading, lambda error: statistics.bad_records.append(str(error)))
    sample = statistics.add_documents(read_documents(data, reader))
    statistics.formats = reader.formats
    reader.log_summary(progress)
    try:
        statistics.backbone, tokenizer = load_subword_tokenizer(backbone)
        statistics.scripts = sample.compute_coverage(tokenizer)
    except ModelError as error:
        if backbone:
            raise
        progress.note(f"Tokenizer coverage by script was not computed. {error}")
    return statistics


def train(
    data: DataSource,
    output: StrPath,
    *,
    dev: DataSource | None = None,
    options: TrainingOptions | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Report:
    """Train or fine-tune a model on annotated data. The same call resumes an interrupted run.

    Args:
        data: The training set: a file or directory, or an iterable of paths and documents.
        output: The model directory to create.
        dev: The development set, for early stopping and threshold tuning. The default is a tenth
            of `data`.
        options: The model configuration and hyperparameters. The default is `preset("default")`.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        The saved model's precision, recall and F1 on the development set.

    Raises:
        DataError: A record is invalid, or an input has no annotations.
        OptionError: `options` is incompatible with the data or the backbone.
        ModelError: `output` already exists, or the backbone cannot be loaded.
        TrainingError: Training diverged or produced a degenerate model.
        MissingExtraError: The train extra is not installed.
    """
    options = options or TrainingOptions()
    corpora = _read_train_and_dev(data, dev, reading, progress)
    from polyspan.training.run import train_model

    return train_model(*corpora, Path(output), options, progress)


def train_seeds(
    data: DataSource,
    output: StrPath,
    seeds: int,
    *,
    dev: DataSource | None = None,
    options: TrainingOptions | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> SeedReports:
    """Train one model for each of several random seeds, as `train` does.

    Args:
        data: The training set: a file or directory, or an iterable of paths and documents.
        output: The directory to create, with a model directory `seed-N` for each seed N.
        seeds: The number of consecutive seeds, starting at `options.seed`.
        dev: The development set, for early stopping and threshold tuning. The default is a tenth
            of `data`.
        options: The model configuration and hyperparameters. The default is `preset("default")`.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        Each model's scores on the development set, with their mean and standard deviation.

    Raises:
        DataError: A record is invalid, or an input has no annotations.
        OptionError: `options` is incompatible with the data or the backbone.
        ModelError: `output` already exists, or the backbone cannot be loaded.
        TrainingError: Training diverged or produced a degenerate model.
        MissingExtraError: The train extra is not installed.
    """
    options = options or TrainingOptions()
    corpora = _read_train_and_dev(data, dev, reading, progress)
    from polyspan.training.multi_seed import train_models

    return train_models(*corpora, Path(output), seeds, options, progress)


def resolve_extractor(
    model: Extractor | StrPath | None,
    progress: Progress,
    *,
    threads: int | None = None,
    device: str = "cpu",
) -> Extractor:
    """Return `model` if it is an extractor, or else load it with `threads` and `device`."""
    from polyspan.inference.extractor import Extractor

    if isinstance(model, Extractor):
        return model
    return load(model, threads=threads, device=device, progress=progress)


def _read_train_and_dev(
    data: DataSource, dev: DataSource | None, reading: ReadOptions, progress: Progress
) -> tuple[list[Document], list[Document] | None]:
    """Return the annotated documents of `data`, and those of `dev` unless it is None."""
    reader = DocumentReader(reading)
    train_documents = list(read_annotated_documents(data, reader))
    dev_documents = None if dev is None else list(read_annotated_documents(dev, reader))
    reader.log_summary(progress)
    return train_documents, dev_documents


def _create_corpus_job(
    data: DataSource,
    output: StrPath | TextIO,
    to: OutputFormat | None,
    reading: ReadOptions,
    progress: Progress,
    *,
    overwrite: bool = True,
) -> CorpusJob:
    """Create the job that writes `data` to `output`. This validates both before any slow work."""
    from polyspan.jobs.corpus_job import CorpusJob

    target = Path(output) if isinstance(output, str | PathLike) else output
    return CorpusJob(iter_sources(data), target, to, reading, progress, overwrite=overwrite)
