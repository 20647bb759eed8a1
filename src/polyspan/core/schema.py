"""A model's label set, and the indices of the labels in its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from polyspan.core.limits import MAX_LIST_PAIR_DISTANCE, MAX_PAIR_DISTANCE

# A pair's position among its sentence's entities is encoded as 4 counts, each clipped to 8 values.
POSITION_FEATURE_COUNT, POSITION_VALUE_COUNT = 4, 8
_MAX_LIST_GAP_WORDS = 2  # as in "A, and B" or "A (B), C"


class DirectedLabel(NamedTuple):
    """A relation label with its direction, for a pair of entities in text order."""

    label: str
    forward: bool  # the first entity is the head


PairClass = tuple[DirectedLabel, ...]
"""The sorted relations that hold between two entities. The empty tuple means no relation."""


class Mention(NamedTuple):
    """An entity as word indices within its sentence. `end_word` is exclusive."""

    start_word: int
    end_word: int
    label: str


def find_pair_limits(mentions: Sequence[Mention]) -> list[int]:
    """Return each mention's limit on the distance to its partner in a pair, counted in mentions.

    Two of the sorted `mentions` are a candidate pair if either limit allows it. A list item, which
    has close neighbors on both sides, has a low limit, so that a list costs linear time.
    """
    is_close = (
        right.start_word - left.end_word <= _MAX_LIST_GAP_WORDS
        for left, right in pairwise(mentions)
    )
    return [
        MAX_LIST_PAIR_DISTANCE if is_close_before and is_close_after else MAX_PAIR_DISTANCE
        for is_close_before, is_close_after in pairwise([False, *is_close, False])
    ][: len(mentions)]


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The labels that a model predicts.

    Attributes:
        entity_labels: The entity types. Empty if the model has no entity head.
        argument_labels: The entity types that the relation head has a type embedding for.
        pair_classes: The relation head's output classes, of which the first is `()`, no relation.
            Empty if the model has no relation head.
        symmetric_labels: The undirected relation labels, whose classes contain both directions.
        signatures: The type constraints `(head type, relation label, tail type)` that occur in
            the training data. If it is empty, all combinations are allowed.
    """

    entity_labels: tuple[str, ...] = ()
    argument_labels: tuple[str, ...] = ()
    pair_classes: tuple[PairClass, ...] = ()
    symmetric_labels: tuple[str, ...] = ()
    signatures: tuple[tuple[str, str, str], ...] = ()

    @property
    def relation_labels(self) -> tuple[str, ...]:
        """The sorted relation labels that occur in `pair_classes`."""
        labels = {directed.label for pair_class in self.pair_classes for directed in pair_class}
        return tuple(sorted(labels))

    @property
    def directed_labels(self) -> list[DirectedLabel]:
        """Each relation label in the forward direction, then each in the backward direction."""
        return [
            DirectedLabel(label, forward)
            for forward in (True, False)
            for label in self.relation_labels
        ]

    @property
    def class_label_matrix(self) -> list[list[bool]]:
        """Whether each pair class contains each directed label, as [classes, directed labels]."""
        labels = self.directed_labels
        return [[label in pair_class for label in labels] for pair_class in self.pair_classes]

    def get_argument_id(self, label: str) -> int:
        """Return the one-based index of `label` in `argument_labels`, or 0 if it is absent."""
        return self.argument_labels.index(label) + 1 if label in self.argument_labels else 0
