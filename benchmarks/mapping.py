"""Time the loading of word vectors and the mapping of German onto English, and score each mapping.

Mapping times are also given as multiples of a 20,000 x 300 by 300 x 20,000 float32 matrix product.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import polyspan
from benchmarks.common import (
    add_gensim_argument,
    create_argument_parser,
    print_gensim_version,
    print_machine,
    print_table,
    run_polyspan,
    run_python,
)

GENSIM_LOAD_SCRIPT = "from gensim.models import KeyedVectors as K; K.load_word2vec_format({!r})"
POLYSPAN_LOAD_SCRIPT = "import polyspan; polyspan.read_vectors({!r})"
MAPPING_FLAGS = (
    "--method orthogonal --pairs 5000 --plain",
    "--method unsupervised --plain",
    "--method orthogonal --pairs 5000",
    "--method unsupervised",
    "--method regular --pairs 1000 --plain",
    "--method regular --pairs 1000",
)


def time_matrix_product() -> float:
    """Return the seconds of the fastest of four 20,000 x 300 by 300 x 20,000 NumPy products."""
    left = np.random.default_rng(0).random((20_000, 300), np.float32)
    right, product = left.T.copy(), np.zeros((20_000, 20_000), np.float32)
    durations = []
    for _ in range(4):
        start_time = time.perf_counter()
        np.matmul(left, right, out=product)
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def iter_loading_rows(
    text_path: Path, work_directory: Path, gensim_python: str
) -> Iterator[list[object]]:
    """Yield the seconds that each library takes to load the vector file `text_path`.

    gensim runs in `gensim_python`. The last row loads a binary copy in `work_directory`.
    """
    binary_path = work_directory / "copy.vectors"
    polyspan.write_vectors(polyspan.read_vectors(text_path), binary_path)
    gensim_seconds = None
    for name, python, script, path in (
        ("gensim, text", gensim_python, GENSIM_LOAD_SCRIPT, text_path),
        ("polyspan, text", sys.executable, POLYSPAN_LOAD_SCRIPT, text_path),
        ("polyspan, memory-mapped", sys.executable, POLYSPAN_LOAD_SCRIPT, binary_path),
    ):
        seconds = run_python("-c", script.format(str(path)), python=python).seconds
        gensim_seconds = gensim_seconds or seconds
        yield [name, seconds, gensim_seconds / seconds]


def iter_mapping_rows(
    data_directory: Path, vector_directory: Path, work_directory: Path
) -> Iterator[list[object]]:
    """Yield the time, memory and precision of each mapping of the vectors in `vector_directory`.

    The MUSE dictionaries are under `data_directory`, and the output goes to `work_directory`.
    """
    product_seconds = time_matrix_product()
    yield ["one product", product_seconds, 1, "", ""]
    train_path, test_path = (
        data_directory / f"lexical/muse/de-en.{ranks}.txt" for ranks in ("0-5000", "5000-6500")
    )
    for flags in MAPPING_FLAGS:
        result = run_polyspan(
            *("vectors", "map", vector_directory / "en.vec", vector_directory / "de.vec"),
            *flags.split(),
            *("--dictionary", train_path, "--test", test_path, "-o", work_directory / "mapped.vec"),
        )
        precision = result.output.rpartition(": ")[2].strip()
        product_count = round(result.seconds / product_seconds)
        yield [flags, result.seconds, product_count, round(result.peak_megabytes), precision]


def main() -> None:
    """Print the loading table and the mapping table."""
    parser = create_argument_parser(__doc__)
    parser.add_argument(
        "--vectors", type=Path, required=True, help="the directory with en.vec and de.vec"
    )
    add_gensim_argument(parser)
    arguments = parser.parse_args()
    print_gensim_version(arguments.gensim)
    print_machine("polyspan", "numpy", "numba")
    with tempfile.TemporaryDirectory() as directory:
        rows = iter_loading_rows(arguments.vectors / "en.vec", Path(directory), arguments.gensim)
        print_table(["loading en.vec", "seconds", "ratio"], rows)
        rows = iter_mapping_rows(arguments.data, arguments.vectors, Path(directory))
        print_table(["mapping", "seconds", "products", "peak MB", "precision at 1"], rows)


if __name__ == "__main__":
    main()
