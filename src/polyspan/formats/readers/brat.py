"""brat's standoff format: `x.ann` beside `x.txt`."""

import re
from itertools import pairwise, permutations
from pathlib import Path

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import DocumentBuilder, RawEntity, RawRelation
from polyspan.formats.input_stream import read_unicode_text, split_lines
from polyspan.formats.offsets import RawSpan, repair_offsets

ANNOTATION_SUFFIX, TEXT_SUFFIX, CONFIGURATION_FILE = ".ann", ".txt", "annotation.conf"
MAX_ANNOTATION_BYTES = 50_000_000  # reading takes about 35 times the size in memory

_ENTITY = re.compile(r"(T\S*)\s+(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:[\t ](.*))?")
_RELATION = re.compile(r"R\S*\s+(\S+) ([^\s:]+):(\S+) ([^\s:]+):(\S+)\s*")
_EQUIVALENCE = re.compile(r"\*\s+(\S+)((?: \S+){2,})\s*")
_EVENT_TRIGGER = re.compile(r"E\d+\s+[^\s:]+:(T\S*)")
_CAUSE_BY_PREFIX = {"E": "events", "A": "attributes", "M": "attributes", "N": "links", "#": "notes"}


def read_brat(path: Path) -> Document:
    """Return the document of the brat .ann file `path` and of the .txt file beside it.

    Events, attributes, notes and discontinuous entities are recorded as unusable.
    """
    text_path = path.with_suffix(TEXT_SUFFIX)
    if not text_path.exists():
        raise DataError(
            f"its text file, {text_path.name}, is missing. Put it in the same directory."
        )
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise DataError(
            f"the file has more than {MAX_ANNOTATION_BYTES:,} bytes, the limit for its format. "
            "Divide the document."
        )
    builder = DocumentBuilder(read_unicode_text(text_path), unit="probably code points")
    builder.entities, builder.relations = [], []
    fragmented_entities: list[tuple[RawEntity, list[int]]] = []
    lines = [line.lstrip() for line in split_lines(read_unicode_text(path))]
    # Text that was copied from a web page may have no-break spaces for all of its spaces.
    lines = [line if " " in line else line.replace("\xa0", " ") for line in lines]
    # A trigger marks the words that state an event. It is an entity only as a relation's argument.
    trigger_ids = {match[1] for match in map(_EVENT_TRIGGER.match, lines) if match}
    trigger_ids -= {key for m in map(_RELATION.fullmatch, lines) if m for key in m.group(3, 5)}
    for line_number, line in enumerate(lines, start=1):
        location = f"{path}:{line_number}"
        if (match := _ENTITY.fullmatch(line)) and match[1] in trigger_ids:
            builder.unusable.append(Unusable("other", "event triggers", match[2], location, line))
        elif match:
            offsets = sorted(map(int, re.split("[ ;]", match[3])))
            entity = RawEntity(
                match[1], offsets[0], offsets[-1], match[2], match[4], source_location=location
            )
            builder.entities.append(entity)
            if len(offsets) > 2:
                fragmented_entities.append((entity, offsets))
        elif match := _RELATION.fullmatch(line):
            head, tail = match.group(3, 5)[:: -1 if match.group(2, 4) == ("Arg2", "Arg1") else 1]
            builder.relations.append(RawRelation(head, tail, match[1], source_location=location))
        elif match := _EQUIVALENCE.fullmatch(line):
            pairs = permutations(match[2].split(), 2)
            builder.relations += (
                RawRelation(*pair, label=match[1], source_location=location) for pair in pairs
            )
        elif line:
            is_known = re.match(r"[EAMN#]\d+\s", line)
            cause = _CAUSE_BY_PREFIX[line[0]] if is_known else "stray lines"
            builder.unusable.append(Unusable("other", cause, place=location, detail=line))
    _skip_discontinuous_entities(builder, fragmented_entities)
    return builder.build_document(id=path.stem)


def find_configuration(directory: Path) -> Path | None:
    """Return the annotation.conf that applies to `directory`: brat searches upwards."""
    directory = directory.absolute()
    paths = (parent / CONFIGURATION_FILE for parent in (directory, *directory.parents))
    return next((path for path in paths if path.is_file()), None)


def declares_relations(configuration_path: Path) -> bool:
    """Return whether the file at `configuration_path` declares a relation type."""
    section = b""
    for line in map(bytes.strip, configuration_path.read_bytes().splitlines()):
        if header := re.search(rb"\[(\w+)\]$", line):
            section = header[1]
        # Comments, macros, <OVERLAP>, disabled types and the older form of <OVERLAP> declare none.
        elif section == b"relations" and re.match(rb"(?![#<!]|ENTITY-NESTING)\S+\s+\S+:", line):
            return True
    return False


def _skip_discontinuous_entities(
    builder: DocumentBuilder, fragmented_entities: list[tuple[RawEntity, list[int]]]
) -> None:
    """Move the `fragmented_entities` with text between their fragments to `builder.unusable`.

    brat also fragments a span at each line break, and such a span is continuous.
    """
    spans = [
        RawSpan(entity.start, entity.end, entity.stored_text) for entity, _ in fragmented_entities
    ]
    skipped_ids = set()
    for (entity, offsets), repaired_span in zip(
        fragmented_entities, repair_offsets(builder.text, spans, builder.unit), strict=True
    ):
        gaps = "".join(builder.text[start:end] for start, end in list(pairwise(offsets))[1::2])
        if not repaired_span or (gaps.strip() and not entity.stored_text):
            skipped_ids.add(id(entity))
            detail, span = entity.stored_text or "", (entity.start, entity.end)
            builder.unusable.append(
                Unusable(
                    "entity", "discontinuous", entity.label, entity.source_location, detail, span
                )
            )
    builder.entities = [
        entity for entity in builder.entities or () if id(entity) not in skipped_ids
    ]
