"""The base class of all writers."""

from collections import Counter
from pathlib import Path
from typing import ClassVar

from polyspan.core.document import Document
from polyspan.text.words import replace_lone_surrogates

# Keys of `dropped_counts` that several writers use. Users see them in `Summary.left_out`.
UNUSABLE_ANNOTATIONS = "unusable annotations"
EXTRA_FIELDS = "documents' extra fields"
PARTIAL_ANNOTATION_MARKS = "marks that a document is not fully annotated"


class DocumentWriter:
    """Formats documents as text: a header, a fragment for each document, and a footer.

    A fragment depends only on the document and its number, so that a run can resume anywhere.
    `suffix` is that of the output file, or "" for a stream. `color` enables ANSI colors.
    """

    requires_path: ClassVar[bool] = False  # the output cannot be written to a stream
    is_directory: ClassVar[bool] = False

    def __init__(self, suffix: str = "", *, color: bool = False) -> None:
        """Store the output's `suffix` and the `color` flag, with empty `dropped_counts`."""
        self.suffix = suffix
        self.color = color
        self.dropped_counts: Counter[str] = Counter()  # what the format cannot represent

    def format_header(self) -> str:
        """Return the text before the first document."""
        return ""

    def format_document(self, document: Document, document_number: int) -> str:
        """Return the output text for `document`, and count what it omits in `dropped_counts`.

        Subclasses must implement it. `document_number` counts from 1.
        """
        raise NotImplementedError

    def format_footer(self) -> str:
        """Return the text after the last document."""
        return ""

    def prepare(self, data_path: Path, staging_path: Path) -> None:
        """Prepare to append to `data_path`, which has an interrupted run's output, if any.

        By default, do nothing. The writer may create a file or a directory at `staging_path`. It is
        not called for streams.
        """

    def finalize(self, data_path: Path, staging_path: Path) -> Path:
        """Complete the output, and return its path.

        By default, return `data_path`, which has the formatted text. A writer of another kind of
        output builds it at `staging_path`.
        """
        return data_path


def encode_text(text: str) -> bytes:
    """Return `text` in UTF-8, with lone surrogates replaced."""
    return replace_lone_surrogates(text).encode()
