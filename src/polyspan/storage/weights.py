"""Serialization of trained weights, in float16 or with blockwise low-bit quantization."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

Weights = Mapping[str, NDArray[Any]]

# A quantized matrix is stored as two tensors, whose names are the matrix's with these suffixes.
_BIT_PLANES_SUFFIX, _SCALES_SUFFIX = ".planes", ".steps"
_BLOCK_SIZE = 64  # consecutive elements that share a scale
_MIN_QUANTIZED_SIZE = 50_000  # smaller matrices save little, and each of their elements counts more


def pack_weights(weights: Weights, bits: int | None = None) -> bytes:
    """Return `weights` as the content of a safetensors file, with floats in float16.

    If `bits` (at most 8) is given, large matrices are quantized to that many bits per element.
    """
    stored: dict[str, NDArray[Any]] = {}
    for name, tensor in weights.items():
        is_large_matrix = tensor.ndim == 2 and tensor.size >= _MIN_QUANTIZED_SIZE
        if bits and is_large_matrix and tensor.size % _BLOCK_SIZE == tensor.shape[1] % 8 == 0:
            planes, scales = _quantize_matrix(tensor, bits)
            stored[name + _BIT_PLANES_SUFFIX], stored[name + _SCALES_SUFFIX] = planes, scales
        else:
            stored[name] = cast_floats(tensor, np.float16)
    return save(stored)


def unpack_weights(stored: Weights) -> dict[str, NDArray[Any]]:
    """Return the weights in float32, from the tensors `stored` that `pack_weights` wrote."""
    weights = {}
    for name, tensor in stored.items():
        if name.endswith(_BIT_PLANES_SUFFIX):
            matrix_name = name.removesuffix(_BIT_PLANES_SUFFIX)
            weights[matrix_name] = _dequantize_matrix(tensor, stored[matrix_name + _SCALES_SUFFIX])
        elif not name.endswith(_SCALES_SUFFIX):
            weights[name] = cast_floats(tensor, np.float32)
    return weights


def cast_floats(tensor: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Return `tensor`, of any shape, cast to `dtype` if it has floats and otherwise unchanged."""
    return tensor.astype(dtype) if tensor.dtype.kind == "f" else tensor


def _quantize_matrix(
    matrix: NDArray[Any], bits: int
) -> tuple[NDArray[np.uint8], NDArray[np.float16]]:
    """Quantize `matrix` [rows, columns] to `bits` bits, with a scale per 64 elements.

    Returns the packed bit planes [bits, rows, columns / 8] and the scales [blocks, 1].
    """
    blocks, zero_point = matrix.reshape(-1, _BLOCK_SIZE), (2**bits - 1) / 2
    max_magnitudes = np.abs(blocks).max(axis=1, keepdims=True)
    scales = np.maximum(max_magnitudes / zero_point, 1e-7).astype(np.float16)
    codes = np.rint(blocks / scales + zero_point).clip(0, 2 * zero_point).astype(np.uint8)
    planes = [np.packbits(codes.reshape(matrix.shape) >> bit & 1, axis=1) for bit in range(bits)]
    return np.stack(planes), scales


def _dequantize_matrix(
    planes: NDArray[np.uint8], scales: NDArray[np.float16]
) -> NDArray[np.float32]:
    """Return the float32 matrix [rows, columns] that `_quantize_matrix` encoded.

    `planes` [bits, rows, columns / 8] holds its packed bits, and `scales` [blocks, 1] its scales.
    """
    codes = np.add.reduce([np.unpackbits(plane, axis=1) << bit for bit, plane in enumerate(planes)])
    blocks = codes.astype(np.float32).reshape(len(scales), -1) - (2 ** len(planes) - 1) / 2
    matrix: NDArray[np.float32] = (blocks * scales).reshape(codes.shape)
    return matrix
