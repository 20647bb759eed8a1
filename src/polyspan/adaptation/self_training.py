"""Adaptation to unlabeled text: self-training on pseudo-labels, followed by distillation."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import get_args

import numpy as np

from polyspan.adaptation.distillation import DistillationResult, distill_student
from polyspan.adaptation.sampling import Passages, count_words, sample_documents, sample_passages
from polyspan.adaptation.teacher import Teacher
from polyspan.config import DEFAULT_LEARNING_RATE, AdaptOptions, StudentSize, TrainingOptions
from polyspan.core.document import Document
from polyspan.core.errors import DataError, ModelError
from polyspan.core.filesystem import validate_new_directory, write_atomically
from polyspan.core.progress import Progress
from polyspan.engines.onnx.export import export_model
from polyspan.engines.torch import select_device
from polyspan.inference.routing import LanguageRouter
from polyspan.nn.factory import TransformerEncoderFactory
from polyspan.storage.manifest import Manifest
from polyspan.storage.model_card import escape_markdown, write_model_card
from polyspan.storage.saved_model import load_saved_model, write_saved_model, write_training_record
from polyspan.text.examples import Example
from polyspan.text.segmentation import WordBoundaryFinder
from polyspan.training.checkpoint import Checkpoint, get_partial_directory
from polyspan.training.dataset import compute_fingerprint
from polyspan.training.example_building import add_entity_markers
from polyspan.training.loop import Trainer
from polyspan.training.planning import plan_epoch
from polyspan.training.validation import ValidationResult

_MIN_WORDS = 1000


def adapt_model(
    model_directory: Path,
    documents: Iterable[Document],
    output_directory: Path,
    options: AdaptOptions,
    progress: Progress,
) -> dict[str, int]:
    """Adapt the model in `model_directory` to `documents`, and write it to `output_directory`.

    `options` sets the rounds of self-training and the size of the student. An interrupted run
    resumes from its checkpoints. Reports to `progress`, and returns the words used by language.
    """
    validate_new_directory(output_directory)
    device = select_device(options.device)
    source = saved_model = load_saved_model(model_directory)
    manifest = source.manifest
    if manifest.backbone is None:
        raise ModelError(
            f"{model_directory} is a word-vector model, and adapt needs a model with a backbone. "
            "Add languages to this model with `polyspan vectors map`."
        )
    encoder_factory = TransformerEncoderFactory(manifest.backbone)
    rng = np.random.default_rng(options.seed)
    sample = sample_documents(documents, options.words, rng)
    find_word_boundaries = encoder_factory.tokenizer.find_word_boundaries
    by_language = _build_passages(
        sample, manifest, find_word_boundaries, options.words, rng, progress
    )
    word_counts = _count_words_by_language(by_language)
    _validate_word_count(sum(word_counts.values()), manifest)
    progress.note(f"Sampled words by language: {_format_word_counts(word_counts)}.")

    passages = list(by_language.values())
    fingerprint = compute_fingerprint([asdict(options), source.identity], *sample.values())
    round_checkpoints = [
        Checkpoint(output_directory, compute_fingerprint([fingerprint, index]))
        for index in range(min(options.rounds, max(map(len, passages))))
    ]
    student_checkpoints = {
        size: Checkpoint(output_directory, compute_fingerprint([fingerprint, size]))
        for size in get_args(StudentSize)
    }
    self_trained_directory = get_partial_directory(output_directory) / fingerprint[:16]
    if round_checkpoints:
        if not self_trained_directory.exists():
            teacher = Teacher.restore(encoder_factory, source, device, options)
            _run_self_training(teacher, passages, round_checkpoints, progress)
            with write_atomically(self_trained_directory) as temporary_path:
                export_model(temporary_path, teacher.network.model, replace(manifest, student=None))
        saved_model = load_saved_model(self_trained_directory)
    result = DistillationResult()
    if options.size != "full":
        # Saving rounds the weights. The student learns from the saved ones, as a resumed run must.
        teacher = Teacher.restore(encoder_factory, saved_model, device, options)
        result = distill_student(teacher, passages, student_checkpoints, progress)

    with write_atomically(output_directory) as temporary_path:
        manifest = replace(saved_model.manifest, student=result.student)
        files = saved_model.read_teacher_files() | dict(result.files)
        write_saved_model(temporary_path, manifest, files)
        record = {"adapted_from": source.sha256, "options": asdict(options), "words": word_counts}
        write_training_record(temporary_path, record | {"student_agreement": result.agreement})
        escaped_counts = {escape_markdown(code): total for code, total in word_counts.items()}
        card_fields = {
            "Adapted on unlabelled words": _format_word_counts(escaped_counts),
            "Has a faster student": "yes, for in-domain text" if result.student else "no",
        }
        write_model_card(temporary_path, manifest, card_fields, model_directory)
    with suppress(FileNotFoundError):
        shutil.rmtree(self_trained_directory)
    for checkpoint in (*round_checkpoints, *student_checkpoints.values()):
        checkpoint.remove()
    return word_counts


def _run_self_training(
    teacher: Teacher,
    passages_by_language: Sequence[Passages],
    checkpoints: Sequence[Checkpoint],
    progress: Progress,
) -> None:
    """Train `teacher` on its own pseudo-labels, in one round for each of `checkpoints`.

    The rounds use disjoint parts of each language in `passages_by_language`.
    """
    options, round_count = teacher.options, len(checkpoints)
    for index, checkpoint in enumerate(checkpoints):
        training_options = TrainingOptions(
            model=teacher.manifest.config,
            learning_rate=options.learning_rate,
            backbone_learning_rate=TrainingOptions.backbone_learning_rate
            * (options.learning_rate / DEFAULT_LEARNING_RATE),
            seed=(options.seed + index) % 2**32,
        )
        # Labeling comes first, because resuming replaces the weights that the round began with.
        examples = []
        if not any(later.path.exists() for later in checkpoints[index + 1 :]):
            for passages in passages_by_language:
                examples += teacher.label_passages(passages[index::round_count], progress)
        Trainer(
            model=teacher.network.model,
            plan_epoch=partial(
                plan_epoch, teacher.network, teacher.window_splitter, examples, training_options
            ),
            options=training_options,
            epochs=1,
            evaluate_dev=lambda: ValidationResult({}, None),
            checkpoint=checkpoint,
            progress=progress,
            stage=f"Round {index + 1} of {round_count}",
        ).fit()
        teacher.engine = teacher.network


def _build_passages(
    documents_by_language: Mapping[str, Sequence[Document]],
    manifest: Manifest,
    find_word_boundaries: WordBoundaryFinder,
    max_words: int,
    rng: np.random.Generator,
    progress: Progress,
) -> dict[str, list[list[Example]]]:
    """Sample about `max_words` words of each language, as passages for the model of `manifest`.

    A passage is a list of consecutive sentences, with the model's language and entity markers, if
    any. Each gets its own document index, so that training never joins unrelated passages.
    """
    route_language, passage_ids = LanguageRouter(manifest.languages, progress), count()
    passages_by_language = {}
    for code, documents in documents_by_language.items():
        passages = sample_passages(
            documents,
            max_words,
            manifest.config.passage_words,
            find_word_boundaries,
            rng,
            needs_entities=not manifest.schema.entity_labels,
        )
        if manifest.config.entity_markers:
            passages = (list(map(add_entity_markers, passage)) for passage in passages)
        language = route_language(documents[0])
        passages_by_language[code] = [
            [replace(example, language=language, document_index=passage_id) for example in passage]
            for passage, passage_id in zip(passages, passage_ids, strict=False)
        ]
    return passages_by_language


def _count_words_by_language(passages_by_language: Mapping[str, Passages]) -> dict[str, int]:
    """Return the word count of each language that has passages, in descending order."""
    word_counts = {
        code: sum(map(count_words, passages))
        for code, passages in passages_by_language.items()
        if passages
    }
    return dict(sorted(word_counts.items(), key=lambda item: -item[1]))


def _format_word_counts(word_counts: Mapping[str, int]) -> str:
    """Format `word_counts` like "de 12,000, fr 900"."""
    return ", ".join(f"{code} {word_count:,}" for code, word_count in word_counts.items())


def _validate_word_count(word_count: int, manifest: Manifest) -> None:
    """Raise DataError if `word_count` is below `_MIN_WORDS`. `manifest` affects the message."""
    if word_count < _MIN_WORDS:
        scope = "" if manifest.schema.entity_labels else " in sentences with two marked entities"
        raise DataError(
            f"The text has {word_count:,} words{scope}, too few for adaptation. Provide at least "
            f"{_MIN_WORDS:,} words, and preferably 100,000 in each language."
        )
