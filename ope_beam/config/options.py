"""How a setting is declared and checked.

A setting is a field of a dataclass, with `option(...)` as its metadata. That one declaration gives the field of
`Config`, the flag, the YAML key, the JSON schema and the row of docs/settings.md.
"""

import dataclasses
import os
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from ope_beam.errors import InputError

Positive = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class _HashableDict(dict[str, Any]):
    """A dataclass takes only a hashable default. This one is never changed: each instance gets a plain copy."""

    def __hash__(self) -> int:  # type: ignore[override]
        return 0


NO_ENTRIES: Mapping[str, Any] = _HashableDict()


def option(
    help: str,
    metavar: str | tuple[str, ...] | None = None,
    flag: str | None = None,
    affects_sums: bool = True,
    checked_as: Any = None,
    separator: str | None = None,
) -> dict[str, Any]:
    """The metadata of a setting's field.

    Args:
        help: What it means.
        metavar: What stands for its value in the help; a tuple if the flag takes several.
        flag: The flag, if it is not the field's name with dashes.
        affects_sums: Whether runs must agree on it to be merged.
        checked_as: A looser type to check values against, for a setting that may hold tables or code.
        separator: For a list that is written as one text, what stands between its items.
    """
    return {
        "help": help,
        "metavar": metavar,
        "flag": flag,
        "affects_sums": affects_sums,
        "checked_as": checked_as,
        "separator": separator,
    }


def flag_of(field: dataclasses.Field[Any]) -> str:
    return field.metadata["flag"] or "--" + field.name.replace("_", "-")


def usage_of(field: dataclasses.Field[Any]) -> str:
    """The flag with what stands for its values: `--starts-in FROM TO`."""
    metavar = field.metadata["metavar"] or ()
    values = [metavar] if isinstance(metavar, str) else metavar
    return " ".join([flag_of(field), *values])


def checked_type(field: dataclasses.Field[Any]) -> Any:
    return field.metadata["checked_as"] or field.type


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A group of settings, whose docstring is its title. Values are converted to the declared types, then checked."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            converted = _converted(field, getattr(self, field.name))
            object.__setattr__(self, field.name, converted)
        self.check()

    def check(self) -> None:
        """Refuses combinations that make no sense. Each group calls `super().check()`."""


def _converted(field: dataclasses.Field[Any], value: Any) -> Any:
    """Flags give text, so '0.9' becomes 0.9. A single value may stand for a list of one."""
    declared = checked_type(field)
    value = _as_builtins(value)
    if field.metadata["separator"] and isinstance(value, str):
        value = value.split(field.metadata["separator"])
    if typing.get_origin(declared) is Sequence and isinstance(value, str | int | float):
        value = [value]
    try:
        return msgspec.convert(value, declared, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error)
    try:
        return msgspec.convert(_as_floats(value), declared, strict=False)
    except ValueError, TypeError:
        raise InputError(f"{flag_of(field)} (key {field.name}) cannot be {value!r}. {problem}.") from None


def _as_floats(value: Any) -> float | list[float]:
    """msgspec reads numbers as JSON spells them. Python also reads .5 and +2."""
    if isinstance(value, list):
        return [float(item) for item in value]
    return float(str(value))


def _as_builtins(value: Any) -> Any:
    """With paths as text, tuples as lists, and numpy's values as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _as_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_builtins(item) for item in value]
    if type(value).__module__ == "numpy":
        return value.tolist()
    return value
