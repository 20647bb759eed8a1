"""The command `polyspan train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import polyspan
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.cli.score_tables import print_scores
from polyspan.config import ContextLayerType, PresetName, RelationHeadType, Task, TuningMode
from polyspan.core.errors import OptionError
from polyspan.formats.table import InputFormat


def _make_option(help_text: str) -> Any:
    """Return a Typer option with `help_text`."""
    return typer.Option(help=help_text)


def _parse_from_values(values: list[str]) -> tuple[InputFormat | None, str | None]:
    """Return the input format and the initial model among the `values` of --from."""
    formats: list[InputFormat] = [name for name in get_args(InputFormat) if name in values]
    models = sorted(set(values) - set(formats))
    if len(formats) > 1 or len(models) > 1:
        raise OptionError(
            f"--from has {', '.join(values)}. Expected at most one model and one format."
        )
    return next(iter(formats), None), next(iter(models), None)


def train(
    files: options.Files,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model directory to create.")],
    dev: Annotated[
        list[Path] | None,
        _make_option("The development set. May be repeated. Default: a tenth of the data."),
    ] = None,
    preset: Annotated[PresetName, _make_option("The defaults of the other options.")] = "default",
    task: Annotated[
        Task | None, _make_option("The task to train. Default: auto, all that the data annotates.")
    ] = None,
    symmetric: options.Symmetric = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Treat every file as annotated for all labels.")
    ] = False,
    epochs: Annotated[
        int | None, _make_option("The maximum number of epochs. Default: 3 to 30, by data size.")
    ] = None,
    learning_rate: Annotated[float | None, _make_option("The peak learning rate.")] = None,
    batch_pieces: Annotated[int | None, _make_option("The batch size in subword pieces.")] = None,
    batch_sentences: Annotated[
        int | None, _make_option("The batch size in sentences. Overrides --batch-pieces.")
    ] = None,
    patience: Annotated[
        int | None, _make_option("Early stopping: the number of epochs without a better dev score.")
    ] = None,
    case_noise: Annotated[
        float | None, _make_option("The fraction of passages augmented with random capitals.")
    ] = None,
    lower_case: Annotated[
        float | None, _make_option("The fraction of passages augmented by lowercasing.")
    ] = None,
    dropout: Annotated[
        float | None, _make_option("The dropout rate of the context layer and relation head.")
    ] = None,
    context: Annotated[
        ContextLayerType | None, _make_option("The layer between the encoder and the heads.")
    ] = None,
    relation_head: Annotated[
        RelationHeadType | None,
        _make_option(
            "The relation head. Default: marked (entity markers), or paired with --vectors."
        ),
    ] = None,
    seed: Annotated[int | None, _make_option("The random seed.")] = None,
    seeds: Annotated[
        int | None,
        _make_option("Train this many models, from consecutive seeds, into OUTPUT/seed-N."),
    ] = None,
    device: options.TrainingDevice = None,
    backbone: options.Backbone = None,
    tuning: Annotated[
        TuningMode | None, _make_option("How the backbone is fine-tuned. Default: adapters.")
    ] = None,
    languages: Annotated[
        Path | None,
        _make_option("Generate the adapters from the output of `polyspan languages train`."),
    ] = None,
    backbone_learning_rate: Annotated[
        float | None, _make_option("The backbone's learning rate with --tuning full.")
    ] = None,
    depth: options.Depth = None,
    first_adapted_layer: options.FirstAdaptedLayer = None,
    word_layer: Annotated[
        int | None,
        _make_option("The first layer that runs on words instead of pieces. Default: none."),
    ] = None,
    window_pieces: Annotated[
        int | None,
        _make_option("The maximum encoder input in pieces. Default: the backbone's, up to 512."),
    ] = None,
    passage_words: Annotated[
        int | None, _make_option("Encode consecutive sentences together, up to this many words.")
    ] = None,
    bottleneck_width: options.BottleneckWidth = None,
    vectors: Annotated[
        Path | None, _make_option("Static word embeddings to use instead of a backbone.")
    ] = None,
    normalise: Annotated[
        bool | None, _make_option("Normalize the word embeddings to unit length.")
    ] = None,
    ensemble: Annotated[
        int | None, _make_option("With --vectors: the number of seeds to ensemble.")
    ] = None,
    language: options.Language = None,
    sources: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="MODEL|FORMAT",
            help="A model to fine-tune, such as builtin, or the input format. May be repeated.",
        ),
    ] = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
    tag_names: options.TagNames = None,
    rename: options.Rename = None,
    drop: options.Drop = None,
    as_json: options.AsJson = False,
) -> None:
    """Train or fine-tune an NER and relation extraction model.

    Run the same command again to resume after an interruption.
    """
    source_format, start_model = _parse_from_values(sources or [])
    backbone_overrides = options.drop_none_values(
        backbone=backbone,
        tuning=tuning,
        languages=languages,
        depth=depth,
        first_adapted_layer=first_adapted_layer,
        word_layer=word_layer,
        bottleneck_width=bottleneck_width,
    )
    if vectors and backbone_overrides:
        flag = min(backbone_overrides).replace("_", "-")
        raise OptionError(
            f"--{flag} is for a backbone, which --vectors replaces. Omit one of them."
        )
    defaults = polyspan.preset(preset, vectors)
    model_overrides = options.drop_none_values(
        window_pieces=window_pieces,
        passage_words=passage_words,
        dropout=dropout,
        context=context,
        relation_head=relation_head,
        normalise=normalise,
    )
    training_overrides = options.drop_none_values(
        start=start_model,
        task=task,
        symmetric=tuple(options.split_comma_separated(symmetric)),
        exhaustive=exhaustive,
        epochs=epochs,
        learning_rate=learning_rate,
        backbone_learning_rate=backbone_learning_rate,
        batch_pieces=batch_pieces,
        batch_sentences=batch_sentences,
        patience=patience,
        case_noise=case_noise,
        lower_case=lower_case,
        seed=seed,
        device=device,
        ensemble=ensemble,
    )
    if batch_pieces and not batch_sentences:
        defaults = replace(defaults, batch_sentences=None)
    training_options = replace(
        defaults,
        model=replace(defaults.model, **backbone_overrides, **model_overrides),
        **training_overrides,
    )
    reading = options.build_read_options(
        source_format, text_field, language, rename, drop, encoding, tag_names
    )
    with StderrProgress() as progress:
        keywords: dict[str, Any] = {
            "options": training_options,
            "reading": reading,
            "progress": progress,
        }
        result = (
            polyspan.train(files, output, dev=dev, **keywords)
            if seeds is None
            else polyspan.train_seeds(files, output, seeds, dev=dev, **keywords)
        )
    progress.note(f"Saved {output}. Its scores on dev:")
    print_scores(result, as_json)
