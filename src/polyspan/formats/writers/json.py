"""polyspan's records as JSON Lines or as a JSON array."""

from typing import Any

from polyspan.core.document import Document
from polyspan.formats.jsonl import format_json, format_json_line, to_record
from polyspan.formats.writers.base import DocumentWriter

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonlines", ".ldjson", ".jl")


class JsonLinesWriter(DocumentWriter):
    """Writes a record on each line."""

    def format_document(self, document: Document, document_number: int) -> str:
        """Return `document` as one line of JSON, with its line end."""
        return format_json_line(document)


class JsonArrayWriter(DocumentWriter):
    """Writes a JSON array with an element on each line."""

    def format_header(self) -> str:
        """Return the opening bracket of the JSON array."""
        return "["

    def format_document(self, document: Document, document_number: int) -> str:
        """Return `document` as JSON on a new line, after a comma unless it is the first."""
        separator = "," if document_number > 1 else ""
        return f"{separator}\n{format_json(self.build_element(document))}"

    def format_footer(self) -> str:
        """Return the closing bracket of the JSON array, on a new line."""
        return "\n]\n"

    def build_element(self, document: Document) -> dict[str, Any]:
        """Return `document` as polyspan's JSON record, an element of the output array."""
        return to_record(document)
