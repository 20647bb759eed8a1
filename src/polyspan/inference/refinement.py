"""Stages that predict some passages a second time: truecasing and the low-confidence fallback."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from polyspan.inference.chunking import PassageTask
from polyspan.inference.passage_prediction import PassagePredictor
from polyspan.inference.predictions import Prediction
from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import STUDENT_ENCODER_KEY
from polyspan.text.passages import truecase_passage

RefinementStage = Callable[[PassageTask, Prediction], PassageTask | None]
"""From a task and its prediction to the task to run instead, or None to keep the prediction."""


def build_refinement_stages(
    manifest: Manifest, predictor: PassagePredictor
) -> list[RefinementStage]:
    """Return, in order, the stages that `manifest` enables for the model that `predictor` runs."""
    stages: list[RefinementStage] = []
    if manifest.config.restore_capitals:
        stages.append(truecase_task)
    if manifest.student and manifest.student.min_score:
        stages.append(partial(fall_back_to_teacher, predictor, manifest.student.min_score))
    return stages


def truecase_task(task: PassageTask, prediction: Prediction) -> PassageTask | None:
    """Return `task` with the entities of `prediction` and its sentence starts capitalized.

    Return None unless its text is all lower case and has such an entity. The backbone knows "Essex"
    far better than "essex", so the second pass corrects many errors.
    """
    spans = ((entity.start, entity.end) for entity in prediction.entities)
    truecased = truecase_passage(task.sentences, spans)
    return replace(task, encoder_text=truecased) if truecased else None


def fall_back_to_teacher(
    predictor: PassagePredictor, min_score: float, task: PassageTask, prediction: Prediction
) -> PassageTask | None:
    """Return `task` with `force_teacher` set if the student predicted an entity below `min_score`.

    Otherwise return None. `prediction` is the task's result, and `predictor` tells whether the task
    was routed to the student.
    """
    has_low_score = any((entity.score or 0) < min_score for entity in prediction.entities)
    if has_low_score and predictor.route_passage(task)[1] == STUDENT_ENCODER_KEY:
        return replace(task, force_teacher=True)
    return None


def predict_with_refinement(
    predictor: PassagePredictor,
    stages: Sequence[RefinementStage],
    tasks: Sequence[PassageTask],
    on_step: Callable[[], None],
) -> list[Prediction]:
    """Predict `tasks` with `predictor`, and again those that each of `stages` selects.

    The relations between given entities keep their first prediction. `on_step` precedes each unit
    of work.
    """
    tasks, predictions = list(tasks), predictor.predict_passages(tasks, on_step)
    for stage in stages:
        reruns = {
            index: replace(task, given_mentions=None)
            for index, task in enumerate(map(stage, tasks, predictions, strict=True))
            if task
        }
        results = predictor.predict_passages(list(reruns.values()), on_step) if reruns else ()
        for (index, task), result in zip(reruns.items(), results, strict=True):
            result.given_relations = predictions[index].given_relations
            result.given_skipped_pair_count = predictions[index].given_skipped_pair_count
            tasks[index], predictions[index] = task, result
    return predictions
