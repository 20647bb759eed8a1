"""Building a document from a file's annotations, with a record of those that cannot be used."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from polyspan.core.document import Document, Entity, Relation, Span
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.offsets import OffsetUnit, RawSpan, repair_offsets

UNTYPED_LABEL = "ENTITY"
"""The label of an entity whose format has no entity types."""
UNLABELED_RELATION = "related"
"""The label of a relation that has none in its file."""


@dataclass(frozen=True, slots=True)
class RawEntity:
    """An entity as its file gives it. `stored_text` is the file's copy of the mention, if any."""

    key: Hashable  # how relations refer to it; a span with several labels repeats its key
    start: int
    end: int
    label: str
    stored_text: str | None = None
    score: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    source_location: str = ""


@dataclass(frozen=True, slots=True)
class RawRelation:
    """A relation as its file gives it. `head` and `tail` are keys of `RawEntity` objects."""

    head: Hashable
    tail: Hashable
    label: str
    score: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    source_location: str = ""
    evidence: tuple[Span, ...] = ()


@dataclass
class DocumentBuilder:
    """The raw annotations of `text`, whose offsets count `unit`. None means not annotated."""

    text: str
    entities: list[RawEntity] | None = field(default_factory=list)
    relations: list[RawRelation] | None = field(default_factory=list)
    unusable: list[Unusable] = field(default_factory=list)
    unit: OffsetUnit = "code points"
    # Raise on wrong offsets: users can correct a hand-written file, but hardly a tool's export.
    strict_offsets: bool = False

    def build_document(self, **fields: Any) -> Document:
        """Return the document, with its offsets repaired.

        `fields` are its other fields. An entity with invalid offsets or no label, and a relation
        that lacks an argument, are recorded in its `unusable`. With `strict_offsets`, such an
        entity raises DataError unless it is empty.
        """
        unusable = list(self.unusable)
        entities: list[Entity] = []
        index_by_key: dict[Hashable, int] = {}
        raw_entities = self.entities or []
        raw_spans = [RawSpan(raw.start, raw.end, raw.stored_text) for raw in raw_entities]
        spans = repair_offsets(self.text, raw_spans, self.unit)
        for raw, span in zip(raw_entities, spans, strict=True):
            if span and raw.label:
                index_by_key.setdefault(raw.key, len(entities))
                span_text = self.text[span[0] : span[1]]
                entities.append(Entity(*span, raw.label, span_text, raw.score, raw.extra))
            else:
                unusable.append(self._build_unusable_entity(raw, span))

        relations = []
        for relation in self.relations or ():
            if relation.head in index_by_key and relation.tail in index_by_key:
                head, tail = index_by_key[relation.head], index_by_key[relation.tail]
                relations.append(
                    Relation(
                        head,
                        tail,
                        relation.label,
                        relation.score,
                        relation.extra,
                        relation.evidence,
                    )
                )
            else:
                cause = "with an unusable or missing argument"
                detail = f"{relation.head} -> {relation.tail}"
                unusable.append(
                    Unusable("relation", cause, relation.label, relation.source_location, detail)
                )
        return Document(
            self.text,
            None if self.entities is None else entities,
            None if self.relations is None else relations,
            unusable=unusable,
            **fields,
        )

    def _build_unusable_entity(self, entity: RawEntity, repaired_span: Span | None) -> Unusable:
        """Return the `Unusable` that says why `entity` is skipped.

        `repaired_span` is None if its offsets are invalid. With `strict_offsets`, raise DataError
        instead, unless its span is empty.
        """
        detail = f"{entity.start}..{entity.end} {entity.stored_text or ''}".strip()
        location = entity.source_location
        if entity.start == entity.end:
            return Unusable("entity", "empty", entity.label, location, detail)
        if self.strict_offsets:
            raise DataError(self._describe_error(entity))
        if repaired_span:
            return Unusable("other", "spans with no label", "", location, detail)
        cause = "not matching the text" if entity.stored_text else "outside the text"
        return Unusable("entity", cause, entity.label, location, detail, (entity.start, entity.end))

    def _describe_error(self, raw: RawEntity) -> str:
        """Return the message with which `Document` rejects the entity `raw`."""
        try:
            Document(self.text, [Entity(raw.start, raw.end, raw.label, raw.stored_text or "")])
        except DataError as error:
            return str(error)
        return "the entities' offsets have different units. Count them all in code points."


DocumentOrError = Document | DataError
"""What a reader yields for a record: its document, or the reason why it has none."""


def try_build_document(
    source_location: str, build: Callable[..., Document], *arguments: object
) -> DocumentOrError:
    """Return the document `build(*arguments)`, or return the DataError that `build` raises.

    `source_location` prefixes the error's message, or becomes the `place` of the document and of
    its unusable annotations that have none.
    """
    try:
        document = build(*arguments)
    except DataError as error:
        return DataError(f"{source_location}: {error}")
    unusable = [replace(item, place=item.place or source_location) for item in document.unusable]
    return replace(document, place=source_location, unusable=unusable)
