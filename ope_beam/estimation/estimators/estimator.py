"""An estimator: a formula that gives a term, and the traits from which its interval and its verdict follow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ope_beam.arrays import Floats
from ope_beam.config import Config
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.terms import Mean, StepWeighted, Term, Weighted

MODEL = ("q", "v")
MEAN_WEIGHT = "mean_weight"


class Basis(Enum):
    """What must be sound for an estimator to be right."""

    LOG = auto()  # only the log itself
    MODEL = auto()
    WEIGHTS = auto()  # W_t
    OWN_WEIGHTS = auto()  # other weights than W_t, which the estimator gives as `own_weights`
    VISITS = auto()  # the marginal ratios u
    POSITIONS = auto()  # the ratios of position biases


class Weighs(Enum):
    """What a heavy weight multiplies."""

    RETURN = auto()
    LATER_STEPS = auto()  # the rewards from its own step on
    OWN_STEP = auto()


class Choice(Enum):
    """How one of several settings is chosen, once the sums are known."""

    SLOPE = auto()  # the most biased setting that still agrees with all the less biased ones
    MAGIC = auto()  # the blend of all settings with the least estimated error


class Assumption(Enum):
    """What an estimator takes for granted, beyond right probabilities. A value ends "it assumes that ..."."""

    MARKOV_STATE = "the state is Markov: it holds all that shapes the rewards, the ends and both policies' actions"
    OWN_ITEM_ONLY = "a position's reward depends only on its own item"
    ITEMS_ADD_UP = "a slate's reward is a sum over its items"
    CATEGORY_ONLY = "an action matters only through its category"
    POSITION_BIAS = "an item earns in proportion to the given bias of its position, whatever stands around it"
    FITTED_LOGGER = "the fitted probabilities are the logger's, with no unlogged confounder"


@dataclass(frozen=True, eq=False)
class Estimator:
    name: str  # as users see it, and as its sums are stored
    formula: Callable[..., Term | None]  # of the evidence, and of a setting if it has any; None if it does not apply

    # When it is computed
    needs: tuple[str, ...] = ()  # the policy's columns that it reads
    on_request: bool = False  # only when --estimator or --primary names it
    reported: bool = True  # False for a statistic that only verdicts and bounds read
    under_bandit: Estimator | None = None  # the one that it equals where episodes have one step

    # What its value is made of
    settings: Callable[[Config], Sequence[float]] | None = None  # it has a term for each, and none if there is none
    choice: Choice | Estimator | None = None  # how a setting is chosen; or the estimator whose choice it follows
    added_to: Estimator | None = None  # its own term is only a correction to this one's value
    control_variate: Estimator | None = None  # of mean 0. The value then gets the Cressie-Read interval
    joins_steps: bool = False  # it is added to or taken from per-step terms, so their jackknife needs it too
    has_bounds: bool = False

    # What its interval and its verdict go by
    basis: Basis = Basis.WEIGHTS
    own_weights: Callable[[Evidence], Floats] | None = None  # per episode, with expectation 1
    weighs: Weighs = Weighs.RETURN
    needs_support: bool = True  # whether the logger must be able to take each of the target's actions
    assumes: Assumption | None = None
    of_slates: bool = False  # steps are positions, so a reward may depend on later ones too
    scores_like: Estimator | None = None  # the plain mean or ratio whose scores are as heavy-tailed as its own
    biased_from: Estimator | None = None  # the unbiased estimator that it trades against

    @property
    def has_model(self) -> bool:
        return "q" in self.needs

    @property
    def uses_weights(self) -> bool:
        """Whether it weighs whole episodes, or their starts."""
        return self.basis in (Basis.WEIGHTS, Basis.OWN_WEIGHTS)

    @property
    def weighs_steps(self) -> bool:
        """Whether each step has a ratio of its own, which weighs that step alone."""
        return self.basis in (Basis.VISITS, Basis.POSITIONS)

    @property
    def weight_label(self) -> str:
        """Of the term that holds its weights."""
        return f"{self.name}/weight" if self.own_weights else MEAN_WEIGHT

    @property
    def scored_by(self) -> Estimator:
        """The estimator whose summed scores stand for its own."""
        other = self.scores_like or self.biased_from
        return other.scored_by if other else self

    @property
    def keeps_lift_scores(self) -> bool:
        """Whether each episode's score minus the baseline's is summed too, to see how large that difference gets.

        For plain importance sampling, the moments of the weights and of the returns already say so.
        """
        if not self.reported or self.scored_by is not self or self.basis in (Basis.LOG, Basis.MODEL):
            return False
        return self.has_model or self.basis is not Basis.WEIGHTS

    def labels(self, config: Config) -> list[str]:
        """Those under which its terms are summed: one per setting."""
        if config.bandit and self.under_bandit:
            return self.under_bandit.labels(config)
        count = len(self.settings(config)) if self.settings else 1
        return [self.name] if count == 1 else [f"{self.name}/{index}" for index in range(count)]

    def terms(self, evidence: Evidence) -> Iterator[tuple[str, Term]]:
        """By label."""
        config = evidence.config
        if self.on_request and self.name not in config.requested:
            return
        if (config.bandit and self.under_bandit) or not all(map(evidence.has, self.needs)):
            return
        arguments = [(setting,) for setting in self.settings(config)] if self.settings else [()]
        for label, argument in zip(self.labels(config), arguments):
            term = self.formula(evidence, *argument)
            if term is None:
                continue
            if config.bandit and isinstance(term, StepWeighted):
                term = Weighted(term.values)
            yield label, term
            if self.own_weights:
                yield self.weight_label, Mean(self.own_weights(evidence))


def estimator(name: str, **traits: Any) -> Callable[[Callable[..., Term | None]], Estimator]:
    """Makes an `Estimator` of a formula; `traits` are its other fields. It runs once `catalog` lists it."""
    return lambda formula: Estimator(name, formula, **traits)
