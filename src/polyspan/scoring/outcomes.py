"""The gold and predicted annotations of each sentence, and the classification of errors."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from polyspan.core.document import Span

type ErrorKind = Literal["missed", "spurious", "label", "boundary", "direction", "argument label"]


class MatchKey(NamedTuple):
    """What two annotations with the same label must share in order to match.

    `spans` is an entity's span, or the spans of a relation's head and tail. It is empty for an
    unusable gold annotation. `detail` is any further value that must be equal.
    """

    spans: tuple[Span, ...]
    detail: Hashable = ()


class Annotation(NamedTuple):
    """An entity or a relation, reduced to its `label` and its `match_key`."""

    label: str
    match_key: MatchKey


class PredictionError(NamedTuple):
    """An error of `kind`. "missed" has no `predicted`, and "spurious" has no `expected`."""

    kind: ErrorKind
    expected: Annotation | None
    predicted: Annotation | None


@dataclass
class SentenceOutcome:
    """The `expected` and `predicted` annotations that start in the span `sentence` of `text`.

    `text` is the whole text of the document at `document_index`, which is in `language`.
    """

    language: str
    document_index: int
    text: str
    sentence: Span
    expected: set[Annotation] = field(default_factory=set)
    predicted: set[Annotation] = field(default_factory=set)

    def iter_errors(self) -> Iterator[PredictionError]:
        """Yield the errors. A false negative and a false positive that overlap are one error."""
        false_positives = sort_annotations(self.predicted - self.expected)
        for expected in sort_annotations(self.expected - self.predicted):
            for predicted in false_positives:
                if kind := _classify_partial_match(expected, predicted):
                    false_positives.remove(predicted)
                    yield PredictionError(kind, expected, predicted)
                    break
            else:
                yield PredictionError("missed", expected, None)
        yield from (PredictionError("spurious", None, predicted) for predicted in false_positives)


def group_by_sentence(
    language: str,
    document_index: int,
    text: str,
    sentences: Sequence[Span],
    expected: Iterable[Annotation],
    predicted: Iterable[Annotation],
) -> list[SentenceOutcome]:
    """Assign each of `expected` and `predicted` to the span in `sentences` where it starts.

    `language`, `document_index` and `text` are copied to every outcome.
    """
    outcomes = [
        SentenceOutcome(language, document_index, text, span) for span in sentences or [(0, 0)]
    ]
    boundaries = [start for start, _ in sentences[1:]]

    def find_outcome(annotation: Annotation) -> SentenceOutcome:
        """Return the outcome of the sentence where `annotation` starts. No span means the first."""
        start, _ = min(annotation.match_key.spans, default=(0, 0))
        return outcomes[bisect_right(boundaries, start)]

    for annotation in expected:
        find_outcome(annotation).expected.add(annotation)
    for annotation in predicted:
        find_outcome(annotation).predicted.add(annotation)
    return outcomes


def sort_annotations(annotations: Iterable[Annotation]) -> list[Annotation]:
    """Return `annotations` sorted by their spans, and then by label."""

    def get_sort_key(annotation: Annotation) -> tuple[tuple[Span, ...], str, str]:
        """Return the spans, the label and the match detail of `annotation`."""
        return annotation.match_key.spans, annotation.label, str(annotation.match_key.detail)

    return sorted(annotations, key=get_sort_key)


def _classify_partial_match(expected: Annotation, predicted: Annotation) -> ErrorKind | None:
    """Return how `predicted` differs from `expected`, or None if their spans do not overlap."""
    expected_spans, predicted_spans = expected.match_key.spans, predicted.match_key.spans
    if expected_spans == predicted_spans:
        return "label" if expected.label != predicted.label else "argument label"
    if expected_spans == predicted_spans[::-1]:
        return "direction"
    overlaps = (
        first[0] < second[1] and second[0] < first[1]
        for first, second in zip(expected_spans, predicted_spans, strict=False)
    )
    return "boundary" if expected_spans and all(overlaps) else None
