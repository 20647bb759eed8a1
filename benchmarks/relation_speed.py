"""Time relation extraction on CrossRE against NER alone, and against an encoder pass per pair.

The baseline is the fastest 12-layer engine of the speed benchmark. It gets the gold entities and
encodes each pair with entity markers. It spends no time on NER or on a relation classifier.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import polyspan
from benchmarks.ablation import create_ablated_extractor
from benchmarks.common import (
    add_work_argument,
    count_words,
    create_argument_parser,
    print_machine,
    print_table,
)
from benchmarks.peers.engines import ENGINE_LOADERS
from benchmarks.peers.tagging import Tagger
from benchmarks.protocols import create_protocol
from benchmarks.training_speed import train_baseline
from polyspan import Document, ModelConfig, TrainingOptions
from polyspan.core.threads import count_cores
from polyspan.inference.extractor import Extractor

_BASELINE_STRIDE = 10  # the baseline is timed on every tenth sentence


def mark_entity_pairs(document: Document) -> list[str]:
    """Return a copy of the text of `document` for each entity pair, with markers around both."""
    text, entities = document.text, sorted(document.entities or (), key=lambda entity: entity.start)
    return [
        f"{text[: first.start]}* {first.text} *{text[first.end : second.start]}"
        f"# {second.text} #{text[second.end :]}"
        for first, second in combinations(entities, 2)
    ]


def run_baseline(tagger: Tagger, documents: list[Document]) -> None:
    """Run one forward pass of `tagger` for each entity pair of `documents`."""
    tagger([text for document in documents for text in mark_entity_pairs(document)])


def run_extractor(extractor: Extractor, documents: list[Document]) -> None:
    """Run `extractor` on the raw text of `documents`, and discard its predictions."""
    list(extractor.pipe(document.text for document in documents))


def measure_throughput(
    process: Callable[[list[Document]], None], documents: list[Document]
) -> float:
    """Return the words per second of calling `process` on `documents`."""
    start_time = time.perf_counter()
    process(documents)
    return count_words(documents) / (time.perf_counter() - start_time)


def main() -> None:
    """Train any missing model, and print the throughput of the baseline and of polyspan."""
    parser = create_argument_parser(__doc__)
    add_work_argument(parser)
    parser.add_argument("--language", default="de")
    parser.add_argument("--engine", default="openvino", help="the baseline's inference engine")
    arguments = parser.parse_args()

    protocol = create_protocol("crossre", arguments.data)
    model_directory = arguments.work / f"crossre-{Path(ModelConfig.backbone).name}-0"
    protocol.train_model(model_directory, TrainingOptions())
    documents = list(protocol.read_split(arguments.language, "test"))[::8]

    baseline_directory, core_count = train_baseline(arguments.data, arguments.work), count_cores()
    compute_logits = ENGINE_LOADERS[arguments.engine](baseline_directory, core_count, 1)
    tagger = Tagger(baseline_directory, compute_logits, core_count, 512)
    tagger([document.text for document in documents[:20]])
    baseline_rate = measure_throughput(partial(run_baseline, tagger), documents[::_BASELINE_STRIDE])

    extractor = polyspan.load(model_directory)
    entity_extractor = create_ablated_extractor(model_directory, extractor, disable_relations=True)
    runs = [partial(run_extractor, model) for model in (entity_extractor, extractor)]
    rounds = [[measure_throughput(run, documents) for run in runs] for _ in range(3)]
    entity_rate, joint_rate = map(statistics.median, zip(*rounds, strict=True))
    added_time, speedup = f"{entity_rate / joint_rate - 1:.0%}", joint_rate / baseline_rate
    print_machine("polyspan", "onnxruntime", arguments.engine)
    print_table(
        ["", "words/s, entities", "with relations", "time added", "ratio"],
        [
            ["one pass for each pair", "", round(baseline_rate), "", 1.0],
            ["polyspan", round(entity_rate), round(joint_rate), added_time, speedup],
        ],
    )


if __name__ == "__main__":
    main()
