"""Folders such as `country=US/` are columns."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ope_beam import Config, evaluate
from tests.log_files import write
from tests.samples import assert_same_results, changed, estimate, log_of, ragged_log

LOG = ragged_log(episodes=120)
CONFIG = Config(segments=["country"], rewards=["reward", "cost:min"], discount=0.9)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_partition_folders_are_columns(tmp_path, ending):
    folders = {"de": "__HIVE_DEFAULT_PARTITION__", "fr": "a%2Fb%20c", "us": "007"}
    for country, folder in folders.items():
        for step in range(8):
            part = LOG.filter((pc.field("country") == country) & (pc.field("step") == step))
            write(changed(part, country=None, step=None), tmp_path / f"country={folder}/step={step}/0.{ending}")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "country=007" / ".0.crc").write_text("?")
    renamed = [{"de": None, "fr": "a/b c", "us": "007"}[each] for each in LOG["country"].to_pylist()]
    assert_same_results(evaluate(tmp_path, CONFIG), evaluate(changed(LOG, country=renamed), CONFIG))


def test_a_policy_table_takes_keys_only_from_folders_below_it(tmp_path):
    log = log_of([(1, 1)], [(1, 3)], action=[0, 1], state=["a", "b"], target_prob=None)
    for state, action in (("a", 0), ("b", 1)):
        write(pa.table({"action": [action], "prob": [1.0]}), tmp_path / f"run=3/policy/state={state}/0.csv")
    result = evaluate(log, Config(policies={"new": tmp_path / "run=3/policy"}))
    assert estimate(result, "is")["value"] == pytest.approx(40)
