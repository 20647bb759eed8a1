"""Reads German and English Wikipedia sentences that have cues such as "Sohn" or "married".

wikipedia_relations.tsv has their locations and their model-labeled annotations, but not their text.
"""

import csv
import lzma
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from polyspan import Document, Entity, Relation
from recipes.labels import RELATIONS, get_implied_labels

ANNOTATION_PATH = Path(__file__).with_name("wikipedia_relations.tsv")
_DEV_INTERVAL = 7  # every seventh sentence is a dev sentence


def read_split(data_directory: Path, split: str) -> list[Document]:
    """Return the sentences of `split` (train or dev), with their text from `data_directory`."""
    sentences = chain(_read_sentences(data_directory, "de"), _read_sentences(data_directory, "en"))
    return [
        sentence
        for index, sentence in enumerate(sentences)
        if (index % _DEV_INTERVAL == 0) == (split == "dev")
    ]


def read_annotation_rows() -> list[dict[str, str]]:
    """Return the rows of wikipedia_relations.tsv, keyed by column name."""
    with ANNOTATION_PATH.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", restval=""))


def _read_sentences(data_directory: Path, language: str) -> Iterator[Document]:
    """Yield the annotated sentences of `language`. Exit if a text does not match its checksum."""
    path = data_directory / f"text/{language}.wikipedia.txt.xz"
    with lzma.open(path, "rt", encoding="utf-8") as file:
        lines = list(file)
    for row in read_annotation_rows():
        if row["language"] == language:
            text = lines[int(row["line"]) - 1][int(row["start"]) : int(row["end"])]
            if (checksum := zlib.crc32(text.encode())) != int(row["crc32"], 16):
                raise SystemExit(
                    f"{path}, line {row['line']}: crc32={checksum:08x}, expected {row['crc32']}. "
                    f"Use the text that {ANNOTATION_PATH.name} annotates."
                )
            yield build_document(text, row)


def build_document(text: str, row: dict[str, str]) -> Document:
    """Return `text` with the annotations in `row`, a row of wikipedia_relations.tsv.

    The entities are a tagger's predictions, errors included, so they serve only as arguments.
    """
    spans = (field.split(":") for field in row["entities"].split())
    triples = (field.split(":") for field in row["relations"].split())
    relations = [Relation(int(head), int(tail), label) for head, label, tail in triples]
    implied_labels = get_implied_labels({relation.label for relation in relations})
    uncertain_labels = {*row["in doubt"].split(), *implied_labels}
    return Document(
        text,
        [Entity(int(start), int(end), label) for start, end, label in spans],
        relations,
        language=row["language"],
        sentences=[(0, len(text))],
        covers=frozenset(RELATIONS.keys() - uncertain_labels),
        arguments_only=True,
    )
