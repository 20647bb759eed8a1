"""Extraction from Parquet to Parquet on a Ray cluster, with the workers reading and writing.

The driver only reads the files' footers and collects counts, so it does not limit the throughput.
Each shard, a range of rows in a file, gives a part file and a report. The report is written last,
so a shard that has one is complete, and is skipped when a run resumes.
"""

import json
import math
import pickle
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError, PolyspanError
from polyspan.core.filesystem import validate_output_path, write_atomically
from polyspan.formats.compressors import COMPRESSORS
from polyspan.formats.input_stream import open_input_stream
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader
from polyspan.formats.table import select_input_format
from polyspan.formats.writers.parquet import write_parquet
from polyspan.jobs.corpus_job import CorpusJob, convert_write_errors
from polyspan.jobs.extraction_task import ExtractionTask, count_unreadable_words
from polyspan.jobs.ray_cluster import raise_worker_error
from polyspan.jobs.resumable_output import (
    REPORTS_NAME,
    STAGING_NAME,
    STATE_FILE,
    STATE_FORMAT_VERSION,
    lock_work_directory,
    publish_output,
)

# The shards do not depend on the cluster's size, so that a run can resume on another cluster.
_TARGET_SHARD_COUNT = 4096
_MIN_SHARD_BYTES = 200_000  # a few seconds of work for a core
_MAX_SHARD_BYTES = 32_000_000
_MIN_ROW_BYTES = 20  # dictionary encoding can make a row smaller than its cost
_SHARED_STORAGE_REMEDY = (
    "From Parquet to Parquet, every node needs the input and the output under the same paths. Use "
    "shared storage, or write .jsonl, which needs none."
)


@dataclass(frozen=True)
class _Shard:
    input_path: Path  # absolute
    row_range: range | None  # None if the footer is unreadable; the worker then reports the file
    part_path: Path
    report_path: Path


class _Report(TypedDict):
    documents: int
    unreadable_words: int
    bad_records: list[str]
    unseen_labels: list[str]


def is_parquet_job(job: CorpusJob) -> bool:
    """Return whether the output and all inputs of `job` are Parquet files, with no .gz or such."""
    if job.output_format.name != "parquet" or not isinstance(job.output, Path):
        return False
    if any(path.suffix.lower() in COMPRESSORS for path in (job.output, *job.input_paths)):
        return False
    if not job.input_paths or not job.compute_fingerprint(settings=()):  # a pipe, or documents
        return False
    for path in job.input_paths:
        with suppress(DataError), open_input_stream(path) as source:  # a worker reports the error
            if select_input_format(source, job.reader.options).name != "parquet":
                return False
    return True


def extract_parquet_on_cluster(job: CorpusJob, task: ExtractionTask) -> None:
    """Run `task` for `job`, whose output becomes a directory of part files in input order."""
    assert isinstance(job.output, Path)
    output_path = job.output.resolve()
    validate_output_path(job.output, job.input_paths, is_directory=True)
    fingerprint = job.compute_fingerprint([task.settings, _MIN_SHARD_BYTES, "part files"])
    with (
        convert_write_errors(job.output, is_resumable=True),
        lock_work_directory(output_path, is_resumable=True) as work_directory,
    ):
        _prepare_work_directory(work_directory, fingerprint)
        shards = _plan_shards(job.input_paths, work_directory)
        if finished_count := sum(map(_is_finished, shards)):
            job.progress.note(f"Resuming after {finished_count:,} of {len(shards):,} part files.")
        with closing(_run_shards(shards, task, job.reader.options)) as reports:
            for shard_number, report in enumerate(reports, start=1):
                job.summary.documents += report["documents"]
                job.summary.unreadable_words += report["unreadable_words"]
                job.reader.unseen_labels &= set(report["unseen_labels"])
                for message in report["bad_records"]:
                    job.report_bad_record(DataError(message))
                status = f"{job.summary.documents:,} documents written"
                job.progress.advance(shard_number / len(shards), status)
        job.validate_summary(job.output)
        for path in (work_directory / STAGING_NAME).glob(".*"):  # of workers that were killed
            path.unlink()
        publish_output(work_directory / STAGING_NAME, output_path)
    job.reader.log_summary(job.progress)


def _prepare_work_directory(work_directory: Path, fingerprint: str | None) -> None:
    """Create the report and staging directories in `work_directory`, and write the state file.

    Their existing content is deleted unless the previous state has the same `fingerprint`.
    """
    state = json.dumps({"format": STATE_FORMAT_VERSION, "fingerprint": fingerprint})
    state_path = work_directory / STATE_FILE
    is_same_run = state_path.exists() and state_path.read_text(encoding="utf-8") == state
    if not is_same_run:
        state_path.unlink(missing_ok=True)
    for directory in (work_directory / REPORTS_NAME, work_directory / STAGING_NAME):
        if not is_same_run and directory.is_dir():
            shutil.rmtree(directory)
        elif directory.is_file():  # of a local run
            directory.unlink()
        directory.mkdir(exist_ok=True)
    with write_atomically(state_path) as temporary_path:
        temporary_path.write_text(state, encoding="utf-8")


def _plan_shards(input_paths: list[Path], work_directory: Path) -> list[_Shard]:
    """Split the Parquet files `input_paths` into row ranges of similar size in bytes.

    Each file has at least one shard, and each shard its part and report paths in `work_directory`.
    """
    sizes = list(map(_measure_file, input_paths))
    total_bytes = sum(byte_count for _, byte_count in sizes)
    shard_bytes = min(max(total_bytes / _TARGET_SHARD_COUNT, _MIN_SHARD_BYTES), _MAX_SHARD_BYTES)
    shards: list[_Shard] = []
    for path, (row_count, byte_count) in zip(input_paths, sizes, strict=True):
        step = math.ceil(row_count / math.ceil(byte_count / shard_bytes)) if row_count else 1
        row_ranges: list[range | None] = [
            range(start, min(start + step, row_count)) for start in range(0, row_count, step)
        ]
        for row_range in row_ranges or [None]:
            stem = f"part-{len(shards):07}"
            part_path = work_directory / STAGING_NAME / f"{stem}.parquet"
            report_path = work_directory / REPORTS_NAME / f"{stem}.json"
            shards.append(_Shard(path.absolute(), row_range, part_path, report_path))
    return shards


def _measure_file(path: Path) -> tuple[int, int]:
    """Return the row count and the uncompressed size of `path`, or zeros if it is corrupt."""
    import pyarrow
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
    except pyarrow.ArrowException, OSError:
        return 0, 0
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    byte_count = sum(group.total_byte_size for group in groups)
    return metadata.num_rows, max(byte_count, metadata.num_rows * _MIN_ROW_BYTES)


def _is_finished(shard: _Shard) -> bool:
    """Return whether both the part file and the report of `shard` exist."""
    return shard.report_path.exists() and shard.part_path.exists()


def _run_shards(
    shards: list[_Shard], task: ExtractionTask, options: ReadOptions
) -> Generator[_Report]:
    """Submit the unfinished `shards`, and yield the report of every shard in order."""
    import ray

    extract_remotely = ray.remote(num_cpus=1)(_extract_to_part_file)
    pickled_task = ray.put(pickle.dumps(task))
    pending = {
        shard: extract_remotely.remote(shard, pickled_task, options)
        for shard in shards
        if not _is_finished(shard)
    }
    try:
        for shard in shards:
            if shard in pending:
                yield raise_worker_error(ray.get(pending[shard]))
                del pending[shard]
            else:
                yield json.loads(shard.report_path.read_bytes())
    finally:
        for reference in pending.values():
            ray.cancel(reference)


def _extract_to_part_file(
    shard: _Shard, pickled_task: bytes, options: ReadOptions
) -> _Report | PolyspanError:
    """On a worker, write the part file and the report of `shard`. Return the report or an error."""
    report = _Report(documents=0, unreadable_words=0, bad_records=[], unseen_labels=[])

    def report_bad_record(error: DataError) -> None:
        """Append the message of `error` to the bad records of `report`."""
        report["bad_records"].append(str(error))

    def iter_results(task: ExtractionTask) -> Iterator[Document]:
        """Yield `task`'s result for each valid row of the shard, and count it in `report`."""
        documents = reader.read_row_range(shard.input_path, shard.row_range)
        accepted = (item for item in documents if task.is_accepted(item, report_bad_record))
        for result in task.process_documents(accepted):
            report["documents"] += 1
            report["unreadable_words"] += count_unreadable_words(result)
            yield result

    reader = DocumentReader(options, report_bad_record)
    try:
        with convert_write_errors(shard.part_path, is_resumable=True):
            for path in (shard.input_path, shard.part_path.parent):
                if not path.exists():
                    raise OptionError(f"{path} does not exist. {_SHARED_STORAGE_REMEDY}")
            with write_atomically(shard.part_path) as temporary_path:
                write_parquet(iter_results(pickle.loads(pickled_task)), temporary_path)
            report["unseen_labels"] = sorted(reader.unseen_labels)
            with write_atomically(shard.report_path) as temporary_path:
                temporary_path.write_text(json.dumps(report), encoding="utf-8")
    except PolyspanError as error:
        return error
    return report
