"""How often intervals cover and decisions are right. These are a slice of `benchmarks/calibration/`."""

import numpy as np

from benchmarks.calibration import held_out
from benchmarks.calibration import shared_errors as calibration
from benchmarks.calibration.scoring import pooled_coverage, problems_of, score

QUICK = ["Pareto payments, 3,000", "refunds x6", "ratings, 600", "differs in 2 of", "linear q, 500", "300 users"]


def test_reliable_intervals_cover_on_families_that_no_rule_was_set_on():
    problems = [each for each in problems_of(held_out.FAMILIES) if any(name in each.name for name in QUICK)]
    scores = [score(problem, 60) for problem in problems]
    assert len(scores) == len(QUICK)
    assert min(pooled_coverage(scores)) >= 0.94  # 95%, less what so few runs can miss it by
    assert min(each.reliable for each in scores) >= 0.9
    assert np.mean([each.right for each in scores]) >= 0.3


def test_segments_share_the_error_rate():
    assert calibration.false_decisions(100, 0.3, rows=400) <= 0.1


def test_policies_share_the_error_rate():
    assert calibration.false_decisions_among_policies(40, 0.3, rows=500) <= 0.125


def test_clusters_widen_intervals_until_they_cover():
    assert calibration.clustered_coverage(120, 300, False)[1] < 0.6
    assert min(calibration.clustered_coverage(120, 300, True)[1:]) >= 0.9
