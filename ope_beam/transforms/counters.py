"""Beam counters, which show a job's progress in the runner's own pages.

Work that a runner repeats may count again here. The counts in `run.json` are exact.
"""

import apache_beam as beam

from ope_beam.tally import Tally

NAMESPACE = "ope_beam"
# Each counter's count in a tally.
_COUNTS = {
    "rows_used": "used",
    "rows_duplicated": "duplicated",
    "rows_rejected": "rejected",
    "episodes_used": "episodes_used",
    "episodes_rejected": "episodes_rejected",
}


def count(name: str, number: int = 1) -> None:
    beam.metrics.Metrics.counter(NAMESPACE, name).inc(number)


def count_checked(tally: Tally) -> None:
    count("rows_read", tally.counts.get("read", 0))


def count_summed(tally: Tally) -> None:
    for name, key in _COUNTS.items():
        count(name, tally.counts.get(key, 0))
