"""Checks the columns that sort rows into groups: segments, clusters, states and actions."""

from collections.abc import Sequence

import numpy as np

from ope_beam.checking.order import read_ids, stand_in_ids
from ope_beam.checking.respelled_ids import were_respelled
from ope_beam.checking.roles import role_in
from ope_beam.checking.row_batch import RowBatch
from ope_beam.tally.facts import FactTopic
from ope_beam.values import columns, hashing, spelling


def check_segments(batch: RowBatch, segments: Sequence[str]) -> None:
    """The columns of a segment have the keys "segment:NAME:0", "segment:NAME:1" and so on, and are crossed."""
    for segment in segments:
        name = f"segment:{segment}"
        keys = [key for key in batch.roles.columns if key.rpartition(":")[0] == name]
        batch.checked[name] = columns.crossed([batch.read(key, columns.labels) for key in keys])


def check_clusters(batch: RowBatch, are_required: bool) -> None:
    """Adds a 32-bit hash of each row's cluster. Logged-out traffic has no `user_id`: there, an episode is a cluster."""
    if not batch.has("cluster"):
        return
    ids = read_ids(batch, "cluster", FactTopic.CLUSTER_TYPE, are_required)
    if were_respelled(batch.table[batch.roles.columns["cluster"]], ids):
        batch.note_fact(FactTopic.CLUSTER_SPELLING, "respelled")
    hashes = hashing.fingerprints(ids)
    if ids.null_count:
        episode_ids = batch.checked["episode_id"] if batch.has("episode_id") else stand_in_ids(batch.table)
        episode_hashes = hashing.mixed(hashing.fingerprints(episode_ids))
        is_anonymous = ids.is_null().to_numpy(zero_copy_only=False)
        hashes = np.where(is_anonymous, episode_hashes, hashes)
    batch.checked["cluster"] = (hashing.mixed(hashes) >> np.uint64(32)).astype(np.uint32)


def check_states(batch: RowBatch) -> None:
    if batch.has("state"):
        batch.checked["state"] = batch.present("state", columns.labels)


def check_actions(batch: RowBatch) -> None:
    """For fitting the logger. Each number gets one spelling: an action with two would seem half as likely."""
    batch.checked["action"] = columns.as_among(batch.action, spelling.as_numbers(batch.action.dictionary))


def note_numeric_labels(batch: RowBatch) -> None:
    """If any file stores a state or segment as numbers, the result takes text such as 0.50 in others for one too."""
    reported = [key for key in batch.roles.columns if role_in(key) in ("state", "segment")]
    batch.tally.numeric_labels = [key for key in reported if batch.read(key, columns.holds_numbers)]
