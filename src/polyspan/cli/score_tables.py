"""Scores as tables on standard output."""

import json
from collections.abc import Iterable, Iterator, Sequence

from polyspan.api.evaluation import Comparison
from polyspan.rendering.terminal import escape_control_characters
from polyspan.scoring.counts import MatchCounts, TaskScores
from polyspan.scoring.report import TASK_TITLES, Report
from polyspan.scoring.seed_reports import SeedReports

type _Row = tuple[str, str | None, Sequence[str]]
"""A task, a language or None for the total, and the formatted cells."""


def print_scores(result: Report | SeedReports | Comparison, as_json: bool) -> None:
    """Print `result` as a table per task, or as one JSON object if `as_json` is true."""
    if as_json:
        print(json.dumps(result.to_json(), indent=1, ensure_ascii=False))
        return
    if isinstance(result, Report):
        tables = [_format_task_table(task, scores) for task, scores in result.tasks.items()]
    elif isinstance(result, SeedReports):
        headings = ["mean F1", "deviation", *result.reports]
        tables = _format_summary_tables(headings, _iter_seed_rows(result), result.reports.values())
    else:
        headings = ["model F1", "other F1", "difference", "95% from", "to", "p"]
        reports = (result.first, result.second)
        tables = _format_summary_tables(headings, _iter_comparison_rows(result), reports)
    print(escape_control_characters("\n\n".join(map("\n".join, tables))))


def _iter_seed_rows(seeds: SeedReports) -> Iterator[_Row]:
    """Yield (task, language, cells), with the mean F1, its deviation and each seed's F1."""
    for statistics in seeds.spreads:
        cells = _format_percentages(statistics.mean, statistics.deviation, *statistics.f1)
        yield statistics.task, statistics.language, cells


def _iter_comparison_rows(comparison: Comparison) -> Iterator[_Row]:
    """Yield (task, language, cells), with both F1, their difference, its interval and p-value."""
    for difference in comparison.differences:
        first, second = difference.first, difference.second
        cells = _format_percentages(first, second, first - second, *difference.interval)
        yield difference.task, difference.language, [*cells, f"{difference.p_value:.4f}"]


def _format_summary_tables(
    headings: Sequence[str], rows: Iterable[_Row], reports: Iterable[Report]
) -> list[list[str]]:
    """Return the lines of a table per task in `rows`, with the column titles `headings`.

    A note under a table lists the labels that `reports` did not score.
    """
    rows_by_task: dict[str, list[list[str]]] = {}
    for task, language, cells in rows:
        rows_by_task.setdefault(task, []).append([language or "all", *cells])
    tasks = [report.tasks for report in reports]
    tables = []
    for task, task_rows in rows_by_task.items():
        tables.append(_align_columns([TASK_TITLES[task], *headings], task_rows))
        label_sets = (scores[task].unannotated_labels for scores in tasks if task in scores)
        if labels := frozenset[str]().union(*label_sets):
            tables[-1].append(_format_unannotated_note(sorted(labels)))
    return tables


def _format_task_table(task: str, scores: TaskScores) -> list[str]:
    """Return the lines of the table of `task`'s `scores`, by label, by language and in total.

    A note under it lists the predicted labels that are not in the gold data.
    """

    def format_row(name: str, counts: MatchCounts, *macro_f1: float) -> list[str]:
        """Return the cells `name`, gold count, precision, recall, F1 and any `macro_f1`."""
        cells = _format_percentages(counts.precision, counts.recall, counts.f1, *macro_f1)
        return [name, str(counts.gold), *cells]

    rows = [format_row(label, counts) for label, counts in scores.by_scored_label.items()]
    if len(scores.by_language) > 1:
        for language, language_scores in scores.by_language.items():
            rows.append(format_row(language, language_scores.micro, language_scores.macro_f1))
    rows.append(format_row("all", scores.micro, scores.macro_f1))
    headings = [TASK_TITLES[task], "gold", "precision", "recall", "F1", "macro F1"]
    lines = _align_columns(headings, rows)
    if counts := scores.unannotated_counts:
        labels = (f"{label} ({count:,} predicted)" for label, count in counts.items())
        lines.append(_format_unannotated_note(labels))
        lines.append(
            f"Counted as false positives, they give F1 {100 * scores.micro_all_labels.f1:.1f}."
        )
    return lines


def _format_unannotated_note(labels: Iterable[str]) -> str:
    """Return the note that `labels` are not scored because the gold data lacks them."""
    return f"Not in the gold data, so not scored: {', '.join(labels)}."


def _align_columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `headings` and `rows` as lines, the first column left-aligned and the others right."""
    width = max(len(row[0]) for row in (headings, *rows))
    return [
        f"{name:{width}}" + "".join(f"{cell:>11}" for cell in cells)
        for name, *cells in (headings, *rows)
    ]


def _format_percentages(*fractions: float) -> list[str]:
    """Return each of `fractions` times 100, with one decimal and no percent sign."""
    return [f"{100 * fraction:.1f}" for fraction in fractions]
