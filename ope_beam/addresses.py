"""What a kernel can do with an address in memory, such as an array's `ctypes.data`. None of it works outside kernels.

These are numba's *intrinsics*: each takes its arguments' types, and gives a signature and what generates the code.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


@_intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """C's memcpy, between two addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], itemsize=1)

    return numba.void(numba.intp, numba.intp, numba.intp), generate


@_intrinsic
def floats_at(_: Any, address: Any) -> Any:
    """A pointer to the floats at an address. It lets one kernel take any number of arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float64)(numba.intp), generate


@_intrinsic
def word_at(_: Any, address: Any) -> Any:
    """The eight bytes at any address, as one number. numba runs only on little-endian machines."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()), align=1)

    return numba.uint64(numba.intp), generate


@_intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Asks the processor to fetch memory that will soon be written. Any address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        for_writing, nearest_cache, of_data = map(cgutils.int32_t, (1, 3, 1))
        call = [pointer, for_writing, nearest_cache, of_data]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in call])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), call)

    return numba.void(numba.intp), generate
