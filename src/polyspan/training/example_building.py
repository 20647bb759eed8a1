"""Conversion of annotated documents to sentence examples, and inference of the label schema."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from polyspan.config import DataDescription, Task
from polyspan.core.document import Document
from polyspan.core.schema import DirectedLabel, PairClass, Schema
from polyspan.core.skipped_annotations import SkippedAnnotationCounter
from polyspan.text.examples import Example, build_document_examples, make_pair_class
from polyspan.text.segmentation import WordBoundaryFinder


@dataclass(frozen=True, slots=True, kw_only=True)
class PseudoLabeledExample(Example):
    """A sentence with a teacher's soft labels instead of annotations."""

    teacher_tag_logits: NDArray[np.float32]  # [words, tags]
    teacher_pair_logits: NDArray[np.float32]  # [candidate pairs, classes]
    teacher_states: NDArray[np.float16] | None = None  # [words, width], for a student to match
    is_selected: bool = True  # if False, the sentence is context and adds no entity loss


def build_examples(
    documents: Sequence[Document],
    task: Task,
    find_word_boundaries: WordBoundaryFinder | None = None,
    symmetric: Collection[str] = (),
) -> tuple[list[Example], SkippedAnnotationCounter]:
    """Return the sentences of `documents` that supervise `task`, and the skipped annotations.

    `find_word_boundaries` adds a tokenizer's word boundaries. A relation with a label in
    `symmetric` is annotated in both directions.
    """
    examples, skipped = [], SkippedAnnotationCounter()
    for index, document in enumerate(documents):
        sentences, skipped_annotations = build_document_examples(
            document, index, find_word_boundaries
        )
        skipped.add(skipped_annotations)
        for example in sentences:
            mentions = None if task == "relations" else example.flat_mentions
            pair_labels = None if task == "entities" else example.pair_labels
            pair_labels = pair_labels and {
                pair: _symmetrize_pair_class(pair_class, symmetric)
                for pair, pair_class in pair_labels.items()
            }
            if mentions is not None or (pair_labels is not None and len(example.mentions) > 1):
                examples.append(replace(example, flat_mentions=mentions, pair_labels=pair_labels))
    return examples, skipped


def select_examples(
    examples: Sequence[Example],
    document_indices: Sequence[int],
    documents: Sequence[Document],
    languages: Sequence[str | None] | None,
) -> list[Example]:
    """Return copies of the `examples` of the documents at `document_indices`, in that order.

    Each copy's `document_index` is its position in `document_indices`. That also indexes
    `documents` and `languages`, which set its annotated labels and its language.
    """
    examples_by_document = defaultdict(list)
    for example in examples:
        examples_by_document[example.document_index].append(example)
    return [
        replace(
            example,
            document_index=new_index,
            annotated_labels=documents[new_index].covers,
            language=languages[new_index] if languages else None,
        )
        for new_index, old_index in enumerate(document_indices)
        for example in examples_by_document[old_index]
    ]


def add_entity_markers(example: Example) -> Example:
    """Return `example` with entity markers around the mentions in its sentence."""
    return replace(example, sentence=example.sentence.mark_mentions(example.mentions))


def infer_schema(examples: Sequence[Example], symmetric: Sequence[str] = ()) -> Schema:
    """Return the entity labels, pair classes and argument type constraints in `examples`.

    A pair class is the set of directed relation labels on a pair of mentions. Its reverse is added
    too. `symmetric` lists the relation labels that have no direction.
    """
    entity_labels = {
        mention.label for example in examples for mention in example.flat_mentions or ()
    }
    classes = {
        pair_class for example in examples for pair_class in (example.pair_labels or {}).values()
    }
    # Another language may put the two entities in the opposite order.
    classes |= {make_pair_class(_reverse_labels(pair_class)) for pair_class in classes}
    argument_labels = {
        mention.label
        for example in examples
        if classes and example.pair_labels is not None
        for mention in example.mentions
    }
    return Schema(
        entity_labels=tuple(sorted(entity_labels)),
        argument_labels=tuple(sorted(argument_labels)),
        pair_classes=((), *sorted(classes)) if classes else (),
        symmetric_labels=tuple(symmetric),
        signatures=_find_type_constraints(examples),
    )


def describe_data(examples: Sequence[Example], schema: Schema) -> DataDescription:
    """Return the three properties of the training data on which defaults depend.

    They are whether `schema` has entity labels, whether most entities in `examples` are
    capitalized, and whether a document averages at least two sentences.
    """
    initials = [
        example.sentence.text[example.sentence.words[mention.start_word][0]]
        for example in examples
        for mention in example.flat_mentions or ()
    ]
    document_count = len({example.document_index for example in examples})
    return DataDescription(
        has_entity_labels=bool(schema.entity_labels),
        has_capitalized_entities=2 * sum(map(str.isupper, initials)) > len(initials),
        has_multi_sentence_documents=len(examples) >= 2 * document_count,
    )


def _reverse_labels(pair_class: PairClass) -> list[DirectedLabel]:
    """Return each label of `pair_class` with the opposite direction."""
    return [DirectedLabel(label, not forward) for label, forward in pair_class]


def _symmetrize_pair_class(pair_class: PairClass, symmetric: Collection[str]) -> PairClass:
    """Return `pair_class` with both directions of each of its labels that is in `symmetric`."""
    added = (directed for directed in _reverse_labels(pair_class) if directed.label in symmetric)
    return make_pair_class({*pair_class, *added})


def _find_type_constraints(examples: Sequence[Example]) -> tuple[tuple[str, str, str], ...]:
    """Return the sorted, distinct (head label, relation label, tail label) of `examples`."""
    constraints = set()
    for example in examples:
        for (first, second), pair_class in (example.pair_labels or {}).items():
            for label, forward in pair_class:
                head, tail = (first, second) if forward else (second, first)
                constraints.add((example.mentions[head].label, label, example.mentions[tail].label))
    return tuple(sorted(constraints))
