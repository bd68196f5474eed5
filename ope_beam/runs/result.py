"""`Result`: the outcome of an evaluation, as output tables, a record of the run, and the sums that they came from."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self

import pyarrow as pa

from ope_beam.checking.sessions import default_cluster_role
from ope_beam.checking.steps import MAY_REPEAT
from ope_beam.config import Config
from ope_beam.episodes.rejects import require_valid
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.report import terminal
from ope_beam.report.excerpt import where
from ope_beam.report.wording import COUNT_LABELS
from ope_beam.runs import notes
from ope_beam.runs.respelling import respelled_sums
from ope_beam.runs.schemas import SCHEMAS
from ope_beam.runs.tables import tables_of
from ope_beam.tally import Tally

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FORMAT_VERSION = 2  # of the run folder
PlotKind = Literal["lift", "trade-off", "estimators", "weights", "ess", "balance", "trend", "distribution"]


@dataclass(repr=False)
class Result:
    """What `evaluate`, `load` and `merge` give. Printed, it reads as on the command line.

    Each output table is an attribute that holds an Arrow table: `summary`, `estimates`, `overlap` and so on.
    A table that the run did not make is empty.

    Attributes:
        tables: The tables that the run made, by name.
        run: The record of the run, as in `run.json`: its id, config, counts, warnings and assumptions.
        sums: The mergeable state from which the tables were computed.
        rejects: The rows of invalid episodes, or None.

    Example:
        >>> import ope_beam
        >>> log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
        >>> result = ope_beam.evaluate(log, ope_beam.Config(bandit=True))
        >>> result.estimates["estimator"].to_pylist()
        ['logged', 'is', 'pdis', 'snis', 'snpdis']
        >>> result.run["counts"]["used"]
        200
    """

    tables: dict[str, pa.Table]
    run: dict[str, Any]
    sums: Sums
    rejects: pa.Table | None = None

    @classmethod
    def of(cls, sums: Sums, config: Config, inputs: Sequence[str] = (), rejects: pa.Table | None = None) -> Self:
        """For the library's own use: computes the tables and the record. `inputs` name what was read."""
        tally = sums.tally
        require_valid(tally, config)
        config = _with_default_columns(config, tally)
        respelled = respelled_sums(sums)
        tables = tables_of(respelled, config)
        estimators = tables["estimates"]["estimator"].unique().to_pylist()
        found = [*notes.on_audit(respelled), *notes.warnings_of(tally), *notes.on_cuts(sums, config)]
        found += notes.missing_estimators(estimators, config)
        run = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "config": config.to_dict(),
            "inputs": list(inputs),
            "files": {},
            "counts": dict.fromkeys(COUNT_LABELS, 0) | tally.counts,
            "invalid": dict(sorted(tally.faults.items())),
            "warnings": list(map(str, found)),
            "assumptions": list(map(str, notes.assumptions_of(tally, config))),
        }
        return cls(tables, run, sums, rejects)

    @property
    def summary(self) -> pa.Table:
        """One row per policy and metric: the rows of `estimates` that give the decisions for the whole log.

        Example:
            >>> import ope_beam
            >>> log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
            >>> (row,) = ope_beam.evaluate(log, {"bandit": True}).summary.to_pylist()
            >>> row["policy"], round(row["lift"], 2), row["verdict"], row["decision"]
            ('target', 0.25, 'reliable', 'better')
        """
        return where(self.estimates, segment=None, headline=True)

    @property
    def estimates(self) -> pa.Table:
        """Value, lift, verdict and decision, per policy, metric, segment and estimator."""
        return self._table("estimates")

    @property
    def overlap(self) -> pa.Table:
        """How well the log covers each policy, per segment."""
        return self._table("overlap")

    @property
    def overlap_by_step(self) -> pa.Table:
        """The effective sample size and the mean weight at each step."""
        return self._table("overlap_by_step")

    @property
    def weight_histogram(self) -> pa.Table:
        """The number of episodes in each bin of final weights."""
        return self._table("weight_histogram")

    @property
    def influential(self) -> pa.Table:
        """The episodes that add most to the `pdis` estimate."""
        return self._table("influential")

    @property
    def unsupported(self) -> pa.Table:
        """With `behavior_table`: the actions that a policy takes and the logger cannot."""
        return self._table("unsupported")

    @property
    def audit(self) -> pa.Table:
        """With the policy `behavior`: how often actions were logged, and how often they should have been."""
        return self._table("audit")

    @property
    def state_values(self) -> pa.Table:
        """With `state_values`: the estimated return from each state on."""
        return self._table("state_values")

    @property
    def distribution(self) -> pa.Table:
        """With `risk`: points of the return's cumulative distribution."""
        return self._table("distribution")

    @property
    def risk(self) -> pa.Table:
        """With `risk`: the return's variance, quantiles and CVaR."""
        return self._table("risk")

    @property
    def fits(self) -> pa.Table:
        """With `fit`: diagnostics of the fitted models."""
        return self._table("fits")

    @property
    def balance(self) -> pa.Table:
        """With `fit=["behavior"]` on a bandit log: each action's features, before and after weighting."""
        return self._table("balance")

    @property
    def trend(self) -> pa.Table:
        """After `merge`: each merged run's own headline estimates."""
        return self._table("trend")

    def _table(self, name: str) -> pa.Table:
        return self.tables.get(name, SCHEMAS[name].empty_table())

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a run folder, as `ope-beam evaluate` does: the tables, the sums, the rejects and `report.html`.

        Args:
            folder: A local path, or a URL on any Beam file system. `load`, `merge`, `gate` and `choose` take it.
            overwrite: Whether to replace a result that is already there. Other files are never replaced.

        Raises:
            InputError: If the folder cannot be written, or holds what this call may not replace.

        Example:
            >>> import ope_beam
            >>> log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
            >>> result = ope_beam.evaluate(log, {"bandit": True})
            >>> result.save("runs/monday")
            >>> ope_beam.load("runs/monday").estimates == result.estimates
            True
        """
        from ope_beam.runs.folder import save  # that module imports this one

        save(self, folder, overwrite)

    def plot(
        self,
        kind: PlotKind = "lift",
        *,
        policy: str | None = None,
        metric: str | None = None,
    ) -> Figure:
        """Draws one of the report's charts.

        Args:
            kind: Which chart. Lift is drawn by segment for one policy, and overall for several.
            policy: The policy to show. By default "estimators" shows the report's first, and the others its first six.
            metric: The metric to show. By default it is the first. "trade-off" sets it, or else the second, against
                the first.

        Returns:
            A Plotly figure.

        Raises:
            InputError: If the result lacks that policy or metric, or the table for that chart.

        Example:
            >>> import ope_beam
            >>> log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
            >>> figure = ope_beam.evaluate(log, {"bandit": True}).plot("estimators")
            >>> figure.layout.title.text
            'target on reward'
        """
        from ope_beam.report.plot import plot  # Plotly takes long to import

        return plot(self.tables, self.run, kind, policy, metric)

    def __repr__(self) -> str:
        return terminal.summary(self.tables, self.run)

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        from ope_beam.report.html import render_for_notebook  # Jinja takes long to import

        return render_for_notebook(self.tables, self.run)


def _with_default_columns(config: Config, tally: Tally) -> Config:
    """The settings as they applied: a `user_id` or `event_id` column stands for a setting that was not given."""
    if "cluster" in tally.columns and not config.cluster:
        role = default_cluster_role(tally)
        config = replace(config, cluster=config.columns.get(role) or role)
    if MAY_REPEAT in tally.columns and not config.event_id:
        config = replace(config, event_id=config.columns.get("event_id") or "event_id")
    return config
