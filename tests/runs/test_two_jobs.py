"""Two live jobs on one folder: it ends with the whole result of one, and the other succeeds or says why not."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from ope_beam import InputError, load, storage
from ope_beam.runs import folder
from ope_beam.runs.swap import Swap
from tests.samples import assert_same_results


@pytest.fixture(autouse=True)
def without_page(monkeypatch):
    monkeypatch.setattr("ope_beam.report.html.render", lambda tables, run: run["id"])


def assert_whole(path, result):
    stored = load(path)
    assert stored.run["id"] == (path / "report.html").read_text() == result.run["id"]
    assert_same_results(stored, result)


@pytest.mark.parametrize("overwrite", [False, True])
def test_on_a_disk_they_take_turns(results, tmp_path, monkeypatch, overwrite):
    both_ready, publish = threading.Barrier(2), folder.RunFolder.publish
    monkeypatch.setattr(folder.RunFolder, "publish", lambda self, result, _: (both_ready.wait(), publish(self, result)))
    with ThreadPoolExecutor(2) as pool:
        errors = [job.exception() for job in [pool.submit(result.save, tmp_path, overwrite) for result in results]]
    refusals = [str(error) for error in errors if error]
    assert len(refusals) == (0 if overwrite else 1)
    assert all("already holds a result" in text for text in refusals)
    (winner,) = (result for result in results if result.run["id"] == load(tmp_path).run["id"])
    assert_whole(tmp_path, winner)


@pytest.mark.parametrize("moment", ["while staging", "before the swap"])
def test_without_a_lock_the_job_that_is_overtaken_stops(results, tmp_path, monkeypatch, moment):
    monkeypatch.setattr(folder, "turn_to_publish", lambda *_: nullcontext())  # as in an object store
    owner, name = (storage, "write") if moment == "while staging" else (Swap, "finish")
    original = getattr(owner, name)

    def overtaken(first, *rest):
        if owner is Swap or first.endswith("arrays.npz"):
            monkeypatch.setattr(owner, name, original)
            results[1].save(tmp_path, overwrite=True)
        original(first, *rest)

    monkeypatch.setattr(owner, name, overtaken)
    with pytest.raises(InputError, match="Another job wrote to"):
        results[0].save(tmp_path, overwrite=True)
    assert_whole(tmp_path, results[1])
