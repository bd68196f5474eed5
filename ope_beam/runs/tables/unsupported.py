"""The rows of `unsupported`: where each policy takes actions that the logger cannot."""

from collections.abc import Iterator

import numpy as np

from ope_beam.estimation.sums.blocks import Block, Sums, Topic
from ope_beam.estimation.sums.leaders import UnsupportedActions
from ope_beam.estimation.sums.segments import SegmentSums, SupportSums
from ope_beam.runs.tables.rows import Columns, Rows

_MOST_ROWS = 1000  # of one policy
_OTHERS = "(other actions)"
_ROUNDING = 1e-9  # of the unsupported mass


def unsupported_rows(sums: Sums) -> Iterator[Rows]:
    for topic, columns_of in ((Topic.SUPPORT, _by_state), (Topic.ROW_SUPPORT, _by_action)):
        for key in sorted(key for key in sums.blocks if key.topic is topic):
            overall = sums.segments(None, key.policy).sums
            yield Rows("unsupported", {"policy": key.policy} | columns_of(sums.blocks[key], overall))


def _by_state(block: Block[SupportSums], overall: SegmentSums) -> Columns:
    mass = block.sums.mass / overall.represented_steps
    largest = np.argsort(-mass, kind="stable")[:_MOST_ROWS]
    pairs = [str(block.values[cell]).rsplit(SupportSums.SEPARATOR, 1) for cell in largest]
    states, actions = np.array(pairs, object).reshape(-1, 2).T
    return {"state": states, "action": actions, "mass": mass[largest]}


def _by_action(block: Block[UnsupportedActions], overall: SegmentSums) -> Columns:
    """Where support was checked row by row. A last row has the rest, so that all add up to the unsupported mass."""
    actions = block.sums.names[:_MOST_ROWS]
    masses = block.sums.totals[:_MOST_ROWS]
    assert overall.unsupported is not None
    rest = overall.unsupported - masses.sum()
    if rest > _ROUNDING * overall.unsupported:
        actions = [*actions, _OTHERS]
        masses = np.append(masses, rest)
    return {"state": "any state", "action": np.array(actions, object), "mass": masses / overall.represented_steps}
