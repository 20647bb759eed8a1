"""Redacted text. Nothing else of a document is written, except an ID that cannot be a name."""

import re

from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError
from polyspan.formats.jsonl import format_json
from polyspan.formats.redaction import redact_text
from polyspan.formats.writers.base import DocumentWriter
from polyspan.formats.writers.csv import CsvWriter
from polyspan.formats.writers.json import JSON_LINES_SUFFIXES, JsonArrayWriter
from polyspan.rendering.terminal import escape_control_characters

_OPAQUE_ID = re.compile(r"[0-9]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class _RedactedJsonWriter(JsonArrayWriter):
    def build_element(self, document: Document) -> dict[str, object]:
        """Return the redacted text of `document`, and its ID if that cannot be a name."""
        return _build_record(document)


class _RedactedJsonLinesWriter(DocumentWriter):
    def format_document(self, document: Document, document_number: int) -> str:
        """Return a JSON line with the redacted text, and the ID if that cannot be a name."""
        return format_json(_build_record(document)) + "\n"


class _RedactedCsvWriter(CsvWriter):
    columns = ("id", "text")

    def format_document(self, document: Document, document_number: int) -> str:
        """Return a CSV row with the ID, if that cannot be a name, and the redacted text."""
        return self.format_rows([list(map(_build_record(document).get, self.columns))])


class _RedactedTextWriter(DocumentWriter):
    def format_document(self, document: Document, document_number: int) -> str:
        """Return the redacted text, ending in a newline.

        With `color`, control characters are escaped for the terminal.
        """
        text = _redact_document(document)
        text = escape_control_characters(text) if self.color else text
        return text if text.endswith("\n") else f"{text}\n"


_WRITER_BY_SUFFIX: dict[str, type[DocumentWriter]] = {
    **dict.fromkeys(JSON_LINES_SUFFIXES, _RedactedJsonLinesWriter),
    ".json": _RedactedJsonWriter,
    ".csv": _RedactedCsvWriter,
    ".tsv": _RedactedCsvWriter,
}


class RedactedWriter(DocumentWriter):
    """Writes JSON Lines, JSON, CSV or TSV if `suffix` names it, and otherwise plain text."""

    def __init__(self, suffix: str = "", *, color: bool = False) -> None:
        """Select the writer for `suffix`, by default plain text. Raise OptionError for HTML."""
        super().__init__(suffix, color=color)
        if suffix in (".html", ".htm"):  # a browser would interpret the text as markup
            raise OptionError(
                f"Redacted text cannot be written as {suffix}. Give a name that ends in .txt, "
                ".jsonl, .json or .csv."
            )
        self._delegate = _WRITER_BY_SUFFIX.get(suffix, _RedactedTextWriter)(suffix, color=color)

    def format_header(self) -> str:
        """Return the header of the selected format: CSV's column names, JSON's bracket, or ""."""
        return self._delegate.format_header()

    def format_document(self, document: Document, document_number: int) -> str:
        """Return `document` in the selected format, with its entities replaced by their labels."""
        return self._delegate.format_document(document, document_number)

    def format_footer(self) -> str:
        """Return the footer of the selected format: JSON's closing bracket, or ""."""
        return self._delegate.format_footer()


def _build_record(document: Document) -> dict[str, object]:
    """Return the redacted text, and the ID if it is a number or a UUID that is in no entity."""
    record: dict[str, object] = {"text": _redact_document(document)}
    id_text = str(document.id)
    if not _OPAQUE_ID.fullmatch(id_text) or any(
        id_text in (entity.text, re.sub(r"\D", "", entity.text))
        for entity in document.entities or ()
    ):
        return record
    return {"id": document.id} | record


def _redact_document(document: Document) -> str:
    """Return the text of `document` with each occurrence of an entity replaced by its label.

    Raise DataError if it is not annotated, or has an unusable entity that would stay in the text.
    """
    location = document.place or "a document"
    if document.entities is None:
        raise DataError(
            f"{location}: the text has no entity annotations, so nothing would be redacted. Use "
            "`polyspan extract --to redacted`, which predicts them."
        )
    for annotation in document.unusable:
        if annotation.kind == "entity" and annotation.cause != "empty":
            raise DataError(
                f"{annotation.place or location}: a {annotation.label} entity is "
                f"{annotation.cause}, so it would not be redacted. Correct the annotation."
            )
    return redact_text(document.text, document.entities)
