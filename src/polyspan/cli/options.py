"""The command-line options that several commands share, and their parsing."""

import sys
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from polyspan.config import ModelConfig, Precision
from polyspan.core.errors import OptionError
from polyspan.formats.input_stream import STDIN_PATH
from polyspan.formats.options import ReadOptions
from polyspan.formats.table import InputFormat, OutputFormat

Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        "-m",
        help="A model directory or Hugging Face Hub name. Default: the built-in model.",
    ),
]
ModelArgument = Annotated[
    str, typer.Argument(help="A model directory, a Hugging Face Hub name, or builtin.")
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(help="The numeric precision. float32 disables quantization, and is slower."),
]
Threads = Annotated[int | None, typer.Option(help="The number of CPU threads. Default: all cores.")]
InferenceDevice = Annotated[
    str,
    typer.Option(
        "--device", help="The inference device: cpu, or with the train extra cuda or mps."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Files = Annotated[
    list[Path], typer.Argument(help="Input files or directories, in any supported format.")
]

TrainingDevice = Annotated[
    str | None,
    typer.Option(help="The training device: cpu, cuda or mps. Default: a GPU if there is one."),
]
Backbone = Annotated[
    str | None,
    typer.Option(
        help="The pretrained encoder: a Hugging Face Hub name or a directory. "
        f"Default: {ModelConfig.backbone}."
    ),
]
Depth = Annotated[
    int | None, typer.Option(help="The number of backbone layers to run. Default: all.")
]
FirstAdaptedLayer = Annotated[
    int | None,
    typer.Option(
        help="The index of the first layer with adapters. Default: a quarter of the depth."
    ),
]
BottleneckWidth = Annotated[int | None, typer.Option(help="The bottleneck width of the adapters.")]

Language = Annotated[
    str | None, typer.Option(help="The language code for documents that have none.")
]
SourceFormat = Annotated[
    InputFormat | None,
    typer.Option("--from", help="The input format. Default: detected for each file."),
]
TargetFormat = Annotated[
    OutputFormat | None,
    typer.Option("--to", help="The output format. Default: by the output's suffix, or jsonl."),
]
TextField = Annotated[
    str | None,
    typer.Option(
        "--text-field", "--text-column", help="The field or column with the text. Default: text."
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(help="The codec of text files, such as cp1252. Default: UTF-8.", metavar="CODEC"),
]
Rename = Annotated[
    list[str] | None,
    typer.Option(help="Rename input labels, as in Peop=PER,Loc=LOC.", metavar="OLD=NEW"),
]
Drop = Annotated[
    list[str] | None, typer.Option(help="Drop input labels, as in MISC,OTH.", metavar="LABEL")
]
TagNames = Annotated[
    list[str] | None,
    typer.Option(help="The tag of each integer tag, as in O,B-PER,I-PER.", metavar="TAG"),
]
Symmetric = Annotated[
    list[str] | None, typer.Option(help="Relation labels that are undirected.", metavar="LABEL")
]
Gazetteer = Annotated[
    Path | None,
    typer.Option(
        help="A CSV file of known names and labels, which join the predicted entities.",
        metavar="FILE",
    ),
]


def build_read_options(
    source_format: InputFormat | None,
    text_field: str | None,
    language: str | None,
    rename: list[str] | None,
    drop: list[str] | None,
    encoding: str | None,
    tag_names: list[str] | None,
) -> ReadOptions:
    """Build `ReadOptions` from the values of the command-line options with the same names."""
    pairs = [pair.partition("=") for pair in split_comma_separated(rename)]
    for old, equals, _ in pairs:
        if not equals:
            raise OptionError(
                f"Invalid --rename {old!r}. Expected the old and the new name: OLD=NEW."
            )
    return ReadOptions(
        format=source_format,
        text_field=text_field,
        language=language,
        rename={old.strip(): new.strip() for old, _, new in pairs},
        drop=split_comma_separated(drop),
        encoding=encoding,
        tag_names=split_comma_separated(tag_names) or None,
    )


def drop_none_values(**values: object) -> dict[str, Any]:
    """Return the keyword arguments `values` without those that are None."""
    return {name: value for name, value in values.items() if value is not None}


def split_comma_separated(values: list[str] | None) -> list[str]:
    """Return the non-empty items in `values`, the comma-separated values of a repeated option."""
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]


def resolve_output(output: Path | None) -> Path | TextIO:
    """Return standard output if `output` is None or "-", and otherwise `output`."""
    return sys.stdout if output is None or output == STDIN_PATH else output
