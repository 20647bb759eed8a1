"""Affixes that are written onto a name: Korean endings, Semitic prefixes and footnote digits.

They become words of their own, and the entity head decides whether a name includes them.
"""

import heapq
from collections.abc import Iterator

import regex

from polyspan.text.segmentation import Sentence

_KOREAN_ENDINGS = (
    "이랑|랑|한테|한테서|에게서|께서|께|보다|처럼|만큼|마저|조차|밖에|하고|이나|이며|며|이고|이자"
    "|이다|이었다|였다|입니다|이에요|예요|이라고|라고|이라는|라는|이란|에서의|으로의|로의|와의|과의"
    "|와는|과는|에도|에게는|으로는|로는|으로서|로서|으로부터|로부터|에서부터|까지는"
)
_SUFFIXES = (
    regex.compile(rf"(?:[씨님](?=\p{{Hangul}}{{0,3}}\b)|(?:{_KOREAN_ENDINGS})\b)"),
    regex.compile(r"[0-9](?<=\p{Lu}\p{Ll}{2,24}.)[0-9]?(?:,[0-9]{1,2})*\b"),
)
_STEM_END = regex.compile(r"(?<=\p{Hangul}{2}|\p{Ll})")
_PREFIXES = (
    regex.compile(r"(?P<prefix>[ובלמכ])(?<!\w.)(?:(?<=ו)(?P<prefix>[בלמכ]))?(?=\p{Hebrew}{3})"),
    # Many Arabic names start with the conjunction's letter, so only the article shows it.
    regex.compile(r"(?P<prefix>و)(?<!\w.)(?=ال\p{Arabic}{3})"),
)
_PREFIX_LETTER = regex.compile("[ובלמכو]")
_SUPERSCRIPT = regex.compile("[⁰¹²³⁴-⁹]+")


def find_affix_boundaries(text: str) -> Iterator[int]:
    """Yield, in order, the offsets in `text` between a possible affix and its stem."""
    return heapq.merge(
        *(_find_suffix_starts(pattern, text) for pattern in _SUFFIXES),
        *(_find_prefix_ends(pattern, text) for pattern in _PREFIXES),
    )


def find_prefix_words(sentence: Sentence) -> list[int]:
    """Return the indices of the one-letter Hebrew or Arabic prefixes in `sentence.words`.

    Such a word is attached to the next word, so no name can end at it.
    """
    text, words = sentence.text, sentence.words
    if not _PREFIX_LETTER.search(text, words[0][0], words[-1][1]):
        return []
    return [
        index
        for index, (start, end) in enumerate(words[:-1])
        if words[index + 1][0] == end == start + 1
        and _PREFIX_LETTER.match(text, start)
        and text[end].isalpha()
    ]


def find_footnote_words(sentence: Sentence) -> list[int]:
    """Return the indices of the words of `sentence` that are superscript numbers."""
    matches = _SUPERSCRIPT.finditer(sentence.text, sentence.words[0][0], sentence.words[-1][1])
    return [
        index
        for match in matches
        for index in sentence.find_words(*match.span())
        if sentence.words[index][0] >= match.start()
    ]


def _find_suffix_starts(pattern: regex.Pattern[str], text: str) -> Iterator[int]:
    """Yield the start of each match of `pattern` in `text` that directly follows a stem.

    A stem ends in two Hangul characters or in a lowercase letter.
    """
    starts = (match.start() for match in pattern.finditer(text))
    return (start for start in starts if _STEM_END.match(text, start))


def _find_prefix_ends(pattern: regex.Pattern[str], text: str) -> Iterator[int]:
    """Yield the end offset of each capture of the group "prefix" of `pattern` in `text`."""
    return (end for match in pattern.finditer(text) for end in match.ends("prefix"))
