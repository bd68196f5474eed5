"""Checks the numeric columns that pass into `Steps` as they are: rewards, models' values and sample weights."""

from ope_beam.checking.roles import role_in
from ope_beam.checking.row_batch import RowBatch
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns

_FINITE_ROLES = ("reward", "q", "v", "u")
_NON_NEGATIVE_ROLES = ("u",)


def check_numbers(batch: RowBatch) -> None:
    for key in batch.roles.columns:
        role = role_in(key)
        if role not in _FINITE_ROLES:
            continue
        values = batch.finite(key)
        if role in _NON_NEGATIVE_ROLES:
            batch.flag(key, values < 0, FaultKind.NEGATIVE, values)
        batch.checked[key] = values
    if batch.has("sample_weight"):  # only that of an episode's first step counts, so assembly checks it
        batch.checked["sample_weight"] = batch.read("sample_weight", columns.numbers)


def check_reward_range(batch: RowBatch, metric: str, reward_range: tuple[float, float]) -> None:
    """After `check_numbers`."""
    low, high = reward_range
    key = f"reward:{metric}"
    rewards = batch.checked[key]
    batch.flag(key, (rewards < low) | (rewards > high), FaultKind.REWARD_OUT_OF_RANGE, rewards)
