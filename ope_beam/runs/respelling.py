"""Joins the cells of a run's sums whose labels turn out to be one value.

Only the whole log shows whether the text 0.50 is a number: it is if some file stores that column as numbers. Runs of
format version 1 also hold labels as they were stored, such as `True` and `0E-9`.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.estimation.sums.blocks import Block, Key, Sums, Topic
from ope_beam.values import spelling

_CROSSED_PART = r"(?:[^\\,]|\\.)*"


def respelled_sums(sums: Sums) -> Sums:
    numeric_roles = sums.tally.numeric_labels
    blocks = dict(sums.blocks)
    for key, block in sums.blocks.items():
        roles = _roles(key)
        if roles:
            values = respelled(block.values, roles, numeric_roles)
            if values != block.values:
                blocks[key] = Block.merged([Block(block.column, values, block.sums)])
    return Sums(sums.tally, blocks)


def respelled(values: Sequence[str | None], roles: Sequence[str], numeric_roles: Collection[str]) -> list[str | None]:
    """Stored labels in today's spelling. A crossed segment has several `roles`, and its labels a part for each."""
    text = pa.array(values, pa.string())
    parts = _parts(text, len(roles))
    spelled = []
    for role, part in zip(roles, parts):
        part = spelling.plain(part)
        spelled.append(spelling.as_numbers(part) if role in numeric_roles else part)
    return pc.binary_join_element_wise(*spelled, ",").to_pylist()


def _roles(key: Key) -> list[str]:
    if key.topic is Topic.STATES:
        return ["state"]
    if key.topic in (Topic.SEGMENTS, Topic.AUDIT) and key.column is not None:
        return [f"segment:{key.column}:{index}" for index in range(key.column.count(",") + 1)]
    return []


def _parts(text: pa.Array, count: int) -> list[pa.Array]:
    pattern = ",".join(f"(?P<part{index}>{_CROSSED_PART})" for index in range(count))
    parts = pc.extract_regex(text, f"(?s)^{pattern}$")
    if parts.null_count:  # nothing is crossed: the comma is part of one column's name
        return [text]
    return parts.flatten()
