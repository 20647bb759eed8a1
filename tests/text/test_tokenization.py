"""Subword pieces against each architecture's own tokenizer, run on whole sentences."""

import re
import sys
from functools import partial

import pytest
import toy
from hypothesis import given

from polyspan import Document, ModelError
from polyspan.core.limits import VOCABULARY_END_PIECE
from polyspan.nn.encoders.architectures import ARCHITECTURES
from polyspan.storage.backbone import load_tokenizer
from polyspan.text.segmentation import segment_document
from polyspan.text.subwords import SubwordTokenizer

HUB_NAMES = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-mlm-17-1280",
    "FacebookAI/xlm-roberta-base",
    "almanach/camembert-base",
    "answerdotai/ModernBERT-base",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "google/electra-small-discriminator",
    "microsoft/deberta-v3-base",
    "sentence-transformers/all-mpnet-base-v2",
]
PLAIN_SENTENCES = [
    "Ada was born in Oslo",
    "Eva Maria Roth works for Zeta Works, far from Lima.",
    "In 1998, Carl Dahl never saw New York; it was a quiet day!",
]
PUNCTUATED_SENTENCES = [
    'Ada\'s firm (Zeta Works) paid $3.5 million, or 12%, for "Uniq" in Baden-Baden.',
    "They didn't meet Jean-Luc at the café near <s> and [SEP] 北京.",
]


@pytest.fixture(scope="module", params=[*ARCHITECTURES, *HUB_NAMES])
def tokenizer(request, tmp_path_factory):
    if request.param in ARCHITECTURES:
        directory = toy.make_backbone(tmp_path_factory.mktemp("backbone"), request.param)
        return load_tokenizer(str(directory))
    try:
        return load_tokenizer(request.param)
    except ModelError as error:
        pytest.skip(str(error))


def split_pieces(splitter, text):
    (sentence,) = segment_document(Document(text, sentences=[(0, len(text))]))
    return splitter(sentence)


def is_byte_level(tokenizer):
    return "ByteLevel" in repr(tokenizer.pre_tokenizer)


def spell_pieces(tokenizer, ids, table_size):
    """SentencePiece's space marker is ignored on punctuation, where polyspan normalizes spacing."""
    tokens = (tokenizer.id_to_token(id_) if id_ < table_size else "<unk>" for id_ in ids)
    return [re.sub(r"^▁(?=[^\w▁])", "", token) for token in tokens]


def test_pieces_equal_the_tokenizers_output_on_whole_sentences(tokenizer):
    splitter = SubwordTokenizer(tokenizer)
    xlm_table_size = tokenizer.token_to_id(VOCABULARY_END_PIECE)
    spell = partial(spell_pieces, tokenizer, table_size=xlm_table_size or sys.maxsize)
    for text in PLAIN_SENTENCES + PUNCTUATED_SENTENCES * is_byte_level(tokenizer):
        # XLM's published tokenizer separates punctuation before it applies its merges.
        source = " ".join(re.findall(r"\w+|\S", text)) if xlm_table_size else text
        expected = tokenizer.encode(source, add_special_tokens=False).ids
        assert spell(split_pieces(splitter, text).ids.tolist()) == spell(expected)


def test_tokenized_text_gives_the_pieces_of_raw_text(tokenizer):
    splitter = SubwordTokenizer(tokenizer)
    raw = split_pieces(splitter, "Ada's home (Oslo), it was quiet.")
    tokenized = split_pieces(splitter, "Ada 's home ( Oslo ) , it was quiet .")
    assert raw.ids.tolist() == tokenized.ids.tolist()
    assert raw.word_bounds.tolist() == tokenized.word_bounds.tolist()


@pytest.mark.parametrize(
    ("encodes_spaces", "expected"),
    [
        (True, [["A", "d", "a"], ["Ġwas"], ["Ġin"], ["ĠOslo"], ["."]]),
        (False, [["A", "d", "a"], ["w", "a", "s"], ["i", "n"], ["O", "s", "l", "o"], ["."]]),
    ],
)
def test_byte_level_words_get_their_leading_space(encodes_spaces, expected):
    tokenizer = toy.make_tokenizer("roberta")
    pieces = split_pieces(SubwordTokenizer(tokenizer, encodes_spaces), "Ada was\nin Oslo.")
    tokens = list(map(tokenizer.id_to_token, pieces.ids.tolist()))
    assert [tokens[start:end] for start, end in pieces.word_bounds] == expected


@given(text=toy.edge_case_texts())
def test_every_word_has_byte_level_pieces_and_none_is_special(text):
    splitter = SubwordTokenizer(toy.make_tokenizer("roberta"))
    for sentence in segment_document(Document(text)):
        pieces = splitter(sentence)
        starts, ends = pieces.word_bounds.T
        assert len(starts) == len(sentence.words)
        assert (starts < ends).all() and ends.max() <= len(pieces.ids)
        assert {splitter.bos_id, splitter.eos_id}.isdisjoint(pieces.ids.tolist())


def test_unknown_and_overlong_words_are_unreadable(splitter):
    pieces = split_pieces(splitter, f"Ada ދިވެހި Oslo 王 {'ab' * 600} Rome")
    assert pieces.unreadable_words == [1, 4]
    assert len(pieces.ids) < 100
