"""Scaled dot-product attention and masks for padded batches."""

import torch
from torch import Tensor, nn


def build_padding_mask(states: Tensor, lengths: Tensor) -> Tensor:
    """Return [windows, positions]: false where `states` [windows, positions, width] is padded.

    `lengths` [windows] counts each window's positions without padding.
    """
    return torch.arange(states.shape[1], device=states.device) < lengths[:, None]


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None = None
) -> Tensor:
    """Return scaled dot-product attention as [windows, positions, heads, width].

    `query`, `key` and `value` are [windows, heads, positions, width], and `mask` broadcasts to
    [windows, heads, positions, positions]. `scale` defaults to 1 / sqrt(width). On a CPU it runs in
    float32, because the bfloat16 kernel is several times slower.
    """
    with torch.autocast("cpu", enabled=False):
        if query.device.type == "cpu":
            query, key, value = query.float(), key.float(), value.float()
        attended = nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    return attended.transpose(1, 2)
