"""`monitoring.json`: a run's headline rows and counts with nothing nested, for tools that raise alerts."""

from typing import Any

import msgspec

from ope_beam.runs.record import window_of
from ope_beam.runs.result import Result

MONITORING = "monitoring.json"


def monitoring_json(result: Result, run_id: str) -> bytes:
    """A list with one object per policy and metric. Each repeats what is true of the whole run."""
    run = result.run
    starts_from, starts_before = _period(run) or (None, None)
    about = {
        "run": run_id,
        "created": run["created"],
        "starts_from": starts_from,
        "starts_before": starts_before,
        "warnings": len(run["warnings"]),
    }
    counts = {f"count_{name}": count for name, count in run["counts"].items()}
    rows = result.summary.drop_columns(["segment", "segment_value", "headline"]).to_pylist()
    # Unlike `json`, msgspec writes an infinite number as null, which every reader takes.
    return msgspec.json.format(msgspec.json.encode([about | row | counts for row in rows]), indent=1)


def _period(run: dict[str, Any]) -> tuple[str, str] | None:
    """The ends of --starts-in, as they were written. A merged run's spans those of its runs, if each has one."""
    members = run.get("members") or [run["config"]]  # either has "starts_in"
    starts, ends = {}, {}
    for member in members:
        window = window_of(member)
        if not window:
            return None
        start, end = window
        starts[start], ends[end] = member["starts_in"]
    return starts[min(starts)], ends[max(ends)]
