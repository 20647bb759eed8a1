"""Zip archives, with limits on what they expand to. DOCX and XLSX files are zip archives too."""

import io
import stat
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

from polyspan.core.errors import DataError, summarize_error
from polyspan.formats.compressors import DECOMPRESSION_ERRORS

MAX_ARCHIVE_MEMBERS = 100_000
MAX_ARCHIVE_BYTES = 1_000_000_000
MAX_ARCHIVE_DEPTH = 3

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty archive
OLE_MAGIC = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ENCRYPTED_FLAG = 0x1
_ZIP_ERRORS = (
    *DECOMPRESSION_ERRORS, zipfile.BadZipFile, NotImplementedError, OSError,
    ValueError, OverflowError,
)  # fmt: skip


class Member(NamedTuple):
    """A file inside another file: its relative `name`, its size, and a function that opens it."""

    name: str
    byte_count: int
    open_stream: Callable[[], IO[bytes]]


@dataclass
class ExpansionBudget:
    """What one input file has expanded to so far, including the archives nested in it."""

    member_count: int = 0
    byte_count: int = 0

    def add_members(self, member_count: int, byte_count: int) -> None:
        """Add `member_count` files and `byte_count` bytes to the totals.

        Raise DataError instead if a total would exceed its limit.
        """
        member_count += self.member_count
        byte_count += self.byte_count
        if member_count > MAX_ARCHIVE_MEMBERS:
            raise DataError(
                f"the archive has {member_count:,} members, and the limit is "
                f"{MAX_ARCHIVE_MEMBERS:,}. Unpack it, and pass the directory."
            )
        if byte_count > MAX_ARCHIVE_BYTES:
            raise DataError(
                f"the file expands to {byte_count:,} bytes, and the limit is "
                f"{MAX_ARCHIVE_BYTES:,}. Split it, or unpack it and pass the directory."
            )
        self.member_count, self.byte_count = member_count, byte_count


@contextmanager
def convert_zip_errors() -> Iterator[None]:
    """Raise DataError in place of the errors that `zipfile` raises for a corrupt archive."""
    try:
        yield
    except DataError:
        raise
    except _ZIP_ERRORS as error:
        raise DataError(
            f"the zip container is corrupt, truncated or unsupported ({summarize_error(error)}). "
            "Copy or save the file again."
        ) from None


def open_archive(data: bytes) -> zipfile.ZipFile:
    """Open the zip archive `data`.

    Raise DataError if it is corrupt, encrypted or too large. `zipfile` never returns more than a
    member's declared size, so that size is an upper bound.
    """
    with convert_zip_errors():
        try:  # macOS and Info-ZIP write UTF-8 names without the flag that says so
            archive = zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    ExpansionBudget().add_members(len(members), sum(member.file_size for member in members))
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise DataError("the archive is encrypted. Unpack it with its password first.")
    return archive


def list_members(archive: zipfile.ZipFile) -> list[Member]:
    """Return the regular files of `archive`."""
    return [
        Member(member.filename, member.file_size, partial(archive.open, member))
        for member in archive.infolist()
        if not member.filename.endswith(("/", "\\"))
        and not stat.S_ISLNK(member.external_attr >> 16)
    ]


def open_office_package(data: bytes, suffix: str) -> zipfile.ZipFile:
    """Open `data` as an Office Open XML package. `suffix` names its format in error messages."""
    if data.startswith(OLE_MAGIC):
        raise DataError(
            "the file is password-protected, or in the binary format of Office 97-2003. "
            f"Save it as {suffix} without a password."
        )
    return open_archive(data)


def is_office_package(archive: zipfile.ZipFile) -> bool:
    """Return whether `archive` is one Office Open XML, OpenDocument or EPUB document."""
    return not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())
