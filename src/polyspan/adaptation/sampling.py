"""Random sampling of unlabeled text, with a bound on the words of each language."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from operator import attrgetter

import numpy as np

from polyspan.core.document import Document
from polyspan.text.examples import Example, build_document_examples
from polyspan.text.language_identification import LanguageCounter, canonicalize_language
from polyspan.text.passages import group_passages
from polyspan.text.segmentation import WordBoundaryFinder

Passages = Sequence[Sequence[Example]]

_MAX_CHARS_PER_WORD = 10  # few languages average more


def sample_documents(
    documents: Iterable[Document], max_words: int, rng: np.random.Generator
) -> dict[str, list[Document]]:
    """Return a reservoir sample of `documents` for each language code, drawn with `rng`.

    A sample has enough characters for `max_words` words, or all documents of a smaller language.
    Documents whose language is not confirmed count towards the largest language of their corpus.
    """
    reservoirs: defaultdict[str, list[tuple[float, int, Document]]] = defaultdict(list)
    language_counter, char_counts = LanguageCounter(), Counter[str]()
    for index, document in enumerate(documents):
        if document.text.strip():
            code = canonicalize_language(language_counter.add(document))
            heapq.heappush(heap := reservoirs[code], (rng.random(), index, document))
            char_counts[code] += len(document.text)
            while char_counts[code] - len(heap[0][2].text) >= max_words * _MAX_CHARS_PER_WORD:
                char_counts[code] -= len(heapq.heappop(heap)[2].text)
    codes = sorted(set(map(canonicalize_language, language_counter.find_languages())))
    by_language = {code: [document for *_, document in reservoirs.pop(code)] for code in codes}
    for *_, document in chain.from_iterable(reservoirs.values()):
        code = canonicalize_language(language_counter.get_largest_language(document.corpus))
        by_language[code].append(document)
    return by_language


def sample_passages(
    documents: Iterable[Document],
    max_words: int,
    passage_words: int,
    find_word_boundaries: WordBoundaryFinder,
    rng: np.random.Generator,
    *,
    needs_entities: bool,
) -> Iterator[list[Example]]:
    """Yield passages of `documents` in an order drawn from `rng`, until `max_words` is reached.

    Sentences are segmented with `find_word_boundaries` and grouped up to `passage_words` words.
    Annotations are removed, but `needs_entities` keeps the entities and skips each passage that has
    no sentence with two of them.
    """
    passages: list[list[Example]] = []
    for document in documents:
        entities = document.entities if needs_entities else None
        unlabeled = replace(document, entities=entities, relations=None, unusable=())
        examples, _ = build_document_examples(unlabeled, find_word_boundaries=find_word_boundaries)
        passages += group_passages(examples, attrgetter("sentence"), repeat(passage_words))
    remaining_words = max_words
    for index in rng.permutation(len(passages)):
        passage = passages[index]
        is_usable = not needs_entities or any(len(example.mentions) > 1 for example in passage)
        if remaining_words > 0 and is_usable:
            remaining_words -= count_words(passage)
            yield passage


def count_words(examples: Iterable[Example]) -> int:
    """Return the total number of words in the sentences of `examples`."""
    return sum(len(example.sentence.words) for example in examples)
