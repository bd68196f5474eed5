"""A policy and the log may spell an action in two ways. Either they meet, or the user is told."""

import apache_beam as beam
import numpy as np
import pytest

from ope_beam import Config, EvaluatePolicies, evaluate
from tests.estimation.logs import bandit_log
from tests.policies.test_output import LOG, NUMBERED, value
from tests.samples import assert_same_tables, changed


@pytest.mark.parametrize("rule", ["column:treat", "column:treat:2", "epsilon:0:column:treat:0,1"])
@pytest.mark.parametrize("flags", [[True, False], ["True", "False"], [1.0, 0.0]])
def test_a_rule_of_flags_meets_actions_0_and_1(rule, flags):
    log = changed(NUMBERED, treat=[flags[0]] * 200 + [flags[1]] * 100)
    assert value(rule, log) == pytest.approx((0.6 * 200 + 0.2 * 100) / 300)


@pytest.mark.parametrize("source", ["uniform:2", lambda batch: np.tile([0.1, 0.9], (len(batch), 1))])
def test_logged_flags_meet_a_policy_of_actions_0_and_1(source):
    config = Config(bandit=True, policies={"p": source}, fit=["q"], behavior_table="uniform:false,true")
    found = evaluate(changed(LOG, action=[True, False] * 150), config)
    assert_same_tables(found.estimates, evaluate(NUMBERED, config).estimates)


def test_a_rule_whose_actions_the_log_never_shows_gets_a_hint():
    with pytest.warns(UserWarning, match=r"never shows \('yes'\)"):
        assert value("column:treat", changed(NUMBERED, treat="yes")) == 0


def test_a_pipeline_refuses_a_mistyped_action():
    config = Config(bandit=True, policies={"new": {"action": ["Mail"], "prob": [1.0]}})
    with pytest.raises(Exception, match="Spell them alike"), beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([changed(LOG, action="mail")]) | EvaluatePolicies(config)


def test_actions_counted_from_one_and_from_zero():
    log = changed(bandit_log([1, 0, 1]), target_prob=None, action=[1, 2, 3])
    table = {"action": [0, 1, 2], "prob": [0.2, 0.3, 0.5]}
    with pytest.warns(UserWarning, match=r"never shows \('0'\).*lacks actions of the log \('3'\)"):
        evaluate(log, Config(bandit=True, policies={"new": table}))
