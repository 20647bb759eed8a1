"""Documents as highlighted text for a terminal."""

import re
import zlib

from polyspan.core.document import Document, Entity

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all except tab and line feed
_ANSI_COLOR_CODES = range(31, 37)  # red to cyan


def escape_control_characters(text: str) -> str:
    """Replace CRLF in `text` by LF, and control characters other than tab and LF by U+FFFD.

    The result cannot contain a terminal escape sequence.
    """
    return _CONTROL_CHARACTER.sub("\ufffd", text.replace("\r\n", "\n"))


def highlight_document(document: Document, *, color: bool) -> str:
    """Return the text of `document` with entities in brackets, and then a line per relation.

    `color` adds ANSI colors to the entities. An entity that overlaps an earlier one is skipped.
    """
    parts: list[str] = []
    offset = 0
    for entity in sorted(document.entities or (), key=lambda entity: (entity.start, -entity.end)):
        if entity.start >= offset:
            parts.append(escape_control_characters(document.text[offset : entity.start]))
            parts.append(_format_entity(entity, color))
            offset = entity.end
    lines = ["".join(parts) + escape_control_characters(document.text[offset:]).rstrip()]
    for head, relation, tail in document.triples():
        line = f"{head.text} --{relation.label}--> {tail.text}"
        score = "" if relation.score is None else f"  ({relation.score:.2f})"
        lines.append(f"    {escape_control_characters(' '.join(line.split()))}{score}")
    return "\n".join(lines) + "\n"


def _format_entity(entity: Entity, use_color: bool) -> str:
    """Return `entity` as "[text | label]", in its label's ANSI color if `use_color`."""
    text = escape_control_characters(f"[{entity.text} | {entity.label}]")
    if not use_color:
        return text
    code = _ANSI_COLOR_CODES[zlib.crc32(ascii(entity.label).encode()) % len(_ANSI_COLOR_CODES)]
    return f"\x1b[1;{code}m{text}\x1b[0m"
