"""Atomic writes, and validation of output paths."""

import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from polyspan.core.errors import ModelError, OptionError

# A directory that contains both files is a saved model.
MANIFEST_FILE, WEIGHTS_FILE = "manifest.json", "weights.safetensors"

# Some network file systems cannot sync a directory, and a write-only one cannot be opened.
_UNSUPPORTED_SYNC_ERRORS = {errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP}


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a path to create a file or directory at, which replaces `target` on success."""
    with reserve_temporary_path(target) as temporary_path:
        yield temporary_path
        replace_durably(temporary_path, target)


@contextmanager
def reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`, and delete whatever is still there on exit.

    Missing parent directories of `target` are created.
    """
    new_directories = [parent for parent in target.parents if not parent.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    for directory in new_directories:
        _sync_path(directory.parent)
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary_path
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def replace_durably(source: Path, target: Path) -> None:
    """Flush the file or directory tree `source` to disk, and rename it to `target`.

    After a power failure, `target` has either its old content or all of the new content.
    """
    for path in (*source.rglob("*"), source):
        _sync_path(path)
    if source.is_dir() and target.is_dir():
        target.rmdir()  # fails unless it is empty; Windows does not replace directories
    source.replace(target)
    _sync_path(target.parent)


def _sync_path(path: Path) -> None:
    """Flush the file or directory `path` to disk, if its file system supports that."""
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_SYNC_ERRORS:
            raise


def validate_new_directory(directory: Path) -> None:
    """Raise ModelError if `directory` has content or cannot be created.

    The check creates and removes `directory`, so an existing empty one is removed.
    """
    if _is_occupied(directory):
        raise ModelError(f"{directory} already exists. Choose a new directory, or remove it first.")
    try:
        with write_atomically(directory) as temporary_path:
            temporary_path.mkdir()
        directory.rmdir()
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot create the directory {directory} ({error}). Choose another path."
        ) from None


def validate_output_path(
    output_path: Path, input_paths: Iterable[Path], *, is_directory: bool = False
) -> None:
    """Raise OptionError if writing `output_path` would overwrite an input or a saved model.

    "-" in `input_paths` means standard input, which is compared by file descriptor. With
    `is_directory`, an existing `output_path` must be an empty directory, and otherwise a file.
    """
    if not output_path.exists():
        return
    if is_directory and _is_occupied(output_path):
        raise OptionError(
            f"{output_path} already exists. Choose a new directory, or remove it first."
        )
    if not is_directory and not output_path.is_file():
        raise OptionError(f"{output_path} is not a regular file. Expected an output file path.")
    output_stat = output_path.stat()
    for path in input_paths:
        input_stat = os.fstat(sys.stdin.fileno()) if path == Path("-") else path.stat()
        if os.path.samestat(output_stat, input_stat):
            raise OptionError(
                f"{output_path} is an input, and would be overwritten. Choose another output path."
            )
    # A model stores its word embeddings in a subdirectory, so two levels are checked.
    if any(map(_is_model_directory, output_path.resolve().parents[:2])):
        raise OptionError(
            f"{output_path} is part of a model, and would be overwritten. Choose another path."
        )


def _is_model_directory(directory: Path) -> bool:
    """Return whether `directory` has the manifest and the weights file of a saved model."""
    return (directory / MANIFEST_FILE).exists() and (directory / WEIGHTS_FILE).exists()


def _is_occupied(path: Path) -> bool:
    """Return whether `path` exists and is anything but an empty directory."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))
