"""Prism, which Beam puts behind DirectRunner where it can download it."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import ope_beam
from ope_beam.simulation import Process, policy_table, toward
from tests.samples import assert_same_results, changed, ragged_log, write_files

pytestmark = pytest.mark.skipif("OPE_BEAM_PRISM" not in os.environ, reason="set OPE_BEAM_PRISM to a prism binary")


@pytest.fixture(params=["DirectRunner", "PrismRunner"])  # spill files, and the runner's shuffle
def on_prism(request, cli, monkeypatch, tmp_path):
    monkeypatch.delattr(FnApiRunner, "run_pipeline")  # DirectRunner would fall back on it silently
    (tmp_path / "spill").mkdir()

    def run(log, *flags):
        files = write_files(log, tmp_path / "log", 3)
        runner = [f"--runner={request.param}", f"--prism_location={os.environ['OPE_BEAM_PRISM']}"]
        ended = cli("evaluate", files, "--output", tmp_path / "out", "--spill-dir", tmp_path / "spill", *runner, *flags)
        assert not list((tmp_path / "spill").iterdir())
        return ended

    return run


def test_a_fitted_run_with_segments_equals_the_one_in_memory(on_prism, tmp_path):
    rng = np.random.default_rng(0)
    process, behavior = Process.random(rng, states=4, actions=2, stop=0.2), np.full((4, 2), 0.5)
    log, policy = pa.table(process.log(rng, behavior, 1000)), str(tmp_path / "policy.parquet")
    pq.write_table(policy_table(toward(behavior, process.rewards, 0.2)), policy)
    flags = ["--policy", f"new={policy}", "--fit", "q", "--segment", "state", "--partitions", "4"]
    status, printed = on_prism(log.take(rng.permutation(len(log))), *flags)
    assert status == 0, printed
    config = ope_beam.Config(policies={"new": policy}, fit=["q"], segments=["state"])
    assert_same_results(ope_beam.load(tmp_path / "out"), ope_beam.evaluate(log, config))


def test_bad_data_ends_with_a_plain_message(on_prism):
    status, printed = on_prism(changed(ragged_log(), behavior_prob=0.0))
    assert status == 2
    message = printed.partition("ope-beam: error: ")[2]  # Beam's worker, in this process, prints its traceback first
    assert message.startswith("300 of 300 episodes are invalid")
    assert message.endswith("that the reasons name.\n")
