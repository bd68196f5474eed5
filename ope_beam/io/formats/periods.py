"""Spells pandas' periods as text. Arrow and Parquet store them as counts, so March 2026 would be labelled 674."""

import json

import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.values import columns

_PERIOD = b"pandas.period"


def as_text(table: pa.Table) -> pa.Table:
    """With each column of periods spelled as pandas prints it."""
    for index, field in enumerate(table.schema):
        frequency = _frequency(field)
        if frequency:
            table = table.set_column(index, field.name, _spelled(table.column(index), field.name, frequency))
    return table


def _frequency(field: pa.Field) -> str | None:
    """Arrow knows the type only once pandas has registered it. Until then it is in the field's metadata."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.freq if field.type.extension_name == _PERIOD.decode() else None
    metadata = field.metadata
    if metadata and metadata.get(b"ARROW:extension:name") == _PERIOD:
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return None


def _spelled(column: pa.ChunkedArray, name: str, frequency: str) -> pa.Array:
    try:
        import pandas as pd
    except ImportError:
        raise InputError(f"The column {name!r} holds pandas periods. Install pandas, or store them as text.") from None
    ordinals = columns.decoded(column).dictionary_encode()
    names = [str(pd.Period(ordinal=ordinal, freq=frequency)) for ordinal in ordinals.dictionary.to_pylist()]
    return pa.array(names, pa.string()).take(ordinals.indices)
