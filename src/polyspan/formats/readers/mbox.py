"""Detection of raw e-mail, and the messages of an mbox file, without the MIME parser."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

_HEADER_LINE = re.compile(r"[!-9;-~]+:.*(?:\n[ \t].*)*\n")
_MBOX_SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?From \S+ +\w{3},? .*\d\d:\d\d")


def is_mail(head_text: str) -> bool:
    """Return whether `head_text`, the start of a file, is the header of a raw e-mail message."""
    header = re.match(f"(?:{_HEADER_LINE.pattern})*", head_text)
    names = set(re.findall(r"(?m)^[^:\s]+", header[0].lower())) if header else set()
    return "from" in names and not names.isdisjoint({"mime-version", "message-id", "content-type"})


def is_mbox(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, is a separator line and a mail header."""
    return bool(_MBOX_SEPARATOR.match(head) and re.match(rb".*\n[!-9;-~]+:", head))


def split_mbox(stream: BinaryIO, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and the bytes of each message in the mbox file `stream`.

    A message is truncated just past `max_bytes`, so that the caller can refuse it.
    """
    message, start_line_number = bytearray(), 1
    # Latin-1 keeps every byte, and a text stream splits at all three kinds of line end.
    lines = iter(partial(io.TextIOWrapper(stream, "latin-1", newline="").readline, max_bytes), "")
    for line_number, text in enumerate(lines, start=1):
        line = text.encode("latin-1")
        if _MBOX_SEPARATOR.match(line):
            if message.strip():
                yield start_line_number, bytes(message)
            message, start_line_number = bytearray(), line_number
        elif len(message) <= max_bytes:
            message += line[1:] if re.match(rb">+From ", line) else line
    if message.strip():
        yield start_line_number, bytes(message)
