"""Batches the windows of many passages through an engine, and reassembles each passage."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from polyspan.core.threads import reserve_threads
from polyspan.engines.protocol import EncoderKey, Engine, FloatArray
from polyspan.text.batches import group_into_batches, stack_windows
from polyspan.text.segmentation import Sentence
from polyspan.text.windows import Window

_YIELD_WORDS = 1500  # enough to decode efficiently, and few enough to overlap with encoding

EncoderInput = tuple[Sequence[Window], EncoderKey]
"""One passage's windows, and the encoder that reads them."""


class EncoderOutput(NamedTuple):
    """The network's output for the words of a passage or a sentence."""

    states: FloatArray  # [words, width]
    entity_scores: FloatArray  # [words, outputs], from the entity head
    unreadable_words: Sequence[int] = ()  # indices

    def split(self, sentences: Iterable[Sentence]) -> list[EncoderOutput]:
        """Slice this passage's output into one for each of `sentences`, with local word indices."""
        edges = accumulate((len(sentence.words) for sentence in sentences), initial=0)
        return [
            EncoderOutput(
                self.states[start:end],
                self.entity_scores[start:end],
                [index - start for index in self.unreadable_words if start <= index < end],
            )
            for start, end in pairwise(edges)
        ]


class _QueuedWindow(NamedTuple):
    window: Window
    encoder_key: EncoderKey
    passage_index: int
    window_index: int


def encode_passages(
    engine: Engine,
    passages: Iterable[EncoderInput],
    *,
    equal_words: bool,
    on_step: Callable[[], None] = lambda: None,
) -> Iterator[dict[int, EncoderOutput]]:
    """Encode `passages` with `engine`, and yield their outputs by index, in groups of any order.

    The engine keeps working while `passages` is consumed and while the caller decodes. With
    `equal_words`, a batch's windows also have equal word counts, which word-level layers need.
    `on_step` is called before each passage and each batch.
    """
    with reserve_threads(engine, engine.batching.worker_count) as worker_count:
        yield from _run_batches(engine, passages, worker_count, equal_words, on_step)


def _run_batches(
    engine: Engine,
    passages: Iterable[EncoderInput],
    worker_count: int,
    equal_words: bool,
    on_step: Callable[[], None],
) -> Iterator[dict[int, EncoderOutput]]:
    """Batch the windows of `passages` by length and encoder, and run `worker_count` at a time.

    Yields the outputs of completed passages by passage index, about `_YIELD_WORDS` words at a time.
    `equal_words` and `on_step` are as in `encode_passages`.
    """
    max_workers, max_pieces, step, packed_keys = engine.batching
    queue: list[_QueuedWindow] = []
    window_outputs: list[list[EncoderOutput | None]] = []  # by passage

    def enqueue_windows() -> Iterator[tuple[int, Hashable]]:
        """Append each passage's windows to `queue`, yielding each one's length and batch key.

        The length is rounded up to `step`. The key is the encoder key and the word count, or 0 if
        word counts may differ.
        """
        for passage_index, (windows, key) in enumerate(passages):
            on_step()
            window_outputs.append([None] * len(windows))
            for window_index, window in enumerate(windows):
                queue.append(_QueuedWindow(window, key, passage_index, window_index))
                groups_by_words = equal_words and step == 1 and key not in packed_keys
                word_count = len(window.word_bounds) if groups_by_words else 0
                yield -(-len(window.ids) // step) * step, (key, word_count)

    packed_kinds = [(key, 0) for key in packed_keys]
    batches = group_into_batches(enqueue_windows(), max_pieces, packed_kinds, worker_count)
    first_batches = list(islice(batches, 2))
    use_all_threads = len(first_batches) == 1 and worker_count == max_workers

    def encode_batch(indices: list[int]) -> tuple[list[int], FloatArray, FloatArray]:
        """Encode the queued windows at `indices`; return `indices`, states and entity scores."""
        on_step()
        batch = stack_windows([queue[index].window for index in indices])
        key = queue[indices[0]].encoder_key
        return indices, *engine.encode(batch, key, use_all_threads=use_all_threads)

    finished: dict[int, EncoderOutput] = {}
    finished_words = 0
    pool = ThreadPoolExecutor(worker_count)
    try:
        map_batches = pool.map if worker_count > 1 and len(first_batches) > 1 else map
        for indices, states, scores in map_batches(encode_batch, chain(first_batches, batches)):
            for row, index in enumerate(indices):
                window, _, passage_index, window_index = queue[index]
                outputs, words = window_outputs[passage_index], window.output_words
                outputs[window_index] = EncoderOutput(
                    states[row, words], scores[row, words], window.unreadable_words
                )
                if len(parts := [output for output in outputs if output]) == len(outputs):
                    finished[passage_index] = _concatenate_outputs(parts)
                    finished_words += len(finished[passage_index].states)
                    outputs.clear()
            if finished_words >= _YIELD_WORDS:
                yield finished
                finished, finished_words = {}, 0
        if finished:
            yield finished
    finally:
        pool.shutdown(cancel_futures=True)


def _concatenate_outputs(parts: Sequence[EncoderOutput]) -> EncoderOutput:
    """Concatenate the states and scores of `parts`. `unreadable_words` is the first part's."""
    if len(parts) == 1:
        return parts[0]
    return parts[0]._replace(
        states=np.concatenate([part.states for part in parts]),
        entity_scores=np.concatenate([part.entity_scores for part in parts]),
    )
