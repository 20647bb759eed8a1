"""The text of a Word document (ECMA-376 WordprocessingML), with tracked changes accepted.

The XML is parsed as a stream of events, so memory is proportional to the text, not to the markup.
"""

import posixpath
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from xml.parsers import expat

from polyspan.core.errors import DataError
from polyspan.formats.readers.archive import (
    convert_zip_errors,
    open_office_package,
)
from polyspan.formats.readers.blocks import Boundary, ExtractedText, TextBuilder

type _Attributes = Mapping[str, str]

# Relationship types of the parts that follow the body, in output order.
_TRAILING_PARTS = ("diagramData", "footnotes", "endnotes", "comments", "footer")
# Deleted and moved text, the duplicate of a drawing for old versions of Word, former formatting,
# tab stops, and pronunciation above a word.
_SKIPPED_ELEMENTS = frozenset(
    {"del", "moveFrom", "Fallback", "rPrChange", "pPrChange", "tabs", "tabLst", "rt"}
)
_BOUNDARIES = {"tbl": Boundary.ROW, "tr": Boundary.ROW, "tc": Boundary.CELL}
_FALSE_VALUES = ("0", "false", "off")


def extract_docx_text(data: bytes) -> ExtractedText:
    """Return the visible text of the DOCX file `data`: headers, body, notes, comments, footers."""
    package = _Package(open_office_package(data, ".docx"))
    main_parts = package.read_relationships("").get("officeDocument")
    if not main_parts or not main_parts[0].lower().startswith("word/"):
        raise DataError("the file contains no Word document. Open it and save it as .docx.")
    parts = package.read_relationships(main_parts[0])
    hidden_styles = {
        style for name in parts.get("styles", ()) for style in _find_hidden_styles(package, name)
    }
    trailing_names = [name for kind in _TRAILING_PARTS for name in parts.get(kind, ())]
    builder = TextBuilder()
    texts: set[str] = set()
    for name in dict.fromkeys([*parts.get("header", ()), main_parts[0], *trailing_names]):
        handler = _TextHandler(hidden_styles)
        package.parse_part(name, handler.start_element, handler.end_element, handler.add_text)
        if (text := handler.get_text()) not in texts:  # sections repeat a header
            texts.add(text)
            builder.add_block(text)
    omissions = [
        f"the embedded document {name!r} was not read. Open the file in Word and save it again."
        for name in parts.get("aFChunk", ())
    ]
    return ExtractedText(builder.get_text(), omissions=omissions)


class _Package:
    """The XML parts of a zip archive. Part names are case-insensitive."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        """Index the members of `archive` by their lower-case names."""
        self._archive = archive
        self._members = {member.filename.lower(): member for member in archive.infolist()}

    def parse_part(
        self,
        part_name: str,
        start_element: Callable[[str, _Attributes], None],
        end_element: Callable[[str], None] = lambda _: None,
        add_text: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Parse the XML file `part_name` of the archive, and call the handlers for each event.

        Namespace prefixes are removed. Raise DataError if it is missing or malformed, or has a
        DOCTYPE.
        """

        def reject_doctype(*_: object) -> None:
            """Raise DataError, because the XML part has a DOCTYPE declaration."""
            raise DataError(
                f"{part_name} has a DOCTYPE, which DOCX forbids. Save the file again in Word."
            )

        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = reject_doctype
        parser.StartElementHandler = lambda tag, attributes: start_element(
            _remove_namespace_prefix(tag),
            {_remove_namespace_prefix(name): value for name, value in attributes.items()},
        )
        parser.EndElementHandler = lambda tag: end_element(_remove_namespace_prefix(tag))
        parser.CharacterDataHandler = add_text
        if (member := self._members.get(part_name.lower())) is None:
            raise DataError(f"the part {part_name} is missing. Copy or save the file again.")
        try:
            with convert_zip_errors(), self._archive.open(member) as stream:
                parser.ParseFile(stream)
        except (expat.ExpatError, LookupError) as error:  # LookupError: an unknown encoding
            raise DataError(
                f"{part_name} is not well-formed XML ({error}). Copy or save the file again."
            ) from None

    def read_relationships(self, part_name: str) -> dict[str, list[str]]:
        """Return the names of the parts that `part_name` refers to, by relationship type."""
        directory, file_name = posixpath.split(part_name)
        targets: dict[str, list[str]] = {}

        def add_relationship(tag: str, attributes: _Attributes) -> None:
            """Add the part that an internal `Relationship` element names to `targets`, by type."""
            if tag == "Relationship" and attributes.get("TargetMode") != "External":
                target = posixpath.normpath(posixpath.join(directory, attributes.get("Target", "")))
                kind = posixpath.basename(attributes.get("Type", ""))
                targets.setdefault(kind, []).append(target.lstrip("/"))

        relationships_name = posixpath.join(directory, "_rels", f"{file_name}.rels")
        if relationships_name.lower() in self._members:
            self.parse_part(relationships_name, add_relationship)
        return {kind: sorted(names) for kind, names in targets.items()}


def _remove_namespace_prefix(name: str) -> str:
    """Return the XML `name` without its prefix, such as "p" for "w:p"."""
    return name.rpartition(":")[2]


def _find_hidden_styles(package: _Package, part_name: str) -> set[str]:
    """Return the IDs of the styles in `part_name` that hide text, directly or by inheritance."""
    hidden_styles: set[str] = set()
    style_id = ""

    def start_element(tag: str, attributes: _Attributes) -> None:
        """Track the current style, and update `hidden_styles` at `vanish` and `basedOn` tags."""
        nonlocal style_id
        if tag == "style":
            style_id = attributes.get("styleId", "")
        elif tag == "vanish" and attributes.get("val") in _FALSE_VALUES:
            hidden_styles.discard(style_id)
        elif tag == "vanish" or (tag == "basedOn" and attributes.get("val") in hidden_styles):
            hidden_styles.add(style_id)

    package.parse_part(part_name, start_element)
    return hidden_styles


@dataclass
class _Story:
    """The parser's state in a part or in a text box, which WordprocessingML calls a story."""

    builder: TextBuilder = field(default_factory=TextBuilder)
    text_boxes: list[str] = field(default_factory=list)  # anchored in the current paragraph
    is_paragraph_hidden: bool = False
    is_run_hidden: bool = False
    is_paragraph_mark_deleted: bool = False


class _TextHandler:
    """Builds the text of one part from its XML events."""

    def __init__(self, hidden_styles: set[str]) -> None:
        """Start with no text. `hidden_styles` are the IDs of the styles whose text is omitted."""
        self._hidden_styles = hidden_styles
        self._stories = [_Story()]
        self._open_tags = ["", ""]
        self._skipped_depth = 0

    def start_element(self, tag: str, attributes: _Attributes) -> None:
        """Handle a Word start tag: track hidden text, deletions and text boxes, and add separators.

        Tabs, line breaks, non-breaking hyphens and table boundaries are added to the text.
        """
        story = self._stories[-1]
        if self._skipped_depth or tag in _SKIPPED_ELEMENTS:
            if tag in ("del", "moveFrom") and self._open_tags[-2:] == ["pPr", "rPr"]:
                story.is_paragraph_mark_deleted = True
            self._skipped_depth += 1
            return
        self._open_tags.append(tag)
        match tag:
            case "txbxContent":
                self._stories.append(_Story())
            case "p":
                story.is_paragraph_hidden = story.is_paragraph_mark_deleted = False
            case "pStyle":
                story.is_paragraph_hidden = attributes.get("val") in self._hidden_styles
            case "r":
                story.is_run_hidden = story.is_paragraph_hidden
            case "rStyle":
                story.is_run_hidden |= attributes.get("val") in self._hidden_styles
            case "vanish" if self._open_tags[-3] == "r":
                story.is_run_hidden = attributes.get("val") not in _FALSE_VALUES
            case "tab" | "ptab" if not story.is_run_hidden:
                story.builder.add_preformatted("\t")
            case "br" | "cr" if not story.is_run_hidden:
                story.builder.add_line_break()
            case "noBreakHyphen" if not story.is_run_hidden:
                story.builder.add_text("-")
            case _ if tag in _BOUNDARIES:
                story.builder.add_boundary(_BOUNDARIES[tag])

    def end_element(self, tag: str) -> None:
        """Handle a Word end tag: close a skipped element, text box, paragraph, cell, row or table.

        The text of a text box is added after the paragraph that anchors it.
        """
        if self._skipped_depth:
            self._skipped_depth -= 1
            return
        self._open_tags.pop()
        story = self._stories[-1]
        if tag == "txbxContent":
            self._stories.pop()
            self._stories[-1].text_boxes.append(story.builder.get_text())
        elif tag == "p":
            if not story.is_paragraph_mark_deleted:
                story.builder.add_boundary(Boundary.BLOCK)
            for text in story.text_boxes:  # after the paragraph, so that its sentence stays whole
                story.builder.add_block(text)
            story.text_boxes.clear()
        elif tag in _BOUNDARIES:
            story.builder.add_boundary(_BOUNDARIES[tag])

    def add_text(self, text: str) -> None:
        """Append `text` if it is in a `t` element that is not hidden, deleted or skipped."""
        story = self._stories[-1]
        if self._open_tags[-1] == "t" and not (self._skipped_depth or story.is_run_hidden):
            story.builder.add_text(text)

    def get_text(self) -> str:
        """Return the visible text of the XML part so far."""
        return self._stories[0].builder.get_text()
