"""The members of an archive or a message as files in a temporary directory.

They can then be read exactly as a directory is, including the formats that span several files.
"""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.compressors import COMPRESSORS, DECOMPRESSION_ERRORS
from polyspan.formats.readers.archive import (
    ExpansionBudget,
    Member,
    convert_zip_errors,
    is_office_package,
)
from polyspan.formats.readers.blocks import prefix_errors

_CHUNK_BYTES = 1 << 20
_MAX_NAME_BYTES = 200  # file systems allow 255
_MAX_PATH_PARTS = 32


@dataclass(frozen=True)
class Container:
    """The `members` of a file, whose own locations are `location`, a slash and their names."""

    location: str
    members: Sequence[Member]


class UnpackedContainer(NamedTuple):
    """The temporary `directory` of a container, and the `errors` of members that are not in it."""

    directory: Path
    location: str
    errors: list[DataError]

    def restore_locations(self, text: str) -> str:
        """Return `text` with the temporary directory replaced by the archive's `location`."""
        prefix = f"{self.location}/" if self.location else ""
        text = text.replace(f"{self.directory}{os.sep}", prefix)
        return text.replace(str(self.directory), self.location)

    def restore_document(self, document: Document) -> Document:
        """Return `document` with the temporary directory replaced by the archive's location.

        This applies to its ID, its `place`, and the `place` of each unusable annotation.
        """
        return replace(
            document,
            id=self.restore_locations(document.id) if isinstance(document.id, str) else document.id,
            place=self.restore_locations(document.place),
            unusable=[
                replace(annotation, place=self.restore_locations(annotation.place))
                for annotation in document.unusable
            ],
        )


@contextmanager
def unpack_container(container: Container, budget: ExpansionBudget) -> Iterator[UnpackedContainer]:
    """Write the files of `container` to a temporary directory, which is deleted on exit.

    Their sizes are added to `budget`, which raises DataError past a limit. A file that cannot be
    written is listed in the result's `errors`.
    """
    members = container.members
    with prefix_errors(container.location):
        budget.add_members(len(members), sum(member.byte_count for member in members))
    with TemporaryDirectory(prefix="polyspan-") as name:
        unpacked = UnpackedContainer(Path(name), container.location, [])
        for index, member in enumerate(members, start=1):
            path = _choose_path(unpacked.directory, member.name, index)
            try:
                _write_member(member, path)
            except DataError as error:
                unpacked.errors.append(DataError(unpacked.restore_locations(f"{path}: {error}")))
            else:
                with prefix_errors(container.location):
                    _count_nested_bytes(path, budget)
        yield unpacked


def _choose_path(directory: Path, member_name: str, member_index: int) -> Path:
    """Return a path inside `directory` for the archive member `member_name`.

    Unsafe characters and ".." are removed, and long names shortened. If the path exists,
    `member_index` prefixes the file name.
    """
    parts = [
        re.sub(r'[\0-\x1f:*?"<>|]', "_", part)
        .encode(errors="replace")[-_MAX_NAME_BYTES:]
        .decode(errors="ignore")
        for part in re.split(r"[/\\]", member_name)[-_MAX_PATH_PARTS:]
        if part.strip(". ")
    ]
    path = directory.joinpath(*parts or ["unnamed"])
    if os.path.lexists(path):
        return path.with_name(f"{member_index}-{path.name}")
    return path


def _write_member(member: Member, path: Path) -> None:
    """Copy the archive `member` to the new file `path`, and create its parent directories.

    Raise DataError if it is corrupt, in which case the file is deleted, or cannot be written.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            for chunk in _read_chunks(member):
                file.write(chunk)
    except DataError:
        path.unlink()
        raise
    except OSError as error:
        raise DataError(
            f"it cannot be unpacked to a temporary file ({error.strerror}). Set TMPDIR to a "
            "directory with free space, or unpack it yourself."
        ) from None


def _read_chunks(member: Member) -> Iterator[bytes]:
    """Yield the content of the archive `member` by 1 MiB. Raise DataError if it is corrupt."""
    with convert_zip_errors(), member.open_stream() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk


def _count_nested_bytes(path: Path, budget: ExpansionBudget) -> None:
    """Add the decompressed size of `path` to `budget`, if it is compressed or an Office file.

    A nested archive is counted when it is unpacked, and a corrupt file reported when it is read.
    """
    with path.open("rb") as file:
        head = file.read(16)
        file.seek(0)
        for compressor in COMPRESSORS.values():
            if compressor.magic.match(head):
                with (
                    suppress(*DECOMPRESSION_ERRORS, OSError),
                    compressor.open_reader(file) as stream,
                ):
                    while chunk := stream.read(_CHUNK_BYTES):
                        budget.add_members(0, len(chunk))
                return
        byte_count = 0
        with suppress(DataError), convert_zip_errors(), zipfile.ZipFile(file) as archive:
            if is_office_package(archive):
                byte_count = sum(member.file_size for member in archive.infolist())
        budget.add_members(0, byte_count)
