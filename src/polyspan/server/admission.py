"""Authentication, and the limits on request bodies and on the queue."""

import asyncio
import hmac
import ipaddress
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from polyspan.config import ServerOptions
from polyspan.server.scheduler import SMALL_JOB_BYTES

# Two byte budgets, as multiples of max_body_bytes: for complete bodies, and for partial ones.
_QUEUED_BODY_COUNT = 4
_UPLOADING_BODY_COUNT = 16
_EXEMPT_BODY_BYTES = 16_384  # neither budget refuses a body up to this size
_BODY_TIMEOUT_SECONDS = 30
# A PDF or DOCX file is mostly fonts and images. Its size limit is this multiple of max_body_bytes,
# and it is charged to the budgets at its size divided by the same factor.
_FILE_SIZE_FACTOR = 20
_FILE_TIMEOUT_SECONDS = 120
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def validate_query(
    request: Request, parameter_names: Sequence[str], repeatable_names: Collection[str] = ()
) -> None:
    """Raise 422 if a query parameter of `request` is not in `parameter_names`, or is repeated.

    Those in `repeatable_names` may be repeated.
    """
    for name in request.query_params:
        if name not in parameter_names:
            expected = ", ".join(parameter_names) or "none"
            raise HTTPException(422, f"Unknown query parameter {name!r:.60}. Expected: {expected}.")
        if name not in repeatable_names and len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"The query parameter {name!r} is repeated. Send it once.")


class AdmissionController:
    """Enforces the token and the limits in `options`. Use it only from the event loop."""

    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self.request_count = self._queued_bytes = 0
        self._uploads: dict[asyncio.Timeout, int] = {}  # bytes charged, oldest upload first

    def authorize_request(self, request: Request) -> None:
        """Raise 401 if `request` lacks the token, or 403 if none is set and it is not local."""
        headers = request.headers
        if token := self._options.token:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(credentials.strip().encode("latin-1"), token.encode())
            if scheme.lower() != "bearer" or not is_valid:
                detail = "This server requires a token. Send it as `Authorization: Bearer TOKEN`."
                raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
            return
        # Any web page can make its visitor's browser call this machine's loopback.
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        is_local = is_loopback(_parse_host_name(host)) and origin in (None, f"http://{host}")
        if not is_local or any(name in headers for name in _PROXY_HEADERS):
            raise HTTPException(
                403,
                "Without a token, this server accepts only same-origin requests to localhost. "
                "For a proxy, start it with POLYSPAN_TOKEN set.",
            )

    @contextmanager
    def reserve_queue_slot(self, byte_count: int, *, is_file: bool = False) -> Iterator[None]:
        """Count a complete body of `byte_count` bytes as queued, or raise 503.

        `is_file` means that the body is an uploaded file, which is charged less.
        """
        charged_bytes = _get_charged_bytes(byte_count, is_file)
        self._check_capacity(charged_bytes)
        self.request_count += 1
        self._queued_bytes += charged_bytes
        try:
            yield
        finally:
            self.request_count -= 1
            self._queued_bytes -= charged_bytes

    async def read_body(self, request: Request, *, is_file: bool = False) -> bytes:
        """Read and return the body of `request`, without holding a queue slot.

        Raise 413 if it is too large, 408 if it times out, or 503 if the server is overloaded.
        `is_file` selects the higher limits of an uploaded file.
        """
        declared_bytes = int(request.headers.get("content-length", 0))
        self._check_size(declared_bytes, is_file)
        self._check_capacity(_get_charged_bytes(declared_bytes, is_file))
        timeout_seconds = _FILE_TIMEOUT_SECONDS if is_file else _BODY_TIMEOUT_SECONDS
        body, timeout = bytearray(), asyncio.timeout(timeout_seconds)
        deadline = timeout.when()
        try:
            async with timeout:
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body), is_file)
                    if len(body) > _EXEMPT_BODY_BYTES and timeout.when() == deadline:
                        self._uploads[timeout] = _get_charged_bytes(len(body), is_file)
                        self._evict_oldest_uploads()
        except TimeoutError:
            if timeout.when() != deadline:
                raise _create_overload_error("Too many bodies are being uploaded.") from None
            detail = f"The body did not arrive within {timeout_seconds} seconds. Resend it."
            raise HTTPException(408, detail) from None
        finally:
            self._uploads.pop(timeout, None)
        return bytes(body)

    def _evict_oldest_uploads(self) -> None:
        """Expire the oldest uploads while over budget, so that stalled ones block no new one."""
        while sum(self._uploads.values()) > _UPLOADING_BODY_COUNT * self._options.max_body_bytes:
            del self._uploads[timeout := next(iter(self._uploads))]
            if not timeout.expired():
                timeout.reschedule(0)

    def _check_capacity(self, byte_count: int) -> None:
        """Raise 503 if the queue has no room for a request of `byte_count` bytes."""
        slot_count = self._options.max_queue
        if byte_count > SMALL_JOB_BYTES:
            slot_count -= slot_count // 8  # reserved for small requests
        free_bytes = _QUEUED_BODY_COUNT * self._options.max_body_bytes - self._queued_bytes
        if self.request_count >= slot_count or byte_count > max(free_bytes, _EXEMPT_BODY_BYTES):
            raise _create_overload_error("The queue is full.")

    def _check_size(self, byte_count: int, is_file: bool) -> None:
        """Raise 413 if `byte_count` is over the limit for a JSON body or, if `is_file`, a file."""
        limit = self._options.max_body_bytes * (_FILE_SIZE_FACTOR if is_file else 1)
        if byte_count > limit:
            raise HTTPException(
                413,
                f"The {'file' if is_file else 'body'} is over the limit of {limit:,} bytes. Split "
                "it, or start the server with a larger --max-body-bytes.",
            )


def _get_charged_bytes(byte_count: int, is_file: bool) -> int:
    """Return the size that a body of `byte_count` bytes has in the queue and upload budgets.

    That is `byte_count` itself or, if `is_file`, a fraction of it that exceeds `SMALL_JOB_BYTES`.
    """
    if not is_file:
        return byte_count
    # No file counts as a small request, since reading any takes a process.
    return max(byte_count // _FILE_SIZE_FACTOR, SMALL_JOB_BYTES + 1)


def _create_overload_error(cause: str) -> HTTPException:
    """Return a 503 error with the message `cause` and a Retry-After header."""
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


def _parse_host_name(header: str) -> str:
    """Return the host name in the Host header `header`, or an empty string if it is invalid."""
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
