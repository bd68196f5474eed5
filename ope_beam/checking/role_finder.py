"""Looks up columns for roles among one file's names, and records them in a `Roles`.

A role is played by the column that --column maps to it, or else by the column of its own name. An empty mapping
ignores the role. A `key` is the name under which `Roles` holds the column, and by default that of the role.
"""

import re
from collections.abc import Mapping, Sequence

from ope_beam.checking.roles import Roles
from ope_beam.errors import InputError, listing, suggestion
from ope_beam.values.columns import Kind
from ope_beam.values.names import column_named, its_columns, plain_name
from ope_beam.values.roles import PER_POLICY, ROLES

_POLICY_ROLE_PREFIXES = tuple(f"{role}_" for role in PER_POLICY)
_GIVES_WAY = {("id", "label"), ("feature", "number"), ("feature", "time")}  # an earlier kind, to a later one


class RoleFinder:
    def __init__(self, names: Sequence[str], mapping: Mapping[str, str], source: str) -> None:
        """`names` are the columns of the file `source`, and `mapping` is --column."""
        self.names = names
        self.source = source
        self.roles = Roles()
        self.mapping: dict[str, str] = {}  # with each wildcard replaced by what it matches
        for role, name in mapping.items():
            _require_known(role)
            self.mapping |= self._matches(role, name) if "*" in role else {role: name}
        # A column that the user gave one role does not also take the role of its own name.
        mapped_names = {plain_name(name) for name in self.mapping.values()}
        self.unmapped_names = [name for name in names if plain_name(name) not in mapped_names]

    def optional(self, role: str, key: str | None = None) -> bool:
        """Returns whether the file has a column for one of `ROLES`."""
        key = key or role
        kind = ROLES[role].kind
        if role not in self.mapping:
            column = column_named(role, self.unmapped_names, self.source)
            if column is None and kind == "id":
                column = self._field_of_struct(role)
            if column is not None:
                self.use(key, column, kind)
        elif self.mapping[role]:
            self.named(key, self.mapping[role], kind, "--column")
        return key in self.roles.columns

    def required(self, role: str, remedy: str = "", key: str | None = None) -> None:
        """As `optional`, but refuses a file without the column."""
        if not self.optional(role, key):
            raise self.missing(f"for the role {role!r}", f"Map one with --column {role}=NAME. {remedy}".strip())

    def named(self, key: str, name: str, kind: Kind, flag: str) -> None:
        """Uses the column `name`, which the setting `flag` asks for."""
        column = column_named(name, self.names, self.source)
        if column is None:
            remedy = suggestion(name, self.names).strip() or "Check it."
            raise self.missing(f"{name!r}, which {flag} names", remedy)
        self.use(key, column, kind)
        if flag != "--column":
            self.roles.flags[key] = flag

    def use(self, key: str, column: str, kind: Kind) -> None:
        self.roles.columns[key] = column
        # A column with several roles is read in the way that loses least; the checks convert it.
        earlier_kind = self.roles.kinds.get(column)
        if earlier_kind in (None, "any") or (earlier_kind, kind) in _GIVES_WAY:
            self.roles.kinds[column] = kind

    def missing(self, what: str, remedy: str) -> InputError:
        return InputError(f"{self.source} has no column {what}. {remedy} {its_columns(self.names)}")

    def _matches(self, role: str, name: str) -> dict[str, str]:
        """For q_*=value_* and a column value_a, gives {"q_a": "value_a"}."""
        mapping = {}
        if "*" in name:
            pattern = re.compile(re.escape(name).replace(r"\*", "(.+)", 1))
            matches = filter(None, map(pattern.fullmatch, self.names))
            mapping = {role.replace("*", match[1]): match[0] for match in matches}
        if not mapping:
            raise self.missing(f"that matches {name!r}", f"--column {role}={name} needs a * on both sides.")
        return mapping

    def _field_of_struct(self, role: str) -> str | None:
        """An id may come wrapped, as in {"$oid": "..."}."""
        prefix = plain_name(role) + "."
        fields = [name for name in self.unmapped_names if plain_name(name).startswith(prefix)]
        if len(fields) > 1:
            raise InputError(
                f"In {self.source}, {role} has the fields {listing(fields)}. Pick one with --column {role}=NAME, "
                f"or ignore them with --column {role}=."
            )
        return fields[0] if fields else None


def _require_known(role: str) -> None:
    if role not in ROLES and not role.startswith(_POLICY_ROLE_PREFIXES):
        raise InputError(
            f"In --column, {role!r} names no role.{suggestion(role, ROLES)} The roles are {listing(ROLES)}."
        )
