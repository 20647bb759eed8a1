"""The types of relation head, and the decoding of pair class logits into directed relations."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyspan.config import RelationHeadType
from polyspan.core.document import Relation
from polyspan.core.schema import Schema
from polyspan.decoding.pairs import PairGroup, SegmentMaxPool

_MIN_SCORE = 1e-4  # excludes the classes that type constraints mask

BuildInputs = Callable[[NDArray[Any], PairGroup], dict[str, NDArray[Any]]]
"""From the states [words, width] of a group's words to a graph's inputs, by their stored names."""


class RelationHeadSpec(NamedTuple):
    """What training and inference need to know about one type of relation head."""

    build_inputs: BuildInputs
    is_quantized: bool  # large enough to gain from int8
    uses_type_constraints: bool  # predicts a relation only between entity types seen with it
    has_threshold: bool  # otherwise each pair takes its most probable class


def _build_word_inputs(states: NDArray[Any], group: PairGroup) -> dict[str, NDArray[Any]]:
    """Return the entity-marker head's ONNX inputs: `states` [words, width] and `group`'s arrays."""
    return {"states": states, **group.get_head_inputs()}


def _build_pooled_inputs(states: NDArray[Any], group: PairGroup) -> dict[str, NDArray[Any]]:
    """Return a pooling head's ONNX inputs: max-pooled segments, type ids and position features.

    `states` [words, width] is pooled over the segments of `group`, to [pairs, 5, width].
    """
    return {"segments": SegmentMaxPool(states)(group.segments), **group.get_pair_inputs()}


RELATION_HEADS: Mapping[RelationHeadType, RelationHeadSpec] = {
    "marked": RelationHeadSpec(
        _build_word_inputs, is_quantized=True, uses_type_constraints=True, has_threshold=True
    ),
    "paired": RelationHeadSpec(
        _build_pooled_inputs, is_quantized=False, uses_type_constraints=False, has_threshold=True
    ),
    "linear": RelationHeadSpec(
        _build_pooled_inputs, is_quantized=False, uses_type_constraints=False, has_threshold=False
    ),
}
"""By the manifest's `relation_head`."""


class RelationDecoder:
    """Decodes a softmax over the pair classes of `schema` into directed relations.

    A pair takes the labels of its most probable class other than "no relation", so it gets only
    combinations that occur in the training data. A label's score is the summed probability of the
    classes that contain it, and must reach `threshold`. If that is None, "no relation" competes.
    """

    def __init__(self, schema: Schema, threshold: float | None) -> None:
        self._schema = schema
        self._labels = schema.directed_labels
        self._class_labels = np.array(schema.class_label_matrix)
        # A symmetric relation is output once, from the earlier entity.
        self._is_output = np.array(
            [forward or label not in schema.symmetric_labels for label, forward in self._labels]
        )
        self._threshold = threshold
        self._type_constraints = frozenset(schema.signatures)
        self._get_class_mask = cache(self._build_class_mask)

    def get_allowed_classes(self, type_ids: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return [pairs, classes]: which classes the entity types `type_ids` [pairs, 2] allow.

        A class is allowed if training saw each of its relations between those types, or if a type
        is unknown or the schema has no type constraints.
        """
        return np.array([self._get_class_mask(*pair) for pair in type_ids.tolist()])

    def __call__(
        self,
        logits: NDArray[np.floating],
        entity_indices: NDArray[np.int64],
        threshold: float | None = None,
    ) -> Iterator[Relation]:
        """Yield the directed, scored relations that `logits` [pairs, classes] predict.

        A pair gets each label of its best relation class whose total probability reaches the
        threshold or, with no threshold, the labels of its best class. `entity_indices` [pairs, 2]
        gives the arguments. `threshold` can only lower the decoder's threshold, for this call.
        """
        weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
        scores = weights @ self._class_labels / weights.sum(axis=1, keepdims=True)
        if self._threshold is None:
            is_chosen = self._class_labels[logits.argmax(axis=1)]
        else:
            min_score = self._threshold
            if threshold is not None:
                min_score = min(min_score, max(threshold, _MIN_SCORE))
            best_classes = 1 + logits[:, 1:].argmax(axis=1)
            is_chosen = self._class_labels[best_classes] & (scores >= min_score)
        for pair, label_id in zip(*(is_chosen & self._is_output).nonzero(), strict=True):
            label, forward = self._labels[label_id]
            head, tail = entity_indices[pair].tolist()[:: 1 if forward else -1]
            yield Relation(head, tail, label, float(scores[pair, label_id]))

    def _build_class_mask(self, *type_ids: int) -> NDArray[np.bool_]:
        """Return [classes]: true if training saw all of a class's relations between two `type_ids`.

        All are true if a type is unknown (0) or the schema has no type constraints.
        """
        if not self._type_constraints or not all(type_ids):  # type 0, unknown, is unconstrained
            return np.ones(len(self._class_labels), bool)
        first, second = (self._schema.argument_labels[type_id - 1] for type_id in type_ids)
        is_unseen = [
            ((first, label, second) if forward else (second, label, first))
            not in self._type_constraints
            for label, forward in self._labels
        ]
        is_allowed: NDArray[np.bool_] = ~(self._class_labels & is_unseen).any(axis=1)
        return is_allowed
