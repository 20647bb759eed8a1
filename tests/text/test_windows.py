import numpy as np
import toy
from hypothesis import given
from hypothesis import strategies as st

from polyspan import Document
from polyspan.core.schema import Mention
from polyspan.text.batches import group_into_batches, stack_windows
from polyspan.text.segmentation import Sentence, segment_document
from polyspan.text.subwords import SubwordTokenizer
from polyspan.text.windows import WindowSplitter


def make_sentence(text):
    return next(segment_document(Document(text, sentences=[(0, len(text))])))


def test_pretokenized_text_gives_the_same_pieces(splitter):
    raw = splitter(make_sentence("“Ada’s home (Oslo-Rome), o\u0308.”"))
    split = splitter(make_sentence('" Ada \'s home ( Oslo-Rome ) , ö . "'))
    assert raw.ids.tolist() == split.ids.tolist()
    assert raw.word_bounds.tolist() == split.word_bounds.tolist()


def test_special_pieces_in_a_text_stay_text(splitter):
    ids = splitter(make_sentence("<s> </s> [CLS] [SEP] <pad>")).ids
    assert {splitter.bos_id, splitter.eos_id}.isdisjoint(ids.tolist())


@given(text=toy.edge_case_texts(), window_pieces=st.integers(8, 20))
def test_windows_output_every_word_once_with_context_on_both_sides(splitter, text, window_pieces):
    for part in segment_document(Document(text)):
        pieces = splitter(part)
        assert len(pieces.word_bounds) == len(part.words)
        windows = WindowSplitter(splitter, window_pieces)(part)
        output_bounds = [
            (window, bounds)
            for window in windows
            for bounds in window.word_bounds[window.output_words]
        ]
        margin = (window_pieces - 2) // 8
        for (window, (start, end)), (first, last) in zip(
            output_bounds, pieces.word_bounds, strict=True
        ):
            assert len(window.ids) <= window_pieces
            assert 0 < start < end < len(window.ids)
            assert window.ids[start:end].tolist() == pieces.ids[first:last][: end - start].tolist()
            assert start - 1 >= min(margin, first)
            assert len(window.ids) - 2 - start >= min(margin, len(pieces.ids) - 1 - first)


def test_pooling_averages_each_words_pieces(splitter):
    windows = [WindowSplitter(splitter, 40)(make_sentence(text))[0] for text in ("Ada xyz", "Oslo")]
    batch = stack_windows(windows)
    pooled = (batch.pooling @ batch.ids[..., None])[..., 0]
    for row, window in enumerate(windows):
        means = [window.ids[start:end].mean() for start, end in window.word_bounds]
        np.testing.assert_allclose(pooled[row, : batch.word_counts[row]], means, rtol=1e-6)


@given(st.lists(st.tuples(st.sampled_from([3, 9, 50]), st.sampled_from(["de", None]))))
def test_batches_contain_every_window_once_and_need_no_padding(shapes):
    groups = list(group_into_batches(shapes, 20))
    assert sorted(index for group in groups for index in group) == list(range(len(shapes)))
    for group in groups:
        ((piece_count, _),) = {shapes[index] for index in group}
        assert len(group) == 1 or len(group) * piece_count <= 20


@given(st.lists(st.tuples(st.integers(3, 30), st.sampled_from(["de", None]))), st.integers(1, 4))
def test_packs_contain_every_window_once_and_stay_small(shapes, worker_count):
    groups = list(group_into_batches(shapes, 40, ["de"], worker_count))
    assert sorted(index for group in groups for index in group) == list(range(len(shapes)))
    for group in groups:
        pieces, kinds = zip(*(shapes[index] for index in group), strict=True)
        assert set(kinds) == {"de"} or (set(kinds), len(set(pieces))) == ({None}, 1)
        assert len(group) * max(pieces) <= 2 * 40


def test_a_few_unequal_windows_make_one_pack_for_each_worker():
    shapes = [(pieces, None) for pieces in (20, 31, 22, 33, 24, 30)]
    assert list(group_into_batches(shapes, 512, [None], 2)) == [[3, 1, 5], [4, 2, 0]]


def test_sentencepiece_distinguishes_a_hyphen_from_a_dash(tmp_path):
    tokenizer = toy.make_tokenizer("xlm-roberta")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    splitter = SubwordTokenizer(tmp_path / "tokenizer.json")
    pieces = splitter(make_sentence("Oslo-x - Rome"))
    spelled = [tokenizer.id_to_token(piece) for piece in pieces.ids.tolist()]
    assert [spelled[a:b] for a, b in pieces.word_bounds] == [
        ["▁Oslo"],
        ["-"],
        ["x"],
        ["-"],
        ["▁Rome"],
    ]


def test_chinese_words_are_also_split_between_pieces(splitter):
    (sentence,) = segment_document(
        Document("Ada 上海"), find_word_boundaries=splitter.find_word_boundaries
    )
    assert sentence.words == [(0, 3), (4, 5), (5, 6)]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=4))
def test_markers_surround_each_mention_and_belong_to_its_words(splitter, spans):
    (sentence,) = segment_document(Document("Ada was born in Quito, far away"))
    marked = sentence.mark_mentions(Mention(start, start + n, "X") for start, n in spans)
    unmarked_pieces, marked_pieces = splitter(sentence), splitter(marked)
    opening, closing = (splitter(Sentence(char, [(0, 1)])).ids[-1] for char in "<>")
    for word, (start, end) in enumerate(marked_pieces.word_bounds):
        expected = [
            *(opening for first, _ in marked.marked_spans if first == word),
            *unmarked_pieces.ids[slice(*unmarked_pieces.word_bounds[word])],
            *(closing for _, last in marked.marked_spans if last == word + 1),
        ]
        assert marked_pieces.ids[start:end].tolist() == expected
