"""Read every annotated corpus, and compare its counts with those that its authors published."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import polyspan
from benchmarks.common import create_argument_parser, print_table
from polyspan import ReadOptions

# Glob pattern -> the published counts of documents, entities and relations. None is unpublished.
PUBLISHED_COUNTS: dict[str, tuple[int | None, int | None, int | None]] = {
    "entities/conll/en/test.conll": (231, 5648, None),
    "entities/conll/de/test.conll": (155, 3673, None),
    "entities/conll/es/test.conll": (1517, 3559, None),
    "entities/conll/nl/test.conll": (119, 3941, None),
    "entities/germeval2014/NER-de-dev.tsv": (2200, 2886, None),
    "entities/stockmark-ja/ner.json": (5343, 13185, None),
    "relations/conll04/conll04_train.json": (922, 3377, 1283),
    "relations/conll04/conll04_dev.json": (231, 893, 343),
    "relations/conll04/conll04_test.json": (288, 1079, 422),
    "relations/crossre/en/*-train.json": (668, None, 2275),
    "relations/crossre/en/*-dev.json": (2151, None, 7662),
    "relations/crossre/en/*-test.json": (2446, None, 8671),
    "relations/kbp37/train.txt": (15917, None, None),
    "relations/kbp37/dev.txt": (1724, None, None),
    "relations/kbp37/test.txt": (3405, None, None),
    "relations/relx/RELX_de.txt": (502, None, None),
    "relations/semeval2010-task8/TRAIN_FILE.TXT": (8000, 16000, 6590),
    "relations/semeval2010-task8/TEST_FILE_FULL.TXT": (2717, 5434, 2263),
    "relations/re-docred/dev_revised.json": (500, None, 17284),
    "relations/re-docred/test_revised.json": (500, None, 17448),
    "relations/nerel/dev": (94, None, None),
    "relations/format-samples/prodigy/annotations.jsonl": (149, None, 267),
}
OTHER_PATTERNS = (
    "entities/**/*.conll", "entities/**/*.iob2", "entities/as-published/???.t*",
    "entities/aqmar/*.txt", "entities/masakhaner/*/*.txt", "entities/wikigold/*.txt",
    "relations/crossre/*/*.json", "relations/relx/*.txt", "relations/format-samples/brat",
    "relations/format-samples/doccano/*", "relations/format-samples/label-studio/kiji*",
)  # fmt: skip
# The unconverted German and Spanish CoNLL files, by stem. Every other file is UTF-8.
LATIN_1_STEMS = ("deu", "esp")


def get_encoding(path: Path) -> str | None:
    """Return the encoding of the corpus file `path`, or None for the default."""
    return "latin-1" if path.stem in LATIN_1_STEMS else None


def format_count(actual: int, published: int | None) -> str:
    """Return the table cell for the count `actual`, and whether it equals `published`."""
    if published is None:
        return str(actual)
    return f"{actual} =" if actual == published else f"{actual}, not {published}"


def iter_rows(data_directory: Path) -> Iterator[list[object]]:
    """Yield the file count, format, counts and errors of each set in `data_directory`."""
    for pattern in (*PUBLISHED_COUNTS, *OTHER_PATTERNS):
        paths = sorted(data_directory.glob(pattern))
        reports = [
            polyspan.inspect(list(group), reading=ReadOptions(encoding=encoding))
            for encoding, group in groupby(paths, get_encoding)
        ]
        relation_count = sum(report.relations.total() for report in reports)
        if "crossre/en" in pattern:  # its authors count a pair with several labels once
            relation_count = sum(
                len({(relation.head, relation.tail) for relation in document.relations or ()})
                for document in polyspan.read(paths)
            )
        counts = (
            sum(report.documents for report in reports),
            sum(report.entities.total() for report in reports),
            relation_count,
        )
        yield [
            pattern,
            len(paths),
            reports[0].formats.most_common(1)[0][0],
            *map(format_count, counts, PUBLISHED_COUNTS.get(pattern, (None,) * 3), strict=True),
            sum(report.unusable.counts.total() for report in reports),
            sum(len(report.bad_records) for report in reports),
        ]


def main() -> None:
    """Print one table row for each corpus."""
    data_directory = create_argument_parser(__doc__).parse_args().data
    header = ["files", "n", "format", "documents", "entities", "relations", "unusable", "bad"]
    print_table(header, iter_rows(data_directory))


if __name__ == "__main__":
    main()
