"""Reproduce Tables 3 to 6 of Ni and Florian (2019), with the paper's method and polyspan's default.

Finished models and mappings in --work are reused, and an interrupted run resumes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import polyspan
from benchmarks.aligned_words import align_words
from benchmarks.common import add_work_argument, create_argument_parser, print_machine, print_table
from benchmarks.relation_sets import RelationSet, create_relation_sets
from polyspan import MappingError, MappingOptions
from polyspan.cli.progress import StderrProgress
from polyspan.inference.loading import load_extractor
from polyspan.scoring.counts import TaskScores
from polyspan.vectors.embedding_store import cast_to_storage_dtype
from polyspan.vectors.mapping.linear import match_scale
from polyspan.vectors.table import Vectors

DICTIONARY_SIZE = 1000
MODELS: dict[str, tuple[str, dict[str, Any]]] = {  # name -> preset, and ModelConfig overrides
    "pass-through": ("ni-florian", {"context": "none"}),
    "bilstm": ("ni-florian", {}),
    "cnn": ("ni-florian", {"context": "cnn"}),
    "normalised": ("ni-florian", {"normalise": True}),
    "ensemble": ("ni-florian", {}),
    "default": ("default", {}),
}
MAPPINGS = {
    "regular": MappingOptions(pairs=DICTIONARY_SIZE, plain=True),
    "orthogonal": MappingOptions(method="orthogonal", pairs=DICTIONARY_SIZE, plain=True),
    "semi-supervised": MappingOptions(method="semi-supervised", pairs=DICTIONARY_SIZE, plain=True),
    "unsupervised": MappingOptions(method="unsupervised", plain=True),
    "refined": MappingOptions(pairs=DICTIONARY_SIZE),
}
# The (model name, mapping name) rows of each table.
MAPPING_TABLE_ROWS = (
    ("bilstm", "none"),
    ("bilstm", "regular"),
    ("normalised", "orthogonal"),
    ("bilstm", "semi-supervised"),
    ("bilstm", "unsupervised"),
    ("bilstm", "refined"),
)
MODEL_TABLE_ROWS = (
    ("bilstm", "regular"),
    ("cnn", "regular"),
    ("ensemble", "regular"),
    ("default", "refined"),
)
SUPERVISED_ROWS = (("bilstm", "regular"), ("default", "refined"))
RAW_TEXT_NAMES = {"en": "en.wikipedia", "de": "de.wikipedia", "es": "es.parlamint"}
NTREX_CODES = {"de": "deu", "es": "spa", "ja": "jpn", "ar": "arb", "zh": "zho-CN"}


@dataclass(frozen=True)
class Experiment:
    """Builds and evaluates the vectors, models and mappings for `corpus`, caching each on disk."""

    name: str
    corpus: RelationSet
    data_directory: Path
    pretrained_directory: Path | None  # if None, vectors are trained on raw text
    work_directory: Path
    use_aligned_dictionaries: bool  # whether NTREX replaces MUSE even where MUSE has a list
    epochs: int | None = None

    def prepare_vectors(self, language: str) -> Path:
        """Return the vector file of `language`, after converting or training it if necessary."""
        if not (path := self.work_directory / f"{language}.vectors").exists():
            if self.pretrained_directory:
                pretrained_path = self.pretrained_directory / f"{language}.vec"
                polyspan.write_vectors(polyspan.read_vectors(pretrained_path, limit=200_000), path)
            else:
                text_path = self.data_directory / f"text/{RAW_TEXT_NAMES[language]}.txt.xz"
                polyspan.train_vectors(text_path, path, progress=StderrProgress())
        return path

    def prepare_model(self, model_name: str, language: str = "en") -> Path:
        """Return the directory of `model_name`, after training it on `language` if necessary."""
        if not (directory := self.work_directory / f"{self.name}-{language}-{model_name}").exists():
            preset_name, overrides = MODELS[model_name]
            preset = polyspan.preset(preset_name, self.prepare_vectors(language))
            options = replace(
                preset,
                model=replace(preset.model, **overrides),
                task="relations",
                epochs=self.epochs,
                ensemble=5 if model_name == "ensemble" else 1,
            )
            train = self.corpus.read_training_documents(language)
            dev = self.corpus.read_split(language, "dev")
            polyspan.train(train, directory, dev=dev, options=options, progress=StderrProgress())
        return directory

    def map_to_english(self, mapping_name: str, language: str) -> Vectors | None:
        """Return the vectors of `language` mapped by `mapping_name`, or None if the mapping fails.

        The mapping "none" is a control that only matches the scale of the English vectors.
        """
        source_path, target_path = self.prepare_vectors("en"), self.prepare_vectors(language)
        if mapping_name == "none":
            target, source = polyspan.read_vectors(target_path), polyspan.read_vectors(source_path)
            return replace(target, matrix=match_scale(np.array(target.matrix), source.matrix))
        muse_path = self.data_directory / f"lexical/muse/{language}-en.0-5000.txt"
        is_aligned = self.use_aligned_dictionaries or not muse_path.exists()
        path = self.work_directory / f"{language}-{mapping_name}{'-aligned' * is_aligned}.vectors"
        if not path.exists() and not path.with_suffix(".failed").exists():
            parallel_paths = (
                self.data_directory / f"lexical/ntrex/{code}.txt"
                for code in (NTREX_CODES[language], "eng")
            )
            dictionary = align_words(*parallel_paths) if is_aligned else muse_path
            try:
                result = polyspan.map_vectors(
                    source_path,
                    target_path,
                    dictionary,
                    output=path,
                    options=MAPPINGS[mapping_name],
                )
                StderrProgress().note(f"{path.stem}: {result.word_count} words, {result.precision}")
            except MappingError as error:
                path.with_suffix(".failed").write_text(str(error))
        return polyspan.read_vectors(path) if path.exists() else None

    def evaluate_model(
        self, model_directory: Path, language: str, split: str, vectors: Vectors | None = None
    ) -> TaskScores:
        """Return the gold-entity relation scores of `model_directory` on `split` of `language`.

        `vectors` are the mapped vectors of `language`, if the model was trained on another one.
        """
        extractor = load_extractor(
            model_directory, languages=vectors and {language: cast_to_storage_dtype(vectors)}
        )
        documents = self.corpus.read_split(language, split)
        return polyspan.evaluate(extractor, documents).relations_given_entities

    def evaluate_transfer(
        self, model_name: str, mapping_name: str, language: str, split: str
    ) -> float | str:
        """Return the F1 of the English `model_name` on `split` of `language`, via `mapping_name`.

        The result is "failed" if the mapping fails.
        """
        if (vectors := self.map_to_english(mapping_name, language)) is None:
            return "failed"
        scores = self.evaluate_model(self.prepare_model(model_name), language, split, vectors)
        return self.corpus.compute_f1(scores)

    def evaluate_supervised(self, model_name: str, language: str, split: str) -> float:
        """Return the F1 on `split` of `model_name` trained on the target `language` itself."""
        scores = self.evaluate_model(self.prepare_model(model_name, language), language, split)
        return self.corpus.compute_f1(scores)


def print_tables(
    experiment: Experiment,
    languages: Sequence[str],
    model_names: Sequence[str],
    split: str,
    *,
    supervised: bool,
) -> None:
    """Print the scores on `split` of `model_names` in `experiment`, in English and `languages`.

    `supervised` adds the upper bounds, which are models trained on each target language.
    """
    corpus = experiment.corpus
    evaluate_transfer = cache(experiment.evaluate_transfer)

    def iter_english_rows() -> Iterator[list[object]]:
        for name in model_names:
            scores = experiment.evaluate_model(experiment.prepare_model(name), "en", split)
            counts = scores.micro_all_labels
            yield [name, 100 * counts.precision, 100 * counts.recall, corpus.compute_f1(scores)]

    def iter_transfer_rows(
        rows: Sequence[tuple[str, str]], row_split: str
    ) -> Iterator[list[object]]:
        """Yield the transfer F1 on `row_split` of each (model name, mapping name) in `rows`."""
        for name, mapping in rows:
            if name in model_names:
                scores = (evaluate_transfer(name, mapping, code, row_split) for code in languages)
                yield [name, mapping, *scores]

    def iter_supervised_rows() -> Iterator[list[object]]:
        """Yield the supervised F1, and the fraction of it that transfer reaches."""
        for name, mapping in SUPERVISED_ROWS:
            if name in model_names and supervised and corpus.has_target_training:
                bounds = [experiment.evaluate_supervised(name, code, split) for code in languages]
                scores = (evaluate_transfer(name, mapping, code, split) for code in languages)
                fractions = [
                    f"{score / bound:.0%}" if isinstance(score, float) and bound else ""
                    for score, bound in zip(scores, bounds, strict=True)
                ]
                yield [name, "supervised", *bounds]
                yield [name, "share of supervised", *fractions]

    kept_count = len(corpus.read_training_documents("en"))
    dropped_count = len(corpus.read_split("en", "train")) - kept_count
    note = f"{dropped_count} training documents are dropped as also in a test set."
    print(f"{experiment.name}: {note}\n")
    print_table([f"English {split}", "precision", "recall", "F1"], iter_english_rows())
    if languages:
        print_table(
            [f"F1 on {split}", "mapping", *languages],
            [*iter_transfer_rows(MODEL_TABLE_ROWS, split), *iter_supervised_rows()],
        )
        if "normalised" in model_names:
            mapping_split = "dev" if corpus.has_target_training else split
            print_table(
                [f"F1 on {mapping_split}", "mapping", *languages],
                iter_transfer_rows(MAPPING_TABLE_ROWS, mapping_split),
            )


def main() -> None:
    """Print the tables of each corpus named in the arguments."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("sets", nargs="+", choices=create_relation_sets(Path(), Path()))
    add_work_argument(parser)
    parser.add_argument(
        "--vectors", type=Path, help="the directory with LANGUAGE.vec; by default, train vectors"
    )
    parser.add_argument("--ace", type=Path, default=Path(), help="ACE05's data directory")
    parser.add_argument("--targets", nargs="*", help="target languages; by default, all")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--aligned", action="store_true", help="induce all dictionaries from NTREX")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--epochs", type=int, help="override the default number of epochs")
    parser.add_argument("--no-supervised", dest="supervised", action="store_false")
    arguments = parser.parse_args()
    print_machine("polyspan", "torch", "onnxruntime")
    for name in arguments.sets:
        corpus = create_relation_sets(arguments.data, arguments.ace)[name]
        experiment = Experiment(
            name,
            corpus,
            data_directory=arguments.data,
            pretrained_directory=arguments.vectors,
            work_directory=arguments.work / ("pretrained" if arguments.vectors else "cbow"),
            use_aligned_dictionaries=arguments.aligned,
            epochs=arguments.epochs,
        )
        languages = corpus.target_languages if arguments.targets is None else arguments.targets
        print_tables(
            experiment,
            languages,
            arguments.models,
            arguments.split,
            supervised=arguments.supervised,
        )


if __name__ == "__main__":
    main()
