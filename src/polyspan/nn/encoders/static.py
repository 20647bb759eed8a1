"""An encoder of frozen word vectors, used instead of a transformer (Ni and Florian, 2019)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class StaticEncoder(nn.Module):
    """An encoder whose word states are the vectors of `width` that `look_up_vectors` gives for ids.

    In training it adds Gaussian noise of `noise_scale` times each vector's standard deviation,
    because a mapped vector only approximates the vector of its translation.
    """

    def __init__(
        self, look_up_vectors: Callable[[Any], Any], width: int, noise_scale: float
    ) -> None:
        super().__init__()
        self._look_up_vectors = look_up_vectors
        self.width = self.input_width = width
        self._noise_scale = noise_scale

    def select_language(self, language: str | None) -> None:
        """Ignore `language`, because a word's id already identifies its language's table."""

    def embed_pieces(self, ids: Tensor) -> Tensor:
        """Return the word vectors [windows, words, width] of `ids` [windows, words]."""
        return torch.from_numpy(self._look_up_vectors(ids.numpy(force=True))).to(ids.device)

    def forward(
        self, vectors: Tensor, piece_counts: Tensor, pooling: Tensor, word_counts: Tensor
    ) -> Tensor:
        """Return `vectors` [windows, words, width], with noise in training.

        Each word is a single piece, so `piece_counts`, `pooling` and `word_counts` are not used.
        """
        if self.training and self._noise_scale:
            scale = self._noise_scale * vectors.std(-1, keepdim=True)
            return vectors + scale * torch.randn_like(vectors)
        return vectors
