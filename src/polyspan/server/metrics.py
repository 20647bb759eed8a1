"""The server's Prometheus metrics. No label value comes from a client."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """The collectors of one app, in its `registry`. `count_queued` returns the queue length."""

    def __init__(self, count_queued: Callable[[], int]) -> None:
        """Register the request, latency, document, character and queue metrics in `registry`."""
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "polyspan_requests", "Requests to /extract.", ["status"], registry=registry
        )
        self.seconds = Histogram(
            "polyspan_request_seconds", "Latency of successful requests.", registry=registry
        )
        self.documents = Counter(
            "polyspan_documents", "Documents processed.", ["model"], registry=registry
        )
        self.chars = Counter(
            "polyspan_characters", "Characters processed.", ["model"], registry=registry
        )
        queue_length = Gauge(
            "polyspan_queued_requests", "Queued and running requests.", registry=registry
        )
        queue_length.set_function(count_queued)
