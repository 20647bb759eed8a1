"""Bootstrap confidence intervals for F1, and a paired significance test between two models.

Errors within a document are correlated, so the sampling unit is the document if a language has
enough documents, and otherwise the sentence. Units with equal counts are sampled as one
category, so the cost depends on the number of distinct rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyspan.scoring.outcomes import SentenceOutcome
from polyspan.scoring.report import Report

_SAMPLE_COUNT = 10_000
_BATCH_SIZE = 500
_BATCH_COUNT = _SAMPLE_COUNT // _BATCH_SIZE
_MIN_DOCUMENT_COUNT = 30
_PERCENTILES = (2.5, 97.5)

CountMatrix = NDArray[np.int64]
"""[units, 2]: each unit's true positives, and its false positives plus false negatives."""


@dataclass(frozen=True)
class F1Difference:
    """The micro F1 of a `first` and a `second` model on the same data of `task`.

    `language` is None for the total over all languages. `interval` is the 95% confidence interval
    of `first - second`, and `p_value` is two-sided. The field names are keys of `--json`.
    """

    task: str
    language: str | None
    first: float
    second: float
    interval: tuple[float, float]
    p_value: float


def build_count_matrix(
    outcomes: Sequence[SentenceOutcome], label: str | None = None
) -> CountMatrix:
    """Return [units, 2]: the true positives and the errors of `outcomes` in each sampling unit.

    A unit is a document, or a sentence if its language has few documents. Errors are false
    positives plus false negatives. Only `label` counts, unless it is None.
    """
    document_indices: defaultdict[str, set[int]] = defaultdict(set)
    for outcome in outcomes:
        document_indices[outcome.language].add(outcome.document_index)
    rows: defaultdict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
    for sentence_index, outcome in enumerate(outcomes):
        is_document_unit = len(document_indices[outcome.language]) >= _MIN_DOCUMENT_COUNT
        row = rows[outcome.document_index, -1 if is_document_unit else sentence_index]
        matches, errors = outcome.expected & outcome.predicted, outcome.expected ^ outcome.predicted
        row[0] += sum(label in (None, annotation.label) for annotation in matches)
        row[1] += sum(label in (None, annotation.label) for annotation in errors)
    return np.array(list(rows.values()), np.int64).reshape(-1, 2)


def bootstrap_f1_interval(counts: CountMatrix) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of the micro F1 of `counts` [units, 2]."""
    return _compute_interval(_compute_f1(_resample_totals(counts)))


def compute_paired_p_value(first: CountMatrix, second: CountMatrix) -> float:
    """Return the two-sided p-value of the F1 difference between `first` and `second` [units, 2].

    This is approximate randomization: each unit's counts are swapped with probability 0.5.
    """
    deltas, frequencies = np.unique(first - second, axis=0, return_counts=True)
    rng, shape = np.random.default_rng(0), (_BATCH_SIZE, len(deltas))
    swapped = np.concatenate(
        [rng.binomial(frequencies, 0.5, shape) @ deltas for _ in range(_BATCH_COUNT)]
    )
    first_total, second_total = first.sum(axis=0), second.sum(axis=0)
    observed = abs(_compute_f1(first_total) - _compute_f1(second_total))
    sampled = abs(_compute_f1(first_total - swapped) - _compute_f1(second_total + swapped))
    return float((1 + (sampled >= observed - 1e-12).sum()) / (1 + _SAMPLE_COUNT))


def compute_f1_differences(first: Report, second: Report) -> Iterator[F1Difference]:
    """Compare the reports `first` and `second`, which must have `outcomes` for the same data.

    Each shared task yields a difference per language if there are several, and then the total.
    """
    for task in first.tasks:
        if task not in second.outcomes:
            continue
        languages = dict.fromkeys(outcome.language for outcome in first.outcomes[task])
        for language in (*(languages if len(languages) > 1 else ()), None):
            first_counts, second_counts = (
                build_count_matrix(
                    [outcome for outcome in outcomes if language in (None, outcome.language)]
                )
                for outcomes in (first.outcomes[task], second.outcomes[task])
            )
            totals = _resample_totals(np.hstack([first_counts, second_counts]))
            yield F1Difference(
                task,
                language,
                first=float(_compute_f1(first_counts.sum(axis=0))),
                second=float(_compute_f1(second_counts.sum(axis=0))),
                interval=_compute_interval(_compute_f1(totals[:, :2]) - _compute_f1(totals[:, 2:])),
                p_value=compute_paired_p_value(first_counts, second_counts),
            )


def _resample_totals(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the column sums [samples, columns] of bootstrap samples of `counts`' rows."""
    rows, frequencies = np.unique(counts, axis=0, return_counts=True)
    rng, probabilities = np.random.default_rng(0), frequencies / len(counts)
    return np.concatenate(
        [
            rng.multinomial(len(counts), probabilities, _BATCH_SIZE) @ rows
            for _ in range(_BATCH_COUNT)
        ]
    )


def _compute_f1(totals: NDArray[np.int64]) -> Any:
    """Return the F1 [...] of `totals` [..., 2]: true positives, and all errors."""
    return 2 * totals[..., 0] / np.maximum(2 * totals[..., 0] + totals[..., 1], 1)


def _compute_interval(samples: NDArray[np.float64]) -> tuple[float, float]:
    """Return the 2.5th and the 97.5th percentile of `samples`."""
    low, high = np.percentile(samples, _PERCENTILES)
    return float(low), float(high)
