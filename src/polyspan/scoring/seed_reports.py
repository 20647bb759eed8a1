"""The scores of models that differ only in their random seed."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean, stdev
from typing import Any

from polyspan.scoring.counts import TaskScores
from polyspan.scoring.report import Report


@dataclass(frozen=True)
class SeedStatistics:
    """The micro `f1` of each seed on `task`, with its `mean` and sample standard `deviation`.

    `language` is None for the total over all languages. The field names are keys of `--json`.
    """

    task: str
    language: str | None
    f1: list[float]
    mean: float
    deviation: float


@dataclass(frozen=True)
class SeedReports:
    """The `reports` of several seeds, keyed by the name of each seed's model directory."""

    reports: Mapping[str, Report]

    @property
    def spreads(self) -> list[SeedStatistics]:
        """The statistics of each task: per language if there are several, and then in total."""
        reports, statistics = self.reports.values(), []
        for task in dict.fromkeys(task for report in reports for task in report.tasks):
            seed_scores = [report.tasks.get(task, TaskScores()) for report in reports]
            languages = dict.fromkeys(name for scores in seed_scores for name in scores.by_language)
            for language in (*(languages if len(languages) > 1 else ()), None):
                f1 = [
                    (
                        scores.by_language.get(language, TaskScores()) if language else scores
                    ).micro.f1
                    for scores in seed_scores
                ]
                deviation = stdev(f1) if len(f1) > 1 else 0.0
                statistics.append(SeedStatistics(task, language, f1, fmean(f1), deviation))
        return statistics

    def to_json(self) -> dict[str, Any]:
        """Return the statistics and every seed's report, as `--json` prints them."""
        seeds = {name: report.to_json() for name, report in self.reports.items()}
        return {"spreads": list(map(asdict, self.spreads)), "seeds": seeds}
