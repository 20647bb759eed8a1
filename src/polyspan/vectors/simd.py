"""SIMD intrinsics on 16 float32 lanes for numba kernels. LLVM lowers them for the host CPU.

numba's loop vectorizer spends most of a 300-wide row on checks and remainder loops. Arrays are
one-dimensional, and offsets count elements.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

# Callers omit an intrinsic's first parameter, which numba's type annotations do not express.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

LANE_COUNT = 16

_LLVM_FLOAT, _LLVM_INT = ir.FloatType(), ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(_LLVM_FLOAT, LANE_COUNT)
_FAST_MATH = ("fast",)


class _SimdVectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SimdVector")


_SIMD_VECTOR = _SimdVectorType()


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)  # type: ignore[no-untyped-call]


def _emit_address(
    context: Any, builder: Any, signature: Any, arguments: Any, pointee_type: Any = _LLVM_VECTOR
) -> Any:
    """Emit a `pointee_type` pointer into the array `arguments[0]` at the offset `arguments[1]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointee_type.as_pointer())


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call of the LLVM function `name` with `arguments`, declaring it if necessary."""
    function_type = ir.FunctionType(return_type, [value.type for value in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments, **options
    )


@intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    """Return the `LANE_COUNT` elements of `array` that start at `offset` as a SIMD vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit an LLVM vector load from the array and offset in `arguments`."""
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return _SIMD_VECTOR(array, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store the SIMD `vector` in the `LANE_COUNT` elements of `array` that start at `offset`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        """Emit an LLVM store of the vector `arguments[2]` at the array and offset before it."""
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _SIMD_VECTOR), generate_code


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line of `array[offset]` for writing."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        """Emit an LLVM prefetch, for writing, of the array and offset in `arguments`."""
        address = _emit_address(context, builder, signature, arguments, ir.IntType(8))
        _emit_call(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            address,
            _LLVM_INT(1),
            _LLVM_INT(3),
            _LLVM_INT(1),
        )

    return types.void(array, types.intp), generate_code


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """Return a SIMD vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit LLVM code that copies the scalar `arguments[0]` to every lane of a vector."""
        first = builder.insert_element(_LLVM_VECTOR(None), arguments[0], _LLVM_INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LLVM_INT, LANE_COUNT)(None))

    return _SIMD_VECTOR(types.float32), generate_code


@intrinsic
def multiply_add(typing_context: Any, first: Any, second: Any, addend: Any) -> Any:
    """Return `first * second + addend` for three SIMD vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit `arguments[0] * arguments[1] + arguments[2]` on LLVM vectors, with fast math."""
        return builder.fadd(
            builder.fmul(arguments[0], arguments[1], flags=_FAST_MATH),
            arguments[2],
            flags=_FAST_MATH,
        )

    return _SIMD_VECTOR(_SIMD_VECTOR, _SIMD_VECTOR, _SIMD_VECTOR), generate_code


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of the SIMD `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit an LLVM call that sums the lanes of the vector `arguments[0]`."""
        name = f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32"
        return _emit_call(
            builder, name, _LLVM_FLOAT, _LLVM_FLOAT(0), arguments[0], fastmath=_FAST_MATH
        )

    return types.float32(_SIMD_VECTOR), generate_code


@intrinsic
def any_greater(typing_context: Any, vector: Any, bounds: Any) -> Any:
    """Return whether any lane of `vector` exceeds the same lane of `bounds`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit an LLVM test of whether `arguments[0]` exceeds `arguments[1]` in any lane."""
        mask = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_SIMD_VECTOR, _SIMD_VECTOR), generate_code
