"""Measures how well a backbone's vocabulary covers each script of a text."""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from polyspan.text.segmentation import Sentence
from polyspan.text.subwords import SubwordTokenizer

MAX_UNKNOWN_RATIO = 0.05

_SAMPLE_WORDS = 20_000  # of each script
_SCRIPT_NAMES = {"Cjk": "Han", "Halfwidth": "Katakana", "Fullwidth": "Latin", "Ol": "Ol Chiki"}


@dataclass(frozen=True)
class ScriptCoverage:
    """The coverage of one script. The field names are keys of `inspect --json`."""

    share_of_text: float  # of its words
    unknown_share: float  # of the script's words, those that have an unknown piece
    pieces_per_word: float

    @property
    def is_poor(self) -> bool:
        """Whether so many words have an unknown piece that the backbone is unsuitable."""
        return self.unknown_share > MAX_UNKNOWN_RATIO


@dataclass
class ScriptSample:
    """Counts the words of each script, and keeps a sample of them to tokenize."""

    word_counts: Counter[str] = field(default_factory=Counter)
    _samples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, sentence: Sentence) -> None:
        """Count each word of `sentence` that has a letter under its script, and sample it."""
        for start, end in sentence.words:
            if letters := list(filter(str.isalpha, sentence.text[start:end])):
                name = _get_script_name(max(letters))  # a mixed word goes to the rarer script
                self.word_counts[name] += 1
                if self.word_counts[name] <= _SAMPLE_WORDS:
                    self._samples[name].append(sentence.text[start:end])

    def compute_coverage(self, tokenizer: SubwordTokenizer) -> dict[str, ScriptCoverage]:
        """Return the coverage of each script by `tokenizer`, the most frequent script first."""
        coverages = {}
        for name, count in self.word_counts.most_common():
            words = self._samples[name]
            ends = np.cumsum([len(word) + 1 for word in words]).tolist()
            spans = [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
            pieces = tokenizer(Sentence(" ".join(words), spans))
            coverages[name] = ScriptCoverage(
                count / self.word_counts.total(),
                int(np.count_nonzero(pieces.count_by_word(tokenizer.unknown_id))) / len(words),
                len(pieces.ids) / len(words),
            )
        return coverages


@cache
def _get_script_name(char: str) -> str:
    """Return the script of the letter `char`, which is the first word of its Unicode name."""
    first_word = unicodedata.name(char, "Other").replace("-", " ").split()[0].title()
    return _SCRIPT_NAMES.get(first_word, first_word)
