"""The readers of document formats: each turns an open file into records, errors and members."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.document_builder import DocumentOrError, try_build_document
from polyspan.formats.input_stream import InputStream
from polyspan.formats.options import ReadOptions
from polyspan.formats.readers import archive, csv, docx, html, markdown, mbox, xlsx
from polyspan.formats.readers.blocks import ExtractedText, prefix_errors
from polyspan.formats.unpacking import Container

MAX_BINARY_DOCUMENT_BYTES = 1_000_000_000
MAX_MESSAGE_BYTES = 200_000_000
MAX_HTML_BYTES = 50_000_000
MAX_MARKDOWN_BYTES = 10_000_000


def read_pdf(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield the PDF file `source` as a document, and an error for any pages without text."""
    from polyspan.formats.readers import pdf  # keeps the start-up fast

    data = source.read_bytes(MAX_BINARY_DOCUMENT_BYTES)
    return _extract_document(str(source.path), lambda: pdf.extract_pdf_text(data))


def read_docx(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield the Word file `source` as a document."""
    return _read_docx_bytes(source.read_bytes(MAX_BINARY_DOCUMENT_BYTES), str(source.path))


def read_xlsx(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield the rows of each sheet of `source` that has the column `options.text_field`.

    Any other sheet is one document.
    """
    data = source.read_bytes(MAX_BINARY_DOCUMENT_BYTES)
    return _read_xlsx_bytes(data, str(source.path), options.text_field)


def read_html(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield the HTML file `source` as a document. Its charset overrides `options.encoding`."""
    source = replace(source, encoding=html.find_declared_codec(source.head) or source.encoding)
    markup = source.read_text(MAX_HTML_BYTES)
    return _extract_document(
        str(source.path), lambda: ExtractedText(html.extract_html_text(markup))
    )


def read_markdown(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError]:
    """Yield the Markdown file `source` as a document."""
    markup = source.read_text(MAX_MARKDOWN_BYTES)
    return _extract_document(
        str(source.path), lambda: ExtractedText(markdown.extract_markdown_text(markup))
    )


def read_mail(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError | Container]:
    """Yield the message `source` as a document, and then its attachments."""
    data = source.read_bytes(MAX_MESSAGE_BYTES)
    if source.unicode_encoding != "utf-8":  # an editor or PowerShell has saved it
        data = data.decode(source.unicode_encoding, errors="replace").encode()
    return _read_message(data, str(source.path), options.encoding)


def read_mbox(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError | Container]:
    """Yield each message of the mailbox `source` as `read_mail` does, one at a time."""
    for line_number, data in mbox.split_mbox(source.stream, MAX_MESSAGE_BYTES):
        location = f"{source.path}:{line_number}"
        if len(data) > MAX_MESSAGE_BYTES:
            yield DataError(
                f"{location}: the message exceeds the limit of {MAX_MESSAGE_BYTES:,} bytes. "
                "Save its attachments as files."
            )
        else:
            yield from _read_message(data, location, options.encoding)


def read_zip(source: InputStream, options: ReadOptions) -> Iterator[DocumentOrError | Container]:
    """Yield the members of the archive `source`, or its documents if it is a DOCX or XLSX file."""
    data, location = source.read_bytes(archive.MAX_ARCHIVE_BYTES), str(source.path)
    with prefix_errors(location):
        zip_file = archive.open_archive(data)
    if not archive.is_office_package(zip_file):
        yield Container(location, archive.list_members(zip_file))
    elif any(name.startswith("word/") for name in zip_file.namelist()):
        yield from _read_docx_bytes(data, location)
    elif "xl/workbook.xml" in zip_file.namelist():
        yield from _read_xlsx_bytes(data, location, options.text_field)
    else:
        raise DataError(
            f"{location}: this document format is not supported. Export it as PDF, DOCX or XLSX."
        )


def _extract_document(
    location: str, extract: Callable[[], ExtractedText]
) -> Iterator[DocumentOrError]:
    """Yield a document with the text from `extract` and the ID `location`, or the error it raises.

    Then yield a DataError for each part of the file that `extract` could not read.
    """
    omissions: list[str] = []

    def build_document() -> Document:
        """Return a document with the extracted text, and add its unread parts to `omissions`."""
        extracted = extract()
        omissions.extend(extracted.omissions)
        return Document(extracted.text, id=location, page_spans=extracted.page_spans)

    yield try_build_document(location, build_document)
    yield from (DataError(f"{location}: {omission}") for omission in omissions)


def _read_docx_bytes(data: bytes, location: str) -> Iterator[DocumentOrError]:
    """Yield the DOCX file `data` as a document with the ID `location`, and any errors."""
    return _extract_document(location, lambda: docx.extract_docx_text(data))


def _read_message(
    data: bytes, location: str, encoding: str | None
) -> Iterator[DocumentOrError | Container]:
    """Yield the e-mail `data` as a document with the ID `location`, then errors and attachments.

    The attachments are one `Container`. `encoding` is for parts that declare no charset.
    """
    from polyspan.formats.readers import mail  # keeps the start-up fast

    attachments: list[archive.Member] = []

    def extract_text() -> ExtractedText:
        """Return the text of the message, and store its attachments in `attachments`."""
        extracted, attachments[:] = mail.extract_mail_text(data, encoding)
        return extracted

    yield from _extract_document(location, extract_text)
    if attachments:
        yield Container(location, attachments)


def _read_xlsx_bytes(
    data: bytes, location: str, text_field: str | None
) -> Iterator[DocumentOrError]:
    """Yield a document for each row of each sheet of the XLSX file `data` that has a text column.

    That column is `text_field`, by default "text". Without `text_field`, any other sheet is one
    document. With it, raise DataError, which names `location`, if no sheet has the column.
    """
    text_name = (text_field or "text").casefold()
    has_table = False
    for sheet in xlsx.read_sheets(data, location):
        sheet_location = f"{location}[{sheet.name}]"
        top_rows = list(islice(sheet.rows, csv.MAX_HEADER_ROW))
        for index, (_, names) in enumerate(top_rows):
            if text_name in (name.strip().casefold() for name in names):
                has_table = True
                rows = chain(top_rows[index + 1 :], sheet.rows)
                yield from csv.read_rows(sheet_location, names, rows, text_field)
                break
        else:
            if top_rows and not text_field:
                cells = (row for _, row in chain(top_rows, sheet.rows))
                yield from _extract_document(sheet_location, partial(xlsx.join_cells, cells))
    if text_field and not has_table:
        raise DataError(
            f"{location}: no sheet has a column named {text_field!r}. Correct --text-field, or "
            "omit it to read each sheet as one document."
        )
