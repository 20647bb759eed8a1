"""Conversion of the public functions' `data` argument to a stream of documents."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.progress import Progress
from polyspan.formats.options import ReadOptions
from polyspan.formats.reader import DocumentReader

StrPath = str | PathLike[str]
DataSource = StrPath | Iterable[StrPath | Document]
"""The path of a file or directory, or an iterable of such paths and documents."""

NULL_PROGRESS = Progress()
DEFAULT_READ_OPTIONS = ReadOptions()


def iter_sources(data: DataSource) -> Iterator[Path | Document]:
    """Yield each item of `data` as a path or a document. Raise DataError for any other type."""
    for source in [data] if isinstance(data, str | PathLike | Document) else data:
        if not isinstance(source, str | PathLike | Document):
            raise DataError(
                f"Invalid item {source!r:.60} in data. Expected paths or polyspan.Documents."
            )
        yield source if isinstance(source, Document) else Path(source)


def read_documents(data: DataSource, reader: DocumentReader) -> Iterator[Document]:
    """Return a lazy iterator over the documents of `data`, whose files `reader` parses."""
    return reader.read_documents(reader.expand_sources(iter_sources(data)))


def read_documents_with_corpus(data: DataSource, reader: DocumentReader) -> Iterator[Document]:
    """Like `read_documents`, but set each document's `corpus` to its path argument in `data`."""
    for source in iter_sources(data):
        corpus = str(source) if isinstance(source, Path) else source.corpus
        for document in read_documents([source], reader):
            yield replace(document, corpus=corpus)


def read_annotated_documents(data: DataSource, reader: DocumentReader) -> Iterator[Document]:
    """Yield the documents of `data`, with `corpus` set to the path argument that each is from.

    Raise DataError at the end if `reader` found no annotations under one of the paths.
    """
    files_by_source: dict[Path, list[Path]] = {}
    corpus_by_file: dict[Path, str] = {}

    def expand_sources() -> Iterator[Path | Document]:
        """Yield the files and documents in `data`, and record each file's path argument."""
        for source in iter_sources(data):
            for file in reader.expand_sources([source]):
                if isinstance(source, Path) and isinstance(file, Path):
                    files_by_source.setdefault(source, []).append(file)
                    corpus_by_file[file] = str(source)
                yield file

    for path, document in reader.read_with_paths(expand_sources()):
        yield document if path is None else replace(document, corpus=corpus_by_file[path])
    for source, files in files_by_source.items():
        if reader.annotated_files.isdisjoint(files):
            raise DataError(
                f"{source}: found no annotations. Pass an annotation tool's full export (from "
                "Label Studio, as JSON), or name the format with --from."
            )
