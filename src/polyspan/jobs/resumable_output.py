"""An output that is published atomically, and that an interrupted run can resume."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from polyspan.core.document import Document
from polyspan.core.errors import OptionError
from polyspan.core.filesystem import write_atomically
from polyspan.formats.compressors import COMPRESSORS
from polyspan.formats.file_discovery import PARTIAL_SUFFIX
from polyspan.formats.writers.base import DocumentWriter, encode_text

STATE_FORMAT_VERSION = 1
STATE_FILE = "state.json"
STAGING_NAME = "files"
REPORTS_NAME = "reports"

_DATA_FILE, _LOCK_FILE, _COMPRESSED_FILE = "data", "lock", "whole"
_WORK_FILE_PATTERN = re.compile(r"data|files|reports|lock|\.?state\.json.*|whole")
_CHECKPOINT_INTERVAL_SECONDS = 1.0
_COMPRESSION_LEVEL = 6


class ResumableOutput:
    """Appends the text of `writer` to `data_file`, which is in `work_directory`.

    The state file records how many bytes and documents are committed. They are kept if the state
    has the same `fingerprint`.
    """

    def __init__(
        self,
        work_directory: Path,
        data_file: BinaryIO,
        writer: DocumentWriter,
        fingerprint: str | None,
    ) -> None:
        """Truncate `data_file` to the last checkpoint of the run `fingerprint`, or restart it."""
        self._work_directory, self._data_file, self._writer = work_directory, data_file, writer
        self._identity = {"format": STATE_FORMAT_VERSION, "fingerprint": fingerprint}
        self._state_path = work_directory / STATE_FILE
        self._checkpoint_time = time.monotonic()
        self.document_count = 0
        self.is_restarted = False  # whether the output of a different run was discarded
        state = json.loads(self._state_path.read_bytes()) if self._state_path.exists() else {}
        if (
            fingerprint
            and self._identity.items() <= state.items()
            and state["bytes"] <= data_file.seek(0, os.SEEK_END)
        ):
            self.document_count = state["documents"]
            writer.dropped_counts.update(state["left_out"])
            data_file.truncate(state["bytes"])
        else:
            self.is_restarted = bool(state)
            self._state_path.unlink(missing_ok=True)
            data_file.truncate(0)
            data_file.write(encode_text(writer.format_header()))
            _remove_path(work_directory / STAGING_NAME)
        writer.prepare(work_directory / _DATA_FILE, work_directory / STAGING_NAME)

    def write_document(self, document: Document) -> None:
        """Append `document`. It is committed by the next checkpoint."""
        text = self._writer.format_document(document, self.document_count + 1)
        self._data_file.write(encode_text(text))
        self.document_count += 1

    def save_checkpoint(self, *, if_due: bool = False) -> None:
        """Commit the written documents. With `if_due`, do so at most once a second."""
        if if_due and time.monotonic() - self._checkpoint_time < _CHECKPOINT_INTERVAL_SECONDS:
            return
        _sync_file(self._data_file)
        state = self._identity | {
            "documents": self.document_count,
            "bytes": self._data_file.seek(0, os.SEEK_END),
            "left_out": self._writer.dropped_counts,
        }
        with write_atomically(self._state_path) as temporary_path:
            temporary_path.write_text(json.dumps(state), encoding="utf-8")
        self._checkpoint_time = time.monotonic()

    def finalize(self, output_path: Path) -> Path:
        """Complete the output, and return the file or directory to rename to `output_path`."""
        self.save_checkpoint()
        self._data_file.write(encode_text(self._writer.format_footer()))
        _sync_file(self._data_file)
        finished_path = self._writer.finalize(
            self._work_directory / _DATA_FILE, self._work_directory / STAGING_NAME
        )
        compressor = COMPRESSORS.get(output_path.suffix.lower())
        if not compressor or self._writer.is_directory:
            return finished_path
        compressed_path = self._work_directory / _COMPRESSED_FILE
        with finished_path.open("rb") as finished_file, compressed_path.open("wb") as file:
            with compressor.open_writer(file, _COMPRESSION_LEVEL) as compressed_file:
                shutil.copyfileobj(finished_file, compressed_file)
            _sync_file(file)
        return compressed_path


@contextmanager
def open_resumable_output(
    output_path: Path, writer: DocumentWriter, fingerprint: str | None
) -> Iterator[ResumableOutput]:
    """Open an output for `writer`, and publish it at `output_path` if the block does not raise.

    It resumes a run with the same `fingerprint`. If that is None, it always starts from the start.
    """
    with lock_work_directory(output_path, is_resumable=bool(fingerprint)) as work_directory:
        with (work_directory / _DATA_FILE).open("a+b") as data_file:
            output = ResumableOutput(work_directory, data_file, writer, fingerprint)
            yield output
            finished_path = output.finalize(output_path)
        publish_output(finished_path, output_path)


@contextmanager
def lock_work_directory(output_path: Path, *, is_resumable: bool) -> Iterator[Path]:
    """Create and lock the directory in which `output_path` is written until it is complete.

    It is deleted afterwards, unless the block raises, `is_resumable` and there is a state file.
    """
    from filelock import FileLock, Timeout

    directory = output_path.with_name(output_path.name + PARTIAL_SUFFIX)
    if directory.exists() and (
        not directory.is_dir()
        or not all(_WORK_FILE_PATTERN.fullmatch(path.name) for path in directory.iterdir())
    ):
        raise OptionError(f"{directory} is in the way of the unfinished output. Move it.")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK_FILE, blocking=False).acquire()
    except Timeout:
        raise OptionError(
            f"Another run is writing {output_path}. Wait for it, or give another output path."
        ) from None
    try:
        with lock:
            yield directory
        is_resumable = False
    finally:
        if not is_resumable or not (directory / STATE_FILE).exists():
            with suppress(OSError):
                shutil.rmtree(directory)


def publish_output(finished_path: Path, output_path: Path) -> None:
    """Rename `finished_path` to `output_path`, which may be a file or an empty directory."""
    if output_path.is_dir():
        output_path.rmdir()
    elif output_path.exists():
        shutil.copymode(output_path, finished_path)  # a private file stays private
    finished_path.replace(output_path)


def _remove_path(path: Path) -> None:
    """Delete the file or directory tree `path`, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _sync_file(file: BinaryIO) -> None:
    """Flush `file`, and fsync it to disk."""
    file.flush()
    os.fsync(file.fileno())
