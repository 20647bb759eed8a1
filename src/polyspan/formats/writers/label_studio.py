"""Label Studio's JSON tasks, with the entities and relations as pre-annotations."""

from typing import Any

from polyspan.core.document import Document
from polyspan.formats.jsonl import to_record
from polyspan.formats.writers.base import PARTIAL_ANNOTATION_MARKS, UNUSABLE_ANNOTATIONS
from polyspan.formats.writers.json import JsonArrayWriter

_ANNOTATION_FIELDS = ("entities", "relations", "words", "sentences", "covers", "unusable")


class LabelStudioWriter(JsonArrayWriter):
    """Writes an array of tasks that Label Studio can import."""

    def build_element(self, document: Document) -> dict[str, Any]:
        """Return `document` as a Label Studio task, with any annotations as its prediction.

        What a task cannot store is counted in `dropped_counts`.
        """
        self.dropped_counts[UNUSABLE_ANNOTATIONS] += len(document.unusable)
        self.dropped_counts[PARTIAL_ANNOTATION_MARKS] += document.covers is not None
        record = to_record(document)
        data = {name: value for name, value in record.items() if name not in _ANNOTATION_FIELDS}
        if document.entities is None:
            return {"data": data}
        prediction = {"model_version": "polyspan", "result": _build_results(document)}
        return {"data": data, "predictions": [prediction]}


def _build_results(document: Document) -> list[dict[str, Any]]:
    """Return the entities and then the relations of `document` as Label Studio results."""
    results: list[dict[str, Any]] = [
        {
            "id": f"e{entity_index}",
            "type": "labels",
            "from_name": "label",
            "to_name": "text",
            "value": {
                "start": entity.start,
                "end": entity.end,
                "text": entity.text,
                "labels": [entity.label],
            },
        }
        | ({} if entity.score is None else {"score": entity.score})
        for entity_index, entity in enumerate(document.entities or ())
    ]
    # Label Studio stores a single relation for each ordered pair, with all of its labels.
    labels_by_pair: dict[tuple[int, int], list[str]] = {}
    for relation in document.relations or ():
        labels_by_pair.setdefault((relation.head, relation.tail), []).append(relation.label)
    return results + [
        {
            "type": "relation",
            "from_id": f"e{head}",
            "to_id": f"e{tail}",
            "direction": "right",
            "labels": labels,
        }
        for (head, tail), labels in labels_by_pair.items()
    ]
