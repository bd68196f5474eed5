"""What a run should tell its reader besides the numbers: its counts, its warnings, and what it had to assume.

A `Note` has a kind and fields, and `str` puts it in words. `run.json` holds the words.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum

from ope_beam.config import Config
from ope_beam.errors import listing
from ope_beam.estimation.inference.audit import Audit
from ope_beam.estimation.inference.extension import Extension
from ope_beam.estimation.sums.audit import MAX_AUDITED_VALUES
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.tally import ActionNames, Tally
from ope_beam.tally.session_edges import remedy_for_cuts

_LISTED_ACTIONS = 10
_LISTED_IDS = 3
_HAS_UNLOGGED = "has actions that the log never shows ({unlogged})"
_LACKS_LOGGED = "lacks actions of the log ({unknown}), which get probability 0"
_SAME_NAMES = "Do both name the actions in the same way?"


class NoteKind(Enum):
    """Each value is the wording."""

    # Warnings
    UNLOGGED_ACTIONS = f"The policy {{policy!r}} {_HAS_UNLOGGED}. {_SAME_NAMES}"
    UNKNOWN_ACTIONS = f"The policy {{policy!r}} {_LACKS_LOGGED}. {_SAME_NAMES}"
    UNLOGGED_AND_UNKNOWN_ACTIONS = f"The policy {{policy!r}} {_HAS_UNLOGGED} and {_LACKS_LOGGED}. {_SAME_NAMES}"
    UNUSED_COLUMNS = (
        "The columns {columns} were not used. q, v and u belong to the policy 'target', and q_NAME to the policy NAME: "
        "map them as in --column q_NAME=q. q_values needs a policy that gives all actions' probabilities (--policy)."
    )
    UNUSED_MAPPINGS = (
        "--column maps {mappings}, but no setting uses that role, so it was not read. Check the policy's name, or add "
        "the setting that needs it. A fitted model takes the place of the log's own q, v or u."
    )
    UNUSED_FEATURES = "--feature {columns} was not used: features are for --fit, and for policies given as code."
    FAILED_AUDIT = (
        "The logged actions do not follow the logger's probabilities: {finding}. Look for a rule that overrides the "
        "logger, rows that were filtered out, another version of the logger, or a --segment that depends on the action."
    )
    OUTCOMES_WITHOUT_ID = (
        "The outcomes with {metrics} have no --outcome-id column, so their repeats count twice. If they have an id of "
        "another name, list both, as in --outcome-id order_id,click_id."
    )
    UNMATCHED_OUTCOMES = (
        "{count:,} outcomes match no decision (ids: {ids}). Are decisions missing, or ids spelled differently?"
    )
    EMPTY_EPISODES = "{count:,} episodes have no step and were left out, so the means are over the others."
    INVALID_EPISODES = (
        "{count:,} invalid episodes were left out. If they differ from the others, the estimates are biased."
    )
    OVER_LOGGED_STEPS = (
        "{count:,} episodes were cut off, so the values are over the logged steps only. A policy that gains there may "
        "lose later. For the whole value, give --fit q --fit ratio."
    )
    STATE_VALUES_STOP = "The state values are over the logged steps only: no model extends them past a cut."
    LOGGER_NOT_EXTENDED = (
        "The logger has no model to extend its value past the log, so there is no lift against it. Give --fit q, or "
        "compare with a --baseline policy that has a model."
    )
    CUT_SESSIONS = "About {count:,} sessions began before the log or go on after it, so they look too short. {remedy}"
    MISSING_ESTIMATOR = (
        "{estimator} was not computed: no policy has what it needs, such as a model (q and v, or --fit q)."
    )
    # Assumptions
    NO_EVENT_ID = "Duplicate rows were not looked for: under --bandit that needs --event-id."
    NO_DONE = "The log has no done column, so an episode that lost its last rows looks complete."
    SESSION_EDGES = "The log is taken to hold every event from its first time to its last."
    ORDERED_BY_TIME = "Rows were ordered by --time, so a missing row within an episode does not show."
    NO_BEHAVIOR_TABLE = (
        "Support was not checked (see --policy behavior=SOURCE): the logger must be able to take each policy's actions."
    )
    SUPPORT_OF_COLUMNS = (
        "Support was not checked for {policies}: that needs the probabilities of all actions, "
        "and a column gives only the logged one's (see --policy)."
    )
    NO_OUTCOME_IS_ZERO = "A decision without an outcome earned 0, so an outcome that is late or lost looks like none."
    NO_OUTCOME_ID = "Repeated outcomes were not looked for: that needs --outcome-id."
    NO_CLUSTERS = "Episodes are taken as independent. If one user has several, give --cluster."
    MARKOV_STATE = "mis and marginal_dr assume a Markov state: one that holds all that shapes rewards and what follows."
    SMOOTHED_POLICY = "The policy {policy} is smoothed: its figures are for actions with the kernel's noise added."
    SAMPLE_WEIGHTS = (
        "Episodes are weighted by sample_weight, which must be 1 over the chance that each was kept. Episodes that "
        "had no chance are not represented."
    )
    POSITION_BIAS = (
        "pbm assumes that a reward is the item's own, times the bias of its position ({biases}), whatever else is "
        "shown. The log cannot test that."
    )
    BASELINE_MODEL = (
        "The fitted model for {policies} is a baseline that ignores the action (v = q). It narrows the intervals of "
        "dr and adds no bias, but dm says nothing about the policy."
    )
    SEGMENTS_NOT_AUDITED = "The logger's probabilities were not audited by {column!r}, which has over {most} values."
    FITTED_BEHAVIOR = (
        "The logger's probabilities were fitted. This assumes no unlogged confounder, which no data can show."
    )


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    fields: Mapping[str, object] = field(default_factory=dict)  # those that its wording names

    def __str__(self) -> str:
        return self.kind.value.format_map(self.fields)


def warnings_of(tally: Tally) -> Iterator[Note]:
    """Signs of a mistake that the run could not prove."""
    for policy, names in tally.actions.items():
        yield from _on_action_names(policy, names)
    if tally.unused_columns:
        yield Note(NoteKind.UNUSED_COLUMNS, {"columns": listing(tally.unused_columns)})
    if tally.unused_mappings:
        yield Note(NoteKind.UNUSED_MAPPINGS, {"mappings": listing(tally.unused_mappings)})
    if tally.unused_features:
        yield Note(NoteKind.UNUSED_FEATURES, {"columns": listing(tally.unused_features)})
    for table in tally.outcome_tables:
        if not table.has_ids and any(other.has_ids for other in tally.outcome_tables):
            yield Note(NoteKind.OUTCOMES_WITHOUT_ID, {"metrics": listing(table.metrics)})
    if unmatched := tally.counts.get("outcomes_unmatched"):
        ids = listing(tally.unmatched_outcomes[:_LISTED_IDS]) or "empty"
        yield Note(NoteKind.UNMATCHED_OUTCOMES, {"count": unmatched, "ids": ids})
    if empty := tally.counts.get("episodes_empty"):
        yield Note(NoteKind.EMPTY_EPISODES, {"count": empty})
    if invalid := tally.counts.get("episodes_rejected"):
        yield Note(NoteKind.INVALID_EPISODES, {"count": invalid})
    if tally.cut_sessions:
        yield Note(NoteKind.CUT_SESSIONS, {"count": tally.cut_sessions, "remedy": remedy_for_cuts(tally.session_edges)})


def _on_action_names(policy: str, names: ActionNames) -> Iterator[Note]:
    unlogged = sorted(set(names.listed) - set(names.logged))
    fields = {
        "policy": policy,
        "unlogged": listing(unlogged, _LISTED_ACTIONS),
        "unknown": listing(names.unknown, _LISTED_ACTIONS),
    }
    if unlogged and names.unknown:
        yield Note(NoteKind.UNLOGGED_AND_UNKNOWN_ACTIONS, fields)
    elif unlogged:
        yield Note(NoteKind.UNLOGGED_ACTIONS, fields)
    elif names.unknown:
        yield Note(NoteKind.UNKNOWN_ACTIONS, fields)


def on_audit(sums: Sums) -> Iterator[Note]:
    """Warnings from the audit of the logger's probabilities."""
    audit = Audit(sums)
    if audit.finding:
        yield Note(NoteKind.FAILED_AUDIT, {"finding": audit.finding})
    for column, of_column in audit.columns.items():
        if not of_column.block.sums.classes:
            yield Note(NoteKind.SEGMENTS_NOT_AUDITED, {"column": column, "most": MAX_AUDITED_VALUES})


def on_cuts(sums: Sums, config: Config) -> Iterator[Note]:
    """Warnings for a log whose episodes go on past its end."""
    extension = Extension(sums.tally, config)
    if extension.stops_at_cuts:
        yield Note(NoteKind.OVER_LOGGED_STEPS, {"count": extension.cut_episodes})
    if extension.is_made and config.state_values:
        yield Note(NoteKind.STATE_VALUES_STOP)
    if extension.is_made and not sums.has_logger and config.baseline not in sums.policies:
        yield Note(NoteKind.LOGGER_NOT_EXTENDED)


def missing_estimators(computed: list[str], config: Config) -> Iterator[Note]:
    """A warning for each estimator that the settings ask for, and that is not among those `computed`."""
    wanted = list(config.requested)
    if config.switch:
        wanted.append("switch_dr")
    if config.shrink:
        wanted.append("shrunk_dr")
    if config.action_categories is not None:
        wanted.append("mips")
    for name in wanted:
        if name not in computed:
            yield Note(NoteKind.MISSING_ESTIMATOR, {"estimator": name})


def assumptions_of(tally: Tally, config: Config) -> Iterator[Note]:
    """What the run could not check."""
    if config.bandit and not config.event_id:
        yield Note(NoteKind.NO_EVENT_ID)
    if config.session_gap:
        yield Note(NoteKind.SESSION_EDGES)
    elif not config.bandit and not config.continuing and not {"done", "truncated"} & tally.columns:
        yield Note(NoteKind.NO_DONE)
    if config.time and not config.bandit:
        yield Note(NoteKind.ORDERED_BY_TIME)
    if "sample_weight" in tally.columns:
        yield Note(NoteKind.SAMPLE_WEIGHTS)
    if "q" in config.fit and (blind := tally.policies_without("choice")):
        yield Note(NoteKind.BASELINE_MODEL, {"policies": listing(blind)})
    if config.position_bias:
        yield Note(NoteKind.POSITION_BIAS, {"biases": ", ".join(f"{bias:g}" for bias in config.position_bias)})
    elif config.behavior_table is None:
        yield Note(NoteKind.NO_BEHAVIOR_TABLE)
    elif tally.logged_policies:
        yield Note(NoteKind.SUPPORT_OF_COLUMNS, {"policies": listing(tally.logged_policies)})
    if config.no_outcome == "zero":
        yield Note(NoteKind.NO_OUTCOME_IS_ZERO)
    if config.join_on and not config.outcome_id:
        yield Note(NoteKind.NO_OUTCOME_ID)
    if not config.cluster:
        yield Note(NoteKind.NO_CLUSTERS)
    if "ratio" in config.fit or "u" in tally.columns:
        yield Note(NoteKind.MARKOV_STATE)
    for policy in tally.smoothed_policies:
        yield Note(NoteKind.SMOOTHED_POLICY, {"policy": policy})
    if "behavior" in config.fit:
        yield Note(NoteKind.FITTED_BEHAVIOR)
