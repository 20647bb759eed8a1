"""Rule-based stemming of proper names, so that the grammatical cases of a name compare equal."""

import re
from functools import lru_cache

type Rules = list[tuple[re.Pattern[str], str]]

FEMININE_MARKER = "♀"
"""Ends the stem of a woman's given name that would otherwise equal the stem of a man's."""


def _compile_rules(*rules: tuple[str, str]) -> Rules:
    """Compile (ending, replacement) `rules`, which apply in order and leave three letters."""
    return [(re.compile(f"(?<=...)(?:{ending})$"), replacement) for ending, replacement in rules]


_CYRILLIC_RULES = _compile_rules(
    (
        "(?:(?<=[сц]к)|(?<=ьк)|(?<=жн))и[йех]|ами|ями|ого|его|ому|ему|ові|еві|ая|яя|ую|ою|ею|єю"
        "|[оеы]й|[оеєыи]м|ы[ех]|ах|ью|ья|ье|ьи|[аеиуыюяйьії]",
        "",
    ),
    ("(?:[оеыи]м)+|[еь]", ""),  # the stem's own ending looks like a case ending: Газпром, Сергей
)
_POLISH_RULES = _compile_rules(
    ("(?<=[scz]k)(?:iego|iemu|im|i)", "í"),  # the masculine and feminine surnames stay distinct
    ("(?<=[scz]k)(?:iej|ą|a)", "á"),
    ("sce", "ska"),
    ("(?<=[scz]k)[ai]", "á"),
    ("owi|iem|em|ie|(?<=i)i|[aąeęuy]|(?<=[kg])i", ""),
    ("ów", "ow"),
)
_CZECH_RULES = _compile_rules(
    ("ov(?:ou|é|ej)", "ová"), ("ého|ému|ým", "ý"), ("ovi|em|om|ou|[aeěuy]", "")
)
_GENITIVE_RULES = _compile_rules(("(?<![sß])s", ""))
# These languages inflect each word of a name.
_RULES_FOR_ALL_WORDS = {
    "pl": _POLISH_RULES,
    **dict.fromkeys(("cs", "sk", "sl", "hr", "bs", "sr"), _CZECH_RULES),
    "el": _compile_rules(("ου|[οηαε]σ?|[όήάέ]σ?|ού", "")),
}
# These inflect only the last word.
_RULES_FOR_LAST_WORD = {
    **dict.fromkeys(("de", "nl", "sv", "da", "no", "nb", "nn"), _GENITIVE_RULES),
    **dict.fromkeys(("tr", "az"), _compile_rules((r"'\w+", ""))),
    "fi": _compile_rules(
        ("nen", "se"), ("s[st][aä]|l[lt][aä]|lle", ""), ("(?:i?n)+|i", ""), ("(?<=n)k", "g")
    ),
    "hu": _compile_rules(("b[ae]n|n[ae]k|[brt][óő]l|v[ae]l|h[oeö]z|n[áé]l", "")),
}
_INFLECTED_LANGUAGES = {*_RULES_FOR_ALL_WORDS, *_RULES_FOR_LAST_WORD}
_CYRILLIC_WORD = re.compile("[а-яіїєґў]")
_CASELESS_CYRILLIC_LANGUAGES = {"bg", "mk"}
_IRREGULAR_STEMS = {"павел": "павл", "лев": "льв", "египет": "египт", "paweł": "pawł"}

# The stems of given names whose feminine form is also an oblique case of the masculine form.
_PAIRED_GIVEN_NAME = re.compile(
    "александр|олександр|евгени|валентин|валери|витали|юли|ян|антонин|серафим|(?:яро|стани|влади"
    "|миро|брони)слав"
)
_FEMININE_GIVEN_NAME = re.compile(
    "анн|мари|елен|олен|ольг|натал[ьи]?|ирин|татьян|светлан|екатерин|людмил|галин|надежд|марин"
    "|анастаси|дар|ксени|виктори|оксан|ларис|вер|нин|любов|алл|полин|алин|софи|елизавет|тамар"
    f"|маргарит|вероник|кристин|эльвир|.*{FEMININE_MARKER}"
)
_MASCULINE_SURNAME = re.compile("(?:[оеи][вн](?:ым|е)?|[сц]к(?:ий|ого|ому|им|ом))$")
_FEMININE_SURNAME = re.compile("(?:[оеи][вн]ой|[сц]к(?:ая|ую|ой))$")


@lru_cache(maxsize=1 << 16)
def _stem_word(word: str, language: str | None, is_last: bool) -> str:
    """Return the lower-case `word` without its case ending in `language`."""
    if _CYRILLIC_WORD.match(word):
        rules = [] if language in _CASELESS_CYRILLIC_LANGUAGES else _CYRILLIC_RULES
    else:
        rules = _RULES_FOR_ALL_WORDS.get(language or "", [])
        rules = _RULES_FOR_LAST_WORD.get(language or "", rules) if is_last else rules
    if word in _IRREGULAR_STEMS:
        return _IRREGULAR_STEMS[word]
    for ending, replacement in rules:
        word = ending.sub(replacement, word)
    return word


def rank_inflection(word: str, stem: str) -> int:
    """Return 0 if `word` is its `stem`, and a higher number the less it looks like a nominative."""
    if word == stem:
        return 0
    if word.endswith(("ь", "ий", "ый", "ай", "ей", "σ", "nen", "ki")) and not word.endswith("ией"):
        return 1
    return 2 if word.endswith(("а", "я", "a")) else 4


def stem_name(words: tuple[str, ...], language: str | None, *, is_person: bool) -> tuple[str, ...]:
    """Return the stems of the lower-case `words` of a name. Cyrillic needs no `language`.

    With `is_person`, a given name that may be a woman's ("Daniela Roth", "Александра Иванова")
    gets `FEMININE_MARKER`, so that it differs from the man's.
    """
    if language not in _INFLECTED_LANGUAGES and "".join(words).isascii():
        return words
    last_index = len(words) - 1
    stems = [_stem_word(word, language, index == last_index) for index, word in enumerate(words)]
    if is_person and last_index > 0 and stems[0] != words[0]:
        if _CYRILLIC_WORD.match(words[0]):
            is_feminine = bool(
                _PAIRED_GIVEN_NAME.fullmatch(stems[0])
                and not words[0].endswith(("ий", "ом", "ем"))
                and not _MASCULINE_SURNAME.search(words[-1])
            )
        else:  # a man's surname would be inflected with the given name
            is_feminine = stems[-1] == words[-1] and words[-1][-1] not in "aeiouyíý"
        stems[0] += FEMININE_MARKER * is_feminine
    return words if (result := tuple(stems)) == words else result


def is_feminine_given_name(stem: str) -> bool:
    """Return whether `stem`, from `stem_name`, is that of a common Russian woman's name."""
    return bool(_FEMININE_GIVEN_NAME.fullmatch(stem))


def has_gender_conflict(surname: str, full_words: tuple[str, ...], given_name_stem: str) -> bool:
    """Return whether the Russian `surname` and the name `full_words` differ in gender.

    `given_name_stem` is the first stem of the full name.
    """
    if _FEMININE_SURNAME.search(surname):
        return bool(_MASCULINE_SURNAME.search(full_words[-1]))
    return bool(
        _MASCULINE_SURNAME.search(surname)
        and not _MASCULINE_SURNAME.search(full_words[-1])
        and full_words[-1] != surname
        and (_FEMININE_SURNAME.search(full_words[-1]) or is_feminine_given_name(given_name_stem))
    )
