"""The table of formats, from which detection, reading, writing and the format names derive.

To add a format, write a module in `readers` or `writers`, and add a row to `FORMATS`. Every
module in the table is imported at start-up, so it must import heavy libraries inside functions.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from polyspan.core.document import Document
from polyspan.core.errors import OptionError
from polyspan.formats.compressors import COMPRESSORS
from polyspan.formats.document_builder import DocumentOrError, try_build_document
from polyspan.formats.input_stream import InputStream, strip_compression_suffix
from polyspan.formats.jsonl import from_record
from polyspan.formats.options import ReadOptions
from polyspan.formats.readers import (
    ace,
    argilla,
    bioc,
    brat,
    conll,
    crossre,
    csv,
    docbin,
    doccano,
    docred,
    documents,
    entity_names,
    gliner,
    html,
    huggingface,
    json,
    label_studio,
    mbox,
    parquet,
    plain_text,
    prodigy,
    pubtator,
    semeval,
    spacy_json,
    spert,
    stockmark,
    tacred,
    webanno,
)
from polyspan.formats.readers.archive import ZIP_MAGIC
from polyspan.formats.unpacking import Container
from polyspan.formats.writers.base import DocumentWriter
from polyspan.formats.writers.brat import BratWriter
from polyspan.formats.writers.conll import ConllWriter
from polyspan.formats.writers.csv import EntityCsvWriter, RelationCsvWriter
from polyspan.formats.writers.json import JSON_LINES_SUFFIXES, JsonArrayWriter, JsonLinesWriter
from polyspan.formats.writers.label_studio import LabelStudioWriter
from polyspan.formats.writers.parquet import ParquetWriter
from polyspan.formats.writers.redacted import RedactedWriter
from polyspan.formats.writers.views import HtmlWriter, TerminalWriter

Record = Mapping[str, Any]
FileReader = Callable[
    [InputStream, ReadOptions], Iterable[DocumentOrError | json.LocatedRecord | Container]
]


@dataclass(frozen=True)
class Format:
    """A file format, or a kind of record that a JSON or Parquet file may contain."""

    name: str  # the value of --from and --to
    suffixes: tuple[str, ...] = ()  # in lower case; they decide the format whatever the content
    detect: Callable[[InputStream, ReadOptions], bool] | None = None  # tried if no suffix matches
    read: FileReader | None = None  # may yield records, each of which a row then parses
    write: type[DocumentWriter] | None = None
    _: KW_ONLY
    text_suffix: str | None = None  # of the text file beside a standoff annotation file
    detect_record: Callable[[Record], bool] | None = None
    parse_record: Callable[[Record, ReadOptions], Document] | None = None
    # Whether a record that shows no format has this one if the record before it does.
    is_continuation: Callable[[Record], bool] | None = None


def _adapt_path_reader(read_path: Callable[[Path], Document]) -> FileReader:
    """Return a file reader that calls `read_path` with its stream's path.

    The reader returns a list with the single document, or with the DataError that was raised.
    """
    return lambda source, _: [try_build_document(str(source.path), read_path, source.path)]


# Order matters: of the rows whose `detect` or `detect_record` is true, the first applies.
FORMATS = (
    Format(
        "brat",
        (brat.ANNOTATION_SUFFIX,),
        read=_adapt_path_reader(brat.read_brat),
        write=BratWriter,
        text_suffix=brat.TEXT_SUFFIX,
    ),
    Format(
        "ace",
        (ace.ANNOTATION_SUFFIX,),
        read=_adapt_path_reader(ace.read_ace),
        text_suffix=ace.TEXT_SUFFIX,
    ),
    Format("spacy", (".spacy",), read=lambda source, _: docbin.read_docbin(source)),
    Format(
        "pdf",
        (".pdf",),
        detect=lambda source, _: source.head.startswith(b"%PDF-"),
        read=documents.read_pdf,
    ),
    Format("docx", (".docx", ".docm"), read=documents.read_docx),
    Format("xlsx", (".xlsx", ".xlsm"), read=documents.read_xlsx),
    Format(
        "zip",
        (".zip",),
        detect=lambda source, _: source.head.startswith(ZIP_MAGIC),
        read=documents.read_zip,
    ),
    Format("markdown", (".md", ".markdown"), read=documents.read_markdown),
    # Markup in a .txt file is kept, so that offsets index the file.
    Format(
        "html",
        (".html", ".htm"),
        detect=lambda source, _: source.suffix != ".txt" and html.is_html(source.head_text),
        read=documents.read_html,
        write=HtmlWriter,
    ),
    Format(
        "mail",
        (".eml",),
        detect=lambda source, _: source.suffix != ".txt" and mbox.is_mail(source.head_text),
        read=documents.read_mail,
    ),
    Format(
        "mbox",
        (".mbox",),
        detect=lambda source, _: source.suffix != ".txt" and mbox.is_mbox(source.head),
        read=documents.read_mbox,
    ),
    Format(
        "parquet",
        (".parquet",),
        detect=lambda source, _: parquet.is_parquet(source.head),
        read=parquet.read_parquet_records,
        write=ParquetWriter,
    ),
    Format(
        "json",
        (".json",),
        detect=lambda source, _: json.is_json(source.head_text),
        read=lambda source, _: json.read_json_records(source),
        write=JsonArrayWriter,
    ),
    Format(
        "bioc-xml",
        detect=lambda source, _: bioc.is_bioc_xml(source.head_text),
        read=lambda source, _: bioc.read_bioc_xml(source),
    ),
    Format(
        "webanno",
        detect=lambda source, _: webanno.is_webanno(source.head_text),
        read=lambda source, _: webanno.parse_webanno(source.iter_lines(), source.path),
    ),
    Format(
        "pubtator",
        (".pubtator",),
        detect=lambda source, _: pubtator.is_pubtator(source.head_text),
        read=lambda source, _: pubtator.parse_pubtator(source.iter_lines(), source.path),
    ),
    Format(
        "semeval",
        detect=lambda source, _: semeval.is_semeval(source.head_text),
        read=lambda source, _: semeval.parse_semeval(source.iter_lines(), source.path),
    ),
    Format(
        "conll",
        conll.SUFFIXES,
        detect=lambda source, _: (
            source.suffix in conll.CONLLU_SUFFIXES  # which are read, but not written
            or (source.suffix != ".csv" and conll.is_conll(source.head_text))
        ),
        read=lambda source, _: conll.parse_conll(source.iter_lines(), source.path),
        write=ConllWriter,
    ),
    # A .tsv or .csv suffix does not decide: the formats above are often saved under them.
    Format("tsv", detect=lambda source, _: source.suffix == ".tsv", read=csv.read_csv),
    Format("csv", detect=csv.is_csv, read=csv.read_csv),
    Format("lines", read=plain_text.read_lines),
    Format("text", detect=lambda source, _: True, read=plain_text.read_text, write=TerminalWriter),
    # Kinds of record that hold tokens.
    Format(
        "docred",
        detect_record=docred.is_docred,
        parse_record=lambda record, _: docred.parse_docred(record),
    ),
    Format(
        "tacred",
        detect_record=tacred.is_tacred,
        parse_record=lambda record, _: tacred.parse_tacred(record),
    ),
    Format(
        "gliner",
        detect_record=gliner.is_gliner,
        parse_record=lambda record, options: gliner.parse_gliner(record, options.text_field),
    ),
    Format(
        "argilla",
        detect_record=argilla.is_argilla,
        parse_record=lambda record, options: argilla.parse_argilla(record, options.text_field),
    ),
    Format(
        "huggingface",
        detect_record=huggingface.is_huggingface,
        parse_record=lambda record, options: huggingface.parse_huggingface(
            record, options.text_field
        ),
    ),
    Format(
        "crossre",
        detect_record=crossre.is_crossre,
        parse_record=lambda record, _: crossre.parse_crossre(record),
    ),
    Format(
        "dygie",
        detect_record=crossre.is_dygie,
        parse_record=lambda record, _: crossre.parse_dygie(record),
    ),
    Format(
        "spert",
        detect_record=spert.is_spert,
        parse_record=lambda record, _: spert.parse_spert(record),
    ),
    # Kinds of record that hold a text.
    Format(
        "label-studio",
        write=LabelStudioWriter,
        detect_record=label_studio.is_label_studio,
        parse_record=lambda record, options: label_studio.parse_label_studio(
            record, options.text_field
        ),
    ),
    Format(
        "bioc-json",
        detect_record=bioc.is_bioc_record,
        parse_record=lambda record, _: bioc.parse_bioc_record(record),
    ),
    Format(
        "prodigy",
        detect_record=prodigy.is_prodigy,
        parse_record=lambda record, options: prodigy.parse_prodigy(record, options.text_field),
    ),
    Format(
        "doccano",
        detect_record=doccano.is_doccano,
        parse_record=lambda record, options: doccano.parse_doccano(record, options.text_field),
        is_continuation=doccano.is_empty_example,
    ),
    Format(
        "stockmark",
        detect_record=stockmark.is_stockmark,
        parse_record=lambda record, options: stockmark.parse_stockmark(record, options.text_field),
    ),
    Format(
        "spacy-json",
        detect_record=spacy_json.is_spacy_json,
        parse_record=lambda record, options: spacy_json.parse_spacy_json(
            record, options.text_field
        ),
    ),
    Format(
        "entity-names",
        detect_record=entity_names.is_entity_names,
        parse_record=lambda record, options: entity_names.parse_entity_names(
            record, options.text_field
        ),
    ),
    Format(
        "jsonl",
        JSON_LINES_SUFFIXES,
        read=lambda source, _: json.read_json_records(source),
        write=JsonLinesWriter,
        detect_record=lambda record: True,
        parse_record=lambda record, options: from_record(record, options.text_field),
    ),
    Format("entities-csv", (".csv", ".tsv"), write=EntityCsvWriter),
    Format("relations-csv", write=RelationCsvWriter),
    Format("redacted", write=RedactedWriter),
)

FORMAT_BY_NAME = {row.name: row for row in FORMATS}
INPUT_FORMAT_NAMES = tuple(sorted(row.name for row in FORMATS if row.read or row.parse_record))
OUTPUT_FORMAT_NAMES = tuple(sorted(row.name for row in FORMATS if row.write))

if TYPE_CHECKING:
    InputFormat = str
    OutputFormat = str
else:  # the command line takes its choices from these types
    InputFormat = Literal[INPUT_FORMAT_NAMES]
    OutputFormat = Literal[OUTPUT_FORMAT_NAMES]

# Output suffixes that name no format, such as ".txt", ".2024-05" and ".v2".
_NEUTRAL_SUFFIX = re.compile(
    r"|\.(txt|out|output|tmp|temp|dat|data|log|new|pred|train|dev|test|v?\d+|.*[\W_].*)"
)
# Suffixes of binary formats, under which no other format is written, even with --to.
_BINARY_SUFFIXES = frozenset({
    ".7z", ".arrow", ".avro", ".br", ".db", ".doc", ".docx", ".feather", ".lz", ".lz4", ".lzma",
    ".ods", ".odt", ".orc", ".parquet", ".pdf", ".pickle", ".pkl", ".rar", ".snappy", ".spacy",
    ".sqlite", ".tar", ".tgz", ".xls", ".xlsx", ".z", ".zip", ".zstd", ".gzip",
})  # fmt: skip


def validate_format_name(parameter_name: str, name: str | None, valid_names: Sequence[str]) -> None:
    """Raise OptionError for `parameter_name` unless `name` is None or in `valid_names`."""
    if name is not None and name not in valid_names:
        raise OptionError(
            f"Invalid {parameter_name}={name!r}. Expected one of: {', '.join(valid_names)}."
        )


def select_input_format(source: InputStream, options: ReadOptions) -> Format:
    """Return the file format with which to read `source`.

    That is `options.format`, or else the format that the suffix or the content of `source` shows.
    If `options.format` is a kind of record, the result is its container: Parquet or JSON. For a zip
    archive, `options.format` is the format of the members.
    """
    if options.format and source.head.startswith(ZIP_MAGIC):
        return FORMAT_BY_NAME["zip"]
    if options.format and not FORMAT_BY_NAME[options.format].parse_record:
        return FORMAT_BY_NAME[options.format]
    if options.format:
        return FORMAT_BY_NAME["parquet" if parquet.is_parquet(source.head) else "json"]
    file_name = strip_compression_suffix(source.path).name.lower()
    for row in FORMATS:
        if row.read and file_name.endswith(row.suffixes):
            return row
    return next(row for row in FORMATS if row.detect and row.detect(source, options))


def select_record_format(record: Record, options: ReadOptions, previous: Format | None) -> Format:
    """Return the format with which to parse the JSON object `record`.

    That is `options.format`, if it is a kind of record; or `previous`, the format of the record
    before, if `record` can continue it; or else the first format that detects `record`.
    """
    if options.format and FORMAT_BY_NAME[options.format].parse_record:
        return FORMAT_BY_NAME[options.format]
    if previous and previous.is_continuation and previous.is_continuation(record):
        return previous
    if options.text_field in record:
        record = {**record, "text": ""}
    return next(row for row in FORMATS if row.detect_record and row.detect_record(record))


def select_output_format(output_path: Path | None, requested_name: str | None) -> Format:
    """Return the format `requested_name`, or else the one that the suffix of `output_path` names.

    `output_path` is None for a stream. The default is JSON Lines. Raise OptionError if the suffix
    names a format that the file would not have.
    """
    validate_format_name("to", requested_name, OUTPUT_FORMAT_NAMES)
    suffix = strip_compression_suffix(output_path).suffix.lower() if output_path else ""
    is_binary = suffix in _BINARY_SUFFIXES
    if requested_name:
        row = FORMAT_BY_NAME[requested_name]
        if not is_binary or suffix in row.suffixes or (row.write and row.write.is_directory):
            return row
    file_rows = [row for row in FORMATS if row.write and not row.write.is_directory]
    for row in file_rows:
        if suffix in row.suffixes and requested_name:
            raise OptionError(
                f"{output_path}: a {suffix} file cannot have the format {requested_name!r}. Give "
                "another suffix, or omit --to."
            )
        if suffix in row.suffixes:
            return row
    if _NEUTRAL_SUFFIX.fullmatch(suffix):
        return FORMAT_BY_NAME["jsonl"]
    valid_suffixes = sorted(row.suffixes[0] for row in file_rows if row.suffixes)
    raise OptionError(
        f"{output_path}: polyspan writes no {suffix} files. Give a name that ends in one of "
        f"{', '.join(valid_suffixes)}, optionally followed by one of {', '.join(COMPRESSORS)}"
        f"{'' if is_binary else ', or choose the format with --to'}."
    )
