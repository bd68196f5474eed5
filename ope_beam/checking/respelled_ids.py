"""Tells whether ids have another hash today than in runs of format version 1, which hashed text as it stood."""

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.values import columns


def were_respelled(stored: columns.Column, ids: pa.Array) -> bool:
    """`ids` is what `columns.ids` made of the column `stored`."""
    value_type = columns.value_type(stored)
    if not (columns.is_text(value_type) or pa.types.is_decimal(value_type)):
        return False
    as_stored = columns.decoded(stored).cast(pa.string()).cast(pa.binary())
    return pc.not_equal(as_stored, ids).true_count > 0
