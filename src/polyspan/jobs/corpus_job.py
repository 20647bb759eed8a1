"""Streaming a corpus from files to an output, skipping bad records and resuming if interrupted."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError, OutputError
from polyspan.core.filesystem import validate_output_path
from polyspan.core.progress import Progress
from polyspan.formats.file_discovery import find_standoff_pair
from polyspan.formats.input_stream import STDIN_PATH, strip_compression_suffix
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader
from polyspan.formats.table import OutputFormat, select_output_format
from polyspan.jobs.resumable_output import open_resumable_output

DocumentProcessor = Callable[[Iterable[Document], Callable[[int], None]], Iterable[Document]]
"""Yields a result for each document, in order, and calls back with each finished char count."""


@dataclass
class Summary:
    """The counts of a finished corpus job."""

    documents: int = 0
    bad_records: int = 0  # each was logged to `progress`
    left_out: Counter[str] = field(default_factory=Counter)  # what the output cannot represent
    unreadable_words: int = 0  # that the backbone cannot tokenize, in the documents of this run


class CorpusJob:
    """Reads `inputs` with `read_options`, and writes results to `output` in the format `to`.

    The constructor validates the inputs and the output, so that a mistake is reported before the
    slow work. Without `overwrite`, an existing output file is an error.
    """

    def __init__(
        self,
        inputs: Iterable[Path | Document],
        output: Path | TextIO,
        to: OutputFormat | None,
        read_options: ReadOptions,
        progress: Progress,
        *,
        overwrite: bool = True,
    ) -> None:
        """List the input files, validate `output` against them, and create the writer."""
        self.output = output
        self.output_format = select_output_format(output if isinstance(output, Path) else None, to)
        self.summary = Summary()
        self.progress = progress
        self.reader = DocumentReader(read_options, self.report_bad_record)
        # Paths are listed now. From the first document on, the inputs may be an endless stream.
        self.input_paths: list[Path] = []
        self._input_stream: Iterable[Path | Document] | None = None
        for source in (sources := self.reader.expand_sources(inputs)):
            if isinstance(source, Document):
                self._input_stream = chain([source], map(self._validate_streamed_source, sources))
                break
            self.input_paths.append(source)
        self._paths_with_texts = [
            path for source in self.input_paths for path in find_standoff_pair(source) or [source]
        ]
        self._total_chars: int | None = None
        self._finished_chars = 0
        writer_class = self.output_format.write
        assert writer_class
        if isinstance(output, Path):
            validate_output_path(
                output, self._paths_with_texts, is_directory=writer_class.is_directory
            )
            if not overwrite and output.is_file():
                raise OptionError(
                    f"{output} exists, and may be meant as an input. Name a new file last, or "
                    "replace it with --overwrite (overwrite=True in Python)."
                )
            self._writer = writer_class(strip_compression_suffix(output).suffix.lower())
        elif writer_class.requires_path:
            raise OptionError(f"{to} cannot be written to a stream. Name the output path with -o.")
        else:
            self._writer = writer_class(color=output.isatty() and not os.environ.get("NO_COLOR"))

    def report_bad_record(self, error: DataError) -> None:
        """Count and log `error`, for which a record was skipped."""
        self.summary.bad_records += 1
        self.progress.note(f"Skipped {error}")

    def run(
        self,
        process: DocumentProcessor,
        *,
        is_accepted: Callable[[Document], bool] = lambda document: True,
        settings: object = None,
    ) -> Summary:
        """Write the results of `process` for the documents that satisfy `is_accepted`.

        `settings` holds, as JSON values, everything else that affects the results. If it is None,
        an interrupted run does not resume.
        """
        sources = chain(self.input_paths, self._input_stream or ())
        documents = filter(is_accepted, self.reader.read_documents(sources))
        if isinstance(self.output, Path):
            self._write_to_path(self.output, documents, process, settings)
        else:
            self._write_to_stream(self.output, process(documents, self._update_progress))
        self.summary.left_out = +self._writer.dropped_counts
        self.reader.log_summary(self.progress)
        for description, count in self.summary.left_out.items():
            self.progress.note(f"Left out of {self.output_format.name}: {description}: {count:,}.")
        return self.summary

    def compute_fingerprint(self, settings: object) -> str | None:
        """Return a digest of `settings`, the options and the input files' sizes and times.

        Return None if `settings` is None, or if the input cannot be read again, as from a pipe.
        """
        if settings is None or self._input_stream:
            return None
        if any(path == STDIN_PATH or not path.is_file() for path in self._paths_with_texts):
            return None
        options = self.reader.options
        option_values = [getattr(options, option.name) for option in fields(options)]
        file_states = (
            (str(path), str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)
            for path in self._paths_with_texts
        )
        digest = hashlib.sha256()
        for value in chain([settings, option_values, self.output_format.name], file_states):
            digest.update(
                json.dumps(value, sort_keys=True, default=_convert_to_json_container).encode()
            )
        return digest.hexdigest()

    def _validate_streamed_source(self, source: Path | Document) -> Path | Document:
        """Return the input `source`, or raise OptionError if the output would overwrite it."""
        if isinstance(source, Path) and isinstance(self.output, Path) and self.output.is_file():
            validate_output_path(self.output, find_standoff_pair(source) or [source])
        return source

    def _write_to_stream(self, stream: TextIO, results: Iterable[Document]) -> None:
        """Write the header, `results` and the footer to `stream`, and count the documents."""
        stream.write(self._writer.format_header())
        for document_number, document in enumerate(results, start=1):
            stream.write(self._writer.format_document(document, document_number))
            self.summary.documents = document_number
        stream.write(self._writer.format_footer())
        stream.flush()

    def _write_to_path(
        self,
        output_path: Path,
        documents: Iterator[Document],
        process: DocumentProcessor,
        settings: object,
    ) -> None:
        """Write the results of `process` for `documents` to `output_path`, atomically.

        The documents that an interrupted run with the same `settings` wrote are skipped. Raise
        DataError if every record is bad, or if input with no text would replace an existing file.
        """
        fingerprint = self.compute_fingerprint(settings)
        if fingerprint:  # reading takes a few thousandths of the time that extraction does
            silent_reader = DocumentReader(self.reader.options, lambda error: None)
            self._total_chars = _count_chars(silent_reader.read_documents(self.input_paths))
        with (
            convert_write_errors(output_path, is_resumable=bool(fingerprint)),
            open_resumable_output(output_path.resolve(), self._writer, fingerprint) as output,
        ):
            if output.document_count:
                self.progress.note(f"Resuming after {output.document_count:,} documents.")
            elif output.is_restarted:
                self.progress.note(
                    "Restarting: the input, the model, an option or polyspan's version has changed "
                    "since the interrupted run."
                )
            self._finished_chars = _count_chars(islice(documents, output.document_count))
            self.summary.documents = output.document_count

            def report_progress(char_count: int) -> None:
                """Save a checkpoint if it is due, and report `char_count` finished characters."""
                output.save_checkpoint(if_due=True)
                self._update_progress(char_count)

            has_text = self._finished_chars > 0  # an empty text file is a blank document
            for document in process(documents, report_progress):
                has_text = has_text or bool(document.text.strip())
                output.write_document(document)
                self.summary.documents += 1
            self.validate_summary(output_path)
            if not has_text and output_path.is_file():
                raise DataError(
                    f"The input has no text, so {output_path} was not replaced. Check the input."
                )

    def validate_summary(self, output_path: Path) -> None:
        """Raise DataError if every record was bad, so that `output_path` is not written."""
        if self.summary.bad_records and not self.summary.documents:
            raise DataError(f"No record could be read, so {output_path} was not written.")

    def _update_progress(self, char_count: int) -> None:
        """Add `char_count` to the finished characters, and report the fraction to `progress`."""
        self._finished_chars += char_count
        fraction = min(1, self._finished_chars / self._total_chars) if self._total_chars else None
        self.progress.advance(fraction, f"{self.summary.documents:,} documents written")


@contextmanager
def convert_write_errors(output_path: Path, *, is_resumable: bool) -> Iterator[None]:
    """Raise an OSError as an OutputError about `output_path`. `is_resumable` selects the remedy."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write {output_path} ({error.strerror or error}). Check the path and the free "
            f"space, and run the same command {'to resume' if is_resumable else 'again'}."
        ) from None


def _count_chars(documents: Iterable[Document]) -> int:
    return sum(len(document.text) for document in documents)


def _convert_to_json_container(collection: Any) -> object:
    """Return a mapping as a dict, and another `collection`, such as a set, as a sorted list."""
    return dict(collection) if isinstance(collection, Mapping) else sorted(collection)
