"""Groups windows of similar length into batches, and stacks each batch for the encoder."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyspan.text.windows import Window

_SizedIndex = tuple[int, int]  # a window's piece count and its index


class Batch(NamedTuple):
    """The encoder's input arrays, padded to the longest window."""

    ids: NDArray[np.int64]  # [windows, pieces]
    piece_counts: NDArray[np.int64]  # [windows]
    pooling: NDArray[np.float32]  # [windows, words, pieces]; a word's row averages its pieces
    word_counts: NDArray[np.int64]  # [windows]


def stack_windows(windows: Sequence[Window]) -> Batch:
    """Pad and stack `windows` into one batch."""
    piece_counts = np.array([len(window.ids) for window in windows], np.int64)
    word_counts = np.array([len(window.word_bounds) for window in windows], np.int64)
    ids = np.zeros((len(windows), piece_counts.max()), np.int64)
    bounds = np.zeros((len(windows), word_counts.max(), 2), np.int64)
    for row, window in enumerate(windows):
        ids[row, : len(window.ids)] = window.ids
        bounds[row, : len(window.word_bounds)] = window.word_bounds
    starts, ends = bounds[..., :1], bounds[..., 1:]
    positions = np.arange(ids.shape[1])
    is_inside = (starts <= positions) & (positions < ends)
    pooling = np.divide(is_inside, np.maximum(ends - starts, 1), dtype=np.float32)
    return Batch(ids, piece_counts, pooling, word_counts)


def group_into_batches(
    shapes: Iterable[tuple[int, Hashable]],
    max_pieces: int,
    packed_kinds: Iterable[Hashable] = (),
    worker_count: int = 1,
) -> Iterator[list[int]]:
    """Yield batches of indices into `shapes`, each with up to about `max_pieces` pieces.

    A shape is a window's piece count and a grouping key, its kind. Windows of equal shape are
    batched, and a full batch is yielded at once. At the end, the remaining windows of each of
    `packed_kinds` are batched regardless of length, evenly for `worker_count` workers.
    """
    pending: defaultdict[tuple[int, Hashable], list[int]] = defaultdict(list)
    for index, shape in enumerate(shapes):
        pending[shape].append(index)
        if (len(pending[shape]) + 1) * shape[0] > max_pieces:
            yield pending.pop(shape)
    batches: list[list[_SizedIndex]] = []
    for kind in packed_kinds:
        kind_shapes = [shape for shape in pending if shape[1] == kind]
        windows = [(shape[0], index) for shape in kind_shapes for index in pending.pop(shape)]
        batches += _pack_windows(sorted(windows, reverse=True), max_pieces, worker_count)
    batches += ([(shape[0], index) for index in indices] for shape, indices in pending.items())
    # The largest first, so that all workers finish together.
    for batch in sorted(batches, key=lambda batch: -sum(size for size, _ in batch)):
        yield [index for _, index in batch]


def _pack_windows(
    longest_first: Sequence[_SizedIndex], max_pieces: int, worker_count: int
) -> list[list[_SizedIndex]]:
    """Split the (piece count, index) pairs `longest_first` into batches of similar total size.

    The batch count is about a multiple of `worker_count`, with about `max_pieces` or fewer in each.
    """
    total_size = sum(size for size, _ in longest_first)
    pack_count = worker_count * -(-total_size // (worker_count * max_pieces))
    packs: list[list[_SizedIndex]] = []
    offset, previous_pack = 0, -1
    for size, index in longest_first:
        pack = (offset + size // 2) * pack_count // total_size
        # A pack's input and output are still padded, which bounds its window count.
        if pack != previous_pack or (len(packs[-1]) + 1) * packs[-1][0][0] > 2 * max_pieces:
            packs.append([])
        packs[-1].append((size, index))
        offset, previous_pack = offset + size, pack
    return packs
