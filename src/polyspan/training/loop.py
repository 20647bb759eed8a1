"""The training loop: learning-rate warm-up and decay, early stopping, and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from polyspan.config import TrainingOptions
from polyspan.core.errors import TrainingError
from polyspan.core.progress import Progress
from polyspan.nn.stored_weights import get_trainable_parameters
from polyspan.storage.saved_model import LANGUAGE_EMBEDDINGS_TENSOR
from polyspan.training.checkpoint import Checkpoint, TrainingProgress, TrainingState
from polyspan.training.validation import ValidationResult

TrainingStep = Callable[[], Tensor]
"""Runs the forward pass of one batch, and returns its scalar loss, scaled to one sentence."""

_WARM_UP_FRACTION = 0.1
_MAX_GRADIENT_NORM = 5.0
_LANGUAGE_EMBEDDING_RATE_FACTOR = 10  # at the base rate, the language embeddings hardly separate
_CHECKPOINT_SECONDS = 60
_LARGE_CHECKPOINT_WEIGHTS = 30_000_000  # above this, the interval grows with the weight count


@dataclass(kw_only=True)
class Trainer:
    """A resumable AdamW training loop for the trainable parameters of `model`."""

    model: nn.Module
    plan_epoch: Callable[[np.random.Generator], Sequence[TrainingStep]]
    options: TrainingOptions  # `learning_rate` must be set
    epochs: int
    evaluate_dev: Callable[[], ValidationResult]
    checkpoint: Checkpoint
    progress: Progress
    stage: str | None = None  # replaces "Epoch N of M" in progress messages

    def fit(self) -> TrainingProgress:
        """Train with early stopping, resuming from any checkpoint, and return the final progress.

        Each epoch is evaluated on dev and checkpointed. `model` ends in evaluation mode, with the
        weights of its best epoch.
        """
        model = self.model
        weights = get_trainable_parameters(model)
        state = TrainingState(weights, self._build_optimizer(weights))
        if self.checkpoint.restore(state):
            self.progress.note(f"Resuming from {self.checkpoint.path}.")
        position = state.position
        while position.epoch < self.epochs and not self._should_stop_early(position):
            model.train()
            loss = self._run_epoch(state)
            model.eval()
            position.dev_results.append(result := self.evaluate_dev())
            if position.best_epoch == position.epoch:
                state.best_weights = {
                    name: weight.detach().clone() for name, weight in weights.items()
                }
            scores = "".join(f", dev {task} F1 {100 * f1:.1f}" for task, f1 in result.f1.items())
            summary = f"{self._format_stage(position)}: loss {loss:.3f}{scores}"
            position.epoch, position.batch = position.epoch + 1, 0
            self.checkpoint.save(state)
            self.progress.note(summary)
        for name, best_weight in state.best_weights.items():
            weights[name].data.copy_(best_weight)
        model.eval()
        return position

    def _build_optimizer(self, weights: dict[str, nn.Parameter]) -> torch.optim.Optimizer:
        """Return AdamW for `weights`, with one parameter group per peak learning rate.

        Fully tuned encoder weights get `backbone_learning_rate`, and the language embeddings get
        `_LANGUAGE_EMBEDDING_RATE_FACTOR` times their rate.
        """
        options = self.options
        assert options.learning_rate is not None
        weights_by_rate: dict[float, list[nn.Parameter]] = {}
        for name, weight in weights.items():
            is_pretrained = options.model.tuning == "full" and name.startswith("encoder.")
            rate = options.backbone_learning_rate if is_pretrained else options.learning_rate
            rate *= _LANGUAGE_EMBEDDING_RATE_FACTOR if name == LANGUAGE_EMBEDDINGS_TENSOR else 1
            weights_by_rate.setdefault(rate, []).append(weight)
        groups = [
            {"params": parameters, "lr": rate, "peak_lr": rate}
            for rate, parameters in weights_by_rate.items()
        ]
        return torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)

    def _format_stage(self, position: TrainingProgress) -> str:
        """Return `stage` if it is set, and otherwise "Epoch N of M" for `position`."""
        return self.stage or f"Epoch {position.epoch + 1} of {self.epochs}"

    def _should_stop_early(self, position: TrainingProgress) -> bool:
        """Return whether dev F1 has not improved in the last `options.patience` epochs.

        With the linear schedule, it is False until `position` is halfway through the epochs.
        """
        # Scores fluctuate at a high learning rate, so the first half of a decay always runs.
        return (
            2 * position.epoch >= (self.epochs if self.options.schedule == "linear" else 1)
            and position.epoch - 1 - position.best_epoch >= self.options.patience
        )

    def _run_epoch(self, state: TrainingState) -> float:
        """Train on the remaining batches of the current epoch, and return their mean loss.

        This advances `state.position`, reports progress, and saves a checkpoint periodically.
        """
        position = state.position
        # The seeds depend only on the position, so a resumed run equals an uninterrupted one.
        rng = np.random.default_rng([self.options.seed, position.epoch])
        steps = self.plan_epoch(rng)
        seeds = rng.integers(2**62, size=len(steps)).tolist()

        weight_count = sum(weight.numel() for weight in state.weights.values())
        interval_seconds = _CHECKPOINT_SECONDS * max(1, weight_count / _LARGE_CHECKPOINT_WEIGHTS)
        last_save_time, first_batch, total_loss = time.monotonic(), position.batch, 0.0
        while position.batch < len(steps):
            run_fraction = (position.epoch + (position.batch + 0.5) / len(steps)) / self.epochs
            torch.manual_seed(seeds[position.batch])
            loss = steps[position.batch]()
            self._update_weights(state, loss, run_fraction)
            total_loss += loss.item()
            position.batch += 1
            if time.monotonic() - last_save_time > interval_seconds:
                self.checkpoint.save(state)
                last_save_time = time.monotonic()
            mean_loss = total_loss / (position.batch - first_batch)
            status = f"{self._format_stage(position).lower()}, loss {mean_loss:.3f}"
            self.progress.advance(run_fraction, status)
        return total_loss / max(1, position.batch - first_batch)

    def _update_weights(self, state: TrainingState, loss: Tensor, run_fraction: float) -> None:
        """Backpropagate the scalar `loss`, clip the gradients, step the optimizer and zero them.

        `run_fraction`, the completed fraction of training, sets the scheduled learning rate. Raise
        TrainingError if the loss or the gradient norm is not finite.
        """
        loss.backward()  # type: ignore[no-untyped-call]
        norm = torch.nn.utils.clip_grad_norm_(state.weights.values(), _MAX_GRADIENT_NORM)
        if not torch.isfinite(norm + loss):
            raise TrainingError(
                f"Training diverged in epoch {state.position.epoch + 1}: loss={loss.item():g}, "
                f"gradient_norm={norm.item():g}. "
                f"Set learning_rate below {self.options.learning_rate:g}."
            )
        factor = min(run_fraction / _WARM_UP_FRACTION, (1 - run_fraction) / (1 - _WARM_UP_FRACTION))
        for group in state.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * (factor if self.options.schedule == "linear" else 1)
        state.optimizer.step()
        state.optimizer.zero_grad()
