"""BioC (Comeau et al., 2013), as XML and JSON, with CDR's, BioRED's and PubTator3's relations."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from polyspan.core.document import Document, Span
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import (
    UNLABELED_RELATION,
    DocumentBuilder,
    DocumentOrError,
    RawEntity,
    RawRelation,
    try_build_document,
)
from polyspan.formats.input_stream import InputStream
from polyspan.formats.mention_pairs import link_concept_mentions
from polyspan.formats.offsets import get_gap_filler
from polyspan.formats.record_fields import RecordFields, get_first_item
from polyspan.formats.xml_elements import iter_elements

_XML_ROOT = re.compile(r"\s*(?:<[?!][^<]*)*<collection[\s>]")
_CHILD_FIELDS = {
    "passage": "passages", "sentence": "sentences", "annotation": "annotations",
    "relation": "relations", "location": "locations", "node": "nodes",
}  # fmt: skip
_MAX_XML_DEPTH = 4  # below a document: passage, sentence, annotation, location
_IDENTIFIER_INFONS = ("identifier", "Identifier", "MESH", "concept_id", "NCBI Gene")
_CONCEPT_INFONS = (
    ("entity1", "entity2"), ("role1", "role2"), ("Chemical", "Disease"), ("Gene1", "Gene2"),
)  # fmt: skip
_LABEL_INFONS = ("type", "relation", "relation type")
_TAIL_ROLES = ("arg2", "entity2", "tail", "target", "object", "dependent", "to")


class _Segment(NamedTuple):
    """A passage or a sentence that has text."""

    source_offset: int  # as the file gives it
    start: int  # in the assembled text
    text: str


def is_bioc_xml(head_text: str) -> bool:
    """Return whether `head_text`, the start of a file, is a BioC collection in XML."""
    return bool(_XML_ROOT.match(head_text)) and ("<passage" in head_text or "BioC" in head_text)


def is_bioc_record(record: Mapping[str, Any]) -> bool:
    """Return whether `record` is a BioC document in JSON."""
    passage = get_first_item(record, "passages")
    return "text" not in record and isinstance(passage, dict) and "offset" in passage


def read_bioc_xml(source: InputStream) -> Iterator[DocumentOrError]:
    """Yield a document, or its error, for each `<document>` of the BioC XML `source`, lazily."""
    for line_number, element in iter_elements(source, "document"):
        location = f"{source.path}:{line_number}"
        yield try_build_document(location, parse_bioc_record, _convert_element(element))


def parse_bioc_record(record: Mapping[str, Any]) -> Document:
    """Return the document of the BioC JSON `record`, with its entities and relations.

    Its passages keep their offsets, with newlines between them.
    """
    fields = RecordFields(record, "the document")
    if "passages" not in record:
        raise DataError("the document has no passages. Give each document at least one.")
    sections = [fields]
    for passage in fields.pop_objects("passages", "a passage") or ():
        sentences = passage.pop_objects("sentences", "a sentence") or []
        if passage.remaining.get("text"):  # some converters repeat it in the sentences
            for sentence in sentences:
                sentence.remaining.pop("text", None)
        sections += (passage, *sentences)
    text, segments, section_segments = _assemble_text(sections[1:])

    entities: list[RawEntity] = []
    unusable: list[Unusable] = []
    for section, segment in zip(sections, [None, *section_segments], strict=True):
        for annotation in section.pop_objects("annotations", "an annotation") or ():
            entity = _parse_annotation(annotation, len(entities), segment, segments, text)
            if isinstance(entity, RawEntity):
                entities.append(entity)
            else:
                unusable.append(entity)
    relations = _parse_relations(sections, text, entities, unusable)
    return DocumentBuilder(text, entities, relations, unusable).build_document(
        id=fields.pop_optional("id", str | int),
        extra={name: value for name, value in fields.get_extra_fields().items() if value},
    )


def _convert_element(element: Element, depth: int = 0) -> dict[str, Any]:
    """Return the XML `element`, at `depth` below its document, in the layout of BioC JSON."""
    record: dict[str, Any] = dict(element.attrib)
    children: dict[str, Any] = {}
    for child in element:
        if child.tag == "infon":
            children.setdefault("infons", {})[child.get("key", "")] = (child.text or "").strip()
        elif child.tag in _CHILD_FIELDS and depth < _MAX_XML_DEPTH:
            converted = _convert_element(child, depth + 1)
            children.setdefault(_CHILD_FIELDS[child.tag], []).append(converted)
        else:
            record[child.tag] = "".join(child.itertext())
    return record | children


def _pop_integer(fields: RecordFields, name: str) -> int:
    """Remove and return the required integer field `name`, which XML gives as a string."""
    value = fields.remaining.get(name)
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        fields.remaining[name] = int(value)
    count: int = fields.pop_required(name, int)
    return count


def _assemble_text(
    sections: Sequence[RecordFields],
) -> tuple[str, list[_Segment], list[_Segment | None]]:
    """Pop and join the texts of `sections`, BioC passages and sentences, with newlines in gaps.

    Return the text, its segments sorted by file offset, and each section's segment or None. A
    segment holds a section's text and its offsets in the file and in the result.
    """
    parts: list[str] = []
    section_segments: list[_Segment | None] = []
    end = source_end = 0
    for section in sections:
        segment = None
        if text := section.pop_optional("text", str):
            offset = _pop_integer(section, "offset")
            gap = get_gap_filler(offset - source_end) or "\n" * bool(parts)
            segment = _Segment(offset, end + len(gap), text)
            parts += (gap, text)
            end, source_end = segment.start + len(text), offset + len(text)
        section_segments.append(segment)
    return "".join(parts), sorted(filter(None, section_segments)), section_segments


def _parse_annotation(
    fields: RecordFields,
    index: int,
    segment: _Segment | None,
    segments: Sequence[_Segment],
    text: str,
) -> RawEntity | Unusable:
    """Return the BioC annotation `fields` as an entity with offsets into `text`.

    It is `Unusable` if it is discontinuous or has no location. `segment` is its passage or
    sentence; if None, that is looked up in `segments`. `index` is its key if it has no ID.
    """
    infons = fields.pop_optional("infons", dict) or {}
    label, stored_text = str(infons.get("type") or ""), fields.pop_optional("text", str)
    fragments = sorted(
        (start := _pop_integer(location, "offset"), start + _pop_integer(location, "length"))
        for location in fields.pop_objects("locations", "a location") or ()
    )
    if not fragments or not segments:
        return Unusable("other", "annotations with no location", label, detail=stored_text or "")
    source_start, source_end = fragments[0][0], max(end for _, end in fragments)
    if segment is None:
        position = bisect_right(segments, source_start, key=lambda s: s.source_offset)
        segment = segments[max(0, position - 1)]
    shift = segment.start - segment.source_offset
    gaps = (text[a[1] + shift : b[0] + shift] for a, b in pairwise(fragments))
    if any(gap.strip() for gap in gaps):
        span = source_start + shift, source_end + shift
        return Unusable("entity", "discontinuous", label, detail=stored_text or "", span=span)
    annotation_id = fields.pop_optional("id", str | int)
    identifier = next(filter(None, map(infons.get, _IDENTIFIER_INFONS)), None)
    return RawEntity(
        index if annotation_id is None else str(annotation_id),
        *_locate_span(segment, source_start, source_end, stored_text),
        label,
        stored_text,
        extra={"identifier": str(identifier)} if identifier else {},
    )


def _locate_span(segment: _Segment, start: int, end: int, stored_text: str | None) -> Span:
    """Return the span in the assembled text of the file's offsets `start` and `end`.

    BioC leaves the unit to each corpus, so `stored_text` decides between code points, UTF-8 bytes,
    and offsets that count from the start of `segment`.
    """
    span = start - segment.source_offset, end - segment.source_offset
    if stored_text and segment.text[span[0] : span[1]] != stored_text:
        prefix = segment.text[: span[0]].encode(errors="replace")[: span[0]].decode(errors="ignore")
        for candidate in (len(prefix), start):
            if segment.text.startswith(stored_text, candidate):
                span = candidate, candidate + len(stored_text)
                break
    return segment.start + span[0], segment.start + span[1]


def _parse_relations(
    sections: Sequence[RecordFields],
    text: str,
    entities: Sequence[RawEntity],
    unusable: list[Unusable],
) -> list[RawRelation]:
    """Pop and return the relations of `sections`, a BioC document, its passages and sentences.

    A relation between concepts links their nearest `entities` in `text`. One that does not have two
    arguments is appended to `unusable`.
    """
    mention_relations, concept_relations = [], []
    for section in sections:
        for relation in section.pop_objects("relations", "a relation") or ():
            infons = relation.pop_optional("infons", dict) or {}
            label = str(next(filter(None, map(infons.get, _LABEL_INFONS)), UNLABELED_RELATION))
            nodes = relation.pop_optional_list("nodes", dict) or []
            if concepts := _get_concept_pair(infons):
                concept_relations.append(RawRelation(*concepts, label))
            elif len(nodes) == 2:
                if str(nodes[0].get("role")).lower() in _TAIL_ROLES:
                    nodes = nodes[::-1]
                head, tail = (str(node.get("refid")) for node in nodes)
                mention_relations.append(RawRelation(head, tail, label))
            else:
                detail = f"id {relation.remaining.get('id')}"
                unusable.append(Unusable("relation", "without two arguments", label, detail=detail))
    return mention_relations + link_concept_mentions(text, entities, concept_relations)


def _get_concept_pair(infons: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the identifiers of the two concepts that a relation's `infons` name, if they do."""
    for names in _CONCEPT_INFONS:
        if all(name in infons for name in names):
            head, tail = (infons[name] for name in names)
            if names[0] == "role1":  # PubTator3: an object in JSON, and "type|identifier" in XML
                head, tail = (
                    role.get("identifier")
                    if isinstance(role, dict)
                    else str(role).split("|", 1)[-1]
                    for role in (head, tail)
                )
            return str(head), str(tail)
    return None
