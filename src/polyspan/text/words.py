"""Word segmentation in any script, with no language flag.

The split is finer than annotators' tokenizations: every punctuation mark stands alone. So text
that was split beforehand gives the same words as the raw text, and any name can be tagged.
"""

import re
import string
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import accumulate

from icu4py.breakers import CharacterBreaker, WordBreaker

from polyspan.core.document import Span

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_BLOCK_CHARS = 2**15
_WORD_BOUNDARY = re.compile(r"[ \n。，、](?=[^\W_])")
_COMMON_PUNCTUATION = frozenset(string.punctuation + "‘’“”„«»–—，。、")  # a fast path
_INVISIBLE_CATEGORIES = frozenset({"Zs", "Zl", "Zp", "Cc", "Cf", "Mn"})

# Korean writes these onto the end of a name. A needless split is harmless: tags span words.
_PARTICLES = "에서는 에서도 에서 에게 에는 으로 부터 까지 은 는 이 가 을 를 의 에 와 과 로 도"
_PARTICLE_ENDINGS = tuple(
    unicodedata.normalize(form, particle)
    for particle in _PARTICLES.split()
    for form in ("NFC", "NFD")
)


def replace_lone_surrogates(text: str) -> str:
    """Replace the lone surrogates in `text`, which ICU rejects, and keep every offset."""
    return _LONE_SURROGATE.sub("\ufffd", text)


def split_words(text: str) -> Iterator[Span]:
    """Yield the character spans of the words of `text`. A punctuation mark is a word.

    Korean particles are split off. No span splits a grapheme, except to omit its leading space, and
    only invisible ones are omitted.
    """
    end = 0
    # ICU's own positions count UTF-16 units, so add up lengths instead.
    for block in _split_blocks(text):
        for segment in WordBreaker(block, "und"):
            start, end = end, end + len(segment)
            if segment.isalnum():
                if stem_chars := _count_korean_stem_chars(segment):
                    yield start, start + stem_chars
                    start += stem_chars
                yield start, end
            elif segment in _COMMON_PUNCTUATION:
                yield start, end
            elif not segment.isspace():
                yield from _split_at_punctuation(segment, start)


def split_at_offsets(words: Iterable[Span], cuts: Iterable[int]) -> Iterator[Span]:
    """Split `words` at each of the sorted offsets `cuts` that falls inside one."""
    remaining_cuts = iter(cuts)
    cut = next(remaining_cuts, sys.maxsize)
    for start, end in words:
        while cut < end:
            if cut > start:
                yield start, cut
                start = cut
            cut = next(remaining_cuts, sys.maxsize)
        yield start, end


def _split_blocks(text: str) -> Iterator[str]:
    """Split `text` into blocks of bounded size, at a word boundary where one is near."""
    start = 0
    while len(text) - start > 2 * _BLOCK_CHARS:
        boundary = _WORD_BOUNDARY.search(text, start + _BLOCK_CHARS, start + 2 * _BLOCK_CHARS)
        end = boundary.end() if boundary else start + _BLOCK_CHARS
        yield text[start:end]
        start = end
    yield text[start:]


def _count_korean_stem_chars(word: str) -> int:
    """Return the length of `word` without its trailing Korean particle.

    Return 0 if it has no particle, or if the stem has fewer than two syllables.
    """
    if not word.endswith(_PARTICLE_ENDINGS):
        return 0
    stem = word.removesuffix(next(filter(word.endswith, _PARTICLE_ENDINGS)))
    return len(stem) if len(unicodedata.normalize("NFC", stem)) >= 2 else 0


def _split_at_punctuation(segment: str, offset: int) -> Iterator[Span]:
    """Yield the spans of the punctuation marks in `segment` and of the words between them.

    `offset` is added to each span. A mark between two digits stays inside its word.
    """
    graphemes = list(segment if segment.isascii() else CharacterBreaker(segment, "und"))
    edges = list(accumulate(map(len, graphemes), initial=offset))
    word: Span | None = None
    for index, grapheme in enumerate(graphemes):
        start, end = edges[index], edges[index + 1]
        if all(unicodedata.category(char) in _INVISIBLE_CATEGORIES for char in grapheme):
            continue  # a soft hyphen stays inside its word, and is left off the word's ends
        if grapheme[0].isspace():  # a space and a visible mark, such as a skin tone, are a grapheme
            start += 1
        in_number = (
            0 < index < len(graphemes) - 1
            and graphemes[index - 1].isdigit()
            and graphemes[index + 1].isdigit()
        )
        if unicodedata.category(grapheme[0])[0] == "P" and not in_number:
            if word:
                yield word
            yield start, end
            word = None
        else:
            word = (word[0] if word else start, end)
    if word:
        yield word
