"""Reproduce Yan et al. (2021) on CoNLL: each tuning mode, backbone and transfer direction.

With only --data, --work and --preset yan, this runs the paper's full grid. Models and scores in
--work are reused, and an interrupted run resumes.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import polyspan
from benchmarks.common import add_work_argument, create_argument_parser, print_machine, print_table
from benchmarks.protocols import Protocol, create_protocol, read_run_record
from polyspan import AdaptOptions, LanguageOptions, ModelConfig
from polyspan.cli.progress import StderrProgress
from polyspan.storage.backbone import CONFIG_FILE, pin_backbone
from polyspan.storage.saved_model import TRAINING_RECORD_FILE

LANGUAGES = ("en", "de", "es", "nl")
BACKBONES = ("google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-mlm-17-1280")
TUNINGS = ("full", "frozen", "top-1", "top-2", "top-4", "top-8", "adapters", "generated")


@dataclass
class ExperimentGrid:
    """Trains and evaluates on `protocol` the models that the command-line `arguments` select."""

    protocol: Protocol
    arguments: argparse.Namespace

    def iter_rows(self, backbone: str, tuning: str) -> Iterator[list[object]]:
        """Yield a row for each source with `backbone` and `tuning`, and one after adaptation."""
        for source in self.arguments.sources:
            yield self._build_row(backbone, tuning, source, is_adapted=False)
            if self.arguments.adapt_words:
                yield self._build_row(backbone, tuning, source, is_adapted=True)

    def prepare_language_embeddings(self, config: ModelConfig) -> Path:
        """Return the language embeddings for `config`, after training them if necessary."""
        directory = self._get_directory(config.backbone, "languages", self.arguments.pairs)
        if not directory.exists():
            europarl_directory = self.protocol.data_directory / "lexical/europarl"
            paths = [europarl_directory / f"{language}.txt" for language in LANGUAGES]
            options = LanguageOptions(model=config, pairs=self.arguments.pairs)
            polyspan.train_languages(paths, directory, options=options, progress=StderrProgress())
        return directory

    def _build_row(
        self, backbone: str, tuning: str, source: str, *, is_adapted: bool
    ) -> list[object]:
        """Return the mean F1 over seeds from `source` to each target, and the models' run records.

        The source "others" stands for the three languages other than the target.
        """
        cells, means, row_models = [], [], []
        for target in self.arguments.targets:
            sources = [code for code in LANGUAGES if code != target and source in (code, "others")]
            models = [
                self._prepare_model(backbone, tuning, sources, seed, target if is_adapted else None)
                for seed in range(self.arguments.seeds if sources else 0)
            ]
            scores = [self._evaluate_model(model, target) for model in models]
            deviation = f" ± {stdev(scores):.2f}" if len(scores) > 1 else ""
            cells.append(f"{fmean(scores):.2f}{deviation}" if scores else "")
            means += [fmean(scores)] if scores else []
            row_models += models
        training_record = json.loads((row_models[0] / TRAINING_RECORD_FILE).read_text())
        weight_count = training_record.get("trained_weights")
        run_records = [read_run_record(model) for model in dict.fromkeys(row_models)]
        return [
            Path(backbone).name,
            f"{tuning}, then adapt" if is_adapted else tuning,
            f"{weight_count / 1e6:.1f}M" if weight_count else "",
            *(source, *cells, fmean(means)),
            *(" ".join(str(record[key]) for record in run_records) for key in run_records[0]),
        ]

    def _prepare_model(
        self, backbone: str, tuning: str, sources: Sequence[str], seed: int, adapt_to: str | None
    ) -> Path:
        """Return the directory of a model trained on `sources`, after training it if necessary.

        If `adapt_to` names a language, the result is that model after self-training on it.
        """
        arguments = self.arguments
        name_parts = (tuning, "+".join(sources), arguments.words, arguments.epochs, seed)
        directory = self._get_directory(backbone, *name_parts)
        if not directory.exists():
            preset = polyspan.preset(arguments.preset)
            config = self._apply_tuning(replace(preset.model, backbone=backbone), tuning)
            options = replace(preset, model=config, epochs=arguments.epochs, seed=seed)
            self.protocol.train_model(directory, options, sources, arguments.words)
        if adapt_to is None:
            return directory
        word_limit = arguments.adapt_words
        adapted_directory = self._get_directory(backbone, *name_parts, adapt_to, word_limit)
        self.protocol.adapt_model(
            directory, adapted_directory, [adapt_to], AdaptOptions(size="full"), word_limit
        )
        return adapted_directory

    def _apply_tuning(self, config: ModelConfig, tuning: str) -> ModelConfig:
        """Return `config` with the settings for `tuning`, a value of --tunings."""
        if tuning.startswith("top-"):
            backbone_directory = pin_backbone(config.backbone).fetch_directory()
            backbone_config = json.loads((backbone_directory / CONFIG_FILE).read_text())
            depth = backbone_config.get("num_hidden_layers") or backbone_config["n_layers"]
            return replace(config, first_adapted_layer=depth - int(tuning.removeprefix("top-")))
        if tuning != "generated":
            return replace(config, tuning=tuning)
        return replace(config, languages=str(self.prepare_language_embeddings(config)))

    def _get_directory(self, backbone: str, *name_parts: object) -> Path:
        """Return the directory in --work named after the preset, `backbone` and `name_parts`."""
        name = "-".join(map(str, (self.arguments.preset, Path(backbone).name, *name_parts)))
        return Path(self.arguments.work, name)

    def _evaluate_model(self, model_directory: Path, language: str) -> float:
        """Return the entity F1 in % on `language` of `model_directory`, where it is also cached."""
        split = self.arguments.split
        if not (cache_path := model_directory / f"{language}-{split}.json").exists():
            report = polyspan.evaluate(model_directory, self.protocol.read_split(language, split))
            cache_path.write_text(json.dumps(report.entities.micro_all_labels.f1))
        return 100 * float(cache_path.read_text())


def print_language_similarities(backbone: str, directory: Path) -> None:
    """Print the F1 and the cosines of the language embeddings of `backbone` in `directory`."""
    languages = polyspan.read_languages(directory)
    print(f"{backbone}, translation or not: F1 {100 * languages.f1:.1f}. Cosines:\n")
    rows = (
        [language, *(f"{cosine:.3f}" for cosine in cosines)]
        for language, cosines in zip(languages.embeddings, languages.similarities(), strict=True)
    )
    print_table(["", *languages.embeddings], rows)


def main() -> None:
    """Print the F1 table, and the language embeddings if generated adapters are among --tunings."""
    parser = create_argument_parser(__doc__)
    add_work_argument(parser)
    parser.add_argument("--preset", choices=("default", "yan"), default="default")
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--tunings", nargs="+", default=TUNINGS, help="top-K adapts K layers")
    sources = (*LANGUAGES, "others")
    parser.add_argument("--sources", nargs="+", choices=sources, default=sources)
    parser.add_argument("--targets", nargs="+", choices=LANGUAGES, default=LANGUAGES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--words", type=int, help="the number of training words for each source")
    parser.add_argument("--pairs", type=int, help="sentence pairs for the language embeddings")
    parser.add_argument("--adapt-words", type=int, help="also self-train on this many target words")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    arguments = parser.parse_args()

    grid = ExperimentGrid(create_protocol("conll", arguments.data), arguments)
    print_machine("polyspan", "torch", "onnxruntime")
    print_table(
        [
            *("backbone", "tuning", "trained weights", "from", *arguments.targets, "mean"),
            *("minutes", "sentences dropped"),
        ],
        (
            row
            for backbone in arguments.backbones
            for tuning in arguments.tunings
            for row in grid.iter_rows(backbone, tuning)
        ),
    )
    for backbone in arguments.backbones if "generated" in arguments.tunings else ():
        config = replace(polyspan.preset(arguments.preset).model, backbone=backbone)
        print_language_similarities(backbone, grid.prepare_language_embeddings(config))


if __name__ == "__main__":
    main()
