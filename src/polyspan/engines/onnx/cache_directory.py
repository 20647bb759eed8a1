"""Checksummed files on disk, bounded by least-recently-used eviction.

A file is named `<key>-<checksum>-<name>`, so one rename publishes it together with its checksum,
and concurrent writers need no lock. A process holds a shared lock on each file that it uses, which
exempts the file from eviction.
"""

import hashlib
import os
import re
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path
from xxhash import xxh3_64

from polyspan.core.errors import OptionError
from polyspan.core.filesystem import replace_durably, reserve_temporary_path

_LAYOUT_VERSION = 4  # increment it whenever the same model would compile to another file
_DEFAULT_SIZE_LIMIT_GB = 5
_KEY_CHARS, _CHECKSUM_CHARS = 24, 16
PREFIX_CHARS = _KEY_CHARS + 1 + _CHECKSUM_CHARS
TABLE_NAME = "table.npy"
_TABLE_HEADER_BYTES = 4096
# Nothing else is ever deleted, since POLYSPAN_CACHE may be shared with other programs.
_FILE_PATTERN = (
    rf"[0-9a-f]{{{_KEY_CHARS}}}-(?:[0-9a-f]{{{_CHECKSUM_CHARS}}}-)?"
    r"(?:tokenizer\.json|table\.npy|backbone\.int8|probe\.onnx|u?(?:int8|float32)-\w+\.onnx)"
)
_TEMPORARY_PATTERN = rf"\.{_FILE_PATTERN}\.[0-9a-f]{{8}}\.tmp"
_TEMPORARY_MAX_AGE_SECONDS = 3600
_OLD_LAYOUT_MAX_AGE_SECONDS = 7 * 24 * 3600  # an older release may still run, and takes no locks


class CacheDirectory:
    """The directory in POLYSPAN_CACHE. Files that it returns stay locked for its lifetime."""

    def __init__(self) -> None:
        """Locate the cache, read its size limit, and delete its obsolete files."""
        root = Path(os.environ.get("POLYSPAN_CACHE") or user_cache_path("polyspan")).absolute()
        self.path = root / f"v{_LAYOUT_VERSION}"
        self._size_limit_bytes = _read_size_limit_bytes()
        self._locked_files: dict[Path, BufferedReader] = {}
        self._verified_states: dict[Path, tuple[int, ...]] = {}
        weakref.finalize(self, _close_files, self._locked_files)
        self._remove_obsolete_files()

    def list_candidates(self, name: str, sources: list[str]) -> list[Path]:
        """Return the unverified files called `name` that were built from the hashes `sources`."""
        return sorted(self.path.glob(f"{_compute_key(sources)}-{'?' * _CHECKSUM_CHARS}-{name}"))

    def acquire_file(self, path: Path) -> bool:
        """Lock `path` and mark it as used. Return False if it is missing or fails its checksum."""
        with suppress(OSError):
            if self._verified_states.get(path) == _get_file_state(path):
                return True
            file = _open_locked(path)
            self.release_file(path)
            self._locked_files[path] = file
            with suppress(OSError):  # the cache may be read-only
                os.utime(path)
            state = _get_file_state(path)
            if _compute_checksum(file, path.name) == path.name[_KEY_CHARS + 1 : PREFIX_CHARS]:
                self._verified_states[path] = state
                return True
        self.release_file(path)
        return False

    def release_file(self, path: Path) -> None:
        """Unlock `path`, and forget that it was verified."""
        self._verified_states.pop(path, None)
        if file := self._locked_files.pop(path, None):
            file.close()

    def add_file(
        self,
        name: str,
        sources: list[str],
        write: Callable[[Path], object],
        *,
        overwrite: bool = False,
    ) -> Path:
        """Store and lock the file that `write` creates, under `name` and the hashes `sources`.

        An identical file is kept with other processes' locks on it, unless `overwrite` is set.
        Least recently used files are then evicted down to the size limit. Returns the file's path.
        """
        key = _compute_key(sources)
        with reserve_temporary_path(self.path / f"{key}-{name}") as temporary_path:
            write(temporary_path)
            with _open_locked(temporary_path) as file:  # no eviction right after the rename
                path = self.path / f"{key}-{_compute_checksum(file, name)}-{name}"
                if sys.platform == "win32":
                    file.close()  # Windows cannot rename an open file
                if overwrite or not self.acquire_file(path):
                    self.release_file(path)
                    replace_durably(temporary_path, path)
                if not self.acquire_file(path):
                    raise OSError(f"{path.name} cannot be read back as it was written")
        self._evict_files()
        return path

    def _evict_files(self) -> None:
        """Delete unlocked files, least recently used first, until the cache fits its size limit."""
        files = sorted(_scan_files(self.path, _FILE_PATTERN), key=lambda item: item[1].st_mtime_ns)
        total_bytes = sum(status.st_size for _, status in files)
        for path, status in files:
            if total_bytes <= self._size_limit_bytes:
                break
            if path not in self._locked_files and _remove_unless_locked(path):
                total_bytes -= status.st_size

    def _remove_obsolete_files(self) -> None:
        """Delete temporary files idle for an hour, and older layouts' files idle for a week."""
        _remove_old_files(self.path, _TEMPORARY_PATTERN, _TEMPORARY_MAX_AGE_SECONDS)
        for version in range(1, _LAYOUT_VERSION):
            directory = self.path.with_name(f"v{version}")
            pattern = f"{_FILE_PATTERN}|{_TEMPORARY_PATTERN}"
            if _remove_old_files(directory, pattern, _OLD_LAYOUT_MAX_AGE_SECONDS):
                with suppress(OSError):
                    directory.rmdir()  # fails unless it is empty


def _read_size_limit_bytes() -> float:
    """Return POLYSPAN_CACHE_GB, by default 5, in bytes. Raise OptionError if it is invalid."""
    value = os.environ.get("POLYSPAN_CACHE_GB") or _DEFAULT_SIZE_LIMIT_GB
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 1e9
    raise OptionError(
        f"Invalid POLYSPAN_CACHE_GB={value!r}. Expected a number of gigabytes, such as 5 or 0.5."
    )


def _compute_key(sources: list[str]) -> str:
    """Return the prefix of a cache file's name: a truncated SHA-256 hex digest of `sources`."""
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:_KEY_CHARS]


def _compute_checksum(file: BufferedReader, name: str) -> str:
    """Return the XXH3 hex digest of `file`, or of its header and size if `name` is table.npy.

    The rows of that embedding table have their own checksums.
    """
    if name.endswith(TABLE_NAME):
        size = os.fstat(file.fileno()).st_size
        return xxh3_64(file.read(_TABLE_HEADER_BYTES), seed=size).hexdigest()
    return hashlib.file_digest(file, xxh3_64).hexdigest()


def _get_file_state(path: Path) -> tuple[int, ...]:
    """Return the inode, size, mtime and ctime of `path`, which change when the file does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _scan_files(directory: Path, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the path and stat of each file in `directory` whose name matches `pattern`."""
    for path in directory.glob("*"):
        if re.fullmatch(pattern, path.name):
            with suppress(OSError):  # another process may have deleted it
                yield path, path.stat()


def _remove_old_files(directory: Path, pattern: str, max_age_seconds: float) -> int:
    """Delete unlocked files in `directory` that match the regex `pattern`; return their count.

    A file that was read or modified in the last `max_age_seconds` is kept.
    """
    cutoff_time = time.time() - max_age_seconds
    return sum(
        _remove_unless_locked(path)
        for path, status in _scan_files(directory, pattern)
        if max(status.st_atime, status.st_mtime) < cutoff_time
    )


def _remove_unless_locked(path: Path) -> bool:
    """Delete `path` unless a process holds a lock on it, and return whether it was deleted."""
    try:
        with path.open("r+b") as file:  # NFS grants exclusive locks only to writers
            _lock_file(file, exclusive=True)
            if sys.platform == "win32":
                file.close()
            path.unlink()
    except OSError:
        return False
    return True


def _open_locked(path: Path) -> BufferedReader:
    """Open `path` for binary reading, with a shared lock if the file system supports locks."""
    file = path.open("rb")
    with suppress(OSError):  # the file system may have no locks
        _lock_file(file, exclusive=False)
    return file


def _lock_file(file: IO[bytes], *, exclusive: bool) -> None:
    """Lock `file` with flock, except on Windows.

    A shared lock waits. An `exclusive` one raises OSError if `file` is already locked.
    """
    if sys.platform != "win32":  # where an open file cannot be deleted in any case
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)


def _close_files(files: dict[Path, BufferedReader]) -> None:
    for file in files.values():
        file.close()
