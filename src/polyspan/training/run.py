"""A supervised training run, from annotated documents to a saved model and its dev scores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from polyspan.config import TrainingOptions
from polyspan.core.document import Document
from polyspan.core.errors import TrainingError
from polyspan.core.filesystem import validate_new_directory, write_atomically
from polyspan.core.progress import Progress
from polyspan.decoding.relations import RELATION_HEADS
from polyspan.engines.onnx.export import export_model
from polyspan.engines.torch import Network, select_device, supports_bfloat16
from polyspan.inference.evaluation import evaluate_documents
from polyspan.inference.loading import load_extractor
from polyspan.nn.ensemble import Ensemble
from polyspan.nn.model import JointModel
from polyspan.nn.stored_weights import get_trainable_parameters
from polyspan.scoring.report import TASK_TITLES, Report
from polyspan.storage.manifest import Manifest
from polyspan.storage.model_card import write_model_card
from polyspan.storage.saved_model import SavedModel, write_training_record
from polyspan.text.windows import WindowSplitter
from polyspan.training.checkpoint import Checkpoint, TrainingProgress
from polyspan.training.dataset import compute_fingerprint
from polyspan.training.loop import Trainer
from polyspan.training.planning import choose_epoch_count, plan_epoch
from polyspan.training.preparation import TrainingSetup, prepare_training
from polyspan.training.validation import (
    DEFAULT_RELATION_THRESHOLD,
    MIN_DEV_ANNOTATIONS,
    ValidationResult,
    evaluate_on_dev,
)

_MIN_F1 = 0.1  # a model that scores less on both dev and training data is degenerate
_TRAIN_SAMPLE_DOCUMENTS = 200


def train_model(
    documents: Sequence[Document],
    dev: Sequence[Document] | None,
    output_directory: Path,
    options: TrainingOptions,
    progress: Progress,
) -> Report:
    """Train a model on `documents`, save it in `output_directory`, and return its report on `dev`.

    If `dev` is None, part of `documents` is held out. An interrupted run resumes when it is called
    again with the same data and `options`.
    """
    validate_new_directory(output_directory)
    device = select_device(options.device)
    setup = prepare_training(documents, dev, options, progress)
    run = _TrainingRun(setup, output_directory, device, progress)
    try:
        members = run.train_members()
    except TrainingError:  # resuming would fail again
        run.remove_checkpoints()
        raise
    report = run.save_model(members)
    run.remove_checkpoints()
    return report


class _TrainedMember(NamedTuple):
    """A trained model, which may be one of several in an ensemble."""

    model: JointModel
    position: TrainingProgress


@dataclass
class _TrainingRun:
    """The training and the saving of the model that `setup` describes."""

    setup: TrainingSetup
    output_directory: Path
    device: torch.device
    progress: Progress
    _checkpoints: list[Checkpoint] = field(default_factory=list)

    @property
    def _uses_bfloat16(self) -> bool:
        """Whether the model has a backbone and the device has native bfloat16.

        Only a backbone's matrix products are large enough to gain from it.
        """
        return self.setup.config.vectors is None and supports_bfloat16(self.device)

    @property
    def _base_model(self) -> SavedModel | None:
        """The saved model that this run fine-tunes, if any."""
        warm_start = self.setup.initialization.warm_start
        return warm_start.saved_model if warm_start else None

    def train_members(self) -> list[_TrainedMember]:
        """Train one model for each member of the ensemble, with consecutive seeds."""
        setup, options = self.setup, self.setup.options
        self.progress.note(
            f"Training on {len(setup.examples):,} sentences, {setup.word_count:,} words, "
            f"{len(setup.schema.entity_labels)} entity labels and "
            f"{len(setup.schema.relation_labels)} relation labels, on {self.device} in "
            f"{'bfloat16' if self._uses_bfloat16 else 'float32'}."
        )
        members = []
        for index in range(options.ensemble):
            if options.ensemble > 1:
                self.progress.note(f"Model {index + 1} of {options.ensemble}.")
            seed = (options.seed + index) % 2**32
            members.append(self._train_member(replace(options, seed=seed, ensemble=1)))
        return members

    def save_model(self, members: Sequence[_TrainedMember]) -> Report:
        """Save `members` as one model or ensemble, and return the saved model's report on dev.

        The directory is written atomically, with the relation threshold selected on dev,
        training.json and a model card.
        """
        setup = self.setup
        model: JointModel | Ensemble
        if len(members) == 1:
            model, position = members[0]
            dev_result = position.dev_results[position.best_epoch]
        else:
            model = Ensemble([member.model for member in members]).eval()
            dev_result = self._evaluate_network(self._build_network(model), setup.dev)
        manifest = replace(self._build_manifest(), relation_threshold=dev_result.relation_threshold)
        self.progress.note("Saving the model, and scoring it in the runtime.")
        weight_count = sum(weight.numel() for weight in get_trainable_parameters(model).values())
        with write_atomically(self.output_directory) as directory:
            export_model(directory, model, manifest)
            setup.initialization.encoder_factory.save_files(directory)
            report = evaluate_documents(load_extractor(directory), setup.dev)
            write_training_record(directory, self._build_record(members, weight_count, report))
            scores = "; ".join(
                f"{100 * task_scores.micro.f1:.1f} ({TASK_TITLES[task].lower()})"
                for task, task_scores in report.tasks.items()
            )
            facts = {"Trained on": f"{setup.word_count:,} words", "F1 on dev": scores}
            base_directory = self._base_model.directory if self._base_model else None
            write_model_card(directory, manifest, facts, base_directory)
        return report

    def remove_checkpoints(self) -> None:
        """Delete the checkpoints of all members that have been started."""
        for checkpoint in self._checkpoints:
            checkpoint.remove()

    def _train_member(self, options: TrainingOptions) -> _TrainedMember:
        """Initialize a model with `options.seed`, train or resume it; return it and its progress.

        It has the weights of its best epoch. Raise TrainingError if it did not converge.
        """
        setup, config = self.setup, self.setup.config
        torch.manual_seed(options.seed)
        model = setup.build_initial_model()
        network = self._build_network(model)
        tokenizer = setup.initialization.encoder_factory.tokenizer
        window_splitter = WindowSplitter(tokenizer, config.window_pieces)
        default_epochs = choose_epoch_count(setup.word_count, on_vectors=bool(config.vectors))
        position = Trainer(
            model=model,
            plan_epoch=partial(plan_epoch, network, window_splitter, setup.examples, options),
            options=options,
            epochs=options.epochs or default_epochs,
            evaluate_dev=partial(self._evaluate_network, network, setup.dev),
            checkpoint=self._open_checkpoint(options),
            progress=self.progress,
        ).fit()
        best_result = position.dev_results[position.best_epoch]
        self._validate_convergence(network, best_result)
        reason = f", the last: selection needs {MIN_DEV_ANNOTATIONS} dev annotations for each task"
        self.progress.note(
            f"Keeping epoch {position.best_epoch + 1}{reason if best_result.is_noisy else ''}."
        )
        return _TrainedMember(model, position)

    def _open_checkpoint(self, options: TrainingOptions) -> Checkpoint:
        """Return the checkpoint for `options` and this run's data, and register it for removal.

        Its file name has a fingerprint of both. The file is not read or written.
        """
        generator_directory = self.setup.initialization.generator_directory
        settings = [
            asdict(options),
            self._build_manifest().to_json(),
            self._base_model and dict(self._base_model.sha256),
            generator_directory and str(generator_directory.resolve()),
        ]
        fingerprint = compute_fingerprint(settings, self.setup.train, self.setup.dev)
        self._checkpoints.append(checkpoint := Checkpoint(self.output_directory, fingerprint))
        return checkpoint

    def _build_manifest(self) -> Manifest:
        """Return the model's manifest, with the default relation threshold if its head has one.

        The schema's type constraints are dropped unless the relation head uses them.
        """
        setup, initialization = self.setup, self.setup.initialization
        head, schema = RELATION_HEADS[setup.config.relation_head], setup.schema
        return Manifest(
            backbone=initialization.encoder_factory.backbone,
            vectors=initialization.encoder_factory.vectors,
            languages=initialization.languages,
            config=setup.config,
            schema=schema if head.uses_type_constraints else replace(schema, signatures=()),
            relation_threshold=DEFAULT_RELATION_THRESHOLD if head.has_threshold else None,
        )

    def _build_network(self, model: JointModel | Ensemble) -> Network:
        """Move `model` to this run's device, and wrap it in a `Network` with its precision."""
        return Network(model, self.setup.schema, self.device, bfloat16=self._uses_bfloat16)

    def _evaluate_network(
        self, network: Network, documents: Sequence[Document]
    ) -> ValidationResult:
        """Return the F1 by task of `network` on `documents`, and the best relation threshold."""
        tokenizer = self.setup.initialization.encoder_factory.tokenizer
        return evaluate_on_dev(network, self._build_manifest(), tokenizer, documents)

    def _validate_convergence(self, network: Network, dev_result: ValidationResult) -> None:
        """Raise TrainingError if a task's F1 is near zero in `dev_result` and on training data."""
        if min(dev_result.f1.values(), default=0) >= _MIN_F1:
            return
        # A small dev set can score zero by chance, so the training data must confirm the failure.
        train = self.setup.train
        sample = train[:: max(1, len(train) // _TRAIN_SAMPLE_DOCUMENTS)]
        for task, f1 in self._evaluate_network(network, sample).f1.items():
            if max(f1, dev_result.f1.get(task, 0)) < _MIN_F1:
                raise TrainingError(
                    f"Training did not converge: F1 for {task} is {100 * f1:.1f} on the training "
                    "data, so no model was saved. Set learning_rate below "
                    f"{self.setup.options.learning_rate:g}, add epochs or examples, and check the "
                    "annotations."
                )

    def _build_record(
        self, members: Sequence[_TrainedMember], weight_count: int, report: Report
    ) -> dict[str, Any]:
        """Return the content of training.json: options, data sizes, epoch scores and `report`.

        `weight_count` is the number of trained weights. Local paths are removed.
        """
        setup = self.setup
        options = replace(setup.options, model=setup.config.strip_local_paths(), start=None)
        return {
            "options": asdict(options),  # its field names are public keywords, and so are stable
            "started_from": self._base_model and self._base_model.sha256,
            "sentences": len(setup.examples),
            "words": setup.word_count,
            "trained_weights": weight_count,
            "models": [
                {
                    "epochs": [result.to_json() for result in member.position.dev_results],
                    "saved_epoch": member.position.best_epoch + 1,
                }
                for member in members
            ],
            "dev": report.to_json(),
        }
