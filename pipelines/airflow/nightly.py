"""A DAG for Airflow 3.2 or later: evaluate one day, merge the last seven, and gate on the result.

The log has a folder per UTC day, LOGS/day=2026-03-01, and a `timestamp` column. No episode lasts over a day.
Airflow's workers need `ope-beam` on their PATH; it may live in a virtual environment of its own.
A manual run takes the latest complete day. For another, give a logical date two days after it.

A day whose evaluation fails has no run. That night's DAG run fails, and its gate does not run. Every merge takes the
days that exist, and warns of the others.
"""

import subprocess
from datetime import UTC, date, datetime, timedelta
from typing import Any

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

FIRST_DAY = date(2026, 3, 1)
DAY = timedelta(days=1)
# A day is evaluated once the next one is complete, since that holds the end of episodes that cross midnight.
LAG = 2 * DAY
# The exit statuses of `ope-beam gate`.
FAILED = 3
INCONCLUSIVE = 4
SETTINGS = {
    "logs": "s3://bucket/logs",
    "runs": "s3://bucket/runs",
    "config": "s3://bucket/ope.yaml",
    "policy": "target",
    "require": ["reward>0"],
    "beam_options": [],  # for every command, such as --runner=FlinkRunner or --s3_endpoint_url=URL
}


def run_command(context: dict[str, Any], *arguments: str) -> None:
    """Runs `ope-beam` with the DAG run's `beam_options`. Airflow copies its output to the task's log."""
    status = subprocess.run(["ope-beam", *arguments, *context["params"]["beam_options"]]).returncode
    if status == INCONCLUSIVE:
        raise AirflowSkipException("The evidence is inconclusive.")
    if status == FAILED:
        raise AirflowFailException("A requirement failed.")  # is not retried
    if status:
        raise RuntimeError(f"ope-beam ended with status {status}.")


def day_of(context: dict[str, Any]) -> date:
    """The day to evaluate. A manual run may have no logical date."""
    run = context["dag_run"]
    return (run.logical_date or run.run_after).date() - LAG


@dag(
    schedule="0 3 * * *",
    start_date=datetime.combine(FIRST_DAY + LAG, datetime.min.time(), UTC),
    catchup=True,
    max_active_runs=1,
    params=SETTINGS,
    default_args={"retries": 2},
)
def ope_beam_nightly() -> None:
    @task
    def evaluate(**context: Any) -> None:
        params = context["params"]
        day = day_of(context)
        # All three partitions are required: without a neighbour, an episode that crosses midnight could look complete.
        logs = [f"{params['logs']}/day={day + offset * DAY}" for offset in (-1, 0, 1)]
        output = ["--output", f"{params['runs']}/daily/{day}", "--overwrite"]
        selection = ["--config", params["config"], "--starts-in", str(day), str(day + DAY)]
        run_command(context, "evaluate", *logs, *output, *selection)

    @task(trigger_rule="all_done")
    def merge(**context: Any) -> str:
        runs = context["params"]["runs"]
        last = day_of(context)
        last_seven = [last - back * DAY for back in range(7)]
        days = [day for day in last_seven if day >= FIRST_DAY]
        week = f"{runs}/weekly/{last}"
        daily_runs = [f"{runs}/daily/{day}" for day in days]
        run_command(context, "merge", *daily_runs, "--skip-missing", "--output", week, "--overwrite")
        return week

    @task
    def gate(week: str, **context: Any) -> None:
        """Tasks placed after this one run only if every requirement passed."""
        params = context["params"]
        requirements = [f"--require={test}" for test in params["require"]]
        run_command(context, "gate", week, f"--policy={params['policy']}", *requirements)

    evaluation = evaluate()
    week = merge()
    evaluation >> week
    evaluation >> gate(week)  # only the last task's state decides the DAG run's, so a failure must reach it


ope_beam_nightly()
