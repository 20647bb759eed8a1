"""Inference of which labels each of several merged corpora annotates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from polyspan.core.document import Document, Entity, Relation
from polyspan.core.progress import Progress
from polyspan.formats.relabeling import collect_labels

# A small corpus may lack a label by chance, but not one that is expected this many times.
_MIN_EXPECTED_COUNT = 10

_GetAnnotations = Callable[[Document], Sequence[Entity | Relation] | None]
_ANNOTATION_GETTERS: tuple[_GetAnnotations, ...] = (
    lambda document: None if document.arguments_only else document.entities,
    lambda document: document.relations,
)


def infer_label_coverage(
    train: Sequence[Document], dev: Sequence[Document], progress: Progress
) -> list[Document]:
    """Return `train` with the labels that a document's corpus never uses marked as unannotated.

    An explicit `covers` is kept, and an empty list of entities or relations remains a negative
    example for every label of that kind. `dev` only adds to the label counts, so the inference
    never hides an error from the dev score. The excluded labels are logged to `progress`. A
    document's `covers` lists its annotated labels.
    """
    documents = [*train, *dev]
    all_labels = frozenset(chain.from_iterable(map(collect_labels, documents)))
    unused_labels = [_find_unused_labels(documents, getter) for getter in _ANNOTATION_GETTERS]
    unknown_by_corpus: defaultdict[str, set[str]] = defaultdict(set)
    results = []
    for document in train:
        unknown_labels = {
            label
            for getter, by_corpus in zip(_ANNOTATION_GETTERS, unused_labels, strict=True)
            if document.covers is None and getter(document)
            for label in by_corpus[document.corpus]
        }
        if unknown_labels:
            unknown_by_corpus[document.corpus] |= unknown_labels
            document = replace(document, covers=all_labels - unknown_labels)
        results.append(document)
    for corpus, labels in unknown_by_corpus.items():
        progress.note(
            f"{corpus or 'The documents'}: no {', '.join(sorted(labels))}. Training treats these "
            "labels as unannotated there, except in records with an empty list. To state what a "
            "corpus annotates, use `polyspan convert --covers`, or pass --exhaustive."
        )
    return results


def _find_unused_labels(
    documents: Sequence[Document], get_annotations: _GetAnnotations
) -> defaultdict[str, list[str]]:
    """Return, by corpus name, the labels that it never uses although it would be expected to.

    At a label's rate per character in the corpora that use it, the corpus would have at least
    `_MIN_EXPECTED_COUNT`. `get_annotations` returns a document's entities or its relations.
    """
    char_counts = Counter[str]()
    counts_by_label: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for document in documents:
        if (annotations := get_annotations(document)) is not None:
            char_counts[document.corpus] += len(document.text)
            for annotation in annotations:
                counts_by_label[annotation.label][document.corpus] += 1
    unused_labels = defaultdict(list)
    for label, corpus_counts in counts_by_label.items():
        rate = corpus_counts.total() / sum(char_counts[corpus] for corpus in corpus_counts)
        for corpus, char_count in char_counts.items():
            if corpus not in corpus_counts and rate * char_count >= _MIN_EXPECTED_COUNT:
                unused_labels[corpus].append(label)
    return unused_labels
