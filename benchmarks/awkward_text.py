"""Check offsets on Unicode edge cases, and compare F1 on raw text with F1 on gold tokenization."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from icu4py.breakers import CharacterBreaker

import polyspan
from benchmarks.common import (
    compute_f1_percent,
    create_argument_parser,
    iter_sentences,
    print_table,
)
from polyspan import Document
from polyspan.inference.extractor import Extractor
from polyspan.text.segmentation import segment_document
from polyspan.text.words import replace_lone_surrogates
from recipes.labels import NAME_LABELS


def is_word_aligned(name: str, text: str) -> bool:
    """Return whether `name` equals a sequence of whole words within one sentence of `text`."""
    for sentence in segment_document(Document(text)):
        word_ends = {end for _, end in sentence.words}
        for start, _ in sentence.words:
            if text.startswith(name, start) and start + len(name) in word_ends:
                return True
    return False


def has_whole_graphemes(document: Document) -> bool:
    """Return whether every entity of `document` starts and ends at a grapheme cluster boundary."""
    graphemes = CharacterBreaker(replace_lone_surrogates(document.text), "und")
    boundaries = set(accumulate(map(len, graphemes), initial=0))
    return all({entity.start, entity.end} <= boundaries for entity in document.entities or ())


def has_consistent_offsets(document: Document) -> bool:
    """Return whether the offsets of every entity of `document` select that entity's text."""
    entities = document.entities or ()
    return all(document.text[entity.start : entity.end] == entity.text for entity in entities)


def is_normalization_invariant(extractor: Extractor, text: str) -> bool:
    """Return whether `extractor` finds the same entities in the NFC and NFD forms of `text`."""
    nfc_entities, nfd_entities = (
        [
            (unicodedata.normalize("NFC", entity.text), entity.label)
            for entity in extractor(unicodedata.normalize(form, text)).entities or ()
        ]
        for form in ("NFC", "NFD")
    )
    return nfc_entities == nfd_entities


def iter_edge_case_rows(extractor: Extractor, path: Path) -> Iterator[list[object]]:
    """Yield each check's name, pass count and total for `extractor` on the records in `path`."""
    documents = list(polyspan.read(path))
    predictions = list(extractor.pipe(documents))
    expected_names = [
        (name, prediction) for prediction in predictions for name in prediction.extra["expect"]
    ]
    checks = {
        "texts whose offsets give each entity's text": list(
            map(has_consistent_offsets, predictions)
        ),
        "texts with no grapheme split": list(map(has_whole_graphemes, predictions)),
        "texts the same alone and batched": [
            extractor(document) == prediction
            for document, prediction in zip(documents, predictions, strict=True)
        ],
        "texts the same in NFC and NFD": [
            is_normalization_invariant(extractor, document.text) for document in documents
        ],
        "names within reach": [
            is_word_aligned(name, prediction.text) for name, prediction in expected_names
        ],
        "names found": [
            name in {entity.text for entity in prediction.entities or ()}
            for name, prediction in expected_names
        ],
    }
    return ([name, sum(outcomes), len(outcomes)] for name, outcomes in checks.items())


def iter_raw_text_rows(
    extractor: Extractor, data_directory: Path, treebank_pattern: str
) -> Iterator[list[object]]:
    """Yield the F1 of `extractor` on gold words and on raw text, for each Universal NER test set.

    The sets are those under `data_directory` whose directory matches the glob `treebank_pattern`.
    """
    for path in sorted(data_directory.glob(f"entities/uner/{treebank_pattern}/*-test.iob2")):
        tokenized = list(iter_sentences(polyspan.read(path)))
        raw = [replace(sentence, words=None, sentences=None) for sentence in tokenized]
        tokenized_f1, raw_f1 = (
            compute_f1_percent(polyspan.evaluate(extractor, sentences, labels=NAME_LABELS).entities)
            for sentences in (tokenized, raw)
        )
        yield [path.parent.name, tokenized_f1, raw_f1, raw_f1 - tokenized_f1]


def main() -> None:
    """Print the edge case table, if --texts is given, and the raw text table."""
    parser = create_argument_parser(__doc__)
    parser.add_argument(
        "--texts", type=Path, help="JSON Lines records whose `expect` lists the expected names"
    )
    parser.add_argument("--treebanks", default="*", help="a glob pattern for treebank directories")
    arguments = parser.parse_args()
    extractor = polyspan.load()
    if arguments.texts:
        print_table(["check", "passed", "of"], iter_edge_case_rows(extractor, arguments.texts))
    header = ["UNER test set", "F1, given words", "F1, raw text", "difference"]
    print_table(header, iter_raw_text_rows(extractor, arguments.data, arguments.treebanks))


if __name__ == "__main__":
    main()
