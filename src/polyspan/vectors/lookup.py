"""Tokenization and embedding lookup for models whose encoder uses static word embeddings."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, islice

import numpy as np
from numpy.typing import NDArray

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.text.language_identification import match_language
from polyspan.text.segmentation import Sentence
from polyspan.text.subwords import Pieces
from polyspan.text.word_runs import ASCII_PUNCTUATION
from polyspan.text.words import replace_lone_surrogates, split_words
from polyspan.vectors.table import Vectors

WORD_SHAPE_COUNT = 8
"""A word ID is `row_index * WORD_SHAPE_COUNT + word_shape`. Rows count from 1 across all tables."""

_UNKNOWN_ID = 0
_MIN_PART_CHARS = 4
_MAX_COMPOUND_CHARS = 60
_SAMPLE_CHARS = 1000
_SCALE_WORD_COUNT = 20_000


class MultilingualEmbeddingTable:
    """The concatenation of a model's embedding tables, indexed by word ID.

    `tables` maps languages to vectors, with the source language first. `word_features` appends a
    one-hot word shape to each embedding and enables back-off for out-of-vocabulary words.
    """

    def __init__(self, tables: Mapping[str, Vectors], *, word_features: bool) -> None:
        """Assign consecutive row indices to `tables`, and build a tokenizer for each language.

        Embeddings are scaled by the factor that gives the source language an RMS of 0.5.
        """
        self.tables = dict(tables)
        source = next(iter(tables.values()))
        self._vector_width = source.width
        self.width = source.width + WORD_SHAPE_COUNT * word_features
        # The weight initialization assumes inputs with an RMS of about 0.5.
        rms = np.sqrt(np.mean(source.matrix[:_SCALE_WORD_COUNT].astype(np.float32) ** 2))
        self._scale = 0.5 / max(float(rms), 1e-12)
        self._start_indices = list(accumulate(map(len, tables.values()), initial=1))
        self._tokenizers = {
            language: WordTokenizer(table, start_index, source if word_features else None)
            for (language, table), start_index in zip(
                tables.items(), self._start_indices, strict=False
            )
        }

    def __getitem__(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the scaled embeddings [..., width] of the word IDs `ids` [...].

        An unknown word's vector is zero. With word features, a one-hot word shape is appended.
        """
        row_indices, word_shapes = np.divmod(ids, WORD_SHAPE_COUNT)
        embeddings = np.zeros((*ids.shape, self.width), np.float32)
        for table, start_index in zip(self.tables.values(), self._start_indices, strict=False):
            is_in_table = (start_index <= row_indices) & (row_indices < start_index + len(table))
            embeddings[is_in_table, : table.width] = table.matrix[
                row_indices[is_in_table] - start_index
            ]
        embeddings *= self._scale
        if self.width > self._vector_width:
            embeddings[..., self._vector_width :] = word_shapes[..., None] == np.arange(
                WORD_SHAPE_COUNT
            )
        return embeddings

    def get_tokenizer(self, document: Document) -> WordTokenizer:
        """Return the tokenizer for the language of `document`, which is detected if it is unset.

        Raise DataError if there is no table for the document's language.
        """
        if not document.language:
            return (
                self._detect_tokenizer(document.text)
                if len(self.tables) > 1
                else self.source_tokenizer
            )
        if code := match_language(normalize_language_tag(document.language), self._tokenizers):
            return self._tokenizers[code]
        raise DataError(
            f"the model has no word vectors for the language {document.language!r:.40}; it has "
            f"{', '.join(self.tables)}. Add it with `polyspan vectors map`."
        )

    @property
    def source_tokenizer(self) -> WordTokenizer:
        """The tokenizer of the language that the model was trained on."""
        return next(iter(self._tokenizers.values()))

    def _detect_tokenizer(self, text: str) -> WordTokenizer:
        """Return the tokenizer of the language in which the first words of `text` are likeliest."""
        sample = unicodedata.normalize("NFC", replace_lone_surrogates(text[:_SAMPLE_CHARS]))
        words = [sample[start:end] for start, end in islice(split_words(sample), 100)]

        def compute_surprisal(language: str) -> float:
            """Return the sum of the log frequency ranks of the alphabetic `words` in `language`.

            Under Zipf's law this is their negative log-likelihood. An unknown word has rank 10**7.
            """
            word_to_index = self.tables[language].word_to_index
            return sum(
                math.log1p(word_to_index.get(word, 10**7)) for word in words if word.isalpha()
            )

        return self._tokenizers[min(self.tables, key=compute_surprisal)]


def normalize_language_tag(tag: str) -> str:
    """Return `tag` in lowercase with hyphens, so that "pt_BR" becomes "pt-br"."""
    return tag.strip().lower().replace("_", "-")


class WordTokenizer:
    """Maps each word to a single ID in `table`, whose first row has the index `start_index`.

    If `source` is given, out-of-vocabulary words back off to it and then to parts of the word.
    """

    bos_id = eos_id = _UNKNOWN_ID

    def __init__(self, table: Vectors, start_index: int, source: Vectors | None) -> None:
        self._table, self._start_index, self._source = table, start_index, source
        self._get_cached_id = lru_cache(maxsize=1 << 17)(self._compute_id)

    def find_word_boundaries(self, text: str) -> tuple[int, ...]:
        """Return no offsets: this tokenizer adds no word boundaries to `text`."""
        return ()

    def __call__(self, sentence: Sentence) -> Pieces:
        """Return the word IDs of `sentence`, with one piece for each word."""
        ids = np.array(
            [self._get_cached_id(sentence.text[start:end]) for start, end in sentence.words]
        )
        return Pieces(ids, np.arange(len(ids))[:, None] + np.arange(2))

    def _compute_id(self, word: str) -> int:
        """Return `row_index * WORD_SHAPE_COUNT + word_shape` for `word`, with row 0 if unknown."""
        word = unicodedata.normalize("NFC", word)
        return next(
            self._iter_candidate_indices(word), _UNKNOWN_ID
        ) * WORD_SHAPE_COUNT + _classify_word_shape(word)

    def _iter_candidate_indices(self, word: str) -> Iterator[int]:
        """Yield the row indices that can represent `word`, in order of preference.

        First come its punctuation and case variants. With a source table, these follow there, with
        digits normalized too, and then the longest known suffix or prefix.
        """
        ascii_punctuated = word.translate(ASCII_PUNCTUATION)
        spellings = word, ascii_punctuated, ascii_punctuated.lower(), ascii_punctuated.capitalize()
        yield from (
            self._start_index + self._table.word_to_index[spelling]
            for spelling in spellings
            if spelling in self._table.word_to_index
        )
        if self._source is None:
            return
        # Names and numbers are often spelled identically in the source language.
        number_variants = (
            re.sub(r"\d", "1", ascii_punctuated),
            re.sub(r"\d[\d.,]*", "10", ascii_punctuated),
        )
        source_indices = self._source.word_to_index
        yield from (
            1 + source_indices[spelling]
            for spelling in (*spellings, *number_variants)
            if spelling in source_indices
        )
        if len(ascii_punctuated) <= _MAX_COMPOUND_CHARS:
            # Back off to the longest known suffix (a compound's head) or prefix (a word's stem).
            sizes = range(len(ascii_punctuated) - 1, _MIN_PART_CHARS - 1, -1)
            parts = (
                part.casefold()
                for size in sizes
                for part in (ascii_punctuated[-size:], ascii_punctuated[:size])
            )
            casefolded_indices = self._table.casefolded_word_to_index
            yield from (
                self._start_index + casefolded_indices[part]
                for part in parts
                if part in casefolded_indices
            )


def _classify_word_shape(word: str) -> int:
    """Return the digit and casing class of `word`, from 1 to 7. 0 is reserved for BOS and EOS.

    1 starts with a digit and 2 with another non-letter. 3 is lowercase, 4 title case, 5 uppercase,
    6 mixed case and 7 caseless.
    """
    if not word[0].isalpha():
        return 1 if word[0].isdigit() else 2
    if word.islower():
        return 3
    return 4 if word.istitle() else 5 if word.isupper() else 6 if word != word.lower() else 7
