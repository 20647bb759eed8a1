"""The base classes of the heads: all that training, export and adaptation know about a head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from polyspan.config import RelationHeadType
from polyspan.core.schema import Mention, PairClass, Schema
from polyspan.decoding.pairs import PairGroup, concatenate_pair_groups, iter_pair_groups
from polyspan.decoding.relations import RELATION_HEADS
from polyspan.text.examples import Example

MASKED_LOGIT = -1e4  # finite, so that gradients stay finite
_WORDS_PER_CALL = 320  # attention is quadratic in the words of a concatenated pair group


class LabelTransfer(NamedTuple):
    """A copy that a warm start makes: `weight[index] = source_weight[source_index]`."""

    weight: Tensor
    index: Any  # a NumPy index
    source_index: Any


def match_label_rows(
    labels: Sequence[str],
    source_labels: Sequence[str],
    label_mapping: Mapping[str, str],
    *,
    reserved_row_count: int = 0,
    rows_per_label: int = 1,
) -> NDArray[np.int64]:
    """Return [2, matches]: rows of a weight for `labels`, and their rows for `source_labels`.

    Both weights have `reserved_row_count` rows that always match, then `rows_per_label` rows for
    each label. A label matches its value in `label_mapping` or, without one, its own name. An
    unmatched label is omitted.
    """
    pairs = [(row, row) for row in range(reserved_row_count)]
    for label_id, label in enumerate(labels):
        if (source_label := label_mapping.get(label, label)) in source_labels:
            start = reserved_row_count + rows_per_label * label_id
            source_start = reserved_row_count + rows_per_label * source_labels.index(source_label)
            pairs += [(start + row, source_start + row) for row in range(rows_per_label)]
    return np.array(pairs, np.int64).reshape(-1, 2).T


class EntityHead(nn.Module, ABC):
    """A head that computes scores for each word, which an `EntityDecoder` turns into mentions."""

    @abstractmethod
    def forward(self, states: Tensor) -> Tensor:
        """Return the entity scores [..., scores] of the word states `states` [..., width]."""

    @abstractmethod
    def compute_loss(
        self, scores: Sequence[Tensor], examples: Sequence[Example], schema: Schema
    ) -> Tensor:
        """Return the supervised loss [sentences] of `examples`, whose labels are in `schema`.

        `scores` holds this head's output [words, scores] for each example.
        """

    @abstractmethod
    def compute_distillation_loss(
        self, scores: Sequence[Tensor], teacher_scores: Sequence[NDArray[np.float32]]
    ) -> Tensor:
        """Return the loss [sentences] of `scores` against `teacher_scores`.

        Both hold one [words, scores] for each sentence.
        """

    @abstractmethod
    def compute_entity_probabilities(self, scores: Tensor) -> Tensor:
        """Estimate from `scores` [..., scores] how likely each word [...] is inside an entity."""

    @abstractmethod
    def get_decoder_weights(self) -> dict[str, nn.Parameter]:
        """Return the weights that the decoder reads outside the graph, by their stored names."""

    def get_shared_weights(self) -> list[nn.Parameter]:
        """Return the weights that a student must not change, as both encoders use one decoder."""
        return list(self.get_decoder_weights().values())

    @abstractmethod
    def plan_label_transfer(
        self, schema: Schema, source_schema: Schema, label_mapping: Mapping[str, str]
    ) -> list[LabelTransfer]:
        """Return what a warm start copies into each weight whose shape depends on `schema`.

        `label_mapping` maps labels of `schema` to those of the trained model's `source_schema`.
        """


class RelationHead(nn.Module, ABC):
    """A head that classifies each candidate pair of mentions into one of a schema's pair classes.

    A subclass defines `build_inputs` and a `forward` that maps those inputs to logits
    [pairs, classes]. Only `forward` is exported to ONNX.
    """

    head_type: ClassVar[RelationHeadType]  # its key in RELATION_HEADS, which names the graph inputs
    supports_bfloat16: ClassVar[bool] = False

    @abstractmethod
    def build_inputs(self, states: Tensor, group: PairGroup) -> list[Tensor]:
        """Return the arguments of `forward` for `group`, whose words have `states` [words, width].

        They equal the inputs that the ONNX engine builds, in order, but are differentiable.
        """

    def build_export_inputs(self, width: int) -> dict[str, Tensor]:
        """Return sample arguments of `forward` by ONNX input name, for word states of `width`."""
        mentions = [Mention(start, start + 1, "") for start in range(4)]
        (group,) = iter_pair_groups(mentions, 11, Schema())
        states = np.zeros((len(group.word_indices), width), np.float32)
        arrays = RELATION_HEADS[self.head_type].build_inputs(states, group)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def compute_pair_logits(self, states: Tensor, group: PairGroup, *, bfloat16: bool) -> Tensor:
        """Return logits [pairs, classes] for `group`, whose words have `states` [words, width].

        `bfloat16` enables mixed precision if this head supports it.
        """
        inputs = self.build_inputs(states, group)
        is_mixed = bfloat16 and self.supports_bfloat16
        with torch.autocast(states.device.type, torch.bfloat16, enabled=is_mixed):
            logits: Tensor = self(*inputs)
        return logits

    def compute_loss(
        self,
        states: Tensor,
        sentences: Sequence[tuple[int, Example]],
        schema: Schema,
        *,
        bfloat16: bool,
    ) -> Tensor:
        """Return the summed negative log-probability of the classes that the annotations allow.

        `sentences` pairs each example with the index of its first word in `states` [words, width].
        `schema` lists the classes, and `bfloat16` is passed to `compute_pair_logits`. An example
        without relation annotations adds nothing.
        """
        targets = [
            (group, build_allowed_class_mask(example, _get_pair_mention_indices(group), schema))
            for word_offset, example in sentences
            if example.pair_labels is not None
            for group in _build_pair_groups(example, word_offset, schema)
        ]
        return self._sum_losses(_compute_masked_loss, states, targets, bfloat16)

    def compute_distillation_loss(
        self,
        states: Tensor,
        sentences: Sequence[tuple[int, Example, NDArray[np.float32]]],
        schema: Schema,
        *,
        bfloat16: bool,
    ) -> Tensor:
        """Return the summed KL divergence of this head's class distributions from a teacher's.

        Each of `sentences` ends with the teacher's logits [candidate pairs, classes]. Otherwise
        `states` [words, width], `sentences`, `schema` and `bfloat16` are as in `compute_loss`.
        """
        targets = []
        for word_offset, example, teacher_logits in sentences:
            start = 0
            for group in _build_pair_groups(example, word_offset, schema):
                targets.append((group, teacher_logits[start : start + len(group.pair_indices)]))
                start += len(group.pair_indices)
        return self._sum_losses(_compute_kl_divergence, states, targets, bfloat16)

    def get_shared_weights(self) -> list[nn.Parameter]:
        """Return the weights that a student must not change: all, as both encoders use one head."""
        return list(self.parameters())

    def plan_label_transfer(
        self, schema: Schema, source_schema: Schema, label_mapping: Mapping[str, str]
    ) -> list[LabelTransfer]:
        """Return no copies. A subclass lists what a warm start copies into its per-label weights.

        `label_mapping` maps labels of `schema` to those of the trained model's `source_schema`.
        """
        return []

    def _sum_losses(
        self,
        loss_function: Callable[[Tensor, Tensor], Tensor],
        states: Tensor,
        targets: Sequence[tuple[PairGroup, NDArray[Any]]],
        bfloat16: bool,
    ) -> Tensor:
        """Run this head on each pair group in `targets`, and sum `loss_function(logits, target)`.

        `targets` pairs a group, whose words index `states` [words, width], with its target
        [pairs, classes]. Groups are concatenated to about `_WORDS_PER_CALL` words per forward pass.
        """
        loss = states.new_zeros(())
        call_indices = (
            np.cumsum([len(group.word_indices) for group, _ in targets]) // _WORDS_PER_CALL
        )
        for _, call_targets in groupby(zip(call_indices, targets, strict=True), itemgetter(0)):
            groups, arrays = zip(*map(itemgetter(1), call_targets), strict=True)
            group = concatenate_pair_groups(groups)
            word_indices = torch.as_tensor(group.word_indices, device=states.device)
            logits = self.compute_pair_logits(states[word_indices], group, bfloat16=bfloat16)
            target = torch.as_tensor(np.concatenate(arrays), device=states.device)
            loss += loss_function(logits, target).sum()
        return loss


def build_allowed_class_mask(
    example: Example, pair_indices: NDArray[np.int64], schema: Schema
) -> NDArray[np.bool_]:
    """Return [pairs, classes]: the classes of `schema` that are consistent with `example`.

    `pair_indices` [pairs, 2] indexes `example.mentions`. A class is consistent if it has every
    relation annotated on the pair, and adds only labels outside `example.annotated_labels`.
    """
    annotated_labels = example.annotated_labels

    def build_row(gold_class: PairClass) -> list[bool]:
        """Return whether each class has all of `gold_class` and adds only unannotated labels."""
        return [
            set(gold_class).issubset(pair_class)
            and all(
                relation in gold_class
                or (annotated_labels is not None and relation.label not in annotated_labels)
                for relation in pair_class
            )
            for pair_class in schema.pair_classes
        ]

    pair_labels = example.pair_labels or {}
    gold_classes = [pair_labels.get((first, second), ()) for first, second in pair_indices.tolist()]
    rows = {gold_class: build_row(gold_class) for gold_class in set(gold_classes)}
    return np.array([rows[gold_class] for gold_class in gold_classes])


def _build_pair_groups(example: Example, word_offset: int, schema: Schema) -> list[PairGroup]:
    """Return the candidate mention pairs of `example` under `schema`, in groups.

    `word_offset` is added to their word indices.
    """
    groups = iter_pair_groups(example.mentions, len(example.sentence.words), schema)
    return [group._replace(word_indices=group.word_indices + word_offset) for group in groups]


def _get_pair_mention_indices(group: PairGroup) -> NDArray[np.int64]:
    """Return [pairs, 2]: the pairs of `group` as indices among all mentions of their sentence."""
    return group.mention_indices[group.pair_indices]


def _compute_masked_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return [pairs]: -log of the total softmax probability of the classes that `allowed` marks.

    `logits` and the boolean `allowed` are [pairs, classes].
    """
    return logits.logsumexp(dim=1) - logits.masked_fill(~allowed, MASKED_LOGIT).logsumexp(dim=1)


def _compute_kl_divergence(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return each pair's KL(teacher || student). Both arguments are [pairs, classes]."""
    student, teacher = logits.log_softmax(dim=1), teacher_logits.log_softmax(dim=1)
    return nn.functional.kl_div(student, teacher, reduction="none", log_target=True).sum(dim=1)
