"""Defines the data splits of each transfer benchmark, and trains and adapts their models.

A finished model is reused, and an interrupted run resumes.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import polyspan
from benchmarks.common import iter_sentences
from polyspan import AdaptOptions, Document, Progress, TrainingOptions
from polyspan.cli.progress import StderrProgress
from polyspan.config import StudentSize
from polyspan.text.segmentation import split_into_sentence_documents

# With one epoch and no relation threshold, the dev set selects nothing, so a small one is enough.
MINIMAL_DEV_WORD_COUNT = 2000
_RUN_RECORD_FILE = "benchmark.json"


def get_conll_paths(data_directory: Path, language: str, split: str) -> list[Path]:
    """Return the CoNLL-2002 or CoNLL-2003 file of `language` and `split` in `data_directory`."""
    return [data_directory / "entities/conll" / language / f"{split}.conll"]


def get_crossre_paths(data_directory: Path, language: str, split: str) -> list[Path]:
    """Return the six CrossRE files of `language` and `split` in `data_directory`.

    Train and dev are swapped, because the published train split is very small.
    """
    published_split = {"train": "dev", "dev": "train", "test": "test"}[split]
    domains = ("ai", "literature", "music", "news", "politics", "science")
    directory = data_directory / "relations/crossre" / language
    return [directory / f"{domain}-{published_split}.json" for domain in domains]


def get_relx_paths(data_directory: Path, language: str, split: str) -> list[Path]:
    """Return the file in `data_directory` for `split`: RELX in `language` for test, else KBP-37."""
    name = f"relx/RELX_{language}.txt" if split == "test" else f"kbp37/{split}.txt"
    return [data_directory / "relations" / name]


def get_conll04_paths(data_directory: Path, language: str, split: str) -> list[Path]:
    """Return the CoNLL04 file of `split` in `data_directory`. `language` is always English."""
    return [data_directory / f"relations/conll04/conll04_{split}.json"]


PROTOCOLS = {
    "conll": (get_conll_paths, ("en", "de", "es", "nl")),
    "crossre": (get_crossre_paths, ("en", "de", "es", "ja", "zh")),
    "relx": (get_relx_paths, ("en", "de", "es", "fr", "tr")),
    "conll04": (get_conll04_paths, ("en",)),
}


@dataclass
class Protocol:
    """A benchmark corpus in `languages`, whose files `get_paths` locates in `data_directory`."""

    data_directory: Path
    get_paths: Callable[[Path, str, str], list[Path]]  # takes data_directory, language and split
    languages: tuple[str, ...]  # English first, then the transfer targets

    def read_split(self, language: str, split: str) -> Iterator[Document]:
        """Yield the documents of `language` in `split`, which is train, dev or test."""
        for path in self.get_paths(self.data_directory, language, split):
            yield from polyspan.read(path, language)

    def read_without_test_sentences(
        self, languages: Sequence[str], split: str, word_limit: int | None = None
    ) -> tuple[list[Document], int]:
        """Return `split` in `languages` less the sentences of any test set, and their number.

        Each language stops after the sentence that reaches `word_limit` words.
        """
        documents, dropped_count = [], 0
        for language in languages:
            remaining_words = word_limit or float("inf")
            for document in self.read_split(language, split):
                if remaining_words <= 0:
                    break
                kept_sentences = []
                for sentence in split_into_sentence_documents(document):
                    if remaining_words <= 0:
                        break
                    if compute_text_key(sentence) in self._test_keys:
                        dropped_count += 1
                    else:
                        kept_sentences.append(sentence)
                        remaining_words -= len(sentence.words or ())
                if kept_sentences:
                    documents.append(_join_sentences(kept_sentences))
        return documents, dropped_count

    def train_model(
        self,
        model_directory: Path,
        options: TrainingOptions,
        source_languages: Sequence[str] = ("en",),
        word_limit: int | None = None,
    ) -> None:
        """Train a model with `options` into `model_directory`, unless that exists.

        It trains on the first `word_limit` words of each of `source_languages`, and their dev sets
        select the epoch.
        """
        if model_directory.exists():
            return
        train, dropped_count = self.read_without_test_sentences(
            source_languages, "train", word_limit
        )
        if options.epochs == 1 and not any(document.relations for document in train):
            dev, _ = self.read_without_test_sentences(
                source_languages, "dev", MINIMAL_DEV_WORD_COUNT
            )
        else:
            dev = [
                document
                for language in source_languages
                for document in self.read_split(language, "dev")
            ]
        _run_and_record(
            model_directory,
            dropped_count,
            lambda progress: polyspan.train(
                train, model_directory, dev=dev, options=options, progress=progress
            ),
        )

    def adapt_model(
        self,
        teacher_directory: Path,
        output_directory: Path,
        target_languages: Sequence[str],
        options: AdaptOptions,
        word_limit: int | None = None,
    ) -> None:
        """Adapt `teacher_directory` with `options` into `output_directory`, unless that exists.

        The unlabeled text is the first `word_limit` training words of each of `target_languages`.
        """
        if output_directory.exists():
            return
        documents, dropped_count = self.read_without_test_sentences(
            target_languages, "train", word_limit
        )
        unlabeled = [replace(document, entities=None, relations=None) for document in documents]
        _run_and_record(
            output_directory,
            dropped_count,
            lambda progress: polyspan.adapt(
                teacher_directory, unlabeled, output_directory, options=options, progress=progress
            ),
        )

    def adapt_to_all_targets(self, model_directory: Path, size: StudentSize) -> Path:
        """Adapt `model_directory` to every target language, and return the model of `size`.

        Each size continues from the next larger one, as a single `adapt` run of that size does.
        """
        teacher_directory = model_directory
        for step_size in ("full", "fast", "small"):
            output_directory = model_directory.with_name(f"{model_directory.name}-{step_size}")
            options = AdaptOptions(size=step_size, rounds=int(step_size == "full"))
            self.adapt_model(teacher_directory, output_directory, self.languages[1:], options)
            if step_size == size:
                break
            teacher_directory = output_directory
        return output_directory

    @cached_property
    def _test_keys(self) -> set[str]:
        """The text keys of the test sentences of all languages."""
        return {
            compute_text_key(sentence)
            for language in self.languages
            for sentence in iter_sentences(self.read_split(language, "test"))
        }


def compute_text_key(document: Document) -> str:
    """Return the text of `document` without whitespace, which is the same in any tokenization."""
    return "".join(document.text.split())


def create_protocol(name: str, data_directory: Path) -> Protocol:
    """Return the protocol `name`, a key of PROTOCOLS, for the corpora in `data_directory`."""
    return Protocol(data_directory, *PROTOCOLS[name])


def read_run_record(model_directory: Path) -> dict[str, object]:
    """Return the minutes and the dropped sentence count of the run that wrote `model_directory`."""
    record: dict[str, object] = json.loads((model_directory / _RUN_RECORD_FILE).read_text())
    return record


def _run_and_record(
    model_directory: Path, dropped_count: int, create_model: Callable[[Progress], object]
) -> None:
    """Call `create_model`, and record its minutes and `dropped_count` in `model_directory`.

    The minutes of a resumed run are None.
    """
    is_resumed = model_directory.with_name(f"{model_directory.name}.partial").exists()
    start_time = time.perf_counter()
    create_model(StderrProgress())
    record = {
        "minutes": None if is_resumed else round((time.perf_counter() - start_time) / 60, 1),
        "sentences dropped as also in a test set": dropped_count,
    }
    (model_directory / _RUN_RECORD_FILE).write_text(json.dumps(record))


def _join_sentences(sentences: list[Document]) -> Document:
    """Return `sentences` as one document, a sentence per line.

    Several sentences lose their relations. Only CoNLL has such documents, and it has no relations.
    """
    if len(sentences) == 1:
        return sentences[0]
    offsets = accumulate((len(sentence.text) + 1 for sentence in sentences), initial=0)
    offset_sentences = list(zip(offsets, sentences, strict=False))
    return Document(
        "\n".join(sentence.text for sentence in sentences),
        [
            replace(entity, start=offset + entity.start, end=offset + entity.end)
            for offset, sentence in offset_sentences
            for entity in sentence.entities or ()
        ],
        language=sentences[0].language,
        words=[
            (offset + start, offset + end)
            for offset, sentence in offset_sentences
            for start, end in sentence.words or ()
        ],
        sentences=[(offset, offset + len(sentence.text)) for offset, sentence in offset_sentences],
    )
