"""Asks a policy over continuous actions for its density, and draws the actions over which a model's q is averaged.

A row's draws follow from its episode's id and its step, so they are the same in any batch. They owe nothing to the
logged action or reward, so their mean of q is an unbiased v, and `dr` stays unbiased however few they are.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats
from ope_beam.checking.row_batch import RowBatch
from ope_beam.errors import InputError
from ope_beam.policies.densities import DensityPolicy
from ope_beam.values import hashing

DRAWS = 8  # one from each of so many equally likely ranges
_SALT = 0x452821E638D01377
_LEVEL_BITS = 40  # few enough that no level rounds to 0 or 1


def check_density(batch: RowBatch, name: str, policy: DensityPolicy, inputs: pa.Table, fit: Collection[str]) -> Floats:
    """The log density of each logged action. For a fit, it also keeps the actions: the logged and the drawn."""
    if "behavior" in fit:
        raise InputError("--fit behavior cannot fit a density. Give the logger's as the column behavior_prob.")
    actions = batch.finite("action")
    levels = _levels(batch) if fit else np.empty((len(actions), 0))
    is_sound = batch.faults.is_sound()  # the policy is spared the rows that are set aside
    if not is_sound.all():
        inputs = inputs.filter(is_sound) if inputs.num_columns else inputs.slice(0, is_sound.sum())
    of_sound_rows = policy.densities(inputs, actions[is_sound], levels[is_sound], batch.source)
    log_density = np.zeros(len(actions))
    log_density[is_sound] = of_sound_rows.log_density
    if fit:
        drawn = np.zeros(levels.shape)
        drawn[is_sound] = of_sound_rows.drawn
        batch.checked[f"choice:{name}"] = pa.FixedSizeListArray.from_arrays(drawn.ravel(), DRAWS)
        batch.checked[f"action:{name}"] = actions
    return log_density


def _levels(batch: RowBatch) -> Floats:
    """Shape (rows, draws): (k + U) / draws for the draw k, with one uniform U per row."""
    checked = batch.checked
    ids = checked["episode_id"] if "episode_id" in checked else checked["row"]
    hashes = hashing.mixed(hashing.fingerprints(ids), _SALT)
    for place in ("step", "time"):
        if place in checked:
            whole = pa.array(checked[place]).cast(pa.int64(), safe=False).fill_null(0)
            hashes = hashing.mixed(hashes + hashing.fingerprints(whole))
    uniform = ((hashes >> np.uint64(64 - _LEVEL_BITS)) + 0.5) / 2**_LEVEL_BITS
    return (np.arange(DRAWS) + uniform[:, None]) / DRAWS
