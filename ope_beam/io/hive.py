"""Columns that are kept in the names of *partition folders*, as Hive and Spark write them: `country=US/0.parquet`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa

from ope_beam.values import columns
from ope_beam.values.names import plain_name
from ope_beam.values.roles import PER_POLICY, ROLES

Values = dict[str, str | None]  # by column
_NULL = "__HIVE_DEFAULT_PARTITION__"
_ROLE_OF_A_POLICY = re.compile(rf"({'|'.join(PER_POLICY)})[_\s].+", re.IGNORECASE | re.DOTALL)


def partition_values(folder: str) -> Values:
    values: Values = {}
    for name in folder.split("/"):
        key, equals, value = name.partition("=")
        if key and equals:
            values[unquote(key)] = None if value == _NULL else unquote(value)
    return values


def partition_column(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, pa.string())
    return columns.constant(value, rows)


def without_unasked_roles(values: Values, named_columns: Iterable[str]) -> Values:
    """For the folders above a log: `v=2/` must not fill the role `v`, unless a setting names that column."""
    asked = set(map(plain_name, named_columns))
    return {key: value for key, value in values.items() if not _is_role(key) or plain_name(key) in asked}


def _is_role(key: str) -> bool:
    return plain_name(key) in map(plain_name, ROLES) or bool(_ROLE_OF_A_POLICY.fullmatch(key))
