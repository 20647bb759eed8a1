"""The student: a pruned transformer that is distilled to reproduce its teacher's word states."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from polyspan.nn.attention import build_padding_mask, compute_attention


class StudentBlock(nn.Module):
    """A sublayer of BERT on states of `width`, with a residual sum and LayerNorm with `epsilon`.

    It is self-attention with `head_count` heads or, if that is 0, a feed-forward network.
    `inner_width` is the total width of the heads, or the number of neurons.
    """

    def __init__(self, width: int, inner_width: int, head_count: int, epsilon: float) -> None:
        super().__init__()
        self.head_count = head_count
        self.inputs = nn.ModuleList(
            nn.Linear(width, inner_width) for _ in range(3 if head_count else 1)
        )
        self.output = nn.Linear(inner_width, width)
        self.norm = nn.LayerNorm(width, epsilon)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Return LayerNorm(`states` + sublayer(`states`)), for `states` [windows, pieces, width].

        The sublayer is attention or feed-forward. `mask` [windows, 1, 1, pieces] is false at
        padding.
        """
        residual = self.output(self.compute_inner_states(states, mask))
        normalized: Tensor = self.norm(states + residual)
        return normalized

    def compute_inner_states(self, states: Tensor, mask: Tensor) -> Tensor:
        """Return the self-attention output or, in a feed-forward block, the GELU activations.

        The result [windows, pieces, inner width] is the output layer's input. `states` is
        [windows, pieces, width]. `mask` [windows, 1, 1, pieces] is false at padding.
        """
        if torch.is_autocast_enabled(device := states.device.type):
            states = states.to(torch.get_autocast_dtype(device))  # once for all three projections
        projections = [layer(states) for layer in self.inputs]
        if not self.head_count:
            return nn.functional.gelu(projections[0])
        # The ONNX engine packs windows without padding, and this operator needs no transposed copy.
        if torch.onnx.is_in_onnx_export():
            attended: Tensor = torch.onnx.ops.symbolic(
                "Attention",
                projections,
                {"q_num_heads": self.head_count, "kv_num_heads": self.head_count},
                dtype=states.dtype,
                shape=projections[0].shape,
            )
            return attended
        query, key, value = (
            projection.unflatten(2, (self.head_count, -1)).transpose(1, 2)
            for projection in projections
        )
        return compute_attention(query, key, value, mask).flatten(2)


class StudentEncoder(nn.Module):
    """An encoder that runs `blocks` and projects to the word states of `width` that the heads read.

    `embed_pieces` is the teacher's embedding lookup, which stays frozen. The position embeddings
    `positions` [positions, input width] are added to its result, and `norm` is applied to the sum.
    """

    def __init__(
        self,
        embed_pieces: Callable[[Tensor], Tensor],
        positions: Tensor,
        norm: nn.LayerNorm,
        blocks: Sequence[StudentBlock],
        width: int,
    ) -> None:
        super().__init__()
        self.embed_pieces = torch.no_grad()(embed_pieces)
        self.input_width, self.width = positions.shape[1], width
        self.positions = nn.Parameter(positions)
        self.norm = norm
        self.blocks = nn.ModuleList(blocks)
        self.head_counts = tuple(block.head_count for block in blocks)
        self.output = nn.Linear(self.input_width, width)

    def select_language(self, language: str | None) -> None:
        """Ignore `language`, because one student serves all languages that it was trained on."""

    def add_positions(self, vectors: Tensor) -> Tensor:
        """Add position embeddings to `vectors` [windows, pieces, input width], and normalize."""
        indices = torch.arange(vectors.shape[1], device=vectors.device)
        states: Tensor = self.norm(vectors + nn.functional.embedding(indices, self.positions))
        return states

    def forward(
        self, vectors: Tensor, piece_counts: Tensor, pooling: Tensor, word_counts: Tensor
    ) -> Tensor:
        """Encode `vectors` [windows, pieces, input width] to word states [windows, words, width].

        `piece_counts` [windows] excludes the padding, and `pooling` [windows, words, pieces]
        averages pieces into words. `word_counts` [windows] is not used.
        """
        states = self.add_positions(vectors)
        mask = build_padding_mask(vectors, piece_counts)[:, None, None]
        for block in self.blocks:
            states = block(states, mask)
        word_states: Tensor = self.output(pooling @ states)
        return word_states.float()
