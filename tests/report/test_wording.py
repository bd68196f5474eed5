"""How a decision is explained."""

from pathlib import Path

import numpy as np
import pytest

from ope_beam import evaluate, load
from ope_beam.report.wording import explanation

VERSION_1 = Path(__file__).parents[1] / "stored" / "v1-bandit-events-risk" / "run"


def slate_headline(gain_from_item_above):
    """Of slates with two positions, by an estimator that assumes each reward to depend only on its own item."""
    rng = np.random.default_rng(0)
    liked = rng.integers(2, size=(3000, 2))
    rewards = rng.normal(liked)
    rewards[:, 1] += gain_from_item_above * liked[:, 0]
    slates, positions = np.indices(liked.shape)
    log = {
        "episode_id": slates.ravel(),
        "step": positions.ravel(),
        "reward": rewards.ravel(),
        "behavior_prob": np.full(liked.size, 0.5),
        "target_prob": np.where(liked, 0.8, 0.2).ravel(),
    }
    result = evaluate(log, {"primary": "slate_independent"})
    (row,) = result.summary.to_pylist()
    return row, result.run["config"]


@pytest.mark.parametrize(("gain", "code", "stands_in_for"), [(0, "assumes", None), (2, "passed", "slate_independent")])
def test_a_reliable_headline_shows_its_caveat_whatever_its_words(gain, code, stands_in_for):
    row, config = slate_headline(gain)
    assert (row["verdict"], row["reason_code"], row["stands_in_for"]) == ("reliable", code, stands_in_for)
    assert explanation(row, config).endswith(f"); {row['reason']}")
    plain = row | {"reason_code": "passed", "stands_in_for": None, "reason": "in other words"}
    assert explanation(plain, config).endswith(f"by {row['estimator']})")


def test_a_table_without_reason_codes_is_explained():
    stored = load(VERSION_1)
    (row, *_) = (row for row in stored.summary.to_pylist() if row["verdict"] == "reliable")
    assert row["reason_code"] is None
    text = explanation(row, stored.run["config"])
    assert "against the logger" in text
    assert row["reason"] not in text
