"""Runs `pipelines/airflow/nightly.py` in Airflow's own virtual environment."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ope_beam
from tests.samples import changed, ragged_log, write_files

DAG_DIRECTORY = Path(__file__).parents[1] / "pipelines" / "airflow"
# Airflow's command always gives a run a logical date. This one has none, as a manual run may not.
MANUAL_RUN = """
import datetime, json, sys, nightly
started = datetime.datetime(2026, 3, 4, 9, tzinfo=datetime.UTC)
nightly.ope_beam_nightly().test(run_after=started, logical_date=None, run_conf=json.loads(sys.argv[1]))
"""


class Airflow:
    """Runs the nightly DAG through Airflow's test runner, on a week of daily partitions from 2026-02-28."""

    def __init__(self, home):
        if "OPE_BEAM_AIRFLOW" not in os.environ:
            pytest.skip("set OPE_BEAM_AIRFLOW to Airflow 3's executable")
        self.home = home
        self.params = {"logs": f"{home}/logs", "runs": f"{home}/runs", "config": f"{home}/ope.yaml"}
        self.params["require"] = ["reward>-100"]
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(DAG_DIRECTORY),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        }
        self.run_program("airflow", "db", "migrate")

        log = changed(ragged_log(episodes=6000), q=None, v=None, u=None)
        self.starts = np.datetime64("2026-02-28T00") + log["episode_id"].to_numpy() % (7 * 24)
        times = (self.starts + log["step"].to_numpy()).astype("datetime64[s]")  # an hour a step: some cross midnight
        self.log = changed(log, timestamp=times)
        days = times.astype("datetime64[D]")
        for day in np.unique(days):
            write_files(self.log.filter(days == day), home / "logs" / f"day={day}")
        (home / "ope.yaml").write_text("{discount: 0.99, segments: [country]}")

    def run_program(self, name, *arguments):
        """Returns the output of a program in Airflow's virtual environment."""
        command = [Path(os.environ["OPE_BEAM_AIRFLOW"]).with_name(name), *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=DAG_DIRECTORY, env=self.environment, timeout=600, **streams).stdout

    def run_night(self, logical_date, **params):
        run_config = json.dumps(self.params | params)
        if logical_date is None:
            return self.run_program("python", "-c", MANUAL_RUN, run_config)
        return self.run_program("airflow", "dags", "test", "ope_beam_nightly", logical_date, "--conf", run_config)

    def get_states(self):
        """The states of the latest DAG run, and of its tasks evaluate, merge and gate."""
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            run_id, run_state = database.execute("select run_id, state from dag_run order by id desc").fetchone()
            query = "select task_id, state from task_instance where run_id = ? order by try_number"
            states = dict(database.execute(query, [run_id]))  # of each task's last attempt
        return run_state, [states[task] for task in ("evaluate", "merge", "gate")]

    def evaluate_days(self, *days):
        """The expected result for the episodes that start on these days."""
        is_selected = np.isin(self.starts.astype("datetime64[D]"), np.array(days, "datetime64[D]"))
        return ope_beam.evaluate(self.log.filter(is_selected), ope_beam.Config.from_file(self.params["config"]))
