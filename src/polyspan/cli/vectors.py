"""The `polyspan vectors` subcommands."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import polyspan
from polyspan.api.vectors import DEFAULT_MAX_WORDS, DEFAULT_SWEEP_SIZES
from polyspan.cli import options
from polyspan.cli.progress import StderrProgress
from polyspan.config import CbowArchitecture, CbowOptions, MappingMethod, MappingOptions
from polyspan.core.errors import OptionError
from polyspan.core.filesystem import validate_output_path
from polyspan.formats.input_stream import validate_path_exists

app = typer.Typer(
    help="Cross-lingual word embeddings, for languages that no transformer covers: train them on "
    "raw text, and map them into a model's embedding space with a small bilingual dictionary.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_OUTPUT_HELP = ".vec (text), .bin (word2vec's binary) or .vectors (memory-mapped)."
Similarity = Annotated[
    list[Path] | None,
    typer.Option(help="A word similarity test file: two words and a rating per line."),
]
Analogies = Annotated[
    list[Path] | None, typer.Option(help="An analogy test file: four words per line.")
]
Target = Annotated[Path, typer.Argument(help="The target language's vector file.")]
ModelDirectory = Annotated[Path, typer.Argument(help="A model that was trained with --vectors.")]
Plain = Annotated[
    bool, typer.Option("--plain", help="Use the published method without polyspan's refinements.")
]
Normalise = Annotated[
    bool | None,
    typer.Option(
        help="Map to unit vectors, for a model trained with --normalise. Default: only orthogonal."
    ),
]
Limit = Annotated[int, typer.Option(help="Maximum number of words read from each vector file.")]
Replace = Annotated[
    bool, typer.Option("--replace", help="Overwrite the model's existing table for the language.")
]


@app.command("train")
def train_vectors(
    files: Annotated[list[Path], typer.Argument(help="Raw text files of any size.")],
    output: Annotated[Path, typer.Option("--output", "-o", help=_OUTPUT_HELP)],
    architecture: Annotated[
        CbowArchitecture,
        typer.Option(help="positional is Ni and Florian's; standard is word2vec's."),
    ] = CbowOptions.architecture,
    width: int = CbowOptions.width,
    window: Annotated[int, typer.Option(help="Context words on each side.")] = CbowOptions.window,
    negatives: int = CbowOptions.negatives,
    epochs: int = CbowOptions.epochs,
    min_count: int = CbowOptions.min_count,
    max_words: int = CbowOptions.max_words,
    subsampling: float = CbowOptions.subsampling,
    learning_rate: Annotated[
        float | None, typer.Option(help="Default: 0.05; standard: 0.075.")
    ] = None,
    lower_case: Annotated[bool, typer.Option("--lower-case")] = False,
    seed: int = CbowOptions.seed,
    threads: options.Threads = None,
    similarity: Similarity = None,
    analogies: Analogies = None,
    source_format: options.SourceFormat = None,
    text_field: options.TextField = None,
    encoding: options.Encoding = None,
) -> None:
    """Train CBOW word embeddings on raw text."""
    for path in (test_paths := [*(similarity or ()), *(analogies or ())]):
        validate_path_exists(path)  # fail before training
    validate_output_path(output, test_paths)
    cbow_options = CbowOptions(
        architecture=architecture,
        width=width,
        window=window,
        negatives=negatives,
        epochs=epochs,
        min_count=min_count,
        max_words=max_words,
        subsampling=subsampling,
        learning_rate=learning_rate,
        lower_case=lower_case,
        seed=seed,
        threads=threads,
    )
    read_options = polyspan.ReadOptions(
        format=source_format, text_field=text_field, encoding=encoding
    )
    with StderrProgress() as progress:
        vectors = polyspan.train_vectors(
            files, output, options=cbow_options, reading=read_options, progress=progress
        )
        progress.note(f"Saved {output}.")
    if similarity or analogies:
        scores = polyspan.evaluate_vectors(
            vectors, similarity=similarity or (), analogies=analogies or (), encoding=encoding
        )
        _print_scores(scores, as_json=False)


@app.command("map")
def map_vectors(
    source: Annotated[
        Path,
        typer.Argument(help="The source language's vector file, or a model trained on it."),
    ],
    target: Target,
    dictionary: Annotated[
        Path | None,
        typer.Option("--dictionary", "-d", help="Bilingual word pairs, in either order."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help=_OUTPUT_HELP)] = None,
    language: Annotated[
        str | None, typer.Option(help="Add the result to the model under this language code.")
    ] = None,
    method: MappingMethod = MappingOptions.method,
    pairs: Annotated[
        int | None, typer.Option(help="Use this many of the most frequent target words.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(help="Word pairs for validation. Default: held-out pairs.")
    ] = None,
    plain: Plain = False,
    normalise: Normalise = None,
    encoding: options.Encoding = None,
    limit: Limit = DEFAULT_MAX_WORDS,
    seed: int = MappingOptions.seed,
    replace: Replace = False,
) -> None:
    """Map a target language's vectors into the source embedding space."""
    if not output and not language:
        raise OptionError("No output is specified. Pass -o or, if SOURCE is a model, --language.")
    with StderrProgress() as progress:
        mapping = polyspan.map_vectors(
            source,
            target,
            dictionary,
            output=output,
            language=language,
            replace_language=replace,
            test=test,
            encoding=encoding,
            options=MappingOptions(
                method=method, pairs=pairs, plain=plain, normalise=normalise, seed=seed
            ),
            limit=limit,
            progress=progress,
        )
    print(f"Mapped {len(mapping.vectors):,} words with {mapping.word_count:,} from the dictionary.")
    if mapping.precision:
        print(f"Precision at 1 on {mapping.checked_on}: {mapping.precision}")
    else:
        print("The mapping is not checked. Pass word pairs with --test to validate it.")


@app.command("add")
def add_language(
    model: ModelDirectory,
    vectors: Annotated[Path, typer.Argument(help="A vector file written by `vectors map`.")],
    language: Annotated[str, typer.Option(help="The language code for `extract --language`.")],
    replace: Replace = False,
) -> None:
    """Add mapped vectors to a trained model."""
    progress = StderrProgress()
    polyspan.add_language(model, language, vectors, replace_language=replace, progress=progress)
    progress.note(f"Added {language} to {model}.")


@app.command("evaluate")
def evaluate_vectors(
    vectors: Path,
    similarity: Similarity = None,
    analogies: Analogies = None,
    source: Annotated[
        Path | None, typer.Option(help="The source vectors or model of the mapping.")
    ] = None,
    dictionary: Annotated[
        Path | None, typer.Option("--dictionary", "-d", help="Word pairs for scoring translation.")
    ] = None,
    encoding: options.Encoding = None,
    limit: Limit = DEFAULT_MAX_WORDS,
    as_json: options.AsJson = False,
) -> None:
    """Score word similarity, analogies or word translation."""
    if not (similarity or analogies or dictionary):
        raise OptionError(
            "No test data is specified. Pass --similarity, --analogies or --dictionary."
        )
    scores = polyspan.evaluate_vectors(
        vectors,
        similarity=similarity or (),
        analogies=analogies or (),
        source=source,
        dictionary=dictionary,
        encoding=encoding,
        limit=limit,
        progress=StderrProgress(),
    )
    _print_scores(scores, as_json)


@app.command("sweep")
def sweep_dictionary(
    model: ModelDirectory,
    target: Target,
    dictionary: Annotated[Path, typer.Option("--dictionary", "-d")],
    dev: Annotated[list[Path], typer.Option(help="Annotated data in the target language.")],
    sizes: Annotated[
        str, typer.Option(help="Comma-separated dictionary sizes, in target words.")
    ] = ",".join(map(str, DEFAULT_SWEEP_SIZES)),
    plot: Annotated[
        Path | None, typer.Option("--plot", "--output", "-o", help=".png, .svg or .pdf")
    ] = None,
    method: MappingMethod = MappingOptions.method,
    plain: Plain = False,
    normalise: Normalise = None,
    encoding: options.Encoding = None,
    limit: Limit = DEFAULT_MAX_WORDS,
    as_json: options.AsJson = False,
) -> None:
    """Report F1 on dev data as a function of dictionary size."""
    if not all(map(str.isdecimal, size_strings := options.split_comma_separated([sizes]))):
        raise OptionError(f"Invalid --sizes={sizes!r}. Expected integers, such as 100,1000.")
    with StderrProgress() as progress:
        points = polyspan.sweep_dictionary(
            model,
            target,
            dictionary,
            dev,
            sizes=list(map(int, size_strings)),
            plot=plot,
            reading=polyspan.ReadOptions(encoding=encoding),
            options=MappingOptions(method=method, plain=plain, normalise=normalise),
            limit=limit,
            progress=progress,
        )
    if as_json:
        print(json.dumps([point._asdict() for point in points], indent=1))
        return
    print(f"{'words':>7}{'precision at 1':>16}{'F1':>8}")
    for words, precision, f1, _ in points:
        precision_text = "" if precision is None else f"{100 * precision:.1f}"
        print(f"{words:7,}{precision_text:>16}{'failed' if f1 is None else f'{100 * f1:.1f}':>8}")


def _print_scores(scores: Mapping[str, Any], as_json: bool) -> None:
    """Print the intrinsic `scores` by test name, one per line or, if `as_json`, as JSON."""
    if as_json:
        print(json.dumps({name: score._asdict() for name, score in scores.items()}, indent=1))
    else:
        print("\n".join(f"{name}: {score}" for name, score in scores.items()))
