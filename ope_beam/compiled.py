"""Compiles the loops that numpy cannot do in one pass. They run without the interpreter's lock.

A kernel checks no index, so its caller must. It is compiled once for each combination of its arguments' types, and a
read-only array is a type of its own: `as_input` keeps the combinations to one.
"""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import caching
from numpy.typing import ArrayLike, DTypeLike

from ope_beam.arrays import Array

Index = Any  # within a kernel: an integer of any type
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _hash_package_source() -> bytes:
    """A kernel's machine code includes functions and constants of other modules, so any module can outdate it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


class _PackageSourceStamp:
    def get_source_stamp(self) -> bytes:
        return _hash_package_source()


class _ConfiguredLocator(_PackageSourceStamp, caching.UserProvidedCacheLocator):
    """`NUMBA_CACHE_DIR`, if it is set."""


class _UserCacheLocator(_PackageSourceStamp, caching.UserWideCacheLocator):
    """The user's cache directory."""


class _CacheOutsidePackage(caching.CompileResultCacheImpl):
    """numba prefers the package's directory, where files outlive `pip uninstall` and shadow the next install."""

    _locator_classes = [_ConfiguredLocator, _UserCacheLocator]  # noqa: RUF012


class _MachineCode(caching.FunctionCache):
    """It only saves time, so neither a damaged file nor a full disk may stop a run."""

    _impl_class = _CacheOutsidePackage

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Division by zero gives infinity or NaN, as in numpy. The machine code is kept on disk for the next process."""
    compiled = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        compiled._cache = _MachineCode(function)  # as `cache=True` does with numba's own class
    return cast(Function, compiled)


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose sums may be taken in any order, which lets it use vector instructions."""
    return kernel(function, fastmath={"reassoc", "contract"})


def comparing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """The same for minima and maxima. With a NaN among the values, they are any number."""
    return kernel(function, fastmath={"nnan", "nsz"})


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of other kernels. Each call is compiled in place, so that a constant argument is one in its loops.

    It cannot make arrays. In return it counts no references to them, which would cost more than a row's work.
    """
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def as_input(values: ArrayLike, dtype: DTypeLike = float) -> Array:
    """A read-only, contiguous view. It is a copy only if it must be."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
