"""Streaming XML parsing that expands no entity and loads no external DTD."""

from collections.abc import Iterator
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from polyspan.core.errors import DataError
from polyspan.formats.input_stream import InputStream

MAX_ELEMENT_BYTES = 100_000_000  # an element tree takes about 16 times its size in memory

_CHUNK_BYTES = 1 << 16


def iter_elements(source: InputStream, tag: str | None = None) -> Iterator[tuple[int, Element]]:
    """Yield the line number and the tree of each outermost `tag` element of `source`.

    With no `tag`, yield the root. Raise DataError for malformed XML, for an entity other than the
    five predefined ones, and for an element of more than `MAX_ELEMENT_BYTES`.
    """
    collector = _ElementCollector(tag)
    parser, error, byte_count = collector.parser, None, 0
    chunk = source.stream.read(_CHUNK_BYTES).lstrip(b" \t\r\n")
    while True:
        try:
            parser.Parse(chunk, not chunk)
        except (expat.ExpatError, LookupError, ValueError, DataError) as parse_error:
            error = parse_error
        byte_count = 0 if collector.elements else byte_count + len(chunk)
        yield from collector.elements
        collector.elements.clear()
        location = f"{source.path}:{parser.CurrentLineNumber}"
        if isinstance(error, DataError):
            raise DataError(f"{location}: {error}")
        if error:
            raise DataError(f"{location}: this is not XML ({error}). Restore the file.")
        if byte_count > MAX_ELEMENT_BYTES:
            raise DataError(
                f"{location}: the document has more than {MAX_ELEMENT_BYTES:,} bytes, the limit "
                "for its format. Divide it."
            )
        if not chunk:
            return
        chunk = source.stream.read(_CHUNK_BYTES)


class _ElementCollector:
    """Expat handlers that build a tree for each outermost `tag` element, and ignore the others."""

    def __init__(self, tag: str | None) -> None:
        """Create an expat parser that collects `tag` elements and rejects entity declarations."""
        self.elements: list[tuple[int, Element]] = []
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_element
        self.parser.EndElementHandler = self._end_element
        self.parser.CharacterDataHandler = self._add_text
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = _reject_entity
        self._tag = tag
        self._builder = TreeBuilder()
        self._depth = 0
        self._line_number = 0

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        """Open the element `name` in the current tree, or start a tree if it has the target tag.

        Other elements outside a tree are ignored.
        """
        if not self._depth:
            if self._tag not in (None, name):
                return
            self._builder, self._line_number = TreeBuilder(), self.parser.CurrentLineNumber
        self._depth += 1
        self._builder.start(name, attributes)

    def _end_element(self, name: str) -> None:
        """Close the element `name`.

        If that ends a tree, append (line number, tree) to `elements`.
        """
        if self._depth:
            self._depth -= 1
            element = self._builder.end(name)
            if not self._depth:
                self.elements.append((self._line_number, element))

    def _add_text(self, text: str) -> None:
        """Append `text` to the open element. Text outside the collected elements is ignored."""
        if self._depth:
            self._builder.data(text)


def _reject_entity(name: str, *_: object) -> NoReturn:
    """Raise DataError for the declaration or the use of the custom XML entity `name`."""
    raise DataError(
        f"the file uses the XML entity {name!r:.40}, and entities are not expanded. Replace each "
        "reference with its text, and remove the declaration."
    )
