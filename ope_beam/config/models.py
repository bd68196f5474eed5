"""Settings for the policies to evaluate and the models to fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from ope_beam.config.options import NO_ENTRIES, Options, option, require
from ope_beam.config.sources import PolicySource, RegressorSource

BEHAVIOR = "behavior"  # the logging policy's name among the policies
POLICY_SOURCES = (
    "a table file, module:function, softmax:COLUMN[:T], greedy:COLUMN, probs:COLUMN, uniform:ACTIONS, column:COLUMN, "
    "epsilon:E:SOURCE or kernel:COLUMN:WIDTH"
)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """Policies and fitted models"""

    # Merged runs compare their policies by content, not by these sources.
    policies: Mapping[str, PolicySource] = field(
        default=NO_ENTRIES,
        metadata=option(
            f"{POLICY_SOURCES}; the name {BEHAVIOR} gives the logger",
            "NAME=SOURCE",
            flag="--policy",
            affects_sums=False,
            checked_as=Mapping[str, Any],
        ),
    )
    behavior_table: PolicySource | None = field(
        default=None,
        metadata=option(
            "the logger, to check support and audit the log; short for --policy behavior=FILE",
            "FILE",
            affects_sums=False,
            checked_as=Any,
        ),
    )
    fit: Sequence[Literal["q", "ratio", "behavior"]] = field(
        default=(), metadata=option("fit this model, by cross-fitting", "MODEL")
    )
    features: Sequence[str] = field(
        default=(),
        metadata=option(
            "an input of fitted models and classifiers: numbers, text or a vector", "COLUMN", flag="--feature"
        ),
    )
    folds: Annotated[int, Meta(ge=2, le=20)] = field(
        default=5, metadata=option("the number of cross-fitting folds", "K")
    )
    q_model: RegressorSource | None = field(
        default=None, metadata=option("fit q with 'smooth', 'boosting' or module:regressor", "MODEL", checked_as=Any)
    )
    state_values: bool = field(default=False, metadata=option("also estimate the value of every state"))

    def check(self) -> None:
        if BEHAVIOR in self.policies:
            self._move_logger()
        super().check()
        if self.q_model is not None:
            require("q" in self.fit and self.features, "--q-model needs --fit q and --feature.")
        for name, source in self.policies.items():
            require(name.strip(), "A policy needs a name, as in --policy new=uniform:3.")
            require(not is_blank(source), f"The policy {name!r} has no source. Give {POLICY_SOURCES}.")
        if self.behavior_table is not None:
            require(not is_blank(self.behavior_table), "--behavior-table is empty. Give a table file, or leave it out.")

    def _move_logger(self) -> None:
        """However it was given, the logger is held as `behavior_table`, and `policies` has only the targets."""
        require(self.behavior_table is None, f"Give the logger once: as --behavior-table, or as --policy {BEHAVIOR}=.")
        targets = dict(self.policies)
        logger = targets.pop(BEHAVIOR)
        require(not is_blank(logger), f"The policy {BEHAVIOR!r} has no source. Give {POLICY_SOURCES}.")
        object.__setattr__(self, "behavior_table", logger)
        object.__setattr__(self, "policies", targets)


def is_blank(source: object) -> bool:
    """Whether a setting was left without a value, as in the YAML `policies: {p: }`."""
    if isinstance(source, str):
        return not source.strip()
    if isinstance(source, list | dict):
        return not source
    return source is None
