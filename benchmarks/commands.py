"""Time each command from process start to exit, on small and large inputs, with a warm cache.

Each command is a thin wrapper of the API function with its name, so the times apply to both.
"""

import lzma
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import polyspan
from benchmarks.common import (
    create_argument_parser,
    iter_sentences,
    print_machine,
    print_table,
    run_polyspan,
)
from benchmarks.protocols import get_conll_paths
from polyspan import Document


def iter_commands(
    data_directory: Path, model: str, work_directory: Path
) -> Iterator[tuple[str, list[object]]]:
    """Yield the row name and the arguments of each command to time with `model`.

    Their inputs are first written to `work_directory`, from German text in `data_directory`.
    """
    with lzma.open(data_directory / "text/de.wikipedia.txt.xz", "rt", encoding="utf-8") as file:
        prose = file.read(1_000_000)
    (work_directory / "lines.txt").write_text(prose, encoding="utf-8")
    (work_directory / "run-on.txt").write_text(
        re.sub(r"[.!?\n]", " ", prose[:300_000]), encoding="utf-8"
    )
    (large_path,) = get_conll_paths(data_directory, "de", "train")
    small_path = work_directory / "small.jsonl"
    polyspan.convert(islice(iter_sentences(polyspan.read(large_path)), 100), small_path)
    polyspan.convert([Document("Ja.")] * 20_000, work_directory / "tiny.jsonl")

    sentence = "Die Stadt Bremen hat am Montag mit Anna Lind über den Hafen gesprochen."
    extract = ["extract", "-m", model, "-o", work_directory / "out.jsonl", "-i"]
    yield "`--help`", ["--help"]
    yield "`extract`, one sentence, built-in model", ["extract", sentence]
    yield "`extract`, one sentence", ["extract", "-m", model, sentence]
    yield (
        "`extract`, 1 MB of Wikipedia by lines",
        [*extract, work_directory / "lines.txt", "--from", "lines"],
    )
    yield "`extract`, 300 kB with no full stop", [*extract, work_directory / "run-on.txt"]
    yield "`extract`, 20,000 one-word documents", [*extract, work_directory / "tiny.jsonl"]
    for size, path in (("100 sentences", small_path), ("207,000 words", large_path)):
        yield f"`convert`, {size}", ["convert", path, work_directory / "copy.jsonl", "--overwrite"]
        yield f"`inspect`, {size}", ["inspect", path]
        yield f"`score`, {size}", ["score", path, path]
    evaluate = ["evaluate", "-m", model, "--report", work_directory / "report.html"]
    yield "`evaluate --report`, 100 sentences", [*evaluate, small_path]
    yield (
        "`evaluate --report`, 51,000 words",
        [*evaluate, *get_conll_paths(data_directory, "de", "dev")],
    )
    yield "`export`", ["export", model, "-o", work_directory / "exported"]
    yield "`languages align`", ["languages", "align", sentence, "Bremen met Anna Lind."]
    trained, adapted = work_directory / "trained", work_directory / "adapted"
    yield "`train`, 100 sentences, 3 epochs", ["train", small_path, "--epochs", 3, "-o", trained]
    yield "`adapt`, 100 sentences", ["adapt", trained, small_path, "-o", adapted]


def main() -> None:
    """Print the time and peak memory of each command that --only selects."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("--model", required=True, help="a model that is adapted to German")
    parser.add_argument("--only", default="", help="run only the rows matching this regex")
    arguments = parser.parse_args()
    for model in (None, arguments.model):
        polyspan.load(model)

    def iter_rows(work_directory: Path) -> Iterator[list[object]]:
        for name, command in iter_commands(arguments.data, arguments.model, work_directory):
            if re.search(arguments.only, name):
                result = run_polyspan(*command)
                yield [name, result.seconds, round(result.peak_megabytes)]

    print_machine("polyspan", "onnxruntime", "torch")
    with TemporaryDirectory() as directory:
        print_table(["", "seconds", "peak MB"], iter_rows(Path(directory)))


if __name__ == "__main__":
    main()
