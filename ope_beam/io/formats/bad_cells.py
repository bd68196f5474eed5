"""How the parsers of numbers and times refuse a value. Their caller adds the file's and the column's names."""

import pyarrow as pa
import pyarrow.compute as pc


class BadCell(Exception):
    """Its message completes the sentence "The column holds ..."."""


def require_all(cells: pa.Array, is_good: pa.Array, problem: str) -> None:
    """Refuses the first cell that is neither good nor null."""
    bad = cells.filter(pc.invert(is_good.fill_null(False))).drop_null()
    if len(bad):
        raise BadCell(f"{bad[0].as_py()!r}, {problem}")
