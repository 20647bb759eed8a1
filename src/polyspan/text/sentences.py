"""Sentence boundary detection in any script, with no language flag.

Splitting a sentence loses names and relations, so where a period may mark an abbreviation, the
sentence continues.
"""

import unicodedata
from collections.abc import Iterator, Sequence

import regex

from polyspan.core.document import Span
from polyspan.text.layout import find_blocks

_CANDIDATE = regex.compile(
    r"""
    (?= [\p{Sentence_Terminal}…] ) (?<! [\p{Sentence_Terminal}…] )  # each run is tried once
    (?: (?P<mark> [.!?…]++ ) (?P<closer> [\p{Pe}\p{Pi}\p{Pf}"']*+ (?:\s»(?!\w))?+ )
      | \p{Sentence_Terminal}++ (?P<closer> [\p{Pe}\p{Pf}]*+ (?:["'](?!\w))?+ ) )
    (?: [ ]?\[\d{1,3}\] | [⁰¹²³⁴-⁹]++ | (?<=\p{Ll}{4}\.)\d{1,3}(?=\s\p{Lu}) )*+  # footnotes
    (?= (?P<gap> \s*+ ) [\p{Ps}\p{Pi}\p{Pf}\p{Pd}"'¿¡\s]{0,12}+ (?P<word> \w{1,8}|. ) )
    """,
    regex.VERBOSE | regex.DOTALL,
)
_CONTEXT_CHARS = 32
_FIRST_LETTER = regex.compile(r"\w")
_LAST_WORD = regex.compile(r"(?r)(?P<joiner>(?<=\w)[-/:'’]|\w\.-?)?(?P<word>[\p{L}\p{M}\p{N}]*)$")
_ADDRESS_BEFORE = regex.compile(r"(?:[/@\\=_]|\.\w)\S*$")
_ADDRESS_AFTER = regex.compile(r"\w*(?:[/@\\=_(]|\.\p{Ll})|(?i:com|net|org|pdf|docx?|txt)\b")
_YEAR = regex.compile(r"(?:1\d|20)\d\d(?:er|s)?")
_NUMBER_SCALE = regex.compile(r"mil|mill|mia|mio|tis|tys|тыс|млн|млрд")  # as in "6 mil. USD"
_CURRENCY = regex.compile(r"[A-Z]{2,3}|K[čr]|Sk|Euro?")
_INITIAL = regex.compile(r"(?![\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}])\p{L}\p{M}*")

# Initials and words with no vowel, such as "Dr", need no entry.
_ABBREVIATION = regex.compile(
    # titles
    "Prof|Gen|Sen|Gov|Rep|Rev|Col|Capt|Hon|Maj|Adm|Cmdr|Brig|Pres|Supt|Insp|Messrs|Esq|Mme|Mlle"
    "|Sra|Srta|Dra|Lic|Dott|Avv|Sig|Ing|Dipl|Univ|Doç|Yrd|Shri|Ir|Exmo|Ilmo"
    "|prof|doc|phil|jur|rer|habil|cand|ing|inż|avv|dott|ssa|sra|dra|PhDr|MUDr|JUDr|Doc|Mag"
    # organizations and places
    "|Corp|Inc|Co|Cia|Bros|Dept|Pty|Pte|Av|Ave|Avda|Sta|Ste|EE|ul"
    # months
    "|Jan|Feb|Apr|Aug|Sept?|O[ck]t|Nov|De[cz]|jan|janv|febr?|févr|apr|abr|avr|aug|sept?|o[ck]t|nov"
    "|d[eéi]c|ene"
    # references
    "|No|Abs|Art|Mio|Fig|Vol|ca|approx|ed|sog|engl|geb|gest|inkl|gem|ehem|św|lat|[tT]el"
    "|[сС]в|ул|им|[пП]роф|акад|тов|пос|ок|см|англ|род|डॉ|प्रो|श्री"
    "|(?!(?:[kcm]m|[kmt]g|ml|ft|lbs|mph|tv|kr|Kč|pc|dvd|cd|sms)$)[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xzčšž]"
    "[b-df-hj-np-tv-xzčšž]{1,2}"
)
# An academic degree, a list's number, or an ordinal before a capitalized noun.
_ABBREVIATED_PHRASE = regex.compile(
    r"\b(?:dr|rer|cand)\.\s?\p{L}{2,4}$|(?:^|\(|\b(?:am|im|vom|zum|zur|beim|de[mnrs]|die|das|bis|und|seine[mnr]?|ihre[mnr]?|na|u|v)\s)"
    r"(?:\d{1,3}|(?-i:[IVX]{2,5}))$",
    regex.IGNORECASE,
)
_NOUN_AFTER_DAY = regex.compile(
    r"\s*(?:J[aä]n(?:uar|ner)?|Feb(?:ruar)?|März|Apr(?:il)?|Mai|Ju[nl]i|Aug(?:ust)?|Sept?(?:ember)?"
    r"|Okt(?:ober)?|Nov(?:ember)?|Dez(?:ember)?|Jahr(?:hundert|tausend)s?|Jh)\b"
)


def find_sentence_boundaries(text: str) -> Iterator[int]:
    """Yield the offsets at which sentences end, in order. `text` comes from `mask_layout`."""
    for start, end in find_blocks(text):
        for candidate in _CANDIDATE.finditer(text, start, end):
            if _is_boundary(text, start, candidate):
                yield (start := candidate.end())
        yield end


def find_long_sentence_split(text: str, words: Sequence[Span]) -> int:
    """Return the index at which to split `words`, the spans of an over-long sentence in `text`.

    It is in the last quarter, preferably after a comma or semicolon, or between lowercase words.
    """

    def rank_gap(index: int) -> tuple[bool, bool, bool, int]:
        """Return a sort key that is higher the safer it is to split before `words[index]`."""
        before, after = (text[start:end] for start, end in words[index - 1 : index + 1])
        gap = text[words[index - 1][1] : words[index][0]]
        return before in ";,，、；،", before.islower() and after.islower(), "\n" in gap, index

    return max(range(len(words) * 3 // 4, len(words)), key=rank_gap)


def _is_boundary(text: str, sentence_start: int, candidate: regex.Match[str]) -> bool:
    """Return whether the punctuation match `candidate` ends the sentence at `sentence_start`.

    It does not after an abbreviation or an ordinal, or inside a number or an address in `text`.
    """
    mark, next_word = candidate["mark"], candidate["word"]
    if next_word in ",;:.!?，、" or unicodedata.category(next_word[0]) == "Pe":
        return False
    if not mark:  # a mark of another script; と quotes a Japanese sentence
        return (
            not (candidate["closer"] and next_word[0] == "と")
            and next_word[0] not in "０１２３４５６７８９"
        )
    context_start = max(sentence_start, candidate.start() - _CONTEXT_CHARS)
    before = unicodedata.normalize("NFC", text[context_start : candidate.start()]).lstrip()
    last = _LAST_WORD.search(before)
    assert last is not None
    last_word = last["word"]
    if not candidate["gap"] and not _is_missing_space(text, candidate, before, last_word):
        return False
    if next_word.islower() and next_word[0].isalpha():  # only in text that has no capitals
        first_letter = _FIRST_LETTER.search(text, sentence_start, candidate.start())
        is_lower_case = bool(first_letter and first_letter[0].islower())
        if not is_lower_case or candidate["closer"] or (mark[0] in ".…" and len(last_word) < 4):
            return False
    if mark != "." or candidate["closer"]:
        return True
    if _is_abbreviation(last_word, last["joiner"] or "") or _ABBREVIATED_PHRASE.search(before):
        return False
    if _NUMBER_SCALE.fullmatch(last_word) and _CURRENCY.fullmatch(next_word):
        return False
    if last_word.isdigit() and len(last_word) <= 2:
        return not next_word[0].isdigit() and not _NOUN_AFTER_DAY.match(text, candidate.end())
    if next_word[0].isdigit():  # a short word before a number is a reference, as in "fig. 2"
        return bool(_YEAR.fullmatch(next_word)) or (len(last_word) > 4 and last_word.isalpha())
    return True


def _is_abbreviation(word: str, joiner: str) -> bool:
    """Return whether `word`, which precedes a period, is an abbreviation or an initial.

    `joiner` is what attaches `word` to the word before it, such as "-" or "U.".
    """
    if "." in joiner:  # "U.S", "J.-P" and "t.ex", but not a domain or a decimal
        return word.isalpha() and len(word) <= 3 and word not in ("com", "org", "net", "de")
    if _INITIAL.fullmatch(word):
        return not joiner  # "NATO-a" and "km/h" end in no initial
    return bool(_ABBREVIATION.fullmatch(word))


def _is_missing_space(text: str, candidate: regex.Match[str], before: str, last_word: str) -> bool:
    """Return whether a sentence starts directly after the mark `candidate`, as in "Oslo.Ada left".

    `before` is the part of `text` just before the mark, and `last_word` is its last word.
    """
    next_word = candidate["word"]
    if _ADDRESS_BEFORE.search(before) or _ADDRESS_AFTER.match(text, candidate.end()):
        return False
    is_caseless = next_word[0].isalpha() and next_word.upper() == next_word.lower()
    if candidate["mark"] != ".":
        return is_caseless or (next_word[0].isupper() and candidate["mark"][0] in "!?")
    if is_caseless:
        return len(last_word) > 3 or last_word.endswith(("다", "요"))
    is_word = len(last_word) >= 3 and not last_word.isupper()
    is_capitalized = next_word[0].isupper() and (len(next_word) == 1 or next_word[1].islower())
    return (is_word or before.endswith((")", '"', "”"))) and is_capitalized
