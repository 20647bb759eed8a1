"""Exact k-nearest-neighbor search in blocks, without materializing the similarity matrix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyspan.core.threads import count_cores
from polyspan.vectors.jit import jit_kernel
from polyspan.vectors.simd import LANE_COUNT, any_greater, broadcast, load_vector, multiply_add
from polyspan.vectors.table import Matrix

from threadpoolctl import ThreadpoolController  # isort: skip  (jit names the extra if it is missing)

RowIndices = NDArray[np.int64]

CSLS_NEIGHBOR_COUNT = 10

_QUERY_BLOCK_SIZE, _KEY_BLOCK_SIZE = 512, 2048  # a similarity block fits in the CPU cache


class Neighbors(NamedTuple):
    """The `indices` and `scores` [queries, k] of each query's nearest keys, by descending score."""

    indices: RowIndices
    scores: Matrix


def find_nearest_neighbors(
    queries: Matrix, keys: Matrix, k: int, penalties: Matrix | None = None
) -> Neighbors:
    """Return the `k` rows of `keys` [keys, width] nearest to each of `queries` [queries, width].

    The score is the dot product minus the key's entry in `penalties` [keys].
    """
    k = min(k, len(keys))
    indices = np.zeros((len(queries), k), np.int64)
    scores = np.full((len(queries), k), -np.inf, np.float32)
    key_penalties = (
        np.zeros(len(keys), np.float32) if penalties is None else penalties.astype(np.float32)
    )

    def search_query_block(query_start: int) -> None:
        """Fill in `indices` and `scores` for the block of queries that starts at `query_start`."""
        query_slice = slice(query_start, query_start + _QUERY_BLOCK_SIZE)
        for key_start in range(0, len(keys), _KEY_BLOCK_SIZE):
            block = (queries[query_slice] @ keys[key_start : key_start + _KEY_BLOCK_SIZE].T).astype(
                np.float32, copy=False
            )
            _update_top_k(
                block.ravel(),
                key_penalties[key_start : key_start + _KEY_BLOCK_SIZE],
                key_start,
                indices[query_slice],
                scores[query_slice],
            )

    # Each thread multiplies and scans its block, so BLAS threads would only add synchronization.
    with _get_blas_controller().limit(limits=1), ThreadPoolExecutor(count_cores()) as pool:
        list(pool.map(search_query_block, range(0, len(queries), _QUERY_BLOCK_SIZE)))
    return Neighbors(indices, scores)


def compute_csls_penalties(keys: Matrix, queries: Matrix) -> Matrix:
    """Return the CSLS hubness penalty [keys] of `keys` [keys, width] (Conneau et al., 2018).

    It is half of the key's mean similarity to its nearest rows of `queries` [queries, width].
    """
    penalties: Matrix = (
        find_nearest_neighbors(keys, queries, CSLS_NEIGHBOR_COUNT).scores.mean(axis=1) / 2
    )
    return penalties


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit numpy's BLAS to `count_cores()` threads, as it ignores a container's CPU quota.

    A lower limit, such as one set by OMP_NUM_THREADS, is kept.
    """
    thread_counts = [library["num_threads"] for library in _get_blas_controller().info()]
    with _get_blas_controller().limit(limits=min([count_cores(), *thread_counts])):
        yield


@cache
def _get_blas_controller() -> ThreadpoolController:
    """Return the cached controller of the loaded BLAS libraries' thread pools."""
    return ThreadpoolController().select(user_api="blas")


@jit_kernel
def _update_top_k(
    block: Matrix, penalties: Matrix, key_start: int, indices: RowIndices, scores: Matrix
) -> None:
    """Merge the similarities `block` [queries * keys] into each query's top k, in place.

    `penalties` [keys] are subtracted first. `key_start` is the index of the block's first key.
    `indices` and `scores` [queries, k] hold the best keys so far, by descending score.
    """
    key_count, last_rank = len(penalties), indices.shape[1] - 1
    for query_index in range(len(indices)):
        offset, min_score = query_index * key_count, scores[query_index, last_rank]
        for start in range(0, key_count, LANE_COUNT):
            if start + LANE_COUNT <= key_count:
                simd_scores = multiply_add(
                    broadcast(-1), load_vector(penalties, start), load_vector(block, offset + start)
                )
                if not any_greater(simd_scores, broadcast(min_score)):
                    continue
            for key_index in range(start, min(start + LANE_COUNT, key_count)):
                score = block[offset + key_index] - penalties[key_index]
                if score > min_score:
                    rank = last_rank
                    while rank and scores[query_index, rank - 1] < score:
                        scores[query_index, rank] = scores[query_index, rank - 1]
                        indices[query_index, rank] = indices[query_index, rank - 1]
                        rank -= 1
                    scores[query_index, rank], indices[query_index, rank] = (
                        score,
                        key_start + key_index,
                    )
                    min_score = scores[query_index, last_rank]
