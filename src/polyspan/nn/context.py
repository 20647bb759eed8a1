"""The context layers that can stand between the encoder and the heads."""

import torch
from torch import Tensor, nn

from polyspan.nn.attention import build_padding_mask


class BiLSTM(nn.Module):
    """A bidirectional LSTM on inputs of `input_width`, with `hidden_width` units per direction."""

    def __init__(self, input_width: int, hidden_width: int) -> None:
        super().__init__()
        # Two unidirectional LSTMs on padded input use the fused kernels. Packed sequences do not.
        self.forward_lstm = nn.LSTM(input_width, hidden_width, batch_first=True)
        self.backward_lstm = nn.LSTM(input_width, hidden_width, batch_first=True)
        self.width = 2 * hidden_width

    def forward(self, states: Tensor, word_counts: Tensor) -> Tensor:
        """Run both LSTM directions on `states` [windows, words, input width], and concatenate them.

        Returns [windows, words, width]. Padding beyond `word_counts` [windows] does not affect the
        other words.
        """
        if torch.onnx.is_in_onnx_export():
            return self._emit_onnx_operator(states, word_counts)
        positions = torch.arange(states.shape[1], device=states.device)
        reversal = ((word_counts[:, None] - 1 - positions) % states.shape[1])[..., None]
        with torch.autocast(states.device.type, enabled=False):
            forward_states, _ = self.forward_lstm(states)
            backward_states, _ = self.backward_lstm(states.take_along_dim(reversal, dim=1))
        return torch.cat([forward_states, backward_states.take_along_dim(reversal, dim=1)], dim=-1)

    def _emit_onnx_operator(self, states: Tensor, word_counts: Tensor) -> Tensor:
        """Return `forward`'s output [windows, words, width] as a bidirectional ONNX LSTM node.

        `states` is [windows, words, input width], with the unpadded lengths `word_counts`
        [windows].
        """

        def stack_directions(name: str) -> Tensor:
            """Stack the weight `name` of both LSTMs to [2, 4 * hidden, ...], in ONNX gate order."""
            weights = [getattr(self.forward_lstm, name), getattr(self.backward_lstm, name)]
            input_gate, forget_gate, cell, output_gate = torch.stack(weights).chunk(4, dim=1)
            return torch.cat([input_gate, output_gate, forget_gate, cell], dim=1)  # ONNX's order

        window_count, word_count, _ = states.shape
        output: Tensor = torch.onnx.ops.symbolic(
            "LSTM",
            (
                states.transpose(0, 1),
                stack_directions("weight_ih_l0"),
                stack_directions("weight_hh_l0"),
                torch.cat([stack_directions("bias_ih_l0"), stack_directions("bias_hh_l0")], dim=1),
                word_counts.int(),
            ),
            {"direction": "bidirectional", "hidden_size": self.width // 2},
            dtype=states.dtype,
            shape=(word_count, 2, window_count, self.width // 2),
        )
        return output.permute(2, 0, 1, 3).flatten(2)


class ConvolutionLayer(nn.Module):
    """A convolution over three words from `input_width` to `width`, followed by tanh.

    This is equation 7 of Ni and Florian (2019).
    """

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3 * input_width, width)
        self.width = width

    def forward(self, states: Tensor, word_counts: Tensor) -> Tensor:
        """Apply a three-word convolution and tanh to `states` [windows, words, input width].

        Returns [windows, words, width]. Padding beyond `word_counts` [windows] is read as zeros.
        """
        masked = states * build_padding_mask(states, word_counts)[..., None]
        padded = nn.functional.pad(masked, (0, 0, 1, 1))
        trigrams = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], -1)
        return torch.tanh(self.linear(trigrams))


class IdentityLayer(nn.Module):
    """The context layer of a model whose heads read the encoder's states of `width` directly."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, states: Tensor, word_counts: Tensor) -> Tensor:
        """Return `states` [windows, words, width]. `word_counts` [windows] is not used."""
        return states


ContextLayer = BiLSTM | ConvolutionLayer | IdentityLayer
