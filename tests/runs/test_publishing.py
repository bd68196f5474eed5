"""Whenever the process is killed or the disk fails, a run folder holds one whole result or none."""

import errno
import itertools
import os

import pyarrow.parquet as pq
import pytest

import ope_beam
from ope_beam import storage
from ope_beam.runs.folder import RunFolder
from tests.runs.folders import assert_holds_only, publish, visible


class Killed(BaseException):
    pass


class Disk:
    """Lets `healthy` changes through. After that a killed process changes nothing, and a full disk takes no data."""

    def __init__(self, monkeypatch, healthy, failure):
        self.left, self.failure, self.failed = healthy, failure, False
        for name in ("write", "move", "delete_all", "delete_folder"):
            monkeypatch.setattr(storage, name, self._failing(name, getattr(storage, name)))

    def _failing(self, name, change):
        def call(path, *arguments):
            self.left -= 1
            fails = {"kill": self.left < 0, "full": self.left < 0 and name == "write", "blip": self.left == -1}
            if not fails[self.failure]:
                return change(path, *arguments)
            if name == "write" and not self.failed:
                change(path, bytes(arguments[0])[: len(arguments[0]) // 2])
            self.failed = True
            raise Killed if self.failure == "kill" else OSError(errno.ENOSPC, "No space left on device")

        return call


@pytest.mark.parametrize("failure", ["kill", "full", "blip"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_publishing_may_fail_at_every_step(monkeypatch, tmp_path, results, failure, overwrite):
    monkeypatch.setattr("ope_beam.report.html.render", lambda tables, run: "report")
    monkeypatch.setattr(os, "fsync", lambda file: None)
    old, new = results
    for healthy in itertools.count():
        folder = tmp_path / f"out[{healthy}]"  # a folder's name must not be taken for a glob
        if overwrite:
            publish(folder, old)
        before = visible(folder)
        with monkeypatch.context() as patch:
            disk = Disk(patch, healthy, failure)
            try:
                publish(folder, new, overwrite)
            except Killed, OSError:
                assert disk.failed
        for name in visible(folder):
            if name.endswith(".parquet"):
                assert len(pq.ParquetFile(folder / name).read())
        if overwrite and not (folder / "run.json").exists():
            assert failure == "kill"
            with pytest.raises(ope_beam.InputError, match="cut short"):
                ope_beam.load(folder)
            with pytest.raises(ope_beam.InputError, match="already holds a result"):
                RunFolder(folder).require_writable()
        done = (folder / "run.json").exists() and (folder / "run.json").read_bytes() != before.get("run.json")
        if done:
            assert_holds_only(folder, new)
        elif overwrite:
            assert visible(folder) == before
        publish(folder, new, overwrite or done)
        assert_holds_only(folder, new)
        assert not [name for name in storage.names_in(str(folder)) if name.startswith(".")]
        if not disk.failed:
            break
    assert healthy > len(new.tables)
