"""What is summed for a bandit log whose probabilities were fitted: its balance, and its exposure to confounders."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints
from ope_beam.config import Config
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.flat import model_key, reward_of
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.return_bins import ReturnBins
from ope_beam.estimation.sums.segments import BalanceSums, ExposureSums
from ope_beam.models.inputs import feature_columns
from ope_beam.models.propensity import FITTED_PROBABILITY, Compared, Propensities
from ope_beam.values import columns

MAX_ELEMENTS = 100  # of a vector, in the balance table
MAX_FEATURES = 1000


def sum_confounders(batch: EpisodeBatch, config: Config, logger: Propensities | None) -> dict[Key, Block[Any]]:
    """For a batch that the models have scored."""
    if logger is None or not config.bandit:
        return {}
    with np.errstate(all="ignore"):  # a row with no exposure has the log weight -inf
        blocks: dict[Key, Block[Any]] = {Key(Topic.BALANCE): _balance(batch, config, logger.compared)}
        if "q" in config.fit:  # without it there is no interval, and so no decision
            blocks |= {Key(Topic.EXPOSURE, None, policy): _exposure(batch, config, policy) for policy in batch.policies}
    return blocks


def _exposure(batch: EpisodeBatch, config: Config, policy: str) -> Block[ExposureSums]:
    assert batch.layout
    gaps = np.exp(batch[f"log_ratio:{policy}"])
    if config.baseline != policy and config.baseline in batch.policies:
        gaps -= np.exp(batch[f"log_ratio:{config.baseline}"])
    exposure = gaps * np.maximum(1 - batch[FITTED_PROBABILITY], 0)

    sides, codes = np.unique(exposure < 0, return_inverse=True)
    cells = Cells(codes, len(sides), batch.sample_weights)
    bins = {}
    for index, metric in enumerate(config.summed_metrics):
        residuals = reward_of(metric, batch, batch.layout) - batch[model_key("q", policy, index)]
        bins[metric] = ReturnBins.of(cells, residuals, np.log(np.abs(exposure)))
    names: list[str | None] = [ExposureSums.LOWERED if is_lowered else ExposureSums.RAISED for is_lowered in sides]
    return Block("side", names, ExposureSums(bins))


class _Covariate(NamedTuple):
    name: str
    values: Floats  # NaN where it is missing


def _balance(batch: EpisodeBatch, config: Config, compared: Compared) -> Block[BalanceSums]:
    count = len(compared.actions)
    taken = columns.places(batch.ordered("action"), pa.array(compared.actions))
    taken = np.where(taken < 0, count, taken).astype(np.intp)  # the other actions share a last place
    sample_weights = np.ones(len(taken)) if batch.sample_weights is None else batch.sample_weights
    inverse = 1 / batch[FITTED_PROBABILITY]

    names: list[str | None] = []
    parts = []
    for name, values in islice(_covariates(batch, config.features, compared), MAX_FEATURES):
        names += [json.dumps([action, name]) for action in compared.actions]
        parts.append(_sums_by_action(values, taken, count, sample_weights, inverse))
    stacked = {field: np.concatenate([vars(part)[field] for part in parts]) for field in vars(parts[0])}
    return Block("feature", names, BalanceSums(**stacked))


def _sums_by_action(values: Floats, taken: Ints, count: int, sample_weights: Floats, inverse: Floats) -> BalanceSums:
    is_missing = np.isnan(values)
    s = np.where(is_missing, 0, sample_weights)
    x = np.where(is_missing, 0, values)
    weights = s * inverse

    def by_action(*addends: Floats) -> Floats:
        return np.column_stack([np.bincount(taken, each, count + 1)[:count] for each in addends])

    return BalanceSums(
        all_rows=np.tile([s.sum(), (s * x).sum(), (s * x * x).sum()], (count, 1)),
        taken=by_action(s, s * x),
        weighted=by_action(weights, weights * x),
        square_weights=by_action(weights * weights)[:, 0],
    )


def _covariates(batch: EpisodeBatch, features: Sequence[str], compared: Compared) -> Iterator[_Covariate]:
    """Every batch gives the same ones, whichever values it happens to hold."""
    for name, array in feature_columns(batch, features).items():
        if pa.types.is_dictionary(array.type):
            labels = [value for category, value in compared.indicators if category == name]
            places = columns.places(array, pa.array(labels, pa.string()))
            for place, label in enumerate(labels):
                yield _Covariate(f"{name}={label}", (places == place).astype(float))
            yield _Covariate(f"{name} is missing", array.is_null().to_numpy(zero_copy_only=False).astype(float))
        else:
            yield from _of_numbers(name, array)


def _of_numbers(name: str, array: pa.Array) -> Iterator[_Covariate]:
    is_vector = pa.types.is_fixed_size_list(array.type)
    flat = array.flatten() if is_vector else array
    elements = flat.to_numpy(zero_copy_only=False).reshape(len(array), -1)[:, :MAX_ELEMENTS]
    for index, element in enumerate(elements.T):
        yield _Covariate(f"{name}[{index}]" if is_vector else name, element.astype(float))
    yield _Covariate(f"{name} is missing", np.isnan(elements).any(axis=1).astype(float))
