"""With --position-bias: checks where the logger showed each item, and where each target would.

A row's logged position is its step. The position-based estimator needs no probabilities, so every ratio is 1.
"""

import numpy as np
import pyarrow as pa

from ope_beam.checking.roles import Roles, role_in
from ope_beam.checking.row_batch import RowBatch
from ope_beam.checking.steps import NOT_SHOWN
from ope_beam.errors import InputError
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns, nesting


def check_positions(batch: RowBatch, places: int, first_step: int) -> None:
    """Adds each policy's `target_position`, counted from 0. `places` is how many positions have a bias."""
    for policy in batch.roles.policies:
        key = f"target_position:{policy}"
        stored = batch.read(key, columns.numbers)
        is_shown = ~np.isnan(stored)
        is_valid = np.isin(stored - first_step, np.arange(places))
        span = f"{first_step} to {first_step + places - 1}"
        batch.flag(key, is_shown & ~is_valid, FaultKind.NOT_A_POSITION, stored, words=span)
        batch.checked[key] = np.where(is_valid, stored - first_step, NOT_SHOWN).astype(np.int32)
        batch.checked[f"log_ratio:{policy}"] = np.zeros(len(stored), np.int8)


def require_rewards_by_position(table: pa.Table, roles: Roles, source: str) -> None:
    """For --episode-rows, where a single reward would go to the list's last position."""
    for key, name in roles.columns.items():
        if role_in(key) == "reward" and not nesting.is_list(table[name].type):
            raise InputError(
                f"{source}: {name!r} has one value per list, but --position-bias needs to know which position earned "
                "it. Give a list, with a value per position. To join --outcomes, give a row per item."
            )
