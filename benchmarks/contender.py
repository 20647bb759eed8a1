"""Run one system of the speed benchmark in a separate process. The argument is a JSON task file.

The process prints "ready" as soon as it has its first result, and then its measurements as JSON.
It imports only the libraries of that system, so that start-up time and memory are comparable.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

Record = dict[str, Any]  # "text", and "sentences" as (start, end) character offsets
Span = tuple[int, int, str]  # start character, end character, label
Predictor = Callable[[Sequence[Record]], list[list[Span]]]
_BATCH_PIECE_CHOICES = (256, 512, 1024)


def predict_by_sentence(
    tag_sentences: Callable[[list[str]], list[list[Span]]], records: Sequence[Record]
) -> list[list[Span]]:
    """Return the spans that `tag_sentences` finds in `records`, with document-level offsets.

    This gives gold sentence boundaries, at no cost, to a system without a sentence splitter.
    """
    sentences = [
        record["text"][start:end] for record in records for start, end in record["sentences"]
    ]
    sentence_spans = iter(tag_sentences(sentences))
    return [
        [
            (offset + start, offset + end, label)
            for offset, _ in record["sentences"]
            for start, end, label in next(sentence_spans)
        ]
        for record in records
    ]


class Contender:
    """An NER system under test. Subclasses take a model name or path and a core count."""

    def __call__(self, records: Sequence[Record]) -> list[list[Span]]:
        """Return the entity spans of each of `records`."""
        raise NotImplementedError

    def warm_up(self, records: Sequence[Record]) -> None:
        """Process `records` before any timing, and tune the system's settings if it has any."""
        self(records)

    def create_latency_predictor(self) -> Predictor:
        """Return the configuration of this system that is fastest for a single sentence."""
        return self


class PolyspanContender(Contender):
    """The polyspan model `model` with default settings, which use all cores."""

    def __init__(self, model: str, core_count: int) -> None:
        import polyspan

        self._extractor = polyspan.load(model)

    def __call__(self, records: Sequence[Record]) -> list[list[Span]]:
        return [
            [(entity.start, entity.end, entity.label) for entity in document.entities or ()]
            for document in self._extractor.pipe(record["text"] for record in records)
        ]


class SpacyContender(Contender):
    """The spaCy pipeline `model`, with `core_count` processes."""

    def __init__(self, model: str, core_count: int) -> None:
        import spacy

        self._nlp, self._core_count = spacy.load(model), core_count

    def __call__(self, records: Sequence[Record]) -> list[list[Span]]:
        process_count = self._core_count if len(records) > 1 else 1
        batch_size = max(1, len(records) // (4 * process_count))
        texts = (record["text"] for record in records)
        docs = self._nlp.pipe(texts, n_process=process_count, batch_size=batch_size)
        return [[(ent.start_char, ent.end_char, ent.label_) for ent in doc.ents] for doc in docs]


class PipelineContender(Contender):
    """The transformers NER pipeline for `model`. `optimized` selects bfloat16 and batching."""

    def __init__(self, model: str, core_count: int, *, optimized: bool) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        dtype = "bfloat16" if optimized else "float32"
        self._batch_size = 32 if optimized else 1
        self._pipeline = transformers.pipeline(
            "ner", model, aggregation_strategy="first", dtype=dtype, device="cpu"
        )

    def __call__(self, records: Sequence[Record]) -> list[list[Span]]:
        return predict_by_sentence(self._tag_sentences, records)

    def _tag_sentences(self, sentences: list[str]) -> list[list[Span]]:
        """Return the spans of each of `sentences`, which are processed in order of length."""
        order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        outputs = self._pipeline([sentences[index] for index in order], batch_size=self._batch_size)
        entities_by_index = dict(zip(order, outputs, strict=True))
        return [
            [
                (entity["start"], entity["end"], entity["entity_group"])
                for entity in entities_by_index[index]
            ]
            for index in range(len(sentences))
        ]


class EngineContender(Contender):
    """The tagger in the directory `model` on the int8 `engine`, with `core_count` workers."""

    def __init__(self, model: str, core_count: int, *, engine: str) -> None:
        self._directory, self._core_count, self._engine = Path(model), core_count, engine
        self._tagger = self._create_tagger(core_count, 1)

    def __call__(self, records: Sequence[Record]) -> list[list[Span]]:
        return predict_by_sentence(self._tagger, records)

    def warm_up(self, records: Sequence[Record]) -> None:
        """Select the batch size that processes `records` fastest."""

        def time_batch_size(batch_pieces: int) -> float:
            self._tagger.batch_pieces = batch_pieces
            return time_prediction(self, records)[0]

        self(records[:20])
        self._tagger.batch_pieces = min(_BATCH_PIECE_CHOICES, key=time_batch_size)

    def create_latency_predictor(self) -> Predictor:
        """Return a predictor with a single worker that uses all cores."""
        return partial(predict_by_sentence, self._create_tagger(1, self._core_count))

    def _create_tagger(self, worker_count: int, thread_count: int) -> Any:
        """Return a Tagger with `worker_count` workers of `thread_count` threads each."""
        from benchmarks.peers.engines import ENGINE_LOADERS
        from benchmarks.peers.tagging import Tagger

        compute_logits = ENGINE_LOADERS[self._engine](self._directory, worker_count, thread_count)
        return Tagger(self._directory, compute_logits, worker_count, _BATCH_PIECE_CHOICES[0])


CONTENDER_TYPES: dict[str, Callable[[str, int], Contender]] = {
    "polyspan": PolyspanContender,
    "spacy": SpacyContender,
    "pipeline": partial(PipelineContender, optimized=False),
    "pipeline-bf16": partial(PipelineContender, optimized=True),
    "onnxruntime": partial(EngineContender, engine="onnx_runtime"),
    "ctranslate2": partial(EngineContender, engine="ctranslate2"),
    "openvino": partial(EngineContender, engine="openvino"),
}


def time_prediction(
    predict: Predictor, records: Sequence[Record]
) -> tuple[float, list[list[Span]]]:
    """Return the seconds that `predict` takes on `records`, and its spans."""
    start_time = time.perf_counter()
    spans = predict(records)
    return time.perf_counter() - start_time, spans


def run_task(task: dict[str, Any]) -> None:
    """Print the throughput, peak memory and latency of the contender that `task` describes.

    `task` has "kind", "model", "cores", the "warm_up" records, and named "sets" of records.
    Without any set, the process exits after its first result.
    """
    contender = CONTENDER_TYPES[task["kind"]](task["model"], task["cores"])
    warm_up_records = task["warm_up"]
    contender(warm_up_records[:1])
    print("ready", flush=True)
    if not task["sets"]:
        return
    contender.warm_up(warm_up_records)
    results = {name: time_prediction(contender, records) for name, records in task["sets"].items()}
    # getrusage would include the peak that this process inherits from its parent.
    megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1.024e-3
    predict = contender.create_latency_predictor()
    latency = statistics.median(
        time_prediction(predict, [record])[0] for record in warm_up_records[:40]
    )
    print(json.dumps({"sets": results, "megabytes": megabytes, "latency": latency}))


if __name__ == "__main__":
    run_task(json.loads(Path(sys.argv[1]).read_text()))
