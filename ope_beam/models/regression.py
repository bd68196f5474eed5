"""q from any scikit-learn regressor, by fitted Q evaluation (Le, Voloshin and Yue 2019) on a sample."""

import functools
import math
import os
from typing import Any

import numpy as np

from ope_beam.arrays import Array, Floats, Ints
from ope_beam.errors import InputError
from ope_beam.models.actions import ContinuousActions
from ope_beam.models.inputs import IGNORE_THE_ACTION, Inputs, Output
from ope_beam.models.learning import fitted, fitted_by_fold, on_this_thread, scikit_learn
from ope_beam.models.mixing import require_a_limit
from ope_beam.models.sample import Sample, step_hashes
from ope_beam.models.settings import FitSettings
from ope_beam.policies.distributions import slices
from ope_beam.policies.references import importable_from, imported

_NUMBERS_AT_A_TIME = 1 << 22
_NEGLIGIBLE = 0.02  # a discount factor, or a share of the values
_ROUNDS_BEFORE_SETTLING = 20
_ROUNDS_COMPARED = 3
_LEAST_DECAY = 0.01  # per round, that the change of the values is taken to have where the discount gives less
_MOST_INDICATORS = 64  # with more actions than this, the action's index is one input


def regressor_of(source: Any) -> Any:
    if isinstance(source, str) and source == "boosting":
        boosting = scikit_learn("ensemble").HistGradientBoostingRegressor
        return boosting(max_iter=50, learning_rate=0.15, min_samples_leaf=40, early_stopping=False, random_state=0)
    model = imported(source) if isinstance(source, str) else source
    if callable(model):
        with importable_from(os.getcwd() if isinstance(source, str) else None):
            model = model()
    if not hasattr(model, "fit") or not hasattr(model, "predict"):
        raise InputError(f"--q-model must be 'smooth', 'boosting' or a scikit-learn regressor, not {model!r}.")
    return model


def regression_sample(inputs: Inputs, policy: str) -> Sample:
    """One action drawn from the target stands for its mean, which saves a prediction per action and round."""
    layout, uniform = inputs.layout, step_hashes(inputs) / 2.0**64
    continuous = ContinuousActions.of(inputs, policy)
    if continuous:
        picked = np.minimum(uniform * continuous.drawn.shape[1], continuous.drawn.shape[1] - 1).astype(np.intp)
        actions = {"action": continuous.logged, "drawn": continuous.drawn[np.arange(layout.rows), picked]}
    else:
        choices = inputs.choices(policy)
        actions = {"action": choices.taken, "drawn": choices.distribution.drawn(uniform)}
        actions["width"] = np.full(layout.rows, choices.width)
    columns = actions | {
        "rewards": np.column_stack(inputs.rewards),
        "returns": np.column_stack([layout.remaining(reward, inputs.settings.discount) for reward in inputs.rewards]),
        "is_cut": np.zeros(layout.rows, bool) if inputs.is_cut is None else inputs.is_cut,
    }
    return Sample.of(inputs, columns)


class RegressionModel:
    """It starts from the logger's returns. Each round refits q to r + g q', to follow the target a step more."""

    most_rounds = 1000

    def __init__(self, sample: Sample, settings: FitSettings) -> None:
        self.has_horizon = settings.has_horizon
        self.indicators = sample.indicators
        self.width = int(sample.columns["width"][0]) if "width" in sample.columns else None  # None: continuous
        self.measures = {"sampled_steps": float(sample.lengths.sum())}
        is_cut = sample.columns["is_cut"]
        if is_cut.any():
            require_a_limit(settings, has_whole_steps=not is_cut.all(), has_ends=is_cut.sum() < len(sample.lengths))
        self.regressors = fitted_by_fold(lambda fold: self._fitted(sample, fold, settings), settings)

    def _regressor(self, settings: FitSettings) -> Any:
        return regressor_of(settings.regressor)

    def _encoded(self, features: Floats, actions: Array, steps: Ints) -> Floats:
        """The regressor's inputs."""
        parts = [features, actions]
        if self.width and self.width <= _MOST_INDICATORS:
            parts = [features, np.eye(self.width)[actions]]
        if self.has_horizon:
            parts.append(steps)
        return np.column_stack(parts)

    def _round_limit(self, settings: FitSettings) -> int:
        """A round follows the target one step further, which is of no use past the steps that count."""
        limit = self.most_rounds
        if settings.discount < 1:
            limit = min(limit, int(math.log(_NEGLIGIBLE, settings.discount)))
        if settings.has_horizon:
            limit = min(limit, settings.levels - 1)
        return limit

    def _fitted(self, sample: Sample, fold: int, settings: FitSettings) -> list[Any]:
        """A regressor for each metric."""
        training = sample.training_rows(fold)
        features = sample.features[training]
        columns = {name: values[training] for name, values in sample.columns.items()}
        steps = columns["step"]
        later = np.flatnonzero(steps > 0)
        logged = self._encoded(features, columns["action"], steps)
        following = self._encoded(features[later], columns["drawn"][later], steps[later])

        g = settings.discount
        most_rounds = self._round_limit(settings) if len(later) else 0
        fewest_rounds = min(steps.max(), _ROUNDS_BEFORE_SETTLING)
        known = ~columns["is_cut"]  # a cut must not pass for an end
        model, weights = self._regressor(settings), sample.weights(training & ~sample.columns["is_cut"])
        regressors = []
        for rewards, returns in zip(columns["rewards"].T, columns["returns"].T):
            regressor = fitted(model, logged[known], returns[known], weights)
            means: list[float] = []
            while len(means) < most_rounds:
                onward = regressor.predict(following)
                means.append(onward.mean())
                if len(means) > fewest_rounds and _has_settled(means, onward.std(), g):
                    break
                targets = rewards.copy()
                targets[later - 1] += g * onward
                regressor = fitted(model, logged[known], targets[known], weights)
            regressors.append(regressor)
        return regressors

    def columns(self, inputs: Inputs, policy: str) -> dict[Output, Floats]:
        rows = np.arange(inputs.layout.rows)
        actions = ContinuousActions.of(inputs, policy) or inputs.choices(policy)
        result: dict[Output, Floats] = {}
        with on_this_thread():
            for metric in range(len(inputs.rewards)):
                q_at = functools.partial(self._predicted, inputs, metric)
                if isinstance(actions, ContinuousActions):
                    q = q_at(rows, actions.logged)
                    v = np.mean([q_at(rows, drawn) for drawn in actions.drawn.T], axis=0)
                else:
                    q = q_at(rows, actions.taken)
                    v = q if policy in IGNORE_THE_ACTION else actions.distribution.mean(q_at)
                result |= {Output("q", metric): q, Output("v", metric): v}
        return result

    def _predicted(self, inputs: Inputs, metric: int, rows: Ints, actions: Array) -> Floats:
        """q of one action for each of these rows, by the regressor of the row's fold."""
        values = np.empty(len(rows))
        folds = inputs.fold[rows]
        for fold in np.unique(folds):
            of_fold = np.flatnonzero(folds == fold)
            for part in slices(len(of_fold), inputs.features.width(self.indicators), _NUMBERS_AT_A_TIME):
                some = of_fold[part]
                features = inputs.features.at(rows[some], self.indicators)
                encoded = self._encoded(features, actions[some], inputs.step[rows[some]])
                values[some] = self.regressors[fold][metric].predict(encoded)
        return values


def _has_settled(means: list[float], spread: float, discount: float) -> bool:
    """Whether all further rounds would hardly move the mean value, given that of each round so far."""
    if len(means) <= _ROUNDS_COMPARED:
        return False
    change_per_round = abs(means[-1] - means[-1 - _ROUNDS_COMPARED]) / _ROUNDS_COMPARED
    return change_per_round / max(1 - discount, _LEAST_DECAY) <= _NEGLIGIBLE * max(abs(means[-1]), spread)


class RivalModel(RegressionModel):
    """Boosting on the logger's own returns. It only tests whether fitted probabilities balance what it predicts."""

    most_rounds = 0

    def _regressor(self, settings: FitSettings) -> Any:
        return regressor_of("boosting")

    def columns(self, inputs: Inputs, policy: str) -> dict[Output, Floats]:
        outputs = super().columns(inputs, policy)
        return {Output(f"rival_{role}", metric): values for (role, metric), values in outputs.items()}
