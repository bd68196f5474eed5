"""Picks one of the report's charts by name, for `Result.plot`. It takes a run's tables and its record."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from plotly.graph_objects import Figure

from ope_beam.errors import InputError, listing, suggestion
from ope_beam.report import charts, comparing_charts
from ope_beam.report.drawing import Spec, titled
from ope_beam.report.excerpt import Excerpt

_TABLE_OF_KIND = {
    "lift": "estimates",
    "estimators": "estimates",
    "weights": "weight_histogram",
    "ess": "overlap_by_step",
    "trend": "trend",
    "distribution": "distribution",
    "trade-off": "estimates",
    "balance": "balance",
}


def plot(
    tables: Mapping[str, pa.Table], run: Mapping[str, Any], kind: str, policy: str | None, metric: str | None
) -> Figure:
    """Without a `policy` it takes those that the page features, and without a `metric` the first."""
    excerpt = Excerpt(tables, run)
    _require_known("plot", kind, [name for name, table in _TABLE_OF_KIND.items() if excerpt.size(table)])
    if metric is None:
        metric = excerpt.metrics[0]
    _require_known("metric", metric, excerpt.metrics)
    if policy is None:
        policies = excerpt.featured_policies
    else:
        _require_known("policy", policy, excerpt.policies)
        policies = [policy]
    return Figure(_chart(excerpt, kind, policies, metric))


def _chart(excerpt: Excerpt, kind: str, policies: list[str], metric: str) -> Spec:
    match kind:
        case "lift" if len(policies) > 1:
            return titled(charts.overall_lift(excerpt, metric), metric)
        case "lift":
            return titled(charts.segment_lift(excerpt, policies[0], metric), policies[0], metric)
        case "estimators":
            return titled(charts.estimators(excerpt, policies[0], metric), policies[0], metric)
        case "trade-off":
            return titled(comparing_charts.trade_off(excerpt, _traded_metric(excerpt, metric)), "Trade-off")
        case "balance":
            return titled(comparing_charts.balance(excerpt), "Balance")
        case "weights":
            return titled(charts.weights(excerpt, policies), "Weights")
        case "ess":
            return titled(charts.ess_by_step(excerpt, policies), "Effective sample size by step")
        case "trend":
            return titled(charts.trend(excerpt, policies, metric), metric)
        case _:
            return titled(charts.distribution(excerpt, policies, metric), metric)


def _traded_metric(excerpt: Excerpt, metric: str) -> str:
    """The one to set against the first."""
    if len(excerpt.metrics) < 2 or not excerpt.candidates:
        raise InputError("A trade-off needs two metrics, and a policy other than the baseline.")
    return excerpt.metrics[1] if metric == excerpt.metrics[0] else metric


def _require_known(what: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(f"This result has no {what} {name!r}, only {listing(known)}.{suggestion(str(name), known)}")
