"""Columns, files and settings that cannot be used are refused, and their mended forms work."""

import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InputError, evaluate, load
from tests.samples import assert_same_tables, changed, log_of, ragged_log, write_files

GOOD = log_of([(1, 1), (2, 1), (1, 1)], [(1, 2)], [(0.5, 3), (1, 1)], done=[False, False, True, True, False, True])


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (changed(GOOD, reward=None), {}, "no column for the role 'reward'.*columns=.'reward': NAME.*'behavior_prob'"),
        (changed(GOOD, episode_id=None), {}, "bandit=True"),
        (changed(GOOD, q=1.0), {}, "no column 'v' to go with 'q'"),
        (changed(GOOD, reward="high"), {}, "column 'reward' must hold numbers.*high"),
        (changed(GOOD, episode_id=0.5), {}, "column 'episode_id' must hold integers"),
        (changed(GOOD, step=1_700_000_000), {}, "at most 100,000 steps.*`horizon`"),
        (GOOD[:0], {}, "no rows"),
        (GOOD, {"segments": ["contry"]}, "no column 'contry', which `segments` names"),
        (GOOD, {"columns": {"rewrd": "done"}}, "Did you mean reward"),
        (GOOD, {"baseline": "old"}, "baseline='old'` is not a policy"),
        (GOOD, {"primary": "dr"}, "primary='dr'` is not available"),
        (GOOD, {"estimators": ["snips"]}, "no estimator 'snips'"),
        (GOOD, {"discount": 1.5}, "`discount`"),
        (GOOD, {"discount": float("nan")}, "`discount`"),
        (GOOD, {"reward_range": (1, 0)}, "LO below HI"),
    ],
)
def test_bad_calls(log, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, Config(**settings))


def test_columns_are_found_by_mapping_and_in_any_case():
    log = GOOD.rename_columns({"reward": "Clicks", "behavior_prob": " Behavior Prob", "target_prob": "p"})
    config = Config(columns={"reward": "clicks", "target_prob": "p", "u": ""})
    assert_same_tables(evaluate(changed(log, u="a user"), config).estimates, evaluate(GOOD).estimates)


@pytest.mark.parametrize("bandit", [[], ["--bandit"]])
def test_files_with_different_roles_are_refused(cli, tmp_path, bandit):
    log = changed(ragged_log(), u=None)
    pq.write_table(log[:500], tmp_path / "a.parquet")
    pq.write_table(changed(log[500:], q=None, v=None), tmp_path / "b.parquet")
    status, text = cli("evaluate", tmp_path / "*.parquet", "--output", tmp_path / "out", *bandit)
    assert status == 2
    assert all(part in text for part in ("a.parquet", "b.parquet", "q:target"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("none-*.parquet", "No file matches"), ("cut.parquet", "cut.parquet"), ("empty.parquet", "no rows")],
)
def test_unusable_files(cli, tmp_path, name, message):
    pq.write_table(GOOD[:0], tmp_path / "empty.parquet")
    pq.write_table(GOOD, tmp_path / "cut.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "cut.parquet").read_bytes()[:-20])
    status, text = cli("evaluate", tmp_path / name, "--output", tmp_path / "out")
    assert (status, message in text, "Traceback" in text) == (2, True, False)


def test_config_file(cli, tmp_path):
    log, config = write_files(GOOD, tmp_path / "log"), tmp_path / "config.yaml"
    config.write_text("discont: 0.5\n")
    status, text = cli("evaluate", log, "--output", tmp_path / "out", "--config", config)
    assert (status, "Did you mean discount" in text) == (2, True)
    config.write_text("discount: 0.5\nhorizon: 1\nsegments: done\n")
    assert cli("evaluate", log, "--output", tmp_path / "out", "--config", config, "--horizon", 2)[0] == 0
    assert_same_tables(
        load(tmp_path / "out").estimates, evaluate(GOOD, Config(discount=0.5, horizon=2, segments=["done"])).estimates
    )
