"""Parses `run.json`, the record of a run, and checks that it holds what every release has written into it."""

import json
from datetime import datetime
from typing import Annotated, Any

import msgspec

from ope_beam.config import Config
from ope_beam.errors import InputError, listing
from ope_beam.runs.result import FORMAT_VERSION

RUN = "run.json"
Member = dict[str, Any]  # one run over logs, as a merged run's record lists it; `_MemberRecord` has its keys
# The keys of format version 1, which readers count on. A later setting has its default in a run that lacks it.
_SETTINGS = """
    action_categories anytime as_of bandit baseline behavior_table clip cluster columns combine_outcomes confidence
    date_order decimal densities detect_lift discount drop_last_step episode_rows estimators event_id exchange features
    first_step fit folds format horizon join_on loggers max_invalid_fraction max_weight no_outcome outcome_id
    outcome_rewards outcomes outcomes_format partitions policies primary q_model return_range reward_delay reward_range
    rewards risk segments shrink skip_first spill_dir starts_in state_values switch time where whole_files
"""
_COUNTS = """
    read used duplicated rejected past_horizon left_out episodes_used episodes_rejected episodes_filtered
    episodes_outside_window episodes_immature episodes_empty outcomes_read outcomes_duplicated outcomes_unmatched
    decisions_without_outcome
"""
_OUTPUTS = "estimates.parquet overlap.parquet"


class _Versioned(msgspec.Struct):
    format_version: int


class MemberTotals(msgspec.Struct):
    """By these, `merge` knows a run over a copy of the same log."""

    episodes: int
    means: dict[str, float]  # by estimator, policy and metric
    ids: list[str]  # digests of those of its most influential episodes
    file_sizes: str  # a digest
    has_sketch: bool


class _MemberRecord(msgspec.Struct):
    """One of the runs that a merged run is made of."""

    id: str
    starts_in: list[str] | None
    files: list[str]
    format_version: int | msgspec.UnsetType = msgspec.UNSET  # of its own run; if unset, that of the merged one
    totals: MemberTotals | msgspec.UnsetType = msgspec.UNSET


class _LeftOut(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    name: str
    reason: str


class _Record(_Versioned):
    id: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]  # it names a staging folder when the run is saved again
    created: str
    config: dict[str, Any]
    inputs: list[str]
    files: dict[str, int]
    counts: dict[str, int]
    invalid: dict[str, int]
    warnings: list[str]
    assumptions: list[str]
    outputs: list[str]
    members: list[_MemberRecord] = []
    left_out: list[_LeftOut] = []


def parse_run(data: bytes, path: str) -> dict[str, Any]:
    """Refuses a record that is damaged, or that a later release wrote."""
    try:
        run = json.loads(data)
        version = msgspec.convert(run, _Versioned).format_version
        if version in range(1, FORMAT_VERSION + 1):
            _require_whole(run)
            return run
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise damage_error(path, str(error)) from None
    raise InputError(f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade.")


def _require_whole(run: dict[str, Any]) -> None:
    msgspec.convert(run, _Record)
    required = {"config": _SETTINGS, "counts": _COUNTS, "outputs": _OUTPUTS}
    for key, names in required.items():
        lacking = [name for name in names.split() if name not in run[key]]
        if lacking:
            raise ValueError(f"{key!r} lacks {listing(lacking)}")


def window_of(member: Member) -> tuple[datetime, datetime] | None:
    """Its --starts-in, as times."""
    return Config(starts_in=member["starts_in"]).window


def damage_error(path: str, problem: str) -> InputError:
    """For any file of a run folder that cannot be read."""
    return InputError(f"{path} is damaged: {problem}. Evaluate the log again, into another folder.")
