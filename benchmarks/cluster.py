"""Compare corpus extraction on two Ray workers with local extraction on the same two cores."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polyspan
from benchmarks.common import count_words, create_argument_parser, print_machine, print_table
from benchmarks.loopback_cluster import start_two_nodes
from polyspan import Document
from polyspan.inference.extractor import Extractor

_SENTENCES_PER_DOCUMENT = 15


def build_documents(data_directory: Path, document_count: int) -> list[Document]:
    """Return `document_count` overlapping excerpts of the German news in `data_directory`."""
    lines = (data_directory / "lexical/ntrex/deu.txt").read_text("utf-8").splitlines()
    starts = (7 * index % (len(lines) - _SENTENCES_PER_DOCUMENT) for index in range(document_count))
    return [
        Document(" ".join(lines[start : start + _SENTENCES_PER_DOCUMENT]), id=index)
        for index, start in enumerate(starts)
    ]


def time_extraction(
    corpus_path: Path, output_path: Path, extractor: Extractor, ray_address: str | None = None
) -> float:
    """Return the seconds that `extractor` takes from `corpus_path` to `output_path`.

    It runs on the Ray cluster at `ray_address`, or locally if that is None.
    """
    start_time = time.perf_counter()
    polyspan.extract(corpus_path, output_path, model=extractor, ray=ray_address)
    return time.perf_counter() - start_time


def main() -> None:
    """Print the throughput of local extraction, of extraction on Ray, and of I/O alone."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--documents", type=int, default=1000)
    arguments = parser.parse_args()
    documents = build_documents(arguments.data, arguments.documents)
    word_count = count_words(documents)

    with TemporaryDirectory() as directory:
        corpus_path, local_path, warm_up_path, ray_path, copy_path = (
            Path(directory, f"{name}.jsonl")
            for name in ("corpus", "local", "warm-up", "ray", "copy")
        )
        polyspan.convert(documents, corpus_path)
        timings = {
            "local": time_extraction(corpus_path, local_path, polyspan.load(arguments.model))
        }
        with start_two_nodes() as address:
            import ray

            extractor, start_time = polyspan.load(arguments.model, threads=1), time.perf_counter()
            ray.init(address, logging_level="ERROR", log_to_driver=False)
            # These documents fill two shards, so both workers start.
            polyspan.extract(documents[:90], warm_up_path, model=extractor, ray=address)
            startup_seconds = time.perf_counter() - start_time
            timings["Ray, once started"] = time_extraction(
                corpus_path, ray_path, extractor, address
            )
            ray.shutdown()
        assert ray_path.read_bytes() == local_path.read_bytes()
        start_time = time.perf_counter()
        polyspan.convert(local_path, copy_path)
        timings["reading and writing the results alone"] = time.perf_counter() - start_time
        byte_count = local_path.stat().st_size

    print_machine("polyspan", "onnxruntime", "ray")
    print(f"{len(documents):,} documents, {word_count:,} words, {byte_count:,} bytes of results.")
    print(
        f"Joining the cluster, starting both workers and 90 documents: {startup_seconds:.0f} s.\n"
    )
    print_table(
        ["", "seconds", "words/s", "ratio"],
        (
            [name, seconds, round(word_count / seconds), timings["local"] / seconds]
            for name, seconds in timings.items()
        ),
    )


if __name__ == "__main__":
    main()
