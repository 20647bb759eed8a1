"""Low-bit quantization of stored weights."""

import numpy as np
import pytest
from safetensors.numpy import load

from polyspan.storage.weights import pack_weights, unpack_weights


@pytest.mark.parametrize("bits", [4, 6, 8])
def test_quantization_error_is_within_half_a_step(bits):
    rng = np.random.default_rng(0)
    large = (rng.normal(size=(256, 200)) * rng.lognormal(size=(256, 1))).astype(np.float32)
    large[:8] = 0
    weights = {"large": large, "small": np.eye(3, dtype=np.float32), "ids": np.arange(4)}
    packed = pack_weights(weights, bits)
    restored = unpack_weights(load(packed))
    assert {name: (weight.dtype, weight.shape) for name, weight in restored.items()} == {
        name: (weight.dtype, weight.shape) for name, weight in weights.items()
    }
    assert (restored["small"] == np.eye(3)).all()
    errors = np.abs(restored["large"] - large).reshape(-1, 64).max(axis=1)
    assert (errors <= 1.1 * np.abs(large).reshape(-1, 64).max(axis=1) / (2**bits - 1) + 1e-6).all()
    assert len(packed) < large.size * (bits + 0.4) / 8
