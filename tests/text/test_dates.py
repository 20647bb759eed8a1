"""The ISO 8601 values of date expressions."""

import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from icu4py.messageformat import MessageFormat

from polyspan.text.dates import parse_date

LANGUAGES = "en de fr es pt ca ru uk pl cs hr fi hu lt el tr he ar hi bn ja zh ko vi id sw"


@pytest.mark.parametrize(
    "text",
    [
        *("7 November 1867", "November 7th, 1867", "the 7th of November,\n1867", "7 NOV. 1867"),
        *("Thursday, 7 November 1867", "7. November 1867", "7 de noviembre de 1867"),
        *("7 ноября 1867 года", "7 Kasım 1867'de", "1867年11月7日", "一八六七年十一月七日"),
        *("1867년 11월 7일", "٧ نوفمبر ١٨٦٧", "ngày 7 tháng 11 năm 1867", "7 พฤศจิกายน พ.ศ. 2410"),
        *("1867-11-07", "1867/11/7", "07.11.1867", "7. 11. 1867", "１８６７年１１月７日"),
    ],
)
def test_full_date_has_a_value(text):
    assert parse_date(text) == "1867-11-07"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(("1867", "1867"), ("1867 году", "1867"), ("im Jahre 1867", "1867"), ("814", "0814")),
        *(("März 1990", "1990-03"), ("ноябре 1867", "1867-11"), ("2020-03", "2020-03")),
        *(("03/2020", "2020-03"), ("13/04/2020", "2020-04-13"), ("04/13/2020", "2020-04-13")),
        *(("04/04/2020", "2020-04-04"), ("昭和20年8月", "1945-08"), ("令和元年", "2019")),
    ],
)
def test_partial_and_numeric_dates_have_a_value(text, expected):
    assert parse_date(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("03/04/2020", "03-04-2020", "3/4/20", "2011-12", "1990-1995", "1510/11", "1990s"),
        *("1990er", "1990-е годы", "1990年代", "before 1990", "um 1900", "c. 1900", "~1900"),
        *("summer 1990", "300 BC", "紀元前1200年", "1–2 May 1990", "May–June 1990", "7 May"),
        *("May", "yesterday", "30 February 2020", "2000 years", "2000 Jahre", "300年", "2563"),
        *("", "15 listopada 2020", "1400 هـ", "9" * 70, "1867-11-99999999999999999999999"),
    ],
)
def test_ambiguous_or_invalid_date_has_no_value(text):
    assert parse_date(text) is None


def test_language_resolves_month_names_and_calendars():
    assert parse_date("15 listopada 2020", "pl") == "2020-11-15"
    assert parse_date("15. listopada 2020", "hr") == "2020-10-15"
    assert parse_date("1399", "fa") is None
    assert parse_date("1399", "en") == "1399"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.dates(datetime.date(1600, 1, 1), datetime.date(2100, 1, 1)),
    st.sampled_from(LANGUAGES.split()),
)
def test_long_date_format_round_trips(date, language):
    formatter = MessageFormat("{date,date,long}", f"{language}@calendar=gregorian")
    text = formatter.format({"date": datetime.datetime(date.year, date.month, date.day, 12)})
    assert parse_date(text, language) == date.isoformat()


@settings(derandomize=True, deadline=None)
@given(st.text("0123456789²٣ ./-年月日十May", max_size=14))
def test_any_value_is_a_valid_date(text):
    if value := parse_date(text):
        assert datetime.date.fromisoformat(f"{value}-01-01"[:10]).isoformat().startswith(value)
