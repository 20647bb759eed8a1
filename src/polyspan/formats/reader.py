"""Reading documents from files and directories, each file in its detected format."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.progress import Progress
from polyspan.formats.document_builder import DocumentOrError, try_build_document
from polyspan.formats.file_discovery import find_standoff_pair, list_files
from polyspan.formats.input_stream import InputStream, open_input_stream
from polyspan.formats.options import ReadOptions
from polyspan.formats.readers.annotation_projects import ProjectEntry, resolve_project
from polyspan.formats.readers.archive import MAX_ARCHIVE_DEPTH, ExpansionBudget, Member
from polyspan.formats.readers.huggingface import name_integer_tags
from polyspan.formats.relabeling import collect_labels, relabel_document
from polyspan.formats.table import (
    FORMAT_BY_NAME,
    INPUT_FORMAT_NAMES,
    select_input_format,
    select_record_format,
    validate_format_name,
)
from polyspan.formats.unpacking import Container, UnpackedContainer, unpack_container

BadRecordHandler = Callable[[DataError], object]


class DocumentReader:
    """Reads documents with `options`, and counts the formats that it encounters.

    Each bad record is passed to `on_bad_record` and skipped. Without it, the first is raised.
    """

    def __init__(self, options: ReadOptions, on_bad_record: BadRecordHandler | None = None) -> None:
        """Start with empty counts. Raise OptionError if `options.format` is not an input format."""
        validate_format_name("format", options.format, INPUT_FORMAT_NAMES)
        self.options = options
        self.formats: Counter[str] = Counter()  # the record count of each format
        self.annotated_files: set[Path] = set()  # the files with a document that has `entities`
        self._on_bad_record = on_bad_record
        self._last_format_name = ""  # of the item that `_parse_stream` yielded last
        self._root_by_directory: dict[Path, Path] = {}  # the directory argument above each
        self._first_path_by_pair: dict[Path, Path] = {}  # keyed by the pair's annotation file
        self.unseen_labels = {*options.rename, *options.drop}  # those not yet in a document
        self._budget: ExpansionBudget | None = None  # of the container whose members it reads
        self._depth = 0  # the number of containers around its files

    def expand_sources(self, sources: Iterable[Path | Document]) -> Iterator[Path | Document]:
        """Yield `sources` with each directory replaced by its files.

        Of the two files of a standoff pair, as a glob gives them, only the annotation file is
        yielded, or only the text file if `options.format` is not a standoff format.
        """
        format_name = self.options.format
        reads_annotations = not format_name or FORMAT_BY_NAME[format_name].text_suffix
        for source in sources:
            if isinstance(source, Document):
                yield source
                continue
            for path in list_files(source):
                if path != source:
                    self._root_by_directory[path.parent] = source
                pair = find_standoff_pair(path)
                if pair is None:
                    yield path
                elif self._first_path_by_pair.setdefault(pair[0], path) == path:
                    yield pair[0] if reads_annotations else pair[1]

    def read_documents(self, sources: Iterable[Path | Document]) -> Iterator[Document]:
        """Yield the documents of `sources`, files from `expand_sources` or documents.

        The label and language options are applied to each.
        """
        return (document for _, document in self.read_with_paths(sources))

    def read_with_paths(
        self, sources: Iterable[Path | Document]
    ) -> Iterator[tuple[Path | None, Document]]:
        """Yield a (path, document) pair for each document of `sources`, with the options applied.

        The path is None for a source that is a document. Consecutive files of one directory are an
        annotation project, in which several annotators' versions of a text are merged.
        """
        for root, group in groupby(sources, self._get_project_directory):
            if root is None:
                documents = (source for source in group if isinstance(source, Document))
                yield from ((None, self._apply_options(document)) for document in documents)
            else:
                entries = self._read_entries(path for path in group if isinstance(path, Path))
                for entry in resolve_project(entries):
                    yield entry.path, self._apply_options(entry.document)

    def read_row_range(self, path: Path, row_range: range | None) -> Iterator[Document]:
        """Yield the documents in `row_range` of the Parquet file `path`, or all if it is None."""
        items = self._read_file(
            path, lambda source: self._parse_stream(replace(source, row_range=row_range))
        )
        return map(self._apply_options, self._filter_valid_records(items))

    def read_texts(self, sources: Iterable[Path | Document]) -> Iterator[str]:
        """Yield the texts of `sources`. Plain text is yielded by line, with no size limit."""
        for source in sources:
            if isinstance(source, Document):
                yield source.text
            else:
                yield from self._filter_valid_records(self._read_file(source, self._parse_texts))

    def _apply_options(self, document: Document) -> Document:
        """Return `document` with labels renamed and dropped, and default `covers` and language.

        Its labels are removed from `unseen_labels`.
        """
        options = self.options
        if options.rename or options.drop:
            self.unseen_labels -= collect_labels(document)
            document = relabel_document(document, options.rename, options.drop)
        if options.covers is not None and document.covers is None:
            document = replace(document, covers=frozenset(options.covers))
        if options.language and not document.language:
            document = replace(document, language=options.language)
        return document

    def log_summary(self, progress: Progress) -> None:
        """Log to `progress` the labels to rename or drop that occurred in no document."""
        for label in sorted(self.unseen_labels):
            progress.note(
                f"No annotation has the label {label!r}, which was to be renamed or dropped."
            )

    def _get_project_directory(self, source: Path | Document) -> Path | None:
        """Return the directory argument that the file `source` came from, or else its parent.

        Return None if `source` is a document.
        """
        if isinstance(source, Document):
            return None
        return self._root_by_directory.get(source.parent, source.parent)

    def _read_entries(self, paths: Iterable[Path]) -> Iterator[ProjectEntry]:
        """Yield each valid document in `paths` with its path and the name of its format.

        Files with entity annotations are added to `annotated_files`.
        """
        for path in paths:
            for document in self._filter_valid_records(self._read_file(path, self._parse_stream)):
                if document.entities is not None:
                    self.annotated_files.add(path)
                yield ProjectEntry(path, self._last_format_name, document)

    def _filter_valid_records[Item](self, items: Iterable[Item | DataError]) -> Iterator[Item]:
        """Yield the `items` that are not errors.

        Pass each error to `on_bad_record`, or raise it if there is no handler.
        """
        for item in items:
            if not isinstance(item, DataError):
                yield item
            elif self._on_bad_record:
                self._on_bad_record(item)
            else:
                raise item

    def _read_file[Item](
        self, path: Path, parse: Callable[[InputStream], Iterable[Item | DataError]]
    ) -> Iterator[Item | DataError]:
        """Open `path` and yield from `parse`. A raised DataError is yielded, and ends the file."""
        try:
            with open_input_stream(path, self.options.encoding) as source:
                yield from parse(source)
        except DataError as error:
            yield error

    def _parse_texts(self, source: InputStream) -> Iterator[str | DataError]:
        """Yield the lines of `source` if it is plain text, or else its documents' texts."""
        if select_input_format(source, self.options).name in ("text", "lines"):
            return (line for _, line in source.iter_lines())
        items = self._parse_stream(source)
        return (item.text if isinstance(item, Document) else item for item in items)

    def _parse_stream(self, source: InputStream) -> Iterator[DocumentOrError]:
        """Yield the documents and the bad records of `source`, and count their formats."""
        file_format = select_input_format(source, self.options)
        assert file_format.read
        record_format = None
        for item in file_format.read(source, self.options):
            if isinstance(item, Container):
                yield from self._read_container(item, file_format.name)
                continue
            if isinstance(item, tuple):
                source_location, record = item
                try:
                    if self.options.tag_names:
                        record = name_integer_tags(record, self.options.tag_names)
                except DataError as error:
                    yield DataError(f"{source_location}: {error}")
                    continue
                record_format = select_record_format(record, self.options, record_format)
                assert record_format.parse_record
                self._count_format(record_format.name)
                yield try_build_document(
                    source_location, record_format.parse_record, record, self.options
                )
                continue
            if isinstance(item, Document):
                self._count_format(file_format.name)
            yield item

    def _read_container(self, container: Container, format_name: str) -> Iterator[DocumentOrError]:
        """Yield the documents of the files in `container`, an archive or a message's attachments.

        They are unpacked to a temporary directory. An error is yielded for a limit on size or
        nesting. `format_name` is the container's format, which does not apply to its files.
        """
        if self._depth >= MAX_ARCHIVE_DEPTH:
            yield DataError(
                f"{container.location}: archives and messages are nested more than "
                f"{MAX_ARCHIVE_DEPTH} deep, which is the limit. Unpack the outer file."
            )
            return
        member_format = None if self.options.format == format_name else self.options.format
        options = replace(self.options, format=member_format, rename={}, drop=())
        budget = self._budget or ExpansionBudget()
        try:
            with unpack_container(container, budget) as unpacked:
                yield from self._read_unpacked(unpacked, options, budget, self._depth + 1)
        except DataError as error:  # ends this container only
            yield error

    def _read_unpacked(
        self, unpacked: UnpackedContainer, options: ReadOptions, budget: ExpansionBudget, depth: int
    ) -> Iterator[Document]:
        """Yield the documents of the files in `unpacked`, read with `options` by a nested reader.

        Locations name the archive, not the temporary directory. Bad records go to this reader's
        handler. `depth` counts the enclosing archives, which share the size limit `budget`.
        """

        def handle_error(error: DataError) -> None:
            """Replace temporary paths in `error`, then pass it to the handler or raise it."""
            error = DataError(unpacked.restore_locations(str(error)))
            if self._on_bad_record is None:
                raise error
            self._on_bad_record(error)

        reader = DocumentReader(options, handle_error)
        reader.formats, reader._budget, reader._depth = self.formats, budget, depth
        for error in unpacked.errors:
            handle_error(error)
        self._last_format_name = ""  # `reader` resolves the members as an annotation project
        try:
            paths = list(reader.expand_sources([unpacked.directory]))
        except DataError as error:
            handle_error(error)
        else:
            yield from map(unpacked.restore_document, reader.read_documents(paths))

    def _count_format(self, name: str) -> None:
        """Increment the record count of the format `name`, and store it as the last format."""
        self.formats[name] += 1
        self._last_format_name = name


def read_file_bytes(
    data: bytes,
    file_name: str,
    options: ReadOptions | None = None,
    on_bad_record: BadRecordHandler | None = None,
) -> Iterator[Document]:
    """Yield the documents of a file whose content is `data`, lazily, as if it were on disk.

    `file_name` selects the format and names the documents. `data` has the limits of an archive's
    member, so all that it expands to is counted. Without `on_bad_record`, a bad record raises.
    """
    options, budget = options or ReadOptions(), ExpansionBudget()
    name = re.split(r"[/\\]", file_name)[-1].lstrip(".~$")  # a directory listing skips these
    container = Container("", [Member(name, len(data), partial(io.BytesIO, data))])
    with unpack_container(container, budget) as unpacked:
        yield from DocumentReader(options, on_bad_record)._read_unpacked(
            unpacked, options, budget, 0
        )
