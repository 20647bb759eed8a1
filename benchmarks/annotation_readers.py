"""CPU time and peak memory of the annotation readers, at 1 and 10 times a usual file size."""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import print_machine, print_table, run_python

TEXT = "Mira Holt joined Nordlys Bank in Bergen after many years of work abroad ."
TOKENS = TEXT.split()
TAGS = ["B-PER", "I-PER", "O", "B-ORG", "I-ORG", "O", "B-LOC"] + ["O"] * (len(TOKENS) - 7)
MENTIONS = [(0, 9, "PER"), (17, 29, "ORG"), (33, 39, "LOC")]
SPANS = [{"start": start, "end": end, "label": label} for start, end, label in MENTIONS]
TAG_NAMES = sorted(set(TAGS))
BIOC_ANNOTATIONS = [
    {
        "id": label,
        "infons": {"type": label},
        "text": TEXT[start:end],
        "locations": [{"offset": start, "length": end - start}],
    }
    for start, end, label in MENTIONS
]

_READ_SCRIPT = """
import sys, time, polyspan, polyspan.formats.reader
reading = polyspan.ReadOptions(tag_names=sys.argv[2].split(","))
documents, start_time = polyspan.read(sys.argv[1], reading=reading), time.process_time()
print(sum(len(document.entities) for document in documents), time.process_time() - start_time)
"""


def repeat_record(record: Any) -> Callable[[int], str]:
    """Return a function that formats a JSON array with a given number of copies of `record`."""
    return lambda sentence_count: json.dumps([record] * sentence_count)


def format_named_document(sentence_count: int) -> str:
    """Return one record of `sentence_count` sentences, each with a new name and a relation."""
    names = [f"Mira Holt{index}" for index in range(sentence_count)]
    return json.dumps(
        {
            "text": " ".join(TEXT.replace("Mira Holt", name) for name in names),
            "entities": {"PER": names, "ORG": ["Nordlys Bank"], "LOC": ["Bergen"]},
            "relations": [[name, "works_for", "Nordlys Bank"] for name in names],
        }
    )


def format_webanno(sentence_count: int) -> str:
    """Return one WebAnno TSV document of `sentence_count` sentences."""
    lines, offset, span_id = ["#FORMAT=WebAnno TSV 3.3", "#T_SP=custom.Span|label", ""], 0, 0
    for sentence_number in range(1, sentence_count + 1):
        lines += ["", f"#Text={TEXT}"]
        for token_number, (token, tag) in enumerate(zip(TOKENS, TAGS, strict=True), start=1):
            span_id += tag[0] == "B"
            value = "_" if tag == "O" else f"{tag[2:]}[{span_id}]"
            offsets = f"{offset}-{offset + len(token)}"
            lines.append(f"{sentence_number}-{token_number}\t{offsets}\t{token}\t{value}\t")
            offset += len(token) + 1
    return "\n".join(lines)


def format_pubtator(sentence_count: int) -> str:
    """Return `sentence_count` PubTator articles of one sentence."""
    rows = "".join(f"1\t{a}\t{b}\t{TEXT[a:b]}\t{label}\t{label}\n" for a, b, label in MENTIONS)
    return f"1|t|{TEXT}\n1|a|\n{rows}1\tworks_for\tPER\tORG\n\n" * sentence_count


def format_bioc_xml(sentence_count: int) -> str:
    """Return a BioC collection in XML with `sentence_count` documents of one sentence."""
    annotations = "".join(
        f'<annotation><infon key="type">{label}</infon><text>{TEXT[start:end]}</text>'
        f'<location offset="{start}" length="{end - start}"/></annotation>'
        for start, end, label in MENTIONS
    )
    passage = f"<passage><offset>0</offset><text>{TEXT}</text>{annotations}</passage>"
    return f"<collection>{f'<document>{passage}</document>' * sentence_count}</collection>"


def format_bioc_json(sentence_count: int) -> str:
    """Return a BioC collection in JSON with `sentence_count` documents of one sentence."""
    document = {"passages": [{"offset": 0, "text": TEXT, "annotations": BIOC_ANNOTATIONS}]}
    return json.dumps({"source": "", "documents": [document] * sentence_count})


def format_tag_first(sentence_count: int) -> str:
    """Return `sentence_count` sentences with a tag and a token on each line."""
    rows = "".join(f"{tag}\t{token}\n" for token, tag in zip(TOKENS, TAGS, strict=True))
    return f"{rows}\n" * sentence_count


V2_TOKENS = [{"orth": token, "ner": tag} for token, tag in zip(TOKENS, TAGS, strict=True)]
FORMATTERS: dict[str, Callable[[int], str]] = {
    "Hugging Face": repeat_record({"tokens": TOKENS, "ner_tags": list(map(TAG_NAMES.index, TAGS))}),
    "GLiNER": repeat_record(
        {"tokenized_text": TOKENS, "ner": [[0, 1, "PER"], [3, 4, "ORG"], [6, 6, "LOC"]]}
    ),
    "spaCy `Doc.to_json`": repeat_record({"text": TEXT, "ents": SPANS}),
    "spaCy v2": repeat_record({"paragraphs": [{"sentences": [{"tokens": V2_TOKENS}]}]}),
    "spaCy pairs": repeat_record([TEXT, {"entities": MENTIONS}]),
    "Argilla": repeat_record({"fields": {"text": TEXT}, "responses": {"ner": [{"value": SPANS}]}}),
    "Entity names": repeat_record(
        {"text": TEXT, "entities": [[TEXT[start:end], label] for start, end, label in MENTIONS]}
    ),
    "Entity names, one document": format_named_document,
    "WebAnno TSV, one document": format_webanno,
    "PubTator": format_pubtator,
    "BioC XML": format_bioc_xml,
    "BioC JSON": format_bioc_json,
    "Tag-first BIO": format_tag_first,
}


def measure_readers(sentence_count: int) -> Iterator[list[object]]:
    """Yield a table row for each format, read at 1 and 10 times `sentence_count` sentences."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "annotations")
        for name, format_content in FORMATTERS.items():
            measurements = []
            for count in (sentence_count, 10 * sentence_count):
                path.write_text(format_content(count), encoding="utf-8")
                measurement = run_python("-c", _READ_SCRIPT, path, ",".join(TAG_NAMES))
                entity_count, cpu_seconds = measurement.output.split()
                if int(entity_count) != len(MENTIONS) * count:
                    raise SystemExit(f"{name}: read {entity_count} entities in {count} sentences.")
                megabytes = path.stat().st_size / 1e6
                measurements.append(
                    (
                        f"{megabytes:.1f}",
                        f"{float(cpu_seconds):.2f}",
                        f"{measurement.peak_megabytes:.0f}",
                    )
                )
            yield [name, *(" / ".join(pair) for pair in zip(*measurements, strict=True))]


def main() -> None:
    """Print the table for the number of sentences on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=3000, help="the size of the smaller file")
    sentence_count = parser.parse_args().sentences
    print_machine("polyspan")
    header = ["Format", "File, MB", "CPU seconds", "Peak memory, MB"]
    print_table(header, measure_readers(sentence_count))


if __name__ == "__main__":
    main()
