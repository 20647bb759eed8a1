"""The command `polyspan adapt`."""

from pathlib import Path
from typing import Annotated

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.config import AdaptOptions
from polyspan.core.errors import OptionError


def adapt(
    model: options.ModelArgument,
    text: Annotated[list[Path], typer.Argument(help="Files or directories of unlabeled text.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model directory to create.")],
    full: Annotated[
        bool, typer.Option("--full", help="Only self-train; do not distill a student.")
    ] = False,
    small: Annotated[
        bool, typer.Option("--small", help="Distill a smaller student: faster, but less accurate.")
    ] = False,
    epochs: Annotated[
        int, typer.Option(help="The number of distillation epochs.")
    ] = AdaptOptions.epochs,
    words: Annotated[
        int, typer.Option(help="The maximum number of words per language.")
    ] = AdaptOptions.words,
    rounds: Annotated[
        int,
        typer.Option(help="Self-training rounds. Each uses the previous round's pseudo-labels."),
    ] = AdaptOptions.rounds,
    temperature: Annotated[
        float,
        typer.Option(help="The teacher's temperature. Lower values sharpen the pseudo-labels."),
    ] = AdaptOptions.temperature,
    min_confidence: Annotated[
        float,
        typer.Option(help="Ignore a sentence's entities if one of its tags is less probable."),
    ] = AdaptOptions.min_confidence,
    learning_rate: Annotated[
        float, typer.Option(help="The learning rate of self-training.")
    ] = AdaptOptions.learning_rate,
    seed: Annotated[int, typer.Option(help="The random seed.")] = AdaptOptions.seed,
    device: options.TrainingDevice = None,
    language: options.Language = None,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
) -> None:
    """Self-train on unlabeled text, and distill a faster student.

    Run the same command again to resume after an interruption.
    """
    if full and small:
        raise OptionError("--full and --small are mutually exclusive. Omit one of them.")
    adapt_options = AdaptOptions(
        size="full" if full else "small" if small else "fast",
        epochs=epochs,
        words=words,
        rounds=rounds,
        temperature=temperature,
        min_confidence=min_confidence,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
    )
    with StderrProgress() as progress:
        polyspan.adapt(
            model,
            text,
            output,
            options=adapt_options,
            reading=options.build_read_options(
                source_format, text_field, language, None, None, encoding, tag_names
            ),
            progress=progress,
        )
    progress.note(f"Saved {output}.")
