"""Input files as bytes and as text. Each is read only once, so it may be a pipe."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from polyspan.core.errors import DataError, summarize_error
from polyspan.core.limits import MAX_LINE_CHARS, MAX_WHOLE_FILE_BYTES
from polyspan.formats.compressors import COMPRESSORS, DECOMPRESSION_ERRORS
from polyspan.formats.options import validate_encoding

STDIN_PATH = Path("-")

_HEAD_BYTES = 1 << 20
_BOM_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class UndecodableLineError(DataError):
    """A line with invalid bytes. `text` has them as surrogate escapes, to keep a parser in step."""

    text = "\n"


def has_undecodable_bytes(text: str) -> bool:
    """Return whether `text`, decoded with errors="surrogateescape", had invalid bytes."""
    return not text.isascii() and bool(_ESCAPED_BYTE.search(text))


def validate_path_exists(path: Path) -> None:
    """Raise DataError unless `path` is accessible, or is "-" for standard input."""
    try:
        if path != STDIN_PATH:
            path.stat()  # `exists` would report a permission error as a missing file
    except FileNotFoundError, NotADirectoryError, ValueError:
        raise DataError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise _build_unreadable_error(path, error) from None


def _build_unreadable_error(path: Path, error: OSError) -> DataError:
    """Return a DataError that names `path` and the cause of the operating system's `error`."""
    cause = error.strerror or summarize_error(error)
    return DataError(f"{path}: {cause}. Give the path of a readable file.")


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a suffix such as .gz."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSORS else path


def split_lines(text: str) -> list[str]:
    """Split `text` at CRLF, CR and LF only. `str.splitlines` also splits inside some tokens."""
    return re.split(r"\r\n|[\r\n]", text)


@dataclass
class InputStream:
    """An open input file, whose `stream` yields decompressed bytes."""

    path: Path
    stream: io.BufferedReader
    head: bytes  # the first bytes, which `stream` has not consumed
    encoding: str | None = None  # the codec that the user named
    row_range: range | None = None  # the indices of the Parquet rows to read; None means all

    @property
    def suffix(self) -> str:
        """The lower-case suffix of `path`, ignoring a compression suffix."""
        return strip_compression_suffix(self.path).suffix.lower()

    @cached_property
    def head_text(self) -> str:
        """The start of the text, for format detection, with undecodable bytes replaced."""
        return self.head[:65_536].decode(self.text_encoding, errors="replace")

    @property
    def unicode_encoding(self) -> str:
        """The UTF codec that a byte order mark or the NUL bytes show, by default UTF-8."""
        return json.detect_encoding(self.head)

    @property
    def text_encoding(self) -> str:
        """The codec that a byte order mark names, else the user's, else a form of Unicode."""
        codec = self.unicode_encoding
        return codec if codec in _BOM_ENCODINGS else self.encoding or codec

    def read_bytes(self, limit: int = MAX_WHOLE_FILE_BYTES) -> bytes:
        """Return the whole file. Raise DataError if it has more than `limit` bytes."""
        blocks, size = [], 0
        while size <= limit and (block := self.stream.read(_HEAD_BYTES)):
            blocks.append(block)
            size += len(block)
        if size > limit:
            raise DataError(
                f"{self.path}: the file has more than {limit:,} bytes, the limit for its format. "
                "Split it, or use JSON Lines, CSV or `--from lines`, which have no such limit."
            )
        return b"".join(blocks)

    def read_text(self, limit: int = MAX_WHOLE_FILE_BYTES, encoding: str | None = None) -> str:
        """Return the whole file, of at most `limit` bytes, with its line ends unchanged.

        `encoding` is for a format that specifies its codec, and overrides the user's.
        """
        if not encoding:
            self._validate_is_text()
        data, codec = self.read_bytes(limit), encoding or self.text_encoding
        try:
            return data.decode(codec)
        except UnicodeDecodeError as error:
            prefix = error.object[: error.start].decode(codec, errors="replace")
            line_end_count = prefix.count("\n") + prefix.count("\r") - prefix.count("\r\n")
            raise self.build_decode_error(1 + line_end_count, encoding) from None

    def open_text(self, encoding: str | None = None) -> io.TextIOWrapper:
        """Return a text stream with unchanged line ends, and invalid bytes as surrogate escapes.

        `encoding` overrides the detected codec. Without it, a binary file raises DataError.
        """
        if not encoding:
            self._validate_is_text()
        codec = encoding or self.text_encoding
        return io.TextIOWrapper(self.stream, codec, errors="surrogateescape", newline="")

    def iter_lines(self, encoding: str | None = None) -> Iterator[tuple[int, str | DataError]]:
        """Yield each line's 1-based number and its text, including the line end.

        A line that is undecodable or longer than `MAX_LINE_CHARS` has a DataError instead of its
        text. `encoding` overrides the detected codec.
        """
        text = self.open_text(encoding)
        line_number = 0
        try:
            while line := text.readline(MAX_LINE_CHARS + 1):
                line_number += 1
                if len(line) > MAX_LINE_CHARS:
                    yield line_number, self._build_line_length_error(line_number)
                    while line and line[-1] not in "\r\n":
                        line = text.readline(_HEAD_BYTES)
                elif has_undecodable_bytes(line):
                    error = self.build_decode_error(line_number, encoding)
                    error.text = line
                    yield line_number, error
                else:
                    yield line_number, line
        except UnicodeDecodeError:  # bytes below 0x80, as in truncated UTF-16, have no escape
            raise self.build_decode_error(line_number + 1, encoding) from None

    def build_decode_error(self, line_number: int, encoding: str | None) -> UndecodableLineError:
        """Return the error for invalid bytes at `line_number`, with a remedy.

        `encoding` is the codec that the format prescribes, or None if the user can choose it.
        """
        codec = (encoding or self.text_encoding).upper().removesuffix("-SIG")
        if encoding:
            remedy = "Save the file as UTF-8: --encoding does not apply to its format."
        elif self.unicode_encoding in _BOM_ENCODINGS:
            remedy = "The file's byte order mark overrides --encoding. Correct the line."
        else:
            remedy = (
                "If the whole file has another encoding, name it, as in --encoding cp1252 for a "
                "Western European Excel file. Otherwise correct this line."
            )
        return UndecodableLineError(f"{self.path}:{line_number}: this is not {codec}. {remedy}")

    def _validate_is_text(self) -> None:
        """Raise DataError if NUL bytes in the first 1,024 characters show a binary file."""
        prefix = self.head_text[:1024]
        if "\0\0" in prefix or ("\0" in prefix and "\ufffd" in prefix):
            raise DataError(
                f"{self.path}: this is not a text file (it has NUL bytes). Save it as UTF-8 text "
                "or CSV or, if it is UTF-16, give --encoding utf-16-le."
            )

    def _build_line_length_error(self, line_number: int) -> DataError:
        """Return the error for the line `line_number`, which exceeds `MAX_LINE_CHARS`."""
        return DataError(
            f"{self.path}:{line_number}: the line has more than {MAX_LINE_CHARS:,} characters, "
            "which is the limit. Split it into several records."
        )


@contextmanager
def open_input_stream(path: Path, encoding: str | None = None) -> Iterator[InputStream]:
    """Open `path`, or stdin for "-", and decompress it. `encoding` is the user's codec name."""
    validate_encoding(encoding)
    validate_path_exists(path)
    try:
        with ExitStack() as stack:
            is_stdin = path == STDIN_PATH
            file = stack.enter_context(
                open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin)
            )
            # A second buffer fills itself, where a pipe's first read may give only a few bytes.
            stream: Any = stack.enter_context(io.BufferedReader(file, _HEAD_BYTES))
            for compressor in COMPRESSORS.values():
                if compressor.magic.match(stream.peek()):
                    reader = compressor.open_reader(stream)
                    stream = stack.enter_context(io.BufferedReader(reader, _HEAD_BYTES))
            yield InputStream(path, stream, stream.peek(), encoding)
    except DECOMPRESSION_ERRORS as error:
        raise DataError(
            f"{path}: the compressed file is damaged or truncated ({summarize_error(error)}), so "
            "its remainder cannot be read. Copy it again."
        ) from None
    except OSError as error:
        raise _build_unreadable_error(path, error) from None


def read_unicode_text(path: Path) -> str:
    """Return the text of `path` as UTF-8, or in the UTF codec that its byte order mark names."""
    with open_input_stream(path) as source:
        return source.read_text(encoding=source.unicode_encoding)
