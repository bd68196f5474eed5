"""The rows of `audit`."""

from collections.abc import Iterator

import numpy as np

from ope_beam.estimation.inference.audit import Audit
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.runs.tables.rows import Rows


def audit_rows(sums: Sums) -> Iterator[Rows]:
    audits = Audit(sums).columns
    for column in sorted(audits, key=lambda column: column or ""):
        audit = audits[column]
        counts = audit.block.sums.counts
        cells, places = np.nonzero((counts.logged > 0) | (counts.expected > 0))
        described: list[str] = [audit.described(int(cell), int(place))[0] for cell, place in zip(cells, places)]
        columns = {
            "segment": column,
            "segment_value": np.array(audit.block.values, object)[cells],
            "actions": np.array(described, object),
            "logged": counts.logged[cells, places],
            "expected": counts.expected[cells, places],
            "failed": audit.strength[cells, places] > 1,
        }
        yield Rows("audit", columns)
