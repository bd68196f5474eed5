"""A list of log-probabilities, as of a text's tokens, is summed."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import InputError, evaluate
from tests.log_files import episode_rows
from tests.samples import assert_same_results, changed

RNG = np.random.default_rng(0)
OLD = [(-RNG.exponential(1, length)).tolist() for length in RNG.integers(1, 30, 200)]
NEW = [(np.array(tokens) * RNG.uniform(0.95, 1.05)).tolist() for tokens in OLD]
LOG = pa.table({"reward": RNG.random(200), "behavior_logprob": OLD, "target_logprob": NEW})
SUMMED = changed(LOG, behavior_logprob=list(map(sum, OLD)), target_logprob=list(map(sum, NEW)))
BANDIT = {"bandit": True}


@pytest.mark.parametrize("log", [LOG, changed(LOG, target_logprob=SUMMED["target_logprob"])])
def test_tokens_give_what_their_sums_do(log):
    assert_same_results(evaluate(log, BANDIT), evaluate(SUMMED, BANDIT))


def test_a_dialogue_in_one_row_has_a_list_of_tokens_per_turn():
    turns = {"episode_id": np.arange(200) // 2, "step": np.arange(200) % 2}
    found = evaluate(episode_rows(changed(LOG, **turns)), {"episode_rows": True})
    assert_same_results(found, evaluate(changed(SUMMED, **turns)))


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([], "is empty"),
        ([None, -1.0], "not finite"),
        ([0.5, -9.0], "above 0"),
        ([-1.0, -1.0, -1.0], "lists of different lengths"),
    ],
)
def test_a_bad_token_is_not_lost_in_the_sum(tokens, message):
    log = changed(LOG, behavior_logprob=[[-1.0, -1.0], *OLD[1:]], target_logprob=[tokens, *NEW[1:]])
    with pytest.raises(InputError, match=message):
        evaluate(log, BANDIT)


def test_the_log_probabilities_of_all_actions_are_not_taken_for_tokens():
    log = changed(SUMMED, action=0, behavior_logprob=-1.0, target_logprob=[np.log([0.2, 0.8])] * 200)
    with pytest.raises(InputError, match=r"all actions.*softmax:target_logprob"):
        evaluate(log, BANDIT)
    mended = evaluate(
        log, BANDIT | {"policies": {"target": "softmax:target_logprob"}, "columns": {"target_logprob": ""}}
    )
    assert_same_results(mended, evaluate(changed(log, target_logprob=np.log(0.2)), BANDIT))
