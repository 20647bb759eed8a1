"""ACE 2005: `x.apf.xml` beside `x.sgm`. Mentions are their heads, as in published work."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.input_stream import open_input_stream, read_unicode_text
from polyspan.formats.xml_elements import iter_elements

ANNOTATION_SUFFIX, TEXT_SUFFIX = ".apf.xml", ".sgm"
ANNOTATION_STAGES = ("fp1", "fp2", "adj", "timex2norm")
"""The directories that hold successive revisions of the same documents, in order."""

_TAG = re.compile(r"<[^<>]*>")
_ESCAPE = re.compile(r"&(amp|lt|gt|quot);", re.IGNORECASE)


def read_ace(path: Path) -> Document:
    """Return the document of the ACE .apf.xml file `path` and of the .sgm file beside it."""
    document_id = path.name.removesuffix(ANNOTATION_SUFFIX)
    text_path = path.with_name(document_id + TEXT_SUFFIX)
    if not text_path.exists():
        raise DataError(
            f"its text file, {text_path.name}, is missing. Put it in the same directory."
        )
    with open_input_stream(path) as source:
        [(_, root)] = iter_elements(source)
    raw_text = _TAG.sub("", read_unicode_text(text_path))
    # Line ends that were converted to CRLF shift the offsets of the escapes too.
    raw_texts = dict.fromkeys((raw_text, raw_text.replace("\r\n", "\n")))
    documents = (_build_document(root, candidate, document_id) for candidate in raw_texts)
    return min(documents, key=lambda document: len(document.unusable))


def _build_document(root: ElementTree.Element, raw_text: str, document_id: str) -> Document:
    """Return the document `document_id` from the ACE XML `root` and the still escaped `raw_text`.

    Each entity mention spans its syntactic head. Duplicates are merged, and events, values and
    times are recorded as unusable.
    """
    text, map_offset = _unescape_xml_entities(raw_text)
    entity_by_head: dict[tuple[int, int, str], RawEntity] = {}  # mentions can share a head
    key_by_mention_id: dict[str | None, str | None] = {}
    for entity in root.iter("entity"):
        for mention in entity.iter("entity_mention"):
            start, end, stored_text = _parse_head(mention)
            span = map_offset(start), map_offset(end), entity.get("TYPE", "")
            extra = {"cluster": entity.get("ID"), "mention_type": mention.get("TYPE")}
            raw_entity = RawEntity(mention.get("ID"), *span, stored_text=stored_text, extra=extra)
            key_by_mention_id[mention.get("ID")] = str(
                entity_by_head.setdefault(span, raw_entity).key
            )
    relations = {(r.head, r.tail, r.label): r for r in _parse_relations(root, key_by_mention_id)}
    unusable = [
        Unusable("other", f"{kind} elements", detail=element.get("ID", ""))
        for kind in ("event", "value", "timex2")
        for element in root.iter(kind)
    ]
    entities = sorted(entity_by_head.values(), key=lambda entity: (entity.start, entity.end))
    builder = DocumentBuilder(
        text, entities, list(relations.values()), unusable, unit="probably code points"
    )
    return builder.build_document(id=document_id)


def _parse_head(mention: ElementTree.Element) -> tuple[int, int, str]:
    """Return the start, exclusive end and text of the syntactic head of an ACE `mention`.

    Its full extent applies if it has no head. Raise DataError if it has no offsets.
    """
    charseq = mention.find("head/charseq")
    charseq = mention.find("extent/charseq") if charseq is None else charseq
    if charseq is None or not all(charseq.get(edge, "").isdecimal() for edge in ("START", "END")):
        raise DataError(
            f"the mention {mention.get('ID')} has no offsets. Give it a charseq with START and END."
        )
    stored_text = _unescape_xml_entities(charseq.text or "")[0]
    return int(charseq.attrib["START"]), int(charseq.attrib["END"]) + 1, stored_text


def _parse_relations(
    root: ElementTree.Element, key_by_mention_id: dict[str | None, str | None]
) -> Iterator[RawRelation]:
    """Yield the relation mentions in `root`, with their arguments' keys in `key_by_mention_id`."""
    for relation in root.iter("relation"):
        for mention in relation.iter("relation_mention"):
            roles = {
                argument.get("ROLE"): key_by_mention_id.get(
                    argument.get("REFID"), argument.get("REFID")
                )
                for argument in mention.iter("relation_mention_argument")
            }
            label, extra = relation.get("TYPE", ""), {"subtype": relation.get("SUBTYPE")}
            yield RawRelation(roles.get("Arg-1"), roles.get("Arg-2"), label, extra=extra)


def _unescape_xml_entities(raw_text: str) -> tuple[str, Callable[[int], int]]:
    """Return `raw_text` with XML entities such as `&amp;` decoded, and an offset mapping.

    The mapping converts an offset in `raw_text` to the offset in the result.
    """
    escape_ends, removed_counts = [], [0]
    for match in _ESCAPE.finditer(raw_text):
        escape_ends.append(match.end())
        removed_counts.append(removed_counts[-1] + len(match[0]) - 1)
    text = _ESCAPE.sub(lambda match: html.unescape(match[0].lower()), raw_text)
    return text, lambda offset: offset - removed_counts[bisect_right(escape_ends, offset)]
