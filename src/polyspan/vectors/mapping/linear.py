"""Linear maps from target to source embeddings, and the normalization steps around them."""

import numpy as np

from polyspan.vectors.table import Matrix, normalize_rows

FREQUENT_WORD_COUNT = 20_000
"""Statistics and self-learning use only this many words, since rare words have noisy vectors."""

_WHITENING_STRENGTH = 0.25  # 1 is full whitening


def fit_least_squares(target: Matrix, source: Matrix) -> Matrix:
    """Return the least-squares linear map from `target` to `source`, both [pairs, width].

    See Mikolov et al. (2013), and equation 4 of Ni and Florian (2019). The widths may differ.
    """
    return np.linalg.lstsq(target.astype(np.float64), source, rcond=1e-6)[0].astype(np.float32)


def fit_procrustes(target: Matrix, source: Matrix) -> Matrix:
    """Return the orthogonal map [width, width] from `target` to `source`, both [pairs, width].

    See Schönemann (1966), and equation 5 of Ni and Florian (2019).
    """
    left, _, right = np.linalg.svd(target.T @ source, full_matrices=False)
    rotation: Matrix = left @ right
    return rotation


def fit_whitened(target: Matrix, source: Matrix) -> Matrix:
    """Return the whitened map [width, width] from `target` to `source`, both [pairs, width].

    This is the final step of Artetxe et al. (2018) with the source space fixed: whiten both sides,
    rotate, reweight each direction by the square root of its correlation, and de-whiten with the
    source's covariance.
    """
    target_whitening, source_whitening = (
        _compute_gram_power(target, -0.5),
        _compute_gram_power(source, -0.5),
    )
    cross_covariance = target_whitening @ (target.T @ source) @ source_whitening
    left, correlations, right = np.linalg.svd(cross_covariance, full_matrices=False)
    transform: Matrix = (
        target_whitening @ (left * np.sqrt(correlations)) @ right @ _compute_gram_power(source, 0.5)
    )
    return transform.astype(np.float32)


def standardize_rows(matrix: Matrix, *, renormalize: bool = True) -> Matrix:
    """Return a copy of `matrix` [words, width] with rows scaled to unit length, then centered.

    The mean is that of the most frequent words. `renormalize` scales to unit length again.
    """
    rows = normalize_rows(matrix)
    rows -= rows[:FREQUENT_WORD_COUNT].mean(axis=0)
    return normalize_rows(rows) if renormalize else rows


def partially_whiten(matrix: Matrix) -> Matrix:
    """Return `matrix` [words, width] centered, with its top principal components scaled down.

    These components would otherwise dominate the differences between words.
    """
    rows: Matrix = matrix - matrix[:FREQUENT_WORD_COUNT].mean(axis=0)
    whitening = _compute_gram_power(rows[:FREQUENT_WORD_COUNT], -_WHITENING_STRENGTH / 2)
    whitened: Matrix = rows @ (whitening / np.trace(whitening) * len(whitening)).astype(np.float32)
    return whitened


def match_scale(mapped: Matrix, source: Matrix) -> Matrix:
    """Shift and scale `mapped` in place to the mean and standard deviation of `source`.

    Both are [words, width]. Return `mapped`.
    """
    frequent_rows = source[:FREQUENT_WORD_COUNT].astype(np.float32)
    mean = frequent_rows.mean(axis=0)
    mapped -= mapped[:FREQUENT_WORD_COUNT].mean(axis=0)
    mapped *= (frequent_rows - mean).std() / max(mapped[:FREQUENT_WORD_COUNT].std(), 1e-12)
    mapped += mean
    return mapped


def _compute_gram_power(rows: Matrix, power: float) -> Matrix:
    """Return the matrix power `(rows.T @ rows) ** power` [width, width] of `rows` [rows, width].

    Eigenvalues are floored at 1e-6 of the largest.
    """
    eigenvalues, eigenvectors = np.linalg.eigh((rows.T @ rows).astype(np.float64))
    result: Matrix = (
        eigenvectors * np.maximum(eigenvalues, 1e-6 * eigenvalues[-1]) ** power
    ) @ eigenvectors.T
    return result
