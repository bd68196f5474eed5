"""Episodes that were cut off, and processes that never end, on exactly solved chains."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.calibration.windows import cut_log, habit, true_value, window_log
from ope_beam import Config, InputError, InvalidEpisodes, evaluate, gate, load, merge
from ope_beam.simulation import Process, policy_table, target_columns
from tests import reference
from tests.samples import assert_same_results, assert_same_tables, changed, estimate, one, ragged_log, write_files

EVEN, QUIET = np.full((8, 2), 0.5), np.tile([0.75, 0.25], (8, 1))
FITTED = {"policies": {"quiet": policy_table(QUIET)}, "fit": ["q", "ratio"]}
LINEAR = {"policies": {"quiet": {"action": [0, 1], "prob": QUIET[0]}}, "fit": ["q", "ratio"], "features": ["x"]}
CHURNING = replace(habit(), moves=habit().moves * np.linspace(0.7, 0.97, 8)[:, None, None])


def window(users=3000, days=10, **options):
    return pa.table(window_log(np.random.default_rng(0), habit(), EVEN, users, days, **options))


def cut(count=3000, limit=5, **options):
    return pa.table(cut_log(np.random.default_rng(0), CHURNING, EVEN, count, limit, **options))


def assert_covers(result, value, logged):
    row, of_logger = one(result.estimates, headline=True), estimate(result, "logged")
    assert (row["estimator"], row["verdict"]) == ("marginal_dr", "reliable")
    assert row["value"] == pytest.approx(value, abs=3 * row["std_error"])
    assert row["lift"] == pytest.approx(value - logged, abs=3 * row["lift_std_error"])
    assert of_logger["value"] == pytest.approx(logged, abs=3 * of_logger["std_error"])
    assert row["value"] - row["lift"] == pytest.approx(of_logger["value"])


@pytest.mark.parametrize("discount", [0.97, 1])
@pytest.mark.parametrize("shape", [{}, {"days": 28, "staggered": True}, {"users": 1, "days": 12_000}])
def test_a_window_gives_the_value_for_ever(discount, shape):
    log = window(**shape)
    result = evaluate(log, Config(**FITTED, continuing=True, discount=discount))
    process = replace(habit(), start=np.eye(8)[log["state"][0].as_py()]) if "users" in shape else habit()
    assert_covers(result, *(true_value(process, policy, discount) for policy in (QUIET, EVEN)))
    assert set(result.estimates["estimator"].to_pylist()) == {"logged", "mis", "marginal_dr"}


def test_what_loses_within_the_window_can_win_for_ever():
    within, for_ever = ({"horizon": 4}, {"continuing": True})
    results = [evaluate(window(20_000, 4), Config(**FITTED, discount=0.99, **scope)) for scope in (within, for_ever)]
    assert [one(result.estimates, headline=True)["decision"] for result in results] == ["worse", "better"]


def right_ratios(log, discount):
    """Any multiple of the target's visits over the logged visits that have a next step."""
    moves = np.einsum("sa,sat->st", QUIET, habit().moves)
    visits = np.linalg.solve(np.eye(8) - min(discount, 1 - 1e-9) * moves.T, habit().start)
    logged_moves = np.einsum("sa,sat->st", EVEN, habit().moves)
    logged = sum(habit().start @ np.linalg.matrix_power(logged_moves, step) for step in range(9))
    return (visits[:, None] / visits.sum() * QUIET / (logged[:, None] * EVEN))[log["state"], log["action"]]


@pytest.mark.parametrize("discount", [0.95, 1])
@pytest.mark.parametrize("wrong", ["q", "u"])
def test_one_right_model_is_enough(discount, wrong):
    log = window_log(np.random.default_rng(1), habit(), EVEN, 20_000, 10)
    q = habit().q(QUIET, min(discount, 1 - 1e-7))
    log |= target_columns(log, QUIET, 0.5 * (q - q.mean()) if wrong == "q" else q)
    log["u"] = right_ratios(log, discount) if wrong == "q" else 1.0 + log["action"]
    with pytest.warns(UserWarning, match="The logger has no model"):
        result = evaluate(log, Config(continuing=True, discount=discount))
    row = estimate(result, "marginal_dr")
    assert row["value"] == pytest.approx(true_value(habit(), QUIET, discount), abs=3 * row["std_error"])
    assert row["std_error"] < 0.02 * row["value"]
    assert (row["lift"], estimate(result, "logged")["value"]) == (None, None)


@pytest.mark.filterwarnings("ignore:The logger has no model")
def test_the_identity_follows_its_definition():
    episodes = reference.episodes_of(ragged_log())
    steps = [pair for e in episodes for pair in pairwise(e)]
    correction = sum(now["u"] * (now["r"] + 0.9 * then["v"] - now["q"]) for now, then in steps)
    expected = np.mean([e[0]["v"] for e in episodes]) + correction / (0.1 * sum(now["u"] for now, _ in steps))
    result = evaluate(changed(ragged_log(), target_prob_other=None), Config(continuing=True, discount=0.9))
    assert estimate(result, "marginal_dr")["value"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("by_time", [False, True])
def test_blocks_ignore_row_order_partitions_and_repeats(by_time):
    log, config = window(users=5, days=700), {**FITTED, "continuing": True}
    other = changed(log, step=log["step"].to_numpy() + 10**10)
    if by_time:
        other, config["time"] = changed(log, step=log["step"].to_numpy() ** 2), "step"
    other = pa.concat_tables([other, other[:50]]).take(np.random.default_rng(0).permutation(len(log) + 50))
    ours = evaluate(other, Config(**config, partitions=3))
    assert_same_tables(ours.estimates, evaluate(log, Config(**FITTED, continuing=True)).estimates, rel=1e-6)
    assert ours.run["counts"]["episodes_used"] == 35


@pytest.mark.parametrize(
    ("shape", "scope"),
    [
        ({}, {}),
        ({"limit": 12, "at_random": True}, {"discount": 0.9}),
        ({"limit": 12, "at_random": True}, {"horizon": 8}),
    ],
)
def test_a_fit_never_learns_a_cut_as_an_end(shape, scope):
    result = evaluate(cut(20_000, **shape), Config(**FITTED, **scope))
    assert_covers(result, *(CHURNING.value(policy, **scope) for policy in (QUIET, EVEN)))
    assert "snpdis" not in result.estimates["estimator"].to_pylist()


@pytest.mark.parametrize("models", [{}, {"q_model": "boosting", "folds": 2}])
def test_nor_does_a_fit_on_features(models):
    log = changed(window(1500), x=0.0)
    log = changed(log, truncated=log["step"].to_numpy() == 9)
    result = evaluate(log, Config(**FITTED, discount=0.85, features=["x"], **models))
    row = one(result.estimates, headline=True)
    assert row["value"] == pytest.approx(habit().value(QUIET, 0.85), rel=0.05)
    assert (row["verdict"], row["reason_code"]) == ("unreliable", "rests_on_model")


@pytest.mark.filterwarnings("ignore:The logger has no model")
def test_v_stands_for_the_rest():
    log = {"episode_id": [0, 0, 1], "step": [0, 1, 0], "reward": [1.0, 50.0, 2.0], "truncated": [False, True, False]}
    log |= {"behavior_prob": [0.5] * 3, "target_prob": [1.0] * 3, "q": [4.0, 7.0, 1.0], "v": [3.0, 6.0, 1.0]}
    cut_off, ended = 3 + 2 * (1 + 0.5 * 6 - 4), 1 + 2 * (2 - 1)
    assert estimate(evaluate(log, Config(discount=0.5)), "dr")["value"] == (cut_off + ended) / 2


def test_without_a_model_the_value_is_over_the_logged_steps():
    log, settings = cut(), {"policies": FITTED["policies"]}
    with pytest.warns(UserWarning, match="over the logged steps only"):
        result = evaluate(log, Config(**settings))
        row = estimate(result, "snpdis")
        too_long = estimate(evaluate(log, Config(**settings, horizon=6)), "snpdis")
    assert row["value"] == estimate(evaluate(log, Config(**settings, horizon=5)), "snpdis")["value"]
    assert (row["verdict"], row["reason_code"]) == ("reliable", "over_logged_steps")
    assert "over the logged steps only" in gate(result, "quiet", "reward<0")["requirements"][0]["reason"]
    assert (too_long["verdict"], too_long["reason_code"]) == ("unreliable", "cut_before_horizon")


def test_a_column_that_marks_no_cut_changes_no_figure():
    log = cut(500, limit=400)
    marked, plain = (evaluate(each, Config(**FITTED)).estimates for each in (log, changed(log, truncated=None)))
    figures = ["estimator", "value", "std_error", "lift", "lift_std_error", "verdict"]
    assert_same_tables(marked.select(figures), plain.select(figures), rel=1e-7)


def test_cuts_work_with_weights_ratios_baselines_and_the_command(cli, tmp_path):
    log = cut(600, at_random=True)
    log = changed(log, sample_weight=1.0 + log["episode_id"].to_numpy() % 2, plan=log["episode_id"].to_numpy() % 3)
    log = changed(log, pick=log["state"].to_numpy() % 2)
    settings = {
        "policies": {"a": "uniform:2", "b": "epsilon:0.5:column:pick:0..1"},
        "baseline": "a",
        "fit": ["q", "ratio"],
    }
    settings |= {"rewards": ["reward"], "ratios": {"rate": "reward/steps"}, "segments": ["plan"]}
    flags = (
        "--policy a=uniform:2 --policy b=epsilon:0.5:column:pick:0..1 --baseline a --fit q --fit ratio --reward reward"
    )
    flags += " --ratio rate=reward/steps --segment plan --partitions 3"
    status, printed = cli("evaluate", write_files(log, tmp_path / "log", 2), *flags.split(), "--output", tmp_path / "o")
    assert status == 0, printed
    assert_same_results(load(tmp_path / "o"), evaluate(log, Config(**settings)), rel=1e-6)


def test_windows_of_other_users_merge():
    log, config = window(), Config(**FITTED, continuing=True, discount=0.97)
    halves = [log.filter(log["episode_id"].to_numpy() % 2 == half) for half in (0, 1)]
    merged = merge([evaluate(half, config) for half in halves])
    assert_covers(merged, *(habit().value(policy, 0.97) for policy in (QUIET, EVEN)))


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"truncated": True, "done": True}, {}, "rows after truncated"),
        ({"done": True}, {"continuing": True}, "says that the episode ends"),
        ({"step": np.repeat([0, 1, 3], 40)}, {"continuing": True}, "a gap in the steps"),
    ],
)
def test_invalid_episodes(columns, settings, message):
    with pytest.raises(InvalidEpisodes, match=message):
        evaluate(changed(window(40, 3), **columns), Config(**FITTED, discount=0.9, **settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fit": []}, "nothing extends the value"),
        ({"fit": ["q"]}, "nothing extends the value"),
        ({"horizon": 5}, "is for episodes that end"),
        ({"segments": ["state"]}, "has no segments"),
        ({"primary": "dr"}, "only mis and marginal_dr"),
    ],
)
def test_settings_that_cannot_see_past_the_window_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(window(40), Config(**FITTED | settings, continuing=True))


def test_a_value_without_a_limit_is_refused():
    log = window(40)
    with pytest.raises(InputError, match="the value has no limit"):
        evaluate(changed(log, truncated=log["step"].to_numpy() == 9), Config(**FITTED))


@pytest.mark.parametrize("moves", [np.eye(8), np.eye(8, k=1) + np.diag(np.arange(8) == 7)])
def test_a_process_that_does_not_mix_is_refused(moves):
    """Users keep their state for good, or count up to states that the window does not reach."""
    start = np.full(8, 1 / 8) if moves[0, 0] else np.eye(8)[0]
    process = Process(start, np.stack([moves, moves], axis=1), habit().rewards, None)
    with pytest.raises(InputError, match="does not mix"):
        evaluate(window_log(np.random.default_rng(0), process, EVEN, 300, 5), Config(**FITTED, continuing=True))


def test_churn_that_actions_cause_does_not_pass_for_the_windows_edge():
    process = replace(habit(), moves=habit().moves * np.array([0.98, 0.93])[:, None])
    result = evaluate(window_log(np.random.default_rng(0), process, EVEN, 1000, 28), Config(**FITTED, continuing=True))
    assert one(result.estimates, headline=True)["reason_code"] == "actions_cause_leaving"


def loyal_few():
    """The state does not show the 5% who all but never leave."""
    moves = np.zeros((2, 2, 2))
    moves[0, :, 0], moves[1, :, 1] = 0.5, 0.995
    process = Process(np.array([0.95, 0.05]), moves, np.ones((2, 2)), 0.5)
    log = cut_log(np.random.default_rng(0), process, EVEN[:2], 5000, 20)
    return changed(pa.table(log), state=0), process


@pytest.mark.parametrize("discount", [1, 0.99])
def test_a_few_episodes_that_last_are_not_valued_as_the_rest(discount):
    log, process = loyal_few()
    result = evaluate(log, Config(policies={"p": "uniform:2"}, fit=["q", "ratio"], discount=discount))
    assert estimate(result, "marginal_dr")["reason_code"] == "ends_unexplained"
    row = estimate(result, "dr")
    assert row["verdict"] == ("unreliable" if discount == 1 else "reliable")
    assert discount == 1 or row["ci_low"] < process.value(EVEN[:2], discount) < row["ci_high"]


def test_last_rows_that_cannot_show_an_end_are_noticed():
    log = cut(limit=4)
    is_last = log["step"].to_numpy() == 3
    result = evaluate(changed(log, done=None, truncated=is_last), Config(**FITTED))
    assert one(result.estimates, headline=True)["reason_code"] == "ends_unexplained"


def test_two_windows_on_the_same_users_do_not_merge():
    log, config = window(200), Config(**FITTED, continuing=True, discount=0.9)
    early = log["step"].to_numpy() < 5
    with pytest.raises(InputError, match="some of the same ids"):
        merge([evaluate(log.filter(days), config) for days in (early, ~early)])


def test_one_users_blocks_are_clusters_of_their_own():
    result = evaluate(changed(window(1, 6000), user_id="ann"), Config(**FITTED, continuing=True))
    assert_covers(result, *(true_value(habit(), policy, 1) for policy in (QUIET, EVEN)))


def test_a_linear_fit_cannot_be_checked_past_the_window():
    log = window(500)
    result = evaluate(changed(log, x=log["state"], state=None), Config(continuing=True, discount=0.9, **LINEAR))
    row = one(result.estimates, headline=True)
    assert row["value"] == pytest.approx(habit().value(QUIET, 0.9), rel=0.1)
    assert (row["estimator"], row["verdict"]) == ("marginal_dr", "unreliable")
