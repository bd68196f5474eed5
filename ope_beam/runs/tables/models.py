"""The rows of the tables that are not by segment: `fits`, `balance` and `state_values`."""

import json
from collections.abc import Iterator

import numpy as np

from ope_beam.config import Config
from ope_beam.estimation.sums.blocks import Block, Sums, Topic
from ope_beam.estimation.sums.moments import POLICY_WEIGHT
from ope_beam.estimation.sums.segments import BalanceSums, FitMeasures, StateSums
from ope_beam.runs.tables.rows import Columns, Rows, plain_errors_hold

_ROUNDED_VARIANCE = 1e-14  # of the mean's square
# Each measure's model, and what it says. The measures' names are stored, so they never change.
_FIT_MEASURES = {
    "sampled_steps": ("q", "The steps in the sample that regressors and classifiers were fitted on."),
    "flow_residual": ("ratio", "The share of the target's flow that the equations miss on the fitting data."),
    "unseen_visits": ("ratio", "The target's visits per episode to states and actions that the fit never saw."),
    "calibration_gap": ("behavior", "The mean of p(logged action) - sum p^2 on held-out steps; 0 if calibrated."),
    "log_loss": ("behavior", "The mean of -log p(logged action) on held-out steps."),
}


def model_rows(sums: Sums, config: Config) -> Iterator[Rows]:
    for key in sorted(sums.blocks, key=lambda key: (key.topic, key.policy)):
        block = sums.blocks[key]
        policy = {"policy": key.policy}
        if key.topic is Topic.FITS:
            yield Rows("fits", policy | _fits(block))
        elif key.topic is Topic.BALANCE:
            yield Rows("balance", _balance(block))
        elif key.topic is Topic.STATES:
            for columns in _state_values(block, config):
                yield Rows("state_values", policy | columns)


def _fits(block: Block[FitMeasures]) -> Columns:
    models, meanings = np.array([_FIT_MEASURES[str(name)] for name in block.values], object).T
    means = block.sums.total / block.sums.steps
    return {"model": models, "measure": np.array(block.values, object), "value": means, "about": meanings}


def _balance(block: Block[BalanceSums]) -> Columns:
    """A feature that never varies has no rows."""
    sums = block.sums
    rows, total, squares = sums.all_rows.T
    taken_rows, taken_total = sums.taken.T
    weights, weighted_total = sums.weighted.T
    mean = total / rows
    variance = squares / rows - mean**2
    before = taken_total / taken_rows
    after = weighted_total / weights
    actions, features = np.array([json.loads(str(value)) for value in block.values], object).T
    columns = {
        "action": actions,
        "feature": features,
        "ess": weights**2 / sums.square_weights,
        "mean": mean,
        "mean_before": before,
        "mean_after": after,
        "difference_before": (before - mean) / np.sqrt(variance),
        "difference_after": (after - mean) / np.sqrt(variance),
    }
    varies = variance > _ROUNDED_VARIANCE * mean**2
    return {name: values[varies] for name, values in columns.items()}


def _state_values(block: Block[StateSums], config: Config) -> Iterator[Columns]:
    for metric, moments in block.sums.metrics.items():
        if metric not in config.metrics:  # it is only a part of a ratio
            continue
        for estimator in moments.labels:
            variance = np.maximum(moments.covariance(estimator, estimator), 0)
            yield {
                "metric": metric,
                "state": np.array(block.values, object),
                "estimator": estimator,
                "value": moments.value(estimator),
                "std_error": np.sqrt(variance) if plain_errors_hold(config) else None,
                "visits": moments.count,
                "ess": moments.ess(POLICY_WEIGHT),
            }
