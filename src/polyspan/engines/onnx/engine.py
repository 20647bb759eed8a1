"""The engine that runs a saved model's graphs on ONNX Runtime."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from polyspan.decoding.pairs import PairGroup
from polyspan.decoding.relations import BuildInputs
from polyspan.engines.onnx.embedding_table import EmbeddingTable
from polyspan.engines.protocol import BatchingConfig, EncoderKey, FloatArray
from polyspan.storage.saved_model import STUDENT_ENCODER_KEY
from polyspan.text.batches import Batch

_MAX_OPEN_ENCODERS = 4  # with generated adapters each language has a session of about 100 MB
_BATCH_PIECES = 512  # larger batches are no faster


def open_session(graph: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    """Open a CPU session with `threads` threads for the ONNX model file or bytes `graph`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it would keep an allocation plan for every input shape
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def build_encoder_inputs(batch: Batch, table: EmbeddingTable) -> dict[str, NDArray[Any]]:
    """Return an encoder graph's inputs by stored name, with `batch`'s ids looked up in `table`."""
    return {
        "vectors": table[batch.ids],
        "piece_counts": batch.piece_counts,
        "pooling": batch.pooling,
        "word_counts": batch.word_counts,
    }


class OnnxEngine:
    """Runs concurrent batches on one thread each, and a single batch on all `threads`.

    `table` holds the input embeddings, and `get_encoder_path` returns an encoder's compiled graph.
    `relation_graph_path` is the relation head's, if any, which takes `build_relation_inputs`.
    """

    def __init__(
        self,
        *,
        table: EmbeddingTable,
        get_encoder_path: Callable[[EncoderKey], Path],
        load_tensor: Callable[[str], FloatArray],
        relation_graph_path: Path | None,
        build_relation_inputs: BuildInputs,
        threads: int,
    ) -> None:
        """Open the relation head's session, if any. Encoder sessions open on first use."""
        # No padding: it changes the summation order in a softmax, int8 rounding magnifies that
        # last bit, and a result would then depend on its batch.
        self.batching = BatchingConfig(threads, _BATCH_PIECES, packed_keys=[STUDENT_ENCODER_KEY])
        self._table = table
        self._load_tensor = load_tensor
        # A session's thread count is fixed, and most programs need only one of the two counts.
        self._get_encoder_session = lru_cache(_MAX_OPEN_ENCODERS)(
            lambda key, threads, process_id: open_session(get_encoder_path(key), threads)
        )
        self._session_lock = threading.Lock()
        self._relation_session = (
            open_session(relation_graph_path, 1) if relation_graph_path else None
        )
        self._build_relation_inputs = build_relation_inputs

    def get_entity_head_weight(self, name: str) -> FloatArray:
        """Load the entity head's weight `name` from the saved model."""
        return self._load_tensor(f"entities.{name}")

    def encode(
        self, batch: Batch, encoder_key: EncoderKey, *, use_all_threads: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Run the encoder `encoder_key` on `batch`, on one thread unless `use_all_threads`.

        Returns word states [windows, words, width] and entity scores [windows, words, outputs].
        """
        threads = self.batching.worker_count if use_all_threads else 1
        with self._session_lock:
            # A forked process needs new sessions, since it has none of its parent's threads.
            session = self._get_encoder_session(encoder_key, threads, os.getpid())
        states, entity_scores = session.run(None, build_encoder_inputs(batch, self._table))
        return states, entity_scores

    def classify(self, states: FloatArray, group: PairGroup) -> FloatArray:
        """Return relation logits [pairs, classes] for `group`, from its `states` [words, width]."""
        assert self._relation_session is not None
        inputs = self._build_relation_inputs(states, group)
        logits: FloatArray = self._relation_session.run(None, inputs)[0]
        return logits
