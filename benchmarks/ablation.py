"""Disables a component of a loaded model, to measure what that component costs or gains."""

from dataclasses import replace
from pathlib import Path

from polyspan.inference.extractor import Extractor
from polyspan.inference.loading import make_tokenizer_getter
from polyspan.inference.routing import StudentRouter
from polyspan.storage.saved_model import load_saved_model
from polyspan.text.subwords import SubwordTokenizer


def create_ablated_extractor(
    model_directory: Path,
    extractor: Extractor,
    *,
    disable_relations: bool = False,
    disable_student: bool = False,
) -> Extractor:
    """Return an extractor for `model_directory` that shares the engine of `extractor`.

    `disable_relations` skips the relation head. `disable_student` routes all text to the teacher.
    """
    saved_model = load_saved_model(model_directory)
    manifest = saved_model.manifest
    assert manifest.backbone, f"{model_directory}: expected a model with a transformer backbone."
    get_tokenizer = make_tokenizer_getter(SubwordTokenizer(manifest.backbone.load_tokenizer()))
    if disable_relations:
        manifest = replace(manifest, schema=replace(manifest.schema, pair_classes=()))
    router = None if disable_student else StudentRouter.from_saved_model(saved_model)
    return Extractor(manifest, get_tokenizer, extractor.engine, student_router=router)
