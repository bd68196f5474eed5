"""Which columns to read from each file of the log and of its outcomes, and as what.

A reader shows a file's column names to a `Wanted` function, which picks among them or refuses the file.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from ope_beam.checking import episode_rows
from ope_beam.checking.join_sides import JoinSides
from ope_beam.checking.resolution import resolve
from ope_beam.checking.roles import Roles
from ope_beam.config import Config
from ope_beam.errors import InputError
from ope_beam.io.files import source_of
from ope_beam.io.formats.base import Wanted
from ope_beam.io.listing import LogReader
from ope_beam.policies.policy import Policy
from ope_beam.values import nesting
from ope_beam.values.columns import Kind


class ReadPlan:
    def __init__(self, config: Config, policies: Callable[[], Mapping[str, Policy]]) -> None:
        """`policies` gives the loaded policies. It is called only once a file has been opened."""
        self.config = config
        self.policies = policies
        self._join = JoinSides(config, config) if config.join_on else None
        self.joined_rewards = self._join.rewards if self._join else []  # the columns that come from the outcomes
        self._roles_by_names: dict[tuple[str, ...], Roles] = {}

    def require_join(self) -> JoinSides:
        if self._join is None:
            raise InputError("Joining outcomes needs --join-on (key join_on): the id that they share with decisions.")
        return self._join

    def roles(self, names: Sequence[str], source: str) -> Roles:
        """Among these columns and those that are yet to be made: joined rewards, and the steps of lists."""
        key = tuple(names)
        if key not in self._roles_by_names:
            to_be_made = [name for name in self.joined_rewards if name not in names]
            if episode_rows.lacks_steps(names, self.config, source):
                to_be_made.append("step")
            self._roles_by_names[key] = resolve([*names, *to_be_made], self.config, self.policies(), source)
        return self._roles_by_names[key]

    def may_repeat(self, table: pa.Table) -> bool:
        """Whether a table of a bandit log has event ids, so that its rows must meet their repeats."""
        return self.roles(nesting.names(table.schema), source_of(table)).may_repeat

    def wanted(self, source: str) -> Wanted:
        """For one of the log's files."""

        def kinds(names: Sequence[str]) -> dict[str, Kind]:
            of_roles = self.roles(names, source).kinds
            wanted = {name: of_roles[name] for name in of_roles if name in names and name not in self.joined_rewards}
            if self._join:
                for name in self._join.decision_key_columns(names, source):
                    wanted[name] = "id"
            return wanted

        return kinds

    def wanted_outcomes(self, source: str) -> Wanted:
        """For one of the outcomes' files."""
        return lambda names: self.require_join().outcome_columns(names, source).kinds

    def selected(self, table: pa.Table) -> pa.Table:
        """The wanted columns of a table of the log. A nested field becomes a column with a dotted name."""
        wanted = self.wanted(source_of(table))
        return nesting.select(table, wanted(nesting.names(table.schema)))

    def log_reader(self) -> LogReader:
        return LogReader(self.config, self.wanted)

    def outcomes_reader(self) -> LogReader:
        """Outcomes have a format of their own, and never hold their steps in lists."""
        self.require_join()
        config = dataclasses.replace(
            self.config, format=self.config.outcomes_format, episode_rows=False, drop_last_step=False, skip_first=[]
        )
        return LogReader(config, self.wanted_outcomes, is_outcomes=True)
