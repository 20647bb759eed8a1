"""Calibrates and quantizes the distilled model, and writes it into the package."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polyspan.core.filesystem import WEIGHTS_FILE, write_atomically
from polyspan.storage.saved_model import (
    IN_DOMAIN_SCORES_TENSOR,
    MODEL_CARD_FILE,
    STUDENT_WEIGHTS_FILE,
    load_saved_model,
    write_saved_model,
)
from polyspan.storage.weights import pack_weights
from polyspan.text.segmentation import segment_document
from polyspan.text.subwords import SubwordTokenizer
from recipes import news

MAX_BYTES = 40_000_000
_TEACHER_BITS, _STUDENT_BITS = 8, 6
# Codes so close to one of the student's languages that they are neither in nor out of its domain.
_VARIETY_PREFIXES = ("eng-", "fra-", "por-", "spa-", "bos", "srp-Latn", "msa", "nno")
_SMOOTHING = 2e-6  # added to each piece's relative frequency
_MIN_IN_DOMAIN_SCORE = 0.3
_MIN_STUDENT_SCORE = 0.6  # on dev sets, this fallback recovers most of the student's loss in F1
# The dev sets are dense in relations, so tuning on them would give a lower threshold.
_RELATION_THRESHOLD = 0.6
# In news, these cause most false positives up to a score of 0.8. Subtracting 1 from their logits
# maps that score to the threshold.
_OVERPREDICTED_RELATIONS = ("works_for", "located_in")
# The student loses 7 F1 points on Chinese dev text, and Japanese shares its script.
_TEACHER_ONLY_LANGUAGES = ("zho-CN", "jpn")


def package_model(model_directory: Path, data_directory: Path, package_directory: Path) -> None:
    """Replace the model in `package_directory` with a quantized copy of `model_directory`.

    Student routing is fitted on the news in `data_directory`. The existing model card is kept.
    """
    saved_model = load_saved_model(model_directory)
    manifest = saved_model.manifest
    if not manifest.student or not manifest.backbone:
        raise SystemExit(f"{model_directory}: the model has no student. Run the student step.")
    tokenizer = SubwordTokenizer(manifest.backbone.load_tokenizer())
    scores = _compute_in_domain_scores(data_directory / news.NTREX_DIRECTORY, tokenizer)
    student_weights = saved_model.load_weights(STUDENT_WEIGHTS_FILE)
    student_weights = student_weights | {IN_DOMAIN_SCORES_TENSOR: scores}
    teacher_weights = saved_model.load_weights()
    logit_penalties = np.array(
        [label in _OVERPREDICTED_RELATIONS for label in manifest.schema.relation_labels], np.float32
    )
    bias_name = "relations.output.bias"
    teacher_weights[bias_name] = teacher_weights[bias_name] - logit_penalties
    files = {name: (model_directory / name).read_bytes() for name in saved_model.sha256} | {
        WEIGHTS_FILE: pack_weights(teacher_weights, _TEACHER_BITS),
        STUDENT_WEIGHTS_FILE: pack_weights(student_weights, _STUDENT_BITS),
    }
    if (byte_count := sum(map(len, files.values()))) > MAX_BYTES:
        raise SystemExit(
            f"{model_directory}: the quantized model has {byte_count:,} bytes. "
            f"Expected at most MAX_BYTES={MAX_BYTES:,}."
        )
    student = replace(
        manifest.student, min_in_domain_score=_MIN_IN_DOMAIN_SCORE, min_score=_MIN_STUDENT_SCORE
    )
    manifest = replace(manifest, student=student, relation_threshold=_RELATION_THRESHOLD)
    model_card = (package_directory / MODEL_CARD_FILE).read_bytes()
    shutil.rmtree(package_directory)
    with write_atomically(package_directory) as temporary_path:
        write_saved_model(temporary_path, manifest, files)
        (temporary_path / MODEL_CARD_FILE).write_bytes(model_card)


def _compute_in_domain_scores(
    news_directory: Path, tokenizer: SubwordTokenizer
) -> NDArray[np.float32]:
    """Return each piece's log-likelihood ratio [pieces] of the student's languages to the others.

    The background model is the other languages' text in `news_directory`. So many languages cover
    most short pieces of `tokenizer`, so against a Zipf prior any text would be in domain.
    """

    def tokenize_news(languages: Iterable[str]) -> NDArray[np.int64]:
        """Return the concatenated piece ids of every second training line in `languages`."""
        lines = (
            line for language in languages for line in news.read_news(news_directory, language)[::2]
        )
        return np.concatenate(
            [tokenizer(sentence).ids for line in lines for sentence in segment_document(line)]
        )

    student_languages = [code for code in news.LANGUAGES if code not in _TEACHER_ONLY_LANGUAGES]
    other_languages = {path.stem for path in news_directory.glob("*.txt")} - set(student_languages)
    in_domain_ids = tokenize_news(student_languages)
    background_ids = tokenize_news(
        code for code in sorted(other_languages) if not code.startswith(_VARIETY_PREFIXES)
    )
    piece_count = 2 + max(in_domain_ids.max(), background_ids.max())
    in_domain_rates, background_rates = (
        np.bincount(ids, minlength=piece_count) / len(ids) + _SMOOTHING
        for ids in (in_domain_ids, background_ids)
    )
    return np.log(in_domain_rates / background_rates).astype(np.float32)
