"""Conversion of uploaded files to JSON records, each in a limited subprocess."""

import asyncio
import json
import os
import re
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory

from fastapi import HTTPException

from polyspan.server import upload_worker
from polyspan.server.upload_worker import UploadJob, UploadReport

_MAX_PROCESS_COUNT = 2
_MAX_MEMORY_BYTES = 2_000_000_000
_TIMEOUT_SECONDS = 60
_OPTION_FLAG_PATTERN = re.compile(r"--(text-field|encoding)\b")


class UploadConverter:
    """Converts files whose records take at most `max_record_bytes`. Use it from the event loop."""

    def __init__(self, max_record_bytes: int) -> None:
        self._max_record_bytes = max_record_bytes
        self._process_slots = asyncio.Semaphore(_MAX_PROCESS_COUNT)

    async def convert_file(
        self, data: bytes, filename: str, text_field: str | None, encoding: str | None
    ) -> tuple[bytes, list[str]]:
        """Return the records of the file `data` as a JSON list, and a message per skipped part.

        `filename` selects the format. `text_field` and `encoding` are as in `ReadOptions`. Raise
        HTTPException if the file is unreadable or exceeds a limit. Cancellation kills the parser.
        """
        job = UploadJob(filename, text_field, encoding, self._max_record_bytes, _MAX_MEMORY_BYTES)
        async with self._process_slots:
            try:
                output = await _run_worker(json.dumps(job).encode() + b"\n" + data)
            except TimeoutError:
                raise HTTPException(
                    413,
                    f"{filename}: reading it took over {_TIMEOUT_SECONDS} seconds. Split the "
                    "file, or use `polyspan extract`.",
                ) from None
        if output is None:
            raise HTTPException(
                422,
                f"{filename}: the parser crashed or ran out of memory. Export the file again, or "
                "use `polyspan extract` to see the cause.",
            )
        report_line, _, content = output.partition(b"\n")
        report = UploadReport(*json.loads(report_line))
        messages = [_translate_message(message, filename) for message in report.messages]
        if report.status != 200:
            raise HTTPException(report.status, messages[0])
        return content, messages


async def _run_worker(worker_input: bytes) -> bytes | None:
    """Run `upload_worker` in a subprocess on `worker_input`, and return its stdout.

    Return None if it crashes. After `_TIMEOUT_SECONDS`, kill it and raise TimeoutError.
    """
    # This process owns the temporary directory, so that a killed worker leaves no files.
    directory = TemporaryDirectory(prefix="polyspan-")
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", upload_worker.__name__),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,  # a traceback may quote the file
            env=_build_worker_environment(directory.name),
            start_new_session=True,  # Ctrl+C lets requests in flight finish
        )
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                output, _ = await process.communicate(worker_input)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    finally:
        await asyncio.to_thread(directory.cleanup)
    return None if process.returncode else output


def _build_worker_environment(temporary_directory: str) -> dict[str, str]:
    """Return this process's environment variables for the upload subprocess, without the token.

    They also select `temporary_directory`, the current `sys.path` and single-threaded BLAS.
    """
    environment = {name: value for name, value in os.environ.items() if name != "POLYSPAN_TOKEN"}
    return environment | {
        "TMPDIR": temporary_directory,
        "PYTHONPATH": os.pathsep.join(sys.path),  # an application may have extended it
        "OMP_NUM_THREADS": "1",  # the buffers of idle threads would count as memory
        "OPENBLAS_NUM_THREADS": "1",
    }


def _translate_message(message: str, filename: str) -> str:
    """Return `message` as valid Unicode, with query parameters in place of command-line flags.

    `filename` is prepended if the message has no location.
    """
    if message.startswith(":"):  # an error of the whole upload has an empty location
        message = filename + message
    message = _OPTION_FLAG_PATTERN.sub(
        lambda match: f"the query parameter {match[1].replace('-', '_')}", message
    )
    return message.encode(errors="replace").decode()
