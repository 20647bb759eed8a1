"""Compare one epoch of training on CoNLL English with transformers and PEFT's LoRA.

polyspan trains on each fraction of the data in turn, until it falls below the baseline's dev F1.
Times run from the tokenization of the first batch to the last optimizer step.
"""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import polyspan
from benchmarks.common import (
    add_work_argument,
    create_argument_parser,
    print_machine,
    print_table,
    run_python,
)
from benchmarks.protocols import MINIMAL_DEV_WORD_COUNT, Protocol, create_protocol
from polyspan import Progress, TrainingOptions
from polyspan.training.loop import Trainer

BASELINE_DIRECTORY_NAME = "peer-tagger"


class _StepTimer(Progress):
    """Records the time of the latest progress update, which follows each optimizer step."""

    last_update_time = 0.0

    def advance(self, done: float | None, status: str) -> None:
        self.last_update_time = time.perf_counter()


def train_baseline(data_directory: Path, work_directory: Path) -> Path:
    """Return the baseline tagger in `work_directory`. If missing, train it on `data_directory`."""
    directory = work_directory / BASELINE_DIRECTORY_NAME
    if not (directory / "cost.json").exists():
        run_python("-m", "benchmarks.peers.lora", data_directory, directory)
    return directory


def measure_training(protocol: Protocol, fraction: float) -> dict[str, float]:
    """Train polyspan for one epoch on a random `fraction` of the English data of `protocol`.

    Return the training "seconds", the number of "words", and the dev "f1" from 0 to 1.
    """
    documents, _ = protocol.read_without_test_sentences(["en"], "train")
    documents = random.Random(0).sample(documents, round(fraction * len(documents)))
    dev, _ = protocol.read_without_test_sentences(["en"], "dev", MINIMAL_DEV_WORD_COUNT)
    start_times, original_fit, timer = [], Trainer.fit, _StepTimer()

    def record_start_and_fit(trainer: Trainer) -> Any:
        start_times.append(time.perf_counter())
        return original_fit(trainer)

    with TemporaryDirectory() as directory, patch.object(Trainer, "fit", record_start_and_fit):
        model_directory, options = Path(directory, "model"), TrainingOptions(epochs=1)
        polyspan.train(documents, model_directory, dev=dev, options=options, progress=timer)
        report = polyspan.evaluate(model_directory, protocol.read_split("en", "dev"))
    return {
        "seconds": timer.last_update_time - start_times[0],
        "words": sum(len(document.words or ()) for document in documents),
        "f1": report.entities.micro_all_labels.f1,
    }


def build_row(name: str, result: dict[str, float], baseline: dict[str, float]) -> list[object]:
    """Return the table row `name` for the measurements `result`, with ratios to `baseline`."""
    rate, baseline_rate = (run["words"] / run["seconds"] for run in (result, baseline))
    times = round(result["seconds"]), result["seconds"] / baseline["seconds"]
    return [name, round(rate), rate / baseline_rate, *times, 100 * result["f1"]]


def main() -> None:
    """Retrain the baseline, and print its row and a row for each of --shares."""
    parser = create_argument_parser(__doc__)
    add_work_argument(parser)
    parser.add_argument(
        "--shares", type=float, nargs="+", default=[1, 0.5, 0.25], help="fractions of the data"
    )
    arguments = parser.parse_args()
    protocol = create_protocol("conll", arguments.data)
    (arguments.work / BASELINE_DIRECTORY_NAME / "cost.json").unlink(missing_ok=True)
    baseline = json.loads(
        (train_baseline(arguments.data, arguments.work) / "cost.json").read_text()
    )

    def iter_rows() -> Iterator[list[object]]:
        yield build_row("transformers with PEFT LoRA", baseline, baseline)
        for fraction in arguments.shares:
            result = measure_training(protocol, fraction)
            yield build_row(f"polyspan, {fraction:.0%} of the data", result, baseline)
            if result["f1"] < baseline["f1"]:
                break

    print_machine("polyspan", "torch", "transformers", "peft")
    print_table(["", "words/s", "ratio", "seconds", "ratio", "dev F1"], iter_rows())


if __name__ == "__main__":
    main()
