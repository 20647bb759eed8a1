"""Passages: consecutive sentences that the encoder reads together, as context for one another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from polyspan.core.document import Span
from polyspan.text.segmentation import Sentence

_MAX_ENUMERATION_WORDS = 40  # a lone cell or list item has too little context to be classified


def group_passages[Item](
    items: Iterable[Item], get_sentence: Callable[[Item], Sentence], max_words: Iterator[int]
) -> Iterator[list[Item]]:
    """Group one document's `items`, whose sentences `get_sentence` returns, into passages.

    Each passage takes its word limit from `max_words`, and has at least one sentence. The cells of
    a table row and the items of a list stay together past that limit.
    """
    passage: list[Item] = []
    word_limit = word_count = 0
    for item in items:
        sentence = get_sentence(item)
        limit = max(word_limit, _MAX_ENUMERATION_WORDS) if sentence.item_starts else word_limit
        if passage and word_count + len(sentence.words) > limit:
            yield passage
            passage = []
        if not passage:
            word_limit, word_count = next(max_words), 0
        passage.append(item)
        word_count += len(sentence.words)
    if passage:
        yield passage


def join_sentences(sentences: Sequence[Sentence]) -> Sentence:
    """Concatenate `sentences`, which come from one document, into one sequence of words.

    Their marked spans are kept, and the start of each linked table cell or list item is recorded.
    """
    words: list[Span] = []
    marked_spans: list[Span] = []
    item_starts: list[int] = []
    for sentence in sentences:
        offset = len(words)
        if offset and sentence.item_starts:
            item_starts.append(offset)
        marked_spans += ((offset + start, offset + end) for start, end in sentence.marked_spans)
        words += sentence.words
    return Sentence(sentences[0].text, words, marked_spans, item_starts)


def copy_with_local_offsets(sentence: Sentence) -> Sentence:
    """Return a copy of `sentence` whose text is only its own span, with word offsets from 0."""
    offset = sentence.words[0][0]
    words = [(start - offset, end - offset) for start, end in sentence.words]
    return replace(sentence, text=sentence.text[offset : sentence.words[-1][1]], words=words)


def truecase_passage(passage: Sequence[Sentence], names: Iterable[Span]) -> Sentence | None:
    """Join `passage`, and capitalize its sentence starts and the words in the spans `names`.

    Returns None if the passage has a capital already, or if no name would change.
    """
    joined = join_sentences(passage)
    offset = joined.words[0][0]
    if not joined.text[offset : joined.words[-1][1]].islower():
        return None
    local = copy_with_local_offsets(joined)
    name_words = (index for start, end in names for index in joined.find_words(start, end))
    name_starts = (local.words[index][0] for index in name_words)
    starts = {start for start in name_starts if local.text[start].islower()}
    if not starts:
        return None
    starts.update(sentence.words[0][0] - offset for sentence in passage)
    parts = (local.text[start:end] for start, end in pairwise([*sorted(starts), None]))
    # Only the first character is kept, since the title case of ß has two.
    return replace(local, text="".join(part[0].title()[0] + part[1:] for part in parts))
