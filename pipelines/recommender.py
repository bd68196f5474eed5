"""A worked example: new rankers for a shop, judged from its logs as they are. docs/recommender.md explains it.

The shop is simulated, so each estimate can be set beside the truth.

    python pipelines/recommender.py --output out/shop
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit, softmax

import ope_beam

ITEMS = 100_000
FEWEST_CANDIDATES, MOST_CANDIDATES = 50, 500
REQUESTS_PER_USER = 10
REQUESTS_PER_FILE = 10_000
KEPT_WITHOUT_CLICK = 0.1
ORDERS_PER_CLICK = 0.3
POLICIES = {"behavior": "softmax:old_score", "relevant": "softmax:new_score", "premium": "softmax:premium_score"}


class Shop(NamedTuple):
    appeal: np.ndarray  # by item
    log_price: np.ndarray  # by item
    eagerness: np.ndarray  # by user; it makes a user's requests alike


def simulate(folder: Path, requests: int, seed: int = 0) -> dict[tuple[str, str], float]:
    """Writes decisions/, clicks/ and purchases/. Gives each policy's true metrics, over all requests."""
    rng = np.random.default_rng(seed)
    shop = Shop(rng.normal(size=ITEMS), rng.normal(3, 0.5, ITEMS), rng.normal(0, 0.7, requests // REQUESTS_PER_USER))
    totals: Counter[tuple[str, str]] = Counter()
    for first in range(0, requests, REQUESTS_PER_FILE):
        ids = np.arange(first, min(first + REQUESTS_PER_FILE, requests))
        for name, table in serve(rng, shop, ids, totals).items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            pq.write_table(table, folder / name / f"part-{first}.parquet")
    truth = {key: total / requests for key, total in totals.items()}
    for policy in POLICIES:
        truth[policy, "order_value"] = truth[policy, "revenue"] / (ORDERS_PER_CLICK * truth[policy, "click"])
    return truth


def serve(rng: np.random.Generator, shop: Shop, ids: np.ndarray, totals: Counter) -> dict[str, pa.Table]:
    """The three logs of these requests. What each policy would earn on them is added to `totals`."""
    count = len(ids)
    users = rng.integers(len(shop.eagerness), size=count)
    lengths = rng.integers(FEWEST_CANDIDATES, MOST_CANDIDATES + 1, count)
    is_offered = np.arange(MOST_CANDIDATES) < lengths[:, None]
    strides = 10 * rng.integers(1000, size=(count, 1)) + 1  # these share no factor with ITEMS, so no item repeats
    items = (rng.integers(ITEMS, size=(count, 1)) + strides * np.arange(MOST_CANDIDATES)) % ITEMS

    appeal, log_price = shop.appeal[items], shop.log_price[items]
    click_rate = expit(-3.5 + 0.7 * appeal + shop.eagerness[users, None])
    old_score = 0.5 * appeal + 0.5 * rng.normal(size=items.shape)
    scores = {"old_score": old_score, "new_score": old_score + 0.3 * appeal, "premium_score": old_score + log_price}
    scores = {name: values.astype(np.float32) for name, values in scores.items()}
    probs = {}
    for policy, column in zip(POLICIES, scores):
        probs[policy] = softmax(np.where(is_offered, scores[column].astype(float), -np.inf), axis=1)
        totals[policy, "click"] += (probs[policy] * click_rate).sum()
        totals[policy, "revenue"] += (probs[policy] * click_rate * ORDERS_PER_CLICK * np.exp(log_price)).sum()

    drawn_places = (probs["behavior"].cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
    shown = np.arange(count), drawn_places
    is_clicked = rng.random(count) < click_rate[shown]
    is_bought = is_clicked & (rng.random(count) < ORDERS_PER_CLICK)
    chance_kept = np.where(is_clicked, 1, KEPT_WITHOUT_CLICK)
    is_kept = rng.random(count) < chance_kept

    decisions = {"request_id": ids, "user_id": users, "action": items[shown], "sample_weight": 1 / chance_kept}
    decisions = {name: values[is_kept] for name, values in decisions.items()}
    predicted = expit(-3.3 + 0.6 * appeal).astype(np.float32)  # the shop's own click model, which is a little off
    offsets = np.append(0, lengths[is_kept].cumsum())
    for name, values in {"candidates": items, **scores, "q_values": predicted}.items():
        decisions[name] = pa.ListArray.from_arrays(offsets, values[is_offered & is_kept[:, None]])
    ones = np.ones(count, int)
    clicks = pa.table({"request_id": ids, "click": ones}).filter(is_clicked)
    purchases = pa.table({"request_id": ids, "revenue": np.exp(log_price[shown]), "orders": ones}).filter(is_bought)
    return {"decisions": pa.table(decisions), "clicks": clicks, "purchases": purchases}


def evaluate(folder: Path) -> ope_beam.Result:
    config = ope_beam.Config(
        bandit=True,
        event_id="request_id",
        outcomes=[folder / "clicks", folder / "purchases"],
        join_on=["request_id"],
        no_outcome="zero",
        rewards=["click", "revenue"],
        ratios={"order_value": "revenue/orders"},
        policies=POLICIES,
    )
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ope_beam.EvaluateLog(folder / "decisions", folder / "run", config, overwrite=True)
    return ope_beam.load(folder / "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--requests", type=int, default=200_000)
    arguments = parser.parse_args()
    truth = simulate(arguments.output, arguments.requests)
    result = evaluate(arguments.output)
    print(result)
    for row in result.summary.to_pylist():
        policy, metric = row["policy"], row["metric"]
        true_lift = truth[policy, metric] / truth["behavior", metric] - 1
        interval = f"{row['relative_lift_ci_low']:+.1%} to {row['relative_lift_ci_high']:+.1%}"
        print(f"{policy} on {metric}: {row['relative_lift']:+.1%} ({interval}); the truth is {true_lift:+.1%}")


if __name__ == "__main__":
    main()
