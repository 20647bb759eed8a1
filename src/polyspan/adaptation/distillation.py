"""Knowledge distillation: pruning a teacher to a student, and training that on its soft labels."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from polyspan.adaptation.sampling import Passages, count_words
from polyspan.adaptation.teacher import Teacher
from polyspan.config import ModelConfig, StudentSize, TrainingOptions
from polyspan.core.document import Document, Entity
from polyspan.core.progress import Progress
from polyspan.engines.onnx.export import export_graphs
from polyspan.engines.torch import Network
from polyspan.inference.extractor import Extractor
from polyspan.inference.loading import make_tokenizer_getter
from polyspan.inference.routing import StudentRouter
from polyspan.nn.encoders.student import StudentEncoder
from polyspan.nn.factory import restore_student
from polyspan.nn.model import JointModel
from polyspan.nn.pruning import KeepRatios, is_prunable, prune_to_student
from polyspan.nn.stored_weights import get_stored_names, get_stored_weights
from polyspan.storage.manifest import StudentSpec
from polyspan.storage.saved_model import (
    ACTIVATION_RANGE_SUFFIX,
    ENCODER_GRAPH_FILE,
    IN_DOMAIN_SCORES_TENSOR,
    STUDENT_GRAPH_FILE,
    STUDENT_WEIGHTS_FILE,
)
from polyspan.storage.weights import pack_weights
from polyspan.text.examples import Example
from polyspan.text.passages import copy_with_local_offsets, join_sentences
from polyspan.training.checkpoint import Checkpoint
from polyspan.training.example_building import PseudoLabeledExample
from polyspan.training.loop import Trainer, TrainingStep
from polyspan.training.planning import plan_epoch
from polyspan.training.validation import ValidationResult, evaluate_on_dev

MIN_DISTILLATION_WORDS = 20_000
_HELD_OUT_WORDS = 6000
_BATCH_PIECES = 1280
_CASE_NOISE, _LOWER_CASE = 0.1, 0.08
# The calibration sample gives the importance scores for pruning and the ranges for quantization.
_CALIBRATION_PASSAGES, _CALIBRATION_BATCHES = 2000, 40
_MIN_IN_DOMAIN_RATIO = 0.9  # of the sentences, for a stored student to be reused


class DistillationConfig(NamedTuple):
    """The hyperparameters for one size of student."""

    keep_ratios: KeepRatios  # relative to the teacher or, for a small student, to the fast student
    learning_rate: float
    min_agreement: Mapping[str, float]  # F1 against the teacher, by task


DISTILLATION_CONFIGS: Mapping[StudentSize, DistillationConfig] = {
    "fast": DistillationConfig(
        KeepRatios(1, 0.43, 0.34), 1.5e-4, {"entities": 0.88, "relations": 0.8}
    ),
    "small": DistillationConfig(
        KeepRatios(0.5, 0.3, 0.34), 3e-4, {"entities": 0.82, "relations": 0.7}
    ),
}


@dataclass(frozen=True)
class DistillationResult:
    """A student's manifest entry and files, which are None and empty if no student is kept."""

    student: StudentSpec | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    agreement: Mapping[str, float] | None = None  # F1 against the teacher, by task


def distill_student(
    teacher: Teacher,
    passages_by_language: Sequence[Passages],
    checkpoints: Mapping[StudentSize, Checkpoint],
    progress: Progress,
) -> DistillationResult:
    """Prune `teacher` to a student of `teacher.options.size`, and train it on its pseudo-labels.

    Part of each language in `passages_by_language` is held out to measure agreement. Training
    resumes from `checkpoints`. If the teacher cannot be pruned, or the text or the agreement is
    insufficient, the result has no student and the cause is logged to `progress`.
    """
    model = teacher.network.model
    if not isinstance(model, JointModel) or not is_prunable(model):
        progress.note("No student is distilled: only standard BERT layers can be pruned.")
        return DistillationResult()
    word_count = sum(sum(map(count_words, passages)) for passages in passages_by_language)
    if word_count < MIN_DISTILLATION_WORDS:
        progress.note(
            f"No student is distilled: distillation needs {MIN_DISTILLATION_WORDS:,} words, and "
            f"the text has {word_count:,}."
        )
        return DistillationResult()
    held_out_passages: list[Sequence[Example]] = []
    examples: list[PseudoLabeledExample] = []
    for passages in passages_by_language:
        split = _count_held_out_passages(passages, _HELD_OUT_WORDS // len(passages_by_language))
        held_out_passages += passages[:split]
        examples += teacher.label_passages(passages[split:], progress, keep_states=True)
    size, source = teacher.options.size, teacher.network
    if size == "small":  # pruning in two steps loses less accuracy than pruning in one
        source = _load_fast_student(teacher, examples) or _train_student(
            teacher, source, examples, "fast", checkpoints["fast"], progress
        )
    student = _train_student(teacher, source, examples, size, checkpoints[size], progress)

    agreement = _compute_agreement(teacher, student, held_out_passages)
    scores = " and ".join(f"F1 {100 * f1:.1f} for {task}" for task, f1 in agreement.items())
    progress.note(f"Agreement of student and teacher on held-out text: {scores or 'unknown'}.")
    min_agreement = DISTILLATION_CONFIGS[size].min_agreement
    if not agreement or any(f1 < min_agreement[task] for task, f1 in agreement.items()):
        progress.note("The agreement is too low, so the student is discarded. Provide more text.")
        return DistillationResult(agreement=agreement)
    return replace(_export_student(teacher, student, examples), agreement=agreement)


def _count_held_out_passages(passages: Passages, max_words: int) -> int:
    """Return how many leading `passages` fit in `max_words` words, up to a tenth of them."""
    return min(len(passages) // 10, bisect(list(accumulate(map(count_words, passages))), max_words))


def _plan_calibration_steps(
    teacher: Teacher, network: Network, examples: Sequence[PseudoLabeledExample]
) -> list[TrainingStep]:
    """Return functions that compute the heads' loss of `network` on a sample of `examples`.

    Each function runs one batch, and there are at most `_CALIBRATION_BATCHES`.
    """
    rng = np.random.default_rng(teacher.options.seed)
    passage_ids = rng.permutation(sorted({example.document_index for example in examples}))
    sampled_ids = set(passage_ids[:_CALIBRATION_PASSAGES].tolist())
    sample = [
        replace(example, teacher_states=None)
        for example in examples
        if example.document_index in sampled_ids
    ]
    options = TrainingOptions(model=teacher.manifest.config)
    return plan_epoch(network, teacher.window_splitter, sample, options, rng)[:_CALIBRATION_BATCHES]


def _load_fast_student(
    teacher: Teacher, examples: Sequence[PseudoLabeledExample]
) -> Network | None:
    """Load the student of size "fast" that is saved with `teacher`, or return None.

    The result is None if there is no such student, or if its router accepts less than
    `_MIN_IN_DOMAIN_RATIO` of a sample of `examples`.
    """
    spec, router = teacher.manifest.student, StudentRouter.from_saved_model(teacher.saved_model)
    if not spec or not router or spec.size != "fast":
        return None
    sample_windows = (teacher.window_splitter(example.sentence) for example in examples[::20])
    if fmean(map(router.is_in_domain, sample_windows)) < _MIN_IN_DOMAIN_RATIO:
        return None
    model = teacher.network.model
    assert isinstance(model, JointModel)
    return teacher.network.create_sibling(restore_student(model, teacher.saved_model))


def _train_student(
    teacher: Teacher,
    source: Network,
    examples: Sequence[PseudoLabeledExample],
    size: StudentSize,
    checkpoint: Checkpoint,
    progress: Progress,
) -> Network:
    """Prune `source` to a student of `size`, train that on `examples`, and return it.

    `source` is the teacher or a larger student. The weights that the student shares with `teacher`
    stay frozen. Training resumes from `checkpoint`.
    """
    progress.note(f"Pruning the model to a {size} student.")
    config = DISTILLATION_CONFIGS[size]
    assert isinstance(source.model, JointModel)
    calibration_steps = _plan_calibration_steps(teacher, source, examples)
    model = prune_to_student(source.model, calibration_steps, config.keep_ratios)
    student = source.create_sibling(model)
    model.freeze_shared_weights()
    options = TrainingOptions(
        model=ModelConfig(passage_words=teacher.manifest.config.passage_words),
        learning_rate=config.learning_rate,
        batch_pieces=_BATCH_PIECES,
        case_noise=_CASE_NOISE,
        lower_case=_LOWER_CASE,
        seed=teacher.options.seed,
    )
    Trainer(
        model=model,
        plan_epoch=partial(plan_epoch, student, teacher.window_splitter, examples, options),
        options=options,
        epochs=teacher.options.epochs,
        evaluate_dev=lambda: ValidationResult({}, None),
        checkpoint=checkpoint,
        progress=progress,
    ).fit()
    return student


def _compute_agreement(teacher: Teacher, student: Network, passages: Passages) -> dict[str, float]:
    """Return the F1 of `student` by task, against the predictions of `teacher` on `passages`."""
    manifest, tokenizer = teacher.manifest, teacher.window_splitter.tokenizer
    extractor = Extractor(manifest, make_tokenizer_getter(tokenizer), teacher.engine)
    references = list(extractor.pipe(map(_build_document, passages)))
    return evaluate_on_dev(student, manifest, tokenizer, references).f1


def _build_document(passage: Sequence[Example]) -> Document:
    """Return a document with the text that `passage` spans, and its mentions as entities."""
    text = copy_with_local_offsets(join_sentences([example.sentence for example in passage])).text
    offset = passage[0].sentence.words[0][0]
    entities = []
    for example in passage:
        words = example.sentence.words
        entities += [
            Entity(words[start_word][0] - offset, words[end_word - 1][1] - offset, label)
            for start_word, end_word, label in example.mentions
        ]
    return Document(text, entities, language=passage[0].language)


def _export_student(
    teacher: Teacher, student: Network, examples: Sequence[PseudoLabeledExample]
) -> DistillationResult:
    """Return the manifest entry, weights file and ONNX encoder graph of `student`.

    The weights include a domain router and int8 activation ranges, both fitted on `examples`. This
    removes the relation head from `student`, and moves it to the CPU.
    """
    model, tokenizer = student.model, teacher.window_splitter.tokenizer
    assert isinstance(model, JointModel) and isinstance(model.encoder, StudentEncoder)
    router = StudentRouter.fit([tokenizer(example.sentence).ids for example in examples])
    weights = get_stored_weights(model) | {IN_DOMAIN_SCORES_TENSOR: router.scores}
    calibration_steps = _plan_calibration_steps(teacher, student, examples)
    weights |= _measure_activation_ranges(model, calibration_steps)
    model.relations = None  # the student uses the teacher's relation graph
    spec = StudentSpec(
        size=teacher.options.size,
        heads=model.encoder.head_counts,
        min_in_domain_score=router.min_score,
    )
    files = {
        STUDENT_WEIGHTS_FILE: pack_weights(weights),
        STUDENT_GRAPH_FILE: export_graphs(model)[ENCODER_GRAPH_FILE],
    }
    return DistillationResult(spec, files)


def _measure_activation_ranges(
    model: JointModel, steps: Iterable[TrainingStep]
) -> dict[str, NDArray[Any]]:
    """Run `steps`, and return the input range of each linear layer in the encoder of `model`.

    A range is [2, input width], with each channel's minimum and maximum, keyed by its stored name.
    """
    ranges: dict[str, Tensor] = {}

    def update_range(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """Widen `ranges[name]`, each channel's minimum and maximum, to cover `inputs[0]`."""
        rows = inputs[0].detach().flatten(0, 1).float()
        ranges[name] = torch.stack(torch.cat([rows, ranges.get(name, rows[:0])]).aminmax(dim=0))

    stored_names = get_stored_names(model)
    with ExitStack() as hooks:
        for layer in model.encoder.modules():
            if isinstance(layer, nn.Linear):
                hook = partial(update_range, stored_names[layer.weight] + ACTIVATION_RANGE_SUFFIX)
                hooks.enter_context(layer.register_forward_pre_hook(hook))
        for step in steps:
            step()
    return {name: input_range.numpy(force=True) for name, input_range in ranges.items()}
