"""The fields of a JSON Lines or Avro file, as its first records show them, and a guard against a *late* one.

A late field first shows after those records. Earlier batches have gone on without it, so if it would fill a role
(a reward, a policy's probability, a user's id), the run stops.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from ope_beam.errors import InputError, listing
from ope_beam.io.formats import records
from ope_beam.io.formats.base import ReadSettings, Wanted
from ope_beam.values import nesting

_REMEDY = "Write it in the file's first record too, as null if it has no value there."


class RecordFields:
    """`kinds` and `paths` are those of the fields to read. `schema` has all that the first records show."""

    def __init__(
        self, schema: pa.Schema, wanted: Wanted, settings: ReadSettings, path: str, saw_all: bool = True
    ) -> None:
        """`saw_all` says that the schema lacks no top-level field."""
        self.schema = schema
        self.wanted = wanted
        self.path = path
        try:
            self.kinds = wanted(nesting.names(schema))
        except InputError as error:
            if saw_all:
                raise
            raise InputError(f"{error}\nDoes a field first show late in the file? {_REMEDY}") from None
        self.paths = nesting.located(schema, self.kinds)
        # Only a wildcard gives a role to a nested field that no setting names.
        self.watches_nested = settings.maps_wildcard
        self._seen = dict.fromkeys(nesting.paths(schema))  # a set that keeps its order

    def require_no_late_role(self, batch: Sequence[dict[str, Any]]) -> None:
        late = self._late_paths(batch)
        if not late:
            return
        self._seen |= dict.fromkeys(late)
        try:
            kinds = self.wanted([nesting.dotted(path) for path in self._seen])
        except InputError as error:
            raise self._refusal([nesting.dotted(path) for path in late], f"With it: {error}") from None
        # A policy given as code gets every field (as "any"), and fails by itself if it misses one.
        needed = [name for name, kind in kinds.items() if name not in self.kinds and kind != "any"]
        if needed:
            raise self._refusal(needed, "To ignore its role, give --column ROLE=.")

    def _late_paths(self, batch: Sequence[dict[str, Any]]) -> list[nesting.Path]:
        if self.watches_nested:
            return [path for path in nesting.paths(records.schema_of(batch)) if path not in self._seen]
        known_keys = {path[0] for path in self._seen}
        keys: set[str] = set().union(*batch)
        return [(key,) for key in sorted(keys - known_keys)]

    def _refusal(self, names: list[str], advice: str) -> InputError:
        return InputError(
            f"{self.path}: the field {listing(names)} has a role, but the first records lack it. {_REMEDY} {advice}"
        )

    def record_type(self) -> Any:
        """A type with which msgspec fails on any late field, and decodes none of the values."""
        if self.watches_nested:
            return _struct_type(list(self._seen))
        return _struct_type([path[:1] for path in self._seen])


def _struct_type(paths: list[nesting.Path]) -> Any:
    paths_below: dict[str, list[nesting.Path]] = {}
    for path in paths:
        inner_paths = paths_below.setdefault(path[0], [])
        if len(path) > 1:
            inner_paths.append(path[1:])
    members = []
    key_of_member = {}  # a JSON key need not be a name in Python
    for index, (key, inner_paths) in enumerate(paths_below.items()):
        member_type: Any = msgspec.Raw
        if inner_paths:
            inner = _struct_type(inner_paths)
            member_type = inner | list[inner] | None  # type: ignore[valid-type]
        member = f"field_{index}"
        members.append((member, member_type, None))
        key_of_member[member] = key
    return msgspec.defstruct("Record", members, rename=key_of_member, forbid_unknown_fields=True, gc=False)
