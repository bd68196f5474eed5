"""What models are fitted on and applied to."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Bools, Floats, Ints
from ope_beam.config.models import BEHAVIOR
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.continuing import CUT
from ope_beam.episodes.flat import reward_of
from ope_beam.errors import InputError
from ope_beam.models.counts import Coded
from ope_beam.models.features import Features
from ope_beam.models.settings import FitSettings
from ope_beam.policies.distributions import Distribution
from ope_beam.policies.policy import Policy
from ope_beam.values import hashing
from ope_beam.values.features import filled

# A policy with one action that stands for all. Its q is the logger's value of the state, and equals its v. As the model
# of any other policy, that leaves `dr` unbiased, and takes out the noise that the state explains.
ANY_POLICY = ""
IGNORE_THE_ACTION = (ANY_POLICY, BEHAVIOR)  # the logger's own models extend its value past a cut


class Choices(NamedTuple):
    """A policy's probabilities at each step, and the index of the logged action among its actions."""

    distribution: Distribution
    taken: Ints  # the actions that the policy does not know share the index after its own

    @property
    def width(self) -> int:
        """The number of indexes."""
        return len(self.distribution.actions) + 1


class Output(NamedTuple):
    """Of a column that a model gives."""

    name: str
    metric: int = 0  # its index among the summed metrics


def feature_columns(batch: EpisodeBatch, features: Sequence[str]) -> dict[str, pa.Array]:
    """By name. The state is one of them, if the log has one."""
    arrays = {name: filled(batch.ordered(f"feature:{name}")) for name in features}
    if "state" in batch:
        arrays.setdefault("state", batch.ordered("state"))
    return arrays


class Inputs:
    """One batch's arrays, a row per step in the layout's order."""

    def __init__(self, batch: EpisodeBatch, settings: FitSettings, policies: Mapping[str, Policy]) -> None:
        assert batch.layout
        self.batch = batch
        self.layout = batch.layout
        self.settings = settings
        self._policies = policies

    @cached_property
    def fold(self) -> Ints:
        return self.layout.by_episode(self.batch.buckets(hashing.FOLD, self.settings.folds))

    @cached_property
    def step(self) -> Ints:
        return self.layout.by_step(np.arange(self.layout.longest))

    @cached_property
    def level(self) -> Ints:
        return self.step if self.settings.has_horizon else np.zeros(self.layout.rows, np.intp)

    @cached_property
    def rewards(self) -> list[Floats]:
        """By metric."""
        return [reward_of(metric, self.batch, self.layout) for metric in self.settings.metrics]

    @cached_property
    def sample_weight(self) -> Floats | None:
        return self.batch.step_sample_weights

    def weighed(self, values: Floats) -> Floats:
        return values if self.sample_weight is None else values * self.sample_weight

    @cached_property
    def is_cut(self) -> Bools | None:
        """Whether the episode goes on, but its next state was not logged. None if the log cannot have such steps."""
        return None if self.batch.cut_rows is None else self.batch.flags(CUT)

    @cached_property
    def transition_weight(self) -> Floats | None:
        """How much a step counts towards q and u: its sample weight, but 0 at a cut, which must not pass for an end."""
        return self.sample_weight if self.is_cut is None else self.weighed((~self.is_cut).astype(float))

    @cached_property
    def state(self) -> pa.DictionaryArray:
        return self.batch.ordered("state")

    @cached_property
    def states(self) -> Coded:
        return Coded.of(self.state)

    @cached_property
    def features(self) -> Features:
        return Features.of(feature_columns(self.batch, self.settings.features))

    def ratios(self, policy: str) -> Floats:
        if policy in IGNORE_THE_ACTION:
            return np.ones(self.layout.rows)
        return np.exp(self.batch[f"log_ratio:{policy}"])

    def model_for(self, policy: str) -> str:
        """Whose model serves a policy: its own, or `ANY_POLICY`'s if only its logged probabilities are known."""
        if f"choice:{policy}" in self.batch:
            return policy
        if "ratio" in self.settings.models or "behavior" in self.settings.models:
            raise InputError(
                f"For --fit ratio, or --fit q with --fit behavior, the policy {policy!r} must give the probabilities "
                "of all actions, and those must be the same in every row. Give it with --policy NAME=SOURCE, and "
                "ignore any column for it with --column ROLE=."
            )
        return ANY_POLICY

    def choices(self, policy: str) -> Choices:
        if policy in IGNORE_THE_ACTION:
            first = np.zeros(self.layout.rows, np.intp)
            return Choices(Distribution(pa.array(["any"]), np.ones((1, 1)), contexts=first), taken=first)
        distribution = self._policies[policy].unpacked(self.batch.ordered(f"choice:{policy}"))
        taken = self.batch.ordered(f"action:{policy}").to_numpy()
        return Choices(distribution, np.where(taken < 0, len(distribution.actions), taken))
