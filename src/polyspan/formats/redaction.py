"""Replacing a document's entities, and all other occurrences of their names, by their labels.

Names are compared as sequences of normalized tokens, so that case, accents, Unicode normal form,
spacing and punctuation do not matter, and a name never matches inside a longer word. In scripts
that are written without spaces, each character is a token.
"""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from polyspan.core.document import Entity

# The first words of the Unicode names of letters. In Korean, particles attach to a name.
_UNSPACED_SCRIPTS = (
    "CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH", "HANGUL", "THAI", "LAO", "KHMER",
    "MYANMAR",
)  # fmt: skip
_COMBINING_LETTERS = ("HANGUL JUNGSEONG", "HANGUL JONGSEONG", "HALFWIDTH KATAKANA VOICED",
                      "HALFWIDTH KATAKANA SEMI-VOICED")  # fmt: skip
# These patterns match the result of `_classify_chars`. The second also joins a word across a
# hyphen at a line end and across invisible characters. Either can also separate two words.
_TOKEN = re.compile(r"L(?:(?:H+N*)?[LM])*+|UM*+|D++|S")
_JOINED_TOKEN = re.compile(r"L(?:(?:[-H] *+N[N ]*+|[FH]++)?[LM])*+|UM*+|D++|S")
_JOINER = re.compile(r"[-H] *+N|F")
_NAME_PART = re.compile(r"[LU][LUMH]*+")
# Accents of Latin, Greek and Cyrillic, Hebrew points, Arabic vowel signs and tatweel, and
# variation selectors. In other scripts, marks distinguish words.
_OPTIONAL_MARK = re.compile(
    "[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
# Conjunctions and prepositions that are written as part of the next word.
_PROCLITICS = {
    "ARABIC": ("و", "ف", "ب", "ل", "ك", "وب", "ول", "وك", "فب", "فل"),
    "HEBREW": ("ו", "ב", "ל", "מ", "כ", "ש", "ה", "וב", "ול", "ומ", "שב", "של", "כש"),
}
_PERSON_LABELS = frozenset({
    "per", "pers", "person", "persons", "people", "peop", "ps", "name", "patient", "doctor", "人名",
})  # fmt: skip
_TITLES = frozenset({
    "mr", "mrs", "ms", "miss", "mx", "dr", "prof", "professor", "sir", "jr", "sr", "st", "herr",
    "frau", "mme", "the",
})  # fmt: skip
# Frequent English words that are also names or acronyms. In lower case they are not redacted.
_COMMON_WORDS = frozenset({
    "a", "an", "as", "at", "be", "by", "can", "do", "go", "he", "i", "in", "is", "it", "me", "my",
    "no", "on", "or", "so", "to", "us", "we", "who", "has", "his", "was", "its", "you", "her",
    "may", "will", "march", "mark", "bill", "grant", "hope", "rose", "long", "young", "white",
    "black", "brown", "green", "best", "good", "day", "price", "page",
})  # fmt: skip


class _Span(NamedTuple):
    start: int
    end: int
    label: str


class _Name(NamedTuple):
    label: str
    token_count: int
    requires_capital: bool  # so that the name "Doe" does not match "does"


class _TrieNode:
    """A state of an Aho-Corasick automaton (Aho and Corasick, 1975) over tokens."""

    __slots__ = ("children", "fallback", "name")

    def __init__(self) -> None:
        """Create a state with no children, no fallback state and no matched name."""
        self.children: dict[str, _TrieNode] = {}
        self.fallback: _TrieNode | None = None  # the state of the longest proper suffix
        self.name: _Name | None = None  # the longest that ends in this state


def redact_text(text: str, entities: Sequence[Entity]) -> str:
    """Return `text` with `entities` and the other occurrences of their names replaced, as by [PER].

    Overlapping spans are replaced together, by the label of the longest. The time is linear in the
    lengths of `text` and of the names, apart from sorting the matches.
    """
    spans = [_Span(entity.start, entity.end, entity.label) for entity in entities]
    if spans:
        names = list(dict.fromkeys((text[start:end], label) for start, end, label in spans))
        root, char_classes = _build_automaton(names), _classify_chars(text)
        common_words = _COMMON_WORDS.difference(word for name, _ in names for word in name.split())
        spans += _find_names(root, text, _TOKEN.finditer(char_classes), common_words)
        if _JOINER.search(char_classes):
            spans += _find_names(root, text, _JOINED_TOKEN.finditer(char_classes), common_words)
    fragments: list[str] = []
    offset = 0
    for start, end, label in _merge_spans(spans):
        fragments += text[offset:start], f"[{label}]"
        offset = end
    return "".join([*fragments, text[offset:]])


def _merge_spans(spans: list[_Span]) -> Iterator[_Span]:
    """Yield the unions of overlapping `spans` in text order, each with its longest span's label.

    Of equally long spans, the first gives the label.
    """
    merged, max_length = None, 0
    for span in sorted(spans, key=lambda span: span.start):
        length = span.end - span.start
        if merged and span.start < merged.end:
            label = span.label if length > max_length else merged.label
            merged = _Span(merged.start, max(merged.end, span.end), label)
            max_length = max(max_length, length)
            continue
        if merged:
            yield merged
        merged, max_length = span, length
    if merged:
        yield merged


def _build_automaton(full_names: list[tuple[str, str]]) -> _TrieNode:
    """Return the root of an Aho-Corasick automaton for `full_names`, (name, label) pairs.

    It also finds the parts of people's names, and genitives and plurals in -s.
    """
    name_parts = [
        (part, label)
        for name, label in full_names
        if re.split(r"[\W_]", label.casefold())[0] in _PERSON_LABELS
        for part in _split_person_name(name)
    ]
    spellings = [
        (tokens, label)
        for name, label in full_names + name_parts
        for tokens in _iter_spellings(name)
    ]
    root = _TrieNode()
    for tokens, label in spellings:
        _insert_name(root, tokens, _Name(label, len(tokens), requires_capital=False))
    for (*tokens, last), label in spellings:
        if len(last) > 2 and _get_script(last[-1]) == "LATIN":
            name = _Name(label, len(tokens) + 1, requires_capital=True)
            _insert_name(root, [*tokens, f"{last}s"], name)
    queue = deque([root])
    while queue:
        parent = queue.popleft()
        for token, node in parent.children.items():
            node.fallback = _advance_state(parent.fallback, token) if parent.fallback else root
            node.name = node.name or node.fallback.name
            queue.append(node)
    return root


def _insert_name(root: _TrieNode, tokens: list[str], name: _Name) -> None:
    """Add `name` at the path `tokens` from `root`, unless an earlier name has that path."""
    node = root
    for token in tokens:
        node = node.children.get(token) or node.children.setdefault(token, _TrieNode())
    node.name = node.name or name


def _advance_state(node: _TrieNode, token: str) -> _TrieNode:
    """Return the state that the automaton reaches from `node` on `token`."""
    while token not in node.children and node.fallback:
        node = node.fallback
    return node.children.get(token, node)


def _find_names(
    root: _TrieNode, text: str, token_matches: Iterator[re.Match[str]], common_words: frozenset[str]
) -> Iterator[_Span]:
    """Yield the longest name of the automaton `root` that ends at each token of `text`.

    `token_matches` locates the tokens. A token in `common_words` is not a name by itself.
    """
    node, token_starts = root, []
    for match in token_matches:
        token = text[match.start() : match.end()]
        token_starts.append(match.start())
        node = _advance_state(node, _normalize_token(token))
        if (name := node.name) and not (
            name.token_count == 1
            and (token in common_words or (name.requires_capital and token.islower()))
        ):
            yield _Span(token_starts[-name.token_count], match.end(), name.label)


def _split_person_name(name: str) -> Iterator[str]:
    """Yield the parts of a person's `name` that can stand for it, such as the surname.

    Initials, titles and particles are omitted. An unspaced CJK name gives its last two and first
    two characters.
    """
    char_classes = _classify_chars(name)
    has_capitals = name != name.lower()
    for match in _NAME_PART.finditer(char_classes):
        part = name[match.start() : match.end()]
        is_particle = has_capitals and part.islower()  # such as "van" and "de"
        if len(match[0].replace("M", "")) > 1 and not is_particle and part.lower() not in _TITLES:
            yield part
    yield from (word for word in name.split() if re.search(r"\w['’-]\w", word))  # as O'Brien
    # An unspaced Chinese, Japanese or Korean name. A single character is too ambiguous.
    composed = unicodedata.normalize("NFC", name)
    if len(composed) in (3, 4) and all(_get_script(char) in ("CJK", "HANGUL") for char in composed):
        yield composed[-2:]
        yield composed[:2]


def _iter_spellings(name: str) -> Iterator[list[str]]:
    """Yield the sequences of normalized tokens that count as an occurrence of `name`.

    They include `name` with words joined across line-end hyphens, and with Arabic or Hebrew
    proclitics.
    """
    char_classes = _classify_chars(name)
    for pattern in (_TOKEN, _JOINED_TOKEN) if _JOINER.search(char_classes) else (_TOKEN,):
        matches = pattern.finditer(char_classes)
        tokens = [_normalize_token(name[match.start() : match.end()]) for match in matches]
        if not any(tokens):
            continue
        yield tokens
        first = tokens[0]
        for proclitic in _PROCLITICS.get(_get_script(first[:1] or " "), ()):
            is_contracted = proclitic.endswith("ل") and first.startswith("ال")  # li- and al-
            yield [proclitic + first[is_contracted:], *tokens[1:]]


@lru_cache(maxsize=1 << 14)
def _normalize_token(token: str) -> str:
    """Return the letters, digits and symbols of `token`, without case and optional marks."""
    if not (token.isascii() and token.isalnum()):
        token = "".join(char for char in token if _classify_char(char) in "LUMDS")
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", token).casefold())
    return _OPTIONAL_MARK.sub("", folded).replace("\u0131", "i")  # Turkish dotless i


def _classify_chars(text: str) -> str:
    """Return a one-character class code for each character of `text`, such as L for a letter.

    `_classify_char` lists the codes.
    """
    return text.translate({ord(char): _classify_char(char) for char in set(text)})


@lru_cache(maxsize=1 << 14)
def _classify_char(char: str) -> str:
    """Return the class of `char`.

    The classes are L for a letter, U for a letter of an unspaced script, M for a mark, D for a
    digit, S for a symbol, H for a soft hyphen, F for another format character, N for a line break,
    "-" for a hyphen, " " for a space, and "." for all else.
    """
    category, name = unicodedata.category(char), unicodedata.name(char, "")
    if category[0] == "M" or name.startswith(_COMBINING_LETTERS):
        return "M"
    if char in "\u02bc\u00b4`":  # used as apostrophes
        return "."
    if category[0] == "L":
        return "U" if name.startswith(_UNSPACED_SCRIPTS) else "L"
    if category == "Cf":
        return "H" if char == "\u00ad" else "F"
    if char.isspace():
        return "N" if char in "\n\r\f\v\x85\u2028\u2029" else " "
    return "-" if category == "Pd" else {"N": "D", "S": "S"}.get(category[0], ".")


def _get_script(char: str) -> str:
    """Return the first word of the Unicode name of `char`, which for a letter is its script."""
    return unicodedata.name(char, "").partition(" ")[0]
