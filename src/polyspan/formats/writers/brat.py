"""brat's standoff format: a directory with a .txt and an .ann file for each document."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from polyspan.core.document import Document
from polyspan.formats.readers.brat import ANNOTATION_SUFFIX, CONFIGURATION_FILE, TEXT_SUFFIX
from polyspan.formats.writers.base import (
    EXTRA_FIELDS,
    PARTIAL_ANNOTATION_MARKS,
    UNUSABLE_ANNOTATIONS,
    DocumentWriter,
    encode_text,
)

_LINE_BREAKS = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # on Windows
_MAX_STEM_CHARS = 50


class BratWriter(DocumentWriter):
    """Writes the files in the staging directory. A document's fragment is its files' stem."""

    requires_path = True
    is_directory = True

    def prepare(self, data_path: Path, staging_path: Path) -> None:
        """Create the output directory `staging_path`, or resume an interrupted run in it.

        `data_path` lists the file stems of the finished documents. All other files are deleted.
        """
        self._directory = staging_path
        self._directory.mkdir(exist_ok=True)
        self._used_stems = set(data_path.read_bytes().decode().casefold().splitlines())
        for path in self._directory.iterdir():  # written after the last checkpoint
            if path.stem.casefold() not in self._used_stems or path.name == CONFIGURATION_FILE:
                path.unlink()

    def format_document(self, document: Document, document_number: int) -> str:
        """Write the .txt file of `document` and, if it is annotated, its .ann file.

        Return their stem as a line. What brat cannot store is counted in `dropped_counts`.
        """
        self.dropped_counts[UNUSABLE_ANNOTATIONS] += len(document.unusable)
        self.dropped_counts[EXTRA_FIELDS] += len(document.extra)
        is_partial = document.covers is not None or document.arguments_only
        self.dropped_counts[PARTIAL_ANNOTATION_MARKS] += is_partial
        stem = self._reserve_stem(document, document_number)
        (self._directory / f"{stem}{TEXT_SUFFIX}").write_bytes(encode_text(document.text))
        if document.entities is not None:
            annotation_path = self._directory / f"{stem}{ANNOTATION_SUFFIX}"
            annotation_path.write_bytes(encode_text(_format_standoff(document)))
        return f"{stem}\n"

    def finalize(self, data_path: Path, staging_path: Path) -> Path:
        """Write annotation.conf for the .ann files in `staging_path`, and return that path."""
        lines = (
            line.decode()
            for path in staging_path.glob(f"*{ANNOTATION_SUFFIX}")
            for line in path.read_bytes().splitlines()
        )
        (staging_path / CONFIGURATION_FILE).write_bytes(encode_text(_format_configuration(lines)))
        return staging_path

    def _reserve_stem(self, document: Document, document_number: int) -> str:
        """Return a new, portable file stem for `document`, and mark it as used.

        It derives from the document's ID, or else from `document_number`.
        """
        name = f"{document_number:06}" if document.id is None else str(document.id)
        stem = re.sub(r"[^\w.-]", "_", name.removesuffix(TEXT_SUFFIX))[-_MAX_STEM_CHARS:].strip(".")
        while not stem or stem.casefold() in self._used_stems or _RESERVED_NAME.fullmatch(stem):
            stem = f"{document_number}-{stem}"
        self._used_stems.add(stem.casefold())
        return stem


def _format_standoff(document: Document) -> str:
    """Return the .ann file of `document`. An entity is split into fragments at line breaks."""
    lines = []
    for entity_number, entity in enumerate(document.entities or (), start=1):
        breaks = _LINE_BREAKS.finditer(document.text, entity.start, entity.end)
        edges = [entity.start, *(edge for match in breaks for edge in match.span()), entity.end]
        fragments = list(pairwise(edges))[::2]
        offsets = ";".join(f"{start} {end}" for start, end in fragments)
        text = " ".join(document.text[start:end] for start, end in fragments)
        lines.append(f"T{entity_number}\t{_format_label(entity.label)} {offsets}\t{text}\n")
    for relation_number, relation in enumerate(document.relations or (), start=1):
        arguments = f"Arg1:T{relation.head + 1} Arg2:T{relation.tail + 1}"
        lines.append(f"R{relation_number}\t{_format_label(relation.label)} {arguments}\n")
    return "".join(lines)


def _format_configuration(standoff_lines: Iterable[str]) -> str:
    """Return an annotation.conf that declares the labels in `standoff_lines`."""
    labels = sorted({(line[0], line.split()[1]) for line in standoff_lines})
    entities = "".join(f"{label}\n" for kind, label in labels if kind == "T")
    relations = "".join(
        f"{label}\tArg1:<ENTITY>, Arg2:<ENTITY>\n" for kind, label in labels if kind == "R"
    )
    overlaps = "<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>\n"
    return f"[entities]\n{entities}\n[relations]\n{relations}{overlaps}\n[events]\n\n[attributes]\n"


def _format_label(label: str) -> str:
    """Return `label` with each whitespace character replaced by an underscore."""
    return re.sub(r"\s", "_", label)
