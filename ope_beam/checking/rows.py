"""The checks of a batch's rows, in order: from the user's columns to `Steps`.

A row keeps only its first fault, so the order decides which of several is reported.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ope_beam.checking import labels, leaving_out, numbers, order, sessions
from ope_beam.checking.features import check_features
from ope_beam.checking.positions import check_positions
from ope_beam.checking.ratios import Ratios
from ope_beam.checking.row_batch import RowBatch
from ope_beam.checking.steps import Steps
from ope_beam.config import Config
from ope_beam.io.list_sizes import list_entries
from ope_beam.policies.policy import Policy

_ENTRIES_AT_ONCE = 1 << 20


def check_rows(batch: RowBatch, config: Config, policies: Mapping[str, Policy], may_be_pieces: bool = False) -> Steps:
    """For `may_be_pieces`, see `episode_rows.Unnested`. Rows with long lists are checked a few at a time."""
    count = min(math.ceil(list_entries(batch.table) / _ENTRIES_AT_ONCE), batch.table.num_rows)
    if count <= 1:
        return _checked(batch, config, policies, may_be_pieces)
    edges = np.linspace(0, batch.table.num_rows, count + 1).astype(int).tolist()
    parts = (RowBatch(batch.table[start:end], batch.sources[start:end], batch.roles) for start, end in pairwise(edges))
    return Steps.joined([_checked(part, config, policies, may_be_pieces) for part in parts])


def _checked(batch: RowBatch, config: Config, policies: Mapping[str, Policy], may_be_pieces: bool) -> Steps:
    """Hands each check the settings that it needs."""
    rows_stand_alone = config.bandit and not batch.roles.may_repeat  # a row needs no other row to be judged
    markers = None
    with np.errstate(all="ignore"):  # bad values are flagged
        if rows_stand_alone and (config.where or config.selects_by_time):
            leaving_out.drop_unselected(batch, config)
        if config.horizon and batch.has("step"):
            markers = leaving_out.drop_past_horizon(batch, config.horizon, config.first_step, config.where)

        order.check_ids(batch, are_required=bool(config.event_id) or not config.bandit, needs_folds=bool(config.fit))
        order.check_steps(batch, config.first_step, may_be_pieces, are_bounded=not config.continuing)
        order.check_times(batch)
        if config.session_gap:
            sessions.check_session_times(batch, config.time_unit)
            sessions.note_id_roles(batch, config.columns)
        order.check_ends(batch)
        if config.where and not rows_stand_alone:
            leaving_out.mark_matches(batch, config.where)

        numbers.check_numbers(batch)
        check_features(batch, config.features)
        if config.reward_range:
            numbers.check_reward_range(batch, config.summed_metrics[0], config.reward_range)

        labels.check_segments(batch, config.segments)
        labels.check_clusters(batch, are_required=bool(config.cluster))
        labels.check_states(batch)
        if "behavior" in config.fit:
            labels.check_actions(batch)
        labels.note_numeric_labels(batch)

        if config.position_bias:
            check_positions(batch, len(config.position_bias), config.first_step)
        else:
            Ratios(batch, policies, config).score()

    table = pa.table({**batch.checked, "source": batch.sources, **batch.faults.as_columns()})
    if markers is not None:
        table = pa.concat_tables([table, markers], promote_options="permissive")
    return Steps(table, batch.tally)
