"""Compare few-shot training on CoNLL04 from the built-in model and from the backbone."""

import random
from collections.abc import Iterator
from pathlib import Path

import polyspan
from benchmarks.common import (
    add_work_argument,
    compute_f1_percent,
    create_argument_parser,
    print_machine,
    print_table,
)
from benchmarks.protocols import create_protocol
from polyspan import TrainingOptions
from polyspan.cli.progress import StderrProgress

EPOCHS_BY_SIZE = {50: 20, 200: 10, 1000: 4}  # a size counts sentences, of which a tenth is dev


def iter_rows(
    data_directory: Path, work_directory: Path, sizes: list[int]
) -> Iterator[list[object]]:
    """Yield the test F1 for each of `sizes`, starting from the backbone and the built-in model.

    CoNLL04 is under `data_directory`. Models that exist in `work_directory` are reused.
    """
    protocol = create_protocol("conll04", data_directory)
    sentences = [
        sentence
        for split in ("train", "dev")
        for sentence in protocol.read_without_test_sentences(["en"], split)[0]
    ]
    random.Random(0).shuffle(sentences)
    for size in sizes:
        for start in (None, "builtin"):
            start_name = start or "backbone"
            model_directory = work_directory / f"few-{size}-{start_name}"
            try:
                if not model_directory.exists():
                    options = TrainingOptions(start=start, epochs=EPOCHS_BY_SIZE[size])
                    polyspan.train(
                        sentences[:size],
                        model_directory,
                        options=options,
                        progress=StderrProgress(),
                    )
            except polyspan.TrainingError:
                yield [size, start_name, "collapsed", "", ""]
                continue
            report = polyspan.evaluate(model_directory, protocol.read_split("en", "test"))
            yield [size, start_name, *map(compute_f1_percent, report.tasks.values())]


def main() -> None:
    """Print two table rows for each of --sizes."""
    parser = create_argument_parser(__doc__)
    add_work_argument(parser)
    sizes = list(EPOCHS_BY_SIZE)
    parser.add_argument("--sizes", type=int, nargs="+", choices=sizes, default=sizes)
    arguments = parser.parse_args()
    print_machine("polyspan", "torch", "onnxruntime")
    header = ["sentences", "from", "entities", "relations, end to end", "relations, gold entities"]
    print_table(header, iter_rows(arguments.data, arguments.work, arguments.sizes))


if __name__ == "__main__":
    main()
