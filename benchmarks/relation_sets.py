"""Defines the splits and the metric of each relation corpus of the word-vector benchmark."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import polyspan
from benchmarks.common import compute_f1_percent
from benchmarks.protocols import compute_text_key, get_crossre_paths, get_relx_paths
from polyspan import Document
from polyspan.scoring.counts import TaskScores

_ACE_DIRECTORIES = {"en": "English", "ar": "Arabic", "zh": "Chinese"}


@dataclass(frozen=True)
class RelationSet:
    """A relation corpus with English source data and test data in `target_languages`."""

    read_split: Callable[[str, str], list[Document]]  # takes a language, and train, dev or test
    target_languages: tuple[str, ...]
    has_target_training: bool = True  # whether the target languages have train and dev splits
    is_macro: bool = False

    def compute_f1(self, scores: TaskScores) -> float:
        """Return the F1 of `scores` in %, macro- or micro-averaged as is usual for this corpus."""
        return compute_f1_percent(scores, macro=self.is_macro)

    def read_training_documents(self, language: str) -> list[Document]:
        """Return the train split of `language` without the documents that are in any test set."""
        test_keys = {
            compute_text_key(document)
            for test_language in ("en", *self.target_languages)
            for document in self.read_split(test_language, "test")
        }
        documents = self.read_split(language, "train")
        return [document for document in documents if compute_text_key(document) not in test_keys]


def _read_crossre(data_directory: Path, language: str, split: str) -> list[Document]:
    return list(polyspan.read(get_crossre_paths(data_directory, language, split), language))


def _read_relx(data_directory: Path, language: str, split: str) -> list[Document]:
    return list(polyspan.read(get_relx_paths(data_directory, language, split), language))


def _read_ace_random_split(ace_directory: Path, language: str, split: str) -> list[Document]:
    """Return `split` of a seeded 80/10/10 split of the ACE05 documents in `language`."""
    documents = list(polyspan.read(ace_directory / _ACE_DIRECTORIES[language], language))
    random.Random(0).shuffle(documents)
    size = round(len(documents) / 10)
    slices = {"dev": slice(size), "test": slice(size, 2 * size), "train": slice(2 * size, None)}
    return documents[slices[split]]


def _read_ace_domain_split(ace_directory: Path, language: str, split: str) -> list[Document]:
    """Return `split` of English ACE05: news is train, half of bc is dev, and the rest is test."""

    def read_genres(*genres: str) -> list[Document]:
        return list(polyspan.read([ace_directory / "English" / name for name in genres], language))

    if split == "train":
        return read_genres("bn", "nw")
    if split == "dev":
        return read_genres("bc")[::2]
    return read_genres("bc")[1::2] + read_genres("cts", "un", "wl")


def create_relation_sets(data_directory: Path, ace_directory: Path) -> dict[str, RelationSet]:
    """Return the corpora under `data_directory` and `ace_directory` by name. They load lazily."""
    return {
        "crossre": RelationSet(cache(partial(_read_crossre, data_directory)), ("de", "es", "ja")),
        "relx": RelationSet(
            cache(partial(_read_relx, data_directory)),
            ("de", "es"),
            has_target_training=False,
            is_macro=True,
        ),
        "ace05": RelationSet(cache(partial(_read_ace_random_split, ace_directory)), ("ar", "zh")),
        "ace05-domains": RelationSet(cache(partial(_read_ace_domain_split, ace_directory)), ()),
    }
