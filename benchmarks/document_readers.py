"""CPU time and peak memory of each document reader, at 1 and 10 times a usual size."""

import argparse
import resource
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polyspan
from benchmarks.common import print_table
from tests.document_files import (
    build_docx,
    build_paragraph,
    build_pdf,
    build_xlsx,
    build_zip,
    draw_lines,
)

USUAL_PAGE_COUNT = 50
PARAGRAPHS_PER_PAGE = 8
SENTENCES = (
    "Nora Whitlock was born in Leeds and moved to New York, where the Royal Bank of Scotland "
    "employed her until Owen Tolhurst founded Tolhurst Marine Engineering in the north of France. "
) * 2


def build_paged_pdf(paragraphs: list[str]) -> bytes:
    """Return a PDF of `paragraphs`, with PARAGRAPHS_PER_PAGE on each page."""
    blocks = [
        draw_lines(textwrap.wrap(text, 78), y=740 - 84 * (index % PARAGRAPHS_PER_PAGE))
        for index, text in enumerate(paragraphs)
    ]
    starts = range(0, len(blocks), PARAGRAPHS_PER_PAGE)
    return build_pdf(*(" ".join(blocks[start : start + PARAGRAPHS_PER_PAGE]) for start in starts))


MAIL_HEADER = "From: Ann Lee <ann@example.org>\nSubject: Report\n\n"
MBOX_SEPARATOR = "From ann@example.org Mon Jan  4 10:00:00 2027\n"
BUILDERS: dict[str, Callable[[list[str]], bytes]] = {
    "pdf": build_paged_pdf,
    "docx": lambda texts: build_docx("".join(map(build_paragraph, texts))),
    "html": lambda texts: "".join(f"<p><b>Note</b> {text}</p>" for text in texts).encode(),
    "md": lambda texts: "".join(f"**Note** {text}\n\n" for text in texts).encode(),
    "eml": lambda texts: (MAIL_HEADER + "\n\n".join(texts)).encode(),
    "mbox": lambda texts: "".join(f"{MBOX_SEPARATOR}{MAIL_HEADER}{t}\n\n" for t in texts).encode(),
    "xlsx": lambda texts: build_xlsx({"Sheet": [["id", "text"], *enumerate(texts)]}),
    "zip": lambda texts: build_zip({f"{index}.txt": text for index, text in enumerate(texts)}),
}


def measure_peak_megabytes() -> float:
    """Return this process's peak resident set size."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def measure_reading(warm_up_path: Path, path: Path) -> tuple[int, float, float]:
    """Return the characters, CPU seconds and added peak megabytes of reading `path`.

    Reading `warm_up_path` first excludes the imports.
    """
    list(polyspan.read(warm_up_path))
    start_megabytes, start_seconds = measure_peak_megabytes(), time.process_time()
    char_count = sum(len(document.text) for document in polyspan.read(path))
    seconds = time.process_time() - start_seconds
    return char_count, seconds, measure_peak_megabytes() - start_megabytes


def iter_rows(directory: Path) -> Iterator[list[object]]:
    """Yield a table row for each format. Files are written to `directory`."""
    for suffix, build_file in BUILDERS.items():
        warm_up_path, path = directory / f"warm-up.{suffix}", directory / f"document.{suffix}"
        warm_up_path.write_bytes(build_file([SENTENCES]))
        row: list[object] = [suffix]
        for scale in (1, 10):
            paragraph_count = scale * USUAL_PAGE_COUNT * PARAGRAPHS_PER_PAGE
            path.write_bytes(build_file([f"{i}: {SENTENCES}" for i in range(paragraph_count)]))
            with ProcessPoolExecutor(1) as pool:  # a new process has its own peak
                char_count, seconds, megabytes = pool.submit(
                    measure_reading, warm_up_path, path
                ).result()
            row += [f"{char_count:,}", f"{seconds:.3f}", f"{megabytes:.0f}"]
        yield row


def main() -> None:
    """Print the table."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    columns = ("characters", "CPU s", "peak MB")
    header = ["format", *(f"{scale}x {column}" for scale in (1, 10) for column in columns)]
    with tempfile.TemporaryDirectory() as directory:
        print_table(header, iter_rows(Path(directory)))


if __name__ == "__main__":
    main()
