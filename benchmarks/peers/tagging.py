"""A minimal NER pipeline around an engine: sorted batches, a thread pool and BIO decoding."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

from benchmarks.peers.engines import ComputeLogits

Span = tuple[int, int, str]  # start character, end character, label
_PAD_ID = 1


class Tagger:
    """Tags sentences with `compute_logits`, and the tokenizer and tag set in `directory`.

    `worker_count` threads each run batches of at most `batch_pieces` pieces, including padding.
    """

    def __init__(
        self, directory: Path, compute_logits: ComputeLogits, worker_count: int, batch_pieces: int
    ) -> None:
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(512)
        tags_by_id = json.loads((directory / "config.json").read_text())["id2label"]
        self._tags = [tags_by_id[str(tag_id)] for tag_id in range(len(tags_by_id))]
        self._compute_logits, self._pool = compute_logits, ThreadPoolExecutor(worker_count)
        self.batch_pieces = batch_pieces

    def __call__(self, sentences: Sequence[str]) -> list[list[Span]]:
        """Return the entity spans of each of `sentences`."""
        encodings = self._tokenizer.encode_batch(list(sentences))
        batches: list[list[int]] = []
        for index in sorted(range(len(encodings)), key=lambda index: -len(encodings[index])):
            if (
                not batches
                or (len(batches[-1]) + 1) * len(encodings[batches[-1][0]]) > self.batch_pieces
            ):
                batches.append([])
            batches[-1].append(index)

        def predict_tag_ids(batch: list[int]) -> list[list[int]]:
            """Return the best tag id of each piece of the sentences with the indices `batch`."""
            ids = np.full((len(batch), len(encodings[batch[0]])), _PAD_ID, np.int64)
            for row, index in enumerate(batch):
                ids[row, : len(encodings[index])] = encodings[index].ids
            logits = self._compute_logits(ids, (ids != _PAD_ID).astype(np.int64))
            return logits.argmax(axis=-1).tolist()

        spans: list[list[Span]] = [[] for _ in sentences]
        for batch, rows in zip(batches, self._pool.map(predict_tag_ids, batches), strict=True):
            for index, tag_ids in zip(batch, rows, strict=True):
                spans[index] = list(self._decode_spans(encodings[index], tag_ids))
        return spans

    def _decode_spans(self, encoding: Encoding, tag_ids: list[int]) -> Iterator[Span]:
        """Yield the spans of `encoding`. Each word takes its first piece's tag in `tag_ids`."""
        start, end, label, previous_word_id = 0, 0, "", None
        for word_id, (piece_start, piece_end), tag_id in zip(
            encoding.word_ids, encoding.offsets, tag_ids, strict=False
        ):
            if word_id is None:
                continue
            tag = self._tags[tag_id]
            if word_id != previous_word_id and (tag[0] != "I" or tag[2:] != label):
                if label:
                    yield start, end, label
                start, label = piece_start, tag[2:]
            end, previous_word_id = piece_end, word_id
        if label:
            yield start, end, label
