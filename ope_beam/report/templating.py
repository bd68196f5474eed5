"""Fills the Jinja templates in `templates/` from an excerpt of a run. Every value that they print is escaped."""

import functools
from typing import Any

import jinja2

from ope_beam.errors import printable
from ope_beam.report import charts, comparing_charts, drawing, wording
from ope_beam.report.excerpt import Excerpt, status
from ope_beam.report.leaderboard import leaderboard

_MAX_NAME_LENGTH = 160


def fill(template: str, excerpt: Excerpt, **variables: Any) -> str:
    """Templates also see `excerpt`, `config`, `run`, `unit`, `leaderboard` and the modules that draw."""
    common = {"excerpt": excerpt, "config": excerpt.config, "run": excerpt.run, "unit": wording.unit(excerpt.config)}
    return _environment().get_template(template).render(common | variables)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # each process compiles the templates and runs them once
    )
    environment.filters.update(
        number=wording.number,
        interval=wording.interval,
        percent=wording.percent,
        baseline_name=wording.baseline_name,
        segment_name=wording.segment_name,
        estimator_name=wording.estimator_name,
        explanation=wording.explanation,
        status=status,
        printable=printable,
        name=_name,
        count=_count,
        share=_share,
    )
    environment.globals.update(
        charts=charts, comparing_charts=comparing_charts, drawing=drawing, leaderboard=leaderboard
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment


def _name(text: str | None) -> str:
    """A user's text for a table's cell."""
    if text is None:
        return wording.UNDEFINED
    if not text:
        return "(empty)"
    if len(text) > _MAX_NAME_LENGTH:
        return text[:_MAX_NAME_LENGTH] + "…"
    return text


def _count(value: float | None) -> str:
    return wording.UNDEFINED if value is None else f"{value:,.0f}"


def _share(value: float | None) -> str:
    return wording.percent(value).removeprefix("+")
