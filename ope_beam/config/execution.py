"""Settings that change how a job runs, never what it computes."""

from dataclasses import dataclass, field
from typing import Literal

from ope_beam.config.options import Count, Options, option


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions(Options):
    """Execution"""

    exchange: Literal["auto", "spill", "shuffle"] = field(
        default="auto",
        metadata=option(
            "how rows meet: auto, spill (local files) or shuffle (the runner's)", "FORM", affects_sums=False
        ),
    )
    partitions: Count | None = field(
        default=None,
        metadata=option("the number of episode partitions (default: from the log's size)", "N", affects_sums=False),
    )
    spill_dir: str | None = field(
        default=None, metadata=option("where spill files go (default: the temp folder)", "DIR", affects_sums=False)
    )
    threads: Count | None = field(
        default=None,
        metadata=option(
            "how many threads work at once, and so may call a policy at the same time (default: every usable core)",
            "N",
            affects_sums=False,
        ),
    )
    billing_project: str | None = field(
        default=None,
        metadata=option(
            "the Google Cloud project that pays for reading bq:// (default: the table's)", "PROJECT", affects_sums=False
        ),
    )
