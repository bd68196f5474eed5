"""A run's tables and record as HTML: the self-contained page, and a smaller view for notebooks."""

import base64
import functools
import json
import zlib
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from plotly.offline import get_plotlyjs

from ope_beam.config import Config
from ope_beam.estimation.inference.weightings import MIN_ESS
from ope_beam.report.excerpt import MAX_ROWS, MAX_RUNS, Excerpt
from ope_beam.report.templating import fill
from ope_beam.report.wording import COUNT_LABELS

_MAX_CARDS = 8
_MAX_TRADE_OFFS = 4


def render(tables: Mapping[str, pa.Table], run: Mapping[str, Any]) -> str:
    """The content of `report.html`."""
    return fill(
        "report.html",
        Excerpt(tables, run),
        library=_packed_plotly(),
        settings=_changed_settings(run["config"]),
        COUNT_LABELS=COUNT_LABELS,
        MIN_ESS=MIN_ESS,
        MAX_ROWS=MAX_ROWS,
        MAX_RUNS=MAX_RUNS,
        MAX_CARDS=_MAX_CARDS,
        MAX_TRADE_OFFS=_MAX_TRADE_OFFS,
    )


def render_for_notebook(tables: Mapping[str, pa.Table], run: Mapping[str, Any]) -> str:
    """The decisions and the overall estimates, with no script."""
    return fill("notebook.html", Excerpt(tables, run))


@functools.cache
def _packed_plotly() -> str:
    """plotly.js, compressed: as it comes, it takes nearly 5 MB. `templates/report.js` unpacks it."""
    compressed = zlib.compress(get_plotlyjs().encode(), level=1)
    return base64.b64encode(compressed).decode()


def _changed_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """Those that differ from their defaults, spelled as in a config file."""
    defaults = Config().to_dict()
    return {key: json.dumps(value, ensure_ascii=False) for key, value in config.items() if value != defaults.get(key)}
