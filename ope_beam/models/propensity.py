"""The logger's probabilities, fitted for a log that lacks them."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from scipy.special import log_softmax

from ope_beam.arrays import Floats, Ints
from ope_beam.models.counts import COUNT, Coded, Counts
from ope_beam.models.features import Indicator
from ope_beam.models.inputs import Inputs
from ope_beam.models.learning import fitted, fitted_by_fold, on_this_thread, scikit_learn
from ope_beam.models.sample import Sample
from ope_beam.models.settings import FitSettings
from ope_beam.policies.distributions import Distribution, slices, sparse
from ope_beam.values import columns

FITTED_PROBABILITY = "fitted_prob"  # the batch's column for that of the logged action
MAX_COMPARED_ACTIONS = 50
MAX_COMPARED_STATES = 100


class Prediction(NamedTuple):
    """Per step."""

    probability: Floats  # of the logged action
    miscalibration: Floats  # p(logged action) - sum p^2, which has mean 0 if p is calibrated


class Compared(NamedTuple):
    """What the balance table covers. It is settled in the first pass, which bounds the sums of the second."""

    actions: list[str]
    indicators: Sequence[Indicator]


class Propensities(Protocol):
    compared: Compared

    def predict(self, inputs: Inputs) -> Prediction: ...


class CountedPropensities:
    """Each action's share of its state's visits in the other folds."""

    @staticmethod
    def sums_of(inputs: Inputs) -> Counts:
        return Counts.of(
            inputs.fold, inputs.states, Coded.of(inputs.batch.ordered("action")), None, inputs.sample_weight
        )

    def __init__(self, counts: Counts, settings: FitSettings) -> None:
        self.states, self.actions = counts.first_labels, counts.second_labels
        fold, state, action = counts.key_parts()
        scored_folds, keys = np.nonzero(np.arange(settings.folds)[:, None] != fold)  # a count serves all other folds
        places = scored_folds * len(self.states) + state[keys], action[keys]
        shape = settings.folds * len(self.states), len(self.actions)
        self.counts = sparse((counts.sums[COUNT][keys] / counts.mean_weight, places), shape=shape)
        states = _commonest(self.states, np.bincount(state, counts.sums[COUNT]), MAX_COMPARED_STATES)
        actions = _commonest(self.actions, np.bincount(action, counts.sums[COUNT]), MAX_COMPARED_ACTIONS)
        self.compared = Compared(actions, [("state", label) for label in states])

    def predict(self, inputs: Inputs) -> Prediction:
        contexts = inputs.fold * len(self.states) + columns.places(inputs.state, self.states)
        taken = columns.places(inputs.batch.ordered("action"), self.actions)
        times_taken = Distribution(self.actions, self.counts, contexts).of(taken)
        visits = self.counts.sum(axis=1)[contexts]
        squares = (self.counts * self.counts).sum(axis=1)[contexts]
        divisor = np.where(visits > 0, visits, 1)
        return Prediction(
            probability=(times_taken + 1) / (visits + 1),  # counting the step itself keeps 1 / p nearly unbiased
            miscalibration=times_taken / divisor - squares / divisor**2,
        )


class StackedPropensities:
    """A logistic regression and gradient boosting, blended by how well each predicts the steps that it never saw.

    Boosting alone shrinks every probability toward the mean, which leaves part of the confounding in place. Logistic
    regression alone misses a logger with thresholds. The blend is p ~ exp(sum_k share_k log p_k).
    """

    @staticmethod
    def sums_of(inputs: Inputs) -> Sample:
        action = inputs.batch.ordered("action")
        return Sample.of(inputs, {"action": np.array(action.dictionary.to_pylist())[columns.codes(action)]})

    def __init__(self, sample: Sample, settings: FitSettings) -> None:
        features, folds = sample.features, sample.columns["fold"]
        actions, taken = np.unique(sample.columns["action"], return_inverse=True)
        self.indicators = sample.indicators
        self.actions = pa.array(actions)
        self.compared = Compared(_commonest(self.actions, np.bincount(taken), MAX_COMPARED_ACTIONS), self.indicators)
        self.floor = 1 / len(taken)  # the sample cannot show a smaller probability

        def of_fold(fold: int) -> _Classifiers:
            training = sample.training_rows(fold)
            return _Classifiers(features[training], taken[training], sample.weights(training))

        with warnings.catch_warnings():  # a logger that never explores has no finite fit, and the verdict says so
            warnings.simplefilter("ignore", scikit_learn("exceptions").ConvergenceWarning)
            self.classifiers = fitted_by_fold(of_fold, settings)
        self.shares = _best_shares(self._log_probabilities(features, folds), taken, sample.weights(slice(None)))

    def _log_probabilities(self, features: Floats, folds: Ints) -> Floats:
        """Shape (classifiers, rows, actions). Each row is scored by the classifiers of its fold."""
        probs = np.zeros((2, len(features), len(self.actions)))
        with on_this_thread():
            for fold in np.unique(folds):
                rows = np.flatnonzero(folds == fold)
                classifiers = self.classifiers[fold]
                probs[:, rows[:, None], classifiers.actions] = classifiers.probabilities(features[rows])
        return np.log(np.maximum(probs, self.floor))

    def predict(self, inputs: Inputs) -> Prediction:
        taken = columns.places(inputs.batch.ordered("action"), self.actions)
        of_taken, squares = np.empty((2, len(taken)))
        for part in slices(len(taken), len(self.actions) + inputs.features.width(self.indicators)):
            rows = np.arange(len(taken))[part]
            features = inputs.features.at(rows, self.indicators)
            probs = np.exp(_blended(self.shares, self._log_probabilities(features, inputs.fold[rows])))
            of_taken[rows] = np.where(taken[rows] < 0, 0, probs[np.arange(len(probs)), taken[rows]])
            squares[rows] = (probs * probs).sum(axis=1)
        return Prediction(np.maximum(of_taken, self.floor), of_taken - squares)


class _Classifiers:
    """One fold's two. Boosting also sees the logistic scores, so that it need only learn what those get wrong."""

    def __init__(self, features: Floats, taken: Ints, weights: Floats | None) -> None:
        self.actions = np.unique(taken)
        if len(self.actions) == 1:  # scikit-learn refuses this
            return
        scaler = scikit_learn("preprocessing").StandardScaler()
        regression = scikit_learn("linear_model").LogisticRegression(max_iter=200)
        self.logistic = fitted(scikit_learn("pipeline").make_pipeline(scaler, regression), features, taken, weights)
        boosting = scikit_learn("ensemble").HistGradientBoostingClassifier(
            max_iter=60, max_depth=3, min_samples_leaf=50, l2_regularization=10, early_stopping=False, random_state=0
        )
        with_scores = np.column_stack([features, self.logistic.predict_proba(features)])
        self.boosting = fitted(boosting, with_scores, taken, weights)

    def probabilities(self, features: Floats) -> Floats:
        if len(self.actions) == 1:
            return np.ones((2, len(features), 1))
        logistic = self.logistic.predict_proba(features)
        return np.stack([logistic, self.boosting.predict_proba(np.column_stack([features, logistic]))])


def _commonest(labels: pa.Array, counts: Floats, most: int) -> list[str]:
    return labels.take(np.argsort(-counts, kind="stable")[:most]).to_pylist()


def _blended(shares: Floats, log_probabilities: Floats) -> Floats:
    return log_softmax(np.einsum("k,kra->ra", shares, log_probabilities), axis=1)


def _best_shares(log_probabilities: Floats, taken: Ints, weights: Floats | None) -> Floats:
    """The shares with the least log loss. They need not add up to 1, which undoes the shrinking."""
    from scipy.optimize import minimize

    rows = np.arange(len(taken))

    def loss_and_gradient(shares: Floats) -> tuple[float, Floats]:
        blended = _blended(shares, log_probabilities)
        expected = np.einsum("ra,kra->kr", np.exp(blended), log_probabilities)
        gradients = expected - log_probabilities[:, rows, taken]
        return -np.average(blended[rows, taken], weights=weights), np.average(gradients, axis=1, weights=weights)

    count = len(log_probabilities)
    return minimize(loss_and_gradient, np.full(count, 1 / count), jac=True, bounds=[(0, 2)] * count).x
