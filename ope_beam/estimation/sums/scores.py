"""Every estimator's terms over a batch, for one policy: what `summing` then sums in each segment."""

from functools import cached_property

from ope_beam.arrays import Floats
from ope_beam.episodes.flat import Episodes, Weights
from ope_beam.estimation.estimators.catalog import ESTIMATORS, REPORTED, plainest, terms_of
from ope_beam.estimation.estimators.evidence import Evidence
from ope_beam.estimation.estimators.positions import position_ratios, unseen_attention
from ope_beam.estimation.estimators.terms import (
    OF_BASELINE,
    RESIDUAL,
    StepWeighted,
    Term,
    Weighted,
    gap_label,
    lift_label,
    prefixed,
    step_label,
)
from ope_beam.estimation.sums.moments import BASELINE_WEIGHT, POLICY_WEIGHT, UNWEIGHTED, Ratio


class PolicyScores:
    """Its dictionaries are by metric, and then by label."""

    def __init__(self, episodes: Episodes, policy: str, baseline: PolicyScores | None = None) -> None:
        self.config = episodes.config
        self.weights = Weights(episodes, policy)
        self.baseline = baseline
        self.terms: dict[str, dict[str, Term]] = {}
        self.shapes: dict[str, dict[str, Ratio]] = {}
        for name, metric in episodes.metrics.items():
            evidence = Evidence(episodes, self.weights, metric)
            self.terms[name] = terms_of(evidence)
            self.shapes[name] = self._shapes(evidence)
        self._evidence = Evidence(episodes, self.weights, metric)  # for what does not depend on the metric

    def _shapes(self, evidence: Evidence) -> dict[str, Ratio]:
        """Scores that are summed only to see how large they get: lifts, gaps between weights, and residuals."""
        terms = self.terms[evidence.metric.name]
        baseline_terms = self.baseline.terms[evidence.metric.name] if self.baseline else {}
        shapes = {}
        for name, estimator in sorted(ESTIMATORS.items()):
            if name not in terms or (baseline_terms and name not in baseline_terms):
                continue
            if estimator.keeps_lift_scores:
                reference = baseline_terms[name].values if baseline_terms else evidence.metric.returns
                shapes[lift_label(name)] = Ratio(terms[name].values - reference)
            weights = estimator.weight_label
            if baseline_terms and gap_label(weights) not in shapes:
                shapes[gap_label(weights)] = Ratio(terms[weights].values - baseline_terms[weights].values)
        if evidence.has("q"):
            shapes[RESIDUAL] = Ratio(evidence.total(evidence.discounted_td_error))
        return shapes

    @property
    def log_weights(self) -> list[Floats]:
        """Those of the denominators `POLICY_WEIGHT` and `BASELINE_WEIGHT`."""
        return [scores.weights.log_last for scores in (self, self.baseline) if scores]

    @property
    def step_ratios(self) -> Floats | None:
        """The ratios that each weigh one step: of visits, or of positions."""
        if self.config.position_bias:
            return position_ratios(self._evidence)
        return self._evidence.u if self._evidence.has("u") else None

    @cached_property
    def unsupported(self) -> Floats | None:
        """Per step: how much of what the policy does the logger never would, if that is known."""
        if self.config.position_bias:
            return unseen_attention(self._evidence)
        return self._evidence.column("unsupported") if self._evidence.has("unsupported") else None

    def contributions(self, metric: str) -> Floats:
        """Each episode's score, by the estimator that `influential` goes by."""
        (label,) = plainest(self.config).labels(self.config)
        return self.terms[metric][label].values

    def with_baseline(self, metric: str, only_reported: bool = False) -> dict[str, Ratio]:
        """A baseline's terms are summed beside the policy's, so that a lift's error is paired."""
        terms = self.per_episode(metric)
        if self.baseline:
            terms |= prefixed(OF_BASELINE, self.baseline.per_episode(metric, BASELINE_WEIGHT))
        if not only_reported or self.config.continuing:  # there, values have other terms in them too
            return terms
        reported = {label for estimator in REPORTED for label in estimator.labels(self.config)}
        return {label: term for label, term in terms.items() if label.removeprefix(OF_BASELINE) in reported}

    def per_episode(self, metric: str, weight: int = POLICY_WEIGHT) -> dict[str, Ratio]:
        """The terms with a value per episode. The self-normalized ones get the denominator `weight`."""
        return {
            label: Ratio(term.values, weight if isinstance(term, Weighted) else UNWEIGHTED)
            for label, term in self.terms[metric].items()
            if not isinstance(term, StepWeighted)
        }

    def per_step(self) -> dict[str, Floats]:
        """The terms with a value per step, of all metrics."""
        return {
            step_label(label, metric): term.values
            for metric, terms in self.terms.items()
            for label, term in terms.items()
            if isinstance(term, StepWeighted)
        }
