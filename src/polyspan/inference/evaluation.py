"""Evaluation of an extractor on annotated documents."""

from collections.abc import Collection, Iterable

from polyspan.core.document import Document, Span
from polyspan.core.skipped_annotations import SkippedAnnotationCounter
from polyspan.inference.extractor import Extractor
from polyspan.scoring.report import Report
from polyspan.text.examples import build_document_examples
from polyspan.text.segmentation import segment_document


def evaluate_documents(
    extractor: Extractor,
    gold: Iterable[Document],
    labels: Collection[str] | None = None,
    unusable: SkippedAnnotationCounter | None = None,
    *,
    by_sentence: bool = False,
) -> Report:
    """Score `extractor` on `gold`: entities, and relations end to end and between gold entities.

    Only `labels` count, if given. `unusable` counts the annotations that no model can predict. With
    `by_sentence`, the report keeps each sentence's outcome.
    """
    schema = extractor.schema
    has_entities, has_relations = bool(schema.entity_labels), bool(schema.pair_classes)
    report = Report(
        labels=labels,
        symmetric=schema.symmetric_labels,
        find_sentences=_find_sentence_spans if by_sentence else None,
    )
    annotated = (document for document in gold if document.entities is not None)
    for source, prediction in extractor.predict_documents(
        annotated, predict_entities=has_entities, relate_given=has_relations
    ):
        if unusable:
            unusable.add(build_document_examples(source)[1])
        # Where only one pair is marked, nothing says whether other predictions are right.
        if has_entities and not source.arguments_only:
            report.add(source, prediction.to_document(source, with_relations=has_relations))
        if has_relations:
            predicted = prediction.to_document(source, given_entities=True, with_relations=True)
            report.add(source, predicted, given_entities=True)
    return report


def _find_sentence_spans(document: Document) -> list[Span]:
    """Segment `document`, and return the character span of each sentence."""
    sentences = segment_document(document)
    return [(sentence.words[0][0], sentence.words[-1][1]) for sentence in sentences]
