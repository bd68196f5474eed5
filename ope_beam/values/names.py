"""Columns' names as people spell them."""

from collections.abc import Sequence

from ope_beam.errors import InputError, listing

_LISTED_COLUMNS = 60


def column_named(name: str, names: Sequence[str], source: str) -> str | None:
    """The column with this name, or else the one that differs from it only in case, spaces and underscores.

    `source` names the file or table, for the message if there are several.
    """
    matches = [column for column in names if column == name]
    if not matches:
        plain = plain_name(name)
        matches = [column for column in names if plain_name(column) == plain]
    if len(matches) > 1:
        raise InputError(f"{source} has several columns that could be {name!r}: {listing(matches)}. Rename them.")
    return matches[0] if matches else None


def its_columns(names: Sequence[str]) -> str:
    """The last sentence of a message about a column that a file lacks."""
    return f"Its columns are {listing(names, _LISTED_COLUMNS)}."


def plain_name(name: str) -> str:
    """'Episode ID' is 'episodeid'."""
    return spaced(name).replace("_", "").lower()


def spaced(name: str) -> str:
    """'Episode ID' is 'Episode_ID'."""
    return "_".join(name.split())
