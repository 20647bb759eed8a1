"""Mapping of target-language embeddings into the source space, with validation of the result."""

from dataclasses import dataclass, replace

import numpy as np

from polyspan.config import MappingOptions
from polyspan.core.errors import DataError, MappingError, OptionError
from polyspan.core.progress import Progress
from polyspan.vectors import intrinsic_evaluation
from polyspan.vectors.intrinsic_evaluation import IntrinsicScore
from polyspan.vectors.mapping.dictionary import BilingualDictionary, IndexPairs
from polyspan.vectors.mapping.interpolation import find_identical_words, interpolate_neighbors
from polyspan.vectors.mapping.linear import (
    FREQUENT_WORD_COUNT,
    fit_least_squares,
    fit_procrustes,
    fit_whitened,
    match_scale,
    standardize_rows,
)
from polyspan.vectors.mapping.self_learning import (
    RobustSelfLearner,
    induce_dictionary,
    induce_seed_dictionary,
)
from polyspan.vectors.neighbors import limit_blas_threads
from polyspan.vectors.table import Matrix, Vectors, normalize_rows

_MIN_PRECISION = 0.03
_MAX_HELD_OUT_WORDS = 1500
_MIN_TEST_WORDS = 50  # fewer cannot reliably detect a failed mapping
_HOLD_OUT_STRIDE = 10


@dataclass(frozen=True)
class MappingResult:
    """The target `vectors` in the source space, fitted on `word_count` dictionary words.

    `precision` is the precision at 1 on words excluded from fitting, or None if there were none.
    `checked_on` describes these words.
    """

    vectors: Vectors
    word_count: int
    precision: IntrinsicScore | None
    checked_on: str


@limit_blas_threads()
def map_vectors(
    source: Vectors,
    target: Vectors,
    dictionary: BilingualDictionary | None,
    test: BilingualDictionary | None,
    options: MappingOptions,
    progress: Progress,
) -> MappingResult:
    """Map `target` into the space of `source` with `dictionary`, as configured by `options`.

    The mapping is validated on `test` or on held-out dictionary words, and MappingError is raised
    if its precision at 1 is below `_MIN_PRECISION`. Self-learning reports to `progress`.
    """
    if options.requires_unit_length:
        source = source.normalize_rows()
    if options.method == "unsupervised":
        dictionary, test = None, test or dictionary
    elif dictionary is None:
        raise OptionError(
            f"The {options.method} mapping needs a dictionary. Pass one, or set method to "
            "unsupervised."
        )
    if source.width != target.width and (options.method != "regular" or not options.plain):
        raise DataError(
            f"{source.name} has width {source.width} and {target.name} has width {target.width}. "
            "Expected equal widths, unless --method regular --plain is used."
        )
    training_pairs, held_out_pairs = _split_pairs(dictionary, test, options.pairs)
    is_held_out = np.isin(training_pairs[:, 0], held_out_pairs[:, 0])
    mapper = _Mapper(source, target, options, progress)
    mapper.run_self_learning(training_pairs[~is_held_out])
    precision, checked_on = None, "held-out words"
    if is_held_out.any():
        precision = mapper.evaluate_precision(
            mapper.map_rows(training_pairs[~is_held_out], int(held_out_pairs[:, 0].max())),
            held_out_pairs,
        )
    matrix = mapper.map_rows(training_pairs, len(target))
    if len(held_out_pairs):
        precision = precision or mapper.evaluate_precision(matrix, held_out_pairs)
        precision = precision._replace(n_given=test.target_word_count) if test else precision
        # A tiny test set can score zero by chance, and a self-learned map is validated below.
        if precision.n_scored >= _MIN_TEST_WORDS or not (
            mapper.is_self_learned and len(training_pairs)
        ):
            _validate_precision(precision, checked_on, options)
    elif (
        not len(training_pairs)
        and len(identical_pairs := find_identical_words(source, target)) >= _MIN_TEST_WORDS
    ):
        precision, checked_on = mapper.evaluate_linear_map(identical_pairs), "words spelled alike"
        _validate_precision(precision, checked_on, options)
    if len(training_pairs):
        # Self-learning can recover from a wrong dictionary, but its entries would stay wrong.
        _validate_precision(
            mapper.evaluate_linear_map(training_pairs), "the training dictionary", options
        )
    mapped = Vectors(target.words, matrix, target.name, source.space)
    return MappingResult(mapped, len(np.unique(training_pairs[:, 0])), precision, checked_on)


def _split_pairs(
    dictionary: BilingualDictionary | None,
    test: BilingualDictionary | None,
    max_word_count: int | None,
) -> tuple[IndexPairs, IndexPairs]:
    """Return the training pairs of the `max_word_count` most frequent words, and held-out pairs.

    Held-out pairs come from `test`, or else from unused words of `dictionary`. If there are too few
    of those, they are a subset of the training pairs.
    """
    pairs = dictionary.pairs if dictionary else np.zeros((0, 2), np.int64)
    if test:
        pairs = pairs[~np.isin(pairs[:, 0], test.pairs[:, 0])]
        if dictionary and not len(pairs):
            raise DataError(
                "All target words of the dictionary are in the test dictionary, so none remain "
                "for training. Use disjoint dictionaries."
            )
    target_indices = np.unique(pairs[:, 0])
    training_indices = target_indices[:max_word_count]
    held_out_indices = target_indices[len(training_indices) :][:_MAX_HELD_OUT_WORDS]
    if len(held_out_indices) < _MIN_TEST_WORDS:
        held_out_indices = training_indices[_HOLD_OUT_STRIDE // 2 :: _HOLD_OUT_STRIDE][
            :_MAX_HELD_OUT_WORDS
        ]
    held_out_pairs = test.pairs if test else pairs[np.isin(pairs[:, 0], held_out_indices)]
    return pairs[np.isin(pairs[:, 0], training_indices)], held_out_pairs


def _validate_precision(
    precision: IntrinsicScore, test_set_name: str, options: MappingOptions
) -> None:
    """Raise MappingError, which names `test_set_name`, if `precision` is below `_MIN_PRECISION`."""
    if precision.value < _MIN_PRECISION:
        remedy = (
            "Use a supervised method with a dictionary; even 100 pairs help."
            if options.method == "unsupervised"
            else "Check that the dictionary's lines pair these two languages, and add more pairs."
        )
        raise MappingError(
            f"The mapping failed: its precision at 1 on {test_set_name} is {precision}. {remedy}",
            precision.value,
        )


class _Mapper:
    """Fits and applies the map from `target` to `source` that `options` selects."""

    def __init__(
        self, source: Vectors, target: Vectors, options: MappingOptions, progress: Progress
    ) -> None:
        """Keep `source` and `target`, and normalize their matrices as the method requires."""
        self._source, self._target = source, target
        self._options, self._progress = options, progress
        self._is_direct = options.plain and options.method in ("regular", "orthogonal")
        self._induced_pairs: IndexPairs = np.zeros((0, 2), np.int64)
        self._target_matrix, self._source_matrix = (
            self._preprocess_vectors(target),
            self._preprocess_vectors(source),
        )

    @property
    def is_self_learned(self) -> bool:
        """Whether self-learning has induced any pairs."""
        return bool(len(self._induced_pairs))

    def run_self_learning(self, pairs: IndexPairs) -> None:
        """Induce word pairs by self-learning from the seed `pairs` [pairs, 2], and store them.

        The unsupervised method ignores `pairs`. The plain regular and orthogonal methods induce
        none.
        """
        method, plain = self._options.method, self._options.plain
        learner = RobustSelfLearner(
            self._target_matrix, self._source_matrix, self._options.seed, self._progress
        )
        if method == "unsupervised":
            self._induced_pairs = learner.run_deterministic_phase(
                learner.run_stochastic_phase(
                    induce_seed_dictionary(self._target_matrix, self._source_matrix)
                )
            )
        elif not plain:
            identical_pairs = find_identical_words(self._source, self._target)
            self._induced_pairs = learner.run_deterministic_phase(
                np.concatenate([pairs, identical_pairs])
            )
        elif method == "semi-supervised":
            self._induced_pairs = induce_dictionary(
                self._target_matrix, self._source_matrix, pairs, self._progress
            )

    def map_rows(self, pairs: IndexPairs, last_index: int) -> Matrix:
        """Fit the map on `pairs` [pairs, 2]; return the target rows in the source space.

        The result [words, width] reaches at least `last_index`. Unless `options.plain` is set, each
        row is interpolated towards its nearest source words.
        """
        options, source = self._options, self._source
        mapped = self._target_matrix[
            : max(last_index + 1, FREQUENT_WORD_COUNT)
        ] @ self._fit_linear_map(pairs)
        if self._is_direct and (options.method == "regular" or source.space.is_normalized):
            return mapped
        if not options.plain:
            return interpolate_neighbors(mapped, self._source_matrix, source, self._target, pairs)
        mapped = match_scale(mapped, source.matrix)
        return normalize_rows(mapped) if source.space.is_normalized else mapped

    def evaluate_precision(self, mapped: Matrix, pairs: IndexPairs) -> IntrinsicScore:
        """Return the precision at 1 of `mapped` [target words, width] on `pairs` [pairs, 2]."""
        target_indices = np.unique(pairs[:, 0])
        return intrinsic_evaluation.evaluate_translation(
            mapped[target_indices], pairs, self._source, len(target_indices)
        )

    def evaluate_linear_map(self, pairs: IndexPairs) -> IntrinsicScore:
        """Return the precision at 1 of the linear map alone on `pairs` [pairs, 2].

        The map is fitted on the induced pairs if there are any, and otherwise on `pairs`.
        """
        pairs = pairs[np.isin(pairs[:, 0], np.unique(pairs[:, 0])[:_MAX_HELD_OUT_WORDS])]
        mapped = self._target_matrix[np.unique(pairs[:, 0])] @ self._fit_linear_map(
            pairs[:0] if self.is_self_learned else pairs
        )
        return intrinsic_evaluation.evaluate_translation(
            mapped, pairs, replace(self._source, matrix=self._source_matrix), len(mapped)
        )

    def _preprocess_vectors(self, vectors: Vectors) -> Matrix:
        """Return the float32 matrix [words, width] of `vectors`, normalized for the method.

        It has unit rows and is centered, except for the plain regular and orthogonal methods. Those
        only scale the rows, if the map is orthogonal or the source is normalized.
        """
        options = self._options
        if not self._is_direct:
            is_artetxe_2017 = options.plain and options.method == "semi-supervised"
            return standardize_rows(vectors.matrix, renormalize=not is_artetxe_2017)
        if options.method == "orthogonal" or self._source.space.is_normalized:
            return normalize_rows(vectors.matrix)
        return vectors.matrix.astype(np.float32, copy=False)

    def _fit_linear_map(self, training_pairs: IndexPairs) -> Matrix:
        """Return the target-to-source matrix, fitted on `training_pairs` and the induced pairs.

        `training_pairs` is [pairs, 2]. The method selects least squares, a whitened map or a
        rotation.
        """
        method, plain = self._options.method, self._options.plain
        pairs = np.concatenate([training_pairs, self._induced_pairs])
        if method == "regular":
            fit_function = fit_least_squares
        elif method == "unsupervised" or (method == "semi-supervised" and not plain):
            fit_function = fit_whitened
        else:
            fit_function = fit_procrustes
        return fit_function(self._target_matrix[pairs[:, 0]], self._source_matrix[pairs[:, 1]])
