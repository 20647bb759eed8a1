"""An evaluation as one HTML page, which has no script and makes no request."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from polyspan.core.filesystem import write_atomically
from polyspan.rendering.direction import Direction, detect_direction
from polyspan.rendering.templating import render_template
from polyspan.scoring.counts import MatchCounts, TaskScores
from polyspan.scoring.outcomes import Annotation, PredictionError, SentenceOutcome, sort_annotations
from polyspan.scoring.report import TASK_TITLES, Report
from polyspan.scoring.significance import F1Difference, bootstrap_f1_interval, build_count_matrix

_MAX_ROWS = 300  # per language, in a list of errors or of sentences
_MAX_CONFUSIONS = 30
_CONTEXT_CHARS = 120

type _LocatedError = tuple[SentenceOutcome, PredictionError]


def write_evaluation_report(
    path: Path, reports: Sequence[tuple[str, Report]], differences: Sequence[F1Difference] = ()
) -> None:
    """Write `reports`, one or two pairs of a model name and its report, as HTML to `path`.

    The reports must have `outcomes`. For two models, `differences` are their F1 differences.
    """
    sections = []
    for task, title in TASK_TITLES.items():
        models = [
            _ModelSection(name, report.tasks[task], report.outcomes[task])
            for name, report in reports
            if task in report.tasks
        ]
        if models:
            task_differences = [difference for difference in differences if difference.task == task]
            sections.append((title, models, task_differences))
    html = render_template(
        "evaluation_report.html",
        sections=sections,
        find_disagreements=_find_disagreements,
        extract_context=_extract_context,
        sort_annotations=sort_annotations,
        max_name_chars=_CONTEXT_CHARS,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")


class _ScoreRow(NamedTuple):
    name: str
    counts: MatchCounts
    interval: tuple[float, float]


class _Sample[Item](NamedTuple):
    """The displayed `rows` of a list of `total_count` items."""

    rows: list[Item]
    total_count: int


class _ModelSection:
    """The tables of the model `name` on one task."""

    def __init__(self, name: str, scores: TaskScores, outcomes: Sequence[SentenceOutcome]) -> None:
        self.name, self.scores, self.outcomes = name, scores, outcomes
        self.outcomes_by_language: dict[str, list[SentenceOutcome]] = {}
        for outcome in outcomes:
            self.outcomes_by_language.setdefault(outcome.language, []).append(outcome)
        self._errors = [(outcome, error) for outcome in outcomes for error in outcome.iter_errors()]

    def iter_label_rows(self, language: str | None = None) -> Iterator[_ScoreRow]:
        """Yield a row per scored label and then the total, for `language` or for all languages."""
        scores = self.scores.by_language[language] if language else self.scores
        outcomes = self.outcomes_by_language[language] if language else self.outcomes
        for label, counts in scores.by_scored_label.items():
            yield _ScoreRow(
                label, counts, bootstrap_f1_interval(build_count_matrix(outcomes, label))
            )
        yield _ScoreRow("all", scores.micro, bootstrap_f1_interval(build_count_matrix(outcomes)))

    def iter_language_rows(self) -> Iterator[_ScoreRow]:
        """Yield a row per language, with its micro counts and the confidence interval of its F1."""
        for language, scores in self.scores.by_language.items():
            count_matrix = build_count_matrix(self.outcomes_by_language[language])
            yield _ScoreRow(language, scores.micro, bootstrap_f1_interval(count_matrix))

    def count_confusions(self) -> list[tuple[tuple[str, str, str], int]]:
        """Return the most frequent (error kind, gold label, predicted label), with their counts."""
        counts: Counter[tuple[str, str, str]] = Counter(
            (kind, expected.label if expected else "", predicted.label if predicted else "")
            for _, (kind, expected, predicted) in self._errors
        )
        return counts.most_common(_MAX_CONFUSIONS)

    def group_errors(self) -> dict[str, dict[str, _Sample[_LocatedError]]]:
        """Return sampled errors by label and language. An error with two labels is under both."""
        groups: dict[str, dict[str, list[_LocatedError]]] = {}
        for outcome, error in self._errors:
            for label in {side.label for side in (error.expected, error.predicted) if side}:
                groups.setdefault(label, {}).setdefault(outcome.language, []).append(
                    (outcome, error)
                )
        return {
            label: {language: _sample_evenly(errors) for language, errors in groups[label].items()}
            for label in sorted(groups)
        }


def _find_disagreements(
    first: _ModelSection, second: _ModelSection
) -> Iterator[tuple[str, _Sample[tuple[SentenceOutcome, SentenceOutcome]]]]:
    """Yield each language with a sample of the sentences where `first` and `second` differ.

    A row is the pair of the two models' outcomes for a sentence.
    """
    for language, outcomes in first.outcomes_by_language.items():
        pairs = zip(outcomes, second.outcomes_by_language[language], strict=True)
        yield (
            language,
            _sample_evenly([pair for pair in pairs if pair[0].predicted != pair[1].predicted]),
        )


def _extract_context(
    outcome: SentenceOutcome, annotations: Iterable[Annotation]
) -> tuple[Direction, list[tuple[str, bool]]]:
    """Return the direction and the (text, is highlighted) segments around `annotations`.

    Text further than `_CONTEXT_CHARS` from every span is elided. There is no segment if
    `annotations` have no span.
    """
    spans = sorted(span for annotation in annotations for span in annotation.match_key.spans)
    if not spans:
        return "ltr", []
    text, (sentence_start, sentence_end) = outcome.text, outcome.sentence
    offset = max(min(sentence_start, spans[0][0]), spans[0][0] - _CONTEXT_CHARS)
    segments = [("…" * (offset > sentence_start), False)]
    for start, end in spans:
        if end > offset:
            gap = text[offset : max(start, offset)]
            if len(gap) > 2 * _CONTEXT_CHARS:
                gap = f"{gap[:_CONTEXT_CHARS]}…{gap[-_CONTEXT_CHARS:]}"
            segments += [(gap, False), (text[max(start, offset) : end], True)]
            offset = end
    context_end = min(sentence_end, offset + _CONTEXT_CHARS)
    segments.append((text[offset:context_end] + "…" * (context_end < sentence_end), False))
    plain_text = " ".join(segment for segment, is_highlighted in segments if not is_highlighted)
    return detect_direction(plain_text) or "ltr", segments


def _sample_evenly[Item](items: Sequence[Item]) -> _Sample[Item]:
    """Return up to `_MAX_ROWS` evenly spaced elements of `items`, with the count of all."""
    row_count = min(len(items), _MAX_ROWS)
    return _Sample(
        [items[index * len(items) // row_count] for index in range(row_count)], len(items)
    )
