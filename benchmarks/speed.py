"""Compare the NER throughput of polyspan's three model sizes and of the baselines, from raw text.

Models in --work are reused, and missing ones are trained first. Each contender runs in a separate
process, on the same texts.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import harmonic_mean, median

import numpy as np
from tokenizers import Tokenizer

from benchmarks.common import (
    add_work_argument,
    count_words,
    create_argument_parser,
    iter_sentences,
    print_machine,
    print_table,
)
from benchmarks.contender import Record, Span
from benchmarks.protocols import Protocol, create_protocol
from benchmarks.training_speed import train_baseline
from polyspan import Document, ModelConfig, TrainingOptions
from polyspan.core.threads import count_cores
from polyspan.storage.saved_model import STUDENT_WEIGHTS_FILE, load_saved_model

# Row name -> a key of contender.CONTENDER_TYPES. All of them run the same 12-layer tagger.
BASELINES = {
    "transformers pipeline, as it comes": "pipeline",
    "the same in bf16, sorted": "pipeline-bf16",
    "ONNX Runtime, fused int8": "onnxruntime",
    "OpenVINO, int8": "openvino",
    "CTranslate2, int8": "ctranslate2",
}
_SLOW_PIPELINE_DIVISOR = 8  # the default pipeline is timed on an eighth of each set, with no F1
_BASE_MATMUL_WEIGHT_COUNT = 12 * 12 * 768**2  # 12 layers of 12 * hidden_width**2 weights

TextSets = dict[str, list[Document]]


@dataclass
class Measurement:
    """The speed, accuracy and memory use of one contender."""

    rates: dict[str, float]  # words per second, by the name of the text set
    f1: float | None  # in %
    startup_seconds: float
    peak_megabytes: float
    latency_seconds: float


def take_words(documents: Iterable[Document], word_count: int) -> Iterator[Document]:
    """Yield `documents` up to and including the one that reaches `word_count` words in total."""
    for document in documents:
        yield document
        if (word_count := word_count - count_words([document])) <= 0:
            return


def build_text_sets(protocol: Protocol, word_count: int) -> TextSets:
    """Return five sets of `word_count` words each: three of the CoNLL `protocol`, two of NTREX."""

    def read_news_backwards(language: str) -> Iterator[Document]:
        path = protocol.data_directory / f"lexical/ntrex/{language}.txt"
        return map(Document, reversed(path.read_text("utf-8").splitlines()))

    sources = {
        "de": iter_sentences(protocol.read_split("de", "test")),
        "es": iter_sentences(protocol.read_split("es", "test")),
        "nl documents": protocol.read_split("nl", "test"),
        "de news": read_news_backwards("deu"),
        "ru news": read_news_backwards("rus"),
    }
    return {name: list(take_words(documents, word_count)) for name, documents in sources.items()}


def build_records(documents: Sequence[Document]) -> list[Record]:
    """Return the text and sentence spans of `documents`, in a form that JSON can encode."""
    return [
        {"text": document.text, "sentences": document.sentences or [(0, len(document.text))]}
        for document in documents
    ]


def compute_span_f1(predictions: Iterable[tuple[Document, list[Span]]]) -> float:
    """Return the exact-match micro F1 in % over the (gold document, spans) pairs `predictions`.

    Unannotated documents are skipped, and leading whitespace in a predicted span is ignored.
    """
    match_count = span_count = 0
    for document, spans in predictions:
        if document.entities is not None:
            gold = {(entity.start, entity.end, entity.label) for entity in document.entities}
            predicted = {
                (end - len(document.text[start:end].lstrip()), end, label)
                for start, end, label in spans
            }
            match_count += len(gold & predicted)
            span_count += len(gold) + len(predicted)
    return 200 * match_count / span_count


def measure_contender(
    kind: str,
    model: object,
    text_sets: TextSets,
    warm_up: list[Document],
    work_directory: Path,
    *,
    is_cached: bool = False,
) -> Measurement:
    """Measure the contender `kind` with `model` on `text_sets`, after the documents `warm_up`.

    The task file goes to `work_directory`. Unless `is_cached`, an untimed run fills the cache.
    """
    is_slow = kind == "pipeline"
    if is_slow:
        text_sets = {
            name: list(take_words(documents, count_words(documents) // _SLOW_PIPELINE_DIVISOR))
            for name, documents in text_sets.items()
        }
        warm_up = warm_up[:40]

    def run_process(timed_sets: TextSets) -> tuple[float, str]:
        """Return the seconds until the first result, and the output for `timed_sets`."""
        task = {
            "kind": kind,
            "model": str(model),
            "cores": count_cores(),
            "warm_up": build_records(warm_up),
            "sets": {name: build_records(documents) for name, documents in timed_sets.items()},
        }
        (task_path := work_directory / "task.json").write_text(json.dumps(task))
        command = [sys.executable, "-m", "benchmarks.contender", str(task_path)]
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            assert child.stdout and "ready\n" in child.stdout
            return time.perf_counter() - start_time, child.stdout.read()

    if not is_cached:
        run_process({})
    startup_seconds, output = run_process(text_sets)
    report = json.loads(output)
    rates: dict[str, float] = {}
    predictions: list[tuple[Document, list[Span]]] = []
    for name, (seconds, spans) in report["sets"].items():
        rates[name] = count_words(text_sets[name]) / seconds
        predictions += zip(text_sets[name], spans, strict=True)
    f1 = None if is_slow else compute_span_f1(predictions)
    return Measurement(rates, f1, startup_seconds, report["megabytes"], report["latency"])


def measure_int8_peak() -> float:
    """Return the peak int8 operations per second, from a matrix product that fits in CPU cache."""
    import onnx.parser
    import onnxruntime

    rows, width, repeat_count = 256, 768, 1500
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> '
        f"peak (uint8[{rows}, {width}] a) => (int32[{rows}, {width}] c) {{c = MatMulInteger(a, b)}}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((width, width), "i1"), "b"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    inputs, core_count = {"a": np.ones((rows, width), np.uint8)}, count_cores()

    def run_products(_: int) -> None:
        for _ in range(repeat_count):
            session.run(None, inputs)

    start_time = time.perf_counter()
    with ThreadPoolExecutor(core_count) as pool:
        list(pool.map(run_products, range(core_count)))
    return 2 * rows * width**2 * repeat_count * core_count / (time.perf_counter() - start_time)


def count_matmul_weights(model_directory: Path) -> int:
    """Return the multiply-adds per piece in the encoder of `model_directory`, or in its student.

    Adapters are not counted as useful work.
    """
    saved_model = load_saved_model(model_directory)
    if not saved_model.manifest.student:
        return _BASE_MATMUL_WEIGHT_COUNT
    return sum(
        tensor.size
        for name, tensor in saved_model.load_weights(STUDENT_WEIGHTS_FILE).items()
        if ".blocks." in name and name.endswith("weight") and tensor.ndim > 1
    )


def plot_f1_against_speed(results: dict[str, Measurement], text_sets: TextSets, path: Path) -> None:
    """Plot the F1 of `results` against their mean speed on the annotated `text_sets` to `path`."""
    from matplotlib.figure import Figure

    scored_sets = [name for name, texts in text_sets.items() if texts[0].entities is not None]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, result in results.items():
        if result.f1:
            mean_rate = harmonic_mean([result.rates[set_name] for set_name in scored_sets])
            label = name.replace("the same in", "transformers pipeline,")
            axes.plot(
                mean_rate, result.f1, "o" if name.startswith("polyspan") else "s", label=label
            )
    axes.set(xscale="log", xlabel="words per second", ylabel="F1 on German, Spanish and Dutch")
    axes.legend(fontsize="small")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def print_results(results: dict[str, Measurement], set_names: Sequence[str]) -> None:
    """Print the throughput of `results` on each of `set_names`, and their other measurements."""
    best_rates = {
        set_name: max(results[baseline].rates[set_name] for baseline in BASELINES)
        for set_name in set_names
    }
    throughput_rows, summary_rows = [], []
    for name, result in results.items():
        cells = (
            f"{rate:,.0f} ({rate / best_rates[set_name]:.2f})"
            for set_name, rate in result.rates.items()
        )
        throughput_rows.append([name, *cells])
        latency, megabytes = f"{1000 * result.latency_seconds:.1f}", round(result.peak_megabytes)
        summary_rows.append([name, result.f1 or "", result.startup_seconds, latency, megabytes])
    print("Words per second, and the ratio to the fastest 12-layer peer on the same set:\n")
    print_table(["", *set_names], throughput_rows)
    print_table(["", "F1", "first result, s", "one sentence, ms", "peak MB"], summary_rows)


def main() -> None:
    """Train any missing model, measure every contender, and print the tables."""
    parser = create_argument_parser(__doc__)
    add_work_argument(parser)
    parser.add_argument("--words", type=int, default=15_000, help="the size of each text set")
    parser.add_argument("--spacy", default="xx_ent_wiki_sm", help="a spaCy model name or directory")
    parser.add_argument("--plot", type=Path, help="write a plot of F1 against speed to this file")
    arguments = parser.parse_args()

    protocol, work_directory = create_protocol("conll", arguments.data), arguments.work
    english_model = work_directory / f"conll-{Path(ModelConfig.backbone).name}-0"
    protocol.train_model(english_model, TrainingOptions())
    students = {
        "polyspan, `adapt`": protocol.adapt_to_all_targets(english_model, "fast"),
        "polyspan, `adapt --small`": protocol.adapt_to_all_targets(english_model, "small"),
    }
    polyspan_models = {"polyspan, before `adapt`": english_model} | students
    baseline_directory = train_baseline(arguments.data, work_directory)
    contenders = {name: (kind, baseline_directory) for name, kind in BASELINES.items()}
    contenders["spaCy, xx_ent_wiki_sm"] = ("spacy", arguments.spacy)
    contenders |= {name: ("polyspan", model) for name, model in polyspan_models.items()}

    text_sets = build_text_sets(protocol, arguments.words)
    # The Russian sentence makes polyspan load the teacher before the first timing.
    warm_up = [
        *islice(iter_sentences(protocol.read_split("de", "dev")), 250),
        Document("Вчера в Казани открылась новая школа."),
    ]
    results = {
        name: measure_contender(kind, model, text_sets, warm_up, work_directory)
        for name, (kind, model) in contenders.items()
    }
    # CPU speed varies over time, so the main ratios use the medians of three interleaved runs.
    fastest_baseline = max(BASELINES, key=lambda name: sum(results[name].rates.values()))
    runs_by_name = {name: [results[name]] for name in (fastest_baseline, *students)}
    for _ in range(2):
        for name, runs in runs_by_name.items():
            kind, model = contenders[name]
            runs.append(
                measure_contender(kind, model, text_sets, warm_up, work_directory, is_cached=True)
            )
    for name, runs in runs_by_name.items():
        results[name].rates = {key: median(run.rates[key] for run in runs) for key in text_sets}

    print_machine(
        *("polyspan", "onnxruntime", "openvino", "ctranslate2", "torch", "transformers", "spacy")
    )
    print_results(results, list(text_sets))
    tokenizer = Tokenizer.from_file(str(baseline_directory / "tokenizer.json"))
    piece_count = sum(len(tokenizer.encode(document.text)) for document in text_sets["de"])
    peak_rate = measure_int8_peak()
    print(f"The int8 peak is {peak_rate / 1e9:,.0f} GOP/s. Shares of it, from raw text, on de:\n")
    for name, model in polyspan_models.items():
        pieces_per_second = results[name].rates["de"] * piece_count / count_words(text_sets["de"])
        print(f"- {name}: {2 * count_matmul_weights(model) * pieces_per_second / peak_rate:.0%}")
    if arguments.plot:
        plot_f1_against_speed(results, text_sets, arguments.plot)


if __name__ == "__main__":
    main()
