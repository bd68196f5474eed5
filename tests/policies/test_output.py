"""What a policy's code may return."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, evaluate
from tests.samples import changed, estimate

LOG = pa.table({"action": ["mail", "hold"] * 150, "reward": [0.6, 0.2] * 150, "state": [0] * 300})
LOG = changed(LOG, behavior_prob=0.5, event_id=np.arange(300))
NUMBERED = changed(LOG, action=[1, 0] * 150)
FORMS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "table": pa.table,
    "batch": pa.record_batch,
    "records": lambda named: pd.DataFrame(named).to_records(index=False),
}


def returning(form, chances, actions=None):
    def policy(batch):
        return form({name: np.full(len(batch), chance) for name, chance in chances.items()})

    policy.actions = actions
    return policy


def value(policy, log=LOG, estimator="pdis", **settings):
    return estimate(evaluate(log, Config(bandit=True, policies={"p": policy}, **settings)), estimator)["value"]


@pytest.mark.parametrize("actions", [["hold", "mail"], ["mail", "hold"], None])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_named_columns_are_taken_by_name(form, actions):
    policy = returning(form, {"mail": 0.9, "hold": 0.1}, actions)
    assert value(policy) == pytest.approx(0.56)
    assert value(policy, estimator="dr", fit=["q"], behavior_table="uniform:hold,mail") == pytest.approx(0.56, 0.01)


@pytest.mark.parametrize("names", [(1, 0), ("1", "0"), (1.0, 0.0), (True, False)])
@pytest.mark.parametrize("actions", [None, [0, 1], [1, 0]])
@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_numbers_are_names_too(form, names, actions):
    assert value(returning(form, dict(zip(names, (0.9, 0.1))), actions), NUMBERED) == pytest.approx(0.56)


def test_an_action_without_a_column_is_never_taken():
    assert value(returning(dict, {"mail": 1}, ["hold", "mail"])) == pytest.approx(0.6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_of_a_plain_array_is_taken_by_position(frame):
    def unnamed(named):
        return frame(np.stack(list(named.values()), axis=1))

    assert value(returning(unnamed, {"a": 0.1, "b": 0.9}, ["hold", "mail"])) == pytest.approx(0.56)


@pytest.mark.parametrize(
    ("policy", "log", "message"),
    [
        (returning(dict, {"p_mail": 0.9, "p_hold": 0.1}, ["hold", "mail"]), LOG, "'p_mail'.*Name each column"),
        (returning(pd.DataFrame, {"p1": 0.9, "p0": 0.1}), NUMBERED, "action '0', '1'.*the columns 'p0', 'p1'"),
        (returning(dict, {"mail": 1}), LOG, "action 'hold'.*attribute `actions`"),
        (returning(pd.DataFrame, {0: 0.1, 1: 0.9}, [1, 0]), NUMBERED, "actions or positions"),
        (returning(dict, {1: 0.5, "1.0": 0.5}), NUMBERED, "each action once"),
        (returning(dict, {"mail": "high"}), LOG, "no table of numbers"),
        (returning(dict, {}), LOG, "no table of numbers"),
        (returning(lambda named: None, {}), LOG, "returned shape"),
        (returning(dict, {"mail": 1}, ["mail", "mail"]), LOG, "each action once"),
        (returning(dict, {"mail": 1}, {"hold", "mail"}), LOG, "must be a list"),
    ],
)
def test_columns_that_cannot_be_matched_are_refused(policy, log, message):
    with pytest.raises(InputError, match=message):
        value(policy, log)


@pytest.mark.parametrize("form", [lambda frame: frame, dict])
def test_rows_in_another_order_are_refused(form):
    def shuffled(batch):
        return pd.DataFrame({"mail": np.linspace(0, 1, len(batch)), "hold": np.linspace(1, 0, len(batch))})[::-1]

    with pytest.raises(InputError, match="sort_index"):
        value(lambda batch: form(shuffled(batch)))
    assert value(lambda batch: form(shuffled(batch).sort_index())) == pytest.approx(0.4, abs=0.01)
