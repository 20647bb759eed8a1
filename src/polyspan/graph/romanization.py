"""Merging of the same name in different scripts, or with and without diacritics."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from anyascii import anyascii

from polyspan.graph.referent import NameKey, Referent, merge_referents
from polyspan.text.inflection import is_feminine_given_name

_MIN_ROMANIZED_CHARS = 5  # shorter names coincide across scripts by chance
# The spellings that differ among the romanizations of one name.
_ROMANIZATION_VARIANTS = {
    "tsch": "ch", "sch": "sh", "dzh": "i", "kh": "h", "ph": "f", "th": "t", "ks": "x", "ck": "k",
    "ou": "u", "y": "i", "j": "i", "w": "v",
}  # fmt: skip
_ROMANIZATION_VARIANT = re.compile("|".join(_ROMANIZATION_VARIANTS))
_REPEATED_LETTER = re.compile(r"([a-z])(?=\1)")
_NOT_ALPHANUMERIC = re.compile("[^a-z0-9+#]")


def merge_across_scripts(referents: Sequence[Referent]) -> None:
    """Merge the `referents` that have the same romanization, but never two of one script.

    Plain ASCII counts as a script of its own. Exact romanizations are matched first, then loose
    ones, and then the stems of Cyrillic names, whose base form may not occur.
    """
    by_script: dict[str, list[Referent]] = {}
    for referent in referents:
        if not referent.is_acronym:
            by_script.setdefault(_detect_script(referent.key[1]), []).append(referent)
    if len(by_script) < 2:
        return
    scripts_by_root: dict[Referent, tuple[str, ...]] = {}
    for script, members in by_script.items():
        singleton = (script,)
        for referent in members:
            scripts = scripts_by_root.setdefault(root := referent.find_root(), singleton)
            if script not in scripts:
                scripts_by_root[root] = (*scripts, script)

    for script in by_script.keys() - {"ASCII", "LATIN"}:
        by_script[script] = _select_base_forms(by_script[script])

    def list_names(scripts: Iterable[str]) -> list[tuple[NameKey, Referent]]:
        return [(item.key, item) for script in scripts for item in by_script.get(script, ())]

    ascii_names, accented_names = list_names(["ASCII"]), list_names(["LATIN"])
    other_names = list_names(by_script.keys() - {"ASCII", "LATIN"})
    # A woman's stem is not her name: Мария Росси is not Mary Ross.
    stems = [
        (key, item)
        for item in by_script.get("CYRILLIC", ())
        for key in item.stem_keys
        if not is_feminine_given_name(key[1][0])
    ]
    _merge_matches(accented_names + other_names, ascii_names, _romanize_exactly, scripts_by_root)
    for names in (other_names, stems):
        _merge_matches(names, ascii_names + accented_names, _romanize_loosely, scripts_by_root)


def _select_base_forms(referents: list[Referent]) -> list[Referent]:
    """Return the least inflected `referents` of each set: Ивана Петрова is not Ivana Petrova."""
    best_ranks: dict[Referent, int] = {}
    for referent in referents:
        root = referent.find_root()
        best_ranks[root] = min(referent.rank[0], best_ranks.get(root, referent.rank[0]))
    return [item for item in referents if item.rank[0] == best_ranks[item.find_root()]]


def _merge_matches(
    names: list[tuple[NameKey, Referent]],
    latin_names: list[tuple[NameKey, Referent]],
    romanize: Callable[[tuple[str, ...]], str],
    scripts_by_root: dict[Referent, tuple[str, ...]],
) -> None:
    """Merge `names` with each other and with `latin_names` where `romanize` makes them equal."""
    matches: dict[tuple[str, str, str], list[Referent]] = {}
    for (label, words, suffix), referent in names:
        if len(romanized := romanize(words)) >= _MIN_ROMANIZED_CHARS:
            matches.setdefault((label, romanized, suffix), []).append(referent)
    for (label, words, suffix), referent in latin_names if matches else ():
        if match := matches.get((label, romanize(words), suffix)):
            match.append(referent)
    for key in sorted(key for key, match in matches.items() if len(match) > 1):
        roots = sorted({item.find_root() for item in matches[key]}, key=lambda root: root.key)
        scripts = tuple(script for root in roots for script in scripts_by_root[root])
        if len(scripts) == len(set(scripts)):
            for root in roots:
                merge_referents(roots[0], root)
            scripts_by_root[roots[0].find_root()] = scripts


def _detect_script(words: tuple[str, ...]) -> str:
    """Return "ASCII", or the script of the first other character in `words`, such as "LATIN"."""
    text = "".join(words)
    if text.isascii():
        return "ASCII"
    char = next(char for char in text if not char.isascii())
    return unicodedata.name(char, "").partition(" ")[0]


def _romanize_exactly(words: tuple[str, ...]) -> str:
    text = "".join(words)
    return _NOT_ALPHANUMERIC.sub("", text if text.isascii() else anyascii(text).lower())


def _romanize_loosely(words: tuple[str, ...]) -> str:
    text = _romanize_exactly(words)
    text = _ROMANIZATION_VARIANT.sub(lambda match: _ROMANIZATION_VARIANTS[match[0]], text)
    return _REPEATED_LETTER.sub("", text)
