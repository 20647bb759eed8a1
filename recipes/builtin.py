"""Rebuild the built-in model. Finished steps in --work are reused, and others resume."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

import polyspan
from polyspan import AdaptOptions, Document, TrainingOptions
from polyspan.cli.progress import StderrProgress
from polyspan.storage.saved_model import BUILTIN_MODEL_DIRECTORY
from recipes.labels import SYMMETRIC_RELATIONS
from recipes.mixture import Mixture
from recipes.shipping import package_model

_LOWER_CASE_FRACTION = 0.08
STEPS = ("tagger", "teacher", "student", "ship")


def train_model(
    build_data: Callable[[], tuple[list[Document], list[Document]]],
    model_directory: Path,
    options: TrainingOptions,
) -> None:
    """Train a model with `options` into `model_directory`, unless that exists.

    `build_data` returns the train and dev documents. They are cached beside `model_directory`.
    """
    train_path, dev_path = (get_split_path(model_directory, split) for split in ("train", "dev"))
    if not dev_path.exists():
        for documents, path in zip(build_data(), (train_path, dev_path), strict=True):
            polyspan.convert(documents, path, overwrite=True)
    if not model_directory.exists():
        polyspan.train(
            train_path, model_directory, dev=dev_path, options=options, progress=StderrProgress()
        )


def get_split_path(model_directory: Path, split: str) -> Path:
    """Return the JSON Lines file that caches the data of `split` for `model_directory`."""
    return model_directory.with_name(f"{model_directory.name}.{split}.jsonl")


def main() -> None:
    """Run the steps up to --until: train the tagger and the teacher, distill, and package."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the data directory (see docs/benchmarks.md)"
    )
    parser.add_argument(
        "--work", type=Path, required=True, help="the directory for intermediate models"
    )
    parser.add_argument("--until", choices=STEPS, default="ship", help="the last step to run")
    arguments = parser.parse_args()
    steps = STEPS[: STEPS.index(arguments.until) + 1]
    tagger_path, teacher_path, student_path = (
        arguments.work / f"builtin-{step}" for step in STEPS[:3]
    )

    def create_mixture(step: str) -> Mixture:
        """Return a mixture whose random generator is seeded with the name of `step`."""
        return Mixture(arguments.data, random.Random(step))

    # Each step takes one epoch: the mixture repeats small corpora and resamples large ones.
    options = TrainingOptions(task="entities", epochs=1, lower_case=_LOWER_CASE_FRACTION)
    train_model(create_mixture("tagger").build_tagger_data, tagger_path, options)
    if "teacher" in steps:
        options = TrainingOptions(
            start=str(tagger_path),
            symmetric=SYMMETRIC_RELATIONS,
            epochs=1,
            lower_case=_LOWER_CASE_FRACTION,
            case_noise=0.15,
        )
        train_model(
            lambda: create_mixture("teacher").build_teacher_data(polyspan.load(tagger_path)),
            teacher_path,
            options,
        )
    if "student" in steps and not student_path.exists():
        teacher_documents = list(polyspan.read(get_split_path(teacher_path, "train")))
        texts = create_mixture("student").build_student_data(teacher_documents)
        distill_only = AdaptOptions(rounds=0, epochs=1, words=10**7)
        polyspan.adapt(
            teacher_path, texts, student_path, options=distill_only, progress=StderrProgress()
        )
    if "ship" in steps:
        package_model(student_path, arguments.data, BUILTIN_MODEL_DIRECTORY)


if __name__ == "__main__":
    main()
