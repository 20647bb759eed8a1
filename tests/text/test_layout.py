import textwrap

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from polyspan import Document
from polyspan.text.affixes import find_affix_boundaries, find_prefix_words
from polyspan.text.layout import mask_layout
from polyspan.text.passages import join_sentences
from polyspan.text.segmentation import segment_document

PROSE = (
    "After the war Maria Elena Roth joined the Royal Geographical Society in London, where she met "
    "Carl Dahl. They moved to New York City with their daughter and later founded Zeta Works Inc. "
    "in Buenos Aires. The firm, which Bo Li ran from Hong Kong, closed in March 1962."
)


def split_sentences(text):
    sentences = segment_document(Document(text))
    return [text[sentence.words[0][0] : sentence.words[-1][1]] for sentence in sentences]


def split_words(text):
    sentences = segment_document(Document(text), find_word_boundaries=find_affix_boundaries)
    return [text[start:end] for sentence in sentences for start, end in sentence.words]


@pytest.mark.parametrize(
    "marked_text",
    [
        "Present:\n¦Ada Roth\n¦Bo Li\n¦Carl Dahl\n¦The meeting was opened at nine.",
        "Bank of Spain\n¦University of Oslo\n¦Ministry of Health\n¦Isle of Man",
        "Ada Roth, head of sales at Zeta Works\n¦Bo Li, chief engineer at Acme Motors",
        "- Ada Roth joined the board in the spring\n¦- Bo Li left it in the same year.",
        "1. Oslo\n¦2. Lima",
        "oslo\n¦lima\n¦new york",
        "Acme Inc.\n¦Zeta Ltd.\n¦Uniq Corp.",
        "Owner: Ada Roth\n¦Home town: Oslo\n¦State: Open",
        "Ada Roth\n¦ada@example.org",
        "Early life\n¦Ada Roth was born in Oslo and grew up in the suburbs of Lima.",
        "王小明\n¦李华\n¦张伟",
        "Ada Roth\t¦Acme\t¦Oslo\r\n¦Bo Li\t\t¦Lima",
        "Ada Roth     ¦Oslo\n¦Carl Dahl Jr  ¦Lima\n¦Bo Li         ¦Rome",
        "She met Ada  Roth  in Oslo.",
        "The prize for the best first novel went to Ada\nRoth, who now lives in Buenos\nAires",
        "Der Preis ging dieses Jahr an die Autorin Ada\nRoth aus Ulm, die für die Deutsche\nBank",
        "> We were told that Ada\n> Roth has moved to\n> Lima.",
        "Sie verkaufte das Haus. ¦1961 zog sie um. ¦Siehe Abb. 3 und ca. 1900 Briefe.",
        "Ada left Oslo.¦Bo stayed.¦See example.com, Node.js and ada.Roth@example.org.",
        "She had two daughters.[3] ¦They left.¹² ¦Both returned.4 ¦Nobody knew.",
        "Er ist Mitglied der NATO-s. ¦Dr. med. Roth kam.",
        "“Why?” she asked. ¦- Because.",
        "他来了。¦《红楼梦》是小说。",
    ],
)
def test_sentences_follow_the_layout(marked_text):
    expected = [part.strip().removeprefix("> ") for part in marked_text.split("¦")]
    assert split_sentences(marked_text.replace("¦", "")) == expected


def test_a_markdown_table_gives_its_cells():
    text = "| Name | Town |\n|---|:--|\n| Ada Roth | Oslo |"
    assert split_sentences(text) == ["Name", "Town", "Ada Roth", "Oslo"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("width", range(40, 121, 4))
def test_wrapping_at_any_width_keeps_the_sentences(width, newline):
    wrapped = newline.join(textwrap.wrap(PROSE, width))
    assert [" ".join(text.split()) for text in split_sentences(wrapped)] == split_sentences(PROSE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in Wash-\r\n  ington", ["in", "Wash-\r\n  ington"]),
        ("Labora- tories", ["Labora- tories"]),
        ("Ein- und Ausgang", ["Ein", "-", "und", "Ausgang"]),
        ("Baden-\nBaden", ["Baden", "-", "Baden"]),
        ("Roth2,3 mp3 B52", ["Roth", "2,3", "mp3", "B52"]),
        ("김민수씨가 대전보다", ["김민수", "씨", "가", "대전", "보다"]),
        ("והוא בחיפה", ["ו", "הוא", "ב", "חיפה"]),
        ("والقاهرة باريس", ["و", "القاهرة", "باريس"]),
    ],
)
def test_words_are_joined_at_hyphenations_and_split_at_affixes(text, expected):
    assert split_words(text) == expected


def test_only_attached_letters_are_prefixes():
    (sentence,) = segment_document(Document("ב בחיפה"), find_word_boundaries=find_affix_boundaries)
    assert find_prefix_words(sentence) == [1]


def test_the_encoder_reads_a_table_row_as_an_enumeration(splitter):
    def tokenize(text):
        return splitter(join_sentences(list(segment_document(Document(text)))))

    row, enumeration = tokenize("Bo Li\tAcme\tOslo"), tokenize("Bo Li, Acme, Oslo")
    assert row.ids.tolist() == enumeration.ids.tolist()
    assert row.word_bounds.tolist() == enumeration.word_bounds[[0, 1, 3, 5]].tolist()


@given(
    st.lists(toy.edge_case_texts() | st.sampled_from(["\t", "|", "\n> ", "ab-\ncd", "   ", "• "]))
)
def test_any_layout_keeps_offsets_and_every_letter(parts):
    text = "".join(parts)
    assert len(mask_layout(text)) == len(text)
    words = [span for sentence in segment_document(Document(text)) for span in sentence.words]
    covered = {offset for start, end in words for offset in range(start, end)}
    assert {offset for offset, char in enumerate(text) if char.isalnum()} <= covered


def test_no_entity_crosses_a_cell_or_a_list_line(extractor):
    for text in ("Eva Maria\tRoth was born in New\tYork.", "Bo\nLi\nNew\nYork"):
        entities = extractor(text).entities
        assert entities and all(entity.text.isprintable() for entity in entities)
