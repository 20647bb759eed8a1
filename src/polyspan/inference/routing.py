"""Chooses the encoder for a text: a language's generated adapters, the student or the teacher."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyspan.core.document import Document
from polyspan.core.progress import Progress
from polyspan.engines.protocol import FloatArray, IntArray
from polyspan.storage.manifest import LanguageSpec
from polyspan.storage.saved_model import IN_DOMAIN_SCORES_TENSOR, STUDENT_WEIGHTS_FILE, SavedModel
from polyspan.text.language_identification import detect_language, match_language
from polyspan.text.segmentation import Sentence
from polyspan.text.windows import Window, WindowSplitter

_MAX_REPORTED_LANGUAGES = 5

_STUDENT_WINDOW_PIECES = 256  # a student is trained on passages, and degrades on longer windows
_RATIO_SMOOTHING = 0.05  # added to each likelihood ratio, since any text has unseen names
_ZIPF_RANK_OFFSET = 10
_OUTLIER_QUANTILE = 0.01
_SCORE_MARGIN = 0.2  # allows for new topics in the same language


class LanguageRouter:
    """Chooses among `languages`, which have generated adapters, and tells `progress` of others."""

    def __init__(self, languages: LanguageSpec | None, progress: Progress | None = None) -> None:
        self._languages = languages
        self._progress = progress or Progress()
        self._reported_codes: set[str] = set()

    def __call__(self, document: Document) -> str | None:
        """Return the code of the embedding for `document`'s language, or None if there is none."""
        if self._languages is None or not document.text.strip():
            return None
        code = detect_language(document)
        if matching_code := match_language(code, self._languages.codes):
            return matching_code
        if code not in self._reported_codes and len(self._reported_codes) < _MAX_REPORTED_LANGUAGES:
            self._reported_codes.add(code)
            self._progress.note(
                f"{document.place or 'A document'} {'is' if document.language else 'seems to be'} "
                f"in {code!r:.40}, which has no embedding. Such text uses the mean embedding of "
                f"the training languages ({', '.join(self._languages.trained_on)})."
            )
        return None


@dataclass(frozen=True)
class StudentRouter:
    """Decides whether a passage is in the domain of the text that a student was distilled on.

    A student forgets the languages that it did not see. A unigram log-likelihood ratio over subword
    pieces detects them with no language flag, also within a mixed document.
    """

    scores: FloatArray  # [pieces], each piece's ratio; the last entry serves all higher ids
    min_score: float  # of the mean over a window

    @classmethod
    def from_saved_model(cls, saved_model: SavedModel) -> Self | None:
        """Load the router of `saved_model`, or return None if it has no student."""
        if student := saved_model.manifest.student:
            scores = saved_model.load_tensor(IN_DOMAIN_SCORES_TENSOR, STUDENT_WEIGHTS_FILE)
            return cls(scores, student.min_in_domain_score)
        return None

    @classmethod
    def fit(cls, sentences: Sequence[IntArray]) -> Self:
        """Estimate the scores and their threshold from `sentences`, each [pieces] of piece ids."""
        piece_ids = np.concatenate(sentences)
        counts = np.append(np.bincount(piece_ids), 0)
        # Tokenizers list their pieces by frequency, so Zipf's law gives the background rate.
        expected_counts = 1 / (np.arange(len(counts)) + _ZIPF_RANK_OFFSET)
        expected_counts *= len(piece_ids) / expected_counts.sum()
        # Leave-one-out scores predict those of unseen text.
        loo_scores = np.log(_RATIO_SMOOTHING + np.maximum(counts - 1, 0) / expected_counts)
        lengths = np.array([len(sentence) for sentence in sentences])
        means = np.add.reduceat(loo_scores[piece_ids], np.cumsum(lengths) - lengths) / lengths
        min_score = float(np.quantile(np.repeat(means, lengths), _OUTLIER_QUANTILE)) - _SCORE_MARGIN
        scores = np.log(_RATIO_SMOOTHING + counts / expected_counts).astype(np.float32)
        return cls(scores, min_score)

    def is_in_domain(self, windows: Sequence[Window]) -> bool:
        """Return whether the mean piece score of each of `windows` is at least `min_score`."""
        return all(
            self.scores.take(window.ids[1:-1], mode="clip").sum()
            >= self.min_score * (len(window.ids) - 2)
            for window in windows
        )


def fit_student_windows(
    windows: list[Window], text: Sentence, window_splitter: WindowSplitter
) -> list[Window]:
    """Return `windows`, or split `text` again if they exceed a student's maximum window length.

    `window_splitter` is the splitter that made `windows` from `text`.
    """
    if len(windows[0].ids) <= _STUDENT_WINDOW_PIECES:
        return windows
    return replace(window_splitter, window_pieces=_STUDENT_WINDOW_PIECES)(text)
