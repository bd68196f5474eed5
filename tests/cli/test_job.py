"""A job that is killed, interrupted, out of disk or given bad data leaves no wrong result and no litter."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

import ope_beam
from ope_beam import storage
from tests.runs.folders import visible
from tests.samples import assert_same_results, changed, ragged_log, write_files

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and locks")
# Runs the command, and stops for good once spill files exist.
STALLED = """
import signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits it as ignored
from ope_beam.cli.process import run
from ope_beam.stages import Stages
def stall(*_):
    time.sleep(0.5)  # Python can miss a signal that comes just as its main thread starts to wait
    print("stalled", flush=True)
    threading.Event().wait()
Stages.assemble = stall
run()
"""
# Runs the command with a limit on the size of files. The kernel then fails writes, as it does on a full disk.
CRAMPED = """
import resource, sys
from ope_beam.cli.process import run
limit = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
run()
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "spill").mkdir()
    log = write_files(ragged_log(), tmp_path / "log", 2)
    return ["evaluate", str(log), "--output", str(tmp_path / "out"), "--spill-dir", str(tmp_path / "spill")]


@pytest.fixture
def stalled(job, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STALLED, *job], **pipes) as process:
        try:
            assert "stalled" in process.stdout.readline()
            assert any(path.stat().st_size for path in (tmp_path / "spill").glob("*/*"))
            yield process
        finally:
            process.kill()


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(stalled, tmp_path, number):
    stalled.send_signal(number)
    with contextlib.suppress(subprocess.TimeoutExpired):
        stalled.wait(10)
    # Python acts on a signal that lands just as it starts to wait only when the wait ends, and this one never does.
    stalled.send_signal(number)
    assert stalled.wait(60) == 130
    assert stalled.stderr.read() == "ope-beam: interrupted\n"
    assert not list((tmp_path / "spill").iterdir())
    assert not visible(tmp_path / "out")


@posix
def test_spill_files_are_swept_once_their_run_is_dead(stalled, job, cli, tmp_path):
    held = set((tmp_path / "spill").rglob("*"))
    assert cli(*job, "--output", tmp_path / "beside")[0] == 0
    assert set((tmp_path / "spill").rglob("*")) == held
    stalled.kill()
    stalled.wait()
    assert not visible(tmp_path / "out")
    assert cli(*job)[0] == 0
    assert not list((tmp_path / "spill").iterdir())
    assert_same_results(ope_beam.load(tmp_path / "out"), ope_beam.evaluate(ragged_log()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_default_run_opens_no_socket(stalled):
    held = [os.readlink(entry) for entry in os.scandir(f"/proc/{stalled.pid}/fd") if int(entry.name) > 2]
    assert any("ope-beam-spill-" in target for target in held)
    assert not [target for target in held if target.startswith("socket:")]


@posix
@pytest.mark.parametrize("flags", [[], ["--exchange", "shuffle"]], ids=["spilling", "publishing"])
def test_a_full_disk_keeps_the_earlier_result(job, cli, tmp_path, flags):
    assert cli(*job)[0] == 0
    before = visible(tmp_path / "out")
    command = [sys.executable, "-B", "-c", CRAMPED, "4000", *job, "--overwrite", "--discount", "0.5", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 2
    assert "File too large" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert set(storage.names_in(str(tmp_path / "out"))) == set(before)
    assert visible(tmp_path / "out") == before
    assert not list((tmp_path / "spill").iterdir())


def test_bad_data_keeps_the_earlier_result(job, cli, tmp_path):
    assert cli(*job)[0] == 0
    before = visible(tmp_path / "out")
    write_files(changed(ragged_log(), behavior_prob=0.0), tmp_path / "log", 2)
    assert cli(*job, "--overwrite")[0] == 2
    after = visible(tmp_path / "out")
    assert {name: data for name, data in after.items() if not name.startswith("failed-rejects/")} == before != after
    assert not list((tmp_path / "spill").iterdir())


def test_a_missing_spill_folder_is_explained(job, cli, tmp_path):
    status, printed = cli(*job, "--spill-dir", tmp_path / "absent")
    assert status == 2
    assert "Give another --spill-dir" in printed
