"""The compression formats that are read and written, by file suffix."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from compression import zstd
from typing import Any, BinaryIO, NamedTuple


class Compressor(NamedTuple):
    """A format's magic number, and the functions that wrap a binary file in it."""

    magic: re.Pattern[bytes]
    open_reader: Callable[[BinaryIO], Any]
    open_writer: Callable[[BinaryIO, int], Any]  # the file, and a compression level from 1 to 9


COMPRESSORS = {
    ".gz": Compressor(
        re.compile(rb"\x1f\x8b"),
        gzip.open,
        lambda file, level: gzip.GzipFile("", "wb", level, file, mtime=0),  # reproducible bytes
    ),
    ".xz": Compressor(
        re.compile(rb"\xfd7zXZ\0"),
        lzma.open,
        lambda file, level: lzma.open(file, "wb", preset=level),  # noqa: SIM115
    ),
    ".bz2": Compressor(
        re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),  # a block, or the end of an empty stream
        bz2.open,
        lambda file, level: bz2.open(file, "wb", level),  # noqa: SIM115
    ),
    ".zst": Compressor(
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # a frame, or a skippable frame
        zstd.open,
        lambda file, level: zstd.open(file, "wb", level=level),
    ),
}
DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zstd.ZstdError)
