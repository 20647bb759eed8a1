"""Case-insensitive intrinsic evaluation: word similarity, analogies and word translation."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyspan.core.errors import DataError
from polyspan.formats.input_stream import open_input_stream
from polyspan.vectors.mapping.dictionary import IndexPairs
from polyspan.vectors.neighbors import find_nearest_neighbors
from polyspan.vectors.table import Matrix, Vectors, normalize_rows

_ANALOGY_WORD_COUNT = 30_000  # candidate answers, as in word2vec's evaluation


class IntrinsicScore(NamedTuple):
    """An accuracy or correlation `value`, computed on `n_scored` of `n_given` test items.

    The field names are the keys of `polyspan vectors evaluate --json`.
    """

    value: float
    n_scored: int  # the field names are keys of `vectors evaluate --json`
    n_given: int

    @property
    def coverage(self) -> float:
        """The fraction of the test items that could be scored."""
        return self.n_scored / max(1, self.n_given)

    def __str__(self) -> str:
        return f"{self.value:.3f}, on {self.n_scored:,} of {self.n_given:,} ({self.coverage:.0%})"


def read_similarities(path: Path, encoding: str | None = None) -> list[tuple[str, str, float]]:
    """Read (word, word, rating) triples from the file `path`, decoded with `encoding`.

    Each line yields its first two words and its first number, or NaN if it has no number.
    """
    ratings: list[tuple[str, str, float]] = []
    for cells in _iter_line_cells(path, encoding):
        numbers = [cell for cell in cells if re.fullmatch(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", cell)]
        words = [cell for cell in cells if cell and cell not in numbers]
        if len(words) > 1 and (numbers or ratings):  # skips a header line
            ratings.append((words[0], words[1], float([*numbers, "nan"][0].replace(",", "."))))
    if not ratings:
        raise DataError(f"{path}: found no ratings. Expected two words and a number on each line.")
    return ratings


def read_analogies(path: Path, encoding: str | None = None) -> list[list[str]]:
    """Read the four-word analogy questions from the file `path`, decoded with `encoding`."""
    questions = [
        cells for cells in _iter_line_cells(path, encoding) if len(cells) == 4 and cells[0] != ":"
    ]
    if not questions:
        raise DataError(f"{path}: found no analogies. Expected four words on each line.")
    return questions


def evaluate_similarity(vectors: Vectors, ratings: list[tuple[str, str, float]]) -> IntrinsicScore:
    """Return Spearman's correlation between `ratings` and the cosine similarities in `vectors`.

    Pairs with an unknown word or no rating are skipped. With fewer than two left, the value is 0.
    """
    word_to_index = vectors.casefolded_word_to_index
    indexed_ratings = [
        (word_to_index[a], word_to_index[b], rating)
        for a, b, rating in ratings
        if a in word_to_index and b in word_to_index and np.isfinite(rating)
    ]
    if len(indexed_ratings) < 2:
        return IntrinsicScore(0.0, 0, len(ratings))
    first_indices, second_indices, gold_ratings = map(np.array, zip(*indexed_ratings, strict=True))
    cosines = (
        normalize_rows(vectors.matrix[first_indices])
        * normalize_rows(vectors.matrix[second_indices])
    ).sum(axis=1)
    with np.errstate(invalid="ignore"):
        correlation = np.nan_to_num(
            np.corrcoef(_compute_ranks(cosines), _compute_ranks(gold_ratings))[0, 1]
        )
    return IntrinsicScore(float(correlation), len(indexed_ratings), len(ratings))


def evaluate_analogies(vectors: Vectors, questions: list[list[str]]) -> IntrinsicScore:
    """Return the accuracy of `vectors` on `questions` of the form "a is to b as c is to d".

    The prediction is the frequent word nearest to b - a + c, other than a, b and c. A question is
    skipped unless its words are among the `_ANALOGY_WORD_COUNT` most frequent.
    """
    question_indices = np.array(
        [
            [vectors.casefolded_word_to_index.get(word, _ANALOGY_WORD_COUNT) for word in question]
            for question in questions
        ]
    )
    question_indices = question_indices[question_indices.max(axis=1) < _ANALOGY_WORD_COUNT]
    if not len(question_indices):
        return IntrinsicScore(0.0, 0, len(questions))
    unit_matrix = normalize_rows(vectors.matrix[:_ANALOGY_WORD_COUNT])
    neighbor_indices = find_nearest_neighbors(
        unit_matrix[question_indices[:, 1]]
        - unit_matrix[question_indices[:, 0]]
        + unit_matrix[question_indices[:, 2]],
        unit_matrix,
        12,
    ).indices
    neighbor_indices = _get_canonical_indices(vectors, np.arange(len(unit_matrix)))[
        neighbor_indices
    ]
    is_candidate = (neighbor_indices[:, :, None] != question_indices[:, None, :3]).all(axis=2)
    answers = neighbor_indices[np.arange(len(question_indices)), is_candidate.argmax(axis=1)]
    return IntrinsicScore(
        float(np.mean(answers == question_indices[:, 3])), len(question_indices), len(questions)
    )


def evaluate_translation(
    mapped: Matrix, pairs: IndexPairs, source: Vectors, given_word_count: int
) -> IntrinsicScore:
    """Return the precision at 1 of translating target words to their nearest `source` word.

    `pairs` [pairs, 2] are the gold translations. `mapped` [words, width] has a row for each
    distinct target index in `pairs`, in ascending order. `given_word_count` is the denominator of
    the coverage.
    """
    target_indices = np.unique(pairs[:, 0])
    predicted_indices = _get_canonical_indices(
        source,
        find_nearest_neighbors(normalize_rows(mapped), normalize_rows(source.matrix), 1).indices[
            :, 0
        ],
    )
    gold_pairs = set(map(tuple, pairs.tolist()))
    correct_count = sum(
        pair in gold_pairs
        for pair in zip(target_indices.tolist(), predicted_indices.tolist(), strict=True)
    )
    return IntrinsicScore(
        correct_count / len(target_indices), len(target_indices), given_word_count
    )


def _get_canonical_indices(vectors: Vectors, indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """Map each of `indices` [words] to the word's most frequent casing in `vectors`."""
    return np.array(
        [
            vectors.casefolded_word_to_index[vectors.words[index].casefold()]
            for index in indices.tolist()
        ]
    )


def _compute_ranks(values: Matrix) -> NDArray[np.float64]:
    """Return the 1-based ranks of `values` [items], with ties assigned their mean rank."""
    _, group_indices, group_sizes = np.unique(values, return_inverse=True, return_counts=True)
    ranks: NDArray[np.float64] = (np.cumsum(group_sizes) - (group_sizes - 1) / 2)[group_indices]
    return ranks


def _iter_line_cells(path: Path, encoding: str | None) -> Iterator[list[str]]:
    """Yield the casefolded cells of each line of `path`, except lines that start with "#".

    A line is split at tabs, semicolons or commas if it has several, and otherwise at whitespace.
    """
    with open_input_stream(path, encoding) as source:
        text = unicodedata.normalize("NFC", source.read_text()).casefold()
    for line in text.splitlines():
        if not line.startswith("#"):
            delimiter = next((character for character in "\t;," if line.count(character) > 1), None)
            yield [cell.strip(' "') for cell in line.split(delimiter)]
