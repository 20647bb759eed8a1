"""The interface between the extractor and a runtime that executes the network."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from polyspan.decoding.pairs import PairGroup
from polyspan.text.batches import Batch

FloatArray = NDArray[np.float32]
IntArray = NDArray[np.int64]
EncoderKey = str | None
"""Selects an encoder: a language code for generated adapters, the student's key, or None."""


class BatchingConfig(NamedTuple):
    """How an engine takes its batches."""

    worker_count: int  # batches that run concurrently
    max_pieces: int
    length_step: int = 1  # windows share a batch if their lengths round up to one multiple of this
    packed_keys: Collection[EncoderKey] = ()  # encoders that take unequal lengths at no cost


class Engine(Protocol):
    """Runs a model's encoder and heads, on ONNX Runtime or on PyTorch."""

    @property
    def batching(self) -> BatchingConfig:
        """The batch sizes and the concurrency that suit this engine."""

    def get_entity_head_weight(self, name: str) -> FloatArray:
        """Return the entity head's weight with the stored name `name`, which its decoder needs."""

    def encode(
        self, batch: Batch, encoder_key: EncoderKey, /, *, use_all_threads: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Run `batch` through the encoder `encoder_key` and the entity head.

        Returns the states [windows, words, width] and the head's output [windows, words, outputs].
        `use_all_threads` says that no other batch runs at the same time.
        """

    def classify(self, states: FloatArray, group: PairGroup) -> FloatArray:
        """Return relation logits [pairs, classes] for `group`, from its `states` [words, width]."""
