"""One digest of all that a policy's code can reach: the values that it is bound to or reads, and the user's own code.

*User code* is whatever is not installed as a library, and the policy's own package. It is followed into its helpers,
globals and classes. A library's code is only named, so that an upgrade does not change the digest.
Pickles will not do: those of equal objects differ between processes. Runs store the digest, so it must never change.
"""

import dis
import functools
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from ope_beam.policies.digests import digest, digest_of

_DEEPEST = 60
# Objects of these packages hold data. Those of other libraries may be clients or sessions, which differ in each run.
_DATA_PACKAGES = {
    *("argparse", "array", "builtins", "collections", "datetime", "decimal", "fractions", "functools", "operator"),
    *("pathlib", "re", "types", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn"),
}
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def has_own_version(model: Any) -> bool:
    """`functools.wraps` copies the version of the function within, which says nothing about the wrapper."""
    version = getattr(model, "version", None)
    return version is not None and version is not getattr(getattr(model, "__wrapped__", None), "version", None)


def package_of(value: Any) -> str:
    return (_module_name(value) or "").partition(".")[0]


def _module_name(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__
    return value.__module__ if isinstance(value, type | FunctionType | MethodType) else type(value).__module__


class ContentDigester:
    def __init__(self, package: str | None) -> None:
        self.package = package  # the policy's own, which may well be installed like a library
        self.digests: dict[int, str] = {}  # by the object's id
        self.kept_alive: list[Any] = []  # so that no other object can get one of those ids
        self.depth = 0

    def of(self, value: Any) -> str:
        if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
            return repr(value.item() if isinstance(value, np.generic) else value)
        if id(value) not in self.digests:
            self.kept_alive.append(value)
            self.digests[id(value)] = "itself"  # for an object that refers back to itself
            self.depth += 1
            parts = self._parts(value) if self.depth < _DEEPEST else None
            self.depth -= 1
            self.digests[id(value)] = digest(parts)
        return self.digests[id(value)]

    def _parts(self, value: Any) -> Any:
        """What the object consists of, with a digest in place of each object within."""
        if isinstance(value, np.ndarray):
            return self._array(value)
        if type(value) in (list, tuple):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if type(value) in (dict, MappingProxyType):
            return [(self.of(key), self.of(item)) for key, item in value.items()]  # the first match may win
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.of(value.co_consts)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self.of(value.__func__), self.of(value.__self__)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, property):
            return self.of(value.fget)
        if isinstance(value, functools.cached_property):
            return self.of(value.func)
        if inspect.ismethoddescriptor(value) and hasattr(value, "__wrapped__"):  # a cache, a static or class method
            return self.of(value.__wrapped__)
        if hasattr(type(value), "__dlpack__") and hasattr(value, "shape"):  # a tensor, whose pickle holds an address
            return self._array(np.array(value.tolist()))
        return self._object(value)

    def _items(self, mapping: Mapping[Any, Any]) -> list[tuple[str, str]]:
        """For a mapping whose order means nothing."""
        by_key = {self.of(key): item for key, item in mapping.items()}
        return [(key, self.of(by_key[key])) for key in sorted(by_key)]

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.names:  # the padding between fields holds anything
            return [self.of(array[name]) for name in array.dtype.names]
        if array.dtype.hasobject:
            return self.of(array.tolist())
        return array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()

    def _is_user_code(self, value: Any) -> bool:
        package = package_of(value)
        if package in _DATA_PACKAGES or package in sys.stdlib_module_names:
            return False
        module = sys.modules.get(_module_name(value) or "")
        path = getattr(module, "__file__", None) or ""
        return package == self.package or not path.startswith(_LIBRARY_FOLDERS)

    def _function(self, function: FunctionType) -> Any:
        if has_own_version(function):
            return digest_of(function)
        closure = self._items(_closure(function))
        if not self._is_user_code(function):
            return function.__module__, function.__qualname__, closure
        defaults = self.of(function.__defaults__), self.of(function.__kwdefaults__)
        source = self._source(function.__code__)
        attributes = self.of(vars(function))
        return source, closure, defaults, attributes, self._items(self._globals(function))

    def _source(self, code: CodeType) -> str:
        """Bytecode changes with Python's version, so it only serves where there is no source of the code alone."""
        if code.co_name == "<lambda>":
            return self.of(code)
        try:
            return inspect.getsource(code)
        except OSError:
            return self.of(code)

    def _globals(self, function: FunctionType) -> dict[str, Any]:
        """Those that it reads, and what it may read of the user's own modules. One that it assigns is working state."""
        code = function.__code__
        read = _names(code, "LOAD_GLOBAL") - _names(code, "STORE_GLOBAL")
        values = {name: value for name, value in function.__globals__.items() if name in read}
        attributes = _names(code, "LOAD_ATTR", "LOAD_METHOD")
        for name, value in list(values.items()):
            values |= self._members(name, value, attributes)
        return {name: value for name, value in values.items() if self._is_stable(value)}

    def _members(self, path: str, module: Any, attributes: set[str]) -> dict[str, Any]:
        """If this is a user's module: its members with these names, by dotted path, and those of its submodules."""
        if not isinstance(module, ModuleType) or not self._is_user_code(module):
            return {}
        members = {}
        for name in attributes & vars(module).keys():
            member = vars(module)[name]
            members[f"{path}.{name}"] = member
            members |= self._members(f"{path}.{name}", member, attributes - {name})
        return members

    def _is_stable(self, value: Any) -> bool:
        """Whether it is code or data, and not a library's client or session."""
        is_code = isinstance(value, type | FunctionType)
        return is_code or package_of(value) in _DATA_PACKAGES or self._is_user_code(value)

    def _class(self, cls: type) -> Any:
        if not self._is_user_code(cls):
            return cls.__qualname__
        # Special names are Python's own bookkeeping, or are generated from the rest.
        members = {name: member for name, member in vars(cls).items() if name == "__call__" or not name.endswith("__")}
        return cls.__qualname__, self._items(members), self.of(cls.__bases__)

    def _object(self, value: Any) -> Any:
        """By what pickle would store of it."""
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # a lock, a connection, or an object that holds one
            return self.of(type(value)), self.of(getattr(value, "__dict__", None))
        if isinstance(recipe, str):
            return recipe
        return [self.of(list(part) if isinstance(part, Iterator) else part) for part in recipe]


def _closure(function: FunctionType) -> dict[str, Any]:
    """Without the variables that it assigns, which are working state."""
    assigned = _names(function.__code__, "STORE_DEREF")
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        if name not in assigned and cell != CellType():  # that is, unless it has no value yet
            variables[name] = cell.cell_contents
    return variables


def _names(code: CodeType, *operations: str) -> set[str]:
    """The names that these operations take in the code, or in the functions within it."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names(constant, *operations)
    return names
