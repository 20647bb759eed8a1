"""The HTTP server and its web page. Requires the `serve` extra."""

from polyspan.core.errors import require_extra

require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
