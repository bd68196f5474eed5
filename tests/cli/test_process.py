"""Only the `ope-beam` process itself quiets Beam's logging."""

import logging
import subprocess
import sys

import pytest

from tests.log_files import decisions, write

CHATTY_POLICY = """
import logging

def policy(batch):
    logging.getLogger("mine").warning("a word from the policy")
    return [[0.5, 0.5]] * len(batch)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Gives the arguments that evaluate a log with this `behavior_prob`, under a policy that logs."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chatty.py").write_text(CHATTY_POLICY)

    def arguments(behavior_prob):
        log = decisions(action=[0, 1] * 50, behavior_prob=behavior_prob, target_prob=None)
        write(log, tmp_path / "log.parquet")
        return ["evaluate", "log.parquet", "--bandit", "--policy", "new=chatty:policy", "--output", "out"]

    return arguments


def logging_state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    changed = [logger for logger in loggers if isinstance(logger, logging.Logger) and (logger.level or logger.filters)]
    return {logger.name: (logger.level, list(logger.filters)) for logger in changed}


@pytest.mark.parametrize(("behavior_prob", "status"), [(0.5, 0), (0.0, 2)])
def test_in_a_host_program_logging_stays_as_it_is(cli, command, caplog, behavior_prob, status):
    assert cli("demo", "--output", "demo")[0] == 0  # some libraries set their own levels as they are imported
    before = logging_state()
    assert cli(*command(behavior_prob))[0] == status
    assert logging_state() == before
    assert "a word from the policy" in caplog.text
    has_beam_logged_an_error = any(
        record.name.startswith("apache_beam") and record.levelno == logging.ERROR for record in caplog.records
    )
    assert has_beam_logged_an_error == bool(status)


def test_the_process_reports_an_error_once_and_keeps_a_policys_own_messages(command):
    ended = subprocess.run([sys.executable, "-m", "ope_beam", *command(0.0)], capture_output=True, text=True)
    assert ended.returncode == 2
    logged, _, message = ended.stderr.partition("ope-beam: error: ")
    assert set(logged.splitlines()) == {"WARNING:mine:a word from the policy"}
    assert message.startswith("100 of 100 episodes are invalid")
    assert "while running" not in message
