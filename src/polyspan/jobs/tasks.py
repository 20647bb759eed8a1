"""The two corpus jobs: extraction and conversion."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from polyspan.core.document import Document
from polyspan.core.progress import Progress
from polyspan.core.skipped_annotations import SkippedAnnotationCounter
from polyspan.jobs.corpus_job import CorpusJob, DocumentProcessor, Summary
from polyspan.jobs.extraction_task import ExtractionTask, count_unreadable_words
from polyspan.jobs.ray_cluster import connect_to_cluster, process_on_cluster
from polyspan.jobs.ray_parquet import extract_parquet_on_cluster, is_parquet_job

if TYPE_CHECKING:
    from polyspan.inference.extractor import Extractor


def extract_corpus(
    job: CorpusJob,
    extractor: Extractor,
    progress: Progress,
    *,
    given_entities: bool,
    ray: str | None = None,
) -> Summary:
    """Run `job` with `extractor`, locally or on the Ray cluster at the address `ray`.

    With `given_entities`, the input's entities are kept. `progress` receives the warnings.
    """
    task = ExtractionTask(extractor, given_entities)
    # An option that does not fit the model is a single error, not an error in each record.
    task.process_documents([])
    extractor.check(Document("", [], language=job.reader.options.language, place="--language"))
    if not ray:
        _run_extraction(job, task, task.process_documents)
    else:
        with connect_to_cluster(ray):
            if is_parquet_job(job):
                extract_parquet_on_cluster(job, task)
            else:
                _run_extraction(job, task, partial(process_on_cluster, task))
    if word_count := job.summary.unreadable_words:
        progress.note(
            f"Words that the backbone cannot spell, and so are in no entity: {word_count:,}. "
            "`polyspan inspect` shows their scripts."
        )
    return job.summary


def convert_corpus(job: CorpusJob, progress: Progress) -> Summary:
    """Run `job` without changing the documents, and log their skipped annotations to `progress`."""
    skipped_annotations = SkippedAnnotationCounter()

    def pass_through(
        documents: Iterable[Document], on_done: Callable[[int], None]
    ) -> Iterator[Document]:
        """Yield `documents` unchanged, count their skipped annotations and call `on_done`."""
        for document in documents:
            skipped_annotations.add(document.unusable)
            yield document
            on_done(len(document.text))

    summary = job.run(pass_through)
    skipped_annotations.log_summary(progress, "Not usable as entities or relations:")
    return summary


def _run_extraction(job: CorpusJob, task: ExtractionTask, process: DocumentProcessor) -> None:
    """Run `job`, in which `process` applies `task`, and count the unreadable words."""

    def process_and_count(
        documents: Iterable[Document], on_done: Callable[[int], None]
    ) -> Iterator[Document]:
        """Yield the results of `process`, adding their unreadable words to `job.summary`."""
        for result in process(documents, on_done):
            job.summary.unreadable_words += count_unreadable_words(result)
            yield result

    is_accepted = partial(task.is_accepted, on_bad_record=job.report_bad_record)
    job.run(process_and_count, is_accepted=is_accepted, settings=task.settings)
