"""Induces a bilingual dictionary from parallel sentences, for a language without a MUSE list."""

from collections import Counter
from itertools import product
from pathlib import Path

from polyspan.text.words import split_words

_MIN_COOCCURRENCE_COUNT, _MIN_DICE_COEFFICIENT = 2, 0.25


def align_words(target_path: Path, english_path: Path) -> list[tuple[str, str]]:
    """Return (target, English) word pairs from the parallel files `target_path` and `english_path`.

    Pairs are linked greedily by the Dice coefficient of their lines, and each word is used once.
    """
    target_lines, english_lines = _read_word_sets(target_path), _read_word_sets(english_path)
    target_counts, english_counts = (
        Counter(word for words in lines for word in words)
        for lines in (target_lines, english_lines)
    )
    cooccurrence_counts = Counter(
        pair
        for target_words, english_words in zip(target_lines, english_lines, strict=True)
        for pair in product(target_words, english_words)
    )
    candidates = sorted(
        (-2 * count / (target_counts[word] + english_counts[translation]), word, translation)
        for (word, translation), count in cooccurrence_counts.items()
        if count >= _MIN_COOCCURRENCE_COUNT
    )
    dictionary: dict[str, str] = {}
    used_translations = set()
    for negated_dice, word, translation in candidates:
        is_unlinked = word not in dictionary and translation not in used_translations
        if -negated_dice >= _MIN_DICE_COEFFICIENT and is_unlinked:
            dictionary[word] = translation
            used_translations.add(translation)
    return list(dictionary.items())


def _read_word_sets(path: Path) -> list[set[str]]:
    """Return the set of lowercased alphabetic words of each line of `path`."""
    return [
        {word for start, end in split_words(line) if (word := line[start:end].lower()).isalpha()}
        for line in path.read_text(encoding="utf-8").split("\n")
    ]
