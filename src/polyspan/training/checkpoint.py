"""The state of a training run on disk, so that the same command resumes after an interruption."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from polyspan.core.filesystem import write_atomically
from polyspan.training.validation import ValidationResult

FORMAT_VERSION = 1


@dataclass
class TrainingProgress:
    """The position of a training run, and its dev results so far."""

    epoch: int = 0  # the indices of the next batch to run
    batch: int = 0
    dev_results: list[ValidationResult] = field(default_factory=list)  # one per finished epoch

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Parse the JSON object `record` that `to_json` returned."""
        dev_results = list(map(ValidationResult.from_json, record["assessments"]))
        return cls(record["epoch"], record["batch"], dev_results)

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that a checkpoint's metadata stores."""
        results = [result.to_json() for result in self.dev_results]
        return {"epoch": self.epoch, "batch": self.batch, "assessments": results}

    @property
    def best_epoch(self) -> int:
        """The index of the epoch with the best mean dev F1, or the latest such epoch in a tie.

        If the dev set is too small to compare epochs, it is the last epoch.
        """
        if self.dev_results[-1].is_noisy:
            return len(self.dev_results) - 1
        return max((result.mean_f1, epoch) for epoch, result in enumerate(self.dev_results))[1]


@dataclass
class TrainingState:
    """Everything that a checkpoint stores."""

    weights: dict[str, nn.Parameter]  # the trainable parameters
    optimizer: torch.optim.Optimizer
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    position: TrainingProgress = field(default_factory=TrainingProgress)


def get_partial_directory(output_directory: Path) -> Path:
    """Return the sibling "`output_directory`.partial", which holds a run's checkpoints."""
    return output_directory.with_name(f"{output_directory.name}.partial")


class Checkpoint:
    """The checkpoint file of one run.

    Its name contains the `fingerprint` of the run's data and options, so a different run with the
    same `output_directory` neither resumes from it nor overwrites it.
    """

    def __init__(self, output_directory: Path, fingerprint: str) -> None:
        filename = f"v{FORMAT_VERSION}-{fingerprint[:16]}.safetensors"
        self.path = get_partial_directory(output_directory) / filename

    def save(self, state: TrainingState) -> None:
        """Write `state` atomically, replacing the previous checkpoint."""
        tensors = {f"weights/{name}": weight.detach() for name, weight in state.weights.items()}
        tensors |= {f"best/{name}": weight for name, weight in state.best_weights.items()}
        for index, moments in state.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": moment for name, moment in moments.items()}
        copies = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
        metadata = {"position": json.dumps(state.position.to_json())}
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(save(copies, metadata))

    def restore(self, state: TrainingState) -> bool:
        """Load the checkpoint into `state` if it exists, and return whether it does."""
        if not self.path.exists():
            return False
        optimizer_state = state.optimizer.state_dict()
        with safe_open(self.path, framework="pt") as file:
            state.position = TrainingProgress.from_json(json.loads(file.metadata()["position"]))
            for key in file.keys():  # noqa: SIM118
                tensor = file.get_tensor(key).clone()
                match key.split("/"):
                    case ["weights", name]:
                        state.weights[name].data.copy_(tensor)
                    case ["best", name]:
                        state.best_weights[name] = tensor
                    case ["optimizer", index, name]:
                        optimizer_state["state"].setdefault(int(index), {})[name] = tensor
        state.optimizer.load_state_dict(optimizer_state)
        return True

    def remove(self) -> None:
        """Delete the checkpoint, its temporary files, and its directory if that is then empty."""
        self.path.unlink(missing_ok=True)
        for temporary_path in self.path.parent.glob(f".{self.path.name}.*"):  # of a killed save
            temporary_path.unlink()
        with suppress(OSError):  # the directory may contain other runs' checkpoints
            self.path.parent.rmdir()
