"""The `Document` type, which serves as model input, model output and training data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_DOCUMENT_CHARS
from polyspan.core.skipped_annotations import Unusable

Span = tuple[int, int]
"""A start offset and an exclusive end offset."""

_html_renderer: Callable[[Document], str] | None = None


@dataclass(frozen=True, slots=True)
class Entity:
    """A labeled span of a document's text.

    Attributes:
        start: The offset of the first character, in code points of the unnormalized text.
        end: The exclusive end offset.
        label: The entity type, such as "PER".
        text: The text of the span. `Document` fills it in, or verifies it if it is given.
        score: The model's confidence from 0 to 1, or None for an annotation.
        extra: Other fields of the entity's record, which are preserved on output.

    Raises:
        DataError: The span is empty or negative, or `label` is empty.
    """

    start: int
    end: int
    label: str
    text: str = ""
    score: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        """Raise DataError if the span is empty or negative, or the label is empty."""
        if not 0 <= self.start < self.end:
            raise DataError(
                f"the entity span {self.start}..{self.end} is empty or negative. "
                "Expected 0 <= start < end, with an exclusive end."
            )
        if not self.label:
            raise DataError(f"the entity at {self.start}..{self.end} has no label. Set 'label'.")


@dataclass(frozen=True, slots=True)
class Relation:
    """A directed, labeled relation between two entities of a document.

    Attributes:
        head: The index in `Document.entities` of the first argument.
        tail: The index in `Document.entities` of the second argument.
        label: The relation type, such as "born_in".
        score: The model's confidence from 0 to 1, or None for an annotation.
        extra: Other fields of the relation's record, which are preserved on output.
        evidence: The character spans of the sentences that state the relation.

    Raises:
        DataError: `label` is empty.
    """

    head: int
    tail: int
    label: str
    score: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    evidence: tuple[Span, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        """Raise DataError if the label is empty."""
        if not self.label:
            raise DataError(f"the relation {self.head} -> {self.tail} has no label. Set 'label'.")


def validate_relation_arguments(head: int, tail: int, label: str, entity_count: int) -> None:
    """Raise DataError unless `head` and `tail` are indices into `entity_count` entities.

    `label` names the relation in the message.
    """
    if not (0 <= head < entity_count and 0 <= tail < entity_count):
        raise DataError(
            f"the {label} relation has head={head} and tail={tail}, but there are {entity_count} "
            "entities. Expected zero-based indices into 'entities'."
        )


def register_html_renderer(renderer: Callable[[Document], str]) -> None:
    """Make notebooks display a document as the HTML that `renderer` returns for it."""
    global _html_renderer
    _html_renderer = renderer


@dataclass(frozen=True, slots=True)
class Document:
    """An immutable text with its annotations or predictions. All offsets count code points.

    Attributes:
        text: The raw text. It is never normalized.
        entities: The entities. None means not annotated, and an empty sequence means none occur.
        relations: The relations between `entities`, with the same meaning of None.
        id: An identifier that is copied to the output.
        language: A language code, such as "de".
        words: The spans of a given tokenization, sorted and disjoint.
        sentences: The spans of a given sentence segmentation, sorted and disjoint.
        covers: The labels that are annotated exhaustively. None means all labels.
        extra: Other fields of the record, which are preserved on output.
        arguments_only: Whether only a relation's two arguments are annotated as entities.
        unusable: The annotations in the source file that a document cannot represent.
        place: The source file and line, for error messages.
        corpus: The name that evaluation groups the document under if it has no `language`.
        page_spans: The span of each page's text, in page order. A span may be empty.

    Raises:
        DataError: `text` is too long, an offset is out of range, an entity's `text` differs from
            its span, or a relation's argument index is out of range.
    """

    text: str
    entities: Sequence[Entity] | None = None
    relations: Sequence[Relation] | None = None
    id: str | int | None = None
    language: str | None = None
    words: Sequence[Span] | None = None
    sentences: Sequence[Span] | None = None
    covers: frozenset[str] | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    arguments_only: bool = False
    unusable: Sequence[Unusable] = ()
    place: str = field(default="", compare=False, repr=False)
    corpus: str = field(default="", compare=False, repr=False)
    page_spans: Sequence[Span] | None = None

    def __post_init__(self) -> None:
        """Validate the fields, convert sequences to tuples, and fill in each entity's text."""
        if len(self.text) > MAX_DOCUMENT_CHARS:
            raise DataError(
                f"the text has {len(self.text):,} characters, and the limit is "
                f"{MAX_DOCUMENT_CHARS:,}. Split it into several documents."
            )
        object.__setattr__(self, "unusable", tuple(self.unusable))
        if self.page_spans is not None:
            object.__setattr__(self, "page_spans", tuple(map(tuple, self.page_spans)))
        if self.entities is not None:
            object.__setattr__(self, "entities", tuple(map(self._fill_entity_text, self.entities)))
        if self.relations is not None:
            relations, entity_count = tuple(self.relations), len(self.entities or ())
            for relation in relations:
                validate_relation_arguments(
                    relation.head, relation.tail, relation.label, entity_count
                )
            object.__setattr__(self, "relations", relations)
        for field_name in ("words", "sentences"):
            if (spans := getattr(self, field_name)) is not None:
                object.__setattr__(self, field_name, self._validate_spans(spans, field_name))

    def triples(self) -> Iterator[tuple[Entity, Relation, Entity]]:
        """Yield `(head entity, relation, tail entity)` for each relation."""
        entities = self.entities or ()
        for relation in self.relations or ():
            yield entities[relation.head], relation, entities[relation.tail]

    def is_exhaustive_for(self, label: str) -> bool:
        """Return whether every occurrence of `label` is annotated, according to `covers`."""
        return self.covers is None or label in self.covers

    def _repr_html_(self) -> str | None:
        """Return the HTML that a notebook displays for this document."""
        return _html_renderer(self) if _html_renderer else None

    def _fill_entity_text(self, entity: Entity) -> Entity:
        """Return `entity` with its `text` set. Raise DataError if it does not match the span."""
        span_text = self.text[entity.start : entity.end]
        if entity.text == span_text and entity.end <= len(self.text):
            return entity
        description = f"the {entity.label} entity at {entity.start}..{entity.end}"
        if entity.end > len(self.text):
            raise DataError(
                f"{description} ends past the text's {len(self.text)} characters. "
                "Expected zero-based offsets in code points."
            )
        if entity.text:
            raise DataError(
                f"{description} has text={entity.text[:60]!r}, but the text there is "
                f"{span_text[:60]!r}. Expected zero-based offsets in code points, with an "
                "exclusive end."
            )
        return replace(entity, text=span_text)

    def _validate_spans(self, spans: Sequence[Span], field_name: str) -> tuple[Span, ...]:
        """Return `spans` as tuples. Raise DataError unless sorted, disjoint and in range."""
        previous_end = 0
        for start, end in spans:
            if not previous_end <= start < end <= len(self.text):
                raise DataError(
                    f"'{field_name}' has the span [{start}, {end}]. Expected sorted, non-empty, "
                    f"non-overlapping spans within the text's {len(self.text)} characters."
                )
            previous_end = end
        return tuple((start, end) for start, end in spans)
