"""The backbone's subword embedding table, which is kept outside the ONNX graph."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from polyspan.core.errors import ModelError
from polyspan.engines.protocol import FloatArray, IntArray


class EmbeddingTable(Protocol):
    """A lookup of embeddings by piece ID."""

    def __getitem__(self, ids: IntArray, /) -> NDArray[Any]:
        """Return the embeddings [..., width] of the piece IDs `ids` [...]."""


@dataclass(frozen=True)
class EmbeddingTableFile:
    """The `path` of a file from `write_embedding_table`, and `rebuild`, which rewrites it."""

    path: Path
    rebuild: Callable[[], object] = field(compare=False)


def write_embedding_table(path: Path, vectors: NDArray[Any]) -> None:
    """Write `vectors` [pieces, width] to the .npy file `path` in float16, with row checksums."""
    records = np.empty(len(vectors), [("vector", "<f2", vectors.shape[1:]), ("checksum", "<u8")])
    records["vector"] = vectors
    records["checksum"] = [
        _compute_row_checksum(row, index) for index, row in enumerate(records["vector"])
    ]
    with path.open("wb") as file:
        np.save(file, records)


def _compute_row_checksum(row: NDArray[Any], piece_id: int) -> int:
    """Return the XXH3 hash of the bytes of `row` [width], seeded with `piece_id`."""
    return xxh3_64_intdigest(row.data, seed=piece_id)  # the seed detects a misplaced row


class LazyEmbeddingTable:
    """Reads and verifies each row of `table_file` on first use, and rebuilds a damaged file.

    A few languages use a tenth of the rows, but memory mapping would page in nearly all of them.
    """

    def __init__(self, table_file: EmbeddingTableFile) -> None:
        records = np.load(table_file.path, mmap_mode="r")
        self._table_file, self._offset = table_file, records.offset
        self._record_bytes = records.itemsize
        self._rows = np.empty(records["vector"].shape, "<f2")  # only loaded rows use memory
        self._row_indices = np.full(len(records), -1)
        self._row_count = 0
        self._lock = threading.Lock()

    def __getitem__(self, ids: IntArray) -> NDArray[Any]:
        """Return the float16 embeddings [..., width] of `ids` [...], reading new rows from disk."""
        if (row_indices := self._row_indices[ids]).min() < 0:
            self._load_rows(np.unique(ids[row_indices < 0]).tolist())
            row_indices = self._row_indices[ids]
        return self._rows.take(row_indices, axis=0)

    def _load_rows(self, piece_ids: list[int]) -> None:
        """Read the rows `piece_ids` into memory. If that fails, rebuild the file and retry once.

        Raise ModelError if the retry fails too.
        """
        with self._lock:
            if self._read_rows(piece_ids):
                return
            self._table_file.rebuild()
            if not self._read_rows(piece_ids):
                raise ModelError(
                    f"{self._table_file.path} fails its checksum after being rebuilt. Set "
                    "POLYSPAN_CACHE to a directory on another disk."
                )

    def _read_rows(self, piece_ids: list[int]) -> bool:
        """Copy the rows `piece_ids` that are not yet loaded from the file into memory.

        Return whether that succeeded: False if the file is unreadable or a row fails its checksum.
        """
        with suppress(OSError), self._table_file.path.open("rb", buffering=0) as file:
            for piece_id in piece_ids:
                if self._row_indices[piece_id] >= 0:
                    continue
                file.seek(self._offset + piece_id * self._record_bytes)
                record, row = file.read(self._record_bytes), self._rows[self._row_count]
                if len(record) < self._record_bytes:
                    return False
                row[:] = np.frombuffer(record, row.dtype, len(row))
                if _compute_row_checksum(row, piece_id) != int.from_bytes(
                    record[row.nbytes :], "little"
                ):
                    return False
                self._row_indices[piece_id] = self._row_count
                self._row_count += 1
            return True
        return False


class FineTunedEmbeddingTable:
    """A `table` with fine-tuned `deltas` [pieces, width] added to `sorted_piece_ids` [pieces]."""

    def __init__(
        self, table: EmbeddingTable, sorted_piece_ids: IntArray, deltas: FloatArray
    ) -> None:
        self._table, self._piece_ids, self._deltas = table, sorted_piece_ids, deltas

    def __getitem__(self, ids: IntArray) -> NDArray[Any]:
        """Return the embeddings [..., width] of `ids` [...], plus any fine-tuned deltas."""
        delta_indices = np.searchsorted(self._piece_ids, ids).clip(max=len(self._piece_ids) - 1)
        has_delta = (self._piece_ids[delta_indices] == ids)[..., None]
        vectors: FloatArray = self._table[ids] + self._deltas[delta_indices] * has_delta
        return vectors
