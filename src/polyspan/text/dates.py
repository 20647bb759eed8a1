"""The ISO 8601 value of a date expression, with month names from ICU's copy of the Unicode CLDR."""

import datetime
import re
import unicodedata
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import regex
from icu4py.messageformat import MessageFormat

from polyspan.text.language_identification import normalize_language_code

_LOCALES = """af am ar ar_DZ ar_MA ar_SY as az be bg bn br bs ca cs cy da de de_AT el en en_GB eo es
et eu fa fi fil fr fy ga gd gl gu ha he hi hr hu hy id is it ja jv ka kk km kn ko ku ky lb lo lt lv
mg mk ml mn mr ms mt my ne nl nn no or pa pl ps pt ro ru sd si sk sl so sq sr sr_Latn su sv sw ta te
th tr ug uk ur uz vi xh yi yo zh zu"""
# Words that do not change a date's value, besides the literals in the CLDR's date patterns.
_NEUTRAL_WORDS = """the of on in year st nd rd th ad ce am im den dem jahr jahre jahres le en er
année an de d el del año em no ano il nel anno op w roku r roce rok vuonna år yılında tahun ngày
năm в у год года году годом среду пятницу субботу го е рік року році р година години године godine
عام سنة في سال सन"""
# Case endings that the CLDR lacks, as (the ending of a CLDR month name, its replacements).
_MONTH_ENDINGS = {
    "ru": [("я", "е ю ем"), ("а", "е у ом")],
    "uk": [("я", "і"), ("ого", "ому"), ("а", "і")],
    "pl": [("a", "u"), ("ego", "ym"), ("ada", "adzie")],
    "cs": [("a", "u"), ("e", "i")],
    "fi": [("ta", "ssa n")],
    "hu": [("", "ban ben")],
    "en": [("ep", "ept")],
}
_ERA_OFFSETS = {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018, "民國": 1911}
_BUDDHIST_ERA_OFFSET = 543
# In these languages, a year in this range may count from the Hijra.
_HIJRI_LANGUAGES, _HIJRI_YEARS = {"ar", "fa", "ps", "ur"}, range(1200, 1500)
_MAX_YEAR = 2200  # a larger number is a year of another calendar, or no year
_MAX_DATE_CHARS = 80

_TOKEN = regex.compile(r"\d+|[\p{L}\p{M}]+")
_APPROXIMATION = re.compile(r"[~?<>±%]|^[-–−]|[-–—]$")
_DECADE_OR_DURATION = re.compile(r"0(?:er|-?е)\b|\d (?:jahre|år|year|tahun|năm)$")
_NUMERIC_DATE = re.compile(r"(\d+)(?: ?([-./]) ?(\d+)(?: ?\2 ?(\d+))?)?")
_EAST_ASIAN_DATE = re.compile(r"(\D{2})?(\d+)[年년](?:(\d+)[月월](?:(\d+)[日일号號])?)?")
_HAN_NUMBER = re.compile("[〇零一二三四五六七八九十]+|元(?=年)")
_HAN_DIGITS = str.maketrans("〇零一二三四五六七八九元", "001234567891")
_VIETNAMESE_DATE = re.compile(r"(?:(?:ngày )?(\d+) )?tháng (\d+)(?: năm |, | ?/ ?)(\d{4})")


class _Lexicon(NamedTuple):
    """The date words of some locales. A month name has several numbers if they disagree."""

    months: dict[str, set[int]]
    neutral_words: set[str]


@lru_cache(maxsize=1 << 16)
def parse_date(text: str, language: str | None = None) -> str | None:
    """Return the date `text` as "1867-11-07", "1867-11" or "1867", or None if it is ambiguous.

    Ranges, decades, relative dates, dates without a full year and "03/04/2020" have no value.
    `language` is needed only for a month name that differs by language, such as "listopad".
    """
    if len(text) > _MAX_DATE_CHARS or _APPROXIMATION.search(text):
        return None
    text = " ".join(_normalize_text(text).split()).strip(" .,()")
    language = language and normalize_language_code(language)
    if match := _NUMERIC_DATE.fullmatch(text):
        fields = _order_numeric_fields(match)
    elif match := _VIETNAMESE_DATE.fullmatch(text):
        fields = [int(field) for field in reversed(match.groups()) if field]
    elif "年" in text or "년" in text:
        fields = _parse_east_asian_date(text)
    else:
        fields = _parse_words(text, language)
    if len(fields) == 1 and language in _HIJRI_LANGUAGES and fields[0] in _HIJRI_YEARS:
        return None
    return _format_date(fields)


def _normalize_text(text: str) -> str:
    """Return `text` in NFKC and lower case, without invisible formatting characters."""
    folded = unicodedata.normalize("NFKC", text.replace("İ", "i")).lower()
    return regex.sub(r"\p{Cf}|[ºª°]", "", folded)


def _format_date(fields: list[int]) -> str | None:
    """Return the year, month and day in `fields` in ISO 8601, or None if they are no date."""
    if not fields or not 100 <= fields[0] <= _MAX_YEAR:
        return None
    year, month, day = [*fields, 1, 1][:3]
    try:
        return datetime.date(year, month, day).isoformat()[: 1 + 3 * len(fields)]
    except ValueError, OverflowError:
        return None


def _order_numeric_fields(match: re.Match[str]) -> list[int]:
    """Return the year, month and day of a `_NUMERIC_DATE` match, or [] if the order is unknown."""
    first, separator, second, third = match.groups()
    if not second:
        return [int(first)] if len(first) in (3, 4) and int(first[0]) else []
    if not third:
        if len(second) == 4 and len(first) <= 2:
            return [int(second), int(first)]
        is_season = (int(first) + 1) % 100 == int(second)  # as in "2011-12"
        is_month = len(first) == 4 and len(second) == 2 and separator == "-"
        is_range = int(first) % 100 < int(second) and int(second) >= 10  # as in "2008-12"
        return [int(first), int(second)] if is_month and not is_season and not is_range else []
    if len(first) == 4:
        return [int(first), int(second), int(third)]
    month, day = sorted((int(first), int(second)))
    # Dotted dates have the day first wherever they are the convention.
    if separator == "." and int(second) <= 12:
        month, day = int(second), int(first)
    elif month != day <= 12:
        return []
    return [int(third), month, day] if len(third) == 4 else []


def _parse_east_asian_date(text: str) -> list[int]:
    """Return the fields of a date such as "1867年11月7日" or "昭和二十年", or []."""

    def convert_number(match: re.Match[str]) -> str:
        tens, ten, units = match[0].translate(_HAN_DIGITS).partition("十")
        return f"{tens or 1}{units or 0}" if ten else tens

    match = _EAST_ASIAN_DATE.fullmatch(_HAN_NUMBER.sub(convert_number, text.replace(" ", "")))
    if not match or match[1] not in (None, "西暦", "公元", *_ERA_OFFSETS):
        return []
    year, *month_and_day = (int(field) for field in match.groups()[1:] if field)
    if not match[1] and year < 1000 and not month_and_day:  # "300年" is also a duration
        return []
    return [year + _ERA_OFFSETS.get(match[1], 0), *month_and_day]


def _parse_words(text: str, language: str | None) -> list[int]:
    """Return the fields of a date with words in it, or [] if any word is unknown."""
    text, buddhist_era_count = re.subn(r"พ\. ?ศ\.?", " ", text)
    text = re.sub(r"(?<=\d)['’](?:[dt][ae]n?|n?[ıiuü]n)\b", "", text)  # Turkish case endings
    tokens = _TOKEN.findall(text)
    numbers = [token for token in tokens if token.isdecimal()]
    years = [int(number) for number in numbers if len(number) in (3, 4)]
    days = [int(number) for number in numbers if len(number) <= 2]
    if len(years) != 1 or len(days) > 1 or len(numbers) != len(days) + 1:
        return []
    year = years[0] - _BUDDHIST_ERA_OFFSET * buddhist_era_count
    words = tuple(token for token in tokens if not token.isdecimal())
    month = _resolve_month(words, language)
    if month:
        return [year, month, *days]
    is_year = month == 0 and not days and year >= 1000 and not _DECADE_OR_DURATION.search(text)
    return [year] if is_year else []


@lru_cache(maxsize=1 << 12)
def _resolve_month(words: tuple[str, ...], language: str | None) -> int | None:
    """Return the month that `words` name, 0 if all are neutral, or None if they are ambiguous."""
    # All words must be of one locale: a weekday in one is "before" or "spring" in another.
    months_by_locale = {
        locale: months
        for locale in _LOCALES.split()
        if (months := _find_months(words, _load_lexicon(locale)))
    }
    preferred = [
        months for locale, months in months_by_locale.items() if locale.split("_")[0] == language
    ]
    months = set[int]().union(*(preferred or months_by_locale.values()))
    return months.pop() if len(months) == 1 else None


def _find_months(words: tuple[str, ...], lexicon: _Lexicon) -> set[int]:
    """Return the months that `words` can name: {0} for none, and {} if a word is unknown."""
    if months := lexicon.months.get(" ".join(words)):
        return months
    remaining = [word for word in words if word not in lexicon.neutral_words]
    return lexicon.months.get(" ".join(remaining), set()) if remaining else {0}


@cache
def _load_lexicon(locale: str) -> _Lexicon:
    """Return the month names of `locale`, and its weekdays and date pattern literals."""

    def format_words(style: str, dates: list[datetime.datetime]) -> list[list[str]]:
        formatter = MessageFormat(f"{{date,date,{style}}}", f"{locale}@calendar=gregorian")
        texts = (_normalize_text(formatter.format({"date": date})) for date in dates)
        return [_TOKEN.findall(text) for text in texts]

    dates = [datetime.datetime(2021, month, 15, 12) for month in range(1, 13)]  # every weekday
    months: dict[str, set[int]] = {}
    for style in ("MMMM", "LLLL", "MMM"):
        for month, words in enumerate(format_words(style, dates), start=1):
            if any(map(str.isdecimal, words)):
                continue
            name = " ".join(words).removeprefix("de ").removeprefix("d ")  # as in Catalan
            names = [name, unicodedata.normalize("NFD", name).encode("ascii", "ignore").decode()]
            if locale == "he":  # "in" is a prefix
                names.append(f"ב{name}")
            for ending, replacements in _MONTH_ENDINGS.get(locale, ()):
                if name.endswith(ending):
                    stem = name.removesuffix(ending)
                    names += map("".join, product([stem], replacements.split()))
            for variant in names:
                if variant == name or len(variant) >= max(3, len(name) - 1):
                    months.setdefault(variant, set()).add(month)
    pattern_words = [set(words) for words in format_words("long", dates)]
    weekday_words = {word for words in format_words("EEEE", dates) for word in words}
    neutral_words = {*_NEUTRAL_WORDS.split(), *weekday_words, *set.intersection(*pattern_words)}
    month_words = {word for name in months for word in name.split()}
    return _Lexicon(months, neutral_words - month_words)
