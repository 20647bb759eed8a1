import pytest

from polyspan.text.language_identification import match_language

EQUIVALENT_CODES = [
    ("arb", "ar"), ("cmn", "zh"), ("cmn-Hans", "zho"), ("nb", "no"), ("nob", "nor"), ("swh", "sw"),
    ("pes", "fa"), ("zsm", "ms"), ("iw", "he"), ("ger", "de"), ("tl", "fil"), ("DE_at", "deu"),
]  # fmt: skip


@pytest.mark.parametrize(("first", "second"), EQUIVALENT_CODES)
def test_equivalent_codes_match_in_both_directions(first, second):
    assert match_language(first, ["en", second]) == second
    assert match_language(second, ["en", first]) == first


def test_an_exact_code_is_preferred():
    assert match_language("nb", ["no", "nb"]) == "nb"
    assert match_language("pt-br", ["pt", "pt-br"]) == "pt-br"
    assert match_language("pt-pt", ["pt-br", "pt"]) == "pt"


@pytest.mark.parametrize("name", ["nn", "yue", "norwegian", "", "?"])
def test_other_languages_do_not_match(name):
    assert match_language(name, ["no", "zh"]) is None
