"""Which outcomes are repeats, where tables name their ids differently; and what does not belong among outcomes."""

import pyarrow as pa
import pytest

from ope_beam import Config, InputError, evaluate
from tests.log_files import write
from tests.samples import estimate

DECISIONS = {"request": [1, 2, 3, 4], "behavior_prob": [0.5] * 4, "target_prob": [0.5] * 4}
CLICKS = {"request": [1, 1, 2], "click_id": [7, 7, 8], "click": [1, 1, 1]}
ORDERS = {"request": [1, 1], "order_id": [7, 7], "revenue": [20, 20]}
JOIN = {"bandit": True, "join_on": ["request"], "no_outcome": "zero"}


def means(outcome_id, outcomes=(CLICKS, ORDERS)):
    result = evaluate(DECISIONS, Config(**JOIN, rewards=["click", "revenue"], outcome_id=outcome_id), outcomes)
    return [estimate(result, "logged", metric=metric)["value"] for metric in ("click", "revenue")]


@pytest.mark.parametrize("outcome_id", ["order_id,click_id", "request"])
def test_each_table_drops_its_repeats(outcome_id):
    assert means(outcome_id) == [0.5, 5]


def test_a_table_without_the_id_is_refused_unless_the_list_ends_in_a_comma():
    with pytest.raises(InputError, match=r"outcomes with 'click' would count twice.*`outcome_id='order_id,'`"):
        means("order_id")
    with pytest.warns(UserWarning, match="outcomes with 'click' have no"):
        assert means("order_id,") == [0.75, 5]


def test_a_copy_of_a_file_counts_once_under_any_of_the_ids(tmp_path):
    for name, table in [("clicks.csv", CLICKS), ("clicks again.csv", CLICKS), ("orders.csv", ORDERS)]:
        write(pa.table(table), tmp_path / name)
    assert means("order_id,click_id", tmp_path) == [0.5, 5]


def test_a_sample_weight_among_the_outcomes_is_refused():
    with pytest.raises(InputError, match="must be in the log of decisions"):
        evaluate(DECISIONS, Config(**JOIN, rewards=["click"]), CLICKS | {"sample_weight": [1, 1, 20]})
