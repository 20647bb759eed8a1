"""The task that trains language embeddings: translation pair classification (Yan et al., 2021)."""

import torch
from torch import Tensor, nn

from polyspan.nn.encoders.transformer import TransformerEncoder

_NEGATIVE_COUNT = 5  # for each true pair
_LOGIT_SCALE = 10.0


class TranslationPairClassifier(nn.Module):
    """Predicts from mean-pooled states of `encoder` whether two sentences are translations."""

    def __init__(self, encoder: TransformerEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.weight = nn.Parameter(torch.ones(encoder.width))
        self.bias = nn.Parameter(torch.tensor(0.8))
        self._distance_scale = 1.0

    def embed_sentences(self, *inputs: Tensor) -> Tensor:
        """Run the encoder on `inputs`, and return each window's mean word state [windows, width].

        `inputs` are the encoder's arguments, of which the last is the word counts [windows].
        """
        word_states: Tensor = self.encoder(*inputs)
        return word_states.sum(dim=1) / inputs[-1][:, None]  # padding pools to zeros

    def calibrate(self, first: Tensor, second: Tensor) -> None:
        """Set the divisor of distances to the mean absolute difference of mismatched sentences.

        `first` and `second` [pairs, width] embed aligned sentences. The distance between unrelated
        sentences differs between backbones.
        """
        self._distance_scale = max(float(_compute_differences(first, second)[1:].mean()), 1e-6)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return logits [1 + negatives, pairs] that `first` and `second` are translations.

        Both are embeddings [pairs, width], and a logit is linear in their absolute difference. Row
        0 scores the aligned pairs, and row i scores `second` rolled by i pairs.
        """
        distances = (_compute_differences(first, second) * self.weight).mean(dim=-1)
        return _LOGIT_SCALE * (self.bias - distances / self._distance_scale)


def _compute_differences(first: Tensor, second: Tensor) -> Tensor:
    """Return [1 + negatives, pairs, width]: row i is abs(`first` - `second` rolled by i pairs)."""
    shifts = range(1 + _NEGATIVE_COUNT)
    return torch.stack([first - second.roll(shift, 0) for shift in shifts]).abs()
