"""The numba kernel for CBOW with negative sampling. Threads update the weights without locks."""

import numpy as np
from numpy.typing import NDArray

from polyspan.vectors.jit import jit_inline, jit_kernel
from polyspan.vectors.simd import (
    LANE_COUNT,
    broadcast,
    load_vector,
    multiply_add,
    prefetch,
    reduce_sum,
    store_vector,
)

FloatArray = NDArray[np.float32]
IntArray = NDArray[np.int32]

SENTENCE_BREAK = -1
NEGATIVE_SHARING = 2
"""This many adjacent words share negative samples, whose rows are then in the CPU cache."""

_PREFETCH_DISTANCE = 2


@jit_kernel
def train_chunk(
    word_indices: IntArray,
    window_sizes: IntArray,
    negatives: IntArray,
    inputs: FloatArray,
    outputs: FloatArray,
    width: int,
    window: int,
    positional: bool,
    learning_rate: float,
) -> None:
    """Run one SGD pass over `word_indices` [positions], updating `inputs` and `outputs` in place.

    `word_indices` are vocabulary rows or `SENTENCE_BREAK`, which must fill the first position and
    the last `window + NEGATIVE_SHARING + _PREFETCH_DISTANCE`. `window_sizes` [positions] is the
    context size on each side, at most `window`. A position's negative samples are row `position //
    NEGATIVE_SHARING` of `negatives` [groups, samples].

    `inputs` and `outputs` are flattened [vocabulary, `width`] matrices. If `positional`, `inputs`
    is [vocabulary, 1 + 2 * window, width], and a context word's vector is the sum of a shared row
    and a position-specific row, which alone would receive too few updates.
    """
    matrix_count = 1 + 2 * window * positional
    scratch = np.zeros(2 * width + LANE_COUNT, np.float32)
    hidden_offset = (-scratch.ctypes.data // 4) % LANE_COUNT  # aligned to a cache line
    error_offset = hidden_offset + width
    context_offsets, context_weights = (
        np.empty(4 * window, np.int64),
        np.empty(4 * window, np.float32),
    )
    target_offsets = np.empty(1 + negatives.shape[1], np.int64)
    gradients = np.empty(len(target_offsets), np.float32)

    for position in range(1, len(word_indices) - window - NEGATIVE_SHARING - _PREFETCH_DISTANCE):
        word = word_indices[position]
        if word == SENTENCE_BREAK:
            continue
        context_count = 0
        for side in (-1, 1):
            for distance in range(1, window_sizes[position] + 1):
                neighbor = word_indices[position + side * distance]
                if neighbor == SENTENCE_BREAK:
                    break
                context_offsets[context_count] = neighbor * matrix_count * width
                context_weights[context_count] = 1 / distance if positional else 1
                context_count += 1
                if positional:
                    # This order accesses a word's rows sequentially as the window slides.
                    matrix_index = window - side * distance + (side > 0)
                    context_offsets[context_count] = (
                        context_offsets[context_count - 1] + matrix_index * width
                    )
                    context_weights[context_count] = 1 / distance
                    context_count += 1
        if context_count == 0:
            continue
        target_offsets[0], target_count = word * width, 1
        for negative in negatives[position // NEGATIVE_SHARING]:
            if negative != word:
                target_offsets[target_count] = negative * width
                target_count += 1

        # As in word2vec, standard CBOW averages the context but does not divide the gradient.
        context_scale = 1 if positional else 1 / context_count
        next_input_offset = max(word_indices[position + window + 1], 0) * matrix_count * width
        next_output_offset = max(word_indices[position + _PREFETCH_DISTANCE], 0) * width
        for column in range(0, width, LANE_COUNT):
            accumulator = broadcast(0)
            for index in range(context_count):
                row = load_vector(inputs, context_offsets[index] + column)
                accumulator = multiply_add(broadcast(context_weights[index]), row, accumulator)
            store_vector(
                scratch,
                hidden_offset + column,
                multiply_add(broadcast(context_scale), accumulator, broadcast(0)),
            )
            prefetch(inputs, next_input_offset + column)
            prefetch(outputs, next_output_offset + column)

        for index in range(target_count):
            gradients[index] = _compute_dot_product(
                scratch, hidden_offset, outputs, target_offsets[index], width
            )
        for index in range(target_count):
            gradients[index] = learning_rate * ((index == 0) - _compute_sigmoid(gradients[index]))

        next_negatives = negatives[position // NEGATIVE_SHARING + 1]
        for index in range(position % NEGATIVE_SHARING, len(next_negatives), NEGATIVE_SHARING):
            for column in range(0, width, LANE_COUNT):
                prefetch(outputs, next_negatives[index] * width + column)
        for column in range(0, width, LANE_COUNT):
            hidden_vector, accumulator = load_vector(scratch, hidden_offset + column), broadcast(0)
            for index in range(target_count):
                gradient = broadcast(gradients[index])
                row = load_vector(outputs, target_offsets[index] + column)
                accumulator = multiply_add(gradient, row, accumulator)
                store_vector(
                    outputs,
                    target_offsets[index] + column,
                    multiply_add(gradient, hidden_vector, row),
                )
            store_vector(scratch, error_offset + column, accumulator)
        for index in range(context_count):
            weight, offset = broadcast(context_weights[index]), context_offsets[index]
            for column in range(0, width, LANE_COUNT):
                error_vector = load_vector(scratch, error_offset + column)
                store_vector(
                    inputs,
                    offset + column,
                    multiply_add(weight, error_vector, load_vector(inputs, offset + column)),
                )
                if positional and index % 2:
                    prefetch(inputs, offset + width + column)


@jit_inline
def _compute_dot_product(
    first: FloatArray, first_offset: int, second: FloatArray, second_offset: int, width: int
) -> float:
    """Return the dot product of `width` elements of `first` and `second`, from their offsets."""
    accumulator = broadcast(0)
    for column in range(0, width, LANE_COUNT):
        accumulator = multiply_add(
            load_vector(first, first_offset + column),
            load_vector(second, second_offset + column),
            accumulator,
        )
    result: float = reduce_sum(accumulator)
    return result


@jit_inline
def _compute_sigmoid(score: float) -> float:
    result: float = 1 / (1 + np.exp(np.float32(-score)))
    return result
