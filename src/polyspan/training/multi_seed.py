"""Several training runs that differ only in their random seed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from polyspan.config import TrainingOptions
from polyspan.core.document import Document
from polyspan.core.errors import OptionError
from polyspan.core.filesystem import validate_new_directory
from polyspan.core.progress import Progress
from polyspan.inference.evaluation import evaluate_documents
from polyspan.inference.loading import load_extractor
from polyspan.scoring.seed_reports import SeedReports
from polyspan.storage.saved_model import SEED_DIRECTORY_PREFIX
from polyspan.training.checkpoint import get_partial_directory
from polyspan.training.dataset import compute_fingerprint, filter_annotated, split_train_dev
from polyspan.training.run import train_model


def train_models(
    documents: Sequence[Document],
    dev: Sequence[Document] | None,
    output_directory: Path,
    seed_count: int,
    options: TrainingOptions,
    progress: Progress,
) -> SeedReports:
    """Train `seed_count` models on `documents`, and return their reports on `dev`.

    The seeds start at `options.seed`, and each model is saved in `output_directory`/seed-N. If
    `dev` is None, part of `documents` is held out. A resumed call keeps the finished models.
    """
    if seed_count < 2:
        raise OptionError(
            f"Invalid seeds={seed_count}. Expected at least 2; omit it for one model."
        )
    validate_new_directory(output_directory)
    documents = filter_annotated(documents, progress)
    if dev is None:  # all runs share one split, so that their variance excludes the split's
        documents, dev = split_train_dev(documents, options.seed, progress)
    fingerprint = compute_fingerprint([asdict(options), seed_count], documents, dev)
    work_directory = get_partial_directory(output_directory) / fingerprint[:16]
    reports = {}
    for run_index in range(seed_count):
        seed = (options.seed + run_index * options.ensemble) % 2**32
        progress.note(f"Seed {seed}, {run_index + 1} of {seed_count}.")
        directory = work_directory / f"{SEED_DIRECTORY_PREFIX}{seed}"
        reports[directory.name] = (
            evaluate_documents(load_extractor(directory), dev)
            if directory.exists()
            else train_model(documents, dev, directory, replace(options, seed=seed), progress)
        )
    work_directory.rename(output_directory)
    with suppress(OSError):  # the directory may contain other runs' checkpoints
        work_directory.parent.rmdir()
    return SeedReports(reports)
