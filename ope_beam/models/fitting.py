"""Cross-fitting, in two passes: sums over all episodes, then scores from models that never saw the episode.

Episodes are divided into *folds* by a hash of their id or cluster. A fold is scored by a model of the other folds.
A smooth model has one more pass before these, which samples the steps to place its basis.
A model's *owner* is the policy that it is fitted for. Policies that are only a column all share that of `ANY_POLICY`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config.models import BEHAVIOR
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.flat import model_key
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.estimation.sums.segments import FitMeasures
from ope_beam.models.basis import SmoothBasis, basis_sample
from ope_beam.models.inputs import Inputs, Output
from ope_beam.models.linear import LinearModel
from ope_beam.models.linear_sums import LinearSums
from ope_beam.models.propensity import FITTED_PROBABILITY, CountedPropensities, Propensities, StackedPropensities
from ope_beam.models.regression import RegressionModel, RivalModel, regression_sample
from ope_beam.models.settings import FitSettings
from ope_beam.models.smooth import SmoothModel
from ope_beam.models.smooth_sums import SmoothSums
from ope_beam.models.tabular import TabularModel
from ope_beam.models.tabular_sums import TabularSums
from ope_beam.policies.policy import Policy
from ope_beam.tally import Tally


class PolicyModel(Protocol):
    """Every fold's model of one policy."""

    measures: dict[str, float]  # for the table `fits`

    def columns(self, inputs: Inputs, policy: str) -> dict[Output, Floats]:
        """Such as q and v, for each metric."""


class _Kind(NamedTuple):
    sums_of: Callable[..., Any]  # takes the inputs and a policy's name, and gives mergeable sums
    model: Callable[[Any, FitSettings], PolicyModel]  # takes those sums
    needs_basis: bool = False  # `sums_of` then takes that too

    def part(self, policy: str) -> _Part:
        return _Part(policy, self.sums_of.__qualname__)


def _kinds(settings: FitSettings) -> list[_Kind]:
    """The models that each target policy gets."""
    fits_q, fits_ratio = "q" in settings.models, "ratio" in settings.models
    if not settings.features and not settings.is_smooth:
        return [_Kind(TabularSums.of, TabularModel)] if fits_q or fits_ratio else []
    kinds = []
    if settings.solves_q or fits_ratio:
        smooth = _Kind(SmoothSums.of, SmoothModel, needs_basis=True)
        kinds.append(smooth if settings.is_smooth else _Kind(LinearSums.of, LinearModel))
    if settings.regressor is not None:
        kinds.append(_Kind(regression_sample, RegressionModel))
    if fits_q and "behavior" in settings.models:
        kinds.append(_Kind(regression_sample, RivalModel))
    return kinds


def _settings_for(owner: str, settings: FitSettings) -> FitSettings:
    """The logger gets both models, so that it has whichever estimator a policy has."""
    return replace(settings, models=("q", "ratio")) if owner == BEHAVIOR else settings


def _propensities(settings: FitSettings) -> type[CountedPropensities | StackedPropensities]:
    return StackedPropensities if settings.features else CountedPropensities


class _Part(NamedTuple):
    policy: str
    sums_of: str  # the name of the function that made the sums; models that use the same one share them


_OF_LOGGER = _Part(BEHAVIOR, "")
_FOR_BASIS = basis_sample.__qualname__


@dataclass
class FitSums:
    """What a pass before the scoring gives."""

    tally: Tally = field(default_factory=Tally)  # only its facts, to refuse inputs that differ
    parts: dict[_Part, Any] = field(default_factory=dict)  # empty if there is no episode

    @classmethod
    def of(
        cls, batch: EpisodeBatch, settings: FitSettings, policies: Mapping[str, Policy], earlier: Models | None = None
    ) -> Self:
        """Where a fit has two passes, `earlier` is None in the first, and its result in the second."""
        sums = cls(Tally(facts=batch.tally.facts))
        if not batch.layout:
            return sums
        inputs = Inputs(batch, settings, policies)
        owners = dict.fromkeys(map(inputs.model_for, batch.policies), inputs) if _kinds(settings) else {}
        if owners and batch.cut_rows is not None:
            owners[BEHAVIOR] = Inputs(batch, _settings_for(BEHAVIOR, settings), policies)
        if settings.is_smooth and earlier is None:
            for owner, of_owner in owners.items():
                if any(kind.needs_basis for kind in _kinds(of_owner.settings)):
                    sums.parts[_Part(owner, _FOR_BASIS)] = basis_sample(of_owner, owner)
            return sums
        for owner, of_owner in owners.items():
            for kind in _kinds(of_owner.settings):
                part = kind.part(owner)
                if kind.needs_basis and earlier:
                    sums.parts[part] = kind.sums_of(of_owner, owner, earlier.bases[owner])
                elif part not in sums.parts:
                    sums.parts[part] = kind.sums_of(of_owner, owner)
        if "behavior" in settings.models:
            sums.parts[_OF_LOGGER] = _propensities(settings).sums_of(inputs)
        return sums

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        tally = Tally.merged(item.tally for item in items)
        filled = [item.parts for item in items if item.parts]
        if not filled:
            return cls(tally)
        return cls(tally, {key: part.merged([parts[key] for parts in filled]) for key, part in filled[0].items()})

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts.values())


class Models:
    """All that was fitted. The last pass applies it."""

    def __init__(self, sums: FitSums, settings: FitSettings) -> None:
        self.settings = settings
        self.by_policy: dict[str, list[PolicyModel]] = {}
        self.bases = {
            part.policy: SmoothBasis(sample) for part, sample in sums.parts.items() if part.sums_of == _FOR_BASIS
        }
        owners = {part.policy for part in sums.parts if part != _OF_LOGGER}
        for owner in owners - self.bases.keys():  # one with a basis gets its models after the next pass
            of_owner = _settings_for(owner, settings)
            self.by_policy[owner] = [kind.model(sums.parts[kind.part(owner)], of_owner) for kind in _kinds(of_owner)]
        self.logger: Propensities | None = None
        if _OF_LOGGER in sums.parts:
            self.logger = _propensities(settings)(sums.parts[_OF_LOGGER], settings)

    def score(self, batch: EpisodeBatch, policies: Mapping[str, Policy]) -> dict[Key, Block[FitMeasures]]:
        """Adds the models' columns to the batch, and returns their diagnostics."""
        inputs = Inputs(batch, self.settings, policies)
        measures: dict[str, dict[str, float]] = {}
        for owner, models in self.by_policy.items():
            served = [policy for policy in batch.policies if inputs.model_for(policy) == owner]
            if owner == BEHAVIOR:
                served = [BEHAVIOR]
                batch.derived[f"log_ratio:{BEHAVIOR}"] = np.zeros(inputs.layout.rows)
            outputs = {output: values for model in models for output, values in model.columns(inputs, owner).items()}
            for policy in served:
                batch.derived |= {model_key(role, policy, metric): values for (role, metric), values in outputs.items()}
                measures[policy] = {name: value for model in models for name, value in model.measures.items()}
        if self.logger:
            measures[BEHAVIOR] = measures.get(BEHAVIOR, {}) | _divide_by(self.logger, inputs)
        steps = inputs.weighed(np.ones(inputs.layout.rows)).sum()
        return {Key(Topic.FITS, None, policy): _as_sums(means, steps) for policy, means in measures.items() if means}


def _divide_by(logger: Propensities, inputs: Inputs) -> dict[str, float]:
    """Completes each policy's log ratio, which until now was its log probability alone. Returns the fit's measures."""
    batch = inputs.batch
    predicted = logger.predict(inputs)
    batch.derived[FITTED_PROBABILITY] = predicted.probability
    log_probability = np.log(predicted.probability)
    for policy in batch.policies:
        batch.derived[f"log_ratio:{policy}"] = batch[f"log_ratio:{policy}"] - log_probability
        batch.derived[f"miscalibration:{policy}"] = predicted.miscalibration
    return {
        "calibration_gap": np.average(predicted.miscalibration, weights=inputs.sample_weight),
        "log_loss": -np.average(log_probability, weights=inputs.sample_weight),
    }


def _as_sums(means: dict[str, float], steps: float) -> Block[FitMeasures]:
    """As sums over the steps, so that they merge like everything else."""
    counts = np.full(len(means), steps)
    return Block("measure", list(means), FitMeasures(np.array(list(means.values())) * counts, counts))
