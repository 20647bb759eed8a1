"""A word embedding table, and polyspan's memory-mapped `.vectors` file format."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyspan.core.errors import DataError, summarize_error
from polyspan.storage.embedding_space import EmbeddingSpace

Matrix = NDArray[Any]
"""An array [words, width] of float32 or float16."""

FORMAT_VERSION = 1
TABLE_SUFFIX = ".vectors"
MAGIC_BYTES = b"polyspan vectors"

_ALIGNMENT_BYTES = 64
_FINGERPRINT_ROW_COUNT, _FINGERPRINT_SIZE = 64, 8


@dataclass(frozen=True, eq=False)
class Vectors:
    """A table of word embeddings, indexed by word.

    `words` are distinct, NFC-normalized and sorted by descending frequency. `matrix` [words, width]
    has a row for each. `name` identifies the table in messages. `belongs_to` is the space that the
    vectors were mapped to, or None if they are unmapped.
    """

    words: Sequence[str]
    matrix: Matrix
    name: str = ""
    belongs_to: EmbeddingSpace | None = None

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, word: str) -> Matrix:
        """Return the vector [width] of `word`, after NFC normalization, or raise KeyError."""
        row: Matrix = self.matrix[self.word_to_index[unicodedata.normalize("NFC", word)]]
        return row

    def __contains__(self, word: str) -> bool:
        """Return whether `word` has a vector, after NFC normalization."""
        return unicodedata.normalize("NFC", word) in self.word_to_index

    @property
    def width(self) -> int:
        """The embedding width."""
        return int(self.matrix.shape[1])

    @cached_property
    def word_to_index(self) -> dict[str, int]:
        """The row index of each word."""
        return dict(zip(self.words, range(len(self.words)), strict=True))

    @cached_property
    def casefolded_word_to_index(self) -> dict[str, int]:
        """The row index of the most frequent spelling of each casefolded word."""
        casefolded_words = map(str.casefold, reversed(self.words))
        return dict(zip(casefolded_words, reversed(range(len(self.words))), strict=True))

    @cached_property
    def native_space(self) -> EmbeddingSpace:
        """The space identified by a fingerprint of the first rows, regardless of `belongs_to`."""
        leading_values = self.matrix[:_FINGERPRINT_ROW_COUNT].astype(np.float64).ravel()
        # Chirp signals, unlike a random generator's output, are equal in every numpy release.
        phases = np.outer(
            np.sqrt(np.arange(_FINGERPRINT_SIZE) + 0.5), np.arange(len(leading_values)) ** 2
        )
        fingerprint = tuple((np.cos(phases) @ leading_values).round(8).tolist())
        return EmbeddingSpace(name=self.name, width=self.width, fingerprint=fingerprint)

    @property
    def space(self) -> EmbeddingSpace:
        """The space that the vectors were mapped to or, if unmapped, their native space."""
        return self.belongs_to or self.native_space

    def normalize_rows(self) -> Vectors:
        """Return the vectors scaled to unit length, with their space marked as normalized."""
        if self.space.is_normalized:
            return self
        space = replace(self.space, is_normalized=True)
        return replace(self, matrix=normalize_rows(self.matrix), belongs_to=space)


def normalize_rows(matrix: Matrix) -> Matrix:
    """Return a float32 copy of `matrix` [rows, width] with each row scaled to unit length."""
    rows = matrix.astype(np.float32)
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-12)[:, None]
    return rows


def write_table(vectors: Vectors, path: Path, dtype: str = "<f4") -> None:
    """Write `vectors` to `path` in the `.vectors` format, with values of type `dtype`.

    The file contains `MAGIC_BYTES`, a padded line of JSON, the matrix, and the words separated by
    line feeds.
    """
    word_bytes = "\n".join(vectors.words).encode()
    header = {
        "format": FORMAT_VERSION,
        "name": vectors.name,
        "shape": vectors.matrix.shape,
        "dtype": dtype,
        "word_bytes": len(word_bytes),
        "belongs_to": vectors.belongs_to and vectors.belongs_to.to_json(),
    }
    header_line = MAGIC_BYTES + json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(header_line + b" " * (-(len(header_line) + 1) % _ALIGNMENT_BYTES) + b"\n")
        file.write(np.ascontiguousarray(vectors.matrix, dtype).data)
        file.write(word_bytes)


def open_table(path: Path) -> Vectors:
    """Memory-map the `.vectors` file at `path`. Raise DataError if it is corrupt or too new."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline(1 << 16).removeprefix(MAGIC_BYTES))
            if (version := header["format"]) != FORMAT_VERSION:
                raise DataError(
                    f"{path}: vector format={version!r}, expected {FORMAT_VERSION}. Upgrade "
                    "polyspan."
                )
            matrix_offset, dtype = file.tell(), {"<f2": "<f2", "<f4": "<f4"}[header["dtype"]]
            matrix = np.memmap(path, dtype, "r", matrix_offset, tuple(header["shape"]))
            file.seek(matrix_offset + matrix.nbytes)
            word_bytes = file.read()
        words = word_bytes.decode().split("\n")
        if len(word_bytes) != header["word_bytes"] or len(words) != len(matrix):
            raise ValueError("the word list is truncated")
        space = header["belongs_to"] and EmbeddingSpace.from_json(header["belongs_to"])
        return Vectors(words, np.asarray(matrix), header["name"] or path.name, space)
    except DataError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged ({summarize_error(error)}). Copy it again.") from None
