"""Evaluation on the dev set during training, and selection of the relation threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

from polyspan.core.document import Document
from polyspan.engines.torch import Network
from polyspan.inference.extractor import Extractor
from polyspan.inference.loading import make_tokenizer_getter
from polyspan.scoring.report import Report
from polyspan.storage.manifest import Manifest
from polyspan.text.subwords import Tokenizer

DEFAULT_RELATION_THRESHOLD = 0.5
# The candidates, in order of preference among those with equal F1.
_THRESHOLDS = (DEFAULT_RELATION_THRESHOLD, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.6, 0.7)
MIN_DEV_ANNOTATIONS = 100  # with fewer, selecting an epoch or a threshold would fit noise


@dataclass(frozen=True)
class ValidationResult:
    """The dev scores of one epoch, and the relation threshold that was selected on dev."""

    f1: dict[str, float]  # by task, for the tasks that the documents have examples of
    relation_threshold: float | None
    is_noisy: bool = False  # whether a task has too few annotations for comparing epochs

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Parse the JSON object `record` that `to_json` returned."""
        return cls(record["f1"], record["relation_threshold"], record["is_noisy"])

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that checkpoints and training.json store."""
        return {
            "f1": self.f1,
            "relation_threshold": self.relation_threshold,
            "is_noisy": self.is_noisy,
        }

    @property
    def mean_f1(self) -> float:
        """The mean F1 over the tasks, or 0 if there is none."""
        return fmean(self.f1.values() or [0.0])


def evaluate_on_dev(
    network: Network, manifest: Manifest, tokenizer: Tokenizer, documents: Sequence[Document]
) -> ValidationResult:
    """Return the entity F1 of `network` on `documents`, and its relation F1 on gold entities.

    If `manifest` has a relation threshold and `documents` have enough relations, the threshold with
    the best F1 is selected.
    """
    schema = manifest.schema
    has_threshold = manifest.relation_threshold is not None
    # One pass at the lowest threshold yields the predictions for all of them.
    manifest = replace(manifest, relation_threshold=min(_THRESHOLDS) if has_threshold else None)
    extractor = Extractor(manifest, make_tokenizer_getter(tokenizer), network)
    entity_report = Report()
    relation_reports = {
        threshold: Report(symmetric=schema.symmetric_labels)
        for threshold in (_THRESHOLDS if has_threshold else [None])
    }
    for gold, prediction in extractor.predict_documents(
        documents,
        predict_entities=bool(schema.entity_labels),
        relate_given=bool(schema.pair_classes),
    ):
        if schema.entity_labels:
            entity_report.add(gold, prediction.to_document(gold, with_relations=False))
        if schema.pair_classes and gold.relations is not None:
            for threshold, report in relation_reports.items():
                relations = [
                    relation
                    for relation in prediction.given_relations
                    if (relation.score or 0) >= (threshold or 0)
                ]
                report.add(gold, replace(gold, relations=relations))

    relation_counts = {key: report.relations.micro for key, report in relation_reports.items()}
    threshold = next(iter(relation_counts))
    if relation_counts[threshold].gold >= MIN_DEV_ANNOTATIONS:
        threshold = max(relation_counts, key=lambda candidate: relation_counts[candidate].f1)
    task_counts = {
        "entities": entity_report.entities.micro,
        "relations": relation_counts[threshold],
    }
    return ValidationResult(
        {task: counts.f1 for task, counts in task_counts.items() if counts.gold},
        threshold,
        is_noisy=any(0 < counts.gold < MIN_DEV_ANNOTATIONS for counts in task_counts.values()),
    )
