"""The sums that test what an estimator assumes. They are taken over the whole log, where they have the most power.

A *trial* is the set of tests of one assumption. Each test asks whether some *probe*, which the assumption says is
irrelevant, goes together with an *outcome*. It is their covariance over the steps, under a weight.
`inference/assumptions.py` reads them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.episodes.flat import Episodes, Weights
from ope_beam.episodes.layout import Layout
from ope_beam.estimation.estimators.estimator import Assumption
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.positions import position_ratios
from ope_beam.estimation.estimators.slates import independent_positions, pseudo_inverse
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.estimation.sums.cells import Cells
from ope_beam.estimation.sums.grid import Grid
from ope_beam.estimation.sums.moments import Ratio, RatioMoments
from ope_beam.estimation.sums.segments import TermSums

POSITIONS = 32  # the first steps, which are summed apart


class Series(StrEnum):
    """Something with a value per step. The names are stored, so they never change."""

    WEIGHT = auto()
    # Probes
    SHORT_TRACE = auto()
    MEDIUM_TRACE = auto()
    LONG_TRACE = auto()
    STEP = auto()
    OTHER_ITEMS = auto()  # the sum of rho - 1 over the slate's other positions
    ITEM_ABOVE = auto()  # rho - 1 of the position just above
    PAIRS = auto()  # rho - 1, times its sum over all positions above
    NEIGHBOURS = auto()  # rho - 1, times that of the position just above
    ACTION = auto()  # rho over the ratio of the action's category, minus 1
    # Outcomes
    TD_ERROR = auto()
    REWARD_ERROR = auto()
    END_ERROR = auto()  # 1 where the episode ends, minus the chance of that
    REWARD = auto()
    RETURN = auto()
    # Others
    U = auto()
    U_GAP = auto()  # u - g^t
    U_WITHIN_STATE = auto()  # what u would gain from each step's own ratio, in place of its state and action's mean
    WITHIN_STATE = auto()  # what marginal_dr would gain from that
    IMBALANCE = auto()  # the weighted part of the return that a more flexible q predicts, minus its expectation
    # Only by position
    ONE = auto()
    EXCESS = auto()  # rho - 1
    LATER_ERRORS = auto()  # the sum of the model's errors at the later steps
    EXCESS_TIMES_LATER_ERRORS = auto()


OUTCOMES = (Series.TD_ERROR, Series.REWARD_ERROR, Series.END_ERROR, Series.REWARD, Series.RETURN)
# How much of an earlier action's trace is left after a step: hidden states that last about 1, 7 and 30 steps.
TRACES = {Series.SHORT_TRACE: 0.3, Series.MEDIUM_TRACE: 0.85, Series.LONG_TRACE: 0.97}


def product_label(probe: Series, outcome: Series) -> str:
    return f"{probe}*{outcome}"


@dataclass
class PositionSums:
    """Shape (1, POSITIONS)."""

    total: Floats
    squares: Floats


@dataclass
class TrialMetricSums:
    """By `Series`. A probe is summed times the weight."""

    terms: TermSums  # of each episode's totals. Here an outcome is summed times the weight too
    powers: dict[str, Floats]  # (1, 5) over the steps, of the powers 0 to 4. An outcome is times the sample weight
    by_position: dict[str, PositionSums]


@dataclass
class TrialSums:
    metrics: dict[str, TrialMetricSums]


@dataclass
class _Trial:
    """One batch's series."""

    weight: Floats
    probes: dict[Series, Floats] = field(default_factory=dict)
    outcomes: dict[Series, Floats] = field(default_factory=dict)
    others: dict[Series, Floats] = field(default_factory=dict)
    by_position: dict[Series, Floats] = field(default_factory=dict)  # these are summed for each step apart


# These are stored, so they never change.
_ASSUMPTION_NAMES = {
    Assumption.MARKOV_STATE: "markov_state",
    Assumption.OWN_ITEM_ONLY: "own_item_only",
    Assumption.ITEMS_ADD_UP: "items_add_up",
    Assumption.CATEGORY_ONLY: "category_only",
    Assumption.POSITION_BIAS: "position_bias",
    Assumption.FITTED_LOGGER: "fitted_logger",
}


def trial_key(assumption: Assumption, policy: str) -> Key:
    return Key(Topic.TRIALS, _ASSUMPTION_NAMES[assumption], policy)


def _markov_state(e: Evidence) -> _Trial | None:
    """Given a Markov state and the action, nothing else predicts the errors of the models."""
    if not e.has("u"):
        return None
    u = e.u
    weight = e.episodes.before_cuts(e.ratio) if e.config.continuing else e.ratio
    trial = _Trial(weight, others={Series.U: u, Series.U_GAP: u - e.discounted(np.ones(len(u)))})
    if e.has("q"):
        trial.outcomes[Series.TD_ERROR] = e.td_error
    if e.has("mean_reward"):
        trial.outcomes[Series.REWARD_ERROR] = e.metric.reward - e.column("mean_reward")
    if e.has("end_error"):
        trial.outcomes[Series.END_ERROR] = e.column("end_error")
    if not trial.outcomes:
        return trial
    traces = e.layout.earlier(e.ratio - 1, np.array(list(TRACES.values())))
    trial.probes = dict(zip(TRACES, traces))
    trial.probes[Series.STEP] = e.layout.by_step(np.arange(e.layout.longest, dtype=float))
    errors = trial.outcomes.get(Series.REWARD_ERROR, trial.outcomes.get(Series.TD_ERROR))
    assert errors is not None
    later_errors = e.layout.remaining(errors) - errors
    trial.by_position = {
        Series.ONE: np.ones(len(u)),
        Series.EXCESS: e.ratio - 1,
        Series.LATER_ERRORS: later_errors,
        Series.EXCESS_TIMES_LATER_ERRORS: (e.ratio - 1) * later_errors,
    }
    if e.has("ratio_excess") and e.has("q"):
        gain = u * e.column("ratio_excess")
        trial.others |= {Series.U_WITHIN_STATE: gain, Series.WITHIN_STATE: gain * e.td_error}
    return trial


def _own_item_only(e: Evidence) -> _Trial | None:
    """A position's reward must not go with how much the target likes the items at the others."""
    if independent_positions.name not in e.config.requested:
        return None
    excess = e.ratio - 1
    probes = {
        Series.OTHER_ITEMS: e.layout.by_episode(e.total(excess)) - excess,
        Series.ITEM_ABOVE: _just_above(e.layout, excess),
    }
    weighted = {name: e.ratio * values for name, values in probes.items()}
    return _Trial(e.ratio, probes, {Series.REWARD: e.metric.reward}, by_position=weighted)


def _items_add_up(e: Evidence) -> _Trial | None:
    """A slate's reward must not go with pairs of items, which are the next terms of the product of its ratios."""
    if pseudo_inverse.name not in e.config.requested:
        return None
    excess = e.ratio - 1
    (all_above,) = e.layout.earlier(excess, np.ones(1))
    probes = {Series.PAIRS: excess * all_above, Series.NEIGHBOURS: excess * _just_above(e.layout, excess)}
    outcomes = {Series.RETURN: e.layout.by_episode(e.metric.returns)}
    return _Trial(np.ones(len(excess)), probes, outcomes, by_position=probes)


def _just_above(layout: Layout, values: Floats) -> Floats:
    (above,) = layout.earlier(values, np.zeros(1))
    return above


def _category_only(e: Evidence) -> _Trial | None:
    """The reward must not go with how much the target likes the action within its category."""
    if not e.has("category_log_ratio"):
        return None
    of_category = np.exp(e.column("category_log_ratio"))
    within = np.where(of_category > 0, e.ratio / of_category - 1, 0)
    return _Trial(of_category, {Series.ACTION: within}, {Series.REWARD: e.metric.reward})


def _position_bias(e: Evidence) -> _Trial | None:
    """Nothing tests this. Only the sizes of the ratios are summed, for the interval."""
    if not e.has("target_position"):
        return None
    ratios = position_ratios(e)
    return _Trial(np.ones(len(ratios)), others={Series.U: ratios, Series.U_GAP: ratios - 1})


def _fitted_logger(e: Evidence) -> _Trial | None:
    """Right probabilities balance any function of the features. The one that matters is what q has left out."""
    if not (e.has("q") and e.has("rival_q")):
        return None
    weighted = e.ratio * (e.column("rival_q") - e.column("q"))
    expected = e.column("rival_v") - e.column("v")
    return _Trial(np.ones(len(weighted)), others={Series.IMBALANCE: e.discounted(weighted - expected)})


_TRIALS: dict[Assumption, Callable[[Evidence], _Trial | None]] = {
    Assumption.MARKOV_STATE: _markov_state,
    Assumption.OWN_ITEM_ONLY: _own_item_only,
    Assumption.ITEMS_ADD_UP: _items_add_up,
    Assumption.CATEGORY_ONLY: _category_only,
    Assumption.POSITION_BIAS: _position_bias,
    Assumption.FITTED_LOGGER: _fitted_logger,
}


def sum_trials(episodes: Episodes, weights: Weights) -> dict[Key, Block[TrialSums]]:
    """A block for each assumption that one of this policy's estimators makes."""
    blocks = {}
    for assumption, trial_of in _TRIALS.items():
        metrics = {}
        for name, metric in episodes.metrics.items():
            trial = trial_of(Evidence(episodes, weights, metric))
            if trial:
                metrics[name] = _summed(trial, episodes)
        if metrics:
            blocks[trial_key(assumption, weights.policy)] = Block.whole(TrialSums(metrics))
    return blocks


def _summed(trial: _Trial, episodes: Episodes) -> TrialMetricSums:
    layout = episodes.layout
    probes = {name: trial.weight * values for name, values in trial.probes.items()}
    as_they_are = {Series.WEIGHT: trial.weight} | probes | trial.others
    terms = {str(name): Ratio(layout.total(values)) for name, values in as_they_are.items()}
    for outcome, values in trial.outcomes.items():
        terms[str(outcome)] = Ratio(layout.total(trial.weight * values))
        for probe, weighted in probes.items():
            terms[product_label(probe, outcome)] = Ratio(layout.total(weighted * values))

    whole = Cells.whole(layout.episodes, episodes.sample_weights)
    groups = None
    if episodes.is_clustered and episodes.groups is not None:
        groups = Grid.of_episodes(whole, episodes.groups, np.zeros(layout.episodes), terms)
    outcomes = {name: episodes.weighed(values) for name, values in trial.outcomes.items()}
    by_position = {str(name): _by_position(episodes.weighed(x), layout) for name, x in trial.by_position.items()}
    return TrialMetricSums(
        TermSums(RatioMoments.of(whole, terms), groups),
        powers={str(name): _power_sums(values) for name, values in (as_they_are | outcomes).items()},
        by_position=by_position,
    )


def _by_position(values: Floats, layout: Layout) -> PositionSums:
    def summed(per_step: Floats) -> Floats:
        totals = np.add.reduceat(per_step, layout.offsets)[:POSITIONS]
        return np.pad(totals, (0, POSITIONS - len(totals)))[None]

    return PositionSums(summed(values), summed(values**2))


def _power_sums(values: Floats) -> Floats:
    squares = values * values
    cubes_sum = np.einsum("i,i", squares, values)
    fourth_powers_sum = np.einsum("i,i", squares, squares)
    return np.array([[len(values), values.sum(), squares.sum(), cubes_sum, fourth_powers_sum]])
