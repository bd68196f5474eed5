"""The rows of the tables that describe weights: `overlap`, `overlap_by_step`, `weight_histogram` and `influential`."""

from collections.abc import Iterator

import numpy as np

from ope_beam.arrays import ranges
from ope_beam.estimation.estimators.catalog import plainest
from ope_beam.estimation.inference.decisions import Decisions
from ope_beam.estimation.inference.overlap import pareto_k, thinned, weights_by_step
from ope_beam.estimation.inference.policy_estimates import PolicyEstimates
from ope_beam.estimation.sums.diagnostics import BIN_EDGES
from ope_beam.runs.tables.rows import Rows, subject_of

# In overlap_by_step: for each segment, and for all the segments of one policy and column.
_FEWEST_STEP_ROWS, _MOST_STEP_ROWS = 5, 200
_ALL_STEP_ROWS = 500_000


def overlap_rows(decisions: Decisions) -> Iterator[Rows]:
    estimates = decisions.estimates
    columns = subject_of(estimates) | vars(estimates.overlap) | decisions.on_overlap().columns
    columns["pareto_k"] = pareto_k(estimates.statistics.sums.heaviest, estimates.overlap.episodes)
    yield Rows("overlap", columns)
    yield _step_rows(estimates)
    yield _histogram_rows(estimates)


def _step_rows(estimates: PolicyEstimates) -> Rows:
    most = int(np.clip(_ALL_STEP_ROWS // estimates.cell_count, _FEWEST_STEP_ROWS, _MOST_STEP_ROWS))
    by_step = thinned(weights_by_step(estimates.statistics), most)
    figures = {"step": by_step.steps, "ess": by_step.ess, "mean_weight": by_step.mean_weight}
    return Rows("overlap_by_step", subject_of(estimates, by_step.cells) | figures)


def _histogram_rows(estimates: PolicyEstimates) -> Rows:
    """In a downsampled log, the episodes are shared out as those that they stand for would be."""
    statistics = estimates.statistics
    counts = statistics.sums.histogram * (statistics.episodes / statistics.moments.represented)[:, None]
    cells, bins = np.nonzero(counts)
    episodes = np.maximum(counts[cells, bins].round(), 1)
    figures = {"weight_low": BIN_EDGES[bins], "weight_high": BIN_EDGES[bins + 1], "episodes": episodes}
    return Rows("weight_histogram", subject_of(estimates, cells) | figures)


def influential_rows(estimates: PolicyEstimates) -> Rows:
    statistics = estimates.statistics
    episodes = statistics.metric_sums.influential
    kept = episodes.score != 0
    cells = np.repeat(np.arange(estimates.cell_count), episodes.counts)[kept]
    all_scores = statistics.of(plainest(estimates.config)).value * statistics.moments.represented
    figures = {
        "rank": ranges(np.ones_like(episodes.counts), episodes.counts)[kept],
        "episode_id": np.array(episodes.episode_id, object)[kept] if episodes.episode_id else None,
        "weight": np.exp(episodes.log_weight[kept]),
        "episode_return": episodes.episode_return[kept],
        "share": episodes.score[kept] / all_scores[cells],
    }
    return Rows("influential", subject_of(estimates, cells) | figures)
