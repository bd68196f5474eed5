"""`EpisodeBatch`: whole, valid, ordered episodes. It is the element that travels from assembly to the sums.

It keeps the table of `Steps` as it came, and puts a column in the order of the `Layout` only when that is asked for.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Bools, Floats, Ints
from ope_beam.config import Config
from ope_beam.episodes.continuing import BLOCK, CUT
from ope_beam.episodes.flat import GROUPS, Episodes, Weights
from ope_beam.episodes.layout import Layout
from ope_beam.tally import Tally
from ope_beam.values import columns, hashing
from ope_beam.values.arrangement import Arrangement


@dataclass
class EpisodeBatch(Mapping[str, Floats]):
    """Maps the name of a numeric column of `table` to its values in the layout's order."""

    table: pa.Table
    arrangement: Arrangement | None  # from the table's rows to the layout's; None if they are the same
    layout: Layout | None  # None if no episode is left
    tally: Tally
    rejects: pa.Table | None  # the rows of the invalid episodes, if there are any
    derived: dict[str, Floats] = field(default_factory=dict)  # columns that models add or replace

    def __getitem__(self, name: str) -> Floats:
        if name in self.derived:
            return self.derived[name]
        return self.ordered(name).to_numpy(zero_copy_only=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self.derived.keys() | self._names)

    def __len__(self) -> int:
        return len(self.derived.keys() | self._names)

    def __contains__(self, name: object) -> bool:
        return name in self.derived or name in self._names

    @cached_property
    def _names(self) -> set[str]:
        return set(self.table.column_names)

    @property
    def policies(self) -> list[str]:
        return sorted(name.removeprefix("log_ratio:") for name in self._names if name.startswith("log_ratio:"))

    def ordered(self, name: str) -> pa.Array:
        """Any column in the layout's order."""
        return self._in_order(self.table[name])

    def _in_order(self, column: pa.ChunkedArray) -> pa.Array:
        return self.arrangement.apply(column) if self.arrangement else columns.flat(column)

    def first(self, name: str) -> pa.Array:
        """A column's value at each episode's first step."""
        assert self.layout
        if self.layout.longest == 1:
            return self.ordered(name)
        return columns.take(self.table[name], self._first_rows)

    @cached_property
    def _first_rows(self) -> Ints:
        assert self.layout and self.arrangement
        return self.arrangement.first_rows(self.layout.episodes)

    @cached_property
    def ids(self) -> pa.Array | None:
        """Each episode's id; None if the log has no ids."""
        return self.first("episode_id") if "episode_id" in self else None

    @cached_property
    def hashes(self) -> Array | None:
        if self.ids is None:
            return None
        hashes = hashing.fingerprints(self.ids)
        if BLOCK not in self:
            return hashes
        blocks = self.first(BLOCK).to_numpy().astype(np.uint64)
        return np.where(blocks == 0, hashes, hashing.mixed(hashing.mixed(hashes) + blocks))

    @cached_property
    def cut_rows(self) -> Ints | None:
        """The last rows of the episodes that would have gone on; None if the log cannot have any."""
        return np.flatnonzero(self.flags(CUT)) if CUT in self else None

    def flags(self, name: str) -> Bools:
        """A column of 0 and 1 in the layout's order. A null, from a batch without the column, counts as 0."""
        return self._in_order(self.table[name].fill_null(0)).to_numpy().view(bool)

    @cached_property
    def is_start(self) -> Bools:
        """Per episode: False for the later blocks of a long trajectory."""
        assert self.layout
        return self.first(BLOCK).to_numpy() == 0 if BLOCK in self else np.ones(self.layout.episodes, bool)

    @cached_property
    def sample_weights(self) -> Floats | None:
        """Each episode's; None if the log has none."""
        return self.first("sample_weight").to_numpy(zero_copy_only=False) if "sample_weight" in self else None

    @cached_property
    def step_sample_weights(self) -> Floats | None:
        """The same, for each step."""
        assert self.layout
        return None if self.sample_weights is None else self.layout.by_episode(self.sample_weights)

    def identities(self) -> Array:
        """A hash per episode, also where the log has no ids."""
        if self.hashes is None:
            return self.first("row").to_numpy().view(np.uint64)
        return self.hashes

    def buckets(self, salt: int, count: int) -> Ints:
        """A group or fold for each episode. A cluster's episodes share theirs."""
        if "cluster" in self:
            return hashing.buckets(self.first("cluster").to_numpy().astype(np.uint64), salt, count)
        return hashing.buckets(self.identities(), salt, count)

    def episodes(self, config: Config) -> Episodes:
        """The batch as the statistics take it."""
        assert self.layout
        is_clustered = "cluster" in self
        needs_groups = is_clustered or not config.bandit  # for the jackknife
        return Episodes(
            config=config,
            layout=self.layout,
            policies=self.policies,
            columns=self,
            segments={name: columns.used_labels(self.first(f"segment:{name}")) for name in config.segments},
            groups=self.buckets(hashing.GROUP, GROUPS) if needs_groups else None,
            is_clustered=is_clustered,
            sample_weights=self.sample_weights,
            hashes=None if self.hashes is None else hashing.mixed(self.hashes),
            cut_rows=self.cut_rows,
            flags=self.flags,
            is_start=self.is_start,
            ids_at=self._ids_at,
        )

    def _ids_at(self, ranks: Ints) -> list[str | None]:
        return [] if self.ids is None else columns.text(self.ids.take(ranks)).to_pylist()

    def weighted_steps(self, config: Config) -> pa.Table:
        """A row per step, with each policy's ratio and cumulative weight."""
        episodes = self.episodes(config)
        layout = episodes.layout
        episode_of_row = layout.by_episode(np.arange(layout.episodes))
        steps = {}
        if self.ids is not None:
            ids = columns.text(self.ids) if self.ids.type == pa.binary() else self.ids
            steps["episode_id"] = ids.take(episode_of_row)
        steps["step"] = layout.by_step(np.arange(layout.longest) + config.first_step)
        for name in config.segments:
            steps[name] = columns.text(self.first(f"segment:{name}")).take(episode_of_row)
        if self.sample_weights is not None:
            steps["sample_weight"] = self.step_sample_weights
        for name, metric in episodes.metrics.items():
            steps[name] = metric.reward
        with np.errstate(over="ignore"):
            for policy in self.policies:
                weights = Weights(episodes, policy)
                steps[f"ratio_{policy}"] = np.exp(weights.log_ratio)
                steps[f"weight_{policy}"] = weights.step
                steps[f"log_weight_{policy}"] = weights.log
        return pa.table(steps)
