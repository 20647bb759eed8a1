"""The counts of a corpus's documents and annotations, which `polyspan inspect` reports."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from polyspan.core.document import Document
from polyspan.core.skipped_annotations import SkippedAnnotationCounter
from polyspan.text.examples import build_document_examples
from polyspan.text.script_coverage import ScriptCoverage, ScriptSample


@dataclass
class CorpusStatistics:
    """Counts over a corpus. `scripts` has the vocabulary coverage of `backbone`."""

    documents: int = 0
    annotated_documents: int = 0
    sentences: int = 0
    words: int = 0
    bad_records: list[str] = field(default_factory=list)
    formats: Counter[str] = field(default_factory=Counter)  # record counts
    entities: Counter[str] = field(default_factory=Counter)  # by label, including unusable ones
    relations: Counter[str] = field(default_factory=Counter)
    unusable: SkippedAnnotationCounter = field(default_factory=SkippedAnnotationCounter)
    backbone: str = ""
    scripts: dict[str, ScriptCoverage] = field(default_factory=dict)

    def add_documents(self, documents: Iterable[Document]) -> ScriptSample:
        """Count `documents`, and return a sample of their words in each script."""
        sample = ScriptSample()
        for document in documents:
            examples, unusable = build_document_examples(document, self.documents)
            self.unusable.add(unusable)
            self.documents += 1
            self.annotated_documents += document.entities is not None
            self.sentences += len(examples)
            for example in examples:
                self.words += len(example.sentence.words)
                sample.add(example.sentence)
            for kind, counts, annotations in (
                ("entity", self.entities, document.entities),
                ("relation", self.relations, document.relations),
            ):
                counts.update(annotation.label for annotation in annotations or ())
                counts.update(
                    skipped.label for skipped in document.unusable if skipped.kind == kind
                )
        return sample

    def to_json(self) -> dict[str, Any]:
        """Return the counts as the JSON object that `polyspan inspect --json` prints."""
        return {
            "documents": self.documents,
            "annotated_documents": self.annotated_documents,
            "sentences": self.sentences,
            "words": self.words,
            "bad_records": self.bad_records,
            "formats": self.formats,
            "entities": self.entities,
            "relations": self.relations,
            "unusable": [
                {"kind": kind, "cause": cause, "count": count}
                | {"places": list(map(str, self.unusable.examples[kind, cause]))}
                for (kind, cause), count in self.unusable.counts.items()
            ],
            "backbone": self.backbone,
            "scripts": {name: asdict(coverage) for name, coverage in self.scripts.items()},
        }
