"""The plan of an epoch: passage sampling, casing augmentation and batching."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from operator import attrgetter

import numpy as np
from torch import Tensor

from polyspan.config import TrainingOptions
from polyspan.engines.torch import Network
from polyspan.text.examples import Example
from polyspan.text.passages import copy_with_local_offsets, group_passages, join_sentences
from polyspan.text.segmentation import Sentence
from polyspan.text.windows import WindowSplitter
from polyspan.training.loop import TrainingStep
from polyspan.training.objective import compute_batch_loss

_TARGET_RUN_WORDS = 640_000  # over all epochs
_STATIC_ENCODER_EPOCH_FACTOR = 2  # on word vectors, no layer is pretrained
_MIN_BATCH_COUNT = 16  # a small corpus gets smaller batches, to have enough updates
_SINGLE_SENTENCE_PROBABILITY = 0.5  # of a passage, because inputs are often single sentences
_CAPITALIZATION_PROBABILITY = 0.35
_MIN_CAPITALIZED_CHARS = 4  # shorter words are mostly function words, which stay lowercase


def choose_epoch_count(word_count: int, *, on_vectors: bool) -> int:
    """Return the epochs, from 3 to 30, in which a corpus of `word_count` words totals 640,000.

    `on_vectors` says that the model reads word vectors, which doubles the count, up to 30.
    """
    factor = _STATIC_ENCODER_EPOCH_FACTOR if on_vectors else 1
    return min(30, max(3 * factor, round(factor * _TARGET_RUN_WORDS / word_count)))


def plan_epoch(
    network: Network,
    window_splitter: WindowSplitter,
    examples: Sequence[Example],
    options: TrainingOptions,
    rng: np.random.Generator,
) -> list[TrainingStep]:
    """Return one epoch's steps in random order. Each computes the loss of `network` on a batch.

    `examples` are grouped into passages, their casing is augmented, and they are batched by
    language, all as `options` specify and with the randomness of `rng`.
    """
    passages = sample_training_passages(examples, options.model.passage_words or 0, rng)
    lowercase_probability = options.lower_case if options.model.vectors is None else 0
    windows = []
    indices_by_language: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, passage in enumerate(passages):
        text, draw = join_sentences([example.sentence for example in passage]), rng.random()
        if draw < options.case_noise:
            text = add_random_capitals(text, rng)
        elif 1 - draw <= lowercase_probability:
            text = lowercase_sentence(text)
        windows.append(window_splitter(text))
        indices_by_language[passage[0].language].append(index)

    batches: list[list[int]] = []
    for indices in indices_by_language.values():  # adapters are generated once per batch
        if options.batch_sentences:
            sizes = [len(passages[index]) for index in indices]
            language_batches = plan_fixed_size_batches(sizes, options.batch_sentences, rng)
        else:
            sizes = [sum(len(window.ids) for window in windows[index]) for index in indices]
            language_batches = plan_batches(sizes, options.batch_pieces, rng)
        batches += ([indices[position] for position in batch] for batch in language_batches)

    def compute_loss(batch: list[int]) -> Tensor:
        """Return the summed loss of the passages at `batch`, over the mean sentences per batch."""
        batch_examples = [example for index in batch for example in passages[index]]
        batch_windows = [window for index in batch for window in windows[index]]
        summed_loss = compute_batch_loss(network, batch_examples, batch_windows)
        return summed_loss / (len(examples) / len(batches))

    return [partial(compute_loss, batches[index]) for index in rng.permutation(len(batches))]


def sample_training_passages(
    examples: Sequence[Example], passage_words: int, rng: np.random.Generator
) -> list[list[Example]]:
    """Partition each document's consecutive `examples` into passages.

    At random, a passage is either one sentence or as many as fit into `passage_words` words.
    """
    sizes = (0 if rng.random() < _SINGLE_SENTENCE_PROBABILITY else passage_words for _ in count())
    return [
        passage
        for _, document_examples in groupby(examples, attrgetter("document_index"))
        for passage in group_passages(document_examples, attrgetter("sentence"), sizes)
    ]


def plan_batches(
    lengths: Sequence[int], max_pieces: int, rng: np.random.Generator
) -> list[list[int]]:
    """Partition the indices of `lengths` into batches of similar length, with ties broken by `rng`.

    A padded batch has at most `max_pieces` pieces, unless it is a single passage. `max_pieces` is
    lowered for a small corpus, to give about `_MIN_BATCH_COUNT` batches or more.
    """
    max_pieces = min(max_pieces, sum(lengths) // _MIN_BATCH_COUNT)
    batches: list[list[int]] = [[]]
    max_length = 0
    for index in np.argsort(lengths + rng.uniform(0, 2, len(lengths))).tolist():
        max_length = max(max_length, lengths[index])
        if batches[-1] and (len(batches[-1]) + 1) * max_length > max_pieces:
            batches.append([])
            max_length = lengths[index]
        batches[-1].append(index)
    return batches


def plan_fixed_size_batches(
    sentence_counts: Sequence[int], max_sentences: int, rng: np.random.Generator
) -> list[list[int]]:
    """Partition the indices of `sentence_counts`, which has one count per passage, at random.

    A batch has at most `max_sentences` sentences, unless it is a single passage.
    """
    batches: list[list[int]] = []
    capacity = 0
    for index in rng.permutation(len(sentence_counts)).tolist():
        if sentence_counts[index] > capacity:
            batches.append([])
            capacity = max_sentences
        batches[-1].append(index)
        capacity -= sentence_counts[index]
    return batches


def add_random_capitals(sentence: Sentence, rng: np.random.Generator) -> Sentence:
    """Return a copy of `sentence` in which random words of four or more characters are capitalized.

    This reduces a model's reliance on casing: in English a capital nearly always marks a name, but
    German capitalizes every noun.
    """
    sentence = copy_with_local_offsets(sentence)
    chars = list(sentence.text)
    for (start, end), draw in zip(sentence.words, rng.random(len(sentence.words)), strict=True):
        capital = chars[start].upper()
        is_eligible = end - start >= _MIN_CAPITALIZED_CHARS and len(capital) == 1  # "ß" gives "SS"
        if draw < _CAPITALIZATION_PROBABILITY and is_eligible:
            chars[start] = capital
    return replace(sentence, text="".join(chars))


def lowercase_sentence(sentence: Sentence) -> Sentence:
    """Return a lowercase copy of `sentence`, in which each word keeps its length.

    Lowercasing only names would teach a model to tag Spanish nationalities, which are lowercase.
    """
    sentence = copy_with_local_offsets(sentence)
    # The lowercase form of "İ" has two code points.
    return replace(sentence, text="".join(char.lower()[0] for char in sentence.text))
