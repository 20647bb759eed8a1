"""Helpers that the benchmarks share: arguments, subprocess timing, scoring and Markdown tables."""

import argparse
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from polyspan import Document
from polyspan.core.threads import count_cores
from polyspan.scoring.counts import TaskScores
from polyspan.text.segmentation import split_into_sentence_documents

# A child inherits its parent's peak memory, so a small launcher process starts the measured one.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessResult(NamedTuple):
    """The wall-clock time, peak resident memory and standard output of a finished process."""

    seconds: float
    peak_megabytes: float
    output: str


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the help text `description` and the required option --data."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, required=True, help="the data directory (see docs/benchmarks.md)"
    )
    return parser


def add_work_argument(parser: argparse.ArgumentParser) -> None:
    """Add the required option --work, the directory for trained models, to `parser`."""
    parser.add_argument("--work", type=Path, required=True, help="the directory for trained models")


def add_gensim_argument(parser: argparse.ArgumentParser) -> None:
    """Add the required option --gensim, a separate Python interpreter, to `parser`.

    gensim 4.4 does not build on Python 3.14.
    """
    parser.add_argument(
        "--gensim", required=True, metavar="PYTHON", help="a Python interpreter that has gensim"
    )


def run_python(*arguments: object, python: str = sys.executable) -> ProcessResult:
    """Run the interpreter `python` with `arguments`, and measure it from start to exit.

    The peak memory is correct only on Linux, where `ru_maxrss` is in kibibytes.
    """
    command = [python, "-c", _LAUNCHER_SCRIPT, *map(str, arguments)]
    *output_lines, measurements = subprocess.check_output(command, text=True).splitlines()
    seconds, kibibytes = map(float, measurements.split())
    return ProcessResult(seconds, kibibytes * 1024 / 1e6, "\n".join(output_lines))


def run_polyspan(*arguments: object) -> ProcessResult:
    """Run the polyspan command with `arguments` in a new process, and measure it."""
    return run_python("-m", "polyspan", *arguments)


def iter_sentences(documents: Iterable[Document]) -> Iterator[Document]:
    """Yield each sentence of `documents` as a separate document."""
    for document in documents:
        yield from split_into_sentence_documents(document)


def count_words(documents: Iterable[Document]) -> int:
    """Return the number of whitespace-separated words in `documents`."""
    return sum(len(document.text.split()) for document in documents)


def compute_f1_percent(scores: TaskScores, *, macro: bool = False) -> float:
    """Return the micro F1 of `scores` as a percentage, or the macro F1 if `macro` is true.

    As in published results, a predicted label that the gold data never uses is a false positive.
    """
    if macro:
        return 100 * fmean([counts.f1 for counts in scores.by_label.values()] or [0.0])
    return 100 * scores.micro_all_labels.f1


def print_gensim_version(python: str) -> None:
    """Print the versions of gensim and of Python in the interpreter `python`."""
    code = "import gensim, sys; print('gensim', gensim.__version__, 'on', sys.version.split()[0])"
    print(run_python("-c", code, python=python).output)


def print_machine(*packages: str) -> None:
    """Print the core count, the CPU model, and the versions of Python and of `packages`."""
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    cpu = match[1] if match else platform.processor()
    print(f"{count_cores()} cores of {cpu}; Python {platform.python_version()}, {versions}\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `header` and `rows` as a Markdown table, row by row, with two decimals for floats."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
