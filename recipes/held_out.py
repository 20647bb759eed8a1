"""Keeps the built-in model's test sentences out of its training data.

Some test sentences also occur in other corpora and splits.
"""

import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path

from polyspan import Document
from polyspan.text.segmentation import split_into_sentence_documents
from recipes import knowledgenet, news, redfm, redocred
from recipes.entity_corpora import read_entity_corpus


def remove_test_sentences(documents: Iterable[Document], data_directory: Path) -> list[Document]:
    """Return the `documents` whose text is in none of the test sets under `data_directory`."""
    test_keys = _load_test_keys(data_directory)
    return [document for document in documents if _compute_text_key(document) not in test_keys]


@cache
def _load_test_keys(data_directory: Path) -> frozenset[str]:
    """Return the text key of every test sentence under `data_directory`."""
    paragraphs = chain.from_iterable(
        redfm.read_redfm(data_directory, language) for language in redfm.LANGUAGES
    )
    news_directory = data_directory / news.NTREX_DIRECTORY
    sentences = chain(
        read_entity_corpus(data_directory / "entities", "uner/*/*-test.iob2", "und"),
        read_entity_corpus(data_directory / "entities", "aqmar/test.txt", "und"),
        knowledgenet.read_as_published(data_directory / knowledgenet.ARCHIVE_PATH, [4]),
        redocred.read_split(data_directory, "test"),
        *(news.read_news(news_directory, language, held_out=True) for language in news.LANGUAGES),
        *map(split_into_sentence_documents, paragraphs),
    )
    return frozenset(map(_compute_text_key, sentences))


def _compute_text_key(document: Document) -> str:
    """Return the letters and digits of `document`, without accents.

    The German Wikipedia text lacks most accents and symbols, so exact matching would miss it.
    """
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", document.text)))
