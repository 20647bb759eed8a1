"""The subprocess that converts an uploaded file on stdin to JSON records on stdout.

A small file can take a parser minutes or gigabytes, or crash it. Unlike a thread, a process can be
limited and killed. The first line of stdin is the `UploadJob` in JSON, and the first line of
stdout is the `UploadReport`.
"""

import json
import sys
from contextlib import redirect_stdout, suppress
from typing import NamedTuple

from polyspan.core.errors import DataError, PolyspanError
from polyspan.formats.jsonl import format_json, to_record
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import read_file_bytes

_MAX_REPORTED_ERRORS = 100


class UploadJob(NamedTuple):
    """How to read a file, and the limits on its records' JSON and on the process's memory."""

    filename: str
    text_field: str | None
    encoding: str | None
    max_record_bytes: int
    max_memory_bytes: int


class UploadReport(NamedTuple):
    """An HTTP `status`, with the cause of a failure or of each skipped part in `messages`."""

    status: int
    messages: list[str]


def convert_file(data: bytes, job: UploadJob) -> tuple[UploadReport, bytes]:
    """Parse the file `data` with `job`'s options, and return a report and a JSON list of records.

    On a failure or past a limit of `job`, the report has status 422 or 413, and the bytes are
    empty.
    """
    messages: list[str] = []
    records: list[bytes] = []
    error_count = byte_count = 0

    def record_error(error: DataError) -> None:
        """Count `error`, and keep its message if it is among the first `_MAX_REPORTED_ERRORS`."""
        nonlocal error_count
        error_count += 1
        if error_count <= _MAX_REPORTED_ERRORS:
            messages.append(str(error))

    try:
        options = ReadOptions(text_field=job.text_field, encoding=job.encoding)
        for document in read_file_bytes(data, job.filename, options, record_error):
            records.append(format_json(to_record(document)).encode())
            byte_count += len(records[-1]) + 1
            if byte_count > job.max_record_bytes:
                message = (
                    f"{job.filename}: its text, as JSON records, is over the limit of "
                    f"{job.max_record_bytes:,} bytes. Split the file, or start the server with a "
                    "larger --max-body-bytes."
                )
                return UploadReport(413, [message]), b""
    except PolyspanError as error:
        return UploadReport(422, [str(error)]), b""
    except MemoryError:
        records.clear()
        message = (
            f"{job.filename}: reading it takes over {job.max_memory_bytes:,} bytes of memory. "
            "Split the file, or use `polyspan extract`."
        )
        return UploadReport(413, [message]), b""
    if messages and not records:
        return UploadReport(422, messages[:1]), b""
    if error_count > len(messages):
        messages.append(f"Further skipped parts: {error_count - len(messages):,}.")
    return UploadReport(200, messages), b"[%b]" % b",".join(records)


def main() -> None:
    """Convert the file on stdin under a memory limit, and write report and records to stdout."""
    job = UploadJob(*json.loads(sys.stdin.buffer.readline()))
    if sys.platform == "linux":  # other systems do not apply this limit to memory maps
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would contain the file
        with suppress(ValueError):  # the inherited limit is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (job.max_memory_bytes, job.max_memory_bytes))
    with redirect_stdout(sys.stderr):  # a parser may print
        report, content = convert_file(sys.stdin.buffer.read(), job)
    sys.stdout.buffer.write(json.dumps(report).encode() + b"\n" + content)


if __name__ == "__main__":
    main()
