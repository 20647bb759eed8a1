"""Transfer F1 as a function of dictionary size, as in Figure 2 of Ni and Florian (2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from polyspan.config import MappingOptions
from polyspan.core.document import Document
from polyspan.core.errors import DataError, MappingError
from polyspan.core.progress import Progress
from polyspan.inference.evaluation import evaluate_documents
from polyspan.inference.loading import load_extractor
from polyspan.vectors.embedding_store import cast_to_storage_dtype
from polyspan.vectors.mapping.dictionary import BilingualDictionary
from polyspan.vectors.mapping.pipeline import map_vectors
from polyspan.vectors.table import Vectors

_TARGET_LANGUAGE = "target"


class SweepPoint(NamedTuple):
    """The result of mapping with `words` target words of the dictionary.

    `precision` is the translation precision at 1 on held-out words. `f1` is the micro F1 on `task`,
    or None if the mapping failed. The field names are the keys of `vectors sweep --json`.
    """

    words: int
    precision: float | None
    f1: float | None
    task: str = ""


def run_dictionary_sweep(
    model_directory: Path,
    source: Vectors,
    target: Vectors,
    dictionary: BilingualDictionary,
    dev: Sequence[Document],
    sizes: Sequence[int],
    options: MappingOptions,
    progress: Progress,
) -> Iterator[SweepPoint]:
    """Yield the F1 on `dev` of the model in `model_directory` for each dictionary size in `sizes`.

    For each size, `target` is mapped to `source` with `options` and that many of the most frequent
    words of `dictionary`. Status messages go to `progress`.
    """
    word_count = len(np.unique(dictionary.pairs[:, 0]))
    dev = [replace(document, language=_TARGET_LANGUAGE) for document in dev]
    for size in sorted({min(size, word_count) for size in sizes}):
        progress.note(f"Mapping with {size:,} words.")
        try:
            mapping = map_vectors(
                source, target, dictionary, None, replace(options, pairs=size), progress
            )
        except MappingError as error:
            yield SweepPoint(size, error.precision, None)
            continue
        extractor = load_extractor(
            model_directory, languages={_TARGET_LANGUAGE: cast_to_storage_dtype(mapping.vectors)}
        )
        tasks = evaluate_documents(extractor, dev).tasks
        if not tasks:
            raise DataError(
                "The dev data has no annotations for any task of the model. Expected entities or "
                "relations with the model's labels."
            )
        task = list(tasks)[-1]  # relations between gold entities, where there are any
        precision = mapping.precision.value if mapping.precision else None
        yield SweepPoint(size, precision, tasks[task].micro.f1, task)
