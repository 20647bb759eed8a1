"""Fast parsing and formatting of decimal floats, which dominate the I/O time of text vectors."""

import numpy as np
from numpy.typing import NDArray

from polyspan.vectors.jit import jit_kernel

ByteArray = NDArray[np.uint8]

_TAB, _LINE_FEED, _RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\t\n\r +-.09e"
_POWERS_OF_TEN = 10.0 ** np.arange(-80, 81)
_SIGNIFICANT_DIGITS = 6  # of the largest magnitude in a row


@jit_kernel
def parse_rows(
    data: ByteArray, matrix: NDArray[np.float32], end_offsets: NDArray[np.int64]
) -> None:
    """Parse lines of a word and its values from `data` [bytes] into `matrix` [lines, width].

    `data` must end in a line feed. `end_offsets` [lines, 2] receives the end offset of each line's
    word, or -1 if the line could not be parsed, and the end offset of the line.
    """
    offset, width = 0, matrix.shape[1]
    for row in range(len(end_offsets)):
        while data[offset] != _SPACE and data[offset] != _TAB and data[offset] != _LINE_FEED:
            offset += 1
        word_end, column = offset, 0
        while True:
            while data[offset] == _SPACE or data[offset] == _TAB or data[offset] == _RETURN:
                offset += 1
            if data[offset] == _LINE_FEED or column == width:
                break
            is_negative = data[offset] == _MINUS
            offset += is_negative
            start, value, exponent = offset, 0, 0
            while _ZERO <= data[offset] <= _NINE:
                value, offset = 10 * value + (data[offset] - _ZERO), offset + 1
            if data[offset] == _POINT:
                offset += 1
                while _ZERO <= data[offset] <= _NINE:
                    if value < 10**17:
                        value, exponent = 10 * value + (data[offset] - _ZERO), exponent - 1
                    offset += 1
            is_number = offset > start + (data[start] == _POINT) and (
                exponent < 0 or offset - start < 18
            )
            if data[offset] | 32 == _E and is_number:
                sign, power = -1 if data[offset + 1] == _MINUS else 1, 0
                offset += 2 if data[offset + 1] == _MINUS or data[offset + 1] == _PLUS else 1
                is_number = _ZERO <= data[offset] <= _NINE
                while _ZERO <= data[offset] <= _NINE and power < 999:
                    power, offset = 10 * power + (data[offset] - _ZERO), offset + 1
                exponent += sign * power
            if not is_number or data[offset] > _SPACE or not -80 <= exponent <= 18:
                column = -1
                break
            matrix[row, column] = (1 - 2 * is_negative) * value * _POWERS_OF_TEN[exponent + 80]
            column += 1
        end_offsets[row, 0] = word_end if column == width and data[offset] == _LINE_FEED else -1
        while data[offset] != _LINE_FEED:
            offset += 1
        end_offsets[row, 1] = offset
        offset += 1


def format_rows(matrix: NDArray[np.float32]) -> list[bytes]:
    """Return each row of `matrix` [rows, width] as ASCII decimals, each preceded by a space."""
    max_magnitudes = np.abs(matrix).max(axis=1).clip(1e-12, None).astype(np.float64)
    if max_magnitudes.max() >= 1e12:
        return ["".join(f" {value:.7g}" for value in row).encode() for row in matrix.tolist()]
    decimal_counts = np.maximum(
        _SIGNIFICANT_DIGITS - np.ceil(np.log10(max_magnitudes)).astype(np.int64), 1
    )
    buffer = np.empty(matrix.size * 24, np.uint8)
    return buffer[: _write_decimals(matrix, decimal_counts, buffer) - 1].tobytes().split(b"\n")


@jit_kernel
def _write_decimals(
    matrix: NDArray[np.float32], decimal_counts: NDArray[np.int64], buffer: ByteArray
) -> int:
    """Write `matrix` [rows, width] to `buffer` [bytes] as lines, and return the byte count.

    `decimal_counts` [rows] is the number of decimal places in each row.
    """
    offset = 0
    for row in range(len(matrix)):
        for value in matrix[row]:
            digits = int(abs(value) * _POWERS_OF_TEN[80 + decimal_counts[row]] + 0.5)
            buffer[offset], buffer[offset + 1] = _SPACE, _MINUS
            offset += 1 + (value < 0)
            digit_count = decimal_counts[row] + 1
            while digits >= _POWERS_OF_TEN[80 + digit_count]:
                digit_count += 1
            for digit_index in range(digit_count + 1):
                if digit_index == decimal_counts[row]:
                    buffer[offset + digit_count - digit_index] = _POINT
                else:
                    buffer[offset + digit_count - digit_index], digits = (
                        _ZERO + digits % 10,
                        digits // 10,
                    )
            offset += digit_count + 1
        buffer[offset] = _LINE_FEED
        offset += 1
    return offset
