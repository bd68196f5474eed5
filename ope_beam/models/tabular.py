"""q and u as tables, from counts of transitions.

`tabular_sums` has the counts, and `tabular_chain` solves them. u is the target's discounted visits over the logged
visits, which is the minimax weight estimator of Uehara, Huang and Jiang (2020).
"""

from collections import defaultdict

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.models.counts import COUNT
from ope_beam.models.inputs import Inputs, Output
from ope_beam.models.settings import FitSettings
from ope_beam.models.tabular_chain import Chain, as_divisor
from ope_beam.models.tabular_sums import PairTables, TabularSums
from ope_beam.values import columns

_SAME_RATIO = 1e-6  # float32 is as coarse
_SEEN_SHARE = Output("seen_share")
_END_CHANCE = Output("end_chance")


class TabularModel:
    """Tables have the shape (folds, nodes, actions + 1)."""

    def __init__(self, sums: TabularSums, settings: FitSettings) -> None:
        tables = PairTables(sums, settings)
        self.states = tables.states
        self.fits_q, self.fits_u = "q" in settings.models, "ratio" in settings.models
        if tables.has_cuts:
            Chain(tables, fold=None).check_extends()
        by_fold: dict[Output, list[Floats]] = defaultdict(list)
        residuals, unseen_visits = [], []
        for fold in range(settings.folds):
            chain = Chain(tables, fold)
            q_by_metric = [chain.q(metric) for metric in range(len(settings.metrics))] if self.fits_q else []
            of_fold = {Output("q", metric): q for metric, q in enumerate(q_by_metric)}
            if self.fits_u:
                flow = chain.flow()
                of_fold |= _tables_for_u(chain, flow, q_by_metric)
                residuals.append(chain.residual(flow))
                unseen_visits.append(chain.unseen_visits(flow))
            for output, table in of_fold.items():
                by_fold[output].append(table)
        self.tables = {output: np.array(of_folds) for output, of_folds in by_fold.items()}

        every_fold = range(settings.folds)  # ratios say nothing of the rewards, so no fold is left out
        visits = tables.total(sums.visits, COUNT, every_fold)
        self.mean_ratios = tables.total(sums.visits, "ratio", every_fold) / as_divisor(visits)
        self.measures: dict[str, float] = {}
        if self.fits_u:
            self.measures = {"flow_residual": float(np.mean(residuals)), "unseen_visits": float(np.mean(unseen_visits))}

    def columns(self, inputs: Inputs, policy: str) -> dict[Output, Floats]:
        choices = inputs.choices(policy)
        levels = inputs.fold * inputs.settings.levels + inputs.level
        nodes = levels * len(self.states) + columns.places(inputs.state, self.states)  # counted through the folds
        pairs = nodes * choices.width + choices.taken
        metrics = range(len(inputs.rewards))
        result = {output: table.take(pairs) for output, table in self.tables.items()}
        if self.fits_q:
            entries = choices.distribution.within(nodes)
            entry_pairs = entries.cells * choices.width + entries.actions
            for metric in metrics:
                result[Output("v", metric)] = entries.mean(self.tables[Output("q", metric)].take(entry_pairs))
        if self.fits_u:
            mean_ratios = self.mean_ratios.take(pairs % self.mean_ratios.size)
            result[Output("ratio_excess")] = _excess(inputs.ratios(policy), mean_ratios)
            result[Output("unseen")] = np.full(len(pairs), self.measures["unseen_visits"])
        if _SEEN_SHARE in result:
            _weigh_ends(result, inputs)
        return result


def _tables_for_u(chain: Chain, flow: Floats, q_by_metric: list[Floats]) -> dict[Output, Floats]:
    """One fold's u, and what its tests and its allowance for cuts need."""
    # A step that is scored counts itself as a visit. Without that, 1 / visits is too large on average.
    tables = {Output("u"): flow / (chain.visits + 1)}
    for metric in range(len(chain.settings.metrics)):
        tables[Output("mean_reward", metric)] = chain.mean_rewards(metric)
    if chain.ends:
        tables[_SEEN_SHARE] = chain.ends.seen_share
        tables[_END_CHANCE] = chain.ends.chance
        for metric, q in enumerate(q_by_metric):
            tables[Output("td_error_of_ends", metric)] = chain.ends.td_errors(metric, q)
    return tables


def _weigh_ends(columns: dict[Output, Floats], inputs: Inputs) -> None:
    """Scales u at the ends by the seen share. That share is an estimate too, and `cut_error` carries its noise."""
    seen_share = columns.pop(_SEEN_SHARE)
    has_next = inputs.layout.following(np.ones(len(seen_share)))
    goes_on = has_next + inputs.is_cut
    end_chance = columns.pop(_END_CHANCE)
    if not inputs.settings.continuing:
        columns[Output("end_error")] = 1 - goes_on - end_chance
    seen_share_error = columns[Output("u")] * (has_next - goes_on * seen_share)
    for output in [output for output in columns if output.name == "td_error_of_ends"]:
        columns[Output("cut_error", output.metric)] = seen_share_error * columns.pop(output)
    columns[Output("u")] *= np.where(goes_on, 1, seen_share)


def _excess(ratios: Floats, mean_ratios: Floats) -> Floats:
    """Each step's ratio over the mean of its pair, minus 1. It is 0 unless a policy looks past the state."""
    excess = np.divide(ratios - mean_ratios, mean_ratios, out=np.zeros(len(ratios)), where=mean_ratios > 0)
    excess[np.abs(excess) <= _SAME_RATIO] = 0
    return excess
