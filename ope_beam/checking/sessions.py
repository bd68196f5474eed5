"""For --session-gap: finds the id whose rows are cut into sessions, and makes sure that their times have a unit."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ope_beam.checking.role_finder import RoleFinder
from ope_beam.checking.row_batch import RowBatch
from ope_beam.errors import InputError
from ope_beam.tally import Tally
from ope_beam.tally.facts import Fact, FactTopic
from ope_beam.values import columns
from ope_beam.values.names import plain_name

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LATEST_TIME = 2**62  # in nanoseconds: the year 2116


def find_session_owner(finder: RoleFinder, cluster: str | None) -> None:
    """The id goes under the key "episode_id". It is the cluster too, unless --cluster or a `user_id` gives another."""
    if not finder.optional("episode_id") and not finder.optional("user_id", key="episode_id"):
        raise finder.missing(
            "for the role 'user_id' or 'episode_id', whose rows --session-gap cuts into sessions",
            "Map one with --column user_id=NAME.",
        )
    if cluster is None:
        finder.use("cluster", finder.roles.columns["episode_id"], "id")


def note_id_roles(batch: RowBatch, mapping: Mapping[str, str]) -> None:
    """All files must take their id from one role, or a session with rows in two would fall apart."""
    user_column = plain_name(mapping.get("user_id", "user_id"))
    names = [batch.roles.columns[key] for key in ("episode_id", "cluster") if batch.has(key)]
    roles = ["user_id" if plain_name(name) == user_column else "episode_id" for name in names]
    batch.tally.facts.append(Fact(FactTopic.SESSION_IDS, tuple(roles), batch.source))


def default_cluster_role(tally: Tally) -> str:
    """The role that gave the clusters, in a run that has some without --cluster."""
    return next((fact.value[-1] for fact in tally.facts if fact.topic is FactTopic.SESSION_IDS), "user_id")


def check_session_times(batch: RowBatch, unit: str | None) -> None:
    """After `check_times`. Turns numbers into timestamps."""
    times = batch.checked["time"]
    assert isinstance(times, pa.Array)
    if times.type == columns.TIMESTAMP:
        return
    if times.null_count == len(times):
        batch.checked["time"] = pa.nulls(len(times), columns.TIMESTAMP)
        return
    column = f"{batch.source}: column {batch.roles.columns['time']!r}"
    if unit is None:
        raise InputError(
            f"{column} holds plain numbers, such as {times.drop_null()[0]}, and --session-gap must know their unit. "
            "Give --time-unit s (or ms, us, ns), or store them as timestamps."
        )
    values = times.fill_null(0).to_numpy()
    scale = _NANOSECONDS[unit]
    farthest = values[np.abs(values).argmax()]
    if not abs(float(farthest)) * scale < _LATEST_TIME:
        raise InputError(f"{column} holds {farthest}, which is too large for a time in {unit}. Check --time-unit.")
    whole, fraction = np.divmod(values, 1)  # apart, since a float cannot hold today's time in nanoseconds
    nanoseconds = whole.astype(np.int64) * scale + np.round(fraction * scale).astype(np.int64)
    is_empty = times.is_null().to_numpy(zero_copy_only=False)
    batch.checked["time"] = pa.array(nanoseconds, columns.TIMESTAMP, mask=is_empty)
