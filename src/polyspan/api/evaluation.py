"""The public functions for evaluation: of a model, several seeds, two models, or predictions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyspan.api.documents import load, read, resolve_extractor
from polyspan.api.inputs import (
    DEFAULT_READ_OPTIONS,
    NULL_PROGRESS,
    DataSource,
    StrPath,
    iter_sources,
    read_annotated_documents,
)
from polyspan.config import Precision
from polyspan.core.document import Document
from polyspan.core.errors import DataError, ModelError, OptionError
from polyspan.core.filesystem import validate_output_path
from polyspan.core.progress import Progress
from polyspan.core.schema import Schema
from polyspan.core.skipped_annotations import SkippedAnnotationCounter
from polyspan.formats.input_stream import validate_path_exists
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader
from polyspan.formats.relabeling import collect_labels
from polyspan.scoring.report import Report, score_documents
from polyspan.scoring.seed_reports import SeedReports

if TYPE_CHECKING:
    from polyspan.inference.extractor import Extractor
    from polyspan.scoring.significance import F1Difference


@dataclass(frozen=True)
class Comparison:
    """Two models' reports on the same data, and a significance test of each F1 difference."""

    first: Report
    second: Report
    differences: list[F1Difference]

    def to_json(self) -> dict[str, Any]:
        """Return the differences and both reports as JSON values."""
        reports = {"first": self.first.to_json(), "second": self.second.to_json()}
        return {"differences": list(map(asdict, self.differences)), **reports}


def evaluate(
    model: Extractor | StrPath | None,
    data: DataSource,
    *,
    labels: Collection[str] | None = None,
    report: StrPath | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Report:
    """Compute a model's precision, recall and F1 on annotated data.

    Args:
        model: An extractor, or a model as `load` takes it. None is the built-in model.
        data: The gold data: a file or directory, or an iterable of paths and documents.
        labels: The entity and relation labels to score. The default is all.
        report: The path of an HTML report to write, with confidence intervals, confusion
            matrices and errors in context.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        The scores by task, label and language. Documents without a language are grouped by path.

    Raises:
        DataError: A record is invalid, or there are no annotations to score.
        OptionError: A label is in neither the model nor the data, or `report` is an invalid path.
        ModelError: The model cannot be loaded.
    """
    data = _validate_report_path(report, data)
    extractor = resolve_extractor(model, progress)
    (scores,) = _evaluate_models(
        [extractor], [extractor.schema], data, labels, reading, progress, by_sentence=bool(report)
    )
    if report:
        from polyspan.rendering.evaluation_report import write_evaluation_report

        write_evaluation_report(Path(report), [(extractor.name, scores)])
    return scores


def compare(
    first: Extractor | StrPath | None,
    second: Extractor | StrPath | None,
    data: DataSource,
    *,
    labels: Collection[str] | None = None,
    report: StrPath | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Comparison:
    """Evaluate two models on the same data, with a paired significance test of each F1 difference.

    Args:
        first: An extractor, or a model as `load` takes it. None is the built-in model.
        second: The other model, in the same form.
        data: The gold data: a file or directory, or an iterable of paths and documents.
        labels: The entity and relation labels to score. The default is all.
        report: The path of an HTML report to write, with the sentences where the models differ.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        Both models' reports, and each task's F1 difference with its p-value.

    Raises:
        DataError: A record is invalid, or there are no annotations to score.
        OptionError: A label is in neither a model nor the data, `report` is an invalid path, or
            the models have no task in common.
        ModelError: A model cannot be loaded.
    """
    from polyspan.rendering.evaluation_report import write_evaluation_report
    from polyspan.scoring.significance import compute_f1_differences

    data = _validate_report_path(report, data)
    models = [resolve_extractor(model, progress) for model in (first, second)]
    schemas = [model.schema for model in models]
    first_report, second_report = _evaluate_models(
        models, schemas, data, labels, reading, progress, by_sentence=True
    )
    if not (differences := list(compute_f1_differences(first_report, second_report))):
        raise OptionError("The two models share no task on this data. Evaluate each separately.")
    if report:
        write_evaluation_report(
            Path(report),
            [(models[0].name, first_report), (models[1].name, second_report)],
            differences,
        )
    return Comparison(first_report, second_report, differences)


def evaluate_seeds(
    folder: StrPath,
    data: DataSource,
    *,
    labels: Collection[str] | None = None,
    precision: Precision = "int8",
    threads: int | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> SeedReports:
    """Evaluate each model that `train_seeds` saved.

    Args:
        folder: The directory that `train_seeds` created.
        data: The gold data: a file or directory, or an iterable of paths and documents.
        labels: The entity and relation labels to score. The default is all.
        precision: "int8" (quantized) or "float32".
        threads: The number of CPU threads. The default is all usable cores.
        reading: The options for reading files.
        progress: Receives log messages and progress updates.

    Returns:
        Each model's report, with the mean and standard deviation of their F1.

    Raises:
        DataError: A record is invalid, or there are no annotations to score.
        OptionError: A label is in neither the models nor the data.
        ModelError: `folder` contains no seed models, or one cannot be loaded.
    """
    from polyspan.storage.saved_model import list_seed_directories, load_saved_model

    if not (directories := list_seed_directories(Path(folder))):
        raise ModelError(f"{folder} holds no seeds. Expected a directory from `train --seeds`.")
    schemas = (load_saved_model(directory).manifest.schema for directory in directories)
    models = (
        load(directory, precision=precision, threads=threads, progress=progress)
        for directory in directories
    )
    reports = _evaluate_models(
        models, schemas, data, labels, reading, progress, keep_in_memory=True
    )
    names = (directory.name for directory in directories)
    return SeedReports(dict(zip(names, reports, strict=True)))


def score(
    gold: DataSource,
    predicted: DataSource,
    *,
    labels: Collection[str] | None = None,
    symmetric: Collection[str] = (),
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    progress: Progress = NULL_PROGRESS,
) -> Report:
    """Score stored predictions against gold annotations of the same texts, in the same order.

    Args:
        gold: The gold data: a file or directory, or an iterable of paths and documents.
        predicted: The predictions, in the same form.
        labels: The entity and relation labels to score. The default is all.
        symmetric: The relation labels whose direction is ignored.
        reading: The options for reading files. Its format and text field apply to `gold` only.
        progress: Receives log messages.

    Returns:
        Precision, recall and F1 by task, label and language.

    Raises:
        DataError: A record is invalid, the texts differ, or there are no annotations to score.
        OptionError: A label in `labels` or `symmetric` is in neither `gold` nor `predicted`.
    """
    reader, unusable = DocumentReader(reading), SkippedAnnotationCounter()
    labels, symmetric = _wrap_single_label(labels), _wrap_single_label(symmetric) or ()
    known_labels, relation_labels = set[str](), set[str]()

    def record_labels(documents: Iterable[Document]) -> Iterator[Document]:
        """Yield `documents`, adding their labels to `known_labels` and `relation_labels`."""
        for document in documents:
            known_labels.update(_collect_known_labels(document))
            relation_labels.update(relation.label for relation in document.relations or ())
            relation_labels.update(
                skipped.label for skipped in document.unusable if skipped.kind == "relation"
            )
            yield document

    gold_documents = record_labels(read_annotated_documents(gold, reader))
    predictions = read(predicted, reading=replace(reading, format=None, text_field=None))
    report = score_documents(
        gold_documents, record_labels(predictions), labels, unusable, symmetric
    )
    source = "the gold data nor the predictions"
    _validate_labels("labels", labels or (), known_labels, source)
    _validate_labels("symmetric", symmetric, relation_labels, source)
    reader.log_summary(progress)
    unusable.log_summary(progress, "Not usable; the entities and relations count as misses:")
    return _finalize_report(report)


def _evaluate_models(
    models: Iterable[Extractor],
    schemas: Iterable[Schema],
    data: DataSource,
    labels: Collection[str] | None,
    reading: ReadOptions,
    progress: Progress,
    *,
    by_sentence: bool = False,
    keep_in_memory: bool = False,
) -> list[Report]:
    """Return a report on `data` for each of `models`, which may be loaded lazily.

    `labels` is validated against their `schemas` and the data before any inference. `by_sentence`
    keeps each sentence's outcome. Several models need it or `keep_in_memory`, to reuse the data.
    """
    from polyspan.inference.evaluation import evaluate_documents

    reader, unusable = DocumentReader(reading), SkippedAnnotationCounter()
    gold: Iterable[Document] = read_annotated_documents(data, reader)
    if by_sentence or keep_in_memory:
        gold = list(gold)
    if labels := _wrap_single_label(labels):
        model_labels = {
            label for schema in schemas for label in schema.entity_labels + schema.relation_labels
        }
        if not model_labels.issuperset(labels):
            gold = list(gold)
            known_labels = model_labels.union(*map(_collect_known_labels, gold))
            _validate_labels("labels", labels, known_labels, "the model nor the data")
    reports = [
        evaluate_documents(
            model, gold, labels, None if index else unusable, by_sentence=by_sentence
        )
        for index, model in enumerate(models)
    ]
    reader.log_summary(progress)
    unusable.log_summary(progress, "Beyond the model; the entities and relations count as misses:")
    return list(map(_finalize_report, reports))


def _wrap_single_label(labels: Collection[str] | None) -> Collection[str] | None:
    """Return `labels` in a list if it is a string, and otherwise unchanged."""
    return [labels] if isinstance(labels, str) else labels


def _collect_known_labels(document: Document) -> set[str]:
    """Return the labels that `document` uses, or declares in `covers`."""
    return collect_labels(document).union(document.covers or ())


def _validate_labels(
    parameter_name: str, labels: Collection[str], known_labels: set[str], source: str
) -> None:
    """Raise OptionError if `labels` has a label outside `known_labels`, which are from `source`."""
    if unknown_labels := sorted(set(labels) - known_labels):
        expected = ", ".join(sorted(known_labels - {""})) or "none"
        raise OptionError(
            f"{parameter_name} has {', '.join(map(repr, unknown_labels))}, which is in neither "
            f"{source}. Known labels: {expected}."
        )


def _validate_report_path(report_path: StrPath | None, data: DataSource) -> DataSource:
    """Raise OptionError unless `report_path` is None, or an HTML path that overwrites no input.

    Return a replacement for `data`, which the check may have consumed.
    """
    if report_path is None:
        return data
    if Path(report_path).suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"{report_path}: the report's file name must end in .html.")
    sources: Sequence[Path | Document] = list(iter_sources(data))
    paths = [source for source in sources if isinstance(source, Path)]
    for path in paths:
        validate_path_exists(path)
    validate_output_path(Path(report_path), paths)
    return sources


def _finalize_report(report: Report) -> Report:
    """Exclude unannotated labels from the totals of `report`. Raise DataError if it is empty."""
    report.exclude_unannotated_labels()
    if not report.tasks:
        raise DataError(
            "There is nothing to score: neither side has an annotation of the selected tasks "
            "and labels. Check the data and the labels option."
        )
    return report
