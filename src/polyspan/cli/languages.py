"""The subcommands of `polyspan languages`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.config import LanguageOptions
from polyspan.rendering.terminal import escape_control_characters

app = typer.Typer(
    help="Train and plot language embeddings, and align words across languages.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def train(
    files: Annotated[
        list[Path], typer.Argument(help="Line-aligned parallel files, such as en.txt and de.txt.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory to create.")],
    preset: Annotated[
        Literal["default", "yan"], typer.Option(help="The preset that models will be trained with.")
    ] = "default",
    pairs: Annotated[
        int | None,
        typer.Option(help="The number of translation pairs. Default: 1,000 per language."),
    ] = None,
    width: Annotated[
        int, typer.Option(help="The width of a language embedding.")
    ] = LanguageOptions.width,
    learning_rate: Annotated[
        float, typer.Option(help="The learning rate.")
    ] = LanguageOptions.learning_rate,
    backbone: options.Backbone = None,
    depth: options.Depth = None,
    first_adapted_layer: options.FirstAdaptedLayer = None,
    bottleneck_width: options.BottleneckWidth = None,
    seed: Annotated[int, typer.Option(help="The random seed.")] = LanguageOptions.seed,
    device: options.TrainingDevice = None,
    encoding: options.Encoding = None,
) -> None:
    """Pretrain language embeddings on parallel text.

    They generate per-language adapters. Run the same command again to resume after an interruption.
    """
    model_overrides = options.drop_none_values(
        backbone=backbone,
        depth=depth,
        first_adapted_layer=first_adapted_layer,
        bottleneck_width=bottleneck_width,
    )
    language_options = LanguageOptions(
        model=replace(polyspan.preset(preset).model, **model_overrides),
        width=width,
        pairs=pairs,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
    )
    with StderrProgress() as progress:
        languages = polyspan.train_languages(
            files, output, options=language_options, encoding=encoding, progress=progress
        )
    progress.note(f"Saved {output}. Use it with `polyspan train --languages`.")
    print(f"Translation pair classification on held-out pairs: F1 {100 * languages.f1:.1f}")


@app.command()
def plot(
    directory: Annotated[Path, typer.Argument(help="The output of `polyspan languages train`.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .png, .svg or .pdf file to write.")
    ],
) -> None:
    """Plot the cosine similarities of language embeddings."""
    polyspan.plot_languages(directory, output)


@app.command()
def align(
    first: Annotated[str, typer.Argument(help="A sentence.")],
    second: Annotated[str, typer.Argument(help="Its translation.")],
    backbone: options.Backbone = None,
    depth: Annotated[
        int | None, typer.Option(help="The number of backbone layers to run. Default: two thirds.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Also write a heat map: .png, .svg or .pdf."),
    ] = None,
) -> None:
    """Align the words of a sentence and its translation."""
    alignment = polyspan.align(first, second, backbone=backbone, depth=depth, plot=output)
    for word, aligned_word, cosine in alignment.pairs:
        print(
            f"{escape_control_characters(word)}\t{escape_control_characters(aligned_word)}\t{cosine:.3f}"
        )
