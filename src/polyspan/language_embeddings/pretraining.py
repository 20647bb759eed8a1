"""Pretraining of language embeddings and the adapter generator (Yan et al., 2021).

The task is to classify pairs of sentences from parallel text as translations or not.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from polyspan.config import DataDescription, LanguageOptions, TrainingOptions, resolve_model_config
from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError
from polyspan.core.filesystem import validate_new_directory, write_atomically
from polyspan.core.progress import Progress
from polyspan.engines.torch import (
    build_encoder_inputs,
    move_to_device,
    select_device,
    supports_bfloat16,
)
from polyspan.formats.readers.parallel_text import ParallelCorpus
from polyspan.nn.factory import TransformerEncoderFactory
from polyspan.nn.stored_weights import get_stored_weights
from polyspan.nn.translation_classifier import TranslationPairClassifier
from polyspan.scoring.counts import MatchCounts
from polyspan.storage.backbone import pin_backbone
from polyspan.storage.language_embeddings import LanguageEmbeddings, write_language_embeddings
from polyspan.storage.manifest import LanguageSpec
from polyspan.storage.saved_model import LANGUAGE_EMBEDDINGS_TENSOR
from polyspan.text.batches import stack_windows
from polyspan.text.passages import join_sentences
from polyspan.text.segmentation import Sentence, segment_document
from polyspan.text.windows import Window, WindowSplitter
from polyspan.training.checkpoint import Checkpoint
from polyspan.training.dataset import compute_fingerprint
from polyspan.training.loop import Trainer, TrainingStep
from polyspan.training.validation import ValidationResult

_BATCH_PAIRS = 10
_DEFAULT_PAIRS_PER_LANGUAGE = 1000
_HELD_OUT_BATCHES = 30
_HELD_OUT_STRIDE = 10  # every tenth line is held out
_MIN_LINES = _BATCH_PAIRS * _HELD_OUT_STRIDE
_MAX_LINE_PIECES, _MAX_LINE_CHARS = 128, 2000  # a longer line is truncated


@dataclass(frozen=True)
class _PairBatch:
    """Pairs of lines that translate each other, all in the same two languages."""

    languages: tuple[str, str]
    lines: Sequence[tuple[str, str]]


def train_language_embeddings(
    corpora: Sequence[ParallelCorpus],
    output_directory: Path,
    options: LanguageOptions,
    progress: Progress,
) -> LanguageEmbeddings:
    """Train an embedding for each language of `corpora`, and save them in `output_directory`.

    An interrupted run resumes when it is called again with the same data and `options`. The
    embeddings and the adapter generator learn to classify sentence pairs as translations or not.
    """
    validate_new_directory(output_directory)
    device = select_device(options.device)
    codes = tuple(sorted({code for corpus in corpora for code in corpus}))
    pair_count = options.pairs or _DEFAULT_PAIRS_PER_LANGUAGE * len(codes)
    batch_count = math.ceil(pair_count / _BATCH_PAIRS)
    rng = np.random.default_rng(options.seed)
    held_out_batches = _sample_batches(corpora, _HELD_OUT_BATCHES, rng, held_out=True)
    batches = _sample_batches(corpora, batch_count, rng, held_out=False)

    torch.manual_seed(options.seed)
    factory = TransformerEncoderFactory(pin_backbone(options.model.backbone))
    data = DataDescription(has_entity_labels=False)
    config = resolve_model_config(options.model, factory.description, data)
    languages = LanguageSpec(codes=codes, trained_on=codes, width=options.width)
    encoder = factory.build_encoder(config, languages)
    if not encoder.generator:
        raise OptionError(
            f"Invalid first_adapted_layer={config.first_adapted_layer}: no layer has adapters. "
            f"Expected less than depth={config.depth}."
        )
    encoder.generator.embeddings.requires_grad_(True)
    classifier = move_to_device(
        TranslationPairClassifier(encoder), device, bfloat16=supports_bfloat16(device)
    )
    window_splitter = WindowSplitter(factory.tokenizer, min(config.window_pieces, _MAX_LINE_PIECES))
    task = _TranslationTask(classifier, window_splitter, device)
    with torch.no_grad():
        classifier.calibrate(*task.embed_batch(batches[0]))

    progress.note(f"Training on {batch_count * _BATCH_PAIRS:,} pairs in {', '.join(codes)}.")
    batch_contents = [(batch.languages, batch.lines) for batch in batches]
    fingerprint = compute_fingerprint([asdict(options), factory.backbone.to_json(), batch_contents])
    checkpoint = Checkpoint(output_directory, fingerprint)
    steps: list[TrainingStep] = [partial(task.compute_loss, batch) for batch in batches]
    position = Trainer(
        model=classifier,
        plan_epoch=lambda rng: steps,
        options=TrainingOptions(learning_rate=options.learning_rate, seed=options.seed),
        epochs=1,
        evaluate_dev=partial(task.evaluate_batches, held_out_batches),
        checkpoint=checkpoint,
        progress=progress,
        stage="Translation or not",
    ).fit()

    encoder.generator.embeddings.data = encoder.generator.normalize_embeddings().detach()
    weights = {
        name: weight
        for name, weight in get_stored_weights(classifier).items()
        if name.startswith("encoder.")
    }
    result = LanguageEmbeddings(
        embeddings=dict(zip(codes, weights[LANGUAGE_EMBEDDINGS_TENSOR].tolist(), strict=True)),
        f1=position.dev_results[0].mean_f1,
        backbone=factory.backbone,
        depth=config.depth,
        first_adapted_layer=config.first_adapted_layer,
        bottleneck_width=config.bottleneck_width,
    )
    with write_atomically(output_directory) as temporary_path:
        write_language_embeddings(temporary_path, result, weights)
    checkpoint.remove()
    return result


@dataclass
class _TranslationTask:
    """The loss and the F1 of `classifier`, whose first row of logits is for the true pairs."""

    classifier: TranslationPairClassifier
    window_splitter: WindowSplitter
    device: torch.device

    def embed_batch(self, batch: _PairBatch) -> list[Tensor]:
        """Return the sentence embeddings [pairs, width] of `batch`, for each of its languages."""
        embeddings = []
        for language, lines in zip(batch.languages, zip(*batch.lines, strict=True), strict=True):
            windows = stack_windows([self._build_first_window(line) for line in lines])
            inputs = build_encoder_inputs(self.classifier.encoder, windows, language, self.device)
            with torch.autocast(self.device.type, torch.bfloat16, supports_bfloat16(self.device)):
                embeddings.append(self.classifier.embed_sentences(*inputs))
        return embeddings

    def compute_loss(self, batch: _PairBatch) -> Tensor:
        """Return the mean binary cross-entropy over the true and mismatched pairs of `batch`."""
        logits = self.classifier(*self.embed_batch(batch))
        targets = torch.zeros_like(logits)
        targets[0] = 1
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)

    @torch.no_grad()
    def evaluate_batches(self, batches: Sequence[_PairBatch]) -> ValidationResult:
        """Return the F1 of detecting the true pairs in `batches`."""
        logits = [self.classifier(*self.embed_batch(batch)) for batch in batches]
        predicted = torch.cat(logits, dim=1) > 0
        true_pairs, false_pairs = predicted[0], predicted[1:]
        counts = MatchCounts(
            int(true_pairs.sum()), int(false_pairs.sum()), int((~true_pairs).sum())
        )
        return ValidationResult({"pairs": counts.f1}, None)

    def _build_first_window(self, line: str) -> Window:
        """Tokenize `line`, and return as much as fits one encoder input. No words give "?"."""
        sentences = list(segment_document(Document(line[:_MAX_LINE_CHARS])))
        return self.window_splitter(join_sentences(sentences or [Sentence("?", [(0, 1)])]))[0]


def _sample_batches(
    corpora: Sequence[ParallelCorpus], batch_count: int, rng: np.random.Generator, *, held_out: bool
) -> list[_PairBatch]:
    """Return `batch_count` shuffled batches, evenly distributed over language pairs and lines.

    `held_out` selects the held-out lines of `corpora` instead of the training lines.
    """
    sources = [(corpus, pair) for corpus in corpora for pair in combinations(corpus, 2)]
    quotas = np.bincount(np.resize(rng.permutation(len(sources)), batch_count))
    batches: list[_PairBatch] = []
    for (corpus, (first, second)), quota in zip(sources, quotas.tolist(), strict=False):
        if not quota:
            continue
        lines = _select_line_pairs(corpus, first, second, held_out=held_out)
        sample_size = min(len(lines) // _BATCH_PAIRS, quota) * _BATCH_PAIRS
        sample = [lines[index] for index in rng.permutation(len(lines))[:sample_size]]
        if not held_out:  # similar lengths need little padding, and make harder negatives
            sample.sort(key=lambda pair: len(pair[0]))
        for start in np.resize(np.arange(0, sample_size, _BATCH_PAIRS), quota).tolist():
            batches.append(_PairBatch((first, second), sample[start : start + _BATCH_PAIRS]))
    return [batches[index] for index in rng.permutation(len(batches))]


def _select_line_pairs(
    corpus: ParallelCorpus, first: str, second: str, *, held_out: bool
) -> list[tuple[str, str]]:
    """Return the held-out or the training line pairs of the languages `first` and `second`.

    Every tenth line is held out, in all languages. Empty lines and repeated lines are skipped.
    Raise DataError if the pairs do not fill a batch.
    """
    seen_lines: set[str] = set()
    pairs = []
    for index, pair in enumerate(zip(corpus[first], corpus[second], strict=True)):
        is_held_out = index % _HELD_OUT_STRIDE == 0
        if all(pair) and seen_lines.isdisjoint(pair) and is_held_out == held_out:
            pairs.append(pair)
        seen_lines.update(pair)
    if len(pairs) < _BATCH_PAIRS:
        raise DataError(
            f"There are too few different lines in both {first} and {second}. Expected at least "
            f"{_MIN_LINES}, and preferably several thousand."
        )
    return pairs
