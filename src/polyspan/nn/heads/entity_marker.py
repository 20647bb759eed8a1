"""A relation head that adds entity markers to the word states and encodes them in two small layers.

Markers in the encoder's input would need a second encoder pass after entity recognition.
"""

from collections.abc import Mapping
from math import ceil, gcd

import torch
from torch import Tensor, nn

from polyspan.config import ModelConfig
from polyspan.core.schema import POSITION_FEATURE_COUNT, POSITION_VALUE_COUNT, Schema
from polyspan.decoding.pairs import PairGroup
from polyspan.nn.heads.pooled_relation import (
    INITIAL_RELATION_BIAS,
    POSITION_EMBEDDING_WIDTH,
    apply_type_dropout,
    plan_output_transfer,
    plan_type_transfer,
)
from polyspan.nn.heads.protocol import MASKED_LOGIT, LabelTransfer, RelationHead

_LAYER_COUNT = 2
_MAX_RELATIVE_POSITION = 8  # words that are further apart share one attention bias
_BIAS_SCALE = 4  # an attention bias must change more during training than a weight does
_MARKER_INIT_STD = 0.2


class EntityMarkerRelationHead(RelationHead):
    """An attention head on word states of `width`, for `schema`, with the sizes in `config`.

    Like `MlpRelationHead`, it scores both directions of a pair with the same weights, and a class's
    logit is the sum of the logits of its directed labels.
    """

    head_type = "marked"
    supports_bfloat16 = True
    class_label_matrix: Tensor

    def __init__(self, width: int, schema: Schema, config: ModelConfig) -> None:
        super().__init__()
        pair_width, head_count = config.pair_width, gcd(config.pair_width, 8)
        self.type_embeddings = nn.Embedding(1 + len(schema.argument_labels), config.type_width)
        self.position_embeddings = nn.Embedding(
            POSITION_FEATURE_COUNT * POSITION_VALUE_COUNT, POSITION_EMBEDDING_WIDTH
        )
        self.word_encoder = _MarkerEncoder(width, head_count, config)
        self.norm = nn.LayerNorm(width)
        # For the roles of head and tail: an additive term, a multiplicative factor and a query.
        self.role_projection = nn.Linear(width + config.type_width, 6 * pair_width)
        self.context_projection = nn.Linear(
            3 * width + POSITION_FEATURE_COUNT * POSITION_EMBEDDING_WIDTH, 2 * pair_width
        )
        self.product = nn.Linear(pair_width, pair_width)
        self.attention = _PairAttention(width, pair_width, head_count)
        self.message_passing = _PairMessagePassing(pair_width)
        self.dropout = nn.Dropout(config.dropout)
        self.output = nn.Linear(pair_width, len(schema.relation_labels))
        nn.init.constant_(self.output.bias, INITIAL_RELATION_BIAS)
        matrix = torch.tensor(schema.class_label_matrix).float()
        self.register_buffer("class_label_matrix", matrix, persistent=False)

    def build_inputs(self, states: Tensor, group: PairGroup) -> list[Tensor]:
        """Return `forward`'s arguments: `states` [words, width], then the arrays of `group`."""
        arrays = (
            group.sentence_ids,
            group.spans,
            group.type_ids,
            group.pair_indices,
            group.segments,
            group.position_features,
        )
        return [states, *(torch.as_tensor(array, device=states.device) for array in arrays)]

    def forward(
        self,
        states: Tensor,
        sentence_ids: Tensor,
        spans: Tensor,
        type_ids: Tensor,
        pair_indices: Tensor,
        segments: Tensor,
        position_features: Tensor,
    ) -> Tensor:
        """Return logits [pairs, classes] from `states` [words, width] and a `PairGroup`'s fields.

        Those are `sentence_ids` [words], `spans` [mentions, 2], `type_ids` [mentions],
        `pair_indices` [pairs, 2], `segments` [pairs, 5, 2], `position_features` [pairs, features].
        Mentions are marked and pooled, and each pair attends to the words and exchanges messages
        with the pairs that share a mention.
        """
        types = self.type_embeddings(apply_type_dropout(type_ids) if self.training else type_ids)
        word_states = self.word_encoder(states, sentence_ids, spans, types)
        positions = torch.arange(states.shape[0], device=states.device)
        segment_mask = _build_span_mask(segments, positions)
        exponentials = (2 * word_states[0]).clamp(-60, 60).exp()

        mentions = self._pool_log_sum_exp(_build_span_mask(spans, positions), exponentials)
        roles = self.role_projection(torch.cat([mentions, types], dim=1)[None])[0].float()
        head, tail = nn.functional.embedding(pair_indices, roles).chunk(2, dim=2)
        head_term, head_factor, head_query = head.chunk(3, dim=2)
        tail_term, tail_factor, tail_query = _swap_directions(tail).chunk(3, dim=2)
        context = self._pool_log_sum_exp(segment_mask[:, ::2], exponentials).flatten(1)
        context = torch.cat([context, self.position_embeddings(position_features).flatten(1)], 1)
        pairs = (
            (head_term + tail_term)
            + self.product(head_factor * tail_factor)
            + self.context_projection(context[:, None]).view(head_term.shape)
            + self.attention(word_states, head_query + tail_query, segments, segment_mask)
        )
        pairs = self.message_passing(pairs, pair_indices, spans.shape[0])
        with torch.autocast(states.device.type, enabled=False):
            label_logits: Tensor = self.output(self.dropout(nn.functional.gelu(pairs))).flatten(1)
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

    def _pool_log_sum_exp(self, mask: Tensor, exponentials: Tensor) -> Tensor:
        """Return [..., width]: LayerNorm of the log of the sum of `exponentials` over `mask`.

        `exponentials` [words, width] holds exponentiated states, and `mask` is [..., words].
        Log-sum-exp is a smooth maximum that takes one matrix product. An empty mask pools to zeros
        before the norm.
        """
        is_empty = 1 - mask.amax(dim=-1, keepdim=True)
        pooled: Tensor = self.norm(((mask @ exponentials).float() + is_empty).log())
        return pooled


class _MarkerEncoder(nn.Module):
    """Adds type and boundary markers to the word states, and runs transformer layers on them."""

    def __init__(self, width: int, head_count: int, config: ModelConfig) -> None:
        super().__init__()
        self.type_markers = nn.Linear(config.type_width, width)
        self.boundary_markers = nn.Parameter(_MARKER_INIT_STD * torch.randn(2, width))
        nn.init.normal_(self.type_markers.weight, std=_MARKER_INIT_STD / config.type_width**0.5)
        self.relative_position_bias = nn.Parameter(
            torch.zeros(2 * _MAX_RELATIVE_POSITION + 1, head_count)
        )
        self.layers = nn.ModuleList(
            _TransformerLayer(width, config.pair_width, head_count, config.dropout / 2)
            for _ in range(_LAYER_COUNT)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, states: Tensor, sentence_ids: Tensor, spans: Tensor, types: Tensor) -> Tensor:
        """Add mention markers to `states` [words, width], and encode them to [1, words, width].

        The mentions at `spans` [mentions, 2] get boundary markers and their `types`
        [mentions, type width]. Attention stays within equal `sentence_ids` [words].
        """
        positions = torch.arange(states.shape[0], device=states.device)
        boundaries = torch.stack([spans[:, 0], spans[:, 1] - 1])
        is_boundary = (boundaries[..., None] == positions).float().amax(dim=1)
        states = states + _build_span_mask(spans, positions).T @ self.type_markers(types)
        states = states + is_boundary.T @ self.boundary_markers
        limit = _MAX_RELATIVE_POSITION
        offsets = (positions[:, None] - positions).clamp(-limit, limit) + limit
        bias = nn.functional.embedding(offsets, _BIAS_SCALE * self.relative_position_bias)
        bias = bias.permute(2, 0, 1) + MASKED_LOGIT * (sentence_ids[:, None] != sentence_ids)
        states = states[None]  # with three axes, linear layers export in the form that is quantized
        for layer in self.layers:
            states = layer(states, bias)
        normalized: Tensor = self.norm(states)
        return normalized


class _TransformerLayer(nn.Module):
    """A pre-norm transformer layer with a narrow inner width and an additive attention bias."""

    def __init__(self, width: int, inner_width: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.head_count = head_count
        self.input_projection = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * inner_width)
        )
        self.output = nn.Sequential(_build_zero_linear(inner_width, width), nn.Dropout(dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * inner_width),
            nn.GELU(),
            _build_zero_linear(2 * inner_width, width),
            nn.Dropout(dropout),
        )

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        """Apply residual self-attention and feed-forward to `states` [1, words, width].

        `bias` [heads, words, words] is added to the attention scores.
        """
        projected = self.input_projection(states)[0]
        query, key, value = _split_heads(projected, 3 * self.head_count).chunk(3)
        attended = states + self.output(_compute_biased_attention(query, key, value, bias)[None])
        result: Tensor = attended + self.feed_forward(attended)
        return result


class _PairAttention(nn.Module):
    """Attention from each direction of a pair to the words that may state its relation."""

    def __init__(self, width: int, pair_width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.input_projection = nn.Linear(width, 2 * pair_width)
        # Five rows for a word's segment, and two for its log distance from either mention.
        self.position_bias = nn.Parameter(torch.zeros(5 + 2, 2 * head_count))
        nn.init.constant_(self.position_bias[5:], -0.1)
        self.output = nn.Linear(pair_width, pair_width)

    def forward(
        self, word_states: Tensor, queries: Tensor, segments: Tensor, segment_mask: Tensor
    ) -> Tensor:
        """Attend from `queries` [pairs, 2, pair width] to `word_states` [1, words, width].

        The scores are biased by a word's segment and its distance from the mentions, from
        `segments` [pairs, 5, 2] and `segment_mask` [pairs, 5, words]. Words in no segment are
        masked. The result has the shape of `queries`.
        """
        positions = torch.arange(word_states.shape[1], device=word_states.device)
        spans = segments[:, 1::2]
        distances = torch.maximum(spans[..., :1] - positions, positions + 1 - spans[..., 1:])
        log_distances = (1 + distances.clamp_min(0).float()).log()
        features = torch.cat([segment_mask, log_distances], dim=1).transpose(1, 2)
        bias = features @ (_BIAS_SCALE * self.position_bias)
        bias = torch.unflatten(bias, 2, (self.head_count, 2)).permute(2, 0, 3, 1).flatten(1, 2)
        bias = bias.float()
        bias = bias + MASKED_LOGIT * (segment_mask.amax(dim=1) == 0).repeat_interleave(2, dim=0)
        key, value = _split_heads(self.input_projection(word_states)[0], 2 * self.head_count).chunk(
            2
        )
        query = _split_heads(queries.flatten(0, 1), self.head_count)
        attended = _compute_biased_attention(query, key, value, bias)
        result: Tensor = self.output(torch.unflatten(attended, 0, (-1, 2)))
        return result


class _PairMessagePassing(nn.Module):
    """One round of message passing between the pairs that share a mention.

    The items of a list tend to share a relation, and competing arguments exclude each other.
    """

    def __init__(self, pair_width: int) -> None:
        super().__init__()
        message_width = ceil(pair_width / 4)
        self.norm = nn.LayerNorm(pair_width)
        self.message = nn.Linear(pair_width, 2 * message_width)
        self.update = nn.Sequential(
            nn.Linear(pair_width + 4 * message_width, pair_width),
            nn.GELU(),
            _build_zero_linear(pair_width, pair_width),
        )

    def forward(self, pairs: Tensor, pair_indices: Tensor, mention_count: int) -> Tensor:
        """Return `pairs` [pairs, 2, pair width] plus an update from pairs that share a mention.

        Each mention max-pools the messages of its pairs, and each pair reads both of its mentions.
        `pair_indices` [pairs, 2] holds mention indices below `mention_count`.
        """
        normalized = self.norm(pairs)
        to_head, to_tail = self.message(normalized).relu().float().chunk(2, dim=2)
        messages = torch.cat([to_head, _swap_directions(to_tail)], dim=2).flatten(0, 1)
        recipients = pair_indices.reshape(-1, 1).expand_as(messages)
        zeros = messages.new_zeros(mention_count, messages.shape[1])
        by_mention = zeros.scatter_reduce(0, recipients, messages, "amax")
        received = nn.functional.embedding(pair_indices, by_mention)
        features = torch.cat([normalized, received, _swap_directions(received)], dim=2)
        residual: Tensor = self.update(features)
        return pairs + residual


def _build_zero_linear(input_width: int, output_width: int) -> nn.Linear:
    """Return a linear layer with zero weights, so that its residual branch starts near zero."""
    layer = nn.Linear(input_width, output_width)
    nn.init.zeros_(layer.weight)
    return layer


def _build_span_mask(spans: Tensor, positions: Tensor) -> Tensor:
    """Return [..., words], which is 1.0 where `positions` [words] lie inside `spans` [..., 2]."""
    return ((spans[..., :1] <= positions) & (positions < spans[..., 1:])).float()


def _compute_biased_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Return float32 attention [queries, heads * width], with `bias` [heads, queries, keys] added.

    `query`, `key` and `value` are [heads, positions, width]. PyTorch's fused attention is not used,
    because it does not export with a learned bias.
    """
    with torch.autocast(query.device.type, enabled=False):
        scores = (query.float() * query.shape[2] ** -0.5) @ key.float().mT + bias
        attended: Tensor = scores.softmax(dim=2) @ value.float()
    return attended.transpose(0, 1).flatten(1)


def _split_heads(states: Tensor, head_count: int) -> Tensor:
    """Reshape `states` [positions, head_count * width] to [head_count, positions, width]."""
    return torch.unflatten(states, 1, (head_count, -1)).transpose(0, 1)


def _swap_directions(pairs: Tensor) -> Tensor:
    """Reverse the second axis of `pairs` [pairs, 2, width]."""
    return torch.cat([pairs[:, 1:], pairs[:, :1]], dim=1)
