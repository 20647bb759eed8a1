"""Reading and writing of word2vec, fastText, GloVe and polyspan vector files."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from polyspan.core.errors import DataError, OptionError
from polyspan.core.filesystem import write_atomically
from polyspan.core.progress import Progress
from polyspan.formats.compressors import COMPRESSORS
from polyspan.formats.input_stream import InputStream, open_input_stream, strip_compression_suffix
from polyspan.storage.embedding_space import EmbeddingSpace
from polyspan.vectors.table import (
    MAGIC_BYTES,
    TABLE_SUFFIX,
    Matrix,
    Vectors,
    open_table,
    write_table,
)

MAX_WIDTH = 10_000
SIDECAR_FORMAT_VERSION = 1

RowBlock = tuple[list[bytes | None], Matrix]
"""The words and matrix [lines, width] of some lines. A word is None if invalid, empty if blank."""

_BLOCK_BYTES = 1 << 22
_HEADER_PATTERN = re.compile(r"\s*(\d+)[ \t]+(\d+)[ \t]*(\r\n|[\r\n])")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FASTTEXT_MAGIC_BYTES = (793712314).to_bytes(4, "little")
_EXPECTED_FORMAT = (
    "Expected word2vec, fastText .vec or GloVe vectors: a word and its numbers on each line."
)


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the JSON file that records the space of the word2vec file `path`."""
    return path.with_name(f"{path.name}.space.json")


def read_vectors(path: Path, limit: int | None, progress: Progress) -> Vectors:
    """Read the first `limit` words, or all if None, from the vector file `path` in any format.

    Invalid and duplicate rows are skipped, and their counts are logged to `progress`.
    """
    if limit is not None and limit < 1:
        raise OptionError(f"Invalid limit={limit}. Expected at least 1 word.")
    with open_input_stream(path) as source:
        if not source.head.startswith(MAGIC_BYTES):
            return _apply_sidecar(_parse_vectors(source, limit, progress), path)
    if source.suffix != path.suffix.lower() or not path.is_file():
        raise DataError(
            f"{path}: {TABLE_SUFFIX} files are memory-mapped. Expected an uncompressed regular "
            "file."
        )
    table = open_table(path)
    return replace(table, words=table.words[:limit], matrix=table.matrix[:limit])


def _parse_vectors(source: InputStream, limit: int | None, progress: Progress) -> Vectors:
    """Parse up to `limit` words from the text or word2vec binary file `source`.

    Words are NFC-normalized. Invalid and duplicate rows are skipped, and counted in `progress`.
    Raise DataError if most rows are invalid.
    """
    path = source.path
    header = _HEADER_PATTERN.match(source.head_text)
    width, is_binary = _detect_layout(source, header)
    unique_words: dict[str, None] = {}
    matrix_bytes = bytearray()  # concatenating blocks would double the peak memory
    warning_counts: Counter[str] = Counter()
    first_line_numbers: dict[str, int] = {}
    header_line_number = 1 + source.head_text.count("\n", 0, header.start(1)) if header else 0
    line_number = int(is_binary)
    for words, matrix in (_iter_binary_blocks if is_binary else _iter_text_blocks)(source, width):
        kept_indices = []
        is_finite = list(np.isfinite(matrix).sum(axis=1) == width)
        for row_index, word_bytes in enumerate(words):
            line_number += 1
            word = unicodedata.normalize("NFC", (word_bytes or b"").decode(errors="replace"))
            if word_bytes == b"" or line_number == header_line_number:
                continue
            if word_bytes is None or not is_finite[row_index] or "\n" in word:
                warning = f"rows that are not a word and {width} numbers, skipped"
            elif word in unique_words:
                warning = "duplicate words, skipped"
            else:
                unique_words[word] = None
                kept_indices.append(row_index)
                warning = "words that contain whitespace, kept" if len(word.split()) != 1 else ""
                warning = "words that are not UTF-8, kept" if "\ufffd" in word else warning
            if warning:
                warning_counts[warning] += 1
                first_line_numbers.setdefault(warning, line_number)
        matrix_bytes += matrix[kept_indices].tobytes()
        if limit and len(unique_words) >= limit:
            break
    else:
        row_count = len(unique_words) + _count_skipped_rows(warning_counts)
        if header and row_count < int(header[1]):
            progress.note(f"{path}: read {row_count:,} of {header[1]} rows. It may be truncated.")
    if (
        len(unique_words)
        <= sum(count for warning, count in warning_counts.items() if warning.startswith("rows"))
        // 2
    ):
        raise DataError(
            f"{path}: most of its rows are not a word and {width} numbers. {_EXPECTED_FORMAT}"
        )
    for warning, count in warning_counts.items():
        progress.note(
            f"{path}: {warning}: {count:,}, the first on line {first_line_numbers[warning]:,}."
        )
    matrix = np.frombuffer(matrix_bytes, np.float32).reshape(-1, width)
    return Vectors(list(islice(unique_words, limit)), matrix[:limit], path.name)


def _count_skipped_rows(warning_counts: Counter[str]) -> int:
    """Return the total of `warning_counts` for the messages that end in "skipped"."""
    return sum(count for warning, count in warning_counts.items() if warning.endswith("skipped"))


def _detect_layout(source: InputStream, header: re.Match[str] | None) -> tuple[int, bool]:
    """Return the embedding width of `source` and whether it is binary, given its `header` match.

    Raise DataError for a fastText model, or if there is no valid width.
    """
    if source.head.startswith(_FASTTEXT_MAGIC_BYTES):
        raise DataError(
            f"{source.path}: the file is a binary fastText model. Expected its .vec file."
        )
    lines = re.split("[\r\n]+", source.head_text[header.end() if header else 0 :])[:20]
    width_counts = Counter(
        next(
            (
                index
                for index, cell in enumerate(cells[:0:-1])
                if not _NUMBER_PATTERN.fullmatch(cell)
            ),
            len(cells) - 1,
        )
        for cells in map(str.split, lines[:-1] or lines)
        if cells
    )
    width = int(header[2]) if header else next(iter(dict(width_counts.most_common(1))), 0)
    if not 0 < width <= MAX_WIDTH:
        raise DataError(
            f"{source.path}: found no word vectors of 1 to {MAX_WIDTH:,} numbers. "
            f"{_EXPECTED_FORMAT}"
        )
    is_text = any(line_width >= min(width, 3) for line_width in width_counts)
    return width, bool(header) and not is_text and bool(
        re.search("[\0-\x08\ufffd]", source.head_text)
    )


def _iter_text_blocks(source: InputStream, width: int) -> Iterator[RowBlock]:
    """Yield the lines of the text file `source` in blocks of words and a matrix [lines, `width`].

    A word is None if its line is invalid, and empty if it is blank.
    """
    from polyspan.vectors.float_text import parse_rows

    for data in _iter_line_chunks(source):
        # Even a short line occupies a full matrix row, so the line count must be bounded.
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        max_row_count = _BLOCK_BYTES // width
        for first_line in range(0, len(line_ends), max_row_count):
            block_data = data[line_ends[first_line - 1] + 1 if first_line else 0 :]
            end_offsets = np.empty((min(max_row_count, len(line_ends) - first_line), 2), np.int64)
            matrix = np.zeros((len(end_offsets), width), np.float32)
            parse_rows(np.frombuffer(block_data, np.uint8), matrix, end_offsets)
            words, start = [], 0
            for row_index, (word_end, end) in enumerate(end_offsets.tolist()):
                is_parsed = word_end > start
                words.append(
                    block_data[start:word_end]
                    if is_parsed
                    else _parse_irregular_line(block_data[start:end], matrix[row_index])
                )
                start = end + 1
            yield words, matrix


def _iter_line_chunks(source: InputStream) -> Iterator[bytes]:
    """Yield the content of `source` as UTF-8 chunks that each end in a line feed."""
    stream, encoding = source.stream, source.unicode_encoding
    if encoding.startswith("utf-8") and b"\n" in source.head:
        stream.read(3 * (encoding == "utf-8-sig"))
        while data := stream.read(_BLOCK_BYTES):
            yield (data + stream.readline(_BLOCK_BYTES)).removesuffix(b"\n") + b"\n"
    else:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        while lines := text.readlines(_BLOCK_BYTES):
            yield "".join(lines).encode().removesuffix(b"\n") + b"\n"


def _parse_irregular_line(line: bytes, row: Matrix) -> bytes | None:
    """Parse a `line` that `parse_rows` rejected, such as one whose word contains spaces.

    Store the values in `row` [width] and return the word: None if invalid, empty if blank.
    """
    if not line.strip():
        return b""
    word, *values = line.strip().rsplit(None, len(row))
    # A word that ends in a separate number indicates a row with too many values.
    if len(values) != len(row) or re.search(rb"\s-?\d+\.\d+(e-?\d+)?$", word):
        return None
    try:
        with np.errstate(over="ignore"):
            row[:] = list(map(float, values))
    except ValueError:
        return None
    return word


def _iter_binary_blocks(source: InputStream, width: int) -> Iterator[RowBlock]:
    """Yield the word2vec binary file `source` in blocks of words and a matrix [words, `width`].

    Trailing bytes that are not an entry give a last row whose word is None.
    """
    source.stream.readline()
    entry_pattern = re.compile(rb"\n?([^ ]{0,1000}) (.{%d})" % (4 * width), re.DOTALL)
    data = b""
    while chunk := source.stream.read(_BLOCK_BYTES):
        data, offset = data + chunk, 0
        words: list[bytes | None] = []
        row_bytes = []
        while match := entry_pattern.match(data, offset):
            words.append(match[1] or None)
            row_bytes.append(match[2])
            offset = match.end()
        data = data[offset:]
        yield words, np.frombuffer(b"".join(row_bytes), "<f4").reshape(-1, width)
        if len(data) > _BLOCK_BYTES:
            break
    if data.strip():
        yield [None], np.zeros((1, width), np.float32)


def _apply_sidecar(vectors: Vectors, path: Path) -> Vectors:
    """Return `vectors` with `belongs_to` set to the mapped space in "`path`.space.json".

    They are unchanged if that file is missing or describes other vectors. Raise DataError if it is
    damaged.
    """
    if not get_sidecar_path(path).is_file():
        return vectors
    try:
        record = json.loads(get_sidecar_path(path).read_bytes())
        if record["format"] != SIDECAR_FORMAT_VERSION:
            raise ValueError
        native_space = EmbeddingSpace.from_json(record["vectors"])
        mapped_space = EmbeddingSpace.from_json(record["belongs_to"])
    except ValueError, KeyError, TypeError:
        raise DataError(
            f"{get_sidecar_path(path)} is damaged, or from a later release. Map the vectors again."
        ) from None
    # The sidecar is stale if it describes an earlier file with the same name.
    return (
        replace(vectors, belongs_to=mapped_space)
        if native_space.has_same_vectors(vectors.native_space)
        else vectors
    )


# Writing. The file suffix selects the format.

_TEXT_SUFFIXES, _BINARY_SUFFIXES = (".vec", ".txt", ".emb"), (".bin",)
_UNSUPPORTED_SUFFIXES = (
    ".arrow", ".csv", ".h5", ".json", ".jsonl", ".kv", ".npy", ".npz", ".parquet", ".pkl", ".pt",
    ".safetensors", ".tsv", ".xlsx", ".zip",
)  # fmt: skip
_BLOCK_ROW_COUNT = 4096


def validate_vectors_path(path: Path) -> None:
    """Raise OptionError if the suffix of `path` is an unsupported format or compression."""
    if _get_format_suffix(path) in _UNSUPPORTED_SUFFIXES:
        raise OptionError(
            f"{path}: polyspan does not write vectors as {_get_format_suffix(path)}. Expected a "
            f"name that ends in .vec, .bin or {TABLE_SUFFIX}."
        )
    if (
        strip_compression_suffix(path) != path
        and _get_format_suffix(path) not in _TEXT_SUFFIXES + _BINARY_SUFFIXES
    ):
        raise OptionError(
            f"{path}: only .vec and .bin files can be compressed, as {TABLE_SUFFIX} files are "
            "memory-mapped. Use one of these suffixes, or remove the compression suffix."
        )


def write_vectors(vectors: Vectors, path: Path) -> None:
    """Atomically write `vectors` to `path`, in the format that its suffix selects.

    .vec, .txt and .emb select word2vec text and .bin word2vec binary, with a sidecar file for
    mapped vectors. Other suffixes select the `.vectors` format.
    """
    validate_vectors_path(path)
    with write_atomically(path) as temporary_path:
        if _get_format_suffix(path) not in _TEXT_SUFFIXES + _BINARY_SUFFIXES:
            write_table(vectors, temporary_path)
            return
        with ExitStack() as stack:
            file = stack.enter_context(temporary_path.open("wb"))
            if compressor := COMPRESSORS.get(path.suffix.lower()):
                # Level 1: higher compression levels barely shrink floating-point data.
                file = stack.enter_context(compressor.open_writer(file, 1))
            file.write(f"{len(vectors)} {vectors.width}\n".encode())
            is_binary = _get_format_suffix(path) in _BINARY_SUFFIXES
            for block in _iter_encoded_blocks(vectors, is_binary=is_binary):
                file.write(block)
        if vectors.belongs_to:
            _write_sidecar(path, vectors.native_space, vectors.belongs_to)


def _write_sidecar(path: Path, native_space: EmbeddingSpace, mapped_space: EmbeddingSpace) -> None:
    """Write "`path`.space.json", which records that the vectors in `path` are in `mapped_space`.

    `native_space` is their fingerprint, by which a reader detects a stale sidecar.
    """
    record = {
        "format": SIDECAR_FORMAT_VERSION,
        "vectors": native_space.to_json(),
        "belongs_to": mapped_space.to_json(),
    }
    with write_atomically(get_sidecar_path(path)) as temporary_path:
        temporary_path.write_text(json.dumps(record), encoding="utf-8")


def _get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a compression suffix."""
    return strip_compression_suffix(path).suffix.lower()


def _iter_encoded_blocks(vectors: Vectors, *, is_binary: bool) -> Iterator[bytes]:
    """Yield the entries of `vectors` in blocks, as word2vec text or, if `is_binary`, binary.

    Whitespace inside a word becomes a no-break space.
    """
    from polyspan.vectors.float_text import format_rows

    for start in range(0, len(vectors), _BLOCK_ROW_COUNT):
        matrix = np.ascontiguousarray(vectors.matrix[start : start + _BLOCK_ROW_COUNT], "<f4")
        rows = [b" " + row.tobytes() for row in matrix] if is_binary else format_rows(matrix)
        # Other tools split at the first space, so whitespace in a word becomes U+00A0.
        words = (
            re.sub("[ \t\r\n]", "\xa0", word)
            for word in vectors.words[start : start + _BLOCK_ROW_COUNT]
        )
        yield b"".join(word.encode() + row + b"\n" for word, row in zip(words, rows, strict=True))
