"""Settings that say what the log's columns and rows mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from ope_beam.config.options import NO_ENTRIES, Options, option, require
from ope_beam.config.ratios import STEPS, RatioMetric, without_direction

MAX_STEPS = 100_000  # of one episode


@dataclass(frozen=True, kw_only=True)
class LogOptions(Options):
    """The log"""

    columns: Mapping[str, str] = field(
        default=NO_ENTRIES,
        metadata=option(
            "find a role under another column name; an empty NAME ignores the role", "ROLE=NAME", flag="--column"
        ),
    )
    rewards: Sequence[str] = field(
        default=(),
        metadata=option("a metric's column; ':min' marks a cost (default: reward)", "COLUMN[:min]", flag="--reward"),
    )
    ratios: Mapping[str, str] = field(
        default=NO_ENTRIES,
        metadata=option(
            "a metric that is one column's value over another's; BOTTOM may be steps",
            "NAME=TOP/BOTTOM[:min]",
            flag="--ratio",
        ),
    )
    segments: Sequence[str] = field(
        default=(),
        metadata=option(
            "also report by this column's value at the first step; A,B crosses two", "COLUMN", flag="--segment"
        ),
    )
    bandit: bool = field(default=False, metadata=option("each row is an episode"))
    event_id: str | None = field(
        default=None,
        metadata=option(
            "with --bandit: drop repeated rows that share this id (default: a column event_id; '' for none)",
            "COLUMN",
            affects_sums=False,
        ),
    )
    first_step: int = field(default=0, metadata=option("the number of an episode's first step", "N"))
    time: str | None = field(
        default=None, metadata=option("order each episode's rows by this column, not by step", "COLUMN")
    )
    densities: bool = field(
        default=False, metadata=option("actions are continuous: probabilities are densities and may exceed 1")
    )
    discount: Annotated[float, Meta(gt=0, le=1)] = field(default=1.0, metadata=option("the discount per step", "G"))
    horizon: Annotated[int, Meta(ge=1, le=MAX_STEPS)] | None = field(
        default=None, metadata=option("use each episode's first H steps", "H")
    )
    continuing: bool = field(
        default=False,
        metadata=option("no episode ends: estimate the value for ever, or with discount 1 the reward per step"),
    )
    cluster: str | None = field(
        default=None,
        metadata=option(
            "episodes that share this column's value are not independent (default: a column user_id; '' for none)",
            "COLUMN",
        ),
    )
    max_invalid_fraction: Annotated[float, Meta(ge=0, le=1)] = field(
        default=0.0,
        metadata=option("publish estimates if at most this share of episodes is invalid", "F", affects_sums=False),
    )

    @property
    def metrics(self) -> list[str]:
        """The names of all that are reported: the rewards, without ':min' or ':max', and then the ratios."""
        return [*self._reward_names, *self.ratios]

    @property
    def summed_metrics(self) -> list[str]:
        """The names of all that are added up: the rewards, and then the other parts of ratios."""
        parts = [part for ratio in self.ratio_metrics.values() for part in (ratio.top, ratio.bottom)]
        return list(dict.fromkeys([*self._reward_names, *parts]))

    @property
    def reward_columns(self) -> list[str]:
        """The summed metrics that are read from the log."""
        return [metric for metric in self.summed_metrics if metric != STEPS or not self.counts_steps]

    @property
    def names_rewards(self) -> bool:
        """If not, the one metric is the role `reward`."""
        return bool(self.rewards or self.ratios)

    @property
    def ratio_metrics(self) -> dict[str, RatioMetric]:
        return {name: RatioMetric.parse(name, text) for name, text in self.ratios.items()}

    @property
    def is_long_run(self) -> bool:
        """Whether a value is the long-run reward per step."""
        return self.continuing and self.discount == 1

    @property
    def counts_steps(self) -> bool:
        return any(ratio.bottom == STEPS for ratio in self.ratio_metrics.values())

    @property
    def _reward_names(self) -> list[str]:
        return list(map(without_direction, self.rewards)) if self.names_rewards else ["reward"]

    def is_cost(self, metric: str) -> bool:
        if metric in self.ratios:
            return self.ratio_metrics[metric].is_cost
        return f"{metric}:min" in self.rewards

    def check(self) -> None:
        super().check()
        require(len(set(self._reward_names)) == len(self._reward_names), "--reward names a column twice.")
        for name in self.ratios:
            require(name not in self.summed_metrics, f"The ratio {name!r} has the name of a column in use. Rename it.")
        tops = [ratio.top for ratio in self.ratio_metrics.values()]
        require(
            not self.counts_steps or STEPS not in [*self._reward_names, *tops],
            "As the bottom of a --ratio, 'steps' counts the steps, so it cannot also name a column. Rename the column.",
        )
        require(len(set(self.segments)) == len(self.segments), "--segment names a column twice.")
        require(not (self.time and self.first_step), "Give --time or --first-step, not both.")
        require(self.bandit or not self.event_id, "--event-id needs --bandit; episodes drop repeats by id and step.")
