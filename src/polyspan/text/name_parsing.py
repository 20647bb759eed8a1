"""The parts of a proper name that name matching compares: words, stems, legal form and acronyms."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import regex

from polyspan.text.dates import parse_date
from polyspan.text.inflection import stem_name

type NameKind = Literal["person", "organization", "location", "date", "other"]


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LABELS_BY_KIND: dict[NameKind, frozenset[str]] = {
    "person": _split_words("per pers person persons people peop ps 人名"),
    "organization": _split_words("org organization organisation company corporation og 法人名"),
    "location": _split_words(
        "loc location gpe place city country state_or_province district region lc 地名"
    ),
    "date": _split_words("date dat time dt"),
}
# "Mrs" and its translations are missing on purpose: Mrs. Roth is not Hans Roth.
_TITLES = _split_words("mr ms dr prof professor sir herr herrn president senator")
_SPOUSE_TITLES = _split_words("mrs miss frau madame mme señora sra signora lady pani госпожа")
_GENERATIONS = {"jr": "jr", "junior": "jr", "sr": "sr", "senior": "sr", "младший": "jr"}
_REGNAL_NUMBER = re.compile("(?=..|[ivx])x{0,2}(?:ix|iv|v?i{0,3})")
_PARTICLES = _split_words(
    "van von vom zu der den de del della di da dos du la le el al bin ben ibn ter ten st mac ван "
    "фон де аль бен"
)
_NON_IDENTIFYING_WORDS = _PARTICLES | _SPOUSE_TITLES
FUNCTION_WORDS = _PARTICLES | _split_words("of the and for in on at für und des et y e по и в на")
_LEGAL_FORMS = {
    **{
        form: form
        for form in _split_words(
            "inc corp co ltd llc llp lp plc pty gmbh ag kg kgaa se ev sa sas sarl spa srl sl nv bv "
            "ab asa oy oyj ооо оао зао пао ао 株式会社 有限公司 股份有限公司"
        )
    },
    "incorporated": "inc",
    "corporation": "corp",
    "company": "co",
    "limited": "ltd",
    "aktiengesellschaft": "ag",
}
_PREFIXED_LEGAL_FORMS = _split_words("ооо оао зао пао ао 株式会社")
# Most Japanese surnames have two characters, so that three are a full name, except for these.
_LONG_JAPANESE_SURNAMES = _split_words(
    "佐々木 長谷川 五十嵐 久保田 大久保 小野寺 小笠原 佐久間 長谷部 宇都宮 二階堂 小田切 宇佐美 "
    "日下部 波多野 大和田 小山田 伊集院 阿久津 小野田 西園寺 長谷山 海老原 早乙女"
)
_MAX_UNINFLECTED_ACRONYM_CHARS = 5  # a longer word in upper case is more often from a headline
_MAX_NAME_CHARS = 200  # a longer span is compared as a whole

_INVISIBLE = regex.compile(r"[\p{Cf}\u0640\u064b-\u0652]|(?<=\p{Cyrillic})\u0301")
_POSSESSIVE = re.compile(r"(?<=\w\w)'[sS]?$")
_DOTTED_ABBREVIATION = re.compile(r"\b(?:[^\W\d]\.){1,}[^\W\d]\b\.?")
_EAST_ASIAN_LEGAL_FORM = re.compile("(株式会社|股份有限公司|有限公司)")
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+(?:['-][\p{L}\p{M}\p{N}]+)*[+#]*|&")
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:['-][a-z0-9]+)*[+#]*|&")
_UNSPACED_NAME = regex.compile(r"[\p{Han}\p{Hangul}][\p{Han}\p{Hangul}\p{Hiragana}々 ]*")
_PATRONYMIC = re.compile(".*(?:вич|вн)(?:[аеуы]|ем|ой)?")
_EQUIVALENT_CHARS = str.maketrans("’‘ʼ`‐‑–ёأإآ", "''''---еااا")


class Name(NamedTuple):
    """A parsed name.

    Attributes:
        kind: The kind of entity, which selects the matching rules.
        words: The lower-case words without titles, punctuation and `suffix`. A date that has an
            ISO 8601 value has that as its only word.
        stems: `words` without case endings.
        suffix: A company's legal form or a person's generation ("jr", "viii"), or "".
        is_identifying: Whether the name may identify an entity outside its document. A bare
            surname and a date without a value do not.
        is_acronym: Whether the name is one short word in upper case.
    """

    kind: NameKind
    words: tuple[str, ...]
    stems: tuple[str, ...]
    suffix: str = ""
    is_identifying: bool = True
    is_acronym: bool = False


@cache
def get_name_kind(label: str) -> NameKind:
    """Return the kind of entity that `label` denotes in the common tag sets."""
    folded = label.casefold()
    return next((kind for kind, labels in _LABELS_BY_KIND.items() if folded in labels), "other")


def fold_name(text: str) -> str:
    """Return `text` with its case, spacing, Unicode form and apostrophes normalized."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("İ", "i")
        text = text.casefold().translate(_EQUIVALENT_CHARS)
    return " ".join(text.lower().split())


@lru_cache(maxsize=1 << 16)
def parse_name(text: str, label: str, language: str | None = None) -> Name:
    """Parse the `text` of an entity with `label`. `language` selects the inflection rules."""
    kind, folded = get_name_kind(label), fold_name(text)
    if kind == "date":
        value = parse_date(text, language)
        return Name(kind, (value or folded,), (value or folded,), is_identifying=bool(value))
    if kind == "other" or len(folded) > _MAX_NAME_CHARS:  # "$5" is not "5%"
        return Name("other", words := tuple(folded.split()), words, is_acronym=_is_acronym(text))
    if "'" in folded:
        folded = _POSSESSIVE.sub("", folded)
    if kind == "person":
        return _parse_person(folded, language)
    if "." in folded:
        folded = _DOTTED_ABBREVIATION.sub(lambda match: match[0].replace(".", ""), folded)
    if not folded.isascii():
        folded = _EAST_ASIAN_LEGAL_FORM.sub(r" \1 ", folded)
    parts = ["and" if word == "&" else word for word in _find_words(folded.replace("-", " "))]
    if len(parts) > 1 and parts[0] == "the":
        del parts[0]
    suffix = _pop_legal_form(parts) if kind == "organization" else ""
    words, is_acronym = tuple(parts), len(parts) == 1 and _is_acronym(text)
    is_inflected = not is_acronym or len(words[0]) > _MAX_UNINFLECTED_ACRONYM_CHARS
    stems = stem_name(words, language, is_person=False) if is_inflected else words
    return Name(kind, words, stems, suffix, is_acronym=is_acronym)


def list_acronyms(name: Name) -> set[str]:
    """Return the lower-case acronyms of `name`, with and without function words and legal form."""
    if len(name.words) < 2:
        return set()
    content_words = [word for word in name.words if word not in FUNCTION_WORDS]
    acronyms = {"".join([word[0] for word in words]) for words in (name.words, content_words)}
    return acronyms | {acronym + name.suffix[:1] for acronym in acronyms}


def _find_words(folded: str) -> list[str]:
    """Return the words of `folded`, or all of it if it has no letter or digit."""
    return (_ASCII_WORD if folded.isascii() else _WORD).findall(folded) or [folded]


def _is_acronym(text: str) -> bool:
    letters = text.removeprefix("the ").removeprefix("The ").replace(".", "")
    return 2 <= len(letters) <= 8 and letters.isalpha() and letters.isupper()


def _pop_legal_form(words: list[str]) -> str:
    """Remove the legal form from `words`, a company's name, and return it in its short spelling."""
    forms = []
    while len(words) > 1 and words[-1] in _LEGAL_FORMS:
        forms.append(_LEGAL_FORMS[words.pop()])
        if len(words) > 1 and words[-1] == "and":
            words.pop()
    if len(words) > 1 and words[0] in _PREFIXED_LEGAL_FORMS:
        forms.append(words.pop(0))
    return " ".join(reversed(forms))


def _parse_person(folded: str, language: str | None) -> Name:
    """Parse the person name `folded`, a result of `fold_name`, with the given name first."""
    if not folded.isascii() and _UNSPACED_NAME.fullmatch(folded):
        joined = folded.replace(" ", "")
        is_full = " " in folded or (len(joined) >= 3 and joined not in _LONG_JAPANESE_SURNAMES)
        return Name("person", (joined,), (joined,), is_identifying=is_full)
    surname, _, given_names = folded.partition(",")
    if given_names and " " not in surname and given_names.strip(" .") not in _GENERATIONS:
        folded = f"{given_names} {surname}"
    words, suffix = _find_words(folded), ""
    while len(words) > 1 and words[0] in _TITLES:
        del words[0]
    if len(words) > 1 and (words[-1] in _GENERATIONS or _REGNAL_NUMBER.fullmatch(words[-1])):
        suffix = words.pop()
    if len(words) == 3 and _PATRONYMIC.fullmatch(words[2]) and not _PATRONYMIC.fullmatch(words[1]):
        words.append(words.pop(0))
    # Two initials count as a word: "J. K. Rowling" identifies a person, and "J. Smith" does not.
    weight = sum([1 + (len(word) > 1) for word in words if word not in _NON_IDENTIFYING_WORDS])
    is_monarch = bool(suffix) and suffix not in _GENERATIONS
    stems = stem_name(parsed_words := tuple(words), language, is_person=True)
    return Name(
        "person", parsed_words, stems, _GENERATIONS.get(suffix, suffix), weight >= 4 or is_monarch
    )
