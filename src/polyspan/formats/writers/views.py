"""Outputs for people to read: an HTML page, and highlighted text for a terminal."""

from polyspan.core.document import Document
from polyspan.formats.writers.base import DocumentWriter
from polyspan.rendering import html
from polyspan.rendering.terminal import highlight_document


class HtmlWriter(DocumentWriter):
    """Writes a self-contained HTML page."""

    def format_header(self) -> str:
        """Return the start of the HTML page, up to the first document."""
        return html.render_page_header()

    def format_document(self, document: Document, document_number: int) -> str:
        """Return `document` as an HTML article that shows its entities and relations."""
        return html.render_article(document)

    def format_footer(self) -> str:
        """Return the end of the HTML page."""
        return html.PAGE_FOOTER


class TerminalWriter(DocumentWriter):
    """Writes each text with its entities marked, followed by its relations."""

    def format_document(self, document: Document, document_number: int) -> str:
        """Return the text of `document` with its entities marked, followed by its relations.

        `self.color` enables ANSI colors.
        """
        return highlight_document(document, color=self.color)
