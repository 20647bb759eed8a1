import unicodedata
from itertools import accumulate, pairwise
from unittest import mock

import pytest
import toy
from hypothesis import given
from icu4py.breakers import CharacterBreaker

from polyspan import Document, Entity, Relation
from polyspan.core.limits import MAX_SENTENCE_WORDS
from polyspan.text.segmentation import (
    find_joined_words,
    segment_document,
    split_into_sentence_documents,
)
from polyspan.text.words import replace_lone_surrogates, split_words


def split_text(text, atomic_entities=(), **fields):
    sentences = segment_document(Document(text, **fields), atomic_entities)
    return [[text[start:end] for start, end in sentence.words] for sentence in sentences]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Speakers:"Tim Cook"(Apple),Satya', 'Speakers : " Tim Cook " ( Apple ) , Satya'),
        ("le patron d’Airbus, Jean-Luc", "le patron d ’ Airbus , Jean - Luc"),
        ("1,000.5 in the U.S.", "1,000.5 in the U . S ."),
        ("\ufeffDüssel\u00addorf\u200b \u2066Intel\u2069", "Düssel\u00addorf Intel"),
        ("昨天在北京", "昨天 在 北京"),
        ("런던에서 서울로", "런던 에서 서울 로"),
        ("👩🏽\u200d🚀Lisboa", "👩🏽\u200d🚀 Lisboa"),
        ("x \ud83d y", "x \ud83d y"),
    ],
)
def test_word_boundaries(text, expected):
    assert split_text(text) == [expected.split(" ")]


@pytest.mark.parametrize(
    ("text", "first_words"),
    [
        ("Ada came home. She left! Why? So.", ["Ada", "She", "Why", "So"]),
        ("Dr. Roth kam am 3. Oktober nach St. Gallen. Er ging.", ["Dr", "Er"]),
        (
            "Roth (* 3. Mai 1901; † 12. Jänner 1980) malte. Es war 12. Er ging.",
            ["Roth", "Es", "Er"],
        ),
        ("Berlin, 3. Oktober 1990. Im frühen 19. Jahrhundert nicht.", ["Berlin", "Im"]),
        ("Ada (geb. Roth) gab 3 Mio. Euro (2. Rate). Sie ging.", ["Ada", "Sie"]),
        ("Im II. Weltkrieg floh er. It was World War II. He left.", ["Im", "It", "He"]),
        (
            "« Je pars. » Ada rit. « Où\u202f?\u202f» Il part. « Non. »",
            ["«", "Ada", "«", "Il", "«"],
        ),
        ("Er ging. »Komm!« Ada kam.", ["Er", "»", "Ada"]),
        ("El embajador de EE. UU. vio al sr. Roth. Se fue.", ["El", "Se"]),
        ("Prof. J. K. Roth joined the U.S. Army in 1999. He left.", ["Prof", "He"]),
        ("We met Jacinda\r\nArdern in\r\nOslo.\r\nShe left.", ["We", "She"]),
        (
            "We met Bo Li. He is 45. That is Ada's. It was May 3. So.",
            ["We", "He", "That", "It", "So"],
        ),
        ("Stál 600 mil. USD a 5 Kč. Vino con mil. Luego se fue.", ["Stál", "Vino", "Luego"]),
        ("Minutes\n\nAda came.", ["Minutes", "Ada"]),
        ("Ada Roth\nBo Li\nCarl Dahl", ["Ada", "Bo", "Carl"]),
        ("北京。上海。", ["北京", "上海"]),
        ("दिल्ली गया। घर आया।", ["दिल्ली", "घर"]),
        ("", []),
        (" \t\x02\u200b\u200d \ufeff", []),
    ],
)
def test_sentence_boundaries(text, first_words):
    assert [sentence[0] for sentence in split_text(text)] == first_words


@given(toy.edge_case_texts())
def test_words_are_ordered_whole_graphemes_that_hold_everything_visible(text):
    spans = [span for sentence in segment_document(Document(text)) for span in sentence.words]
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges)
    assert all(start < end for start, end in spans)
    graphemes = CharacterBreaker(replace_lone_surrogates(text), "und")
    offsets_after_spaces = {index + 1 for index, char in enumerate(text) if char.isspace()}
    assert set(edges) <= set(accumulate(map(len, graphemes), initial=0)) | offsets_after_spaces
    assert not any(text[start].isspace() for start, _ in spans)
    covered = {index for start, end in spans for index in range(start, end)}
    assert all(
        i in covered for i, char in enumerate(text) if unicodedata.category(char)[0] in "LNPS"
    )


@pytest.mark.parametrize("text", ["Ông Nguyễn đã rời Hà Nội. É. Zola", "손흥민은 런던에서 왔다"])
def test_composed_and_decomposed_text_split_alike(text):
    decomposed = split_text(unicodedata.normalize("NFD", text))
    assert [[unicodedata.normalize("NFC", w) for w in s] for s in decomposed] == split_text(text)


def test_a_run_on_text_is_divided_between_names_and_loses_no_word():
    text = "and then Kofi Atta Annan " * 2000
    sentences = split_text(text)
    assert max(map(len, sentences)) <= MAX_SENTENCE_WORDS < sum(map(len, sentences)) == 10_000
    assert all(before[-1].islower() and after[0].islower() for before, after in pairwise(sentences))


def test_given_boundaries_are_kept_and_text_outside_them_is_not_lost():
    assert split_text("A b. C d. E f", sentences=[(0, 9)]) == [
        ["A", "b", ".", "C", "d", "."],
        ["E", "f"],
    ]
    assert split_text("北京大学", words=[(0, 1), (1, 4)])[0][:2] == ["北", "京"]


def test_an_annotated_entity_gets_its_own_words_in_one_sentence():
    entities = [Entity(0, 11, "ORG"), Entity(16, 21, "PER")]
    assert split_text("Yahoo! News und Obamas", entities) == [
        ["Yahoo", "!", "News", "und", "Obama", "s"]
    ]


def test_parts_of_a_given_word_are_joined():
    document = Document("a New-York b", words=[(0, 1), (2, 10), (11, 12)])
    assert find_joined_words(next(segment_document(document)), document.words) == [2, 3]


def test_sentence_documents_keep_their_annotations():
    entities = [Entity(16, 20, "LOC"), Entity(0, 3, "PER"), Entity(10, 12, "PER")]
    whole = Document("Ada left. Bo in Oslo.", entities, [Relation(2, 0, "in"), Relation(1, 2, "x")])
    first, second = split_into_sentence_documents(whole)
    assert (first.text, toy.get_entity_spans(first), first.relations) == (
        "Ada left.",
        [(0, 3, "PER")],
        (),
    )
    assert (second.text, toy.get_triples(second)) == ("Bo in Oslo.", {("Bo", "in", "Oslo")})


@given(text=toy.edge_case_texts())
def test_splitting_in_blocks_gives_the_same_words(text):
    text = " a ".join([replace_lone_surrogates(text)] * 20)
    expected = list(split_words(text))
    with mock.patch("polyspan.text.words._BLOCK_CHARS", len(text) // 10 + 5):
        assert list(split_words(text)) == expected
