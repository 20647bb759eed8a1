"""Scores of predicted documents against gold documents."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from polyspan.core.document import Document, Entity, Span
from polyspan.core.errors import DataError
from polyspan.core.skipped_annotations import AnnotationKind, SkippedAnnotationCounter
from polyspan.scoring.counts import MatchCounts, TaskScores
from polyspan.scoring.outcomes import Annotation, MatchKey, SentenceOutcome, group_by_sentence

UNKNOWN_LANGUAGE = "und"
TASK_TITLES = {
    "entities": "Entities",
    "relations": "Relations, end to end",
    "relations_given_entities": "Relations, gold entities",
}


@dataclass
class Report:
    """The scores of the three tasks.

    `relations` is end to end, so both arguments must be correct entities, while
    `relations_given_entities` scores the relations that were predicted between gold entities.
    If `labels` is given, only those labels are counted. The direction of the relation labels in
    `symmetric` is ignored. If `find_sentences` is given, it returns a document's sentence spans,
    and `outcomes` collects the annotations of every sentence, by task.
    """

    entities: TaskScores = field(default_factory=TaskScores)
    relations: TaskScores = field(default_factory=TaskScores)
    relations_given_entities: TaskScores = field(default_factory=TaskScores)
    labels: Collection[str] | None = None
    symmetric: Collection[str] = ()
    find_sentences: Callable[[Document], Sequence[Span]] | None = field(default=None, repr=False)
    outcomes: dict[str, list[SentenceOutcome]] = field(default_factory=dict, repr=False)
    # The union of the gold documents' `covers`.
    _declared_labels: set[str] = field(default_factory=set, init=False, repr=False)

    def add(self, gold: Document, predicted: Document, *, given_entities: bool = False) -> None:
        """Count the tasks that both `gold` and `predicted` annotate, in the labels `gold` covers.

        `given_entities` means that the entities of `predicted` are those of `gold`.
        """
        self._declared_labels.update(gold.covers or ())
        has_entities = gold.entities is not None and not gold.arguments_only
        if has_entities and predicted.entities is not None and not given_entities:
            expected = chain(_iter_entity_annotations(gold), _iter_unusable(gold, "entity"))
            self._add_annotations("entities", gold, expected, _iter_entity_annotations(predicted))
        if gold.relations is not None and predicted.relations is not None:
            task = "relations_given_entities" if given_entities else "relations"
            expected = chain(
                _iter_relation_annotations(gold, self.symmetric), _iter_unusable(gold, "relation")
            )
            self._add_annotations(
                task, gold, expected, _iter_relation_annotations(predicted, self.symmetric)
            )

    def exclude_unannotated_labels(self) -> None:
        """Exclude from the totals and `outcomes` each label that the gold data never annotates.

        Call this after the last `add`. A label stays in the totals if it is in `labels` or in a
        gold document's `covers`. So do all labels of a task without any gold annotation, since
        such data can only measure false positives.
        """
        if self.labels is not None:
            return
        relation_scores = (self.relations, self.relations_given_entities)
        for task, scores in self.tasks.items():
            gold_labels = {
                label
                for related_scores in ([scores] if task == "entities" else relation_scores)
                for label, counts in related_scores.by_label.items()
                if counts.gold
            }
            if not scores.micro.gold:
                continue
            labels = frozenset(scores.by_label) - gold_labels - self._declared_labels
            scores.unannotated_labels = labels
            for outcome in self.outcomes.get(task, ()):
                outcome.predicted = {
                    annotation for annotation in outcome.predicted if annotation.label not in labels
                }

    @property
    def tasks(self) -> dict[str, TaskScores]:
        """The scores of each task that has a gold or a predicted annotation, by task name."""
        return {task: getattr(self, task) for task in TASK_TITLES if getattr(self, task).cells}

    def to_json(self) -> dict[str, Any]:
        """Return the scores by task, label and language, as `--json` prints them."""
        return {
            task: {
                **_serialize_scores(scores),
                "languages": {
                    language: _serialize_scores(language_scores)
                    for language, language_scores in scores.by_language.items()
                },
            }
            for task, scores in self.tasks.items()
        }

    def _add_annotations(
        self,
        task: str,
        gold: Document,
        expected: Iterable[Annotation],
        predicted: Iterable[Annotation],
    ) -> None:
        """Add the matches between `expected` and `predicted` to the scores of `task`.

        Only selected labels that the document `gold` covers count, under its language or corpus.
        With `find_sentences`, each sentence's outcome is also appended to `outcomes`.
        """

        def is_counted(annotation: Annotation) -> bool:
            """Return whether the label of `annotation` is selected, and `gold` covers it."""
            is_selected = self.labels is None or annotation.label in self.labels
            return is_selected and gold.is_exhaustive_for(annotation.label)

        expected, predicted = (list(filter(is_counted, side)) for side in (expected, predicted))
        language = gold.language or gold.corpus or UNKNOWN_LANGUAGE
        getattr(self, task).add(language, expected, predicted)
        if self.find_sentences:
            outcomes = self.outcomes.setdefault(task, [])
            index = outcomes[-1].document_index + 1 if outcomes else 0
            sentences = self.find_sentences(gold)
            outcomes += group_by_sentence(
                language, index, gold.text, sentences, expected, predicted
            )


def score_documents(
    gold: Iterable[Document],
    predicted: Iterable[Document],
    labels: Collection[str] | None = None,
    unusable: SkippedAnnotationCounter | None = None,
    symmetric: Collection[str] = (),
) -> Report:
    """Score `predicted` against `gold`, which must have the same texts in the same order.

    `labels` and `symmetric` are as in `Report`. `unusable` counts the unusable gold annotations.
    """
    report = Report(labels=labels, symmetric=symmetric)
    for number, (expected, actual) in enumerate(zip_longest(gold, predicted), start=1):
        if expected is None or actual is None or expected.text != actual.text:
            raise DataError(
                f"Document {number} has a different text in the predictions and in the gold data, "
                "or is missing from one of them. Give the same texts in the same order."
            )
        report.add(expected, actual)
        if unusable:
            unusable.add(expected.unusable)
    return report


def _iter_entity_annotations(document: Document) -> Iterator[Annotation]:
    """Yield each entity of `document` as its label and its whitespace-stripped span."""
    for entity in document.entities or ():
        yield Annotation(entity.label, MatchKey((_strip_span(entity),)))


def _iter_relation_annotations(
    document: Document, symmetric: Collection[str]
) -> Iterator[Annotation]:
    """Yield each relation of `document` as its label and its arguments' spans and labels.

    The arguments are sorted if the label is in `symmetric`, so that the direction is ignored.
    """
    for head, relation, tail in document.triples():
        if relation.label in symmetric:
            head, tail = sorted(
                (head, tail), key=lambda entity: (_strip_span(entity), entity.label)
            )
        spans = (_strip_span(head), _strip_span(tail))
        yield Annotation(relation.label, MatchKey(spans, (head.label, tail.label)))


def _iter_unusable(document: Document, kind: AnnotationKind) -> Iterator[Annotation]:
    """Yield the unusable annotations of `kind`, with keys that no prediction can match."""
    for index, annotation in enumerate(document.unusable):
        if annotation.kind == kind:
            yield Annotation(annotation.label, MatchKey((), index))


def _strip_span(entity: Entity) -> Span:
    """Return the span of `entity` without outer whitespace, which annotators often select."""
    start = entity.end - len(entity.text.lstrip())
    return start, start + len(entity.text.strip())


def _serialize_counts(counts: MatchCounts) -> dict[str, float]:
    """Return precision, recall, F1 and the three `counts` as a JSON object."""
    return {
        "precision": counts.precision,
        "recall": counts.recall,
        "f1": counts.f1,
        "hits": counts.hits,
        "spurious": counts.spurious,
        "missed": counts.missed,
    }


def _serialize_scores(scores: TaskScores) -> dict[str, Any]:
    """Return the micro, macro and per-label `scores` and the unannotated labels as JSON values."""
    return {
        "micro": _serialize_counts(scores.micro),
        "macro_f1": scores.macro_f1,
        "labels": {label: _serialize_counts(counts) for label, counts in scores.by_label.items()},
        "unannotated_labels": list(scores.unannotated_counts),
        "micro_all_labels": _serialize_counts(scores.micro_all_labels),
    }
