"""Measure how well each backbone's subword vocabulary covers NTREX's 128 languages."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import create_argument_parser, print_table
from polyspan import Document
from polyspan.storage.backbone import load_tokenizer
from polyspan.text.script_coverage import MAX_UNKNOWN_RATIO
from polyspan.text.segmentation import segment_document
from polyspan.text.subwords import SubwordTokenizer

BACKBONES = ("FacebookAI/xlm-roberta-base", "google-bert/bert-base-multilingual-cased")
LINES_PER_LANGUAGE = 200


def measure_coverage(tokenizer: SubwordTokenizer, path: Path) -> tuple[float, float]:
    """Return the ratio of words with an unknown piece, and the pieces per word, of `tokenizer`.

    They are measured on the first lines of the text file `path`.
    """
    word_count = unknown_count = piece_count = 0
    for line in path.read_text(encoding="utf-8").splitlines()[:LINES_PER_LANGUAGE]:
        for pieces in map(tokenizer, segment_document(Document(line))):
            unknown_count += (pieces.count_by_word(tokenizer.unknown_id) > 0).sum()
            word_count += len(pieces.word_bounds)
            piece_count += len(pieces.ids)
    return unknown_count / word_count, piece_count / word_count


def iter_rows(paths: list[Path]) -> Iterator[list[object]]:
    """Yield each backbone's median pieces per word and poorly covered languages among `paths`."""
    for backbone in BACKBONES:
        tokenizer = SubwordTokenizer(load_tokenizer(backbone))
        coverage = {path.stem: measure_coverage(tokenizer, path) for path in paths}
        poorly_covered = [
            f"{language} {unknown_ratio:.0%}"
            for language, (unknown_ratio, _) in coverage.items()
            if unknown_ratio > MAX_UNKNOWN_RATIO
        ]
        median_pieces = median(pieces_per_word for _, pieces_per_word in coverage.values())
        yield [backbone, median_pieces, len(poorly_covered), ", ".join(poorly_covered)]


def main() -> None:
    """Print one table row for each backbone."""
    arguments = create_argument_parser(__doc__).parse_args()
    paths = sorted((arguments.data / "lexical/ntrex").glob("???*.txt"))
    count_column = f"of {len(paths)} languages, over {MAX_UNKNOWN_RATIO:.0%} of words unknown"
    print_table(["backbone", "median pieces per word", count_column, "which"], iter_rows(paths))


if __name__ == "__main__":
    main()
