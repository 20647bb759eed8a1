"""Parallel text: a file for each language, whose lines translate one another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from polyspan.core.errors import DataError
from polyspan.formats.input_stream import open_input_stream, split_lines, strip_compression_suffix
from polyspan.text.language_identification import normalize_language_code

ParallelCorpus = Mapping[str, list[str]]
"""The lines of each language code. All lists have the same length."""

_FILE_NAME = re.compile(r"(.*\.|)([a-z]{2,3}(?:[-_][a-z0-9]{2,4})?)", re.IGNORECASE)


def read_parallel_corpora(
    paths: Iterable[Path], encoding: str | None = None
) -> list[ParallelCorpus]:
    """Return a parallel corpus, the lines by language code, for each group of `paths`.

    A group's file names differ only in the language, as news.de and news.en do. `encoding` is their
    codec. Raise DataError for a file with no language code, no translation or another line count.
    """
    groups: defaultdict[Path, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        if path.is_dir():
            raise DataError(f"{path} is a directory. Give its files, one for each language.")
        name = re.sub(r"\.txt$", "", strip_compression_suffix(path).name, flags=re.IGNORECASE)
        if not (match := _FILE_NAME.fullmatch(name)):
            raise DataError(
                f"{path}: its name does not end in a language code. Name it as de.txt or news.de."
            )
        group, code = (
            groups[path.resolve().parent / f"{match[1]}*"],
            normalize_language_code(match[2]),
        )
        if group.setdefault(code, path) != path:
            raise DataError(f"{path} and {group[code]} are both in {code!r}. Leave one out.")
    if not groups:
        raise DataError("There is no parallel text. Give a file for each language.")
    return [_read_group(files, encoding) for files in groups.values()]


def _read_group(files: Mapping[str, Path], encoding: str | None) -> ParallelCorpus:
    """Return the lines of each of `files`, by language code, decoded with `encoding`.

    Raise DataError unless there are two or more files with the same line count.
    """
    (first_code, first_path), *other_files = files.items()
    if not other_files:
        raise DataError(
            f"{first_path} has no translation. Give a file beside it whose name differs only in "
            "the language, as de.txt from en.txt."
        )
    lines = {code: _read_lines(path, encoding) for code, path in files.items()}
    for code, path in other_files:
        if len(lines[code]) != len(lines[first_code]):
            raise DataError(
                f"{path} has {len(lines[code]):,} lines, and {first_path} has "
                f"{len(lines[first_code]):,}. Give files in which each line translates the "
                "same line."
            )
    return lines


def _read_lines(path: Path, encoding: str | None) -> list[str]:
    """Return the stripped lines of `path`, without trailing blank lines.

    Raise DataError if it is empty.
    """
    with open_input_stream(path, encoding) as source:
        text = source.read_text().rstrip()
    if not text:
        raise DataError(f"{path} is empty. Give a file with a sentence on each line.")
    return [line.strip() for line in split_lines(text)]
