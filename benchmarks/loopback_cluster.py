"""Starts a local Ray cluster that uses only the loopback interface."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def start_two_nodes() -> Iterator[str]:
    """Start a Ray cluster of two one-core nodes, yield its address, and shut it down on exit."""
    with patch.dict(os.environ, _ENVIRONMENT):
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        node_options = {
            "num_cpus": 1,
            "object_store_memory": 200 * 2**20,
            "node_ip_address": "127.0.0.1",
        }
        # The API server queries cloud metadata even without a dashboard or usage statistics.
        with patch.object(Node, "start_api_server"):
            cluster = Cluster(
                initialize_head=True, head_node_args=node_options | {"include_dashboard": False}
            )
        try:
            cluster.add_node(**node_options)
            yield cluster.address
        finally:
            cluster.shutdown()
