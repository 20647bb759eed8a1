"""Decorators for numba compilation. Importing this module requires the `vectors` extra."""

from collections.abc import Callable
from typing import Any, cast

from polyspan.core.errors import require_extra

require_extra("vectors", "numba", "threadpoolctl")

import numba  # noqa: E402


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with a disk cache. It releases the GIL, so threads run it in parallel."""
    return cast(Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to be inlined into the kernels that call it."""
    return cast(Function, numba.njit(function, inline="always", error_model="numpy"))
