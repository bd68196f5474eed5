"""Settings that say how the log's files are read, and what form the log has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ope_beam.config.options import Options, option, require
from ope_beam.errors import InputError


@dataclass(frozen=True, kw_only=True)
class FormatOptions(Options):
    """Files and forms"""

    format: str | None = field(
        default=None,
        metadata=option(
            "the files' format, where their names do not tell: parquet, csv.gz, ...", "NAME", affects_sums=False
        ),
    )
    encoding: str = field(
        default="utf-8",
        metadata=option("the encoding of all CSV and JSON files: cp1252, utf-16, ...", "NAME", affects_sums=False),
    )
    decimal: Literal["point", "comma"] | None = field(
        default=None,
        metadata=option("the decimal mark of a CSV that does not show it: point or comma", "MARK", affects_sums=False),
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = field(
        default=None,
        metadata=option("how to read dates such as 01/02/26: dmy, mdy or ymd", "ORDER", affects_sums=False),
    )
    time_format: str | None = field(
        default=None,
        metadata=option(
            "how CSV and JSON files spell times, in strptime's codes: '%d.%m.%Y %H:%M'", "FORMAT", affects_sums=False
        ),
    )
    whole_files: bool = field(default=False, metadata=option("never divide a file among workers", affects_sums=False))
    keep_copies: bool = field(
        default=False,
        metadata=option("also read files that equal another, or are named like backups", affects_sums=False),
    )
    episode_rows: bool = field(
        default=False, metadata=option("each row is an episode, with its steps in list columns", affects_sums=False)
    )
    drop_last_step: bool = field(
        default=False,
        metadata=option(
            "with --episode-rows: the last element is only a final observation, as in RLDS", affects_sums=False
        ),
    )
    skip_first: Sequence[str] = field(
        default=(),
        metadata=option(
            "with --episode-rows: this list's first element precedes the first step", "COLUMN", affects_sums=False
        ),
    )
    outcomes: Sequence[str] = field(
        default=(), metadata=option("a separate log that holds some or all of the metrics", "LOG", affects_sums=False)
    )
    outcomes_format: str | None = field(
        default=None, metadata=option("as --format, for --outcomes", "NAME", affects_sums=False)
    )
    join_on: Sequence[str] = field(
        default=(),
        metadata=option(
            "the id that a decision shares with its outcomes", "COLUMN[=OUTCOME_COLUMN]", affects_sums=False
        ),
    )
    no_outcome: Literal["zero", "invalid"] | None = field(
        default=None, metadata=option("what a decision without an outcome means: zero (reward) or invalid", "CHOICE")
    )
    combine_outcomes: Literal["sum", "mean", "max", "min"] = field(
        default="sum", metadata=option("how a decision's outcomes make its reward: sum, mean, max or min", "HOW")
    )
    outcome_id: str | None = field(
        default=None,
        metadata=option("drop repeated outcomes that share this id; A,B for tables that name it differently", "COLUMN"),
    )
    outcome_rewards: Sequence[str] = field(
        default=(),
        metadata=option(
            "take only this metric from the outcomes (default: all)",
            "COLUMN",
            flag="--outcome-reward",
            affects_sums=False,
        ),
    )

    @property
    def outcome_id_columns(self) -> list[str]:
        """The names in `outcome_id`. Each table of outcomes has one of them, unless an empty one allows for none."""
        return [name for name in (self.outcome_id or "").split(",") if name]

    def check(self) -> None:
        super().check()
        try:
            "".encode(self.encoding)
        except LookupError, ValueError:
            raise InputError(
                f"--encoding cannot be {self.encoding!r}. Give a name such as utf-8, cp1252 or utf-16."
            ) from None
        require(not (self.date_order and self.time_format), "Give --date-order or --time-format, not both.")
        if self.drop_last_step or self.skip_first:
            require(self.episode_rows, "--drop-last-step and --skip-first need --episode-rows.")
        if self.outcomes or self.no_outcome or self.outcome_id or self.outcome_rewards:
            require(
                self.join_on,
                "Joining outcomes needs --join-on COLUMN: the id that a decision shares with its outcomes.",
            )
        if self.join_on:
            require(
                self.no_outcome,
                "Say what a decision without an outcome means: --no-outcome zero if nothing happened (no click), or "
                "--no-outcome invalid if every decision should have one.",
            )


def steps_per_row(options: FormatOptions) -> int:
    """A guess, for sizing batches before their lists are looked at."""
    return 32 if options.episode_rows else 1
