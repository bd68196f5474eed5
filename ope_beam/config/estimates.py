"""Settings for estimators, intervals and decisions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from ope_beam.config.options import NO_ENTRIES, Count, Options, Positive, option, require
from ope_beam.config.sources import TableSource

PositiveOrAuto = Positive | Literal["auto"]


@dataclass(frozen=True, kw_only=True)
class EstimateOptions(Options):
    """Estimates and decisions"""

    estimators: Sequence[str] = field(
        default=(), metadata=option("also compute this estimator", "NAME", flag="--estimator")
    )
    clip: PositiveOrAuto | None = field(
        default=None, metadata=option("also compute clipped_pdis, with weights capped at C; or auto", "C")
    )
    switch: PositiveOrAuto | None = field(
        default=None, metadata=option("also compute switch_dr, which trusts the model past weight T; or auto", "T")
    )
    shrink: PositiveOrAuto | None = field(
        default=None, metadata=option("also compute shrunk_dr, with weights L w / (w^2 + L); or auto", "L")
    )
    loggers: Mapping[str, Positive] = field(
        default=NO_ENTRIES,
        metadata=option(
            "also compute balanced: a logger's probability column, and its share of episodes",
            "COLUMN=SHARE",
            flag="--logger",
        ),
    )
    action_categories: TableSource | None = field(
        default=None,
        metadata=option(
            "also compute mips, from this table of actions and their categories",
            "FILE",
            affects_sums=False,
            checked_as=Any,
        ),
    )
    position_bias: Sequence[Positive] = field(
        default=(),
        metadata=option(
            "for rankings: each position's chance of being looked at; the headline is then pbm",
            "B1,B2,...",
            separator=",",
        ),
    )
    risk: Sequence[Annotated[float, Meta(gt=0, lt=1)]] = field(
        default=(),
        metadata=option("also estimate the return's distribution, with quantiles and CVaR at this level", "LEVEL"),
    )
    max_weight: Annotated[float, Meta(gt=1)] | None = field(
        default=None, metadata=option("for cressie_read: the largest possible weight", "W")
    )
    anytime: Count | None = field(
        default=None,
        metadata=option(
            "make intervals valid at every look at growing data, and tightest at this many episodes", "EPISODES"
        ),
    )
    reward_range: tuple[float, float] | None = field(
        default=None, metadata=option("the first metric's range at one step", ("LO", "HI"))
    )
    return_range: tuple[float, float] | None = field(
        default=None, metadata=option("the first metric's range per episode", ("LO", "HI"))
    )
    baseline: str | None = field(
        default=None, metadata=option("measure the other policies' lift against this one", "POLICY")
    )
    primary: str | None = field(
        default=None, metadata=option("the headline estimator", "ESTIMATOR", affects_sums=False)
    )
    confidence: Annotated[float, Meta(ge=0.5, lt=1)] = field(
        default=0.95, metadata=option("the intervals' level", "P", affects_sums=False)
    )
    detect_lift: Positive = field(
        default=0.1,
        metadata=option("report the episodes needed to detect this relative lift", "SHARE", affects_sums=False),
    )

    @property
    def requested(self) -> tuple[str, ...]:
        """The estimators that were asked for by name."""
        if self.primary:
            return (*self.estimators, self.primary)
        return tuple(self.estimators)

    @property
    def logger_shares(self) -> dict[str, float]:
        """`loggers`, with shares that sum to 1."""
        total = sum(self.loggers.values())
        return {column: share / total for column, share in self.loggers.items()}

    def check(self) -> None:
        super().check()
        _require_range("--reward-range", self.reward_range)
        _require_range("--return-range", self.return_range)


def _require_range(flag: str, ends: tuple[float, float] | None) -> None:
    if ends:
        low, high = ends
        require(-math.inf < low < high < math.inf, f"{flag} needs finite LO below HI.")
