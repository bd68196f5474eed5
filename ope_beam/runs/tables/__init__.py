"""From merged sums to the output tables. A new column is declared in `runs/schemas.py`, and filled in this folder."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ope_beam.config import Config
from ope_beam.estimation.inference.decisions import Decisions, decisions_of, logger_verdicts
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.runs.tables.audit import audit_rows
from ope_beam.runs.tables.estimates import estimate_rows, logged_rows, tied_policies
from ope_beam.runs.tables.models import model_rows
from ope_beam.runs.tables.overlap import influential_rows, overlap_rows
from ope_beam.runs.tables.risk import risk_rows
from ope_beam.runs.tables.rows import Rows, as_tables
from ope_beam.runs.tables.unsupported import unsupported_rows


def tables_of(sums: Sums, config: Config) -> dict[str, pa.Table]:
    """`estimates`, `overlap`, and whichever other tables the sums have something for."""
    with np.errstate(all="ignore"):  # what is undefined becomes null
        return as_tables(_all_rows(sums, config))


def _all_rows(sums: Sums, config: Config) -> Iterator[Rows]:
    for column in (None, *config.segments):
        for metric in config.metrics:
            by_policy: Iterable[Decisions] = decisions_of(sums, config, column, metric)
            tied = {}
            if column is None:  # those of segments are large, so they are held one at a time
                by_policy = list(by_policy)
                tied = tied_policies(by_policy)
            for decisions in by_policy:
                estimates = decisions.estimates
                with_logger = estimates.policy == sums.policies[0]  # every policy's sums hold the logger's too
                if with_logger:
                    yield logged_rows(decisions.verdicts, logger_verdicts(sums, config, column, metric))
                yield from estimate_rows(decisions, tied.get(estimates.policy))
                if metric == config.metrics[0]:
                    yield from overlap_rows(decisions)
                if estimates.is_ratio:  # one episode has no ratio of its own
                    continue
                yield influential_rows(estimates)
                if config.risk:
                    yield from risk_rows(decisions.verdicts, with_logger)
    yield from model_rows(sums, config)
    yield from unsupported_rows(sums)
    yield from audit_rows(sums)
