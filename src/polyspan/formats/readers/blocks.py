"""Plain text that keeps a document's layout, shared by the readers of document formats.

A blank line separates blocks (paragraphs, headings, list items and table rows), a tab separates
table cells, and a single newline is a line break inside a block.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from polyspan.core.document import Span
from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_DOCUMENT_CHARS

_WHITESPACE = re.compile(r"[ \t\r\n\f\v]+")
_SOFT_HYPHEN = "\xad"


class Boundary(IntEnum):
    """A separator between two runs of text. Of adjacent boundaries, the greatest is written.

    CELL is greater than BLOCK, so that cells that each contain a paragraph stay in one row.
    """

    NONE = 0
    SPACE = 1
    LINE = 2
    BLOCK = 3
    CELL = 4
    ROW = 5


_SEPARATORS = ("", " ", "\n", "\n\n", "\t", "\n\n")  # indexed by Boundary


class ExtractedText(NamedTuple):
    """A document's `text`, its `page_spans`, and a message for each part that was not read."""

    text: str
    page_spans: Sequence[Span] | None = None
    omissions: Sequence[str] = ()


class TextBuilder:
    """Joins runs of text with one separator between them, and none at either end."""

    def __init__(self) -> None:
        """Start with no text and no pending separator."""
        self.char_count = 0
        self._parts: list[str] = []
        self._boundary = Boundary.NONE

    def add_boundary(self, boundary: Boundary) -> None:
        """Separate the next text from the previous text by at least `boundary`."""
        self._boundary = max(self._boundary, boundary)

    def add_line_break(self) -> None:
        """Put a newline before the next text, or a blank line if a newline is already pending."""
        self.add_boundary(Boundary.BLOCK if self._boundary == Boundary.LINE else Boundary.LINE)

    def add_text(self, text: str) -> None:
        """Append `text` without soft hyphens, and with whitespace collapsed as in HTML."""
        text = _WHITESPACE.sub(" ", text.replace(_SOFT_HYPHEN, ""))
        if text[:1].isspace():
            self.add_boundary(Boundary.SPACE)
        self.add_verbatim(text.strip())
        if text[-1:].isspace():
            self.add_boundary(Boundary.SPACE)

    def add_preformatted(self, text: str) -> None:
        """Append `text`, keeping its line breaks and tabs but collapsing spaces and indentation."""
        for part in re.split(r"(\r\n|[\r\n\t])", text):
            if part == "\t":
                if self._boundary < Boundary.LINE:  # otherwise it is indentation
                    self.add_boundary(Boundary.CELL)
            elif part in ("\r\n", "\r", "\n"):
                self.add_line_break()
            else:
                self.add_text(part)

    def add_verbatim(self, text: str) -> None:
        """Append the pending separator and `text`, unchanged, unless `text` is empty.

        Raise DataError if the total exceeds MAX_DOCUMENT_CHARS.
        """
        if not text:
            return
        separator = _SEPARATORS[self._boundary] if self._parts else ""
        self._parts += (separator, text)
        self._boundary = Boundary.NONE
        self.char_count += len(separator) + len(text)
        validate_char_count(self.char_count)

    def add_block(self, text: str) -> None:
        """Append `text` unchanged, between blank lines."""
        self.add_boundary(Boundary.ROW)
        self.add_verbatim(text)
        self.add_boundary(Boundary.BLOCK)

    def get_text(self) -> str:
        """Return the text so far."""
        return "".join(self._parts)


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Raise any DataError of the block again, with `location` before its message."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{location}: {error}" if location else str(error)) from None


def validate_char_count(char_count: int) -> None:
    """Raise DataError if a document's `char_count` so far exceeds MAX_DOCUMENT_CHARS."""
    if char_count > MAX_DOCUMENT_CHARS:
        raise DataError(
            f"the text exceeds the limit of {MAX_DOCUMENT_CHARS:,} characters. "
            "Split it into several documents."
        )
