"""Reads and samples the NER corpora as sentences, with Universal NER's labels."""

import random
from dataclasses import replace
from functools import cache
from pathlib import Path

import polyspan
from polyspan import Document
from polyspan.text.segmentation import split_into_sentence_documents
from recipes.labels import NAME_LABELS

# Glob pattern -> the corpus's language, and its sample size in sentences for a full mixture.
CORPORA = {
    "uner-en-ewt-draft/*.iob2": ("en", 4800),
    "wikigold/*.conll.txt": ("en", 1200),
    "germeval2014/*.tsv": ("de", 2000),
    "stockmark-ja/ner.json": ("ja", 1000),
    "aqmar/train.txt": ("ar", 800),
    "uner/*/zh_*-train.iob2": ("zh", 1800),
    "uner/*/pt_*-train.iob2": ("pt", 800),
    "uner/*/sk_*-train.iob2": ("sk", 800),
    "uner/*/da_*-train.iob2": ("da", 600),
    "uner/*/hr_*-train.iob2": ("hr", 600),
    "uner/*/sv_*-train.iob2": ("sv", 500),
}
_STOCKMARK_LABELS = {
    "人名": "PER", "法人名": "ORG", "政治的組織名": "ORG", "その他の組織名": "ORG",
    "地名": "LOC", "施設名": "LOC",
}  # fmt: skip


@cache
def read_entity_corpus(entity_directory: Path, pattern: str, language: str) -> list[Document]:
    """Return the sentences, in `language`, of the files in `entity_directory` matching `pattern`.

    Only PER, ORG and LOC are kept, so GermEval's derived and partial names are not entities.
    """
    return [
        replace(
            sentence,
            entities=[
                replace(entity, label=label)
                for entity in sentence.entities or ()
                if (label := _STOCKMARK_LABELS.get(entity.label, entity.label)) in NAME_LABELS
            ],
            covers=NAME_LABELS,
        )
        for document in polyspan.read(sorted(entity_directory.glob(pattern)), language)
        for sentence in split_into_sentence_documents(document)
    ]


def sample_documents(documents: list[Document], size: int, rng: random.Random) -> list[Document]:
    """Return at most `size` of `documents`, drawn by `rng` without replacement."""
    return rng.sample(documents, min(size, len(documents)))


def sample_entity_corpora(
    entity_directory: Path, fraction: float, rng: random.Random
) -> list[Document]:
    """Return `fraction` of each corpus's sample size, drawn by `rng` from `entity_directory`.

    Three quarters of the sample have an entity, as those sentences make training most efficient.
    """
    sample = []
    for pattern, (language, size) in CORPORA.items():
        sentences = read_entity_corpus(entity_directory, pattern, language)
        positives = [sentence for sentence in sentences if sentence.entities]
        negatives = [sentence for sentence in sentences if not sentence.entities]
        sample += sample_documents(positives, round(0.75 * fraction * size), rng)
        sample += sample_documents(negatives, round(0.25 * fraction * size), rng)
    return sample
