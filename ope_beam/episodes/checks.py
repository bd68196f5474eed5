"""The checks that need an episode's rows together. Each flags the episodes that fail it.

For *rows* and *positions*, see `partition_rows.py`.
"""

import numpy as np

from ope_beam.arrays import Bools, Floats
from ope_beam.checking.first_faults import faults_in
from ope_beam.checking.roles import policy_role, role_in, subject_in
from ope_beam.checking.steps import FAULT, FAULT_VALUE, NOT_SHOWN
from ope_beam.config.log import LogOptions
from ope_beam.episodes.continuing import CUT
from ope_beam.episodes.partition_rows import PartitionRows
from ope_beam.tally.faults import Fault, FaultKind

_RETURN_TOLERANCE = 1e-9  # as a share of the range, for the rounding of a sum


def flag_bad_rows(partition: PartitionRows) -> None:
    """A row's fault becomes its episode's."""
    if not partition.has(FAULT):
        return
    rows_in_play = partition.rows_at(np.arange(len(partition.steps)))
    values = partition.column(FAULT_VALUE)
    for fault, rows in faults_in(partition.table[FAULT], rows_in_play):
        partition.flag(rows, fault, values[rows])


def check_ends(partition: PartitionRows, horizon: int | None) -> None:
    """`done` must be true on an episode's last row and on no other.

    One that reaches the horizon, or is known to be cut off, need not end.
    """
    if not partition.has("done"):
        return
    is_done = partition.in_play("done") == 1
    steps_so_far = partition.steps + 1
    is_last = partition.is_last()
    is_cut_off = is_last & ~is_done
    if partition.has(CUT):
        is_cut_off &= partition.in_play(CUT) == 0
    if horizon:
        is_cut_off &= steps_so_far < horizon
    partition.flag(partition.rows_where(is_done & ~is_last), Fault(FaultKind.ROWS_AFTER_DONE))
    partition.flag(partition.rows_where(is_cut_off), Fault(FaultKind.CUT_OFF))
    if is_cut_off.any():
        partition.tally.cut_off_lengths = [int(steps_so_far[is_cut_off].min())]


def check_returns(partition: PartitionRows, metric: str, discount: float, return_range: tuple[float, float]) -> None:
    """The return is the sum over steps t of discount^t times the reward."""
    low, high = return_range
    discounted = partition.in_play(f"reward:{metric}") * discount**partition.steps
    returns = np.bincount(partition.episodes, discounted)[partition.episodes]  # by position
    excess = np.abs(returns - np.clip(returns, low, high))
    is_outside = excess > _RETURN_TOLERANCE * (high - low)
    partition.flag(partition.rows_where(is_outside), Fault(FaultKind.RETURN_OUT_OF_RANGE), returns[is_outside])


def are_sample_weights(values: Floats) -> Bools:
    return (values > 0) & (values < np.inf)


def check_sample_weights(partition: PartitionRows, log: LogOptions) -> None:
    if not partition.has("sample_weight"):
        return
    weights = partition.in_play("sample_weight")
    is_bad = (partition.steps == 0) & ~are_sample_weights(weights)
    fault = Fault(FaultKind.SAMPLE_WEIGHT_NOT_POSITIVE, log.columns.get("sample_weight", "sample_weight"))
    partition.flag(partition.rows_where(is_bad), fault, weights[is_bad])


def check_target_positions(partition: PartitionRows, log: LogOptions) -> None:
    for key in partition.table.column_names:
        if role_in(key) != "target_position":
            continue
        positions = partition.in_play(key)
        shown = np.flatnonzero(positions != NOT_SHOWN)
        places = partition.episodes[shown] * (positions.max(initial=0) + 1) + positions[shown]
        is_shared = np.bincount(places)[places] > 1
        role = policy_role("target_position", subject_in(key))
        fault = Fault(FaultKind.SAME_TARGET_POSITION, log.columns.get(role, role))
        partition.flag(partition.rows_at(shown[is_shared]), fault, positions[shown[is_shared]] + log.first_step)
