"""Extraction on a Ray cluster, with the driver reading and writing.

The workers need no shared storage, and a run resumes and reports bad records as a local run does.
Ray retries the shards of a worker that dies.
"""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from polyspan.core.document import Document
from polyspan.core.errors import OptionError, PolyspanError, require_extra, summarize_error
from polyspan.jobs.extraction_task import ExtractionTask

_SHARD_CHARS = 100_000  # a few seconds of work for a core
_DOCUMENT_OVERHEAD_CHARS = 20  # the fixed cost of a document
_SHARDS_PER_CORE = 32  # in a dataset; cores idle at its end, and the driver holds all of it


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to the Ray cluster at `address` for the block, and disconnect afterwards.

    An existing connection is used instead, and stays open. Raise OptionError if connecting fails.
    """
    require_extra("ray", "ray", "pandas", "pyarrow")
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise OptionError(
            f"Cannot join the Ray cluster at {address} ({summarize_error(error)}). Run this on "
            "one of its nodes, with the address that `ray start --head` printed, or with auto."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def process_on_cluster(
    task: ExtractionTask, documents: Iterable[Document], on_done: Callable[[int], None]
) -> Iterator[Document]:
    """Yield the results of `task` for `documents` in order, and pass char counts to `on_done`.

    Each core of the cluster runs a copy of the extractor, which should have a single thread.
    """
    import ray

    pickled_task, shards = pickle.dumps(task), _iter_shards(documents)
    while True:
        core_count = max(1, int(ray.cluster_resources().get("CPU", 1)))
        if not (batch := list(islice(shards, _SHARDS_PER_CORE * core_count))):
            return
        for results in _process_shards(batch, pickled_task):
            yield from results
            on_done(sum(len(document.text) for document in results))


def raise_worker_error[Result](result: Result | PolyspanError) -> Result:
    """Return `result`, or raise it if it is the error that a worker returned."""
    if isinstance(result, PolyspanError):
        raise type(result)(f"On a worker: {result}")
    return result


def _iter_shards(documents: Iterable[Document]) -> Iterator[bytes]:
    """Yield `documents` as pickled lists of about `_SHARD_CHARS` characters."""
    shard, char_count = [], 0
    for document in documents:
        shard.append(document)
        char_count += len(document.text) + _DOCUMENT_OVERHEAD_CHARS
        if char_count >= _SHARD_CHARS:
            yield pickle.dumps(shard)
            shard, char_count = [], 0
    if shard:
        yield pickle.dumps(shard)


def _process_shards(shards: list[bytes], pickled_task: bytes) -> Iterator[list[Document]]:
    """Run `pickled_task` on Ray for each of `shards`, and yield each one's results in order.

    A shard is a pickled list of documents. A worker's PolyspanError is raised here.
    """
    import ray.data

    rows = [{"shard": shard} for shard in shards]
    dataset = ray.data.from_items(rows, override_num_blocks=len(shards))
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    for row in dataset.map(partial(_extract_shard, pickled_task), num_cpus=1).iter_rows():
        yield raise_worker_error(pickle.loads(row["shard"]))


def _extract_shard(pickled_task: bytes, row: dict[str, Any]) -> dict[str, bytes]:
    """On a worker, return a row with the pickled results of the shard in `row`, or the error."""
    try:
        results = list(pickle.loads(pickled_task).process_documents(pickle.loads(row["shard"])))
    except PolyspanError as error:
        return {"shard": pickle.dumps(error)}
    return {"shard": pickle.dumps(results)}
