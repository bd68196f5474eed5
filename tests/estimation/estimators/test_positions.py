"""`pbm`, against the definition."""

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, InvalidEpisodes, evaluate, merge
from tests.samples import assert_same_results, changed, estimate, one

BIAS = np.array([1, 0.6, 0.4, 0.3])
CONFIG = Config(position_bias=BIAS.tolist(), segments=["country"])


def ranked_log(lists=300):
    rng = np.random.default_rng(0)
    ids, steps = np.indices((lists, 4)).reshape(2, -1)
    positions = rng.random((lists, 4)).argsort(axis=1).ravel()
    reward = (rng.random(len(ids)) < 0.4 * BIAS[steps]) * 1.0
    return pa.table(
        {"episode_id": ids, "step": steps, "reward": reward, "target_position": positions, "country": ids % 2}
    )


def test_value_lift_and_errors():
    log = ranked_log()
    reward, positions = (log[name].to_numpy().reshape(-1, 4) for name in ("reward", "target_position"))
    scores = (reward * BIAS[positions] / BIAS).sum(axis=1)
    lifts = scores - reward.sum(axis=1)
    row = estimate(evaluate(log, CONFIG), "pbm")
    expected = [scores.mean(), scores.std(ddof=1) / np.sqrt(300), lifts.mean(), lifts.std(ddof=1) / np.sqrt(300)]
    assert [row[each] for each in ("value", "std_error", "lift", "lift_std_error")] == pytest.approx(expected, rel=1e-9)
    assert (row["headline"], row["verdict"], row["reason_code"]) == (True, "reliable", "assumes_untestable")


def test_positions_count_as_steps_do():
    log = ranked_log()
    from_one = changed(log, **{name: log[name].to_numpy() + 1 for name in ("step", "target_position")})
    config = Config(position_bias=BIAS.tolist(), segments=["country"], first_step=1)
    assert_same_results(evaluate(from_one, config), evaluate(log, CONFIG))


def test_runs_merge():
    log = ranked_log()
    assert_same_results(merge([evaluate(log[:400], CONFIG), evaluate(log[400:], CONFIG)]), evaluate(log, CONFIG))


def test_an_empty_place_is_missing_support():
    log = ranked_log()
    positions = log["target_position"].to_numpy()
    result = evaluate(changed(log, target_position=pa.array(positions, mask=positions == 1)), CONFIG)
    assert (estimate(result, "pbm")["verdict"], estimate(result, "pbm")["decision"]) == ("unidentified", "inconclusive")
    assert one(result.overlap)["unsupported_mass"] == pytest.approx(0.6 / BIAS.sum())


@pytest.mark.parametrize(
    ("first_list", "message"),
    [([0, 0, 1, 2], "two items of one list at the same position"), ([0, 1, 2, 4], "not one of the positions")],
)
def test_bad_positions_are_refused(first_list, message):
    log = ranked_log()
    with pytest.raises(InvalidEpisodes, match=message):
        evaluate(changed(log, target_position=first_list + log["target_position"].to_pylist()[4:]), CONFIG)


def test_a_list_longer_than_the_biases_is_refused():
    log = ranked_log()
    steps = log["step"].to_numpy()
    with pytest.raises(InputError, match="lists of 4 items"):
        evaluate(changed(log, target_position=pa.array(steps, mask=steps == 3)), Config(position_bias=[1, 0.6, 0.4]))


def test_items_shown_need_no_attention():
    ratios = {"ctr": "reward/steps", "by_column": "reward/shown"}
    result = evaluate(
        changed(ranked_log(), shown=1.0), Config(position_bias=BIAS.tolist(), rewards=["reward"], ratios=ratios)
    )
    clicks, rate = (estimate(result, "pbm", metric=metric) for metric in ("reward", "ctr"))
    assert (rate["value"], rate["relative_lift"]) == pytest.approx((clicks["value"] / 4, clicks["relative_lift"]))
    assert estimate(result, "pbm", metric="by_column")["reason_code"] == "denominator_needs_no_look"


def test_one_reward_for_a_whole_list_is_refused():
    log = {"episode_id": [1, 2], "reward": [1.0, 0.0], "target_position": [[1, 0], [0, 1]]}
    with pytest.raises(InputError, match="which position earned it"):
        evaluate(log, Config(position_bias=[1, 0.5], episode_rows=True))
