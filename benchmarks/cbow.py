"""Compare `polyspan vectors train` with gensim's CBOW, each timed from process start to exit.

gensim gets its fastest input, a file that is already tokenized into polyspan's words, and that
tokenization is not timed. polyspan reads the raw text. Both use all cores, and gensim has the
hyperparameters of polyspan's standard CBOW.
"""

import lzma
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import polyspan
from benchmarks.common import (
    ProcessResult,
    add_gensim_argument,
    create_argument_parser,
    print_gensim_version,
    print_machine,
    print_table,
    run_polyspan,
    run_python,
)
from polyspan import CbowOptions, Progress
from polyspan.core.threads import count_cores
from polyspan.vectors.cbow.encoded_corpus import LINE_END_ID, encode_corpus

GENSIM_SCRIPT = """
import sys
from gensim.models import Word2Vec
text, output, sample, alpha, workers = sys.argv[1:]
model = Word2Vec(corpus_file=text, vector_size=300, window=5, negative=5, min_count=5, epochs=5,
                 sample=float(sample), alpha=float(alpha), workers=int(workers))
model.wv.save_word2vec_format(output, binary=True)
"""
SIMILARITY_FILES = {
    "en": ("en/wordsim353.tsv", "en/simlex999.txt", "en/men.tsv"),
    "de": ("leviant/de-ws353.tsv", "leviant/de-simlex.tsv"),
}
ANALOGY_FILES = {"en": ("en/questions-words.txt",), "de": ()}


def write_tokenized_text(raw_path: Path, tokenized_path: Path) -> int:
    """Write the words of `raw_path` to `tokenized_path`, space-separated. Return their number."""
    with tempfile.TemporaryFile() as id_file, raw_path.open(encoding="utf-8") as lines:
        corpus = encode_corpus(lines, id_file, Progress(), lower_case=False)
        text_by_id = np.empty(len(corpus.counts), object)
        text_by_id[list(corpus.words.values())] = [f"{word} " for word in corpus.words]
        text_by_id[LINE_END_ID] = "\n"
        id_file.seek(0)
        text = "".join(text_by_id[np.frombuffer(id_file.read(), np.int32)])
    tokenized_path.write_text(text.replace("\n\n", "\n"), encoding="utf-8")
    return int(corpus.counts[1:].sum())


def run_trainers(
    raw_path: Path, tokenized_path: Path, output_path: Path, gensim_python: str
) -> Iterator[tuple[str, ProcessResult]]:
    """Yield each trainer's name and measurements after it has written vectors to `output_path`.

    gensim runs in `gensim_python` on `tokenized_path`, and polyspan runs on `raw_path`.
    """
    learning_rate = CbowOptions(architecture="standard").initial_learning_rate
    arguments = tokenized_path, output_path, CbowOptions.subsampling, learning_rate, count_cores()
    yield "gensim", run_python("-c", GENSIM_SCRIPT, *arguments, python=gensim_python)
    command = "vectors", "train", raw_path, "-o", output_path
    for architecture in ("standard", "positional"):
        yield architecture, run_polyspan(*command, "--architecture", architecture)


def iter_rows(
    data_directory: Path, language: str, work_directory: Path, gensim_python: str
) -> Iterator[list[object]]:
    """Yield each trainer's time, memory and intrinsic scores on the Wikipedia text of `language`.

    The text is under `data_directory`, `work_directory` takes temporary files, and `gensim_python`
    is an interpreter that has gensim.
    """
    raw_path, tokenized_path, output_path = (
        work_directory / name for name in ("raw.txt", "tokenized.txt", "vectors.bin")
    )
    compressed_text = (data_directory / f"text/{language}.wikipedia.txt.xz").read_bytes()
    raw_path.write_bytes(lzma.decompress(compressed_text))
    word_count = write_tokenized_text(raw_path, tokenized_path)
    polyspan.train_vectors([polyspan.Document("compile the kernels " * 9)], output_path)
    test_directory, gensim_seconds = data_directory / "lexical/wordsim", None
    for name, result in run_trainers(raw_path, tokenized_path, output_path, gensim_python):
        gensim_seconds = gensim_seconds or result.seconds
        scores = polyspan.evaluate_vectors(
            output_path,
            similarity=[test_directory / file for file in SIMILARITY_FILES[language]],
            analogies=[test_directory / file for file in ANALOGY_FILES[language]],
        )
        yield [
            name,
            result.seconds,
            CbowOptions.epochs * word_count / result.seconds / 1e6,
            gensim_seconds / result.seconds,
            round(result.peak_megabytes),
            *(f"{score.value:.3f}" for score in scores.values()),
        ]


def main() -> None:
    """Print the comparison table for --language."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("--language", choices=SIMILARITY_FILES, default="en")
    add_gensim_argument(parser)
    arguments = parser.parse_args()
    print_gensim_version(arguments.gensim)
    print_machine("polyspan", "numba")
    test_files = SIMILARITY_FILES[arguments.language] + ANALOGY_FILES[arguments.language]
    test_names = [Path(file).stem for file in test_files]
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            ["CBOW", "seconds", "million words/s", "ratio", "peak MB", *test_names],
            iter_rows(arguments.data, arguments.language, Path(directory), arguments.gensim),
        )


if __name__ == "__main__":
    main()
