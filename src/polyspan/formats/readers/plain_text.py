"""Plain text: a whole file as a document, or each line as a document."""

from collections.abc import Iterator

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_DOCUMENT_CHARS
from polyspan.formats.document_builder import DocumentOrError, try_build_document
from polyspan.formats.input_stream import InputStream
from polyspan.formats.options import ReadOptions

_MAX_BYTES_PER_CHAR = 4


def read_text(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield `source` as a single document, whose ID is its path. No field of `options` applies."""
    text = source.read_text(limit=_MAX_BYTES_PER_CHAR * MAX_DOCUMENT_CHARS)
    yield _build_document(text, str(source.path))


def read_lines(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield each non-blank line of `source` as a document. No field of `options` applies."""
    for line_number, line in source.iter_lines():
        if isinstance(line, DataError):
            yield line
        elif line.strip():
            yield _build_document(line.rstrip("\r\n"), f"{source.path}:{line_number}")


def _build_document(text: str, source_location: str) -> DocumentOrError:
    """Return a document of `text`, with `source_location` as its ID and location, or its error."""
    return try_build_document(source_location, lambda: Document(text, id=source_location))
