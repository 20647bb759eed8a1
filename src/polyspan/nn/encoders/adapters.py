"""Bottleneck adapters, with fixed weights or weights generated from a language embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Adapter(nn.Module):
    """A residual bottleneck of `bottleneck_width` on states of `width` (Houlsby et al., 2019).

    It is initialized as the identity function.
    """

    def __init__(self, width: int, bottleneck_width: int) -> None:
        super().__init__()
        self.down: nn.Linear | GeneratedLinear = nn.Linear(width, bottleneck_width)
        self.up: nn.Linear | GeneratedLinear = nn.Linear(bottleneck_width, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, states: Tensor) -> Tensor:
        """Return `states + up(gelu(down(states)))`, for `states` [..., width]."""
        residual: Tensor = self.up(nn.functional.gelu(self.down(states)))
        return states + residual


class GeneratedLinear(nn.Module):
    """A linear layer whose weights are a linear function of a language embedding.

    This is equation 8 of Yan et al. (2021). It has one basis matrix for each of the embedding's
    `embedding_width` dimensions, and their initial mean is the layer `initial`.
    """

    def __init__(self, initial: nn.Linear, embedding_width: int) -> None:
        super().__init__()

        def build_basis(mean: Tensor) -> nn.Parameter:
            """Return [embedding width, *mean.shape]: noisy copies of `mean` that average to it."""
            # Equal basis matrices would give every dimension of an embedding the same gradient.
            noise = torch.randn(embedding_width, *mean.shape) * mean.std()
            return nn.Parameter((mean + noise - noise.mean(dim=0)).detach())

        self.weight, self.bias = build_basis(initial.weight), build_basis(initial.bias)
        self._generated: Sequence[Tensor] = ()

    def generate_weights(self, embedding: Tensor) -> None:
        """Set the weight and bias that `forward` uses to a weighted sum of their bases.

        `embedding` [embedding width] holds the coefficients.
        """
        bases = self.weight, self.bias
        self._generated = [torch.tensordot(embedding, basis, 1) for basis in bases]

    def forward(self, states: Tensor) -> Tensor:
        """Apply the most recently generated weight and bias to `states` [..., input width]."""
        return nn.functional.linear(states, *self._generated)


class AdapterGenerator(nn.Module):
    """The embeddings of `language_count` languages, each of `width`, that generate `adapters`.

    The constructor replaces the linear layers of `adapters` with generated ones.
    """

    def __init__(self, adapters: Sequence[Adapter], language_count: int, width: int) -> None:
        super().__init__()
        # All languages start with the same adapters. Only training on parallel text unfreezes them.
        initial = torch.full([language_count, width], 1 / width)
        self.embeddings = nn.Parameter(initial, requires_grad=False)
        self._adapters = list(adapters)
        for adapter in adapters:
            assert isinstance(adapter.down, nn.Linear) and isinstance(adapter.up, nn.Linear)
            adapter.down = GeneratedLinear(adapter.down, width)
            adapter.up = GeneratedLinear(adapter.up, width)

    def normalize_embeddings(self) -> Tensor:
        """Return the embeddings [languages, width], each shifted so that it sums to 1.

        Without this constraint they learn little more than a scale for each language.
        """
        excess = self.embeddings.sum(dim=1, keepdim=True) - 1
        return self.embeddings - excess / self.embeddings.shape[1]

    def select_languages(self, language_indices: Sequence[int]) -> None:
        """Generate every adapter from the mean of the embeddings at `language_indices`."""
        embeddings = (
            self.normalize_embeddings() if self.embeddings.requires_grad else self.embeddings
        )
        embedding = embeddings[list(language_indices)].mean(dim=0)
        for adapter in self._adapters:
            for layer in (adapter.down, adapter.up):
                assert isinstance(layer, GeneratedLinear)
                layer.generate_weights(embedding)

    def detach_adapters(self) -> None:
        """Replace the generated layers with untrained `nn.Linear` layers, for export.

        A graph takes its weights as inputs, so one graph then serves every language.
        """
        for adapter in self._adapters:
            bottleneck_width, width = adapter.down.weight.shape[1:]
            replacement = Adapter(width, bottleneck_width)
            adapter.down, adapter.up = replacement.down, replacement.up
