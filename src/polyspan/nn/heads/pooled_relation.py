"""Relation heads that classify a pair from five max-pooled segments (Ni and Florian, 2019).

The segments are the two mentions, and the words before, between and after them.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from polyspan.config import ModelConfig, RelationHeadType
from polyspan.core.schema import POSITION_FEATURE_COUNT, POSITION_VALUE_COUNT, Schema
from polyspan.decoding.pairs import PairGroup
from polyspan.nn.heads.protocol import LabelTransfer, RelationHead, match_label_rows

POSITION_EMBEDDING_WIDTH = 16
INITIAL_RELATION_BIAS = -3.0  # most pairs have no relation
_TYPE_DROPOUT = 0.05


class PooledRelationHead(RelationHead):
    """The base class of the relation heads whose `forward` takes pooled segments."""

    head_type: ClassVar[RelationHeadType] = "paired"

    def build_inputs(self, states: Tensor, group: PairGroup) -> list[Tensor]:
        """Return the max-pooled segments, type ids and position features of `group`'s pairs.

        They are [pairs, 5, width], [pairs, 2] and [pairs, features]. `states` is [words, width].
        """
        arrays = group.type_ids[group.pair_indices], group.position_features
        return [
            pool_segments(states, group.segments),
            *(torch.as_tensor(array, device=states.device) for array in arrays),
        ]


class MlpRelationHead(PooledRelationHead):
    """A two-layer perceptron on word states of `width`, for `schema`, with the sizes in `config`.

    Both directions are scored with the same head and tail weights, since translation often swaps a
    pair. A class's logit is the sum of the logits of its directed labels, so a rare combination of
    labels learns from its parts.
    """

    class_label_matrix: Tensor

    def __init__(self, width: int, schema: Schema, config: ModelConfig) -> None:
        super().__init__()
        self.type_embeddings = nn.Embedding(1 + len(schema.argument_labels), config.type_width)
        self.position_embeddings = nn.Embedding(
            POSITION_FEATURE_COUNT * POSITION_VALUE_COUNT, POSITION_EMBEDDING_WIDTH
        )
        self.norm = nn.LayerNorm(width)
        self.argument_projection = nn.Linear(2 * (width + config.type_width), config.pair_width)
        self.context_projection = nn.Linear(
            3 * width + POSITION_FEATURE_COUNT * POSITION_EMBEDDING_WIDTH, 2 * config.pair_width
        )
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(config.pair_width, len(schema.relation_labels))
        nn.init.constant_(self.output.bias, INITIAL_RELATION_BIAS)
        matrix = torch.tensor(schema.class_label_matrix).float()
        self.register_buffer("class_label_matrix", matrix, persistent=False)

    def forward(self, segments: Tensor, type_ids: Tensor, position_features: Tensor) -> Tensor:
        """Return logits [pairs, classes], from a perceptron run on both directions of each pair.

        The inputs are `segments` [pairs, 5, width], the mentions' `type_ids` [pairs, 2] and
        `position_features` [pairs, features].
        """
        type_ids = apply_type_dropout(type_ids) if self.training else type_ids
        before, first, between, second, after = self.norm(segments).unbind(1)
        first_type, second_type = self.type_embeddings(type_ids).unbind(1)
        forward = torch.cat([first, first_type, second, second_type], dim=1)
        backward = torch.cat([second, second_type, first, first_type], dim=1)
        positions = self.position_embeddings(position_features).flatten(1)
        context = torch.cat([before, between, after, positions], dim=1)
        hidden = self.argument_projection(torch.stack([forward, backward], dim=1))
        hidden = hidden + self.context_projection(context).unflatten(1, (2, -1))
        label_logits: Tensor = self.output(self.dropout(nn.functional.gelu(hidden))).flatten(1)
        return label_logits @ self.class_label_matrix.T

    def plan_label_transfer(
        self, schema: Schema, source_schema: Schema, label_mapping: Mapping[str, str]
    ) -> list[LabelTransfer]:
        """Return which type embeddings and output rows to copy from a source model's head.

        `label_mapping` maps labels of `schema` to those of `source_schema`.
        """
        return [
            plan_type_transfer(self.type_embeddings, schema, source_schema, label_mapping),
            *plan_output_transfer(self.output, schema, source_schema, label_mapping),
        ]


class LinearRelationHead(PooledRelationHead):
    """Equation 9 of Ni and Florian (2019): a linear classifier on the segments and entity types.

    It reads word states of `width`, for the classes of `schema`, with the sizes in `config`.
    """

    head_type = "linear"

    def __init__(self, width: int, schema: Schema, config: ModelConfig) -> None:
        super().__init__()
        type_count = 1 + len(schema.argument_labels)
        self.type_embeddings = nn.Embedding(type_count, config.type_width, padding_idx=0)
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(5 * width + 2 * config.type_width, len(schema.pair_classes))

    def forward(self, segments: Tensor, type_ids: Tensor, position_features: Tensor) -> Tensor:
        """Return logits [pairs, classes] of `segments` [pairs, 5, width] and `type_ids` [pairs, 2].

        `position_features` [pairs, features] is not used.
        """
        features = [self.dropout(segments.flatten(1)), self.type_embeddings(type_ids).flatten(1)]
        logits: Tensor = self.output(torch.cat(features, 1))
        return logits

    def plan_label_transfer(
        self, schema: Schema, source_schema: Schema, label_mapping: Mapping[str, str]
    ) -> list[LabelTransfer]:
        """Return which type embeddings to copy from `source_schema`, by `label_mapping`.

        The output layer's transfers are empty, because its rows stand for the classes of `schema`,
        not labels.
        """
        return [
            plan_type_transfer(self.type_embeddings, schema, source_schema, label_mapping),
            *(LabelTransfer(weight, [], []) for weight in self.output.parameters()),
        ]


def plan_type_transfer(
    embeddings: nn.Embedding,
    schema: Schema,
    source_schema: Schema,
    label_mapping: Mapping[str, str],
) -> LabelTransfer:
    """Return the rows to copy into `embeddings`: the unknown type and each matched argument label.

    `label_mapping` maps labels of `schema` to those of `source_schema`.
    """
    rows = match_label_rows(
        schema.argument_labels, source_schema.argument_labels, label_mapping, reserved_row_count=1
    )
    return LabelTransfer(embeddings.weight, *rows)


def plan_output_transfer(
    output: nn.Linear, schema: Schema, source_schema: Schema, label_mapping: Mapping[str, str]
) -> list[LabelTransfer]:
    """Return the rows to copy into the layer `output`, which has a row for each relation label.

    `label_mapping` maps labels of `schema` to those of `source_schema`.
    """
    rows = match_label_rows(schema.relation_labels, source_schema.relation_labels, label_mapping)
    return [LabelTransfer(weight, *rows) for weight in output.parameters()]


def apply_type_dropout(type_ids: Tensor) -> Tensor:
    """Set a random fraction of `type_ids` [...] to 0, which trains the unknown type's embedding."""
    return type_ids * (torch.rand(type_ids.shape, device=type_ids.device) > _TYPE_DROPOUT)


def pool_segments(states: Tensor, segments: NDArray[np.int64]) -> Tensor:
    """Max-pool `states` [words, width] over the word ranges `segments` [..., 2], to [..., width].

    An empty range gives zeros. The result equals that of `SegmentMaxPool`, and its gradient is
    cheap to compute.
    """
    unique_segments, inverse = np.unique(segments.reshape(-1, 2), axis=0, return_inverse=True)
    lengths = unique_segments[:, 1] - unique_segments[:, 0]
    offsets = np.cumsum(lengths) - lengths
    word_indices = np.arange(lengths.sum()) + np.repeat(unique_segments[:, 0] - offsets, lengths)
    bags, bag_offsets, bag_indices = (
        torch.as_tensor(array, device=states.device) for array in (word_indices, offsets, inverse)
    )
    pooled = nn.functional.embedding_bag(bags, states, bag_offsets, mode="max")
    return pooled.index_select(0, bag_indices.ravel()).view(*segments.shape[:-1], -1)
