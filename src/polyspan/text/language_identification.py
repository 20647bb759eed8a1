"""Language codes and language identification."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache

from icu4py.locale import Locale

from polyspan.core.document import Document
from polyspan.text.words import replace_lone_surrogates

_SAMPLE_CHARS = 2000
_MAJOR_FRACTION = 0.1  # of the characters of a corpus's largest language
_MIN_MINOR_CHARS = 300
# In nats per character, over the corpus's largest language. Misidentified lines of NTREX and CoNLL
# stay under 0.14, while Norwegian beside Danish has 0.23 and Spanish beside German 1.4.
_MIN_LOG_LIKELIHOOD_RATIO = 0.2
_MAX_CONFIRMATION_CHARS = 5000


def normalize_language_code(name: str) -> str:
    """Return the shortest ISO 639 code of the language `name`: "de" for "deu", "DE" and "de-AT"."""
    primary = name.strip().replace("_", "-").partition("-")[0]
    return Locale(primary).language if primary.isascii() and primary.isalpha() else name


@lru_cache(maxsize=1024)
def canonicalize_language(name: str) -> str:
    """Return one code for all names of the language `name`: "ar" for "arb", "he" for "iw".

    A macrolanguage's code replaces that of its dominant member, as in the Unicode CLDR.
    """
    import langcodes  # most runs compare no languages

    code = normalize_language_code(name)
    try:
        code = langcodes.Language.get(code).prefer_macrolanguage().language or code
    except ValueError:  # a user's own name matches only itself
        return code
    return "no" if code == "nb" else code  # the CLDR keeps these two apart


def match_language(name: str, candidates: Collection[str]) -> str | None:
    """Return the code among `candidates` that best matches the language `name`, or None.

    The same tag is preferred, then the same language with no region, then any equivalent code.
    """
    for code in (name, normalize_language_code(name)):
        if code in candidates:
            return code
    canonical_code = canonicalize_language(name)
    matches = (code for code in candidates if canonicalize_language(code) == canonical_code)
    return min(matches, key=len, default=None)


def detect_language(document: Document) -> str:
    """Return the code of `document.language` or, if that is unset, identify the language."""
    if document.language:
        return normalize_language_code(document.language)
    import py3langid  # loads its model, which most runs do not need

    code: str = py3langid.classify(replace_lone_surrogates(document.text[:_SAMPLE_CHARS]))[0]
    return code


class LanguageCounter:
    """Finds the languages of a set of corpora, despite misidentified short documents."""

    def __init__(self) -> None:
        self._declared_codes: set[str] = set()
        self._char_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by corpus
        self._samples: defaultdict[tuple[str, str], str] = defaultdict(str)  # by corpus and code

    def add(self, document: Document) -> str:
        """Count `document`, and return its declared or identified language code."""
        code = detect_language(document)
        if document.language:
            self._declared_codes.add(code)
        elif len(self._samples[document.corpus, code]) < _MAX_CONFIRMATION_CHARS:
            self._samples[document.corpus, code] += f"{document.text[:_SAMPLE_CHARS]} "
        self._char_counts[document.corpus][code] += len(document.text)
        return code

    def find_major_languages(self) -> set[str]:
        """Return the declared languages, and those that make up a large part of some corpus."""
        return self._declared_codes | {
            code
            for char_counts in self._char_counts.values()
            for code, char_count in char_counts.items()
            if char_count >= _MAJOR_FRACTION * max(char_counts.values())
        }

    def find_languages(self) -> set[str]:
        """Return the major languages, and each other one whose pooled text is clearly in it."""
        codes = self.find_major_languages()
        return codes | {
            code
            for corpus, code in self._samples
            if code not in codes and self._is_confirmed(corpus, code)
        }

    def get_largest_language(self, corpus: str) -> str:
        """Return the code of the language with the most characters in `corpus`."""
        return self._char_counts[corpus].most_common(1)[0][0]

    def _is_confirmed(self, corpus: str, code: str) -> bool:
        """Return whether the text that was identified as `code` in `corpus` is in that language.

        It must be long enough, and clearly more likely under `code` than under the corpus's largest
        language.
        """
        import py3langid

        sample = replace_lone_surrogates(self._samples[corpus, code])
        if len(sample) < _MIN_MINOR_CHARS:
            return False
        log_likelihoods: dict[str, float] = dict(py3langid.rank(sample))
        largest_code = match_language(self.get_largest_language(corpus), log_likelihoods)
        baseline = log_likelihoods[largest_code] if largest_code else min(log_likelihoods.values())
        return log_likelihoods[code] - baseline >= _MIN_LOG_LIKELIHOOD_RATIO * len(sample)
