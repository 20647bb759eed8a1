"""Binding of the listening socket, and the uvicorn server that runs on it."""

import socket
from collections.abc import Mapping

import uvicorn

from polyspan.config import ServerOptions
from polyspan.core.errors import OptionError
from polyspan.core.progress import Progress
from polyspan.inference.extractor import Extractor
from polyspan.inference.gazetteer import Gazetteer
from polyspan.server.admission import is_loopback
from polyspan.server.app import create_app
from polyspan.server.protocol import TimeoutProtocol


def open_listener(options: ServerOptions) -> socket.socket:
    """Return a socket that listens on the host and port in `options`.

    Raise OptionError if the address is unavailable, or is not loopback and there is no token.
    """
    host, port = options.host, options.port
    if not options.token and not is_loopback(host):
        raise OptionError(
            f"host={host!r} exposes the server to other machines. Set POLYSPAN_TOKEN to a long "
            "random secret, or omit the host."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OptionError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Choose another port or host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def run_server(
    listener: socket.socket,
    models: Mapping[str, Extractor],
    options: ServerOptions,
    progress: Progress,
    gazetteer: Gazetteer | None = None,
) -> None:
    """Serve `models` on `listener` until SIGTERM or Ctrl+C, then finish the requests in flight.

    `options` and `gazetteer` are as in `create_app`. The address is logged to `progress`.
    """
    # No access log: a client may put text into a URL.
    config = uvicorn.Config(
        create_app(models, options, gazetteer),
        http=TimeoutProtocol,
        ws="none",
        log_level="warning",
        access_log=False,
    )
    host, port = listener.getsockname()[:2]
    address = f"[{host}]" if ":" in host else host
    progress.note(f"Serving {', '.join(models)} at http://{address}:{port}")
    uvicorn.Server(config).run([listener])
