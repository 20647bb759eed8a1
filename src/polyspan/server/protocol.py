"""Connection limits that uvicorn lacks.

Its `timeout_keep_alive` starts only after a response, and any received byte cancels it. Its
httptools protocol does not limit the size of headers.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 65_536


class TimeoutProtocol(HttpToolsProtocol):
    """Closes a connection that neither completes a request's headers nor reads its response."""

    timeout_seconds: float = 10
    _timer: asyncio.TimerHandle | None = None
    _header_byte_count: int | None = None  # None unless the parser is inside the headers

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the timeout for the first request on `transport`."""
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the timeout. `exc` is the cause of the disconnection, if any."""
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, and answer 400 if it leaves oversized headers incomplete."""
        if self._header_byte_count is not None:
            self._header_byte_count += len(data)
        super().data_received(data)
        if (self._header_byte_count or 0) > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers exceed {_MAX_HEADER_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        """Start counting header bytes."""
        self._header_byte_count = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        """Cancel the timeout: the application limits the time for the body."""
        self._header_byte_count = None
        super().on_headers_complete()
        self._cancel_timer()

    def on_response_complete(self) -> None:
        """Start the timeout for the next request, unless one is already pipelined."""
        if not self.pipeline:
            self._start_timer()
        super().on_response_complete()

    def _start_timer(self) -> None:
        """Restart the timeout, and record the send buffer's current size for `_on_timeout`."""
        self._cancel_timer()
        unsent_bytes = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(self.timeout_seconds, self._on_timeout, unsent_bytes)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _on_timeout(self, previous_unsent_bytes: int) -> None:
        """Abort the connection, or restart the timeout if the client is still reading.

        It is reading if the send buffer has shrunk below `previous_unsent_bytes`.
        """
        if self.transport.get_write_buffer_size() < previous_unsent_bytes:
            self._start_timer()  # the client is still downloading the response
        else:
            self.transport.abort()
