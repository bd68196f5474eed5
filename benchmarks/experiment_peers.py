"""Ratio metrics and the baseline beside tea-tasting, and `dr` over positions beside Open Bandit Pipeline's cascade-DR.

In the environment that `peers.py` describes: pip install tea-tasting && python -m benchmarks.experiment_peers
"""

import numpy as np
import pyarrow as pa
import tea_tasting
from obp import ope

from benchmarks.timing import print_table
from ope_beam import Config, evaluate

RNG = np.random.default_rng(0)


def _row(log, estimator, **settings):
    rows = evaluate(log, Config(**settings)).estimates.to_pylist()
    return next(row for row in rows if row["estimator"] == estimator and row["policy"] == "target")


def split_test(users=200_000):
    arm, before = RNG.integers(2, size=users), RNG.gamma(2, 5, users)
    orders = RNG.poisson(0.1 * before * (1 + 0.05 * arm))
    table = pa.table({"variant": arm, "before": before, "orders": orders, "revenue": RNG.gamma(2 * orders, 10 + arm)})
    metrics = {"ratio": tea_tasting.RatioOfMeans("revenue", "orders"), "CUPED": tea_tasting.Mean("revenue", "before")}
    theirs = tea_tasting.Experiment(metrics).analyze(table)

    log = table.to_pydict() | {"behavior_prob": np.full(users, 0.5), "target_prob": arm, "target_prob_old": 1 - arm}
    shared = {"bandit": True, "baseline": "old"}
    ours = {
        "ratio": _row(log, "snis", **shared, ratios={"aov": "revenue/orders"}),
        "CUPED": _row(log, "dr", **shared, rewards=["revenue"], fit=["q"], features=["before"]),
    }
    for name, row in ours.items():
        result = theirs[name]
        yield f"{name}: lift", "tea-tasting", row["lift"], result.effect_size
        yield f"{name}: its error", "tea-tasting", row["lift_std_error"], result.effect_size / result.statistic
        yield f"{name}: relative lift", "tea-tasting", row["relative_lift"], result.rel_effect_size
        yield f"{name}: its lower end", "tea-tasting", row["relative_lift_ci_low"], result.rel_effect_size_ci_lower


def cascade(lists=1000, positions=3, items=10):
    rows = lists * positions
    ids, steps = np.divmod(np.arange(rows), positions)
    target, q = RNG.dirichlet(np.full(items, 4.0), rows), RNG.random((rows, items))
    action, reward = RNG.integers(items, size=rows), RNG.random(rows)
    behavior, chosen = np.full(rows, 1 / items), target[np.arange(rows), action]
    log = {"episode_id": ids, "step": steps, "reward": reward, "behavior_prob": behavior, "target_prob": chosen}
    log |= {"q": q[np.arange(rows), action], "v": (target * q).sum(axis=1)}
    so_far = (each.reshape(lists, positions).cumprod(axis=1).ravel() for each in (behavior, chosen))
    peer = ope.SlateCascadeDoublyRobust(len_list=positions, n_unique_action=items)
    theirs = peer.estimate_policy_value(ids, action, reward, steps, *so_far, q.ravel(), target.ravel())
    yield "`dr` over positions", "Open Bandit Pipeline", _row(log, "dr")["value"], theirs


if __name__ == "__main__":
    rows = [(*row[:2], f"{row[2]:.9f}", f"{abs(row[2] / row[3] - 1):.0e}") for row in (*split_test(), *cascade())]
    print_table(("figure", "peer", "value", "relative difference"), rows)
