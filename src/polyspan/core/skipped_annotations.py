"""Annotations that a document cannot represent, and the summary of them that users see."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from polyspan.core.progress import Progress

AnnotationKind = Literal["entity", "relation", "other"]

_MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True, slots=True)
class Unusable:
    """A skipped annotation, such as a discontinuous entity or an event.

    Attributes:
        kind: "entity", "relation" or "other". Scoring counts the first two as false negatives.
        cause: The reason why the annotation was skipped.
        label: The annotation's label.
        place: The source file and line.
        detail: The annotation as the source file wrote it.
        span: The approximate character span of an entity, if it is known.
    """

    kind: AnnotationKind
    cause: str
    label: str = ""
    place: str = ""
    detail: str = ""
    span: tuple[int, int] | None = None

    def __str__(self) -> str:
        """Return the source location, the label and the truncated detail, as one line."""
        description = " ".join(filter(None, (self.label, self.detail and repr(self.detail[:60]))))
        return ": ".join(filter(None, (self.place, description)))


@dataclass
class SkippedAnnotationCounter:
    """Counts skipped annotations by kind and cause.

    It stores the first few of each group as examples, or all of them if `keep_all` is true.
    """

    keep_all: bool = False
    counts: Counter[tuple[AnnotationKind, str]] = field(default_factory=Counter)
    examples: defaultdict[tuple[AnnotationKind, str], list[Unusable]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, annotations: Iterable[Unusable]) -> None:
        """Count `annotations` by kind and cause, and store the first few or all as examples."""
        for annotation in annotations:
            key = annotation.kind, annotation.cause
            self.counts[key] += 1
            if self.keep_all or self.counts[key] <= _MAX_EXAMPLE_COUNT:
                self.examples[key].append(annotation)

    def log_summary(self, progress: Progress, title: str) -> None:
        """Log the counts and examples to `progress` under `title`, unless nothing was counted."""
        if self.counts:
            progress.note("\n".join([title, *self.format_lines()]))

    def format_lines(self) -> Iterator[str]:
        """Yield indented lines with the count and the examples of each kind and cause."""
        plurals = {"entity": "entities", "relation": "relations", "other": "other annotations"}
        for kind, plural in plurals.items():
            for key in sorted(key for key in self.counts if key[0] == kind):
                yield f"  {plural}, {key[1]}: {self.counts[key]:,}"
                yield from (f"    {example}" for example in self.examples[key])
