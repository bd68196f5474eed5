"""The tally: what a run read, dropped and saw.

Each batch has one. It travels with the data and is merged like the sums, so retried work is never counted twice.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ope_beam.tally.facts import Fact, FactTopic, merged_facts
from ope_beam.tally.faults import Fault
from ope_beam.tally.outcome_tables import OutcomeTable, merged_tables
from ope_beam.tally.session_edges import SessionEdges, expected_cuts, harmful_cuts, merged_edges, of_run

EXAMPLES = 10  # a list of examples keeps this many: the first in sort order, whatever the order of merging


@dataclass
class FaultCount:
    """The invalid episodes that have one fault."""

    fault: Fault
    episodes: int
    examples: list[str]  # where the fault shows, such as "log.csv, episode 7, step 3"

    @classmethod
    def merged(cls, counts: Sequence[Self]) -> Self:
        episodes = sum(count.episodes for count in counts)
        examples = _union(count.examples for count in counts)
        return cls(counts[0].fault, episodes, examples[:EXAMPLES])


@dataclass
class ActionNames:
    """How one policy names the actions, and how the log does."""

    listed: list[str]  # all that the policy has
    logged: list[str]  # those of them that the log shows
    unknown: list[str]  # examples of logged actions that the policy lacks

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(
            listed=_union(part.listed for part in parts),
            logged=_union(part.logged for part in parts),
            unknown=_union(part.unknown for part in parts)[:EXAMPLES],
        )


@dataclass
class Tally:
    # Of rows, episodes and outcomes. `report.wording.COUNT_LABELS` says what each counts.
    counts: dict[str, int] = field(default_factory=dict)
    invalid: list[FaultCount] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)  # what all inputs must agree on
    actions: dict[str, ActionNames] = field(default_factory=dict)  # by policy
    smoothed_policies: list[str] = field(default_factory=list)  # those given as a kernel
    unused_columns: list[str] = field(default_factory=list)  # q, v or u columns that belong to no policy
    unused_mappings: list[str] = field(default_factory=list)  # ROLE=NAME, where no setting needs the role
    unused_features: list[str] = field(default_factory=list)
    numeric_labels: list[str] = field(default_factory=list)  # the state and segment roles that are stored as numbers
    unmatched_outcomes: list[str] = field(default_factory=list)  # examples of their ids
    outcome_tables: list[OutcomeTable] = field(default_factory=list)
    session_edges: list[SessionEdges] = field(default_factory=list)  # with --session-gap: one for each run
    # For the remedies. Each partition adds only its extremes.
    late_first_steps: list[int] = field(default_factory=list)  # of episodes that start late
    cut_off_lengths: list[int] = field(default_factory=list)  # of episodes that were cut off

    @classmethod
    def merged(cls, tallies: Iterable[Self]) -> Self:
        """Changes no input, and refuses inputs whose facts differ. Every list comes out sorted."""
        parts = [tally for tally in tallies if tally is not NOTHING]
        counts: Counter[str] = Counter()
        by_fault: dict[Fault, list[FaultCount]] = defaultdict(list)
        by_policy: dict[str, list[ActionNames]] = defaultdict(list)
        for part in parts:
            counts.update(part.counts)
            for count in part.invalid:
                by_fault[count.fault].append(count)
            for policy, names in part.actions.items():
                by_policy[policy].append(names)
        return cls(
            counts=dict(counts),
            invalid=[FaultCount.merged(by_fault[fault]) for fault in sorted(by_fault, key=str)],
            facts=merged_facts(fact for part in parts for fact in part.facts),
            actions={policy: ActionNames.merged(by_policy[policy]) for policy in sorted(by_policy)},
            smoothed_policies=_union(part.smoothed_policies for part in parts),
            unused_columns=_union(part.unused_columns for part in parts),
            unused_mappings=_union(part.unused_mappings for part in parts),
            unused_features=_union(part.unused_features for part in parts),
            numeric_labels=_union(part.numeric_labels for part in parts),
            unmatched_outcomes=_union(part.unmatched_outcomes for part in parts)[:EXAMPLES],
            outcome_tables=merged_tables(table for part in parts for table in part.outcome_tables),
            session_edges=merged_edges(edges for part in parts for edges in part.session_edges),
            late_first_steps=_union(part.late_first_steps for part in parts),
            cut_off_lengths=_union(part.cut_off_lengths for part in parts),
        )

    def comparable(self, source: str, ignored_columns: Collection[str]) -> Self:
        """For merging whole runs: messages name the run `source`, and runs may differ in `ignored_columns`."""
        facts = []
        for fact in self.facts:
            value = fact.value
            if fact.topic is FactTopic.COLUMNS:
                value = tuple(name for name in value if name not in ignored_columns)
            facts.append(replace(fact, value=value, source=source))
        return replace(self, facts=facts, session_edges=of_run(self.session_edges, source))

    @property
    def cut_sessions(self) -> int:
        """About how many sessions the edges of the log cut; 0 if they are too few to matter."""
        in_all_segments = expected_cuts(self.session_edges)[None]
        return harmful_cuts(in_all_segments, self.counts.get("episodes_used", 0))

    @property
    def faults(self) -> dict[str, int]:
        """The number of invalid episodes by their reason in words, as run.json has it."""
        episodes: Counter[str] = Counter()
        for count in self.invalid:
            episodes[str(count.fault)] += count.episodes
        return dict(episodes)

    @property
    def columns(self) -> set[str]:
        """The kinds of column that the checked rows had, such as "done", "cluster" and "reward"."""
        return {name.partition(":")[0] for name in self._column_names}

    @property
    def policies(self) -> list[str]:
        return [name.removeprefix("policy:") for name in self._column_names if name.startswith("policy:")]

    @property
    def logged_policies(self) -> list[str]:
        """The policies that are a column of the log. The others are tables, rules or code, and have a fingerprint."""
        fingerprinted = {fact.subject for fact in self.facts if fact.topic is FactTopic.POLICY}
        return [policy for policy in self.policies if (policy,) not in fingerprinted]

    def policies_without(self, role: str) -> list[str]:
        """Those for which the checked rows had no column of this kind."""
        return [policy for policy in self.policies if f"{role}:{policy}" not in self._column_names]

    @property
    def _column_names(self) -> Sequence[str]:
        return next((fact.value for fact in self.facts if fact.topic is FactTopic.COLUMNS), ())


NOTHING = Tally()  # shared, so never changed


def _union[T: (str, int)](lists: Iterable[list[T]]) -> list[T]:
    return sorted(set().union(*lists))
