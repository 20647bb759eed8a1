"""Expanding input paths to the files that are read."""

from collections.abc import Iterator
from pathlib import Path

from polyspan.core.errors import DataError
from polyspan.formats.input_stream import STDIN_PATH, validate_path_exists
from polyspan.formats.readers import ace
from polyspan.formats.table import FORMATS

PARTIAL_SUFFIX = ".partial"

_STANDOFF_SUFFIXES = [(row.suffixes[0], row.text_suffix) for row in FORMATS if row.text_suffix]
_ANNOTATION_SUFFIXES = tuple(suffix for suffix, _ in _STANDOFF_SUFFIXES)
_SYSTEM_FILES = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX", "_SUCCESS"})
_AUXILIARY_SUFFIXES = (".conf", ".dtd", ".ag.xml", ".apf.xml.score", ".tab", PARTIAL_SUFFIX)


def list_files(path: Path) -> list[Path]:
    """Return `[path]` if it is a file, or else the files under it, recursively and sorted by name.

    Hidden files, system files and an annotation tool's auxiliary files are omitted. Raise DataError
    if `path` is missing or has no files.
    """
    validate_path_exists(path)
    files = list(_iter_files(path, ())) if path != STDIN_PATH and path.is_dir() else [path]
    if not files:
        raise DataError(f"{path}: the directory has no files to read. Check the path.")
    return files


def find_standoff_pair(path: Path) -> tuple[Path, Path] | None:
    """Return the annotation file and the text file, if `path` is either of an existing pair."""
    for suffixes in _STANDOFF_SUFFIXES:
        for suffix in suffixes:
            if path.name.endswith(suffix):
                stem = path.name.removesuffix(suffix)
                annotation_path, text_path = map(path.with_name, [stem + end for end in suffixes])
                if annotation_path.exists() and text_path.exists():
                    return annotation_path, text_path
    return None


def _iter_files(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files under `directory`, recursively and sorted by name.

    Hidden, system, partial and auxiliary files and superseded ACE stages are skipped. `ancestors`,
    the resolved directories above it, detect symbolic link cycles.
    """
    if (resolved_path := directory.resolve()) in ancestors:  # a symbolic link cycle
        return
    paths = sorted(directory.iterdir())
    is_standoff = any(path.name.endswith(_ANNOTATION_SUFFIXES) for path in paths)
    for path in paths:
        if (
            path.name.startswith((".", "~$"))
            or path.name in _SYSTEM_FILES
            or path.name.endswith(_AUXILIARY_SUFFIXES if is_standoff else (PARTIAL_SUFFIX, ".conf"))
            or _is_earlier_stage(path)
        ):
            continue
        if path.is_dir():
            yield from _iter_files(path, (*ancestors, resolved_path))
        else:
            yield path


def _is_earlier_stage(path: Path) -> bool:
    """Return whether `path` names an ACE revision, such as fp1, with a later revision beside it."""
    if path.name not in ace.ANNOTATION_STAGES:
        return False
    later_stages = ace.ANNOTATION_STAGES[ace.ANNOTATION_STAGES.index(path.name) + 1 :]
    return any(path.with_name(stage).is_dir() for stage in later_stages)
