"""Counts of exact matches by language and label, and the metrics that are derived from them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from statistics import fmean


@dataclass(frozen=True, slots=True)
class MatchCounts:
    """True positives (`hits`), false positives (`spurious`) and false negatives (`missed`).

    A metric whose denominator is zero is 0.
    """

    hits: int = 0
    spurious: int = 0
    missed: int = 0

    def __add__(self, other: MatchCounts) -> MatchCounts:
        return MatchCounts(
            self.hits + other.hits, self.spurious + other.spurious, self.missed + other.missed
        )

    @property
    def gold(self) -> int:
        """The number of gold annotations."""
        return self.hits + self.missed

    @property
    def precision(self) -> float:
        """The fraction of the predictions that match a gold annotation."""
        return self.hits / (self.hits + self.spurious) if self.hits else 0.0

    @property
    def recall(self) -> float:
        """The fraction of the gold annotations that were predicted."""
        return self.hits / self.gold if self.hits else 0.0

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.hits / (2 * self.hits + self.spurious + self.missed) if self.hits else 0.0


@dataclass
class TaskScores:
    """The match counts of one task.

    `cells` maps (language, label) to counts. `unannotated_labels` are predicted labels that the
    gold data never annotates: they are in `by_label`, but not in `micro` or `macro_f1`.
    """

    cells: dict[tuple[str, str], MatchCounts] = field(default_factory=dict)
    unannotated_labels: frozenset[str] = frozenset()

    def add(
        self,
        language: str,
        gold: Iterable[tuple[str, Hashable]],
        predicted: Iterable[tuple[str, Hashable]],
    ) -> None:
        """Count the (label, match key) pairs `gold` and `predicted` of a document in `language`."""
        keys_by_label: defaultdict[str, tuple[set[Hashable], set[Hashable]]]
        keys_by_label = defaultdict(lambda: (set(), set()))
        for side_index, annotations in enumerate((gold, predicted)):
            for label, match_key in annotations:
                keys_by_label[label][side_index].add(match_key)
        for label, (gold_keys, predicted_keys) in keys_by_label.items():
            hits = len(gold_keys & predicted_keys)
            counts = MatchCounts(hits, len(predicted_keys) - hits, len(gold_keys) - hits)
            self.cells[language, label] = self.cells.get((language, label), MatchCounts()) + counts

    @property
    def micro(self) -> MatchCounts:
        """The sum of the counts of all labels except `unannotated_labels`."""
        return sum(self.by_scored_label.values(), MatchCounts())

    @property
    def micro_all_labels(self) -> MatchCounts:
        """The sum of all counts, in which `unannotated_labels` are false positives."""
        return sum(self.cells.values(), MatchCounts())

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the gold and predicted labels, except `unannotated_labels`."""
        return fmean([counts.f1 for counts in self.by_scored_label.values()] or [0.0])

    @property
    def by_label(self) -> dict[str, MatchCounts]:
        """The counts of every gold or predicted label over all languages, sorted by label."""
        totals: defaultdict[str, MatchCounts] = defaultdict(MatchCounts)
        for (_, label), counts in self.cells.items():
            totals[label] += counts
        return dict(sorted(totals.items()))

    @property
    def by_scored_label(self) -> dict[str, MatchCounts]:
        """`by_label` without `unannotated_labels`."""
        return {
            label: counts
            for label, counts in self.by_label.items()
            if label not in self.unannotated_labels
        }

    @property
    def unannotated_counts(self) -> dict[str, int]:
        """The number of predictions of each of `unannotated_labels`, sorted by label."""
        return {
            label: counts.spurious
            for label, counts in self.by_label.items()
            if label in self.unannotated_labels
        }

    @property
    def by_language(self) -> dict[str, TaskScores]:
        """The scores of each language, in order of first occurrence."""
        languages: defaultdict[str, TaskScores]
        languages = defaultdict(lambda: TaskScores({}, self.unannotated_labels))
        for (language, label), counts in self.cells.items():
            languages[language].cells[language, label] = counts
        return dict(languages)
