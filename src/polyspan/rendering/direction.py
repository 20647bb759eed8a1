"""The base direction of a text, for its HTML `dir` attribute."""

import re
import unicodedata
from typing import Literal

type Direction = Literal["ltr", "rtl"]

# The Unicode blocks that are allocated to right-to-left scripts.
_RTL_BLOCKS = re.compile(
    "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_DIRECTIONS: dict[str, Direction] = {"L": "ltr", "R": "rtl", "AL": "rtl"}  # by bidi class
# Below one half: Latin words in right-to-left text are more frequent than the reverse.
_MIN_RTL_WORD_FRACTION = 0.4


def has_rtl_characters(text: str) -> bool:
    """Return whether `text` contains a character of a right-to-left script."""
    return _RTL_BLOCKS.search(text) is not None


def detect_direction(text: str) -> Direction | None:
    """Return "rtl" if at least 40% of the words in `text` are right-to-left, and else "ltr".

    Return None if `text` has no letter. `dir="auto"` uses only the first letter, which is wrong for
    an Arabic sentence that starts with a Latin name.
    """
    directions = list(filter(None, map(_get_first_strong_direction, text.split())))
    if not directions:
        return None
    return "rtl" if directions.count("rtl") >= _MIN_RTL_WORD_FRACTION * len(directions) else "ltr"


def _get_first_strong_direction(word: str) -> Direction | None:
    """Return the direction of the first character in `word` with a strong bidi class, or None."""
    bidi_classes = map(unicodedata.bidirectional, word)
    return next((_DIRECTIONS[name] for name in bidi_classes if name in _DIRECTIONS), None)
